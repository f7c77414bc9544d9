"""Running means, moments and feature statistics."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from outrider.ops.running_statistics import FeatureStatistics, RunningMean, RunningMoments


def test_running_moments_are_exact_within_horizon_then_exponential():
    values = np.float32(np.random.default_rng(0).normal(1_000, 2, size=(200, 5)))
    add = jax.jit(RunningMoments.add)
    exact = exponential = RunningMoments.create_empty()
    for batch in values:
        exact = add(exact, batch, 1_000)
    assert_allclose([exact.mean, exact.std], [values.mean(), values.std()], rtol=1e-4)
    for batch in np.vstack([values, values - 1_000]):
        exponential = add(exponential, batch, 40)
    assert_allclose([exponential.mean, exponential.std], [0, 2], atol=0.7)


def test_running_mean_is_exact_within_horizon_then_exponential():
    running, means = RunningMean.create_empty(), []
    for value in (2.0, 4.0, 9.0, 11.0):
        running = running.add(value, horizon=3)
        means.append(float(running.mean))
    assert means == pytest.approx([2, 3, 5, 7])


def test_badly_scaled_features_are_standardized_and_binary_features_unchanged():
    normal = np.random.default_rng(0).normal(size=(2_000, 1))
    scaled = normal * [1e-25, 1, 1e25] + [0, 1e4, 0]
    values = np.hstack([scaled, normal > 1, np.full_like(normal, 7)]).astype(np.float32)

    @jax.jit
    def standardize(values):
        statistics = FeatureStatistics.create_empty(5)
        for batch_count, batch in enumerate(values.reshape(4, -1, 5), 1):
            statistics = statistics.add(batch, batch_count)
        return statistics.standardize(values)

    result = np.asarray(standardize(values))
    assert_allclose(result[:, :3], normal.repeat(3, 1), atol=0.15)
    assert (result[:, 3] == values[:, 3]).all()
    assert (result[:, 4] == 0).all()
