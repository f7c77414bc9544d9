"""Functions of arrays whose last axis has one entry for each action.

With factored actions, that axis has the values of each component in turn, and an action's value is
the mean over its components, as in decoupled Q-learning (Seyde et al. 2023).
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from outrider.action_spec import ActionSpec, ComponentGroup


class ActionGaps(NamedTuple):
    """The difference between the best allowed action's value and each action's."""

    clipped: Array  # [..., actions], at most the limit
    exceeds_limit: Array  # [..., actions]


def map_groups(
    actions: ActionSpec,
    function: Callable[[Array, ComponentGroup], Array],
    x: Array,
    get_width: Callable[[ComponentGroup], int] = lambda group: group.value_count,
) -> Array:
    """Apply `function` to each group's part of `x`, [..., components, width], and concatenate."""
    sizes = [group.component_count * get_width(group) for group in actions.groups]
    segments = jnp.split(x, list(itertools.accumulate(sizes[:-1])), -1)
    results = [
        function(segment.reshape(*x.shape[:-1], group.component_count, get_width(group)), group)
        for segment, group in zip(segments, actions.groups, strict=True)
    ]
    return jnp.concatenate([jax.lax.collapse(y, x.ndim - 1) for y in results], -1)


def reduce_components(actions: ActionSpec, reduce: Callable[..., Array], values: Array) -> Array:
    """[..., components]: `reduce(x, axis)` of each component's values."""
    return map_groups(actions, lambda x, _: reduce(x, -1), values)


def map_components(
    actions: ActionSpec, function: Callable[[Array, ComponentGroup], Array], x: Array
) -> Array:
    """`map_groups` for an action, or another array with one entry for each component."""
    return map_groups(actions, function, x, lambda _: 1)


def repeat_components(actions: ActionSpec, x: Array) -> Array:
    """[..., components] to an array that broadcasts to [..., actions]."""
    if x.shape[-1] == 1:
        return x
    return map_components(actions, lambda y, group: jnp.repeat(y, group.value_count, -1), x)


def encode_one_hot(actions: ActionSpec, action: Array) -> Array:
    """[..., actions]: whether `action` selects each entry. An index of -1 selects none."""
    indices = action if actions.is_factored else action[..., None]
    return map_components(actions, lambda x, group: x == jnp.arange(group.value_count), indices)


def average_components(actions: ActionSpec, weighted_values: Array) -> Array:
    """The mean over components of each one's sum."""
    total = weighted_values.sum(-1)
    return total / len(actions.counts) if actions.is_factored else total


def select_action_values(actions: ActionSpec, values: Array, action: Array) -> Array:
    """The value of `action`, written so that its gradient needs no scatter."""
    return average_components(actions, jnp.where(encode_one_hot(actions, action), values, 0))


def compute_action_gaps(
    actions: ActionSpec,
    values: Array,
    mask: Array | None,
    relative_limit: float | None,
    min_limit: float = 0.0,
) -> ActionGaps:
    """The limit is `relative_limit` times the magnitude of the best value, or `min_limit`."""
    allowed = values if mask is None else jnp.where(mask, values, values.min(-1, keepdims=True))
    best = repeat_components(actions, reduce_components(actions, jnp.max, allowed))
    limit = jnp.maximum(relative_limit * jnp.abs(best), min_limit) if relative_limit else jnp.inf
    return ActionGaps(jnp.clip(best - values, 0, limit), best - values > limit)


def compute_margin_excess(
    actions: ActionSpec, values: Array, action: Array, margin: float
) -> Array:
    """By how much each other value exceeds that of `action` minus `margin` (Hester et al. 2018).

    Along a Box's dimension, the margin grows with the distance, since neighbors are nearly as good.
    """

    def compute_distances(index: Array, group: ComponentGroup) -> Array:
        distances = jnp.abs(index - jnp.arange(group.value_count))
        return distances / group.value_count if group.is_ordinal else distances > 0

    indices = action if actions.is_factored else action[..., None]
    taken = reduce_components(
        actions, jnp.sum, jnp.where(encode_one_hot(actions, action), values, 0)
    )
    margins = margin * map_components(actions, compute_distances, indices)
    return jnp.maximum(values + margins - repeat_components(actions, taken), 0)
