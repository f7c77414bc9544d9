"""Updates whose cost does not grow with the number of observation categories.

The agent learns on a copy of its state in which each embedding table holds only the rows that the
batch reads. Adam's moments for the other rows do not decay, as in lazy Adam, and a moving
average in a target network skips them too.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from outrider.agents.base import AnyAgent, UpdateOutput
from outrider.exploration.bonus import BonusState
from outrider.exploration.registry import is_builtin_bonus
from outrider.learners.base import NetworkState, NStepLearner
from outrider.networks.preprocessing import Features
from outrider.networks.torso import Encoder, compute_table_offsets
from outrider.replay.batch import Batch
from outrider.runtime.pytree import PyTree
from outrider.specs import EnvironmentSpec


def learn_sparsely(
    agent: AnyAgent, spec: EnvironmentSpec, state: PyTree, batch: Batch, key: Array
) -> UpdateOutput[PyTree]:
    """`agent.learn_from_windows`. Custom networks get the original codes, and dense updates."""
    observation = batch.items.step.observation
    scaled, fixed = observation.scaled, observation.fixed
    network_rows = bonus_rows = None
    if agent.bonus is None or is_builtin_bonus(agent.bonus):
        fixed, bonus_rows = _renumber_codes(fixed, spec, frames=1)
        if agent.network.encoder is None:
            scaled, network_rows = _renumber_codes(scaled, spec, agent.preprocessing.frames)

    def map_tables(function: Callable[..., Array], *states: object) -> object:
        def map_node(*nodes: object) -> object:
            rows = bonus_rows if isinstance(nodes[0], BonusState) else network_rows
            if rows is None:
                return nodes[-1]
            return _map_tables(lambda *tables: function(rows, *tables), *nodes)

        return jax.tree.map(
            map_node, *states, is_leaf=lambda node: isinstance(node, BonusState | Encoder)
        )

    def gather_rows(rows: Array, table: Array) -> Array:
        return table.at[..., rows, :].get(mode="clip")

    def scatter_rows(rows: Array, table: Array, gathered: Array) -> Array:
        return table.at[..., rows, :].set(gathered, mode="drop")

    step = batch.items.step._replace(observation=observation._replace(scaled=scaled, fixed=fixed))
    batch = batch._replace(items=batch.items._replace(step=step))
    output = agent.learn_from_windows(map_tables(gather_rows, state), batch, key)
    state = map_tables(scatter_rows, state, output.state)
    if isinstance(agent.learner, NStepLearner) and not agent.learner.target_rate:
        period = agent.learner.target_period
        state = jax.tree.map(
            lambda node: _copy_to_target(node, period) if isinstance(node, NetworkState) else node,
            state,
            is_leaf=lambda node: isinstance(node, NetworkState),
        )
    return output._replace(state=state)


def _renumber_codes(
    features: Features, spec: EnvironmentSpec, frames: int
) -> tuple[Features, Array | None]:
    """Codes that index a table of only the rows that `features` read, and those rows."""
    offsets, row_count = compute_table_offsets(spec, frames)
    indices = {i: features[i] + np.array(x, np.int32) for i, x in enumerate(offsets) if x}
    if not indices:
        return features, None
    all_indices = jnp.concatenate([x.ravel() for x in indices.values()])
    rows = jnp.unique(all_indices, size=min(all_indices.size, row_count), fill_value=row_count)
    renumbered = list(features)
    for i, x in indices.items():
        renumbered[i] = jnp.searchsorted(rows, x) - np.array(offsets[i], np.int32)
    return tuple(renumbered), rows


def _map_tables(function: Callable[..., Array], *trees: object) -> object:
    """The last of `trees`, with `function` of all their tables in place of each of its own."""

    def map_leaf(path: tuple[object, ...], *leaves: object) -> object:
        is_table = bool(path) and getattr(path[-1], "name", None) in ("table", "table_sigma")
        return function(*leaves) if is_table else leaves[-1]

    return jax.tree.map_with_path(map_leaf, *trees)


def _copy_to_target[Network](state: NetworkState[Network], period: int) -> NetworkState[Network]:
    """The learner's periodic copy to the target network has reached only the gathered rows."""
    # A loop of at most one iteration: for a `cond`, XLA would copy the tables at each update.
    _, target = jax.lax.while_loop(
        lambda carry: carry[0],
        lambda _: (jnp.bool_(False), state.online),
        ((state.update_count % period == 0).all(), state.target),
    )
    return state._replace(target=target)
