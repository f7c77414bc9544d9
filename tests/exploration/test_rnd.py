"""Random network distillation: its error, its scale and what it learns."""

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from support.bonus_harness import init_bonus_state, run_bonus, train_bonus
from support.inspection import are_trees_equal, make_spec

from outrider.exploration.bonuses.rnd import RND

SPEC = make_spec(spaces.Box(-9, 9, (3,)), spaces.Discrete(2))
BONUS = RND(rnd_hidden=(16,), rnd_outputs=4, discount=0.9, horizon=10_000, learning_rate=1e-2)
FEATURES = np.random.default_rng(0).normal(size=(5, 3, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def state():
    return init_bonus_state(BONUS, SPEC)


def compute_errors(weights, x):
    def compute_output(network):
        first, second = network.torso.encoder.dense, network.output
        return np.maximum(x @ first.weight + first.bias, 0) @ second.weight + second.bias

    return np.mean(
        np.float64(compute_output(weights.trained) - compute_output(weights.kept.target)) ** 2, -1
    )


def test_reward_is_squared_error_over_std_of_discounted_sums(state):
    error = compute_errors(state.weights, FEATURES)
    sums = np.array([sum(0.9 ** (t - s) * error[s] for s in range(t + 1)) for t in range(5)])
    # The sums continue across episodes, so it makes no difference that each step starts one.
    rewards, after = run_bonus(BONUS, state.weights, FEATURES, True)
    assert after.kept.moments.std == pytest.approx(sums.std(), rel=1e-4)
    assert_allclose(rewards[1:], [error[t] / sums[:t].std() for t in range(1, 5)], rtol=1e-4)
    assert (rewards[0] == 0).all()


def test_statistics_are_invariant_to_environment_order(state):
    rewards, after = run_bonus(BONUS, state.weights, FEATURES, False)
    permuted, permuted_after = run_bonus(BONUS, state.weights, FEATURES[:, [2, 0, 1]], False)
    assert_allclose(permuted, rewards[:, [2, 0, 1]], rtol=1e-5)
    assert_allclose(permuted_after.kept.moments, after.kept.moments, rtol=1e-5)


@pytest.mark.parametrize("num_envs", [3, 7, 16])
def test_identical_environments_have_bounded_rewards(state, num_envs):
    for start in FEATURES[:2, 0]:
        rewards, _ = run_bonus(BONUS, state.weights, np.tile(start, (3, num_envs, 1)), False)
        assert rewards.max() < 100


def test_error_decreases_on_trained_observations_and_target_is_constant(state):
    trained_features, unseen_features = FEATURES[0], FEATURES[1:]
    batches = np.tile(trained_features, (200, 1, 1))
    after, metrics = train_bonus(BONUS, state, batches, np.zeros((200, 3), int), batches)
    before = compute_errors(state.weights, trained_features).mean()
    assert metrics["rnd_loss"][0] == pytest.approx(before, rel=1e-4) and before > 0
    assert compute_errors(after.weights, trained_features).mean() < 1e-3 * before
    assert compute_errors(after.weights, unseen_features).mean() > 0.1 * before
    assert are_trees_equal(after.weights.kept, state.weights.kept)
