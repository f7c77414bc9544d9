"""The reward function of a goal-conditioned environment, as Gymnasium-Robotics defines one."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from outrider.envs.compiled import CompiledEnv
from outrider.envs.spaces import GymEnv
from outrider.envs.vector import AutoresetEnv, make_fault_error
from outrider.errors import EnvironmentFaultError, warn_user
from outrider.replay.hindsight import GoalReward
from outrider.runtime.pytree import get_shapes
from outrider.specs import EnvironmentSpec

_PROBE_STEP_COUNT = 8

type _GoalFunction = Callable[[Any, Any, Any], Any]  # of (achieved goal, desired goal, info)


@dataclass(eq=False)
class _HostReward:
    """Calls `compute_reward` from a compiled function."""

    compute_reward: _GoalFunction
    dtypes: list[np.dtype]  # of the two goals' spaces
    is_vectorized: bool = False
    has_failed: bool = False

    def __call__(self, achieved: Array, desired: Array) -> Array:
        shape = get_shapes(lambda: jnp.zeros(len(achieved), jnp.float32))
        return jnp.asarray(jax.pure_callback(self._serve_callback, shape, achieved, desired))

    def compute(self, *goals: object) -> np.ndarray:
        achieved, desired = map(np.array, goals, self.dtypes, strict=True)
        infos = np.full(len(achieved), {})
        if self.is_vectorized:
            rewards = self.compute_reward(achieved, desired, infos)
        else:
            rewards = [*map(self.compute_reward, achieved, desired, infos, strict=True)]
        return np.asarray(rewards, np.float32).reshape(len(achieved))

    def _serve_callback(self, achieved: Array, desired: Array) -> np.ndarray:
        try:
            return self.compute(achieved, desired)
        except Exception as error:  # raised through XLA, it would lose the training state
            if not self.has_failed:
                self.has_failed = True
                warn_user(f"A batch is not relabeled: {make_fault_error(error, 'compute_reward')}.")
            return np.full(len(achieved), np.nan, np.float32)


def probe_goal_reward(env: GymEnv, spec: EnvironmentSpec) -> GoalReward | None:
    """None unless `compute_reward`, without any `info`, reproduces the rewards of a few steps."""
    if not (spec.goal_indices and env.has_wrapper_attr("compute_reward")):
        return None
    dtypes = [spec.parts[i].get_leaf(env.observation_space).dtype for i in spec.goal_indices]
    reward = _HostReward(env.get_wrapper_attr("compute_reward"), dtypes)
    try:
        achieved, desired, step_rewards = _record_goals(env, spec, spec.goal_indices)
    except EnvironmentFaultError:  # the run itself reports it, with the step
        return None
    try:
        # The second half tests the reward at the goal.
        goals = np.concatenate([achieved, achieved]), np.concatenate([desired, achieved])
        rewards = reward.compute(*goals)
        terminates_at_goal = not env.has_wrapper_attr("compute_terminated") or bool(
            env.get_wrapper_attr("compute_terminated")(achieved[0], achieved[0], {})
        )
    except Exception as error:
        warn_user(f"Goals are not relabeled: {make_fault_error(error, 'compute_reward')}.")
        return None
    # A majority suffices, since a step that reaches its goal may already report the next one.
    if np.isclose(rewards[: len(achieved)], step_rewards, atol=1e-4).mean() <= 0.5:
        warn_user("Goals are not relabeled, because compute_reward and step return other rewards.")
        return None
    reward.is_vectorized, batch_rewards = True, None
    with contextlib.suppress(Exception):
        batch_rewards = reward.compute(*goals)
    reward.is_vectorized = batch_rewards is not None and np.allclose(batch_rewards, rewards)
    return GoalReward(reward, terminates_at_goal)


def get_compiled_goal_reward(env: CompiledEnv, spec: EnvironmentSpec) -> GoalReward | None:
    compute_reward: _GoalFunction | None = getattr(env, "compute_reward", None)
    if not (spec.goal_indices and compute_reward):
        return None
    part = spec.parts[spec.goal_indices[0]]
    goal = np.zeros(part.shape, part.dtype)
    compute_terminated: _GoalFunction = getattr(env, "compute_terminated", lambda *_: True)
    return GoalReward(
        jax.vmap(lambda x, y: jnp.asarray(compute_reward(x, y, {}), jnp.float32)),
        bool(compute_terminated(goal, goal, {})),
    )


def _record_goals(
    env: GymEnv, spec: EnvironmentSpec, goal_indices: tuple[int, int]
) -> tuple[np.ndarray, ...]:
    """The achieved goals, the desired goals and the rewards of some random steps."""
    autoreset_env, generator = AutoresetEnv(env, spec), np.random.default_rng(0)
    rows: list[list[object]] = []
    step = autoreset_env.reset(0)
    while len(rows) < _PROBE_STEP_COUNT:
        step = autoreset_env.step(spec.actions.sample(generator, step.mask))
        if not step.first:
            rows.append([*(step.observation[index] for index in goal_indices), step.reward])
    return tuple(map(np.array, zip(*rows, strict=True)))
