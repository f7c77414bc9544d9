"""Agent57's sliding-window UCB bandit."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class Bandit(NamedTuple):
    arms: Array  # [window], the arm of each recent episode, or -1
    returns: Array  # [window]
    episode_count: Array

    @staticmethod
    def create_empty(window: int) -> Bandit:
        return Bandit(jnp.full(window, -1, jnp.int32), jnp.zeros(window), jnp.int32(0))

    def record_episode(self, arm: Array, episode_return: Array) -> Bandit:
        index = self.episode_count % len(self.arms)
        arms, returns = self.arms.at[index].set(arm), self.returns.at[index].set(episode_return)
        return Bandit(arms, returns, self.episode_count + 1)

    def select_arm(self, arm_count: int, epsilon: float, optimism: float, key: Array) -> Array:
        """Each arm once; then a random arm with probability `epsilon`, or else the UCB maximum."""
        is_pulled = self.arms == jnp.arange(arm_count)[:, None]
        counts = is_pulled.sum(-1)
        means = jnp.where(is_pulled, self.returns, 0).sum(-1) / counts
        bounds = jnp.where(counts > 0, means + optimism / jnp.sqrt(counts), jnp.inf)
        uniforms = jax.random.uniform(key, (1 + arm_count,))
        is_random = (uniforms[0] < epsilon) & (self.episode_count >= arm_count)
        # Ties are broken at random, or every environment would pull the arms in the same order.
        return jnp.argmax(jnp.where((bounds == bounds.max()) | is_random, uniforms[1:], -1))
