"""A reward unit that is robust to outliers, and the parameters of the value transform."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_EXPONENT_COUNT, _EXPONENT_BIAS, _MANTISSA_BITS = 256, 127, 23  # of float32
_QUANTILE_RANGE = (0.4, 0.8)  # high, since a continuous reward has a long tail of tiny values
_GAP_EXPONENTS = 4
_MIN_INLIER_FRACTION = 0.1
_UNIT_MULTIPLE = 2
_MAX_REWARDS_IN_RETURN = 100  # the horizon of a discount of 0.99
_MIN_REWARD_FRACTION = 1e-6  # of the largest reward; anything smaller is rounding error
_FULL_CURVATURE_RATIO = 50
_MIN_LEAD_FRACTION = 0.6  # a majority of 80%
_MIN_CURVATURE = 1e-6  # the identity to float32 precision, without a division by 0


class RewardScale(NamedTuple):
    """The unit and the curvature that suit the rewards so far."""

    counts: Array  # [2, exponents], of nonzero rewards by sign and binary exponent
    episode_count: Array
    unit: Array  # 0 until the first reward
    curvature: Array

    @staticmethod
    def create_empty() -> RewardScale:
        counts = jnp.zeros((2, _EXPONENT_COUNT), jnp.int32)
        return RewardScale(counts, jnp.int32(0), jnp.float32(0), jnp.float32(_MIN_CURVATURE))

    def add_rewards(
        self, rewards: Array, is_first: Array, max_abs_reward: Array, min_unit: float = 0.0
    ) -> RewardScale:
        """Count one step of each environment. `max_abs_reward` includes `rewards`."""
        exponents = jnp.abs(rewards).view(jnp.int32) >> _MANTISSA_BITS
        counts = self.counts.at[(rewards > 0).astype(jnp.int32), exponents].add(exponents > 0)
        episode_count = self.episode_count + is_first.sum()
        unit, curvature = jax.lax.cond(
            (is_first | (exponents > 0)).any(),
            lambda: _fit_scale(counts, episode_count, max_abs_reward, min_unit),
            lambda: (self.unit, self.curvature),
        )
        return RewardScale(counts, episode_count, unit, curvature)


class StepReward(NamedTuple):
    """The reward of most steps, such as a time penalty, by the Boyer-Moore majority vote."""

    candidate: Array
    lead: Array  # its votes minus those against it
    vote_count: Array

    @staticmethod
    def create_empty() -> StepReward:
        return StepReward(jnp.float32(0), jnp.int32(0), jnp.int32(0))

    @property
    def value(self) -> Array:
        """0 unless one reward has a large majority."""
        return jnp.where(self.lead > _MIN_LEAD_FRACTION * self.vote_count, self.candidate, 0)

    def add_rewards(self, rewards: Array, is_counted: Array) -> StepReward:
        candidate = jnp.where(self.lead > 0, self.candidate, rewards[is_counted.argmax()])
        votes = jnp.where(rewards == candidate, 1, -1) * is_counted
        lead = jnp.maximum(self.lead + votes.sum(), 0)
        return StepReward(candidate, lead, self.vote_count + is_counted.sum())


def _fit_scale(
    counts: Array, episode_count: Array, max_abs_reward: Array, min_unit: float
) -> tuple[Array, Array]:
    """The unit and the curvature."""
    max_abs_reward = jnp.maximum(max_abs_reward, min_unit)
    min_reward = jnp.maximum(_MIN_REWARD_FRACTION * max_abs_reward, min_unit / _UNIT_MULTIPLE)
    reward = jnp.maximum(_estimate_typical_reward(counts), min_reward)
    reward_count = jnp.clip(counts.sum() / episode_count.clip(min=1), 1, _MAX_REWARDS_IN_RETURN)
    # Between one reward and a whole return, so that both are near a network's natural range.
    unit = jnp.minimum(_UNIT_MULTIPLE * reward * jnp.sqrt(reward_count), max_abs_reward)
    # Values stay linear up to a typical return, and throughout if no reward exceeds one.
    linear_range = _UNIT_MULTIPLE * reward * reward_count
    strength = jnp.log(max_abs_reward / linear_range) / math.log(_FULL_CURVATURE_RATIO)
    return unit, jnp.maximum(jnp.clip(strength, 0, 1) * unit / linear_range, _MIN_CURVATURE)


def _estimate_typical_reward(counts: Array) -> Array:
    """A trimmed geometric mean of the magnitudes that are not outliers; infinite if there are none.

    Outliers lie beyond a wide gap in the histogram. Each sign is separate, so that frequent
    large penalties do not dominate a rare small reward.
    """
    cumulative, totals = counts.cumsum(-1), counts.sum(-1, keepdims=True)
    below, above = cumulative[:, :-_GAP_EXPONENTS], cumulative[:, _GAP_EXPONENTS:]
    is_gap = (below == above) & (below >= _MIN_INLIER_FRACTION * totals)
    inlier_counts = jnp.where(is_gap, below, totals).min(-1)
    low, high = _QUANTILE_RANGE
    quantiles = jnp.clip(cumulative / inlier_counts[:, None].clip(min=1), low, high)
    weights = jnp.diff(quantiles, prepend=low) / (high - low)
    centers = np.arange(_EXPONENT_COUNT, dtype=np.float32) - _EXPONENT_BIAS + 0.5
    return jnp.exp2(jnp.where(inlier_counts > 0, (weights * centers).sum(-1), jnp.inf).min())
