"""Continuing a saved comparison with the defaults that it started with."""

from collections.abc import Collection

from outrider.agents.base import AnyAgent
from outrider.agents.registry import BONUS_PREFIX
from outrider.config import Settings
from outrider.errors import warn_user
from outrider.exploration.registry import serialize_bonus


def exclude_explicit(
    saved: Settings, explicit_names: Collection[str], prefix: str = ""
) -> Settings:
    """The entries of `saved` that the user has left to their defaults, then and now."""
    return {name: value for name, value in saved.items() if prefix + name not in explicit_names}


def apply_saved_defaults(
    agent: AnyAgent, saved: Settings, explicit_names: Collection[str], label: str
) -> AnyAgent:
    """`agent` with the `saved` value of every other setting, so that new runs match the old."""
    if saved["agent"] != agent.name:
        return agent
    settings = exclude_explicit(saved, {*explicit_names, "bonus"})
    saved_bonus_name = (saved.get("bonus") or {}).get("name")
    if agent.bonus and serialize_bonus(agent.bonus).get("name", "") == saved_bonus_name:
        bonus_settings = exclude_explicit(saved["bonus"], explicit_names, BONUS_PREFIX)
        settings["bonus"] = agent.bonus.replace_settings(bonus_settings)
    continued, current = agent.replace_settings(settings), agent.get_settings()
    if changes := [f"{k}={v}" for k, v in continued.get_settings().items() if v != current[k]]:
        warn_user(f"{label} continues with the comparison's saved settings: {', '.join(changes)}.")
    return continued
