"""The bonuses counts, e3b and noveld, against their formulas."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from support.inspection import make_spec

from outrider.exploration.bonuses.counts import Counts
from outrider.exploration.bonuses.e3b import E3B
from outrider.exploration.bonuses.noveld import NovelD
from outrider.networks.preprocessing import Observation
from outrider.specs import TimeStep

SPEC = make_spec(spaces.Discrete(4), spaces.Discrete(2))


def make_step(state, first, previous_action=0):
    code = jnp.array([state])
    observation = Observation((code,), (code,), None, (code[None],), jnp.int32(previous_action))
    return TimeStep(observation, 0.0, 1.0, jnp.bool_(first), False, None)


def run_episodes(bonus, *episodes):
    """The weights, and the reward and memory after each step."""
    weights = bonus.init(SPEC, jax.random.key(0))
    memory, results = bonus.init_memory(weights), []

    @jax.jit
    def run_step(weights, memory, step):
        reward, memory = bonus.acting_reward(weights, memory, step)
        return bonus.track(weights, jax.tree.map(lambda x: x[None], memory), None), memory, reward

    for states in episodes:
        for index, state in enumerate(states):
            weights, memory, reward = run_step(weights, memory, make_step(state, index == 0))
            results.append((float(reward), memory))
    return weights, *zip(*results, strict=True)


def test_observation_term_is_episodic_novelty_over_root_of_lifelong_count():
    _, rewards, memories = run_episodes(Counts(event_weight=0), [0, 1, 0, 2], [0, 1, 3])
    terms = np.array([0, 1, 0, 1, 0, 2**-0.5, 1])
    assert_allclose([memory.terms[0] for memory in memories], terms, rtol=1e-6)
    running_means = terms.cumsum() / np.arange(1, 8)
    assert_allclose(rewards[1:], terms[1:] / running_means[1:], rtol=1e-5)


def test_event_is_rewarded_once_per_history_by_its_rarity():
    _, _, memories = run_episodes(Counts(history=4), [0, 1, 0, 1, 1, 1, 1, 1, 0, 1])
    # sqrt((1 + step / history) / count) - 1, for 0 to 1 at steps 1 and 9, and 1 to 0 at 2 and 8.
    expected = np.zeros(10)
    expected[[1, 2, 8, 9]] = np.sqrt([1.25, 1.5, 3 / 2, 3.25 / 2]) - 1
    assert_allclose([memory.terms[1] for memory in memories], expected, atol=1e-6)


def test_e3b_equals_quadratic_form_of_inverted_covariance():
    states = [0, 1, 1, 3, 0]
    weights, rewards, _ = run_episodes(E3B(size=3), [2, 3], states)
    features = np.array([weights.trained.embedding((jnp.array([state]),)) for state in states])
    expected = [
        x @ np.linalg.inv(0.1 * np.eye(3) + features[:t].T @ features[:t]) @ x
        for t, x in enumerate(features)
    ]
    assert rewards[2:] == pytest.approx([0, *expected[1:]], rel=1e-4)


def test_noveld_rewards_novelty_difference_on_first_visits():
    weights, rewards, _ = run_episodes(NovelD(previous_weight=0.25), [0, 1, 0, 2], [3, 1])
    codes = (jnp.arange(4)[:, None],)
    novelty = np.sqrt(np.square(weights.trained(codes) - weights.kept.target(codes)).mean(-1))
    first, second, third = novelty[[1, 2, 1]] - 0.25 * novelty[[0, 0, 3]]
    assert rewards == pytest.approx([0, first, 0, second, 0, third], rel=1e-5)
    assert min(first, second, third) > 0
