"""Creating an agent from a name and flat settings, and resolving its defaults."""

import dataclasses

from outrider.agents.base import Agent, AnyAgent
from outrider.agents.defaults import DefaultsContext, combine_defaults
from outrider.agents.dqn import DQN
from outrider.agents.edqn import EDQN
from outrider.agents.presets import PRESETS, find_preset
from outrider.config import (
    Settings,
    check_dataclass_decorator,
    check_setting_names,
    split_inline_settings,
)
from outrider.errors import UsageError, make_unknown_name_error
from outrider.exploration.bonus import Bonus
from outrider.exploration.registry import AutoBonus, select_bonus
from outrider.specs import EnvironmentSpec

DEFAULT_AGENT = "ranger"
BONUS_PREFIX = "bonus."

type AgentLike = str | AnyAgent | type[AnyAgent]


def make_agent(name: AgentLike = DEFAULT_AGENT, /, **settings: object) -> AnyAgent:
    """An agent, with `settings` in place of its defaults.

    The name may include settings too, as in `edqn:n_step=3`. Those of a bonus are written
    `bonus.power=2`. Given an agent, or a subclass of `Agent`, this returns a changed instance.
    """
    if isinstance(name, str):
        name, inline_settings = split_inline_settings(name)
        agent, settings = _get_preset_agent(name), {**inline_settings, **settings}
    else:
        agent = _adopt_agent(name)

    if encoder := settings.pop("encoder", None):
        if not callable(encoder):
            raise UsageError(f"encoder must be a function of (task, key), not {encoder!r}.")
        network = dataclasses.replace(agent.network, encoder=encoder)
        agent = dataclasses.replace(agent, network=network)
    if "bonus" in settings and type(agent) is DQN:
        agent = _add_explorer(agent)
    _check_names(agent, settings)
    overrides = agent.overrides.union(settings)
    if isinstance(bonus := settings.get("bonus"), Bonus):  # no default changes an instance
        overrides |= {BONUS_PREFIX + name for name in bonus.get_settings()}
    agent = dataclasses.replace(agent.replace_settings(settings), overrides=overrides)

    if bonus_settings := _select_bonus_settings(settings):
        if agent.bonus is None:
            raise UsageError(f"{agent.name} has no bonus to configure. Set one, as in bonus=rnd.")
        unknown_names = sorted(bonus_settings.keys() - agent.bonus.get_settings().keys())
        if unknown_names and isinstance(agent.bonus, AutoBonus):
            raise UsageError(
                f"bonus=auto depends on the environment, so bonus.{unknown_names[0]} needs an "
                "explicit one. Also set bonus, to counts or uncertainty for example."
            )
        check_setting_names(type(agent.bonus), bonus_settings, agent.bonus.name)
        agent = dataclasses.replace(agent, bonus=agent.bonus.replace_settings(bonus_settings))
    return agent


def resolve_agent(
    agent: AnyAgent,
    spec: EnvironmentSpec,
    time_limit: int | None = None,
    adapter_defaults: Settings | None = None,
) -> AnyAgent:
    """`agent` with the defaults for this environment. It then has them in any other too."""
    if agent.is_resolved:
        return agent
    preset = find_preset(agent)
    # A value that a subclass or a constructor call changed is an override too.
    declared, current = preset.agent.get_settings(), agent.get_settings()
    changed_names = {name for name in declared if current.get(name) != declared[name]}
    overrides = agent.overrides | changed_names
    context = DefaultsContext(
        dataclasses.replace(agent, overrides=overrides), spec, adapter_defaults or {}, time_limit
    )
    bonus = agent.bonus and select_bonus(agent.bonus, spec)
    bonus_defaults = bonus.get_default_settings(spec) if bonus else {}
    defaults = {BONUS_PREFIX + name: value for name, value in bonus_defaults.items()}
    defaults |= combine_defaults(context, preset.get_defaults(context))
    defaults = {name: value for name, value in defaults.items() if name not in overrides}
    if bonus:
        bonus = bonus.replace_settings(_select_bonus_settings(defaults))
        defaults["bonus"] = bonus.fit_time_limit(time_limit)
    return mark_resolved(agent.replace_settings(defaults))


def mark_resolved(agent: AnyAgent) -> AnyAgent:
    return dataclasses.replace(agent, overrides=frozenset(), is_resolved=True)


def _get_preset_agent(name: str) -> AnyAgent:
    if name.lower() == "dqn":
        raise UsageError("Unknown agent 'dqn'. Use 'ddqn', or 'ddqn:double=false' for plain DQN.")
    if "," in name:
        raise UsageError(f"Unknown agent {name!r}. Separate agents with spaces, or pass a list.")
    if name.lower() not in PRESETS:
        raise make_unknown_name_error("agent", name, PRESETS)
    return PRESETS[name.lower()].agent


def _adopt_agent(value: object) -> AnyAgent:
    """An instance, renamed if its inherited name would load it as a built-in agent."""
    try:
        agent = value() if isinstance(value, type) and issubclass(value, Agent) else value  # type: ignore[call-arg]
    except TypeError as error:
        raise UsageError(f"The agent could not be constructed: {error}.") from error
    if not isinstance(agent, Agent):
        raise UsageError(f"agent must be a name, an Agent or a subclass of Agent, not {value!r}.")
    check_dataclass_decorator(type(agent))
    if agent.name not in PRESETS:
        return agent
    builtin = PRESETS[agent.name].agent
    if agent.bonus and type(builtin) is DQN:
        builtin = _add_explorer(builtin)
    is_builtin = _list_component_types(agent) == _list_component_types(builtin)
    return agent if is_builtin else dataclasses.replace(agent, name=type(agent).__name__)


def _list_component_types(agent: AnyAgent) -> list[type]:
    return [type(component) for component in agent.flatten_components()]


def _add_explorer(agent: DQN) -> EDQN:
    """The task policy must ignore a bonus, so the bonus needs a second network, as in eDQN."""
    return EDQN(**{name: value for name, value in vars(agent).items() if name != "bonus"})


def _select_bonus_settings(settings: Settings) -> Settings:
    return {
        name.removeprefix(BONUS_PREFIX): value
        for name, value in settings.items()
        if name.startswith(BONUS_PREFIX)
    }


def _check_names(agent: AnyAgent, settings: Settings) -> None:
    specs = agent.get_setting_specs()
    for name in settings:
        if name in specs or name.startswith(BONUS_PREFIX):
            continue
        owners = [key for key, preset in PRESETS.items() if name in preset.agent.get_settings()]
        if not owners:
            raise make_unknown_name_error(f"{agent.name} setting", name, specs)
        raise UsageError(
            f"Unknown {agent.name} setting {name!r}. It belongs to {', '.join(owners)}."
        )
