"""The output layer, with every operation on its values that depends on the kind of action."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array

from outrider.action_spec import ActionSpec, ComponentGroup
from outrider.networks.layers import Dense
from outrider.ops.action_basis import POLYNOMIAL_BASIS
from outrider.ops.action_values import (
    average_components,
    encode_one_hot,
    map_components,
    map_groups,
    reduce_components,
    repeat_components,
    select_action_values,
)
from outrider.runtime.prng import split_optional_key


class ValueHead(eqx.Module):
    """Q-values [..., actions] from a linear layer, or from a dueling one (Wang et al. 2016).

    A mask restricts the choice of action, and never changes the values.
    """

    advantage: Dense
    value: Dense | None
    actions: ActionSpec = eqx.field(static=True)

    def __init__(
        self,
        width: int,
        actions: ActionSpec,
        key: Array,
        *,
        dueling: bool,
        sigma: float = 0.0,
        splits_input: bool = True,
    ) -> None:
        """With `splits_input`, each dueling stream reads half of the input, and otherwise all."""
        advantage_key, value_key = jax.random.split(key)
        is_split = dueling and splits_input
        value_width, advantage_width = (
            (width // 2, width - width // 2) if is_split else (width, width)
        )
        output_size, self.actions = POLYNOMIAL_BASIS.count_coefficients(actions), actions
        self.advantage = Dense(advantage_width, output_size, advantage_key, sigma)
        self.value = Dense(value_width, 1, value_key, sigma) if dueling else None

    def __call__(self, x: Array, noise_key: Array | None = None) -> Array:
        if self.value is None:
            values = POLYNOMIAL_BASIS.expand(self.actions, self.advantage(x, noise_key))
            return self._align_components(values)
        advantage_key, value_key = split_optional_key(noise_key, 2)
        coefficients = self.advantage(x[..., -len(self.advantage.weight) :], advantage_key)
        value = self.value(x[..., : len(self.value.weight)], value_key)
        if not self.actions.is_factored:
            return value + coefficients - coefficients.mean(-1, keepdims=True)
        centered = map_groups(self.actions, _center_group, coefficients, POLYNOMIAL_BASIS.get_size)
        return value + self._align_components(POLYNOMIAL_BASIS.expand(self.actions, centered))

    def select_value(self, values: Array, action: Array) -> Array:
        return select_action_values(self.actions, values, action)

    def select_greedy_action(self, values: Array, mask: Array | None) -> Array:
        values = values if mask is None else jnp.where(mask, values, -jnp.inf)
        if not self.actions.is_factored:
            return jnp.argmax(values, axis=-1)
        return reduce_components(self.actions, _find_first_maximum, values)

    def sample_action(
        self, values: Array, mask: Array | None, epsilon: Array | float, key: Array
    ) -> Array:
        """An ε-greedy action for one state. Each component is random independently."""
        uniforms = jax.random.uniform(key, (math.prod(self.actions.shape) + len(values),))
        is_random = repeat_components(self.actions, uniforms[: -len(values)] < epsilon)
        scores = jnp.where(is_random, uniforms[-len(values) :], values)
        return self.select_greedy_action(scores, mask)

    def compute_probabilities(
        self, values: Array, mask: Array | None, epsilon: Array | float
    ) -> Array:
        """The distribution of `sample_action`, whose random branch may also be greedy."""
        allowed = jnp.ones_like(values) if mask is None else mask
        is_greedy = encode_one_hot(self.actions, self.select_greedy_action(values, mask))
        uniform = allowed / jnp.maximum(self.sum_components(allowed), 1)
        return (1 - epsilon) * is_greedy + epsilon * uniform

    def select_probability(self, probabilities: Array, action: Array) -> Array:
        selected = jnp.where(encode_one_hot(self.actions, action), probabilities, 0)
        return reduce_components(self.actions, jnp.sum, selected).prod(-1)

    def sum_components(self, x: Array) -> Array:
        """Each component's sum, as an array that broadcasts to `x`."""
        return repeat_components(self.actions, reduce_components(self.actions, jnp.sum, x))

    def compute_expected_value(self, values: Array, probabilities: Array) -> Array:
        return average_components(self.actions, probabilities * values)

    def compute_loss(self, errors: Array, *, huber: bool = False) -> Array:
        """The loss of each TD error."""
        return jnp.asarray(optax.huber_loss(errors) if huber else optax.l2_loss(errors))

    def _align_components(self, values: Array) -> Array:
        """Shift each component's values to one common maximum, which changes no action's value.

        A nonlinear transform of the values then commutes with selecting the greedy action's.
        """
        if math.prod(self.actions.shape) == 1:
            return values
        maxima = reduce_components(self.actions, jnp.max, jax.lax.stop_gradient(values))
        return values + repeat_components(self.actions, maxima.mean(-1, keepdims=True) - maxima)


def _center_group(coefficients: Array, group: ComponentGroup) -> Array:
    """The coefficients of values with a mean of 0. Only the first polynomial has another mean."""
    if group.is_ordinal:
        return coefficients * (jnp.arange(coefficients.shape[-1]) > 0)
    return coefficients - coefficients.mean(-1, keepdims=True)


def _find_first_maximum(x: Array, axis: int) -> Array:
    """`jnp.argmax` for the last axis, which XLA does not vectorize on a CPU."""
    indices = jnp.arange(x.shape[axis], dtype=float)
    is_maximum = x == x.max(axis, keepdims=True)
    return jnp.where(is_maximum, indices, indices[-1]).min(axis).astype(int)


def encode_action(actions: ActionSpec, action: Array, is_valid: Array) -> Array:
    """`action` as a network input, or zeros where it is not valid."""

    def encode_group(indices: Array, group: ComponentGroup) -> Array:
        if group.is_ordinal:
            return 2 * indices / max(group.value_count - 1, 1) - 1
        return (indices == jnp.arange(group.value_count)).astype(float)

    indices = action if actions.is_factored else action[..., None]
    return jnp.where(is_valid[..., None], map_components(actions, encode_group, indices), 0)


def count_action_inputs(actions: ActionSpec) -> int:
    """The size of the result of `encode_action`."""
    return sum(x.component_count * (1 if x.is_ordinal else x.value_count) for x in actions.groups)
