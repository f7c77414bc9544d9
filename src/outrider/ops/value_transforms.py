"""Invertible transforms of values, with which one network can learn small and large ones."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

_LINEAR_COEFFICIENT = 1e-3
_MAX_EXPONENT = 30.0


def signed_hyperbolic(value: Array) -> Array:
    """h(z) = sign(z) (√(|z| + 1) - 1) + 0.001 z (Pohlen et al. 2018), without cancellation."""
    return value / (jnp.sqrt(jnp.abs(value) + 1) + 1) + _LINEAR_COEFFICIENT * value


def compute_hyperbolic_slope(value: Array) -> Array:
    """The derivative of `signed_hyperbolic`."""
    return 0.5 / jnp.sqrt(jnp.abs(value) + 1) + _LINEAR_COEFFICIENT


def signed_parabolic(output: Array) -> Array:
    """The inverse of `signed_hyperbolic`. The published formula loses small values in float32."""
    magnitude, linear = jnp.abs(output), 1 + 2 * _LINEAR_COEFFICIENT
    root = 2 * magnitude / (linear + jnp.sqrt(linear**2 + 4 * _LINEAR_COEFFICIENT * magnitude))
    return jnp.sign(output) * root * (root + 2)


class ValueTransform(NamedTuple):
    """A network outputs asinh(c x) / c for x = Q - offset. Without a curvature c it outputs x."""

    curvature: Array | None = None
    max_abs_reward: Array | float = 1.0  # in reward units
    offset: Array | float = 0.0

    def encode(self, values: Array) -> Array:
        if self.curvature is None:
            return values - self.offset
        return jnp.arcsinh(self.curvature * (values - self.offset)) / self.curvature

    def decode(self, outputs: Array) -> Array:
        if self.curvature is None:
            return outputs + self.offset
        exponents = jnp.clip(self.curvature * outputs, -_MAX_EXPONENT, _MAX_EXPONENT)
        return jnp.sinh(exponents) / self.curvature + self.offset

    def compute_error(self, targets: Array, outputs: Array) -> Array:
        """`encode(targets) - outputs` to first order.

        It is linear in `targets`, so it is 0 on average where the value is their mean. The exact
        difference would be 0 at their mean logarithm, which ignores a rare large reward.
        """
        values = self.decode(outputs)
        if self.curvature is None:
            return targets - values
        return (targets - values) / jnp.sqrt(
            1 + jnp.square(self.curvature * (values - self.offset))
        )


IDENTITY_TRANSFORM = ValueTransform()
