"""A preprocessed sample, and its layouts as sequences and as short windows."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from outrider.networks.preprocessing import AgentTimeStep
from outrider.networks.q_network import CoreStates, History, make_core_inputs
from outrider.ops.value_transforms import IDENTITY_TRANSFORM, ValueTransform
from outrider.replay.buffer import ReplayItem
from outrider.runtime.pytree import PyTree, index_tree, map_leaves

type AgentItem = ReplayItem[AgentTimeStep]


class Batch(NamedTuple):
    items: AgentItem  # [batch, time]
    recurrent_state: PyTree  # [batch], before each window
    weights: Array  # [batch], importance weights
    value_transform: ValueTransform = IDENTITY_TRANSFORM  # for the scale of these rewards
    history: History | None = None  # for `QNetwork.bind`
    is_demonstration: Array | None = None  # [batch], if the run has demonstrations

    def truncate(self, item_count: int) -> Batch:
        """The first `item_count` items of each window."""
        return self._replace(items=index_tree(self.items, np.s_[:, :item_count]))


def split_burn_in[Tree](windows: Tree, burn_in: int) -> tuple[Tree | None, Tree]:
    """The first `burn_in` steps of `windows` [batch, time], and the rest, each as [time, batch]."""

    def get_span(times: slice) -> Tree:
        return map_leaves(lambda x: x[:, times].swapaxes(0, 1), windows)

    return get_span(slice(burn_in)) if burn_in else None, get_span(slice(burn_in, None))


def split_into_windows(sequences: Batch, burn_in: int, window_length: int) -> Batch:
    """One window for each start after the burn-in, as [sequences x starts, window_length].

    With these, a transition learner can train a recurrent core.
    """
    core_states: CoreStates = sequences.recurrent_state
    steps, actions = sequences.items.step, sequences.items.action
    previous_actions = jnp.concatenate([core_states.previous_action[:, None], actions[:, :-1]], 1)
    burn_in_inputs, inputs = split_burn_in(make_core_inputs(steps, previous_actions), burn_in)

    sequence_count, length = steps.last.shape
    starts = jnp.arange(burn_in, length - window_length + 1)
    # No transition starts at an episode's last observation. An adjacent one is repeated there with
    # weight 0, so that a bonus which ignores the weights still receives only real transitions.
    is_last = steps.last[:, starts]
    starts = jnp.where(is_last, jnp.where(starts > burn_in, starts - 1, starts + 1), starts)
    times = starts.reshape(-1, 1) + jnp.arange(window_length)
    sequence_indices = jnp.repeat(jnp.arange(sequence_count), starts.shape[1])[:, None]

    items = map_leaves(lambda x: x[sequence_indices, times], sequences.items)
    history_index = (times - burn_in) * sequence_count + sequence_indices
    observation = items.step.observation._replace(history_index=history_index)
    return sequences._replace(
        items=items._replace(step=items.step._replace(observation=observation)),
        recurrent_state=None,
        is_demonstration=map_leaves(
            lambda x: x[sequence_indices[:, 0]], sequences.is_demonstration
        ),
        weights=(sequences.weights[:, None] * ~is_last).ravel(),
        history=History(burn_in_inputs, inputs, core_states.by_network),
    )
