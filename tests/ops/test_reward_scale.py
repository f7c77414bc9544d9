"""The reward unit, the value transform, the error scale and action gaps."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.inspection import make_discrete_actions

from outrider.learners.base import update_error_scale
from outrider.ops.action_values import compute_action_gaps
from outrider.ops.reward_scale import RewardScale, StepReward
from outrider.ops.value_transforms import ValueTransform


def fit_reward_scale(rewards, episode_count, min_unit=0.0):
    rewards = jnp.array(rewards, jnp.float32)
    is_first, max_abs_reward = jnp.arange(len(rewards)) < episode_count, jnp.abs(rewards).max()
    scale = RewardScale.create_empty().add_rewards(rewards, is_first, max_abs_reward, min_unit)
    return float(scale.unit), float(scale.curvature)


# Rewards from 1 to 2 count as √2. With n in an episode, the unit is 2 √2 √n.
@pytest.mark.parametrize(
    ("rewards", "episode_count", "unit", "curvature"),
    [
        ([1] * 8, 2, 1, 1e-6),
        ([0] * 8, 2, 0, 1e-6),
        ([1, 1, 1, -1e4], 4, 2 * 2**0.5, 1),
        ([1, 1, 1, 1e5], 1, 4 * 2**0.5, 0.5),
        ([1, 1e4], 2, 2 * 2**0.5, 1),
        ([2.0**-n for n in range(1, 21, 3)] + [1] * 13, 1, 1, 1e-6),
        ([1] + [-1e4] * 99, 100, 2 * 2**0.5, 1),
        ([1] * 99 + [-100], 1, 20 * 2**0.5, 1e-6),
        ([1, 1, 1, 40 * 2**0.5], 4, 2 * 2**0.5, np.log(20) / np.log(50)),
        ([1e-20, 1], 2, 2e-6, 1),
    ],
)
def test_unit_and_curvature(rewards, episode_count, unit, curvature):
    assert_allclose(fit_reward_scale(rewards, episode_count), (unit, curvature), rtol=1e-4)


def test_min_unit_is_lower_bound_of_unit():
    assert fit_reward_scale([-1e-3] * 4, 1, min_unit=1.0) == pytest.approx((1, 1e-6))


@pytest.mark.parametrize("curvature", [1e-6, 0.1, 1.0])
def test_transform_matches_numpy_and_inverts(curvature):
    transform = ValueTransform(jnp.float32(curvature))
    values = np.array([-1e5, -3, 0, 1e-3, 40])
    outputs = transform.encode(jnp.float32(values))
    assert_allclose(outputs, np.arcsinh(curvature * values) / curvature, rtol=1e-5)
    assert_allclose(transform.decode(outputs), values, rtol=1e-4)


def test_mean_error_is_zero_at_mean_of_skewed_targets():
    transform, targets = ValueTransform(jnp.float32(1)), jnp.array([1e3] + [-1.0] * 99)
    errors = transform.compute_error(targets, transform.encode(targets.mean()))
    assert errors.mean() == pytest.approx(0, abs=1e-5)
    assert errors[0] == pytest.approx((1e3 - 9.01) / np.hypot(1, 9.01), rel=1e-4)


def test_error_scale_is_decaying_maximum_of_at_least_one():
    scales = [update_error_scale(x, jnp.array(e)) for x, e in [(1, [1.0, 7]), (50, [1]), (1, [0])]]
    assert_allclose(scales, [5, 49, 1])


def test_action_gaps_ignore_masked_actions_and_are_clipped():
    values, mask = jnp.array([-10, -11, -20, 5.0]), jnp.array([1, 1, 1, 0], bool)
    gaps = compute_action_gaps(make_discrete_actions(4), values, mask, relative_limit=0.3)
    assert_allclose(gaps.clipped, [0, 1, 3, 0])
    assert gaps.exceeds_limit.tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    ("rewards", "expected"),
    [([5] + [-1] * 19, -1), ([-1] * 18 + [0, 9], -1), ([-1, -1, 0] * 7, 0), (range(20), 0)],
)
def test_step_reward_is_reward_of_large_majority(rewards, expected):
    vote = StepReward.create_empty()
    for reward in rewards:
        vote = vote.add_rewards(jnp.array([7.0, reward]), jnp.array([False, True]))
    assert vote.value == expected


@pytest.mark.parametrize("curvature", [None, 0.5])
def test_value_transform_outputs_zero_at_its_offset(curvature):
    transform = ValueTransform(curvature, offset=-100.0)
    assert transform.encode(-100.0) == transform.compute_error(-100.0, 0.0) == 0
    assert transform.compute_error(-98.0, 0.0) == 2
    assert transform.decode(transform.encode(-90.0)) == pytest.approx(-90)
