"""The labels of a study's environments and agents, and their directory names."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from outrider.agents.base import Agent
from outrider.agents.registry import BONUS_PREFIX, make_agent
from outrider.config import split_inline_settings
from outrider.envs.record import get_object_name
from outrider.errors import UsageError
from outrider.exploration.bonus import Bonus


def format_env_label(env: object) -> str:
    if not isinstance(env, str | os.PathLike):
        return get_object_name(env)
    text: str = os.fspath(env).strip()
    name = split_inline_settings(text)[0]
    return text.replace(name, Path(name).stem, 1) if name.lower().endswith(".toml") else text


def format_agent_label(agent: object) -> str:
    if not isinstance(agent, Agent | type):
        return str(agent).strip()
    instance = make_agent(agent)  # which names a custom agent after its class
    settings = instance.get_settings()
    if instance.bonus and "bonus" not in instance.overrides:
        settings |= {BONUS_PREFIX + name: x for name, x in instance.bonus.get_settings().items()}
    overrides = ",".join(
        f"{name}={type(value).__name__ if isinstance(value, Bonus) else value}"
        for name, value in settings.items()
        if name in instance.overrides
    )
    return f"{instance.name}:{overrides}" if overrides else instance.name


def assign_labels(
    kind: str, values: object, format_label: Callable[[object], str]
) -> dict[str, Any]:
    """`values`, which is one value, an iterable or a mapping, as a mapping from labels."""
    if isinstance(values, Mapping):
        pairs = list(values.items())
    else:
        items = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
        pairs = [(format_label(item), item) for item in items]
    if not pairs:
        raise UsageError(f"A comparison needs at least one {kind}.")
    for label, _ in pairs:
        if not isinstance(label, str) or not label.strip() or not label.isprintable():
            raise UsageError(f"An {kind}'s label must be one line of text, not {label!r}.")
    check_distinct_labels(kind, [label for label, _ in pairs])
    return dict(pairs)


def check_distinct_labels(kind: str, labels: Iterable[str]) -> None:
    """Some file systems are case-insensitive, so labels must differ by more than case."""
    directory_names = set()
    for label in labels:
        if (name := format_directory_name(label).lower()) in directory_names:
            raise UsageError(
                f"Two {kind}s have the label {label!r}. Remove one, or in Python give each "
                "a label: {'first': ..., 'second': ...}."
            )
        directory_names.add(name)


def format_directory_name(label: str) -> str:
    """`label` if it is a safe file name. Otherwise a digest keeps sanitized labels distinct."""
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", label).strip("_-")[:60]
    return name if name == label else f"{name}_{hashlib.sha256(label.encode()).hexdigest()[:8]}"
