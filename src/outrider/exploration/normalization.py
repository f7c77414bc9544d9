"""Normalization of a bonus by its running mean, so that one weight applies to every bonus."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from outrider.config import Config, setting
from outrider.ops.running_statistics import RunningMean

MIN_DIVISOR = 1e-20


class BonusStatistics(NamedTuple):
    abs_mean: RunningMean
    clipped_mean: RunningMean

    @staticmethod
    def create_empty() -> BonusStatistics:
        return BonusStatistics(RunningMean.create_empty(), RunningMean.create_empty())


@dataclass(frozen=True, kw_only=True)
class ReplayBonusNormalizer(Config):
    """For a bonus that is computed for each replayed batch."""

    bonus_relative: bool = setting(True, "divide the bonus by its running mean")
    bonus_clip: float = setting(5.0, "the maximum bonus after bonus_relative; 0 is off", minimum=0)
    bonus_centered: bool = setting(
        True, "subtract the bonus's mean, which would favor long episodes"
    )
    bonus_horizon: int = setting(1_000, "horizon of the running means, in updates", minimum=1)

    def normalize(self, bonus: Array, statistics: BonusStatistics) -> tuple[Array, BonusStatistics]:
        abs_mean = statistics.abs_mean.add(jnp.abs(bonus).mean(), self.bonus_horizon)
        if self.bonus_relative:
            bonus /= jnp.maximum(abs_mean.mean, MIN_DIVISOR)
        if self.bonus_clip:
            bonus = jnp.clip(bonus, -self.bonus_clip, self.bonus_clip)
        clipped_mean = statistics.clipped_mean.add(bonus.mean(), self.bonus_horizon)
        if self.bonus_centered:
            bonus -= clipped_mean.mean
        return bonus, BonusStatistics(abs_mean, clipped_mean)


@dataclass(frozen=True, kw_only=True)
class ActingBonusNormalizer(Config):
    """For a bonus that is computed while acting, and stored."""

    bonus_relative: bool = setting(
        True, "scale the bonus so that its discounted sum is about one reward unit"
    )
    bonus_clip: float = setting(10.0, "the maximum bonus, in running means; 0 is off", minimum=0)
    bonus_horizon: int = setting(10_000, "horizon of the running mean, in steps", minimum=1)

    def update_mean(self, abs_mean: RunningMean, bonuses: Array) -> RunningMean:
        return abs_mean.add(jnp.abs(bonuses).mean(), self.bonus_horizon, len(bonuses))

    def normalize(self, bonus: Array, abs_mean: RunningMean, discount: float) -> Array:
        if self.bonus_clip:
            max_bonus = self.bonus_clip * abs_mean.mean
            bonus = jnp.clip(bonus, -max_bonus, max_bonus)
        if self.bonus_relative:
            bonus *= max(1 - discount, 1e-3) / jnp.maximum(abs_mean.mean, MIN_DIVISOR)
        return bonus
