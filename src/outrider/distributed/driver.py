"""The driver for actors on Ray. This process owns the replay buffer, and learns from rollouts.

Each actor has one pending request, and no rollout is received until the updates for the last have
run. So nothing is queued, and the updates per step equal those of a local run.
"""

import functools
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from outrider.distributed.actor_pool import ActorFailure, ActorPool
from outrider.distributed.rollout_worker import (
    Leaves,
    Rollout,
    RolloutCodec,
    RolloutWorker,
    VersionedPolicy,
    WorkerState,
)
from outrider.envs.base import EnvironmentFactory
from outrider.errors import ClusterError, EnvironmentFaultError, warn_user
from outrider.inference.actor import ActorState
from outrider.loggers.base import MetricsRow
from outrider.runtime.compilation import jit
from outrider.runtime.packing import Packed
from outrider.runtime.pytree import copy_to_host, index_tree, map_leaves
from outrider.training.compiled_step import CompiledStep
from outrider.training.config import ExperimentConfig
from outrider.training.driver import SingleRunDriver
from outrider.training.step import StepCounters, TrainState

_RECEIVE_TIMEOUT_SECONDS = 0.25
_STATE_PERIOD_SECONDS = 10  # between copies of an actor's state, for a checkpoint or a restart
_POLICY_COPIES_PER_ROUND = 4  # of one rollout per actor; a copy for each rollout would be slow
_MAX_CONSECUTIVE_FAILURES = 3


class RolloutFunctions:
    def __init__(self, compiled_step: CompiledStep) -> None:
        self._step, self._codec = compiled_step.step, RolloutCodec(compiled_step.step)
        self.consume_rollout = compiled_step.compile_update(self._consume_rollout)
        self.write_actor_states = jit(self._write_actor_states, donate_first=True)
        self.get_policy_state = jit(self._step.get_policy_state)

    def _consume_rollout(
        self,
        state: TrainState,
        packed: Packed,
        env_indices: np.ndarray,
        offset: np.int32,
        target_step: np.int32,
    ) -> tuple[TrainState, Array]:
        """Insert and learn from time step `offset` on. Also returns the final offset."""

        def consume_step(carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
            state, offset = carry
            collected = self._codec.unpack(index_tree(packed, offset))
            state = self._step.insert(state, collected, jnp.asarray(env_indices))
            return self._step.learn(state), offset + 1

        return jax.lax.while_loop(
            lambda carry: (carry[1] < len(packed.words)) & (carry[0].step_count < target_step),
            consume_step,
            (state, jnp.asarray(offset)),
        )

    def _write_actor_states(
        self, actors: ActorState, leaves: Leaves, env_indices: np.ndarray
    ) -> ActorState:
        new_actors = jax.tree.unflatten(jax.tree.structure(actors), leaves)
        return map_leaves(lambda x, new: x.at[env_indices].set(new), actors, new_actors)


get_rollout_functions = functools.lru_cache(maxsize=8)(RolloutFunctions)


class RayDriver(SingleRunDriver):
    metric_names = ("policy_lag",)

    def __init__(
        self,
        compiled_step: CompiledStep,
        state: TrainState,
        env_factory: EnvironmentFactory,
        config: ExperimentConfig,
    ) -> None:
        super().__init__(compiled_step.step, state)
        run, actor_count = config.run, config.run.actors or 1
        self._functions = get_rollout_functions(compiled_step)
        self._truncate_episodes = compiled_step.truncate_episodes
        self._env_indices = np.arange(run.num_envs, dtype=np.int32).reshape(actor_count, -1)
        make_worker = functools.partial(RolloutWorker, config.agent, env_factory, run)
        self._pool = ActorPool(make_worker, config.ray)
        self._failure_counts, self._next_state_times = [0] * actor_count, [0.0] * actor_count
        self._request_count = 0
        self._policy_reference: object = None
        self._policy_lags: list[int] = []
        # The rollout that is being consumed.
        self._rollout: Packed | None = None
        self._rollout_actor = self._rollout_offset = 0
        for index in range(actor_count):
            self._start_actor(index)

    def advance(self, target_step: int) -> None:
        """It returns early if no actor responds, so that the run can still be stopped."""
        while int(self.state.step_count) < target_step:
            if not (rollout := self._rollout or self._receive_rollout()):
                return
            env_indices = self._env_indices[self._rollout_actor]
            self.state, offset = self._functions.consume_rollout(
                self.state,
                rollout,
                env_indices,
                np.int32(self._rollout_offset),
                np.int32(target_step),
            )
            self._rollout_offset = int(offset)
            self._rollout = rollout if self._rollout_offset < len(rollout.words) else None

    def compute_metrics(self) -> MetricsRow:
        return {"policy_lag": float(np.mean(self._policy_lags))} if self._policy_lags else {}

    def reset_metrics(self) -> None:
        super().reset_metrics()
        self._policy_lags.clear()

    def close(self) -> None:
        self._pool.close()

    def _receive_rollout(self) -> Packed | None:
        try:
            response = self._pool.wait_for_result(_RECEIVE_TIMEOUT_SECONDS)
        except EnvironmentFaultError as error:
            location = f"in an actor, after step {int(self.state.step_count):,}"
            raise EnvironmentFaultError(f"The environment failed {location}: {error}.") from error
        match response:
            case index, ActorFailure(cause=cause):
                self._restart_actor(index, cause)
            case index, Rollout(packed, update_count, actor_leaves):
                self._rollout_actor, self._rollout_offset = index, 0
                self._failure_counts[index] = 0
                self._policy_lags.append(int(self.state.update_count) - update_count)
                if actor_leaves is not None:
                    actors = self._functions.write_actor_states(
                        self.state.actors, actor_leaves, self._env_indices[index]
                    )
                    self.state = self.state._replace(actors=actors)
                self._request_rollout(index)
                return map_leaves(jnp.array, packed)
        return None

    def _restart_actor(self, index: int, cause: str) -> None:
        self._failure_counts[index] += 1
        if self._failure_counts[index] >= _MAX_CONSECUTIVE_FAILURES:
            raise ClusterError(
                f"Actor {index} was lost {_MAX_CONSECUTIVE_FAILURES} consecutive times, perhaps "
                f"because its environment crashes or it is out of memory. Ray reports: {cause}"
            )
        step_count = int(self.state.step_count)
        warn_user(f"Actor {index} was lost at step {step_count:,}, and is replaced.")
        self.state = self._truncate_episodes(self.state, self._env_indices[index])
        self._start_actor(index)

    def _start_actor(self, index: int) -> None:
        state, env_indices = self.state, self._env_indices[index]
        insert_counts = state.replay.insert_count[env_indices]
        counters = StepCounters(state.seed, state.step_count, jnp.array(env_indices), insert_counts)
        leaves = [np.asarray(leaf)[env_indices] for leaf in jax.tree.leaves(state.actors)]
        self._pool.start_actor(index, WorkerState(copy_to_host(counters), leaves))
        self._request_rollout(index)

    def _request_rollout(self, index: int) -> None:
        if self._request_count % max(1, len(self._env_indices) // _POLICY_COPIES_PER_ROUND) == 0:
            leaves = jax.tree.leaves(self._functions.get_policy_state(self.state))
            policy = VersionedPolicy(int(self.state.update_count), list(map(np.array, leaves)))
            self._policy_reference = self._pool.put(policy)
        self._request_count += 1
        if include_state := time.monotonic() >= self._next_state_times[index]:
            self._next_state_times[index] = time.monotonic() + _STATE_PERIOD_SECONDS
        self._pool.submit(index, self._policy_reference, int(self.state.step_count), include_state)
