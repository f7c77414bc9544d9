"""Instances of a Gymnasium environment, stepped together. This module must not import JAX.

Gymnasium's vector classes are not used: their autoreset depends on the mode and the version, and
they keep final observations without copying them.
"""

import re
import traceback
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from outrider.envs import validation
from outrider.envs.info import convert_info_value
from outrider.envs.masks import SOURCE_EXPRESSIONS, get_mask
from outrider.envs.spaces import GymEnv
from outrider.errors import EnvironmentFaultError, UsageError
from outrider.runtime.signals import mark_interruptible
from outrider.specs import EnvironmentSpec, HostTimeStep, ScalarTimeStep, TimeStep

type EnvConstructor = Callable[[], GymEnv]

ALL_ENVS = slice(None)

_RESET_SIGNATURE = "reset(self, *, seed=None, options=None) must return (observation, info)"
_STEP_SIGNATURE = (
    "step(self, action) must return (observation, reward, terminated, truncated, info)"
)
# Python's error messages for the API from before Gym 0.26, which may arise inside any wrapper.
_LEGACY_API_ERRORS = (
    (r"reset\(\) got an unexpected keyword argument '(seed|options)'", _RESET_SIGNATURE),
    (r"values to unpack \(expected 5, got 4\)", _STEP_SIGNATURE),
)


def make_fault_error(error: Exception, operation: str) -> EnvironmentFaultError:
    """Describe `error`, which `operation` raised in the user's environment, and its location."""
    if isinstance(error, validation.InvalidValueError):
        return EnvironmentFaultError(f"after {operation}, {error}")
    if isinstance(error, UsageError):  # its message already has the location
        return EnvironmentFaultError(f"while {operation}: {error}")
    for pattern, signature in _LEGACY_API_ERRORS:
        if re.search(pattern, str(error)):
            return EnvironmentFaultError(f"{operation} has the API of an old Gym: {signature}")
    frame = traceback.extract_tb(error.__traceback__)[-1]
    location = f"{frame.filename}, line {frame.lineno}"
    return EnvironmentFaultError(f"{operation} raised {type(error).__name__}: {error} ({location})")


def make_construction_error(error: Exception) -> UsageError:
    return UsageError(f"The environment could not be constructed: {make_fault_error(error, 'it')}")


def reset_env(env: GymEnv, seed: int | None) -> tuple[object, object]:
    """(observation, info), where info may be None."""
    result: object = env.reset(seed=seed)
    match result:
        case (observation, Mapping() | None as info):
            return observation, info
    raise validation.InvalidValueError(f"the result is not a pair: {_RESET_SIGNATURE}")


def write_time_step(
    out: HostTimeStep, env_index: int | slice | np.ndarray, step: ScalarTimeStep | HostTimeStep
) -> None:
    """Assign each field of `step` to `out`'s at `env_index`."""
    buffers, rewards, discounts, firsts, lasts, masks, infos = out
    leaves, rewards[env_index], discounts[env_index], firsts[env_index], last, mask, info = step
    lasts[env_index] = last
    for buffer, leaf in zip(buffers, leaves, strict=True):
        buffer[env_index] = leaf
    if masks is not None:
        masks[env_index] = mask
    if info is not None and infos is not None:
        infos[env_index] = info


class AutoresetEnv:
    """One Gymnasium environment that returns validated time steps."""

    def __init__(
        self, env: GymEnv, spec: EnvironmentSpec, warn: validation.WarningHandler | None = None
    ) -> None:
        self.env = env
        self._validator = validation.ObservationValidator(spec, env.observation_space, warn)
        self._has_mask, self._mask_source = spec.has_mask, spec.mask_source
        self._decode_action = spec.actions.decode
        self._has_ended = True
        self._latest_info: dict[str, object] = dict.fromkeys(spec.info_keys)

    def reset(self, seed: int | None) -> ScalarTimeStep:
        self._has_ended, self._latest_info = False, dict.fromkeys(self._latest_info)
        try:
            observation, info = reset_env(self.env, seed)
            leaves = self._validator.validate_observation(observation)
            return TimeStep(leaves, 0.0, 1.0, True, False, self._get_mask(observation, info))
        except Exception as error:
            raise make_fault_error(error, "reset()") from error

    def step(self, action: int | Sequence[int] | np.ndarray) -> ScalarTimeStep:
        if self._has_ended:
            return self.reset(None)
        env_action = self._decode_action(action)
        try:
            observation, reward, terminated, truncated, info = self.env.step(env_action)
            self._has_ended = bool(terminated or truncated)
            return TimeStep(
                self._validator.validate_observation(observation),
                validation.validate_reward(reward),
                0.0 if terminated else 1.0,
                False,
                self._has_ended,
                True if terminated and self._has_mask else self._get_mask(observation, info),
                self._track_info(info),
            )
        except Exception as error:
            raise make_fault_error(error, "step()") from error

    def _track_info(self, info: object) -> np.ndarray | None:
        latest = self._latest_info
        if info and isinstance(info, Mapping):
            for key in latest:
                latest[key] = info.get(key, latest[key])
        return np.array([*map(convert_info_value, latest.values())]) if self._has_ended else None

    def _get_mask(self, observation: object, info: object) -> np.ndarray | bool | None:
        mask = get_mask(self._mask_source, observation, info, self.env)
        if not self._has_mask:
            if mask is None:
                return None
            problem = "there is {}, but it had none after the first reset()"
        elif mask is not None:
            return self._validator.validate_mask(mask, may_be_empty=self._has_ended)
        elif self._has_ended:
            return True
        else:
            problem = "there is no {}, but it had one after the first reset()"
        raise validation.InvalidValueError(problem.format(SOURCE_EXPRESSIONS[self._mask_source]))


class SyncVectorEnv:
    """A `HostVectorEnv` that steps its environments sequentially in this process."""

    def __init__(
        self,
        make_env: EnvConstructor,
        spec: EnvironmentSpec,
        num_envs: int,
        warn: validation.WarningHandler | None = None,
    ) -> None:
        try:
            self._envs = [AutoresetEnv(make_env(), spec, warn) for _ in range(num_envs)]
        except Exception as error:
            raise make_fault_error(error, "constructing an instance") from error

    @mark_interruptible
    def reset(self, seeds: Sequence[int], out: HostTimeStep) -> None:
        for env_index, (env, seed) in enumerate(zip(self._envs, seeds, strict=True)):
            write_time_step(out, env_index, env.reset(seed))

    @mark_interruptible
    def step(self, actions: np.ndarray, out: HostTimeStep) -> None:
        for env_index, action in enumerate(actions.tolist()):
            write_time_step(out, env_index, self._envs[env_index].step(action))

    def close(self) -> None:
        for autoreset_env in self._envs:
            autoreset_env.env.close()
