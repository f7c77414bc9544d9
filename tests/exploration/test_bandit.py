"""Agent57's bandit, and the meta-controller that records episodes in it."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from outrider import make_agent
from outrider.exploration.bandit import Bandit
from outrider.specs import TimeStep

KEYS = jax.random.split(jax.random.key(0), 4_000)


@jax.jit
def select_arms(bandit, epsilon, optimism):
    return jax.vmap(lambda key: bandit.select_arm(3, epsilon, optimism, key))(KEYS)


def measure_arm_frequencies(history, *, epsilon=0.0, optimism=1.0):
    """How often each of three arms is chosen after (arm, return) pairs, with a window of 6."""
    bandit = Bandit.create_empty(6)
    for arm, episode_return in history:
        bandit = bandit.record_episode(arm, float(episode_return))
    return np.bincount(select_arms(bandit, epsilon, optimism), minlength=3) / len(KEYS)


def test_each_arm_is_selected_once_first():
    assert_allclose(measure_arm_frequencies([], epsilon=1.0), [1 / 3] * 3, atol=0.03)
    assert_allclose(measure_arm_frequencies([(1, 100)], epsilon=1.0), [0.5, 0, 0.5], atol=0.03)
    assert measure_arm_frequencies([(1, 100), (0, 100)], epsilon=1.0).tolist() == [0, 0, 1]


def test_epsilon_fraction_of_selections_is_uniform():
    frequencies = measure_arm_frequencies([(0, -5), (1, -1), (2, -3)], epsilon=0.3)
    assert_allclose(frequencies, [0.1, 0.8, 0.1], atol=0.03)


@pytest.mark.parametrize(("optimism", "expected_arm"), [(0.0, 0), (1.9, 0), (2.1, 1)])
def test_upper_bound_is_mean_plus_optimism_over_sqrt_count(optimism, expected_arm):
    """1 + b / √4 against 0 + b / √1."""
    history = [(0, 0), (0, 2), (0, 1), (0, 1), (1, 0), (2, -9)]
    assert measure_arm_frequencies(history, optimism=optimism)[expected_arm] == 1


def test_returns_outside_window_are_ignored_and_expired_arm_is_selected_again():
    history = [(0, 100), (0, 0), (1, 1), (2, 0), (1, 1), (2, 0)]
    assert measure_arm_frequencies(history, optimism=0.0)[0] == 1
    assert measure_arm_frequencies([*history, (2, 0)], optimism=0.0)[1] == 1
    assert measure_arm_frequencies([*history, (2, 0), (2, 0)], optimism=0.0)[0] == 1


def test_agent57_keeps_arm_for_episode_and_records_undiscounted_task_return():
    settings = {"family": 3, "bandit_window": 5, "bandit_epsilon": 0, "bandit_optimism": 0}
    agent = make_agent("agent57", discount=0.5, bonus="none", **settings)
    controller = agent.meta_controller
    rewards = np.float32([[0, 1, 2], [0, 4, 5], [0, -1, 0], [0, 0, 0]])
    times = np.arange(12) % 3
    steps = TimeStep(None, rewards.ravel(), None, times == 0, times == 2, None)

    def select_policy(carry, inputs):
        policy, state = controller.select_policy(carry[1], carry[0], len(agent.policies), *inputs)
        return (policy, state), policy

    initial = np.int32(0), controller.init()
    (_, state), policies = jax.device_get(jax.lax.scan(select_policy, initial, (steps, KEYS[:12])))
    arms = policies[::3]
    assert (policies == arms.repeat(3)).all()
    assert sorted(arms[:3]) == [0, 1, 2] and arms[3] == arms[1]
    assert state.bandit.arms.tolist() == [*arms, -1]
    assert state.bandit.returns[:4].tolist() == [3, 9, -1, 0]
