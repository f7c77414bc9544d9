"""A small environment for tests to vary. Its variants share one compiled agent."""

import gymnasium
import numpy as np
from gymnasium import spaces

import outrider

_SETTINGS = {
    "hidden": 16,
    "learning_rate": 0.01,
    "learning_starts": 20,
    "target_period": 20,
    "replay_size": 1_000,
    "eval_episodes": 10,
}


class CueEnv(gymnasium.Env):
    """Four steps. The action that equals the one-hot cue has reward 1."""

    observation_space = spaces.Box(0, 1, (3,))
    action_space = spaces.Discrete(3)

    def get_observation(self):
        return np.eye(3, dtype=np.float32)[self.cue]

    def get_reward(self, action):
        return float(action == self.cue)

    def get_info(self):
        return {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count, self.cue = 0, int(self.np_random.integers(3))
        return self.get_observation(), self.get_info()

    def step(self, action):
        reward = self.get_reward(action)
        self.step_count, self.cue = self.step_count + 1, int(self.np_random.integers(3))
        return self.get_observation(), reward, self.step_count == 4, False, self.get_info()


def train_on_cues(env, steps=600, **settings):
    return outrider.train(env, "ddqn", steps=steps, **_SETTINGS | settings)


def assert_learns_cues(run):
    assert run.evaluate(10).returns == (4,) * 10
