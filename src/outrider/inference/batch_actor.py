"""The inputs and the state of `Policy.act_batch`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from outrider.action_spec import EnvAction
from outrider.envs import validation
from outrider.envs.masks import get_mask, make_missing_mask_error
from outrider.envs.validation import InvalidValueError
from outrider.envs.vector import ALL_ENVS, write_time_step
from outrider.errors import UsageError
from outrider.inference.actor import Actor, PolicyState
from outrider.inference.policy_runner import PolicyRunner
from outrider.specs import EnvironmentSpec, TimeStep


def list_batched_leaves(spec: EnvironmentSpec, observations: Any) -> list[np.ndarray]:
    """`observations` is a list of them, or one whose leaves have a leading batch axis."""
    leaves = []
    for part in spec.parts:
        try:
            is_list = isinstance(observations, list)
            leaf = [*map(part.get_leaf, observations)] if is_list else part.get_leaf(observations)
            leaves.append(np.asarray(leaf))
        except LookupError, TypeError, ValueError:
            raise InvalidValueError(f"it has no array for {part.name}") from None
        shape = leaves[-1].shape
        if not (shape and shape[0] and validation.differs_by_singleton_axes(shape[1:], part.shape)):
            expected = ", ".join(map(str, ("batch", *part.shape)))
            raise InvalidValueError(f"{part.name} has shape {shape}, not ({expected})")
    return leaves


def convert_batch_array(name: str, values: ArrayLike | None, size: int, dtype: type) -> np.ndarray:
    """One value for each environment. A scalar applies to all, and None is 0."""
    if values is None:
        return np.zeros(size, dtype)
    try:
        array: np.ndarray = np.asarray(values, dtype)
        return array.reshape(size) if array.ndim else np.full(size, array)
    except TypeError, ValueError:
        raise InvalidValueError(f"{name} must have one value for each of {size} rows") from None


class BatchActor:
    def __init__(self, actor: Actor, policy_state: PolicyState, policy: int, size: int) -> None:
        self._actor, self.size, self.episode_steps = actor, size, np.zeros(size, int)
        self._runner = PolicyRunner(actor, policy_state, policy, size)
        batch_spec = validation.make_batch_spec(actor.spec, size)
        self._validator = validation.ObservationValidator(batch_spec)

    def reset(self) -> None:
        self.episode_steps[:] = 0

    def act(
        self,
        leaves: list[np.ndarray],
        rewards: ArrayLike | None,
        masks: object,
        episode_starts: np.ndarray,
        observations: object,
    ) -> EnvAction:
        """`observations` may contain the masks."""
        agent, first = self._actor.agent, episode_starts | (self.episode_steps == 0)
        if rewards is None and agent.reads_reward and not first.all():
            raise UsageError(f"{agent.name}'s policy reads the last reward: pass rewards.")
        rewards = convert_batch_array("rewards", rewards, self.size, float)
        validation.validate_reward(np.abs(rewards).max())
        parts = self._validator.validate_leaves(leaves)
        is_allowed = self._convert_masks(masks, observations)
        step: Any = TimeStep(parts, rewards * ~first, 1.0, first, False, is_allowed)
        write_time_step(self._runner.steps, ALL_ENVS, step)
        actions = self._runner.act()
        self.episode_steps = self.episode_steps * ~first + 1
        return self._actor.spec.actions.decode_batch(actions)

    def _convert_masks(self, masks: Any, observations: object) -> np.ndarray | None:
        spec = self._actor.spec
        if not spec.has_mask:
            if masks is not None:
                raise UsageError("This policy was trained without masks: omit action_masks.")
            return None
        if masks is None and isinstance(observations, list) and spec.mask_source == "observation":
            masks = [get_mask("observation", x, None) for x in observations]
        masks = get_mask(spec.mask_source, observations, None) if masks is None else masks
        if masks is None:
            raise make_missing_mask_error(spec, "action_masks")
        if not hasattr(masks, "__len__") or len(masks) != self.size:
            raise InvalidValueError(f"action_masks must have one mask for each of {self.size} rows")
        # A row may be empty, since that of an episode's last observation is in the batch too.
        is_flat = isinstance(masks, np.ndarray) and masks.shape[1:] == (spec.num_actions,)
        if is_flat and len(spec.actions.counts) == 1 and np.isin(masks, (0, 1)).all():
            return np.asarray(masks == 1)
        return np.stack([self._validator.validate_mask(x, may_be_empty=True) for x in masks])
