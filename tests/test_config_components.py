"""The flat namespace of settings over a config's nested components."""

from dataclasses import dataclass

import pytest

from outrider import UsageError, available, make_agent
from outrider.config import Config, get_declared_specs, setting


@dataclass(frozen=True, kw_only=True)
class InnerConfig(Config):
    width: int = setting(4, "a width", minimum=1)


@dataclass(frozen=True, kw_only=True)
class WideConfig(InnerConfig):
    width: int = 16


@dataclass(frozen=True, kw_only=True)
class MiddleConfig(Config):
    inner: InnerConfig | None = InnerConfig()
    rate: float = setting(0.5, "a rate", maximum=1)


@dataclass(frozen=True, kw_only=True)
class OuterConfig(Config):
    middle: MiddleConfig = MiddleConfig()
    is_enabled: bool = setting(False, "a flag")


def test_get_settings_flattens_components_at_every_depth():
    assert OuterConfig().get_settings() == {"is_enabled": False, "rate": 0.5, "width": 4}
    assert OuterConfig().get_setting_specs().keys() == {"is_enabled", "rate", "width"}


def test_replace_settings_parses_values_and_assigns_them_to_declaring_component():
    config = OuterConfig().replace_settings({"width": "8", "is_enabled": "yes", "unknown": 1})
    assert config == OuterConfig(middle=MiddleConfig(inner=InnerConfig(width=8)), is_enabled=True)


def test_invalid_nested_value_raises_usage_error_with_flat_name():
    with pytest.raises(UsageError, match=r"^width must be at least 1, not 0"):
        OuterConfig().replace_settings({"width": 0})


def test_absent_component_has_no_settings():
    assert MiddleConfig(inner=None).replace_settings({"width": 8}).get_settings() == {"rate": 0.5}


def test_subclass_default_keeps_inherited_validation():
    assert MiddleConfig(inner=WideConfig()).get_settings()["width"] == 16
    with pytest.raises(UsageError, match="width must be at least 1"):
        WideConfig(width=0)


def test_config_in_a_setting_is_not_a_component():
    agent = make_agent("edqn", learning_rate=0.5)
    assert "power" not in agent.get_settings()
    assert agent.learning_rate == agent.learner.learning_rate == 0.5 != agent.bonus.learning_rate


@pytest.mark.parametrize("name", available()["agents"])
def test_setting_names_are_unique_across_agent_components(name):
    components = make_agent(name).flatten_components()
    names = [key for component in components for key in get_declared_specs(type(component))]
    assert len(names) == len(set(names))
