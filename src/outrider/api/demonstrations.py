"""Reading and validating demonstrations: a Minari dataset, or a list of episodes."""

import importlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from outrider.envs.masks import get_mask
from outrider.envs.validation import InvalidValueError, ObservationValidator, validate_reward
from outrider.envs.vector import write_time_step
from outrider.errors import UsageError, make_missing_extra_error
from outrider.runtime.pytree import map_leaves
from outrider.specs import EnvironmentSpec, TimeStep
from outrider.training.demonstration_replay import Demonstrations

type DemonstrationsLike = str | Iterable[Any]
"""The id of a local Minari dataset, or episodes with the fields of Minari's `EpisodeData`."""


def read_demonstrations(
    source: DemonstrationsLike, spec: EnvironmentSpec, max_size: int
) -> Demonstrations:
    """`max_size` limits the number of observations."""
    episodes = _load_minari_dataset(source.strip()) if isinstance(source, str) else source
    if isinstance(episodes, Mapping) or not isinstance(episodes, Iterable):
        raise UsageError(
            "demonstrations must be a Minari dataset, its id, or a list of episodes, not a "
            f"{type(source).__name__}."
        )
    converted, size = [], 0
    for index, episode in enumerate(episodes):
        try:
            converted.append(_convert_episode(episode, spec))
        except InvalidValueError as error:
            raise UsageError(f"In episode {index} of the demonstrations, {error}.") from None
        size += len(converted[-1].actions)
        if max(size, getattr(episodes, "total_steps", 0)) > max_size:
            raise UsageError(
                f"The demonstrations have more than replay_size={max_size:,} observations. "
                "Pass fewer episodes, or raise replay_size."
            )
    if not converted:
        raise UsageError("demonstrations has no episode.")
    return map_leaves(lambda *leaves: np.concatenate(leaves), *converted)


def _load_minari_dataset(dataset_id: str) -> Any:
    try:
        return importlib.import_module("minari").load_dataset(dataset_id)
    except ImportError as error:
        raise make_missing_extra_error("A Minari dataset", "minari") from error
    except FileNotFoundError as error:
        raise UsageError(
            f"There is no local Minari dataset {dataset_id!r}. `minari list local` shows them, and "
            "`minari download ID` adds one."
        ) from error
    except ValueError as error:
        raise UsageError(f"Cannot read the Minari dataset {dataset_id!r}: {error}") from error


def _convert_episode(episode: object, spec: EnvironmentSpec) -> Demonstrations:
    rewards = _read_field(episode, "rewards")
    if not (length := len(rewards)):
        raise InvalidValueError("rewards is empty")
    observations = _read_field(episode, "observations", length + 1)
    actions = _read_field(episode, "actions", length)
    terminations = _read_field(episode, "terminations", length)
    if any(terminations[:-1]):
        raise InvalidValueError("terminations is true before the last step")
    masks = _read_masks(episode, observations, spec) if spec.has_mask else None

    steps = spec.make_time_step(length + 1)._replace(info=None)
    agent_actions, validator = spec.actions.make_zeros(length + 1), ObservationValidator(spec)
    for time in range(length + 1):
        is_last, field = time == length, f"observations[{time}]"
        is_terminal = is_last and bool(terminations[-1])
        try:
            leaves = validator.validate_observation(observations[time])
            field = f"the action_mask of step {time}"
            mask: Any = True
            if masks and not (is_terminal or (is_last and masks[time] is None)):
                mask = validator.validate_mask(masks[time], may_be_empty=is_last)
            field = f"rewards[{time - 1}]"
            reward = validate_reward(rewards[time - 1]) if time else 0.0
            field = f"actions[{time}]"
            if not is_last:
                agent_actions[time] = spec.actions.encode(actions[time])
                _check_allowed(spec, agent_actions[time], mask)
        except (InvalidValueError, ValueError, TypeError, LookupError) as error:
            raise InvalidValueError(f"{field} does not fit the environment: {error}") from None
        step: Any = TimeStep(leaves, reward, 1.0 - is_terminal, time == 0, is_last, mask)
        write_time_step(steps, time, step)
    return Demonstrations(steps, agent_actions)  # type: ignore[arg-type]


def _check_allowed(spec: EnvironmentSpec, action: np.ndarray, mask: np.ndarray | bool) -> None:
    offsets = np.cumsum((0, *spec.actions.counts[:-1])) if spec.actions.is_factored else 0
    if isinstance(mask, np.ndarray) and not mask[offsets + action].all():
        raise InvalidValueError("its action_mask forbids it")


def _read_masks(episode: object, observations: list[Any], spec: EnvironmentSpec) -> list[object]:
    if spec.mask_source == "observation":
        return [get_mask("observation", observation, None) for observation in observations]
    try:
        infos = _read_field(episode, "infos", len(observations))
    except InvalidValueError as error:
        raise InvalidValueError(
            f"{error}. The environment has masks, so each entry needs an action_mask, which "
            "Minari's DataCollector keeps with record_infos=True"
        ) from None
    return [get_mask("info", None, info) for info in infos]


def _read_field(episode: object, name: str, expected_length: int | None = None) -> list[Any]:
    """One entry for each step."""
    value = episode.get(name) if isinstance(episode, Mapping) else getattr(episode, name, None)
    if value is None:
        raise InvalidValueError(
            f"{name} is missing. An episode has observations, actions, rewards and terminations"
        )
    try:
        entries = _split_steps(value, is_nested=name in ("observations", "actions"))
    except TypeError, ValueError:
        raise InvalidValueError(f"{name} must have one entry for each step") from None
    if expected_length not in (None, len(entries)):
        hint = " (one from reset, and one for each reward)" * (name in ("observations", "infos"))
        raise InvalidValueError(f"{name} has {len(entries)} entries, not {expected_length}{hint}")
    return entries


def _split_steps(value: Any, *, is_nested: bool) -> list[Any]:
    """In Minari's layout, a dict or a tuple holds one sequence for each leaf of the space."""
    if isinstance(value, Mapping):
        columns = [_split_steps(x, is_nested=is_nested) for x in value.values()]
        return [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)]
    if isinstance(value, tuple) and is_nested:
        return list(zip(*(_split_steps(x, is_nested=True) for x in value), strict=True))
    return list(value)
