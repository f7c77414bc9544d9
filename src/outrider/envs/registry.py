"""Resolves a name, a map file or an object to an `EnvironmentFactory`."""

import difflib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium

from outrider.config import Settings, split_inline_settings
from outrider.envs.adapters.atari import open_atari_env
from outrider.envs.adapters.compiled_env import CompiledEnvFactory, open_compiled_env
from outrider.envs.adapters.gymnasium_env import open_gymnasium_id, open_gymnasium_object
from outrider.envs.adapters.jax_suites import open_gymnax_env, open_suite_env
from outrider.envs.base import EnvironmentFactory
from outrider.envs.builtin.map_file import read_map_text
from outrider.envs.builtin.registry import BUILTIN_ENVS, make_map_env, open_builtin_env
from outrider.envs.record import (
    NON_LITERAL,
    EnvironmentRecord,
    format_literals,
    get_object_name,
    parse_literal,
)
from outrider.envs.spaces import GymEnv, SpaceConfig
from outrider.errors import UsageError, make_unknown_name_error

type EnvLike = Any
"""A name, a map file, a record, or an object that one of `ADAPTERS` matches."""

type Adapter = Callable[[object, Settings, SpaceConfig], EnvironmentFactory | None]
"""Takes a name or an object, and its keyword arguments. Returns None if it does not match."""

# Tried in order. The last two match every Gymnasium id and every callable.
ADAPTERS: tuple[Adapter, ...] = (
    open_builtin_env,
    open_compiled_env,
    open_suite_env,
    open_gymnax_env,
    open_atari_env,
    open_gymnasium_id,
    open_gymnasium_object,
)
_DEFAULT_SPACE_CONFIG = SpaceConfig()


def open_env(
    env: EnvLike,
    kwargs: Mapping[str, object] | None = None,
    space_config: SpaceConfig = _DEFAULT_SPACE_CONFIG,
) -> tuple[EnvironmentFactory, EnvironmentRecord]:
    if isinstance(env, EnvironmentRecord):  # a map that was already read, with its arguments
        return open_recorded_env(env, space_config), env
    kwargs = dict(kwargs or {})
    if not isinstance(env, str | os.PathLike):
        factory = _open_with_adapter(env, kwargs, space_config)
        literals = format_literals(kwargs)
        return factory, EnvironmentRecord(get_object_name(env), literals, requires_user_code=True)
    name, inline_settings = split_inline_settings(os.fspath(env))
    kwargs |= {key: parse_literal(text) for key, text in inline_settings.items()}
    literals = format_literals(kwargs)
    if name.lower().endswith(".toml") or isinstance(env, os.PathLike):
        record = EnvironmentRecord(name, literals, read_map_text(Path(name).expanduser()))
        return open_recorded_env(record, space_config), record
    requires_user_code = ":" in name or NON_LITERAL in literals.values()
    record = EnvironmentRecord(name, literals, requires_user_code=requires_user_code)
    return _open_with_adapter(name, kwargs, space_config), record


def open_recorded_env(
    record: EnvironmentRecord, space_config: SpaceConfig, kwargs: Mapping[str, object] | None = None
) -> EnvironmentFactory:
    """Imports no module and reads no file that `record` names, but applies any wrappers."""
    if record.requires_user_code or (record.map_text is None and ":" in record.name):
        raise UsageError(
            f"This run's environment ({record.name}) is custom code, which is never loaded from a "
            "run directory. Pass it again: env= in Python, or --env on the command line."
        )
    arguments = record.arguments | dict(kwargs or {})
    if record.map_text is None:
        return _open_with_adapter(record.name, arguments, space_config)
    return CompiledEnvFactory(make_map_env(record.map_text, record.name, arguments), space_config)


def make_env(env: EnvLike, *, render: bool = False, **kwargs: object) -> GymEnv:
    """Any environment as a Gymnasium one, with the observations that its policies expect."""
    factory, _ = open_env(env, kwargs, SpaceConfig(mask_source="none"))
    return factory.make(render)


def _open_with_adapter(
    env: object, kwargs: Settings, space_config: SpaceConfig
) -> EnvironmentFactory:
    for adapter in ADAPTERS:
        if factory := adapter(env, kwargs, space_config):
            return factory
    if isinstance(env, str):
        raise _make_unknown_env_error(env)
    raise UsageError(
        "An environment is a name, a map file, a gymnasium.Env or VectorEnv, a function that "
        f"returns one, a CompiledEnv or a gymnax environment, not a {type(env).__name__}."
    )


def _make_unknown_env_error(name: str) -> UsageError:
    if os.path.isfile(os.path.expanduser(name)):  # noqa: PTH111, PTH113 (Path may raise here)
        return UsageError(f"{name} is a file, but a map's name must end in .toml. Rename it.")
    if name.startswith("gymnax/"):
        return UsageError("A gymnax environment has no name. In Python, pass gymnax.make(ID).")
    module_name, _, env_id = name.rpartition(":")
    if (atari_id := f"ALE/{env_id.removesuffix('-v5')}-v5") in gymnasium.registry:
        return UsageError(f"Unknown environment {name!r}. Did you mean {atari_id!r}?")
    valid_names = [*(builtin.replace("-N", "-11") for builtin in BUILTIN_ENVS), *gymnasium.registry]
    if module_name:  # matched without the module, a common prefix that would make all ids similar
        matches = difflib.get_close_matches(env_id, gymnasium.registry)
        valid_names = [f"{module_name}:{match}" for match in matches]
    hint = (
        "Pass a built-in name (see `outrider list`), a .toml map, a Gymnasium id, module:Id for an "
        "Id that importing the module registers with Gymnasium, or pgx/ID, xminigrid/ID, navix/ID "
        "or jumanji/ID."
    )
    return make_unknown_name_error("environment", name, valid_names, hint)
