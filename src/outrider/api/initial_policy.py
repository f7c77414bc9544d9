"""`init_from`: a new run that starts from a saved policy."""

import functools
from pathlib import Path

import jax
import numpy as np

from outrider.agents.base import AnyAgent
from outrider.agents.registry import BONUS_PREFIX, AgentLike, make_agent
from outrider.agents.serialization import get_base_agent
from outrider.config import Settings
from outrider.errors import UsageError
from outrider.learners.base import NetworkState
from outrider.runtime.pytree import map_leaves
from outrider.storage.arrays import flatten_with_names
from outrider.storage.content import FileKind
from outrider.storage.serialization import read_arrays
from outrider.training.compiled_step import CompiledStep
from outrider.training.run_directory import RunRecord
from outrider.training.step import TrainState, TrainStep

type PolicyArrays = dict[str, np.ndarray]
"""The leaves of a `PolicyState`, by name."""

_SPACE_SETTINGS = ("channels", "mask_source", "mask_layout", "action_bins", "factored_actions")
_BONUS_ARRAY_PREFIX = "params.bonus."


def inherit_settings(
    directory: Path, agent: AgentLike | None, settings: Settings
) -> tuple[AnyAgent, Settings]:
    """The saved run's agent, and its settings wherever `agent` and `settings` have none."""
    record = RunRecord.read(directory)
    try:
        base = get_base_agent(record.agent, agent)
    except UsageError as error:
        raise UsageError(f"init_from continues the same agent. {error}") from None
    if record.agent.has_custom_encoder and not (settings.get("encoder") or base.network.encoder):
        raise UsageError("The run in init_from used a custom encoder. Pass encoder=.")
    saved = {name: x for name, x in record.agent.settings.items() if name not in base.overrides}
    if record.agent.has_custom_bonus and "bonus" not in {*settings, *base.overrides}:
        raise UsageError(
            "The run in init_from used a custom bonus. Pass it, or another, as bonus=."
        )
    if record.agent.has_custom_bonus or any(x.startswith(BONUS_PREFIX) for x in base.overrides):
        saved.pop("bonus", None)
    if "epsilon_start" in saved:  # a trained policy needs no random warm-up
        saved["epsilon_start"] = settings.get("epsilon_end", record.agent.settings["epsilon_end"])
    space_settings = {name: getattr(record.run, name) for name in _SPACE_SETTINGS}
    return make_agent(base, **saved), space_settings | settings


def read_initial_policy(directory: Path, step: TrainStep) -> PolicyArrays:
    """The arrays to copy. Exploration starts again, so the bonus is omitted if possible."""
    record = RunRecord.read(directory)
    if not record.spec.has_same_spaces(step.spec):
        raise UsageError(
            f"This environment does not match init_from. It has {step.spec}, and that run trained "
            f"on {record.spec}."
        )
    saved = read_arrays(record.get_policy_path(directory), FileKind.POLICY)
    expected = flatten_with_names(step.actor.get_policy_shapes())
    names = [
        name
        for name in {**expected, **saved}
        if step.agent.task_policy_reads_bonus or not name.startswith(_BONUS_ARRAY_PREFIX)
    ]
    for name in names:
        old, new = (x[name].shape if name in x else "absent" for x in (saved, expected))
        if old != new:
            raise UsageError(
                f"The policy in init_from does not fit these settings: {name} is {old} there, and "
                f"would be {new}. Omit those that change the network, such as hidden or frames."
            )
    return {name: saved[name] for name in names}


def load_policy(compiled_step: CompiledStep, state: TrainState, arrays: PolicyArrays) -> TrainState:
    """`state` with `arrays` in its online networks, target networks and normalizer."""
    return compiled_step.compile_update(functools.partial(_replace_policy, compiled_step.step))(
        state, arrays
    )


def _replace_policy(step: TrainStep, state: TrainState, arrays: PolicyArrays) -> TrainState:
    def is_network(node: object) -> bool:
        return isinstance(node, NetworkState)

    # Each leaf is a distinct tracer here, so identity shows where any agent keeps its policy.
    leaves = flatten_with_names(step.get_policy_state(state))
    replacements = {id(leaves[name]): array for name, array in arrays.items()}
    state = map_leaves(lambda leaf: replacements.get(id(leaf), leaf), state)
    learner = jax.tree.map(
        lambda x: x._replace(target=x.online) if is_network(x) else x,
        state.learner,
        is_leaf=is_network,
    )
    return state._replace(learner=learner)
