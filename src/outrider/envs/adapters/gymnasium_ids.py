"""Lookup of a Gymnasium id, which imports the package that registers it."""

import contextlib
import importlib
import re
import sys
from pathlib import Path
from types import ModuleType

import gymnasium
from gymnasium.envs.registration import EnvSpec

from outrider.envs.vector import make_fault_error
from outrider.errors import UsageError, make_missing_extra_error

# A pattern of ids, the module that registers them, and the extra that installs it.
_EXTRAS = (
    (r"ALE/.*|\w+NoFrameskip-v[04]", "ale_py", "atari"),
    (r"(MiniGrid|BabyAI)-.*", "minigrid", "minigrid"),
    (r"MinAtar/.*", "minatar.gym", "minatar"),
    (r"((Point|Ant)Maze_|Fetch|Hand|Adroit)\w+-v\d", "gymnasium_robotics", "robotics"),
)


def import_user_module(name: str) -> ModuleType:
    # Unlike `python`, an installed command does not search the working directory for modules.
    if (working_directory := str(Path.cwd())) not in sys.path:
        sys.path.append(working_directory)
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise UsageError(f"Cannot import {name}: {make_fault_error(error, 'it')}") from error


def find_registration(name: str) -> EnvSpec | None:
    """Gymnasium's registry entry for `name`, which is `Id` or `module:Id`."""
    module_name, _, env_id = name.rpartition(":")
    if module_name.endswith(".py"):
        raise UsageError(f"Name the module, not its file: {Path(module_name).stem}:{env_id}.")
    if module_name:
        import_user_module(module_name)
    for pattern, extra_module_name, extra in _EXTRAS:
        if env_id not in gymnasium.registry and re.fullmatch(pattern, env_id, re.IGNORECASE):
            try:
                module = importlib.import_module(extra_module_name)
            except ImportError as error:
                raise make_missing_extra_error(env_id, extra) from error
            if extra == "minatar" and "MinAtar/Breakout-v1" not in gymnasium.registry:
                module.register_envs()
    if env_id not in gymnasium.registry and re.fullmatch(r"\w+(-v[045])?", env_id):
        with contextlib.suppress(ImportError):  # Atari's older ids, such as Pong-v4, have no prefix
            importlib.import_module("ale_py")
    return gymnasium.registry.get(env_id)
