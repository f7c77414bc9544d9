"""The driver for environments that Python steps, such as Gymnasium's and Atari.

Entering a compiled function costs as much as a small network's whole update, while a callback from
one costs a few microseconds. So on a CPU, a compiled loop fetches each time step with a callback.
Where a step has more work, it is two calls instead, and the environments step during the second,
which learns.
"""

import functools
import threading
from typing import Any

import jax
import jax.numpy as jnp
import loky
import numpy as np
from jax import Array
from jax.experimental.buffer_callback import buffer_callback

from outrider.envs.adapters.vector_env import GymnasiumVectorEnv
from outrider.envs.base import HostVectorEnv
from outrider.errors import EnvironmentFaultError
from outrider.inference.time_step_buffer import TimeStepBuffer, unpack_time_steps
from outrider.runtime.cpu import force_synchronous_dispatch
from outrider.runtime.packing import Packed
from outrider.runtime.prng import Stream, derive_env_seeds
from outrider.runtime.pytree import get_shapes
from outrider.training.compiled_step import CompiledStep
from outrider.training.driver import SingleRunDriver
from outrider.training.step import TrainState

_MIN_OVERLAPPED_ENVS = 8  # fewer take less time than a second call does

# XLA may invoke the callback on one of its own threads, where this has no driver and the loop ends.
# An environment therefore only runs on the thread that started the training.
_thread_state = threading.local()

# The state, the actions, the next time steps, and whether the callback has written those.
type _LoopCarry = tuple[TrainState, Array, Packed, Array]


def _fetch_time_steps(_: object, outputs: tuple[Packed, object], actions: object) -> None:
    packed_steps, has_steps = outputs
    driver = getattr(_thread_state, "driver", None)
    np.asarray(has_steps)[...] = driver is not None and driver.serve_callback(actions, packed_steps)


class HostStepFunctions:
    """`run` and `act` map (state, packed time steps) to (state, the pending actions).

    `act` appends the number of pending updates to the actions, so that one transfer returns both.
    """

    def __init__(self, compiled_step: CompiledStep) -> None:
        self.step, self.truncate_episodes = compiled_step.step, compiled_step.truncate_episodes
        self.run = compiled_step.compile_update(self._run)
        self.act = compiled_step.compile_update(self._act)
        self.learn = compiled_step.compile_update(self.step.learn)
        self.record_final_step = compiled_step.compile_update(self._record_final_step)

    def should_overlap(self) -> bool:
        """Whether to use `act` and `learn` in place of `run`. The result is the same."""
        min_envs = max(_MIN_OVERLAPPED_ENVS, self.step.agent.replay.learn_every)
        is_worthwhile = self.step.num_envs >= min_envs and loky.cpu_count() > 1
        return jax.default_backend() != "cpu" or is_worthwhile

    def _record_final_step(self, state: TrainState, packed_steps: Packed, index: Any) -> TrainState:
        steps = unpack_time_steps(self.step.spec, packed_steps)
        return self.step.record_final_step(state, steps, index)

    def _act(self, state: TrainState, packed_steps: Packed) -> tuple[TrainState, Array]:
        state, actions = self.step.act(state, unpack_time_steps(self.step.spec, packed_steps))
        pending_count = self.step.get_scheduled_update_count(state) - state.update_count
        return state, jnp.append(actions, pending_count)

    def _run(self, state: TrainState, packed_steps: Packed) -> tuple[TrainState, Array]:
        spec = self.step.spec
        if spec.has_pixels:
            # Only the main thread's heap can retain scratch buffers of over 64 MB between calls.
            state, actions = self.step(state, unpack_time_steps(spec, packed_steps))
            return state, force_synchronous_dispatch(actions)
        # Each callback takes the newest actions and the loop depends on its result, so XLA can
        # neither remove nor reorder it. Declaring a side effect would add 0.5 ms to each entry.
        fetch = buffer_callback(_fetch_time_steps, get_shapes(lambda: (packed_steps, np.True_)))

        def run_step(carry: _LoopCarry) -> _LoopCarry:
            state, actions = self.step(carry[0], unpack_time_steps(spec, carry[2]))
            next_steps, has_steps = fetch(actions)
            return state, actions, next_steps, has_steps

        no_actions = jnp.asarray(spec.actions.make_zeros(self.step.num_envs))
        carry = state, no_actions, packed_steps, jnp.bool_(True)
        return jax.lax.while_loop(lambda carry: carry[3], run_step, carry)[:2]


