"""A comparison's grid: a setting with a list of values gives one agent for each."""

import itertools
import math
import typing
from collections.abc import Mapping

from outrider.agents.registry import BONUS_PREFIX, AgentLike, make_agent
from outrider.config import Settings, get_declared_specs, split_inline_settings
from outrider.errors import UsageError
from outrider.exploration.bonus import Bonus
from outrider.exploration.registry import BONUSES
from outrider.results.labels import check_distinct_labels
from outrider.training.config import RunConfig

MAX_GRID_SIZE = 1_000


def expand_grid(
    agents: Mapping[str, AgentLike], settings: Settings
) -> dict[str, tuple[AgentLike, Settings]]:
    """By label, each agent with one combination of the listed values that it does not set."""
    entries = []
    for label, agent in agents.items():
        axes = _select_axes(agent, settings)
        if not 0 < (size := math.prod(map(len, axes.values()))) <= MAX_GRID_SIZE:
            raise UsageError(
                f"The lists of {', '.join(axes)} have {size:,} combinations. A grid must have "
                f"from 1 to {MAX_GRID_SIZE:,}."
            )
        for values in itertools.product(*axes.values()):
            point = dict(zip(axes, values, strict=True))
            suffix = ",".join(f"{name}={_format_value(value)}" for name, value in point.items())
            separator = ("," if split_inline_settings(label)[1] else ":") * bool(point)
            entries.append((label + separator + suffix, (agent, point)))
    check_distinct_labels("agent", [label for label, _ in entries])
    return dict(entries)


def _select_axes(agent: AgentLike, settings: Settings) -> dict[str, list[object]]:
    if not (lists := {name: x for name, x in settings.items() if isinstance(x, list)}):
        return {}
    name, inline = split_inline_settings(agent) if isinstance(agent, str) else (agent, {})
    instance = make_agent(name)
    specs = get_declared_specs(RunConfig) | instance.get_setting_specs()
    custom_bonuses = [
        type(x) for x in (instance.bonus, settings.get("bonus")) if isinstance(x, Bonus)
    ]
    for bonus_class in (*BONUSES.values(), *custom_bonuses):
        specs |= {BONUS_PREFIX + k: x for k, x in get_declared_specs(bonus_class).items()}

    def is_axis(name: str, values: list[object]) -> bool:
        """One value of `hidden` is itself a list."""
        is_sequence = name in specs and typing.get_origin(specs[name].value_type) is tuple
        return not is_sequence or any(isinstance(x, list | tuple) for x in values)

    own_names = {*inline, *instance.overrides}
    return {k: x for k, x in lists.items() if k not in own_names and is_axis(k, x)}


def _format_value(value: object) -> str:
    if isinstance(value, list | tuple):
        return "x".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
