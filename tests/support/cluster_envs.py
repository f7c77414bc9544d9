"""Environments for remote actors, which import them from the uploaded `support` package."""

import os
import time
from dataclasses import dataclass

import gymnasium
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import outrider


class ProcessIdEnv(gymnasium.Env):
    """The observation is the process id and the step index of an episode that never ends."""

    observation_space = spaces.Box(0, 2**24, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.step_index = -1
        return self.step(0)[0], {}

    def step(self, action):
        self.step_index += 1
        time.sleep(0.002)
        return np.float32([os.getpid(), self.step_index]), 0.0, False, False, {}


@dataclass(frozen=True)
class CombinationLockEnv(outrider.CompiledEnv):
    """One action increments the position, and the others reset it. Position 10 has reward 1."""

    observation_space = spaces.Discrete(11)
    action_space = spaces.Discrete(4)
    max_steps = 20

    def reset(self, key):
        return jnp.int32(0), jnp.int32(0)

    def step(self, position, action, key):
        position = jnp.where(action == (position * position + position // 3) % 4, position + 1, 0)
        return position, position, 1.0 * (position == 10), position == 10


LOCK_SETTINGS = {"hidden": (16,), "batch_size": 8, "replay_size": 4_000, "learning_starts": 100}
LOCK_SETTINGS |= {"learn_every": 4, "learning_rate": 3e-3, "target_period": 20, "discount": 0.9}
LOCK_SETTINGS |= {"num_envs": 4, "eval_every": 0, "dueling": False, "layer_norm": False}
LOCK_SETTINGS |= {"lstm": 16, "sequence": 8, "burn_in": 2, "overlap": 4, "n_step": 3}
LOCK_SETTINGS |= {"epsilon": 0.4, "epsilon_spread": 3, "trace_decay": 0.95, "returns": "retrace"}
LOCK_SETTINGS |= {"prioritized": True, "priority_exponent": 0.9, "steps": 20_000}
LOCK_SETTINGS |= {"importance_start": 0.6, "importance_end": 0.6}
LOCK_SETTINGS |= {"family": 2, "explorer_discount": 0.9, "cross_training": True}
LOCK_SETTINGS |= {"bonus_relative": True, "bonus_clip": 10, "bonus.lifelong_limit": 1}
LOCK_SETTINGS |= {"bonus.size": 8, "bonus.rnd_hidden": (8,), "bonus.rnd_outputs": 4}
LOCK_SETTINGS |= {"bonus.embedding": "learned", "bonus.neighbours": 3, "bonus.kernel_epsilon": 0.01}
LOCK_SETTINGS |= {"bonus.learning_rate": 2e-3, "bonus.weight_decay": 1e-3}
