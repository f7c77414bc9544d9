"""Returns along one sequence. Index t describes the transition from step t to step t + 1."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class NStepCoefficients(NamedTuple):
    """The target is `sum(reward_weights * rewards) + discount * V(x[step_count])`."""

    reward_weights: Array  # [n]
    discount: Array
    step_count: Array


def compute_n_step_coefficients(discounts: Array, last: Array) -> NStepCoefficients:
    """The coefficients of a return of up to n rewards, which stops at the end of the episode.

    Args:
        discounts: [n], γ for each transition, or 0 where it terminates.
        last: [n], whether each transition reaches its episode's last observation.
    """
    weights, discount, step_count, is_ongoing = [], jnp.float32(1), jnp.int32(0), jnp.bool_(True)
    for t in range(len(discounts)):
        weights.append(jnp.where(is_ongoing, discount, 0))
        discount = jnp.where(is_ongoing, discount * discounts[t], discount)
        step_count += is_ongoing
        is_ongoing &= ~last[t]
    return NStepCoefficients(jnp.stack(weights), discount, step_count)


class Trajectory(NamedTuple):
    """The transitions of a sequence, each field [time, ...]. It may span several episodes."""

    rewards: Array
    discounts: Array  # γ, or 0 where the transition terminates
    last: Array  # whether it reaches its episode's last observation
    next_values: Array  # V(x[t + 1])


def compute_n_step_targets(trajectory: Trajectory, n: int) -> Array:
    """Each step's n-step return, truncated at the end of its episode or of `trajectory`."""
    rewards, discounts, last, next_values = trajectory
    targets = rewards + discounts * next_values
    for _ in range(n - 1):
        next_targets = jnp.concatenate([targets[1:], next_values[-1:]])
        targets = rewards + discounts * jnp.where(last, next_values, next_targets)
    return targets


def compute_retrace_targets(
    trajectory: Trajectory, next_q: Array, next_ratios: Array, trace_decay: Array | float
) -> Array:
    """Retrace (Munos et al. 2016): G = r + γ (V' + c' (G' - Q')), where c = λ min(1, π / μ).

    Args:
        next_q: Q(x[t + 1], a[t + 1]).
        next_ratios: π / μ of a[t + 1].
        trace_decay: λ.
    """
    rewards, discounts, last, next_values = trajectory
    coefficients = discounts * jnp.where(last, 0, trace_decay * jnp.minimum(1, next_ratios))
    offsets = rewards + discounts * next_values - coefficients * next_q

    def step_backward(next_target: Array, terms: tuple[Array, Array]) -> tuple[Array, Array]:
        offset, coefficient = terms
        target = offset + coefficient * next_target
        return target, target

    return jax.lax.scan(step_backward, next_q[-1], (offsets, coefficients), reverse=True)[1]


def compute_lambda_returns(trajectory: Trajectory, trace_decay: Array | float) -> Array:
    """Peng's Q(λ): G = r + γ (V' + λ (G' - V')). It is Retrace with V' for Q' and no ratios."""
    next_values = trajectory.next_values
    return compute_retrace_targets(trajectory, next_values, jnp.ones_like(next_values), trace_decay)
