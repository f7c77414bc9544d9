"""Value rescaling, and the targets along a sequence, against plain Python and rlax."""

import itertools

import jax
import numpy as np
import pytest
import rlax
from numpy.testing import assert_allclose
from support.oracles import compute_n_step_return, compute_retrace_return, rescale_value

from outrider.ops.returns import Trajectory, compute_n_step_targets, compute_retrace_targets
from outrider.ops.value_transforms import signed_hyperbolic, signed_parabolic

LENGTH = 4
ENDINGS = np.array(list(itertools.product(["none", "terminal", "limit"], repeat=LENGTH)))
RNG = np.random.default_rng(0)
REWARDS, VALUES, Q = RNG.normal(size=(3, *ENDINGS.shape))
RATIOS = RNG.uniform(0, 2, ENDINGS.shape)
TRAJECTORIES = Trajectory(
    REWARDS, np.where(ENDINGS == "terminal", 0, 0.9), ENDINGS != "none", VALUES
)
TRAJECTORY_LIST = [Trajectory(*fields) for fields in zip(*TRAJECTORIES, strict=True)]


def test_rescaling_matches_precomputed_values():
    values, rescaled = np.float32([0, 3, -8, 9_999]), np.float32([0, 1.003, -2.008, 108.999])
    assert_allclose(signed_hyperbolic(values), rescaled, rtol=1e-6)
    assert_allclose(signed_parabolic(rescaled), values, rtol=1e-6)


def test_rescaling_inverts_in_float32_near_zero():
    values = np.float32(np.outer([1, -1], np.logspace(-8, 8, 161)))
    assert_allclose(signed_hyperbolic(values), rescale_value(np.float64(values)), rtol=1e-6)
    assert_allclose(signed_parabolic(signed_hyperbolic(values)), values, rtol=2e-6)


@pytest.mark.parametrize("n", [1, 3, 6])
def test_n_step_targets_match_references_for_all_episode_endings(n):
    actual = jax.jit(jax.vmap(lambda trajectory: compute_n_step_targets(trajectory, n)))(
        TRAJECTORIES
    )
    expected = [
        [compute_n_step_return(trajectory, t, n) for t in range(LENGTH)]
        for trajectory in TRAJECTORY_LIST
    ]
    assert_allclose(actual, expected, atol=1e-5)

    def compute_rlax_targets(trajectory):  # λ = 0 bootstraps immediately
        rewards, discounts, last, values = trajectory
        return rlax.n_step_bootstrapped_returns(rewards, discounts, values, n, 1.0 - last)

    assert_allclose(actual, jax.jit(jax.vmap(compute_rlax_targets))(TRAJECTORIES), atol=1e-5)


def test_retrace_targets_match_references_for_all_episode_endings():
    actual = jax.jit(jax.vmap(lambda *arguments: compute_retrace_targets(*arguments, 0.8)))(
        TRAJECTORIES, Q, RATIOS
    )
    traces = 0.8 * np.minimum(1, RATIOS)
    expected = [
        [compute_retrace_return(trajectory, t, q, trace) for t in range(LENGTH)]
        for trajectory, q, trace in zip(TRAJECTORY_LIST, Q, traces, strict=True)
    ]
    assert_allclose(actual, expected, atol=1e-5)
    rlax_targets = jax.jit(jax.vmap(rlax.general_off_policy_returns_from_q_and_v))(
        Q[:, :-1], VALUES, REWARDS, TRAJECTORIES.discounts, (traces * ~TRAJECTORIES.last)[:, :-1]
    )
    assert_allclose(actual, rlax_targets, atol=1e-5)
