"""Frozen, validated configs, whose settings may be given as Python values, text or JSON."""

import contextlib
import dataclasses
import functools
import math
import numbers
import re
import typing
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from outrider.errors import UsageError, make_unknown_name_error

MAX_COUNT = 1_000_000_000  # counters are 32-bit on the device
MAX_SEED = 2**32 - 1

BOOLEAN_WORDS = {"true": True, "yes": True, "on": True, "1": True}
BOOLEAN_WORDS |= {"false": False, "no": False, "off": False, "0": False}

type Settings = dict[str, Any]
"""Values by setting name."""


@dataclass(frozen=True)
class SettingSpec:
    """The type, help text and valid range of one setting."""

    value_type: object
    help: str = ""
    minimum: float | None = None
    exclusive_minimum: float | None = None
    maximum: float | None = None
    convert: Callable[[object], object] | None = None  # replaces the parsing by `value_type`

    def parse(self, name: str, value: object) -> Any:
        """`value` as a `value_type`. Raises a `UsageError` that contains `name`."""
        if self.convert:
            return self.convert(value)
        arguments, origin = typing.get_args(self.value_type), typing.get_origin(self.value_type)
        if origin is not tuple and type(None) not in arguments:
            return self._parse_scalar(name, value)
        inner_spec = dataclasses.replace(self, value_type=arguments[0])
        if origin is not tuple:
            is_none = str(value).strip().lower() == "none"  # TOML and options have only text for it
            return None if is_none else inner_spec.parse(name, value)
        parsed = re.split(r"[x,\s]+", value.strip("()[] ,")) if isinstance(value, str) else value
        items = parsed if isinstance(parsed, list | tuple) else [parsed]
        if not items:
            raise UsageError(f"{name} must have at least one value, not {value!r}.")
        return tuple(inner_spec.parse(name, item) for item in items)

    def _parse_scalar(self, name: str, value: object) -> str | float:
        word = str(value).strip().lower()
        if typing.get_origin(self.value_type) is Literal:
            if word not in (choices := typing.get_args(self.value_type)):
                raise make_unknown_name_error(name, str(value), choices)
            return word
        if self.value_type is bool:
            if word not in BOOLEAN_WORDS:
                raise UsageError(f"{name} must be true or false, not {value!r}.")
            return BOOLEAN_WORDS[word]
        return str(value) if self.value_type is str else self._parse_number(name, value)

    def _parse_number(self, name: str, value: object) -> float:
        number, is_integer = math.nan, self.value_type is int
        if isinstance(value, str | numbers.Real) and not isinstance(value, bool | np.bool_):
            with contextlib.suppress(ValueError, OverflowError):
                number = float(value)
        if not math.isfinite(number) or (is_integer and not number.is_integer()):
            expected = "an integer" if is_integer else "a finite number"
            raise UsageError(f"{name} must be {expected}, not {value!r}.")
        maximum = MAX_COUNT if self.maximum is None and is_integer else self.maximum
        if self.minimum is not None and number < self.minimum:
            raise UsageError(f"{name} must be at least {self.minimum:,}, not {value}.")
        if self.exclusive_minimum is not None and number <= self.exclusive_minimum:
            raise UsageError(f"{name} must be above {self.exclusive_minimum:,}, not {value}.")
        if maximum is not None and number > maximum:
            raise UsageError(f"{name} must be at most {maximum:,}, not {value}.")
        return int(number) if is_integer else number


def setting[Value](
    default: Value,
    help: str,
    *,
    minimum: float | None = None,
    exclusive_minimum: float | None = None,
    maximum: float | None = None,
    convert: Callable[[object], object] | None = None,
) -> Value:
    """Declare a dataclass field as a setting, which is validated, saved and shown in `--help`.

    Its annotation is `bool`, `int`, `float`, `str`, a `Literal`, or a tuple or optional of one.
    """
    spec = SettingSpec(None, help, minimum, exclusive_minimum, maximum, convert)
    return dataclasses.field(default=default, metadata={"spec": spec})


def parse_count(name: str, value: object, minimum: int = 1, maximum: int = MAX_COUNT) -> int:
    return int(SettingSpec(int, minimum=minimum, maximum=maximum).parse(name, value))


