"""Gymnasium wrappers that are given by name, as in `TimeLimit:max_episode_steps=100`."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Sequence

import gymnasium

from outrider.config import Settings, split_inline_settings
from outrider.envs.adapters.gymnasium_ids import import_user_module
from outrider.envs.record import parse_literal
from outrider.envs.spaces import GymEnv, SpaceConfig
from outrider.envs.wrappers import adapt_env
from outrider.errors import UsageError, make_unknown_name_error

# They write files or open a window, so a run directory alone must not select them.
_UNSAFE_NAMES = ("RecordVideo", "HumanRendering")
_STATEFUL_NAMES = ("NormalizeObservation", "NormalizeReward")


def add_wrappers(constructor: Callable[..., object], texts: Sequence[str]) -> Callable[..., object]:
    """`constructor`, with the wrappers applied to its result from first to last."""
    wrappers = [*map(_resolve_wrapper, texts)]
    return functools.partial(_construct_wrapped, constructor, wrappers) if texts else constructor


def reject_wrappers(config: SpaceConfig, kind: str) -> None:
    if config.wrappers:
        raise UsageError(
            f"wrappers apply to one Gymnasium environment, and not to {kind}. Wrap it in Python, "
            "where outrider.make_env(NAME) returns any named environment as a Gymnasium one."
        )


def list_custom_wrappers(texts: Sequence[str]) -> list[str]:
    """The names that only the user may supply, since they import a module or have side effects."""
    names = [split_inline_settings(text)[0] for text in texts]
    return [name for name in names if "." in name or name in _UNSAFE_NAMES]


def _construct_wrapped(
    constructor: Callable[..., object], wrappers: list[Callable[[GymEnv], GymEnv]], **kwargs: object
) -> GymEnv:
    return functools.reduce(lambda env, wrap: wrap(env), wrappers, adapt_env(constructor(**kwargs)))


def _resolve_wrapper(text: str) -> Callable[[GymEnv], GymEnv]:
    name, arguments = split_inline_settings(text)
    module_name, _, class_name = name.rpartition(".")
    if module_name:
        modules = [import_user_module(module_name)]
    else:
        packages = [package for package in ("minigrid", "gymnasium") if package in sys.modules]
        modules = [importlib.import_module(f"{package}.wrappers") for package in packages]
    classes = {
        key: value
        for module in modules
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, gymnasium.Wrapper)
    }
    if class_name not in classes:
        hint = "Name a class of gymnasium.wrappers or minigrid.wrappers, or write module.Class."
        raise make_unknown_name_error("wrapper", class_name, classes, hint)
    if class_name in _STATEFUL_NAMES:
        raise UsageError(
            f"{class_name} has statistics that a saved policy would lack. Omit it: Outrider "
            "normalizes observations and rewards itself."
        )
    literals: Settings = {key: parse_literal(value) for key, value in arguments.items()}
    try:
        inspect.signature(classes[class_name]).bind(None, **literals)
    except TypeError as error:
        raise UsageError(f"The wrapper {name}: {error}. Write {name}:KEY=VALUE,...") from None
    return functools.partial(classes[class_name], **literals)
