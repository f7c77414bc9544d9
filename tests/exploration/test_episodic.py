"""Never Give Up's bonus, against precomputed values and a reference implementation."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from support.bonus_harness import init_bonus_state, make_observation, run_bonus, train_bonus
from support.inspection import are_trees_equal, make_spec
from support.oracles import compute_episodic_rewards

from outrider.errors import UsageError
from outrider.exploration.bonuses.episodic import Episodic, find_nearest_distances
from outrider.ops.running_statistics import RunningMoments
from outrider.specs import TimeStep

SPEC = make_spec(spaces.Box(-9, 9, (3,)), spaces.Discrete(2))
PAPER_BONUS = Episodic(
    embedding="learned",
    size=4,
    capacity=12,
    neighbours=10,
    kernel_epsilon=1e-4,
    cluster_distance=0.008,
    pseudo_count=1e-3,
    max_similarity=8,
    lifelong_limit=1,
    horizon=10_000,
)
SMALL_BONUS = replace(PAPER_BONUS, neighbours=3, capacity=7, kernel_epsilon=1e-2)


def sample_normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def make_first_flags(length, *times):
    return np.isin(np.arange(length), times)[:, None]


@pytest.fixture(scope="module")
def weights():
    return init_bonus_state(PAPER_BONUS, SPEC).weights


@pytest.mark.parametrize(("epsilon", "reward"), [(1e-4, 30.536), (1e-3, 9.867), (1e-2, 3.155)])
def test_reward_with_all_neighbors_at_mean_distance(epsilon, reward):
    bonus = replace(PAPER_BONUS, kernel_epsilon=epsilon)
    assert bonus.compute_episodic_reward(np.full(10, 7.0), 7.0) == pytest.approx(reward, abs=1e-3)


@pytest.mark.parametrize("duplicate_count", [1, 4, 10])
def test_near_duplicates_count_as_exact_duplicates(duplicate_count):
    for distance in (0, 0.007):
        distances = np.where(np.arange(10) < duplicate_count, distance, 1e9)
        expected = {1: 0.999, 4: 0.49975, 10: 0.31613}[duplicate_count]
        assert PAPER_BONUS.compute_episodic_reward(distances, 1.0) == pytest.approx(
            expected, abs=1e-5
        )


def test_nearest_distances_are_squared_and_exclude_unwritten_entries():
    distances = find_nearest_distances(np.float32([0.01]), np.zeros((1, 5), np.float32), 1, 2)
    assert_allclose(distances, [1e-4, np.inf], rtol=1e-6)
    # The figure is rlax's, which adds 0.001 to the mean distance.
    assert PAPER_BONUS.compute_episodic_reward(distances, 1e-4 + 1e-3) == pytest.approx(
        28.004, abs=1e-3
    )


def test_reward_is_zero_above_max_similarity():
    assert PAPER_BONUS.compute_episodic_reward(np.zeros(63), 1.0) > 0
    assert PAPER_BONUS.compute_episodic_reward(np.zeros(64), 1.0) == 0


@pytest.mark.parametrize("bonus", [PAPER_BONUS, SMALL_BONUS], ids=["paper", "small"])
def test_episode_rewards_match_paper_algorithm(weights, bonus):
    """The episodes exceed `capacity`, and revisit both stored and overwritten observations."""
    features = sample_normal(15, 3)[np.random.default_rng(0).integers(15, size=70)]
    features[:2] = sample_normal(2, 3)
    first = make_first_flags(70, 0, 40, 43)
    dense = weights.trained.inverse.embedding.dense
    expected = compute_episodic_rewards(
        np.float64(features) @ dense.weight + dense.bias,
        first[:, 0],
        k=bonus.neighbours,
        capacity=bonus.capacity,
        epsilon=bonus.kernel_epsilon,
    )
    assert_allclose(
        run_bonus(bonus, weights, features[:, None], first)[0][:, 0], expected, rtol=1e-3
    )


def test_constant_observation_has_finite_reward_and_is_not_own_neighbor(weights):
    rewards, after = run_bonus(
        SMALL_BONUS, weights, np.ones((7, 1, 3), np.float32), make_first_flags(7, 0, 5)
    )
    counts = np.array([0, 1, 2, 3, 3, 0, 1])
    assert_allclose(rewards[:, 0], (counts > 0) / (np.sqrt(counts) + 1e-3), rtol=1e-5)
    assert after.kept.distance.mean == 0


def test_each_environment_has_separate_memory(weights):
    features = sample_normal(9, 3, 3)
    features[1:, 1] = features[:-1, 0]  # the second follows one step behind the first
    first = np.hstack([make_first_flags(9, 0), make_first_flags(9, 0), make_first_flags(9, 0, 4)])
    batched, _ = run_bonus(SMALL_BONUS, weights, features, first, track=False)
    single, _ = run_bonus(SMALL_BONUS, weights, features[:, 1:2], first[:, 1:2], track=False)
    assert_allclose(batched[:, 1], single[:, 0], rtol=1e-4)
    assert ((batched == 0) == first).all()


def test_embedding_is_updated_only_at_episode_start(weights):
    new_weights = weights._replace(
        trained=jax.tree.map(lambda x: sample_normal(*x.shape), weights.trained)
    )
    compute_reward = jax.jit(SMALL_BONUS.acting_reward)

    def compute_rewards(*versions):
        memory, rewards = SMALL_BONUS.init_memory(versions[0]), []
        for time, (version, x) in enumerate(zip(versions, sample_normal(8, 3), strict=True)):
            step = TimeStep(make_observation(x), None, None, time in (0, 4), None, None)
            reward, memory = compute_reward(version, memory, step)
            rewards.append(float(reward))
        return rewards

    old, new = compute_rewards(*[weights] * 8), compute_rewards(*[new_weights] * 8)
    assert old[:4] != new[:4] and old[4:] != new[4:]
    assert compute_rewards(weights, *[new_weights] * 7) == old[:4] + new[4:]


def test_lifelong_multiplier_is_one_plus_clipped_z_score():
    bonus, moments = replace(PAPER_BONUS, lifelong_limit=5), RunningMoments(3.0, 0.25, 100.0)
    errors = 3 + 0.5 * np.array([-0.8, 0, 1, 2, 6, 10])
    assert_allclose(bonus.compute_lifelong_multiplier(errors, moments), [1, 1, 2, 3, 5, 5])
    assert bonus.compute_lifelong_multiplier(np.float32(9), RunningMoments.create_empty()) == 1


def test_lifelong_multiplier_scales_rewards_by_tracked_errors(weights):
    bonus, features = replace(SMALL_BONUS, lifelong_limit=5), sample_normal(30, 2, 3)
    lifelong_weights = init_bonus_state(bonus, SPEC).weights
    predictor, target = lifelong_weights.trained.predictor, lifelong_weights.kept.reference.target
    errors = jax.jit(lambda x: ((predictor(x) - target(x)) ** 2).mean(-1))((features,))
    errors = np.float64(errors)
    alphas = [1 + (errors[t] - errors[:t].mean()) / errors[:t].std() for t in range(1, 30)]
    unscaled, multiplied = (
        run_bonus(bonus, w, features, make_first_flags(30, 0))[0]
        for w in (weights, lifelong_weights)
    )
    assert_allclose(multiplied[1:] / unscaled[1:], np.clip(alphas, 1, 5), rtol=1e-3)
    assert np.min(alphas) < 1 and np.max(alphas) > 2


def test_learned_embedding_rewards_noise_less_than_random_embedding():
    """A corridor whose observation is the position, and six features of fresh noise."""
    spec, rng = make_spec(spaces.Box(-9, 9, (7,)), spaces.Discrete(2)), np.random.default_rng(0)
    bonus = replace(SMALL_BONUS, capacity=20, learning_rate=1e-2, weight_decay=1e-3)

    def observe(positions):
        noise = rng.normal(size=(*positions.shape, 6))
        return np.float32(np.concatenate([positions[..., None] / 3, noise], -1))

    positions, actions = rng.integers(-5, 6, (1_000, 32)), rng.integers(2, size=(1_000, 32))
    batches = observe(positions), actions, observe(positions + 2 * actions - 1)
    state = init_bonus_state(bonus, spec)
    learned, metrics = train_bonus(bonus, state, *batches)
    unlearned, _ = train_bonus(replace(bonus, embedding="random"), state, *batches)
    assert metrics["inverse_accuracy"][-50:].mean() > 0.95
    assert are_trees_equal(unlearned.weights, state.weights)

    moving_and_stationary = observe(np.outer(np.arange(-5, 6), [1, 0]))

    def compute_stationary_reward_ratio(weights):
        moving, stationary = run_bonus(
            bonus, weights, moving_and_stationary, make_first_flags(11, 0)
        )[0][3:].mean(0)
        return stationary / moving

    assert compute_stationary_reward_ratio(learned.weights) < 0.25
    assert compute_stationary_reward_ratio(unlearned.weights) > 0.6


def test_capacity_defaults_to_time_limit_and_is_at_least_neighbours():
    unset = replace(PAPER_BONUS, capacity=None)
    assert [unset.fit_time_limit(limit).capacity for limit in (3, 200)] == [10, 200]
    assert PAPER_BONUS.fit_time_limit(200).capacity == 12
    with pytest.raises(UsageError, match=r"capacity=9 must be at least bonus\.neighbours=10"):
        replace(PAPER_BONUS, capacity=9)
