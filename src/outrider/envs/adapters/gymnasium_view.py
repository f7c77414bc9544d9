"""A `CompiledEnv` with Gymnasium's interface."""

import functools
from typing import ClassVar

import gymnasium
import jax
import numpy as np
from jax import Array

from outrider.envs.compiled import CompiledEnv
from outrider.envs.spaces import GymInfo, GymSpace
from outrider.errors import UsageError
from outrider.runtime.compilation import jit
from outrider.runtime.pytree import PyTree


class GymnasiumView(gymnasium.Env[object, object]):
    metadata: ClassVar[GymInfo] = {"render_modes": ["rgb_array"], "render_fps": 8}  # type: ignore[misc]

    def __init__(self, env: CompiledEnv, render_mode: str | None = None) -> None:
        self.compiled_env, self.render_mode = env, render_mode
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._state: PyTree = None
        self._step_count = 0

        def reset(seed: np.uint32) -> PyTree:
            state, observation = env.reset(jax.random.key(seed))
            return state, (observation, env.action_mask(state))

        def step(state: PyTree, action: PyTree, seed: np.uint32) -> PyTree:
            state, *outputs = env.step(state, action, jax.random.key(seed))
            extras = env.is_truncated(state), env.action_mask(state), env.get_info(state)
            return state, (*outputs, *extras)

        self._reset, self._step = jit(reset), jit(step)

    def reset(
        self, *, seed: int | None = None, options: GymInfo | None = None
    ) -> tuple[object, GymInfo]:
        super().reset(seed=seed)
        self._state, (observation, mask) = self._reset(self._sample_seed())
        self._step_count = 0
        return _convert_to_numpy(self.observation_space, observation), _make_info(mask)

    def step(self, action: object) -> tuple[object, float, bool, bool, GymInfo]:
        converted = _convert_to_numpy(self.action_space, action, keeps_fractions=True)
        if not self.action_space.contains(converted):  # JAX would clamp it silently
            raise UsageError(f"{action!r} is not an action of {self.action_space}.")
        narrowed = jax.tree.map(
            lambda x: x.astype("f4" if x.dtype.kind == "f" else "i4"), converted
        )
        self._state, (observation, reward, terminated, truncated, mask, info) = self._step(
            self._state, narrowed, self._sample_seed()
        )
        self._step_count += 1
        truncated = not terminated and bool(
            truncated or self._step_count >= self.compiled_env.max_steps
        )
        observation = _convert_to_numpy(self.observation_space, observation)
        info = {key: value.item() for key, value in info.items()} | _make_info(mask)
        return observation, float(reward), bool(terminated), truncated, info

    def render(self) -> np.ndarray | None:
        return self.compiled_env.render(jax.device_get(self._state)) if self.render_mode else None

    def _sample_seed(self) -> np.uint32:
        return self.np_random.integers(2**32, dtype=np.uint32)


def _make_info(mask: Array | None) -> GymInfo:
    return {} if mask is None else {"action_mask": np.array(mask, np.int8)}


def _convert_to_numpy(space: GymSpace, value: PyTree, *, keeps_fractions: bool = False) -> PyTree:
    """With `keeps_fractions`, a leaf that is not integral is not cast to an integer dtype."""
    convert = functools.partial(_convert_to_numpy, keeps_fractions=keeps_fractions)
    if isinstance(space, gymnasium.spaces.Dict):
        return {key: convert(subspace, value[key]) for key, subspace in space.items()}
    if isinstance(space, gymnasium.spaces.Tuple):
        return tuple(convert(*pair) for pair in zip(space, value, strict=True))
    array = np.array(value, space.dtype)
    if keeps_fractions and array.dtype.kind != "f" and (array != value).any():
        return np.asarray(value)
    return array[()] if isinstance(space, gymnasium.spaces.Discrete) else array
