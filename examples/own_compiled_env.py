"""Train on a custom JAX environment, with the whole loop compiled."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from gymnasium import spaces

import outrider


@dataclass(frozen=True)
class Corridor(outrider.CompiledEnv):
    """Start in one of the first two cells. Reaching the last cell gives a reward of 1."""

    length: int = 8

    action_space = spaces.Discrete(2)
    max_steps = 30
    solved_return = 1.0

    @property
    def observation_space(self):
        return spaces.Discrete(self.length)

    def reset(self, key):
        cell = jax.random.randint(key, (), 0, 2)
        return cell, cell

    def step(self, state, action, key):
        cell = jnp.maximum(state + 2 * action - 1, 0)
        terminated = cell == self.length - 1
        return cell, cell, terminated.astype(float), terminated


if __name__ == "__main__":
    run = outrider.train(Corridor(), agent="edqn", steps=3_000, hidden=(32,))
    print(f"mean return: {run.evaluate(episodes=10).mean_return}")