def parse_names(name: str, value: object, hint: str = "") -> tuple[str, ...]:
    """One string, or a list of them."""
    texts = [value] if isinstance(value, str) else value
    if not (isinstance(texts, list | tuple) and all(isinstance(text, str) for text in texts)):
        raise UsageError(f"{name} must be a list of names, not {value!r}.{hint}")
    return tuple(text.strip() for text in texts)


def parse_seed(name: str, value: object) -> int:
    return parse_count(name, value, minimum=0, maximum=MAX_SEED)


@dataclass(frozen=True, kw_only=True)
class Config:
    """Validates each `setting` on construction.

    Any other field that holds a `Config` is a component. The settings of a config and of all its
    components share one flat namespace, which is the one that users see.
    """

    def __post_init__(self) -> None:
        for name, spec in get_declared_specs(type(self)).items():
            object.__setattr__(self, name, spec.parse(name, getattr(self, name)))

    def get_components(self) -> dict[str, Config]:
        """The direct components, by field name."""
        declared_specs = get_declared_specs(type(self))
        return {
            field.name: value
            for field in dataclasses.fields(self)
            if isinstance(value := getattr(self, field.name), Config)
            and field.name not in declared_specs
        }

    def flatten_components(self) -> list[Config]:
        """This config, then its components at every depth."""
        components = self.get_components().values()
        return [self, *(inner for outer in components for inner in outer.flatten_components())]

    def get_setting_specs(self) -> dict[str, SettingSpec]:
        return {
            name: spec
            for config in self.flatten_components()
            for name, spec in get_declared_specs(type(config)).items()
        }

    def get_settings(self) -> Settings:
        return {
            name: getattr(config, name)
            for config in self.flatten_components()
            for name in get_declared_specs(type(config))
        }

    def replace_settings(self, settings: Settings) -> Self:
        """A copy with the values in `settings`. Names that no component declares are ignored."""
        components = self.get_components().items()
        changes: Settings = {name: inner.replace_settings(settings) for name, inner in components}
        return dataclasses.replace(self, **changes, **select_settings(type(self), settings))


def get_declared_specs(config_class: type) -> dict[str, SettingSpec]:
    """The settings that `config_class` declares or inherits, without those of its components."""
    return _collect_specs(config_class)  # mypy rejects frozen dataclass types as cache keys


@functools.cache
def _collect_specs(config_class: type) -> dict[str, SettingSpec]:
    value_types = typing.get_type_hints(config_class)
    return {
        field.name: dataclasses.replace(field.metadata["spec"], value_type=value_types[field.name])
        for base in reversed(config_class.__mro__)
        if dataclasses.is_dataclass(base)
        for field in dataclasses.fields(base)
        if "spec" in field.metadata
    }


def select_settings(config_class: type, settings: Mapping[str, object]) -> Settings:
    """The entries of `settings` that `config_class` declares."""
    specs = get_declared_specs(config_class)
    return {name: value for name, value in settings.items() if name in specs}


def check_setting_names(config_class: type, names: Iterable[str], owner: str) -> None:
    specs = get_declared_specs(config_class)
    for name in names:
        if name not in specs:
            raise make_unknown_name_error(f"{owner} setting", name, specs)


def check_dataclass_decorator(config_class: type) -> None:
    """Without the decorator, a subclass's fields would silently have the base class's defaults."""
    for base in config_class.__mro__:
        if "__dataclass_fields__" in vars(base):
            continue
        inherited_names = getattr(base, "__dataclass_fields__", {})
        for name, value in vars(base).items():
            if name in inherited_names or isinstance(value, dataclasses.Field):
                raise UsageError(
                    f"{base.__name__} sets {name}, so it needs the decorator "
                    "@dataclass(frozen=True, kw_only=True)."
                )


def strip_addresses(text: str) -> str:
    """`text` without the memory addresses in its reprs, which differ in each process."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


def split_inline_settings(text: str) -> tuple[str, dict[str, str]]:
    """Split `name:key=value,key=value`. A colon with no `=` after it is part of the name."""
    key_pattern = r"\s*([A-Za-z_][\w.-]*)\s*="
    first_key = re.search(f":{key_pattern}", text)
    if not first_key:
        return text.strip(), {}
    _, *tokens = re.split(f",{key_pattern}", "," + text[first_key.start() + 1 :])
    pairs = zip(tokens[::2], tokens[1::2], strict=True)
    settings = {key.replace("-", "_"): value.strip() for key, value in pairs}
    return text[: first_key.start()].strip(), settings
