"""Deep reinforcement learning with sparse rewards."""

import importlib
from typing import TYPE_CHECKING

from outrider import errors as errors
from outrider.envs.builtin.registration import register_builtin_envs

__version__ = "0.1.0"

# Imported on first use, which keeps JAX out of the processes that only step environments.
_LAZY_MODULES = {
    "Agent": "agents.base",
    "UpdateOutput": "agents.base",
    "DQN": "agents.dqn",
    "make_agent": "agents.registry",
    "export": "api.exporting",
    "evaluate": "api.loading",
    "load": "api.loading",
    "watch": "api.loading",
    "Run": "api.run",
    "resume": "api.training",
    "train": "api.training",
    "setting": "config",
    "CompiledEnv": "envs.compiled",
    "make_env": "envs.registry",
    "ClusterError": "errors",
    "DivergedError": "errors",
    "EnvironmentFaultError": "errors",
    "FolderError": "errors",
    "Interrupted": "errors",
    "OutriderError": "errors",
    "UsageError": "errors",
    "compare": "experiments.comparison",
    "available": "experiments.listing",
    "reproduce": "experiments.reproduction_runner",
    "Bonus": "exploration.bonus",
    "BonusWeights": "exploration.bonus",
    "Policy": "inference.policy",
    "Logger": "loggers.base",
    "make_transitions": "replay.transitions",
    "report": "reporting.html",
}

if TYPE_CHECKING:  # `as` marks a name as exported
    from outrider.agents.base import Agent as Agent
    from outrider.agents.base import UpdateOutput as UpdateOutput
    from outrider.agents.dqn import DQN as DQN
    from outrider.agents.registry import make_agent as make_agent
    from outrider.api.exporting import export as export
    from outrider.api.loading import evaluate as evaluate
    from outrider.api.loading import load as load
    from outrider.api.loading import watch as watch
    from outrider.api.run import Run as Run
    from outrider.api.training import resume as resume
    from outrider.api.training import train as train
    from outrider.config import setting as setting
    from outrider.envs.compiled import CompiledEnv as CompiledEnv
    from outrider.envs.registry import make_env as make_env
    from outrider.errors import ClusterError as ClusterError
    from outrider.errors import DivergedError as DivergedError
    from outrider.errors import EnvironmentFaultError as EnvironmentFaultError
    from outrider.errors import FolderError as FolderError
    from outrider.errors import Interrupted as Interrupted
    from outrider.errors import OutriderError as OutriderError
    from outrider.errors import UsageError as UsageError
    from outrider.experiments.comparison import compare as compare
    from outrider.experiments.listing import available as available
    from outrider.experiments.reproduction_runner import reproduce as reproduce
    from outrider.exploration.bonus import Bonus as Bonus
    from outrider.exploration.bonus import BonusWeights as BonusWeights
    from outrider.inference.policy import Policy as Policy
    from outrider.loggers.base import Logger as Logger
    from outrider.replay.transitions import make_transitions as make_transitions
    from outrider.reporting.html import report as report
else:
    __all__ = sorted(_LAZY_MODULES)


def __getattr__(name: str) -> object:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'outrider' has no attribute {name!r}")
    return getattr(importlib.import_module(f"outrider.{_LAZY_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_LAZY_MODULES)


register_builtin_envs()
