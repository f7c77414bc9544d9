"""Wrappers that adapt an environment to training. This module must not import JAX."""

import importlib
import re
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from outrider.envs.spaces import ATARI_FRAME_SPACE, GymEnv, GymInfo
from outrider.errors import UsageError


class VectorEnvError(UsageError):
    """A function returned `env` where one environment was expected."""

    def __init__(self, env: Any) -> None:
        super().__init__("The function returned a VectorEnv, not one gymnasium.Env.")
        self.env = env


class BorrowedEnv(gymnasium.Wrapper[object, object, object, object]):
    """An environment that its owner closes."""

    def close(self) -> None:
        pass


class NewestFrame(gymnasium.ObservationWrapper[np.ndarray, object, np.ndarray]):
    """The last of a stack of Atari frames. A policy stacks frames itself."""

    def __init__(self, env: GymEnv) -> None:
        super().__init__(env)
        self.observation_space = ATARI_FRAME_SPACE

    @staticmethod
    def accepts_shape(shape: tuple[int, ...]) -> bool:
        squeezed = tuple(size for size in shape if size != 1)
        return len(squeezed) <= 3 and squeezed[-2:] == ATARI_FRAME_SPACE.shape

    def observation(self, observation: np.ndarray) -> np.ndarray:
        frame: np.ndarray = np.reshape(observation, (-1, *ATARI_FRAME_SPACE.shape))[-1]
        return frame


class _MinAtarReset(gymnasium.Wrapper[object, object, object, object]):
    """MinAtar's `reset` keeps the last action, which a sticky action may then repeat."""

    def reset(
        self, *, seed: int | None = None, options: GymInfo | None = None
    ) -> tuple[object, GymInfo]:
        self.get_wrapper_attr("game").last_action = 0
        return self.env.reset(seed=seed, options=options)


def adapt_env(env: object) -> GymEnv:
    """What the user's function returned, as a Gymnasium environment."""
    if isinstance(env, gymnasium.Env):
        return _MinAtarReset(env) if type(env.unwrapped).__module__ == "minatar.gym" else env
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise VectorEnvError(env)
    if not is_legacy_env(env):
        raise UsageError(
            f"The function returned a {type(env).__name__} of {type(env).__module__}, not a "
            "gymnasium.Env or a VectorEnv. Wrap it in a subclass of gymnasium.Env. A CompiledEnv "
            "or a gymnax environment is passed directly."
        )
    try:
        shimmy = importlib.import_module("shimmy")
    except ImportError:
        raise UsageError(
            f"{type(env).__name__} is a gym.Env, which needs shimmy: pip install shimmy. "
            "Or derive it from gymnasium.Env."
        ) from None
    converted: GymEnv = shimmy.GymV26CompatibilityV0(env=env)
    return converted


def restore_registration(registration: EnvSpec | None) -> None:
    """Another process lacks the imports and the calls that registered an id in this one."""
    if registration is None or registration.id in gymnasium.registry:
        return
    # The user's code may still register it, as it did in the other process.
    warnings.filterwarnings("ignore", f".*Overriding environment {re.escape(registration.id)} ")
    if isinstance(registration.entry_point, str):  # its package may also provide wrappers
        load_env_creator(registration.entry_point)
    gymnasium.registry.setdefault(registration.id, registration)


def construct_registered_env(
    registration: EnvSpec, constructor: Callable[..., object], **kwargs: object
) -> object:
    restore_registration(registration)
    return constructor(**kwargs)


def make_adapted_env(constructor: Callable[[], object]) -> GymEnv:
    return adapt_env(constructor())


def is_legacy_env(env: object) -> bool:
    """Whether it derives from OpenAI Gym's `Env`, which need not be installed here."""
    return any(
        base.__name__ == "Env" and base.__module__.partition(".")[0] == "gym"
        for base in type(env).__mro__
    )
