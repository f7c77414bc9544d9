"""Schedules over steps, over environments and over a family of policies."""

import jax.numpy as jnp
import numpy as np
from jax import Array


def interpolate_linearly(start: float, end: float, duration: int, step: Array) -> Array:
    """`start` at step 0, and exactly `end` from step `duration` on."""
    return jnp.where(step >= duration, end, start + (end - start) * step / max(duration, 1))


def compute_env_epsilon(max_epsilon: float, spread: float, fraction: Array) -> Array:
    """R2D2's ε: `max_epsilon` ^ (1 + `spread` x `fraction`), for a fraction from 0 to 1."""
    return jnp.power(max_epsilon, 1 + spread * fraction)


def compute_family_betas(max_beta: float, size: int) -> np.ndarray:
    """NGU's bonus weights: 0, a sigmoid, then `max_beta`. A family of size 1 has `max_beta`."""
    inner = [1 / (1 + np.exp(-10 * (2 * i - (size - 2)) / (size - 2))) for i in range(1, size - 1)]
    return max_beta * np.array([0, *inner, 1] if size > 1 else [1], np.float32)


def compute_family_discounts(first: float, last: float, size: int) -> np.ndarray:
    """NGU's discounts, whose horizons 1 / (1 - γ) are evenly spaced in logarithm."""
    fractions = np.linspace(0, 1, size) if size > 1 else np.ones(1)
    return np.asarray(1 - (1 - first) ** (1 - fractions) * (1 - last) ** fractions, np.float32)
