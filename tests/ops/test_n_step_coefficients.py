"""The coefficients of one n-step return."""

import itertools

import jax
import numpy as np
import pytest
import rlax
from numpy.testing import assert_allclose

from outrider.ops.returns import compute_n_step_coefficients


@pytest.mark.parametrize(
    ("discounts", "last", "weights", "discount", "step_count"),
    [
        pytest.param([0.5, 0.5, 0.5], [0, 0, 0], [1, 0.5, 0.25], 0.125, 3, id="whole"),
        pytest.param([0.5, 0.5, 0.5], [0, 1, 0], [1, 0.5, 0], 0.25, 2, id="time limit"),
        pytest.param([0.5, 0.5, 0.5], [1, 0, 1], [1, 0, 0], 0.5, 1, id="two episodes"),
        pytest.param([0.5, 0.0, 0.5], [0, 1, 0], [1, 0.5, 0], 0, 2, id="terminal"),
        pytest.param([0.0, 0.5, 0.5], [0, 0, 0], [1, 0, 0], 0, 3, id="lost life"),
    ],
)
def test_n_step_coefficients_discount_by_step_count(discounts, last, weights, discount, step_count):
    result = jax.jit(compute_n_step_coefficients)(np.float32(discounts), np.array(last, bool))
    assert (result.reward_weights.tolist(), result.discount, result.step_count) == (
        weights,
        discount,
        step_count,
    )


def test_n_step_coefficients_match_rlax_for_all_episode_endings():
    n, rng = 4, np.random.default_rng(0)
    endings = np.array(list(itertools.product(["none", "terminal", "limit"], repeat=n)))
    discounts, last = np.where(endings == "terminal", 0, 0.9), endings != "none"
    rewards, values = rng.normal(size=(2, len(endings), n))

    weights, discount, step_count = jax.device_get(
        jax.jit(jax.vmap(compute_n_step_coefficients))(discounts, last)
    )
    actual = (weights * rewards).sum(1) + discount * values[np.arange(len(values)), step_count - 1]

    def compute_rlax_return(rewards, discounts, values, is_ongoing):  # λ = 0 bootstraps immediately
        return rlax.n_step_bootstrapped_returns(rewards, discounts, values, n, is_ongoing)[0]

    expected = jax.jit(jax.vmap(compute_rlax_return))(rewards, discounts, values, 1.0 - last)
    assert_allclose(actual, expected, atol=1e-5)
