"""Tiny Gymnasium environments whose true values are known. Nothing here imports JAX."""

import os
import sys

import gymnasium
import numpy as np
from gymnasium import spaces


class ProbeEnv(gymnasium.Env):
    """These have the same spaces, so an agent compiles once for all of them."""

    observation_space = spaces.Discrete(8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return 0, {}


class ConstantRewardEnv(ProbeEnv):
    """One state with reward 1 at each step, with a time limit of 5. Q is 1 / (1 - γ)."""

    def step(self, action):
        self.step_count += 1
        return 0, 1.0, False, self.step_count == 5, {}


class ChainEnv(ProbeEnv):
    """Action 1 three times has `final_reward`. Action 0 ends the episode with half of it."""

    def __init__(self, final_reward=1.0):
        self.final_reward = final_reward

    def step(self, action):
        if action == 0:
            return 7, self.final_reward / 2, True, False, {}
        self.step_count += 1
        return (
            self.step_count,
            self.final_reward * (self.step_count == 3),
            self.step_count == 3,
            False,
            {},
        )


class RandomEnv(ProbeEnv):
    """Random observations and rewards, from the environment's own generator."""

    def step(self, action):
        self.step_count += 1
        observation = int(self.np_random.integers(8))
        return observation, float(observation == action), self.step_count == 6, False, {}


class CounterEnv(gymnasium.Env):
    """Counts steps in one array that it reuses, with reward 1 for each, until `length`."""

    observation_space = spaces.Box(0, 100, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, length=3):
        self.length, self.count = length, np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count[:] = 0
        return self.count, {}

    def step(self, action):
        self.count += 1
        return self.count, 1.0, False, bool(self.count[0] == self.length), {}


class ProcessInfoEnv(ProbeEnv):
    """Observes whether JAX is imported. The reward is its process id, and action 1 kills it."""

    def step(self, action):
        if action == 1:
            os._exit(3)
        return int("jax" in sys.modules), float(os.getpid()), False, False, {}


class SampledSpaceEnv(gymnasium.Env):
    """Random observations of any space, for three steps."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        self.received_actions = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.step_count = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is not an action"
        self.received_actions.append(action)
        self.step_count += 1
        return self.observation_space.sample(), 0.0, self.step_count == 3, False, {}
