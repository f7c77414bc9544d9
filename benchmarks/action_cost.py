"""The default agent's time for one training step, by the number of dimensions of a Box action."""

import time

import jax
import jax.numpy as jnp
from gymnasium.spaces import Box
from timing import SEED

import outrider

WARMUP_STEPS, TIMED_STEPS = 1_000, 4_000


class DriftEnv(outrider.CompiledEnv):
    """Its own cost is negligible, and its observation is the same for any action size."""

    observation_space, max_steps = Box(-1, 1, (8,)), 100

    def __init__(self, action_size: int) -> None:
        self.action_space = Box(-1, 1, (action_size,))

    def reset(self, key):
        position = jax.random.uniform(key, (8,), minval=-1)
        return position, position

    def step(self, position, action, key):
        position = jnp.clip(position + 0.1 * jnp.resize(action, 8), -1, 1)
        return position, position, -jnp.abs(position).mean(), False


def measure_step_seconds(action_size: int) -> float:
    samples = []

    def record_progress(progress) -> None:
        if progress.steps >= WARMUP_STEPS:
            samples.append((progress.steps, time.process_time()))

    settings = {"seed": SEED, "eval_every": 0, "callback": record_progress}
    outrider.train(DriftEnv(action_size), steps=WARMUP_STEPS + TIMED_STEPS, **settings)
    (first_step, first_time), (last_step, last_time) = samples[0], samples[-1]
    return (last_time - first_time) / (last_step - first_step)


if __name__ == "__main__":
    for action_size in (2, 20):
        print(f"{action_size} dimensions: {1e3 * measure_step_seconds(action_size):.2f} ms of CPU")
