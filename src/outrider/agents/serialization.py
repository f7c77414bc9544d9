"""An agent as JSON, and its restoration with the code that a run directory does not store."""

from dataclasses import dataclass
from typing import NamedTuple

from outrider.agents.base import AnyAgent
from outrider.agents.presets import PRESETS
from outrider.agents.registry import AgentLike, make_agent, mark_resolved
from outrider.config import Settings, strip_addresses
from outrider.errors import UsageError
from outrider.exploration.bonus import Bonus
from outrider.exploration.registry import serialize_bonus
from outrider.networks.torso import EncoderFactory


class UserCode(NamedTuple):
    agent: AgentLike | None = None
    encoder: EncoderFactory | None = None
    bonus: Bonus | None = None


@dataclass(frozen=True)
class AgentRecord:
    name: str
    settings: Settings
    has_custom_encoder: bool
    custom_class: str | None  # None for a built-in agent

    @property
    def custom_bonus_class(self) -> str:
        """Empty without a custom bonus."""
        return str(self.settings.get("bonus", {}).get("custom_class", "")).rpartition(".")[2]

    @property
    def has_custom_bonus(self) -> bool:
        return bool(self.custom_bonus_class)

    @property
    def requires_user_code(self) -> bool:
        return self.has_custom_encoder or self.has_custom_bonus or self.custom_class is not None


def serialize_agent(agent: AnyAgent) -> AgentRecord:
    settings = {
        name: serialize_bonus(value) if isinstance(value, Bonus) else value
        for name, value in agent.get_settings().items()
    }
    custom_class = None if agent.name in PRESETS else type(agent).__name__
    return AgentRecord(agent.name, settings, agent.network.encoder is not None, custom_class)


def extract_user_code(agent: AnyAgent) -> UserCode:
    """What `restore_agent` needs for the record of `agent`."""
    record = serialize_agent(agent)
    bonus = agent.bonus if record.has_custom_bonus else None
    return UserCode(agent if record.custom_class else None, agent.network.encoder, bonus)


def restore_agent(record: AgentRecord, code: UserCode | None = None) -> AnyAgent:
    """The saved agent. A custom bonus that `code` lacks is replaced by `bonus=none`."""
    agent, encoder, bonus = code or UserCode()
    base = get_base_agent(record, agent)
    encoder = encoder or base.network.encoder
    if record.has_custom_encoder and encoder is None:
        raise UsageError(
            "This run used a custom encoder, and a run directory stores no code. Pass encoder=."
        )
    if encoder is not None and not record.has_custom_encoder:
        raise UsageError("This run used the built-in encoder. Omit encoder=.")
    if bonus is not None:
        _check_bonus_class(record, bonus)
    settings = record.settings | ({"bonus": bonus} if record.has_custom_bonus else {})
    return mark_resolved(make_agent(base, **settings, encoder=encoder))


def check_bonus_settings(record: AgentRecord, bonus: Bonus) -> None:
    """A run's settings are fixed, and those of a custom bonus are saved as its `repr`."""
    if not record.has_custom_bonus:
        return
    saved, passed = (
        strip_addresses(text).partition("(")[2]
        for text in (record.settings["bonus"]["settings"], repr(bonus))
    )
    if saved != passed:
        name = type(bonus).__name__
        raise UsageError(f"This run used bonus={name}({saved}, not {name}({passed}. Pass the same.")


def get_base_agent(record: AgentRecord, agent: AgentLike | None) -> AnyAgent:
    if agent is None and record.custom_class:
        raise UsageError(
            f"This run used the custom agent {record.custom_class}, and a run directory stores no "
            f"code. In Python, pass agent={record.custom_class}."
        )
    base = make_agent(record.name if agent is None else agent)
    if base.name != record.name:
        raise UsageError(f"This run used the agent {record.name}, but agent= is {base.name}.")
    return base


def _check_bonus_class(record: AgentRecord, bonus: Bonus) -> None:
    saved_name = record.settings.get("bonus", {}).get("name")
    saved_class = record.custom_bonus_class
    if type(bonus).__name__ != saved_class and serialize_bonus(bonus).get("name", "") != saved_name:
        expected = f"the custom bonus {saved_class}" if saved_class else "no custom bonus"
        raise UsageError(f"This run used {expected}, but bonus= is a {type(bonus).__name__}.")
