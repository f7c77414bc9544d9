"""The location and the layout of action masks. This module must not import JAX."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from outrider.action_spec import ActionSpec
from outrider.envs.spaces import GymEnv, SpaceConfig
from outrider.errors import UsageError
from outrider.specs import EnvironmentSpec, MaskLayout, MaskSource

_MASK_KEY = "action_mask"
_SOURCES_BY_PRIORITY: tuple[MaskSource, ...] = ("info", "observation", "method")
SOURCE_EXPRESSIONS = {
    "info": 'info["action_mask"]',
    "observation": 'observation["action_mask"]',
    "method": "env.action_masks()",
}


def get_mask(
    mask_source: MaskSource, observation: object, info: object, env: GymEnv | None = None
) -> object:
    """The unvalidated mask at `mask_source`, or None."""
    if mask_source == "method" and env is not None and env.has_wrapper_attr("action_masks"):
        method = env.get_wrapper_attr("action_masks")
        return method() if callable(method) else method
    container = {"info": info, "observation": observation}.get(mask_source)
    return container.get(_MASK_KEY) if isinstance(container, Mapping) else None


def make_missing_mask_error(spec: EnvironmentSpec, argument: str) -> UsageError:
    expression = SOURCE_EXPRESSIONS[spec.mask_source]
    return UsageError(f"This policy was trained with masks: pass {argument}={expression}.")


def detect_mask(
    spec: EnvironmentSpec, space_config: SpaceConfig, get_first_mask: Callable[[MaskSource], object]
) -> EnvironmentSpec:
    """`spec` with the `mask_source` and `mask_layout` of any mask from the first `reset`."""
    requested = space_config.mask_source
    for mask_source in _SOURCES_BY_PRIORITY if requested == "auto" else (requested,):
        if (mask := get_first_mask(mask_source)) is not None:
            layout = _resolve_layout(spec.actions, mask, mask_source, space_config)
            return dataclasses.replace(
                spec, has_mask=True, mask_source=mask_source, mask_layout=layout
            )
    if requested in ("observation", "method"):
        expression = SOURCE_EXPRESSIONS[requested]
        raise UsageError(f"mask_source={requested}, but there is no {expression}.")
    return dataclasses.replace(spec, mask_source="none" if requested == "none" else "info")


def flatten_mask(
    mask: object, actions: ActionSpec, layout: MaskLayout, array_module: ModuleType = np
) -> Any:
    """One value for each action combination: the product of its flags. None if the size is wrong.

    Factored actions have one value for each flag, and ones for any Box. `layout` applies only
    where the sum and the product of `actions.counts` are equal.
    """
    segments = [array_module.asarray(x, np.float32).ravel() for x in _split_mask(mask)]
    counts = [count for part in actions.parts if not part.is_ordinal for count in part.counts]
    # A segment may span several components, but must end where one does.
    if len(segments) > 1 and not {*np.cumsum([*map(len, segments)])} <= {*np.cumsum(counts)}:
        return None
    flags = array_module.concatenate(segments)
    if actions.is_factored:
        padded = array_module.append(flags, np.float32(1))
        return padded[_get_flag_indices(actions)] if len(flags) == sum(counts) else None
    has_components = len(flags) == sum(actions.counts)
    if has_components and (
        len(segments) > 1 or len(flags) != actions.count or layout == "components"
    ):
        return flags[_get_component_indices(actions)].prod(-1)
    return flags if len(flags) == actions.count else None


def _resolve_layout(
    actions: ActionSpec, mask: object, mask_source: MaskSource, space_config: SpaceConfig
) -> MaskLayout:
    if space_config.mask_layout != "auto":
        return space_config.mask_layout
    if mask_source == "method":  # sb3-contrib's convention
        return "components"
    is_flat = len(_split_mask(mask)) == 1
    has_combinations = len(actions.counts) > 1 and not actions.is_factored
    if is_flat and has_combinations and sum(actions.counts) == actions.count:
        raise UsageError(
            f"{SOURCE_EXPRESSIONS[mask_source]} is ambiguous: for action components of sizes "
            f"{actions.counts}, {actions.count} flags may be one for each combination, or the "
            "components' masks concatenated. Set mask_layout=combinations or "
            "mask_layout=components, or return a tuple with one mask for each component."
        )
    return "combinations"


def _split_mask(mask: object) -> list[object]:
    """A tuple or dict of masks, or a list of masks of unequal lengths, as a flat list of them."""
    if isinstance(mask, Mapping):
        mask = tuple(mask[key] for key in sorted(mask, key=str))
    if isinstance(mask, tuple):  # Gymnasium's mask for a Box is None
        mask = tuple(inner for inner in mask if inner is not None)
    if not isinstance(mask, (tuple, list)) or not mask or not hasattr(mask[0], "__len__"):
        return [mask]
    if isinstance(mask, list) and len(set(map(len, mask))) == 1:
        return [mask]
    return [segment for inner in mask for segment in _split_mask(inner)]


@functools.cache
def _get_component_indices(actions: ActionSpec) -> np.ndarray:
    """[combinations, components]: the index of each combination's flags in a concatenated mask."""
    return np.asarray(actions.list_combinations() + np.cumsum((0, *actions.counts[:-1])))


@functools.cache
def _get_flag_indices(actions: ActionSpec) -> np.ndarray:
    """The index of each factored action value's flag, or -1 for the values of a Box."""
    is_ordinal = [part.is_ordinal for part in actions.parts]
    has_flag = ~np.repeat(is_ordinal, [sum(part.counts) for part in actions.parts])
    return np.asarray(np.where(has_flag, np.cumsum(has_flag) - 1, -1))
