"""A batch of windows as n-step transitions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from outrider.networks.preprocessing import Observation
from outrider.networks.q_network import History
from outrider.ops.returns import compute_n_step_coefficients
from outrider.replay.batch import Batch
from outrider.runtime.pytree import index_tree, map_leaves


class Transitions(NamedTuple):
    """Every field but `history` has the batch as its leading axis."""

    observation: Observation
    mask: Array | None
    action: Array
    reward: Array  # of this step alone, in the units of the network's outputs
    next_observation: Observation
    reward_weights: Array  # [batch, n], each reward's coefficient: γ^t, and 0 past the episode
    n_step_return: Array
    discount: Array  # of the bootstrap
    bootstrap_observation: Observation
    bootstrap_mask: Array | None
    weights: Array  # importance weights
    history: History | None = None  # for `QNetwork.bind`


def make_transitions(batch: Batch, discount: float, cuts: Array | bool = False) -> Transitions:
    """`cuts` [batch, n] marks transitions after which a return bootstraps early."""
    steps = batch.items.step
    reward_weights, bootstrap_discount, step_counts = jax.vmap(compute_n_step_coefficients)(
        discount * steps.discount[:, 1:], steps.last[:, 1:] | cuts
    )
    bootstrap_step = next_step = index_tree(steps, np.s_[:, 1])
    if steps.last.shape[1] > 2:
        bootstrap_step = map_leaves(
            lambda x: x.at[jnp.arange(len(x)), step_counts].get(mode="promise_in_bounds"), steps
        )
    return Transitions(
        observation=index_tree(steps.observation, np.s_[:, 0]),
        mask=index_tree(steps.mask, np.s_[:, 0]),
        action=batch.items.action[:, 0],
        reward=batch.value_transform.encode(next_step.reward),
        next_observation=next_step.observation,
        reward_weights=reward_weights,
        n_step_return=(reward_weights * steps.reward[:, 1:]).sum(-1),
        discount=bootstrap_discount,
        bootstrap_observation=bootstrap_step.observation,
        bootstrap_mask=bootstrap_step.mask,
        weights=batch.weights,
        history=batch.history,
    )


def make_final_transitions(batch: Batch, item_count: int, discount: float) -> Transitions:
    """The transitions among each window's last `item_count` items. Resets have weight 0."""

    def pair_items(x: Array) -> Array:
        pairs = jnp.stack([x[:, -item_count:][:, :-1], x[:, -item_count:][:, 1:]], axis=2)
        return jax.lax.collapse(pairs, 0, 2)

    items = map_leaves(pair_items, batch.items)
    weights = 1.0 - items.step.last[:, 0]
    return make_transitions(batch._replace(items=items, weights=weights), discount)
