"""A custom bonus for Never Give Up, from episodic visit counts, compared with the built-in one."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

import outrider


@dataclass(frozen=True, kw_only=True)
class Visits(outrider.Bonus):
    bits: int = 12

    def init(self, task, key):
        return outrider.BonusWeights(kept=jax.random.normal(key, (task.parts[0].size, self.bits)))

    def init_memory(self, weights):
        return jnp.zeros(2**self.bits)

    def acting_reward(self, weights, memory, step):
        (features,) = step.observation.fixed
        hash_code = (jnp.sin(features @ weights.kept) > 0) @ 2 ** jnp.arange(self.bits)
        counts = jnp.where(step.first, 0, memory).at[hash_code].add(1)
        return jax.lax.rsqrt(counts[hash_code]), counts


if __name__ == "__main__":
    agents = {"episodic": "ngu", "visits": outrider.make_agent("ngu", bonus=Visits())}
    print(outrider.compare("four-rooms", agents, seeds=2, steps=30_000).table())
