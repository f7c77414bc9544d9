"""The built-in agents, environments, bonuses and reproductions."""

import inspect

from outrider.agents.presets import PRESETS
from outrider.envs.builtin.registry import BUILTIN_ENVS
from outrider.experiments.reproductions import REPRODUCTIONS
from outrider.exploration.registry import BONUSES


def available() -> dict[str, dict[str, str]]:
    """One-line descriptions of the agents, environments, bonuses and reproductions, by name."""
    docstrings = {name: inspect.getdoc(cls) or "" for name, cls in BONUSES.items()}
    return {
        "agents": {name: preset.description for name, preset in PRESETS.items()},
        "environments": dict(BUILTIN_ENVS),
        "bonuses": {name: text.partition("\n")[0] for name, text in docstrings.items()},
        "reproductions": {name: entry.description for name, entry in REPRODUCTIONS.items()},
    }
