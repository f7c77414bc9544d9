"""Recovery from a stall, in which an episode would spend its remaining steps on nothing new."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from outrider.config import Config, setting
from outrider.networks.preprocessing import AgentTimeStep

_RANDOM_ACTION_STEPS = 8  # independent random actions would mostly cancel


class StallCounters(NamedTuple):
    steps_since_reward: Array
    steps_since_bonus: Array

    @staticmethod
    def create_empty() -> StallCounters:
        return StallCounters(jnp.int32(0), jnp.int32(0))

    def update(self, step: AgentTimeStep, bonus: Array) -> StallCounters:
        is_reset = step.first | (step.reward != 0)
        return StallCounters(
            jnp.where(is_reset, 0, self.steps_since_reward + 1),
            jnp.where(is_reset | (bonus > 0), 0, self.steps_since_bonus + 1),
        )


@dataclass(frozen=True, kw_only=True)
class StallRecovery(Config):
    explore_after: int = setting(
        0,
        "with a positive return, follow Q_i alone after this many steps without a reward; 0 is off",
        minimum=0,
    )
    randomize_after: int = setting(
        0, "act randomly after this many steps without a bonus or a reward; 0 is off", minimum=0
    )

    def should_explore(self, counters: StallCounters, episode_return: Array) -> Array:
        """Without a positive return, the task may be to avoid a penalty, so the policy stays."""
        is_stalled = (counters.steps_since_reward > self.explore_after) & (episode_return > 0)
        return is_stalled & (self.explore_after > 0)

    def select_action(
        self, counters: StallCounters, action: Array, random_action: Array, previous_action: Array
    ) -> Array:
        """`action`, or in a stall a random one that is held for several steps."""
        stalled_steps = counters.steps_since_bonus - self.randomize_after
        is_held = stalled_steps % _RANDOM_ACTION_STEPS > 0
        recovery_action = jnp.where(is_held, previous_action, random_action)
        return jnp.where(stalled_steps >= 0, recovery_action, action)
