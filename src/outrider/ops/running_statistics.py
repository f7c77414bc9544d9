"""Running statistics."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


def add_compensated(total: Array, rounding_error: Array, value: Array) -> tuple[Array, Array]:
    """One step of Kahan summation. A plain float32 sum of 100,000 rewards of 0.1 is 9998.56."""
    corrected = value - rounding_error
    new_total = total + corrected
    return new_total, (new_total - total) - corrected


class RunningMean(NamedTuple):
    """The arithmetic mean of the first `horizon` samples, then an exponential moving average."""

    mean: Array
    sample_count: Array

    @staticmethod
    def create_empty() -> RunningMean:
        return RunningMean(jnp.float32(0), jnp.float32(0))

    def add(self, value: Array, horizon: float, weight: Array | float = 1.0) -> RunningMean:
        """Add `value`, which is the mean of `weight` samples."""
        count = jnp.minimum(self.sample_count + weight, jnp.maximum(horizon, weight))
        return RunningMean(self.mean + (value - self.mean) * weight / jnp.maximum(count, 1), count)


class RunningMoments(NamedTuple):
    """A mean and a variance, weighted as in `RunningMean`."""

    mean: Array
    variance: Array
    sample_count: Array

    @staticmethod
    def create_empty() -> RunningMoments:
        return RunningMoments(jnp.float32(0), jnp.float32(0), jnp.float32(0))

    @property
    def std(self) -> Array:
        return jnp.sqrt(self.variance)

    def add(self, values: Array, horizon: float) -> RunningMoments:
        running_mean = RunningMean(self.mean, self.sample_count)
        mean, sample_count = running_mean.add(values.mean(), horizon, values.size)
        fraction = values.size / sample_count
        old_variance = self.variance + jnp.square(self.mean - mean)
        variance = (1 - fraction) * old_variance + fraction * jnp.square(values - mean).mean()
        return RunningMoments(mean, variance, sample_count)


class FeatureStatistics(NamedTuple):
    """Each feature's mean and absolute deviation.

    A variance would overflow or underflow in float32 for badly scaled features.
    """

    mean: Array
    mean_deviation: Array
    max_deviation: Array
    is_binary: Array  # whether every value so far was 0 or 1

    @staticmethod
    def create_empty(feature_count: int) -> FeatureStatistics:
        zeros = jnp.zeros(feature_count)
        return FeatureStatistics(zeros, zeros, zeros, jnp.ones(feature_count, bool))

    def add(self, values: Array, batch_count: Array) -> FeatureStatistics:
        """Add `values` [n, features], the last of `batch_count` batches of equal size."""
        # Averaging differences keeps the mean of a constant feature exact.
        mean = self.mean + (values[0] - self.mean + (values - values[0]).mean(0)) / batch_count
        deviations = jnp.abs(values - mean)
        return FeatureStatistics(
            mean,
            self.mean_deviation + (deviations.mean(0) - self.mean_deviation) / batch_count,
            jnp.maximum(self.max_deviation, deviations.max(0)),
            self.is_binary & ((values == 0) | (values == 1)).all(0),
        )

    def standardize(self, values: Array) -> Array:
        """`values` with about unit variance. Binary features are unchanged."""
        # A normal distribution's σ is 1.25 mean deviations. The maximum keeps outliers within ±5.
        scale = jnp.maximum(1.25 * self.mean_deviation, self.max_deviation / 5)
        centered = values - jnp.where(self.is_binary, 0, self.mean)
        return jnp.clip(centered / jnp.where(self.is_binary | (scale == 0), 1, scale), -10, 10)
