"""Hindsight experience replay (Andrychowicz et al. 2017), with later and random goals."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from outrider.replay.buffer import RawItem, ReplayBuffer, ReplayState, Sample
from outrider.specs import EnvironmentSpec

_MAX_GOAL_DISTANCE = 256  # steps from a window's start
_RANDOM_GOAL_FRACTION = 1 / 3  # later goals alone would never show one that is hard to reach


@dataclass(frozen=True)
class GoalReward:
    """An environment's reward for any goal."""

    # Traceable, of (achieved goals [n, ...], desired goals [n, ...]). NaN marks a failure.
    compute: Callable[[Array, Array], Array]
    terminates_at_goal: bool


@dataclass(frozen=True)
class HindsightRelabeler:
    """In a window's first episode, it replaces the desired goal by one that was achieved."""

    buffer: ReplayBuffer
    spec: EnvironmentSpec
    reward: GoalReward
    probability: float
    random_fraction: float = _RANDOM_GOAL_FRACTION  # whose goal is that of another window

    def relabel(self, state: ReplayState, sample: Sample, key: Array) -> RawItem:
        assert self.spec.goal_indices
        (achieved_index, desired_index), steps = self.spec.goal_indices, sample.items.step
        selection_draws, offset_draws = jax.random.uniform(key, (2, len(sample.indices)))
        goal_items = self.buffer.read_items(state, self._find_goals(state, sample, offset_draws))
        achieved, desired = steps.observation[achieved_index], steps.observation[desired_index]
        goals = goal_items.step.observation[achieved_index].astype(desired.dtype)
        is_random = selection_draws < self.probability * self.random_fraction
        goals = jax.vmap(jnp.where)(is_random, jnp.roll(goals, len(goals) // 2, 0), goals)
        rewards, goal_rewards = self._compute_rewards(achieved, goals)

        is_last = steps.last.at[:, : self.buffer.window.context].set(False)
        is_selected = (selection_draws < self.probability) & ~jnp.isnan(rewards).any(1)
        is_relabeled = is_selected[:, None] & (jnp.cumsum(is_last, axis=1) == is_last)
        discounts = steps.discount
        if self.reward.terminates_at_goal:
            # The original goal no longer terminates the episode, and the new one does.
            discounts = jnp.where(steps.reward >= goal_rewards, 1, discounts)
            discounts = jnp.where((rewards >= goal_rewards) & ~steps.first, 0, discounts)
        observation = list(steps.observation)
        is_replaced = jnp.expand_dims(is_relabeled, range(2, desired.ndim))
        observation[desired_index] = jnp.where(is_replaced, goals[:, None], desired)
        steps = steps._replace(
            observation=tuple(observation),
            reward=jnp.where(is_relabeled & ~steps.first, rewards, steps.reward),
            discount=jnp.where(is_relabeled, discounts, steps.discount),
        )
        return sample.items._replace(step=steps)

    def _find_goals(self, state: ReplayState, sample: Sample, draws: Array) -> Array:
        """For each window, the slot of a uniformly random later item of its first episode."""
        slots, is_written = self.buffer.list_future_slots(state, sample.indices, _MAX_GOAL_DISTANCE)
        has_successor = ~self.buffer.read_items(state, slots).step.last[:, :-1] & is_written[:, 1:]
        future_counts = jnp.argmin(jnp.pad(has_successor, ((0, 0), (0, 1))), 1)
        offsets = jnp.minimum(1 + (draws * future_counts).astype(int), future_counts)
        return slots[jnp.arange(len(slots)), offsets]

    def _compute_rewards(self, achieved: Array, goals: Array) -> tuple[Array, Array]:
        """The rewards [batch, time] for `goals`, and those [batch, 1] for achieving them."""
        achieved = jnp.concatenate([achieved, goals[:, None].astype(achieved.dtype)], 1)
        desired = jnp.broadcast_to(goals[:, None], achieved.shape)
        rewards = self.reward.compute(*(jax.lax.collapse(x, 0, 2) for x in (achieved, desired)))
        rewards = rewards.reshape(achieved.shape[:2])
        return rewards[:, :-1], rewards[:, -1:]
