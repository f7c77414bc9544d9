"""Compiled and Gymnasium environments that each have one known property."""

from dataclasses import dataclass

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import outrider

MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])


class RoomEnv(gymnasium.Env):
    """An empty room that is entered at a corner, with a terminal reward of 1 at `goal`.

    The observation is (x, y, extra), where `extra` is 0, a clock or noise.
    """

    observation_space = spaces.Box(-1e9, 1e9, (3,))
    action_space = spaces.Discrete(4)

    def __init__(self, side=4, goal=None, extra=None, time_limit=40):
        self.side, self.goal, self.extra, self.time_limit = side, goal, extra, time_limit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.time = np.zeros(2, int), 0
        return self._observe(), {}

    def step(self, action):
        self.position = np.clip(self.position + MOVES[action], 0, self.side - 1)
        self.time += 1
        is_goal = tuple(self.position) == self.goal
        return self._observe(), float(is_goal), is_goal, self.time >= self.time_limit, {}

    def _observe(self):
        extras = {None: 0, "clock": self.time, "noise": self.np_random.normal()}
        return np.float32([*self.position, extras[self.extra]])


class OutcomeEnv(gymnasium.Env):
    """Three steps. Every third episode succeeds, and only those report `is_success`.

    `stage` is the step number, and is absent from the last step.
    """

    observation_space = spaces.Box(0, 3, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, period=3, reward=0.0):
        self.period, self.reward, self.episode_count = period, reward, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        info = {"stage": self.time, "name": "text"} if self.time < 3 else {}
        self.episode_count += self.time == 3
        if self.time == 3 and self.episode_count % self.period == 0:
            info["is_success"] = True
        return np.float32([self.time]), self.reward, self.time == 3, False, info


@dataclass(frozen=True)
class CoinEnv(outrider.CompiledEnv):
    """One step, which succeeds with probability 1/4."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)
    max_steps = 1

    def reset(self, key):
        return jnp.bool_(False), jnp.zeros(1)

    def step(self, state, action, key):
        is_success = jax.random.bernoulli(key, 0.25)
        return is_success, jnp.ones(1), 1.0 * is_success, True

    def get_info(self, state):
        return {"is_success": state, "doubled": 2 * state}


class MixedEnv(gymnasium.Env):
    """A random walk with a Dict observation, and any action space. Observations often repeat."""

    def __init__(self, action_space=spaces.Discrete(3), image_shape=None, has_mask=False):  # noqa: B008
        self.action_space, self.has_mask = action_space, has_mask
        leaves = {"cell": spaces.Discrete(3, start=1), "signs": spaces.Box(-1, 1, (2,))}
        if image_shape:
            leaves["image"] = spaces.Box(0, 255, image_shape, np.uint8)
            self.images = np.random.default_rng(0).integers(4, size=(3, *image_shape), dtype="u1")
        self.observation_space = spaces.Dict(leaves)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observe()

    def step(self, action):
        self.time += 1
        reward = float(np.sin(self.cell * (1 + spaces.flatten(self.action_space, action).argmax())))
        observation, info = self._observe()
        return observation, reward, self.time == 12, False, info

    def _observe(self):
        self.cell = int(self.np_random.integers(1, 4))
        observation = {"cell": self.cell, "signs": np.float32(self.np_random.choice([-1, 1], 2))}
        if "image" in self.observation_space.spaces:
            observation["image"] = 60 * self.images[self.cell - 1]
        return observation, {"action_mask": np.arange(1, 4) != self.cell} if self.has_mask else {}
