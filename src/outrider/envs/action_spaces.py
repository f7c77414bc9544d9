"""Conversion of a Gymnasium action space to an `ActionSpec`. This module must not import JAX."""

import math
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from outrider.action_spec import ActionPart, ActionPath, ActionSpec
from outrider.errors import UsageError

type CategoricalSpace = spaces.Discrete[np.int64] | spaces.MultiDiscrete | spaces.MultiBinary

MAX_COMBINATIONS = 4_096  # with more, the actions are factored
MAX_COMPONENTS = 1_024
MAX_ACTION_VALUES = 65_536
_MAX_ABS_START = 2_000_000_000  # categories are stored in 32 bits
_MAX_ABS_BOUND = 1e30  # a larger bound, such as float32's maximum, stands for infinity


def make_action_spec(space: gymnasium.Space[Any], bin_count: int, is_factored: bool) -> ActionSpec:
    """`bin_count` values represent each dimension of a Box."""
    leaves = list(flatten_space(space))
    component_count = sum(math.prod(leaf.shape or ()) for _, leaf in leaves)
    if not 0 < component_count <= MAX_COMPONENTS:
        raise UsageError(
            f"The action space has {component_count:,} components. "
            f"It must have from 1 to {MAX_COMPONENTS:,}."
        )
    parts = tuple(_make_action_part(path, leaf, bin_count) for path, leaf in leaves)
    joint = ActionSpec(parts)
    if max(joint.counts) > MAX_COMBINATIONS or sum(joint.counts) > MAX_ACTION_VALUES:
        raise UsageError(
            f"The action space {space} has too many values. The limits are {MAX_COMBINATIONS:,} "
            f"for one component and {MAX_ACTION_VALUES:,} for all. Divide a large component into "
            "several, with MultiDiscrete."
        )
    is_factored |= joint.has_ordinal_parts or joint.count > MAX_COMBINATIONS
    return ActionSpec(parts, is_factored)


def get_categories(space: CategoricalSpace) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """(starts, counts): the minimum and the number of categories of each component."""
    if isinstance(space, spaces.MultiBinary):
        return (0,) * math.prod(space.shape), (2,) * math.prod(space.shape)
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    if np.abs(np.asarray(space.start, float)).max(initial=0) > _MAX_ABS_START:
        raise UsageError(f"{space} starts beyond ±{_MAX_ABS_START:,}. Number its values from 0.")
    return tuple(np.ravel(space.start).tolist()), tuple(np.ravel(counts).tolist())


def flatten_space(
    space: gymnasium.Space[Any], path: ActionPath = ()
) -> Iterator[tuple[ActionPath, gymnasium.Space[Any]]]:
    """Each leaf of `space`, with its path. An empty container is a leaf."""
    if isinstance(space, spaces.Dict) and space.spaces:
        for key in sorted(space.spaces, key=str):
            yield from flatten_space(space[key], (*path, ("dict", key)))
    elif isinstance(space, spaces.Tuple) and space.spaces:
        for index, subspace in enumerate(space.spaces):
            yield from flatten_space(subspace, (*path, ("tuple", index)))
    else:
        yield path, space


def _make_action_part(path: ActionPath, space: gymnasium.Space[Any], bin_count: int) -> ActionPart:
    shape, dtype = tuple(map(int, space.shape or ())), str(space.dtype)
    is_categorical = isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)
    if not (is_categorical or isinstance(space, spaces.Box)) or 0 in shape:
        raise UsageError(
            f"The action space {space} is not supported. Use a non-empty Box, Discrete, "
            "MultiDiscrete or MultiBinary, in any Tuple or Dict."
        )
    if not isinstance(space, spaces.Box):
        starts, counts = get_categories(space)  # type: ignore[arg-type]
        maximums = tuple(start + count - 1 for start, count in zip(starts, counts, strict=True))
        return ActionPart(shape, dtype, counts, starts, maximums, path=path)
    bounds = np.array([space.low.ravel(), space.high.ravel()], float)
    if not space.is_bounded() or np.abs(bounds).max() > _MAX_ABS_BOUND:
        raise UsageError(
            f"The action space {space} is unbounded. Declare the useful range with the wrapper "
            "gymnasium.wrappers.TransformAction(env, lambda a: a, gymnasium.spaces.Box(LOW, HIGH, "
            f"{shape})). If the wrapper ClipAction removed the bounds, omit it."
        )
    is_float = np.issubdtype(dtype, np.floating)
    value_counts = np.minimum(np.inf if is_float else bounds[1] - bounds[0] + 1, bin_count)
    counts = tuple(np.broadcast_to(value_counts, bounds[0].shape).astype(int).tolist())
    minimums, maximums = map(tuple, bounds.tolist())
    return ActionPart(shape, dtype, counts, minimums, maximums, True, path)
