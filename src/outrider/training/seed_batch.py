"""Runs that differ only in their seed, trained under `vmap`, which a GPU needs to be saturated.

Their states stay stacked along a leading axis. Each run has its own trainer, whose driver is a view
of one index. The trainers are generators, which one thread resumes in turn.
"""

from collections.abc import Generator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from outrider.envs.base import EnvState
from outrider.envs.validation import WarningHandler
from outrider.errors import Interrupted
from outrider.inference.actor import PolicyState
from outrider.runtime.pytree import copy_to_host, index_tree, map_leaves
from outrider.training.driver import Driver, TrainStatus, extract_status
from outrider.training.jax_driver import BOUNDS_WARNING, CompiledLoop, LoopState
from outrider.training.step import TrainState

_CHUNK_SECONDS_PER_SEED = 0.02  # amortizes each trainer's overhead between chunks


class SeedBatch:
    def __init__(
        self,
        loop: CompiledLoop,
        states: Sequence[tuple[TrainState, EnvState]],
        warn: WarningHandler,
    ) -> None:
        self.loop, self.size, self._warn = loop, len(states), warn
        loop_states = [LoopState(*pair, np.True_) for pair in states]
        self.states = map_leaves(lambda *leaves: jnp.stack(leaves), *loop_states)
        self.target_step_count = 0
        # Host copies for all seeds, since one transfer for each seed would be far slower.
        self.statuses = copy_to_host(extract_status(self.states.train_state))
        self._policy_states: PolicyState | None = None

    def get_driver(self, index: int) -> Driver:
        return _SeedDriver(self, index)

    def run[Result](
        self, train_loops: Sequence[Generator[int, None, Result]]
    ) -> list[Result | BaseException]:
        """The result or exception of each of `train_loops`, which yield the step count to reach."""
        results: dict[int, Result | BaseException] = {}
        while True:
            targets = {}
            for index, train_loop in enumerate(train_loops):
                if index in results:
                    continue
                try:
                    targets[index] = next(train_loop)
                except StopIteration as stop:
                    results[index] = stop.value
                except (Exception, Interrupted) as error:  # the other runs must also save
                    results[index] = error
            if not targets:
                for result in results.values():
                    if isinstance(result, Interrupted):
                        raise result
                return [results[index] for index in range(self.size)]
            self._advance(min(targets.values()), list(targets))

    def get_policy_states(self) -> PolicyState:
        if self._policy_states is None:
            get_policy_states = jax.vmap(self.loop.step.get_policy_state)
            self._policy_states = copy_to_host(get_policy_states(self.states.train_state))
        return self._policy_states

    def _advance(self, target_step: int, active_indices: list[int]) -> None:
        targets = np.zeros(self.size, np.int32)
        targets[active_indices] = self.target_step_count = target_step
        # The drivers reset their metrics in the host copy.
        metrics = map_leaves(jnp.array, self.statuses.metrics)
        state = self.states.train_state._replace(metrics=metrics)
        self.states = self.loop.run_batch(self.states._replace(train_state=state), targets)
        self.statuses = copy_to_host(extract_status(self.states.train_state))
        self._policy_states = None
        if not np.asarray(self.states.is_in_bounds)[active_indices].all():
            self._warn(BOUNDS_WARNING)


class _SeedDriver(Driver):
    def __init__(self, batch: SeedBatch, index: int) -> None:
        self._batch, self._index, self._has_failed = batch, index, False
        self.max_chunk_steps *= batch.size
        self.chunk_seconds += _CHUNK_SECONDS_PER_SEED * (batch.size - 1)

    def advance(self, target_step: int) -> None:
        """The batch has already advanced, to the minimum of its runs' targets."""
        if (step_count := int(self.get_status().step_count)) < self._batch.target_step_count:
            self._has_failed = True
            env_state = index_tree(self._batch.states.env_state, self._index)
            raise self._batch.loop.make_fault_error(env_state, step_count)

    def get_status(self) -> TrainStatus:
        return index_tree(self._batch.statuses, self._index)

    def get_policy_state(self) -> PolicyState:
        return copy_to_host(index_tree(self._batch.get_policy_states(), self._index))

    def get_state(self) -> tuple[TrainState, EnvState | None]:
        state, env_state, _ = index_tree(self._batch.states, self._index)
        state = state._replace(metrics=self.get_status().metrics)
        return state, None if self._has_failed else env_state

    def reset_metrics(self) -> None:
        def write_leaf(stacked: np.ndarray, leaf: np.ndarray) -> None:
            stacked[self._index] = leaf

        map_leaves(write_leaf, self._batch.statuses.metrics, self.get_status().metrics.start_row())
