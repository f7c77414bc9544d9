"""Any object with gymnax's interface. Gymnax itself is not imported."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from outrider.envs.spaces import GymSpace
from outrider.envs.suites.base import DEFAULT_MAX_STEPS, SuiteEnv, SuiteStep
from outrider.errors import UsageError
from outrider.runtime.pytree import PyTree, get_shapes, select_tree

_INTERFACE = ("default_params", "action_space", "reset", "step")


class GymnaxEnv(SuiteEnv):
    """`kwargs` replace fields of `params`."""

    def __init__(self, env: Any, params: Any = None, /, **kwargs: Any) -> None:
        params = env.default_params if params is None else params
        self._env, self._params = env, dataclasses.replace(params, **kwargs) if kwargs else params
        self.action_space = _convert_space(env.action_space(self._params))
        self.max_steps = int(getattr(self._params, "max_steps_in_episode", DEFAULT_MAX_STEPS))
        super().__init__()

    def reset_native(self, key: Array) -> tuple[PyTree, PyTree]:
        observation, state = self._env.reset(key, self._params)
        return (state, jnp.int32(0)), observation

    def step_native(self, native: PyTree, action: PyTree, key: Array) -> SuiteStep:
        env, (state, step_count) = self._env, native
        # `step` resets, and `step_env` does not. But the latter would bypass any wrapper.
        if not hasattr(type(env), "step_env") or hasattr(env, "is_truncated"):
            observation, state, reward, *flags, info = env.step(key, state, action, self._params)
            terminated, truncated = (*flags, jnp.bool_(False))[:2]
            final_observation = info.get("final_observation", observation)
            if get_shapes(lambda: final_observation) == get_shapes(lambda: observation):
                observation = select_tree(terminated | truncated, final_observation, observation)
            else:  # a wrapper has not transformed it, so there is nothing to bootstrap from
                terminated |= truncated
        else:  # before gymnax 1, `done` includes the time limit
            observation, state, reward, done, _ = env.step_env(key, state, action, self._params)
            terminated, truncated = done & (step_count + 1 < self.max_steps), done
        return SuiteStep((state, step_count + 1), observation, reward, terminated, truncated)


def has_gymnax_interface(env: object) -> bool:
    return not isinstance(env, type) and all(hasattr(env, name) for name in _INTERFACE)


def _convert_space(space: Any) -> GymSpace:
    if isinstance(space, spaces.Space):
        return space
    if isinstance(children := getattr(space, "spaces", None), dict):
        return spaces.Dict({key: _convert_space(child) for key, child in children.items()})
    if children is not None:
        return spaces.Tuple(map(_convert_space, children))
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    if not hasattr(space, "low"):
        raise UsageError(f"The action space {space} is not a Discrete, Box, Dict or Tuple.")
    dtype = np.float32 if np.issubdtype(space.dtype, np.floating) else np.int32
    low, high = (np.full(space.shape, bound, dtype) for bound in (space.low, space.high))
    return spaces.Box(low, high, dtype=dtype)
