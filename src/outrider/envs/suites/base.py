"""What the adapters of all suites share: the state, the spaces and the import."""

import importlib
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array
from jax.typing import ArrayLike

from outrider.envs.compiled import CompiledEnv
from outrider.envs.spaces import GymSpace
from outrider.errors import make_missing_extra_error, make_unknown_name_error
from outrider.runtime.pytree import PyTree, get_shapes

DEFAULT_MAX_STEPS = 10_000  # for a game that declares no time limit


class SuiteState(NamedTuple):
    native: PyTree  # the suite's own state
    truncated: Array


class SuiteStep(NamedTuple):
    native: PyTree
    observation: PyTree
    reward: ArrayLike
    terminated: ArrayLike
    truncated: ArrayLike


class SuiteEnv(CompiledEnv):
    """A subclass sets `action_space` and `max_steps`, then calls `__init__`.

    The observation space follows from the observation's shapes, since not every suite declares one
    that its observations fit.
    """

    def __init__(self) -> None:
        _, observation = get_shapes(self.reset_native, jax.random.key(0))
        self.observation_space = _infer_space(observation)

    @abstractmethod
    def reset_native(self, key: Array) -> tuple[PyTree, PyTree]:
        """(the suite's state, observation)."""

    @abstractmethod
    def step_native(self, native: PyTree, action: PyTree, key: Array) -> SuiteStep:
        """One step. After the end of an episode, its `observation` is the final one."""

    def reset(self, key: Array) -> tuple[PyTree, PyTree]:
        native, observation = self.reset_native(key)
        return SuiteState(native, jnp.bool_(False)), observation

    def step(self, state: PyTree, action: Array, key: Array) -> tuple[PyTree, PyTree, Array, Array]:
        step = self.step_native(state.native, action, key)
        next_state = SuiteState(step.native, jnp.asarray(step.truncated, bool))
        reward, terminated = (
            jnp.asarray(step.reward).reshape(()),
            jnp.asarray(step.terminated, bool),
        )
        return next_state, step.observation, reward, terminated

    def is_truncated(self, state: PyTree) -> Array:
        return jnp.asarray(state.truncated)


def import_suite(name: str) -> Any:
    """The package `name`, which the extra of the same name installs."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise make_missing_extra_error(f"An environment of {name}", name) from error


def check_env_id(suite_name: str, env_id: str, valid_ids: Iterable[str]) -> None:
    if env_id not in (valid_ids := sorted(valid_ids)):
        hint = f"See {suite_name}'s documentation for its ids." * (len(valid_ids) > 40)
        raise make_unknown_name_error(f"{suite_name} environment", env_id, valid_ids, hint)


def _infer_space(shapes: PyTree) -> GymSpace:
    if isinstance(shapes, dict):
        return spaces.Dict({key: _infer_space(value) for key, value in shapes.items()})
    if isinstance(shapes, tuple | list):
        return spaces.Tuple(map(_infer_space, shapes))
    if shapes.dtype in (np.bool_, np.uint8):
        return spaces.Box(0, 1 if shapes.dtype == np.bool_ else 255, shapes.shape, shapes.dtype)
    return spaces.Box(-np.inf, np.inf, shapes.shape, np.float32)
