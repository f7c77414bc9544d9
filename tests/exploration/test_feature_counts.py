import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from support.inspection import make_spec

import outrider
from outrider.exploration.bonuses.feature_counts import FeatureCounts
from outrider.networks.preprocessing import Observation
from outrider.runtime.pytree import repeat_tree
from outrider.specs import TimeStep


@pytest.mark.parametrize("step_reward", [0.0, -0.01])
def test_bonus_is_rarity_of_rarest_value_that_is_new_to_the_episode(step_reward):
    bonus = FeatureCounts()
    weights = bonus.init(make_spec(spaces.Box(0, 1, (2,)), spaces.Discrete(2)), jax.random.key(0))

    @jax.jit
    def process_step(weights, memory, levels, first, reward):
        step = TimeStep(Observation((), (), levels=(levels,)), reward, None, first, None, None)
        reward, memory = bonus.acting_reward(weights, memory, step)
        return reward, bonus.track(weights, *repeat_tree((memory, step), 1)), memory

    episodes = [[[0, 0], [1, 0], [1, 0]], [[0, 0], [0, 0]], [[0, 0], [1, 15], [0, 15]]]
    episodes.append([[0, 15], [1, 15], [1, 0]])
    # √(episodes so far / episodes with the value) - 0.5, times that root's mean over the features.
    # Each count has 1 added.
    expected = [0, 0.5 * (1 + 0.5**0.5) / 2, 0, 0, 0, 0, (3**0.5 - 0.5) * (1.5**0.5 + 3**0.5) / 2]
    expected += [0, 0, ((4 / 3) ** 0.5 - 0.5) * (4 / 3) ** 0.5, 0.5]
    memory, rewards = bonus.init_memory(weights), []
    for episode_index, episode in enumerate(episodes):
        for index, levels in enumerate(episode):
            if step_reward:
                first, reward = index == 0, step_reward * (index > 0)
            else:  # an isolated reward has the effect of an episode's start
                first, reward = (index == 0 and episode_index == 0), float(index == 0)
            reward, weights, memory = process_step(weights, memory, np.array(levels), first, reward)
            rewards.append(reward)
    assert_allclose(rewards, expected, rtol=1e-6)


class ScrollingEnv(gymnasium.Env):
    """A camera follows the agent along a textured strip, under a flickering sky.

    At each position one of four actions advances, and the others retreat. Only the end is rewarded.
    """

    observation_space, action_space = spaces.Box(0, 255, (36, 36), np.uint8), spaces.Discrete(4)
    length, max_steps, step_reward = 16, 60, -0.01

    def __init__(self):
        generator = np.random.default_rng(0)
        self.strip = generator.integers(256, size=(24, 36 + 2 * self.length), dtype=np.uint8)
        self.advancing_actions = generator.integers(4, size=self.length)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.step_count = 0
        return self.render_view(), {}

    def step(self, action):
        offset = 1 if action == self.advancing_actions[self.position] else -1
        self.position, self.step_count = max(0, self.position + offset), self.step_count + 1
        terminated, truncated = self.position == self.length, self.step_count == self.max_steps
        return self.render_view(), 1 if terminated else self.step_reward, terminated, truncated, {}

    def render_view(self):
        sky = 60 * self.np_random.integers(5, size=(12, 36), dtype=np.uint8)
        return np.vstack([sky, self.strip[:, 2 * self.position :][:, :36]])


@pytest.mark.parametrize(
    ("bonus", "is_solved"),
    [("auto", True), pytest.param("none", False, marks=pytest.mark.learning)],
)
def test_scrolling_flickering_image_with_a_step_cost_is_solved_only_with_bonus(bonus, is_solved):
    settings = {"eval_every": 5_000, "eval_episodes": 4, "target_return": 0.5}
    run = outrider.train(ScrollingEnv, bonus=bonus, steps=40_000, **settings)
    assert (run.evaluate(4).mean_return > 0.5) == is_solved
