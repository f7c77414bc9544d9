"""Estimates over seeds, each with a 95% confidence interval."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.stats

_RESAMPLE_COUNT = 2_000
_MAX_BATCH_ELEMENTS = 2**21


class Estimate(NamedTuple):
    value: float
    low: float | None  # None with a single seed
    high: float | None


def compute_interquartile_band(samples: np.ndarray) -> np.ndarray:
    """[3, points] from [seeds, points]: the interquartile mean, and its interval's bounds."""
    statistic = functools.partial(scipy.stats.trim_mean, proportiontocut=0.25)
    means = statistic(samples, axis=0) if samples.size else np.full(samples.shape[1], np.nan)
    if len(samples) < 2 or not samples.size:
        return np.vstack([means] * 3)
    return np.vstack([means, *_bootstrap_interval([samples], statistic)])


def estimate_interquartile_mean(values: Sequence[float]) -> Estimate | None:
    """The mean of the middle 50% (Agarwal et al. 2021)."""
    if not values:
        return None
    value, low, high = compute_interquartile_band(np.array(values, float)[:, None])[:, 0].tolist()
    return Estimate(value, low, high) if len(values) > 1 else Estimate(value, None, None)


def estimate_proportion(success_count: int, trial_count: int) -> Estimate:
    """With the Wilson interval: a bootstrap interval has zero width when all seeds agree."""
    interval = scipy.stats.binomtest(success_count, trial_count).proportion_ci(method="wilson")
    return Estimate(success_count / trial_count, float(interval.low), float(interval.high))


def estimate_geometric_mean(values_by_env: Sequence[Sequence[float]]) -> Estimate:
    """Environments have equal weight. The bootstrap is stratified: it resamples only seeds."""

    def compute_mean(*strata: np.ndarray, axis: int) -> np.ndarray:
        return np.asarray(np.mean([stratum.mean(axis) for stratum in strata], axis=0))

    logs = [np.log(values) for values in values_by_env]
    value = float(np.exp(compute_mean(*logs, axis=0)))
    if min(map(len, logs)) < 2:
        return Estimate(value, None, None)
    return Estimate(value, *np.exp(_bootstrap_interval(logs, compute_mean)).tolist())


def _bootstrap_interval(strata: list[np.ndarray], statistic: Callable[..., object]) -> np.ndarray:
    """[2, ...]: the percentile interval, from resampling the first axis of each stratum."""
    result = scipy.stats.bootstrap(
        [np.sort(stratum, axis=0) for stratum in strata],  # so that seed order has no effect
        statistic,
        n_resamples=_RESAMPLE_COUNT,
        batch=max(1, _MAX_BATCH_ELEMENTS // sum(stratum.size for stratum in strata)),
        vectorized=True,
        method="percentile",
        rng=np.random.default_rng(0),
    )
    return np.array(result.confidence_interval)
