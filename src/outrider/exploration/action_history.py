"""An episode's recent observations and actions, with which a policy can detect a loop."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from outrider.action_spec import ActionSpec
from outrider.config import Config, setting
from outrider.networks.preprocessing import AgentTimeStep
from outrider.networks.quantization import hash_cells, hash_last_axis
from outrider.ops.action_values import encode_one_hot


class ActionHistory(NamedTuple):
    observation_hashes: Array  # [length], oldest first
    actions: Array  # [length, *action shape], or -1

    @staticmethod
    def create_empty(length: int, actions: ActionSpec) -> ActionHistory:
        no_actions = jnp.full((length, *actions.shape), -1, jnp.int32)
        return ActionHistory(jnp.zeros(length, jnp.uint32), no_actions)

    def count_repeats(self, step: AgentTimeStep, actions: ActionSpec) -> Array:
        """How often this episode has taken each action at exactly this observation."""
        is_match = (self.observation_hashes == _hash_observation(step)) & ~step.first
        return jnp.sum(is_match[:, None] & encode_one_hot(actions, self.actions), 0)

    def append(self, step: AgentTimeStep, action: Array) -> ActionHistory:
        hashes = jnp.append(self.observation_hashes, _hash_observation(step))
        actions = jnp.append(jnp.where(step.first, -1, self.actions), action[None], 0)
        return ActionHistory(hashes[1:], actions[1:])


@dataclass(frozen=True, kw_only=True)
class RepeatPenalty(Config):
    """Ends a greedy policy's loops."""

    trail: int = setting(128, "steps within which repeats are counted", minimum=1, maximum=65_536)
    repeat_penalty: float = setting(
        0.05, "the penalty per squared repeat count, over the values' range", minimum=0
    )

    def apply(self, values: Array, repeat_counts: Array) -> Array:
        # Relative to the range of the values, the penalty ends a loop at any reward scale.
        return values - self.repeat_penalty * (jnp.ptp(values) + 1e-9) * jnp.square(repeat_counts)


def record_visit(hashes: Array, step: AgentTimeStep) -> tuple[Array, Array]:
    """Whether this episode's `hashes` lack the observation, and `hashes` with it appended."""
    hashes, new_hash = jnp.where(step.first, 0, hashes), _hash_observation(step)
    return ~(hashes == new_hash).any(), jnp.append(hashes[1:], new_hash)


def penalize_repeats(values: Array, repeat_counts: Array) -> Array:
    """`values`, lowered so that an action ranks below all with a lower repeat count."""
    return values - repeat_counts * (1.01 * (values.max() - values.min()) + 1e-6)


def _hash_observation(step: AgentTimeStep) -> Array:
    if symbols := step.observation.symbols:
        return hash_last_axis(hash_cells(symbols))
    bits = jnp.concatenate([x.ravel().view(jnp.uint32) for x in step.observation.fixed])
    odd_multipliers = np.random.RandomState(0).randint(0, 2**32, len(bits), np.uint32) | 1
    # Round floats differ only in their high bits, which a multiplication alone would overflow.
    return ((bits ^ bits >> 15) * odd_multipliers).sum()
