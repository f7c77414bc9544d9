"""Validation of what a host environment returns. This module must not import JAX."""

import math
import reprlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from outrider.action_spec import ActionSpec
from outrider.envs.masks import flatten_mask
from outrider.envs.spaces import GymSpace
from outrider.specs import EnvironmentSpec, ObservationSpec

_FLOAT32_MAX = np.finfo(np.float32).max
_DTYPE_LIMITS = {"bool": (0, 1), "uint8": (0, 255), "float32": (-_FLOAT32_MAX, _FLOAT32_MAX)}
_MAX_SHORT_VECTOR_SIZE = 64
MAX_REWARD = float(_FLOAT32_MAX)

type WarningHandler = Callable[[str], None]


class InvalidValueError(Exception):
    """A value outside its space. The message names the field."""


def compute_bounds(
    part: ObservationSpec, space: GymSpace | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The (minimum, maximum) of `part` in `space`, or without a `space` those of its dtype.

    They are finite, so NaN and ±inf fall outside.
    """
    if part.kind == "category":
        low = np.reshape(part.starts, part.shape)
        return low, low + np.reshape(part.counts, part.shape) - 1
    limits: Any = _DTYPE_LIMITS[part.dtype]
    leaf = None if space is None else part.get_leaf(space)
    if isinstance(leaf, spaces.Box):
        limits = np.clip(np.array([leaf.low, leaf.high], float), *limits)
    if part.dtype != "float32":
        return np.full(part.shape, limits[0], np.uint8), np.full(part.shape, limits[1], np.uint8)
    # A float64 at a limit of a float32 space may round to either side of it.
    tolerance = 1e-6 * np.abs(np.array(limits, float))
    widened = [limits[0] - tolerance[0], limits[1] + tolerance[1]]
    low, high = np.clip(widened, -_FLOAT32_MAX, _FLOAT32_MAX)
    return np.full(part.shape, low, np.float32), np.full(part.shape, high, np.float32)


def make_batch_spec(spec: EnvironmentSpec, size: int) -> EnvironmentSpec:
    """The spec whose one observation is a batch of `size` observations of `spec`."""
    parts = tuple(
        replace(x, shape=(size, *x.shape), starts=x.starts * size, counts=x.counts * size)
        for x in spec.parts
    )
    return replace(spec, parts=parts)


class ObservationValidator:
    """Accepts any finite value that can be stored. The first outside `space` goes to `warn`."""

    def __init__(
        self,
        spec: EnvironmentSpec,
        space: GymSpace | None = None,
        warn: WarningHandler | None = None,
    ) -> None:
        self._spec, self._warn = spec, warn
        self._bounds = [compute_bounds(part, space) for part in spec.parts]
        part = spec.parts[0]
        is_plain = space is None and not part.path and part.dtype == "float32"
        is_short = len(part.shape) == 1 and part.size <= _MAX_SHORT_VECTOR_SIZE
        self._plain_vector_shape = part.shape if is_plain and is_short else None

    def validate_observation(self, observation: object) -> tuple[np.ndarray, ...]:
        """A copy of each leaf, since an environment may reuse its arrays."""
        if type(observation) is np.ndarray and observation.shape == self._plain_vector_shape:
            # Each NumPy operation on a short vector costs more than this whole check.
            is_float32 = observation.dtype == np.float32
            if is_float32 and math.isfinite(sum(observation.tolist())):
                return (observation.copy(),)
        try:
            values = [part.get_leaf(observation) for part in self._spec.parts]
        except LookupError, TypeError:
            names = ", ".join(part.name for part in self._spec.parts)
            raise InvalidValueError(
                f"{reprlib.repr(observation)} does not contain {names}"
            ) from None
        return self.validate_leaves(values)

    def validate_leaves(self, values: Sequence[object]) -> tuple[np.ndarray, ...]:
        try:
            return tuple(map(_validate_leaf, values, self._spec.parts, self._bounds, strict=True))
        except InvalidValueError as error:
            violation = str(error)
        self._bounds = [compute_bounds(part) for part in self._spec.parts]
        leaves = tuple(map(_validate_leaf, values, self._spec.parts, self._bounds, strict=True))
        if self._warn:
            self._warn(format_bounds_warning(violation))
        return leaves

    def validate_mask(self, mask: object, *, may_be_empty: bool = False) -> np.ndarray:
        """One flag for each action, from any of the layouts that `flatten_mask` accepts."""
        actions = self._spec.actions
        try:
            flags = flatten_mask(mask, actions, self._spec.mask_layout)
        except TypeError, ValueError, IndexError:
            flags = None
        if flags is None or not ((flags == 1) | (flags == 0)).all():
            raise InvalidValueError(
                f"action_mask must have a 0 or 1 for {_describe_mask(actions)}, but is "
                f"{reprlib.repr(mask)} (mask_source=none trains without it)"
            )
        allowed: np.ndarray = flags == 1
        if not may_be_empty and not allows_action(actions, allowed):
            raise InvalidValueError(
                "action_mask allows no action, though the episode has not ended"
            )
        return allowed


def allows_action(actions: ActionSpec, mask: Any) -> Any:
    """Whether `mask` [..., actions] allows a value of each component, in NumPy or JAX."""
    is_allowed, start = True, 0
    for component_count, value_count, _ in actions.groups:
        flags = mask[..., start : (start := start + component_count * value_count)]
        is_allowed &= flags.reshape(*flags.shape[:-1], -1, value_count).any(-1).all(-1)
    return is_allowed


def _describe_mask(actions: ActionSpec) -> str:
    flag_count = sum(sum(part.counts) for part in actions.parts if not part.is_ordinal)
    if actions.is_factored:
        return f"each of the {flag_count} values of the discrete action components"
    concatenated = f", or {flag_count} for their components" * (len(actions.counts) > 1)
    return f"each of {actions.count} actions{concatenated}"


def format_bounds_warning(violation: str) -> str:
    return f"{violation}. Observations outside their Box are used as they are."


def differs_by_singleton_axes(shape: tuple[int, ...], expected: tuple[int, ...]) -> bool:
    return [size for size in shape if size != 1] == [size for size in expected if size != 1]


def validate_reward(reward: Any) -> float:
    try:
        is_array = isinstance(reward, (np.ndarray, list))
        number = float(np.asarray(reward).item() if is_array else reward)
    except TypeError, ValueError:
        raise InvalidValueError(
            f"reward must be one number, but is {reprlib.repr(reward)}"
        ) from None
    if not abs(number) <= MAX_REWARD:
        raise InvalidValueError(f"reward is {number}")
    return number


def _validate_leaf(
    raw_value: object, part: ObservationSpec, limits: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    try:
        value = np.asarray(raw_value)
        if value.dtype == object and raw_value is not None:  # such as a pandas row of mixed types
            value = value.astype(float)
    except TypeError, ValueError:  # ragged, or not numbers
        value = np.asarray(None)
    if value.dtype.kind not in "biuf":
        raise InvalidValueError(
            f"{part.name} is not an array of numbers: {reprlib.repr(raw_value)}"
        )
    if value.shape != part.shape:
        if not differs_by_singleton_axes(value.shape, part.shape):
            raise InvalidValueError(f"{part.name} has shape {value.shape}, not {part.shape}")
        value = value.reshape(part.shape)
    low, high = limits
    is_within = (value >= low) & (value <= high)
    if np.count_nonzero(is_within) != is_within.size:
        index = tuple(np.argwhere(~is_within)[0].tolist())
        is_finite = np.isfinite(value[index])
        interval = f", outside [{low[index]:g}, {high[index]:g}]" if is_finite else ""
        raise InvalidValueError(f"{part.name}{list(index) or ''} is {value[index]}{interval}")
    converted = value.astype(part.dtype)
    if value.dtype.kind == "f" and part.dtype != "float32" and (converted != value).any():
        raise InvalidValueError(f"{part.name} has non-integer values, but its space has integers")
    return converted
