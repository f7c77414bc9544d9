"""The driver for JAX environments: the environment and the training step in one compiled loop."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from outrider.envs.base import EnvState, JaxEnv
from outrider.envs.jax_validation import (
    cast_observations,
    describe_invalid_batch,
    is_valid_batch,
    is_within_bounds,
)
from outrider.envs.validation import WarningHandler, format_bounds_warning
from outrider.errors import EnvironmentFaultError
from outrider.runtime.compilation import jit
from outrider.runtime.prng import Stream, derive_key
from outrider.training.compiled_step import CompiledStep
from outrider.training.driver import SingleRunDriver
from outrider.training.step import TrainState

BOUNDS_WARNING = format_bounds_warning("An observation is outside observation_space")


class LoopState(NamedTuple):
    train_state: TrainState
    env_state: EnvState
    is_in_bounds: Array | np.bool_  # whether every observation so far was within its space


class CompiledLoop:
    """`run` stops at `target_step`, or earlier at an invalid time step."""

    def __init__(self, compiled_step: CompiledStep, env: JaxEnv) -> None:
        self.step, self._env = compiled_step.step, env
        self.reset = jit(self._reset)
        self.run = compiled_step.compile_update(self._run)
        self.run_batch = compiled_step.compile_update(self._run_batch)

    def make_fault_error(self, env_state: EnvState, step_count: int) -> EnvironmentFaultError:
        problem = describe_invalid_batch(self._env.spec, env_state.time_step)
        message = f"The environment failed at step {step_count + 1:,}: {problem}."
        return EnvironmentFaultError(message)

    def _reset(self, state: TrainState) -> EnvState:
        return self._env.reset(self._derive_keys(state))

    def _derive_keys(self, state: TrainState) -> Array:
        derive_env_key = functools.partial(derive_key, state.seed, Stream.ENVIRONMENT)
        return jax.vmap(derive_env_key)(state.replay.insert_count, jnp.arange(self.step.num_envs))

    def _run_step(self, loop_state: LoopState) -> LoopState:
        env, (state, env_state, is_in_bounds) = self._env, loop_state
        is_in_bounds &= is_within_bounds(env.spec, env_state.time_step, env.observation_space)
        state, actions = self.step(state, cast_observations(env.spec, env_state.time_step))
        env_state = env.step(env_state, actions, self._derive_keys(state))
        return LoopState(state, env_state, is_in_bounds)

    def _should_continue(self, state: LoopState, target_step: ArrayLike) -> Array:
        is_valid = is_valid_batch(self._env.spec, state.env_state.time_step)
        return jnp.logical_and(state.train_state.step_count < target_step, is_valid)

    def _run(self, state: LoopState, target_step: ArrayLike) -> LoopState:
        return jax.lax.while_loop(
            lambda x: self._should_continue(x, target_step), self._run_step, state
        )

    def _run_batch(self, states: LoopState, target_step: np.ndarray) -> LoopState:
        """Both arguments have a leading seed axis. A seed whose `target_step` is 0 is ignored."""

        def should_all_continue(states: LoopState) -> Array:
            should_continue = jax.vmap(self._should_continue)(states, target_step)
            return jnp.logical_or(should_continue, target_step == 0).all() & should_continue.any()

        # `vmap` of a loop copies every replay buffer at each iteration, so it runs only the steps
        # that remain for some seeds when the first one has finished.
        states = jax.lax.while_loop(should_all_continue, jax.vmap(self._run_step), states)
        return jax.vmap(self._run)(states, target_step)


get_compiled_loop = functools.lru_cache(maxsize=8)(CompiledLoop)


class JaxDriver(SingleRunDriver):
    def __init__(
        self, loop: CompiledLoop, state: TrainState, env_state: EnvState, warn: WarningHandler
    ) -> None:
        super().__init__(loop.step, state)
        self._loop, self._env_state, self._warn = loop, env_state, warn
        self._has_failed = False

    def advance(self, target_step: int) -> None:
        self.state, self._env_state, is_in_bounds = self._loop.run(
            LoopState(self.state, self._env_state, np.True_), np.int32(target_step)
        )
        if not is_in_bounds:
            self._warn(BOUNDS_WARNING)
        if (step_count := int(self.state.step_count)) < target_step:
            self._has_failed = True
            raise self._loop.make_fault_error(self._env_state, step_count)

    def get_state(self) -> tuple[TrainState, EnvState | None]:
        return self.state, None if self._has_failed else self._env_state