get_host_step_functions = functools.lru_cache(maxsize=8)(HostStepFunctions)


class HostDriver(SingleRunDriver):
    def __init__(self, functions: HostStepFunctions, state: TrainState, env: HostVectorEnv) -> None:
        super().__init__(functions.step, state)
        self._functions, self._env = functions, env
        self._buffer = TimeStepBuffer(self.step.spec, self.step.num_envs)
        self._step_count = self._target_step = int(state.step_count)
        self._seed, self._should_overlap = int(state.seed), functions.should_overlap()
        self._actions: np.ndarray | None = None  # None until the environments are reset
        self._callback_error: BaseException | None = None

    def advance(self, target_step: int) -> None:
        self._target_step = target_step
        while self._step_count < self._target_step:
            self._step_envs()
            if isinstance(env := self._env, GymnasiumVectorEnv) and env.resets_eagerly:
                self._start_episodes(env)
                self._act_and_start_learning()
            elif self._should_overlap:
                self._act_and_start_learning()
            else:
                self._run_compiled_loop()

    def serve_callback(self, actions: object, outputs: Packed) -> bool:
        """Step the environments for the running compiled loop. False ends that loop."""
        if self._step_count >= self._target_step:
            return False
        try:
            self._actions = np.asarray(actions)
            self._step_envs()
        except BaseException as error:  # raised through XLA, it would lose the donated state
            self._callback_error = error
            return False
        for output, buffer in zip(outputs[:2], self._buffer.packed[:2], strict=True):
            if buffer is not None:
                np.asarray(output)[...] = buffer
        return True

    def close(self) -> None:
        self._env.close()

    def _start_episodes(self, env: GymnasiumVectorEnv) -> None:
        if not self._buffer.steps.last.any():
            return
        packed_steps = self._buffer.copy_packed()
        for index in np.flatnonzero(self._buffer.steps.last).astype(np.int32):
            self.state = self._functions.record_final_step(self.state, packed_steps, index)
        try:
            env.start_episodes(self._buffer.steps)
        except EnvironmentFaultError as error:
            raise self._add_step_number(error) from error.__cause__

    def _run_compiled_loop(self) -> None:
        _thread_state.driver = self
        try:
            self.state, actions = self._functions.run(self.state, self._buffer.copy_packed())
        finally:
            _thread_state.driver = None
        self._actions = np.asarray(actions)
        if self._callback_error:
            raise self._callback_error

    def _act_and_start_learning(self) -> None:
        self.state, result = self._functions.act(self.state, self._buffer.packed)
        host_result = np.asarray(result)
        self._actions = host_result[:-1].reshape(-1, *self.step.spec.actions.shape)
        if host_result[-1] > 0:  # the number of pending updates
            self.state = self._functions.learn(self.state)  # dispatched asynchronously

    def _step_envs(self) -> None:
        steps, num_envs = self._buffer.steps, self.step.num_envs
        try:
            if self._actions is None:
                seeds = derive_env_seeds(self._seed, Stream.ENVIRONMENT, self._step_count, num_envs)
                self._env.reset(seeds, steps)
            else:
                self._env.step(self._actions, steps)
        except EnvironmentFaultError as error:
            raise self._add_step_number(error) from error.__cause__
        self._step_count += steps.first.tolist().count(0)

    def _add_step_number(self, error: EnvironmentFaultError) -> EnvironmentFaultError:
        step_number = self._step_count + 1
        return EnvironmentFaultError(f"The environment failed at step {step_number:,}: {error}.")


class SharedEnvDriver(HostDriver):
    """Trains on instances that evaluations use too, once each has finished its current episode."""

    _is_release_requested = False
    # For each instance, whether it is mid-episode. After a request, later episodes are ignored.
    _is_unfinished: Any = np.False_

    def request_env(self) -> bool:
        self._is_release_requested = True
        return not self._is_unfinished.any()

    def release_env(self) -> None:
        if self._actions is not None:
            env_indices = np.arange(self.step.num_envs)
            self.state = self._functions.truncate_episodes(self.state, env_indices)
        self._actions, self._is_release_requested, self._is_unfinished = None, False, np.False_

    def _step_envs(self) -> None:
        super()._step_envs()
        was_unfinished = self._is_unfinished | (not self._is_release_requested)
        self._is_unfinished = was_unfinished & (self._buffer.steps.last == 0)
        if self._is_release_requested and not self._is_unfinished.any():
            self._target_step = self._step_count
