"""Behavior policies: the ε-greedy selection of actions during training."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from outrider.action_spec import ActionSpec
from outrider.config import Config, setting
from outrider.networks.heads import ValueHead
from outrider.ops.schedules import compute_env_epsilon, interpolate_linearly

_NOISE_STREAM = 100  # agents fold small integers into the same key


class ActorContext(NamedTuple):
    key: Array
    step_count: Array  # summed over all environments
    env_index: Array
    num_envs: int


@dataclass(frozen=True, kw_only=True)
class AnnealedEpsilonGreedy(Config):
    epsilon_start: float = setting(
        1.0, "ε, the initial probability of a random action", minimum=0, maximum=1
    )
    epsilon_end: float = setting(0.05, "the final ε", minimum=0, maximum=1)
    epsilon_steps: int = setting(10_000, "steps over which ε is annealed", minimum=0)
    action_noise: float = setting(
        0.1,
        "the largest deviation of the noise on a Box action, over its range",
        minimum=0,
        maximum=1,
    )

    def sample_action(
        self, head: ValueHead, values: Array, mask: Array | None, context: ActorContext
    ) -> Array:
        epsilon = interpolate_linearly(
            self.epsilon_start, self.epsilon_end, self.epsilon_steps, context.step_count
        )
        action = head.sample_action(values, mask, epsilon, context.key)
        if not head.actions.has_ordinal_parts:
            return action
        return self._add_noise(head.actions, action, jax.random.fold_in(context.key, _NOISE_STREAM))

    def _add_noise(self, actions: ActionSpec, action: Array, key: Array) -> Array:
        """It shows the slope of the values around the greedy action, and so where their peak is."""
        scale_key, noise_key = jax.random.split(key)
        # With a random scale, some actions stay precise enough for a narrow reward.
        scale = self.action_noise * jax.random.uniform(scale_key)
        max_indices = np.array(actions.counts) - 1
        is_ordinal = [part.is_ordinal for part in actions.parts for _ in part.counts]
        noise = scale * (max_indices * is_ordinal) * jax.random.normal(noise_key, action.shape)
        return jnp.clip(action + jnp.round(noise).astype(action.dtype), 0, max_indices)


GREEDY_BEHAVIOR = AnnealedEpsilonGreedy(epsilon_start=0, epsilon_end=0)


@dataclass(frozen=True, kw_only=True)
class PerEnvEpsilonGreedy(Config):
    """A constant ε for each environment, spaced geometrically (Horgan et al. 2018)."""

    epsilon: float = setting(0.4, "the first environment's ε", minimum=0, maximum=1)
    epsilon_spread: float = setting(7.0, "the last one's is ε ^ (1 + this)", minimum=0)

    def update_fraction(self, fraction: Array, first: Array, context: ActorContext) -> Array:
        """This environment's fraction of `epsilon_spread`. A single one samples it per episode."""
        if context.num_envs > 1:
            return jnp.divide(context.env_index, context.num_envs - 1)
        return jnp.where(first, jax.random.uniform(jax.random.fold_in(context.key, 1)), fraction)

    def sample_action(
        self, head: ValueHead, values: Array, mask: Array | None, fraction: Array, key: Array
    ) -> tuple[Array, Array]:
        """An action, and its probability."""
        epsilon = compute_env_epsilon(self.epsilon, self.epsilon_spread, fraction)
        action = head.sample_action(values, mask, epsilon, key)
        probabilities = head.compute_probabilities(values, mask, epsilon)
        return action, head.select_probability(probabilities, action)
