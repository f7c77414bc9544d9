"""The replay buffer: a circular buffer of items for each environment, sampled in windows."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from outrider.replay.sum_tree import SumTree
from outrider.runtime.packing import Packed, Packing
from outrider.runtime.pytree import PyTree, map_leaves
from outrider.specs import RawTimeStep

_PRIORITY_RANGE = (1e-6, 1e20)
_MAX_SAMPLING_ATTEMPTS = 100


class ReplayItem[Step](NamedTuple):
    """A time step, and the agent's output for it."""

    step: Step
    action: Array
    extras: PyTree  # defined by the agent


type RawItem = ReplayItem[RawTimeStep]


@dataclass(frozen=True)
class Window:
    """The shape of one sample."""

    length: int  # items, more than the stride. The last only supplies a bootstrap.
    stride: int = 1  # items between starts. At 1, an episode's last observation is not a start.
    context: int = 0  # items before the start, for frame stacks

    @property
    def min_capacity(self) -> int:
        """The items with which a circular buffer always has a complete window."""
        return 2 * self.length + self.context


def compute_capacity(size: int, num_envs: int, window: Window) -> int:
    """The items for each environment, in whole strides."""
    return -(-size // (num_envs * window.stride)) * window.stride


class Sample(NamedTuple):
    items: RawItem  # [batch, context + length]
    recurrent_state: PyTree  # [batch], before each window
    weights: Array  # [batch], importance weights
    indices: Array  # [batch], for `update_priorities`


class ReplayState(NamedTuple):
    items: Packed  # [num_envs * capacity]
    recurrent_states: Packed  # [num_envs * capacity / stride]
    insert_count: Array  # [num_envs], including items that have been overwritten
    priorities: SumTree | None  # raised to the exponent; zero for a window that cannot be sampled
    max_priority: Array


class ReplayBuffer:
    """Pure functions over a `ReplayState`. It samples uniformly if `priority_exponent` is None."""

    def __init__(
        self,
        item_template: RawItem,
        recurrent_state_template: PyTree,
        window: Window,
        num_envs: int,
        size: int,
        priority_exponent: float | None,
    ) -> None:
        self.window, self.num_envs, self._priority_exponent = window, num_envs, priority_exponent
        self.capacity = compute_capacity(size, num_envs, window)
        self.item_packing: Packing[RawItem] = Packing(item_template)
        self._state_packing: Packing[PyTree] = Packing(recurrent_state_template)

    def init(self) -> ReplayState:
        item_count = self.num_envs * self.capacity
        window_count = item_count // self.window.stride
        return ReplayState(
            self.item_packing.make_zeros(item_count),
            self._state_packing.make_zeros(window_count),
            jnp.zeros(self.num_envs, jnp.int32),
            None if self._priority_exponent is None else SumTree.create_empty(window_count),
            jnp.float32(1),
        )

    def insert(
        self,
        state: ReplayState,
        items: RawItem,
        recurrent_states: PyTree,
        env_indices: Array | None = None,
    ) -> ReplayState:
        """Append one item for each of `env_indices`, by default for every environment."""
        stride, old_count = self.window.stride, state.insert_count
        selected = slice(None) if env_indices is None else env_indices
        new_count = old_count + 1 if env_indices is None else old_count.at[env_indices].add(1)
        env_indices = jnp.arange(self.num_envs) if env_indices is None else env_indices
        slots = self._get_slots(env_indices, old_count[selected])
        out_of_range = self.num_envs * self.capacity + env_indices
        starts = jnp.where(slots % stride == 0, slots // stride, out_of_range)
        packed_states = self._state_packing.pack(recurrent_states)
        state = state._replace(
            items=_scatter_rows(state.items, slots, self.item_packing.pack(items)),
            recurrent_states=_scatter_rows(state.recurrent_states, starts, packed_states),
            insert_count=new_count,
        )
        if state.priorities is None:
            return state
        # In each environment, one window may have become complete, and one may have expired.
        oldest, newest = (bound[selected] for bound in self._get_window_range(state))
        completed = self._get_slots(env_indices, newest * stride)
        expired = self._get_slots(env_indices, (oldest - 1) * stride)
        is_valid = (newest >= oldest) & self._is_valid_start(state, completed)
        is_new = newest * stride + self.window.length == new_count[selected]
        indices = jnp.concatenate([jnp.where(is_new, completed, expired), expired]) // stride
        new_priorities = state.max_priority * (is_valid & is_new)
        values = jnp.concatenate([new_priorities, jnp.zeros(len(env_indices))])
        return state._replace(priorities=state.priorities.set_leaves(indices, values))

    def truncate_episodes(self, state: ReplayState, env_indices: Array) -> ReplayState:
        """Mark the newest item of each of `env_indices` as the last of its episode."""
        slots = self._get_slots(env_indices, state.insert_count[env_indices] - 1)
        items = self.read_items(state, slots)
        items = items._replace(step=items.step._replace(last=jnp.ones(len(env_indices), bool)))
        packed_items = self.item_packing.pack(items)
        return state._replace(items=_scatter_rows(state.items, slots, packed_items))

    def can_sample(self, state: ReplayState) -> Array:
        return (state.insert_count >= self.window.length).any()

    def read_items(self, state: ReplayState, slots: Array) -> RawItem:
        return self.item_packing.unpack(_gather_rows(state.items, slots))

    def sample(
        self, state: ReplayState, key: Array, batch_size: int, importance_exponent: Array
    ) -> Sample:
        window = self.window
        if state.priorities is None:
            slots, weights = self._sample_uniformly(state, key, batch_size)
        else:
            offsets = jax.random.uniform(key, (batch_size,))
            stratified_fractions = (jnp.arange(batch_size) + offsets) / batch_size
            indices, priorities = state.priorities.find_leaves(stratified_fractions)
            weights = (priorities.min() / priorities) ** importance_exponent
            slots, weights = indices * window.stride, jnp.where(priorities > 0, weights, 0)
        times = slots[:, None] % self.capacity + jnp.arange(-window.context, window.length)
        items = self.read_items(state, self._get_slots(slots[:, None] // self.capacity, times))
        indices = slots // window.stride
        recurrent_state = self._state_packing.unpack(_gather_rows(state.recurrent_states, indices))
        return Sample(items, recurrent_state, weights, indices)

    def list_future_slots(
        self, state: ReplayState, indices: Array, length: int
    ) -> tuple[Array, Array]:
        """[batch, length]: the slots from each window's start, and whether each is written."""
        env_indices, starts = jnp.divmod(indices[:, None] * self.window.stride, self.capacity)
        offsets = jnp.arange(length)
        is_written = offsets <= (state.insert_count[env_indices] - 1 - starts) % self.capacity
        return self._get_slots(env_indices, starts + offsets), is_written

    def update_priorities(
        self, state: ReplayState, indices: Array, priorities: Array, max_priority_rate: float = 0.0
    ) -> ReplayState:
        if state.priorities is None or self._priority_exponent is None:
            return state
        priorities = jnp.clip(jnp.nan_to_num(priorities, nan=1.0), *_PRIORITY_RANGE)
        values = priorities**self._priority_exponent
        max_priority = jnp.maximum(state.max_priority, values.max())
        if max_priority_rate:
            max_priority = state.max_priority + max_priority_rate * (
                values.max() - state.max_priority
            )
        tree = state.priorities.set_leaves(indices, values)
        return state._replace(priorities=tree, max_priority=max_priority)

    def _get_slots(self, env_indices: Array, item_numbers: Array) -> Array:
        return env_indices * self.capacity + item_numbers % self.capacity

    def _get_window_range(self, state: ReplayState) -> tuple[Array, Array]:
        """Each environment's oldest and newest complete window, counted in strides."""
        window = self.window
        oldest = jnp.maximum(state.insert_count - self.capacity + window.context, 0)
        return -(-oldest // window.stride), (state.insert_count - window.length) // window.stride

    def _is_valid_start(self, state: ReplayState, slots: Array) -> Array:
        return jnp.logical_or(self.window.stride > 1, ~self.read_items(state, slots).step.last)

    def _sample_uniformly(
        self, state: ReplayState, key: Array, batch_size: int
    ) -> tuple[Array, Array]:
        oldest, newest = self._get_window_range(state)
        window_counts = newest - oldest + 1

        def resample_rejected(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            attempt, slots, is_accepted = carry
            attempt_key = jax.random.fold_in(key, attempt)
            bits = (jax.random.bits(attempt_key, (2, batch_size), jnp.uint32) >> 1).astype(int)
            # Rejection sampling over the largest count is proportional to each environment's count.
            env_indices, offsets = bits[0] % self.num_envs, bits[1] % window_counts.max()
            item_numbers = (oldest[env_indices] + offsets) * self.window.stride
            new_slots = self._get_slots(env_indices, item_numbers)
            is_in_range = offsets < window_counts[env_indices]
            is_valid = is_in_range & self._is_valid_start(state, new_slots)
            return attempt + 1, jnp.where(is_accepted, slots, new_slots), is_accepted | is_valid

        _, slots, is_accepted = jax.lax.while_loop(
            lambda carry: ~carry[2].all() & (carry[0] < _MAX_SAMPLING_ATTEMPTS),
            resample_rejected,
            (jnp.int32(0), jnp.zeros(batch_size, jnp.int32), jnp.zeros(batch_size, bool)),
        )
        return slots, is_accepted.astype(jnp.float32)


def _gather_rows(packed: Packed, indices: Array) -> Packed:
    return map_leaves(lambda x: x.at[indices].get(mode="promise_in_bounds"), packed)


def _scatter_rows(packed: Packed, indices: Array, rows: Packed) -> Packed:
    return map_leaves(
        lambda x, new: x.at[indices].set(new, mode="drop", unique_indices=True), packed, rows
    )
