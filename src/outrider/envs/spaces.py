"""Conversion of Gymnasium's spaces to an `EnvironmentSpec`. This module must not import JAX."""

from dataclasses import dataclass
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium import spaces

from outrider.config import Config, parse_names, setting
from outrider.envs.action_spaces import flatten_space, get_categories, make_action_spec
from outrider.errors import UsageError, warn_user
from outrider.specs import (
    SUCCESS_KEY,
    EnvironmentSpec,
    ObservationKind,
    ObservationSpec,
    format_observation_path,
)

type GymEnv = gymnasium.Env[Any, Any]
type GymSpace = gymnasium.Space[Any]
type GymInfo = dict[str, object]

Channels = Literal["auto", "first", "last", "none"]

ATARI_FRAME_SPACE = spaces.Box(0, 255, (84, 84), np.uint8)
MAX_CATEGORIES = 1_000_000
_MIN_PIXELS_SIDE = 36  # the Atari convolutions need this size
_MIN_GRID_SIDE = 5
_MIN_2D_GRID_SIDE = 8  # a smaller array with two axes is more likely a table than an image


def parse_wrappers(value: object) -> tuple[str, ...]:
    hint = " To apply a class, pass a function that constructs the wrapped environment."
    return parse_names("wrappers", value, hint)


@dataclass(frozen=True, kw_only=True)
class SpaceConfig(Config):
    """The settings that adapt an environment: its wrappers, spaces, masks and info."""

    wrappers: tuple[str, ...] = setting(
        (), "Gymnasium wrappers, each as NAME or NAME:KEY=VALUE,...", convert=parse_wrappers
    )
    channels: Channels = setting("auto", "the channel axis of images; none: not an image")
    mask_source: Literal["auto", "info", "observation", "method", "none"] = setting(
        "auto", "where the action mask is: info, the observation, or action_masks()"
    )
    mask_layout: Literal["auto", "combinations", "components"] = setting(
        "auto", "the layout of a flat MultiDiscrete mask whose length fits both"
    )
    action_bins: int = setting(
        41, "equally spaced values for each dimension of a Box action", minimum=2, maximum=1_024
    )
    factored_actions: bool = setting(
        False, "value each action component separately, as with over 4,096 combinations"
    )
    log_info: tuple[str, ...] = setting(
        (),
        "keys of info whose last value in each episode is logged",
        convert=lambda value: tuple(dict.fromkeys(parse_names("log_info", value))),
    )


def make_environment_spec(
    observation_space: GymSpace, action_space: GymSpace, config: SpaceConfig
) -> EnvironmentSpec:
    """The spec without a mask, which `detect_mask` adds."""
    actions = make_action_spec(action_space, config.action_bins, config.factored_actions)
    parts = []
    for containers, space in flatten_space(observation_space):
        path = tuple(key for _, key in containers)
        if _is_text(space):
            name = format_observation_path(path)
            warn_user(
                f"{name} is text, which is omitted. A goal stated only there is not observed."
            )
        elif not isinstance(space, spaces.Dict | spaces.Tuple):
            parts.append(_make_observation_spec(path, space, config.channels))
    parts = [part for part in parts if part.size]
    if not parts:
        raise UsageError(f"The observation space {observation_space} has no numeric values.")
    if (category_count := sum(sum(part.counts) for part in parts)) > MAX_CATEGORIES:
        raise UsageError(
            f"The observation has {category_count:,} categories, and the limit is "
            f"{MAX_CATEGORIES:,}. Use a MultiDiscrete or a Box of the state's features."
        )
    info_keys = tuple(dict.fromkeys((SUCCESS_KEY, *config.log_info)))
    return EnvironmentSpec(tuple(parts), actions, info_keys=info_keys)


def _is_text(space: GymSpace) -> bool:
    # MiniGrid is an extra, so its class is known here only by name.
    class_names = {base.__name__ for base in type(space).__mro__}
    return isinstance(space, spaces.Text) or "MissionSpace" in class_names


def _make_observation_spec(
    path: tuple[str | int, ...], space: GymSpace, channels: Channels
) -> ObservationSpec:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        starts, counts = get_categories(space)
        return ObservationSpec(path, "category", space.shape or (), "int32", starts, counts)
    if not isinstance(space, spaces.Box | spaces.MultiBinary):
        raise UsageError(
            f"{format_observation_path(path)} is a {type(space).__name__} space, which is not "
            "supported. Use Box, Discrete, MultiDiscrete or MultiBinary, in any Tuple or Dict."
        )
    shape = tuple(int(size) for size in space.shape)
    dtype = "bool" if isinstance(space, spaces.MultiBinary) else str(space.dtype)
    dtype = dtype if dtype in ("bool", "uint8") else "float32"
    axis = _infer_height_axis(shape, channels)
    side = 0 if axis is None else min(shape[axis : axis + 2])
    if axis is None or side < (_MIN_2D_GRID_SIDE if len(shape) == 2 else _MIN_GRID_SIDE):
        return ObservationSpec(path, "vector", shape, dtype)
    kind: ObservationKind = "pixels" if side >= _MIN_PIXELS_SIDE else "grid"
    return ObservationSpec(path, kind, shape, dtype, height_axis=axis)


def _infer_height_axis(shape: tuple[int, ...], channels: Channels) -> int | None:
    """Of the last three axes, height and width are the equal pair, or else the larger one."""
    if channels == "none" or not 2 <= len(shape) <= 4:
        return None
    if len(shape) == 2:
        return 0
    if channels == "auto":
        leading, middle, trailing = shape[-3:]
        is_square = [side == middle >= _MIN_GRID_SIDE for side in (leading, trailing)]
        is_first = is_square[1] if is_square[0] != is_square[1] else leading < trailing
        channels = "first" if is_first else "last"
    return len(shape) - (2 if channels == "first" else 3)
