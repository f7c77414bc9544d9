"""Layers. Each accepts any leading batch axes."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from outrider.runtime.compilation import optimization_barrier

_MIN_LARGE_WEIGHT_SIZE = 128 * 128


def sample_uniform_weights(key: Array, shape: tuple[int, ...], fan_in: float) -> Array:
    bound = 1 / math.sqrt(fan_in)
    return jax.random.uniform(key, shape, jnp.float32, -bound, bound)


def matmul(x: Array, weight: Array) -> Array:
    """`x @ weight`."""
    is_weight_large = weight.size >= max(_MIN_LARGE_WEIGHT_SIZE, 2 * x.size)
    if x.ndim == 2 and is_weight_large and jax.default_backend() == "cpu":
        return _matmul_on_cpu(x, weight)
    return x @ weight


@jax.custom_vjp
def _matmul_on_cpu(x: Array, weight: Array) -> Array:
    """XLA's default gradient reads the weight transposed, which is up to eight times slower."""
    return x @ weight


def _compute_matmul_gradients(
    residuals: tuple[Array, Array], output_gradient: Array
) -> tuple[Array, Array]:
    x, weight = residuals
    input_gradient = optimization_barrier(weight @ optimization_barrier(output_gradient.T)).T
    return input_gradient, x.T @ output_gradient


_matmul_on_cpu.defvjp(lambda x, weight: (x @ weight, (x, weight)), _compute_matmul_gradients)


class Dense(eqx.Module):
    """A linear layer. With `sigma` > 0 it has factorised noise (Fortunato et al. 2018)."""

    weight: Array
    bias: Array
    weight_sigma: Array | None
    bias_sigma: Array | None

    def __init__(self, input_size: int, output_size: int, key: Array, sigma: float = 0.0) -> None:
        parameters = sample_uniform_weights(key, (input_size + 1, output_size), input_size)
        self.weight, self.bias = parameters[:-1], parameters[-1]
        scale = sigma / math.sqrt(input_size)
        self.weight_sigma = jnp.full(self.weight.shape, scale, jnp.float32) if sigma else None
        self.bias_sigma = jnp.full(output_size, scale, jnp.float32) if sigma else None

    def __call__(self, x: Array, noise_key: Array | None = None) -> Array:
        """All rows share one noise sample. Without `noise_key` there is no noise."""
        if x.ndim > 2:  # on a CPU, the gradient of a product with more axes is far slower
            return self(x.reshape(-1, x.shape[-1]), noise_key).reshape(*x.shape[:-1], -1)
        if noise_key is None or self.weight_sigma is None or self.bias_sigma is None:
            return matmul(x, self.weight) + self.bias
        weight_noise, bias_noise = sample_factorized_noise(noise_key, *self.weight.shape)
        weight = self.weight + self.weight_sigma * weight_noise
        return matmul(x, weight) + self.bias + self.bias_sigma * bias_noise


def sample_factorized_noise(key: Array, input_size: int, output_size: int) -> tuple[Array, Array]:
    """The noise of a layer's weight [input_size, output_size], and of its bias."""
    normal = jax.random.normal(key, (input_size + output_size,))
    factors = jnp.sign(normal) * jnp.sqrt(jnp.abs(normal))
    # The outer product, as a matrix product with a row of zeros, which XLA does not fuse.
    # Fused, it would sample the noise again for every weight and in every consumer.
    padded = jnp.pad(factors[None], ((0, 1), (0, 0)))
    return padded[:, :input_size].T @ padded[:, input_size:], factors[input_size:]


def layer_norm(x: Array) -> Array:
    """Zero mean and unit variance along the last axis. The next layer supplies any gain."""
    centered = x - x.mean(-1, keepdims=True)
    return centered * jax.lax.rsqrt(jnp.square(centered).mean(-1, keepdims=True) + 1e-5)
