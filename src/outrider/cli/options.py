"""An argument parser with options generated from configs, and their alternative spellings."""

import argparse
import re
import typing
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NoReturn, override

from outrider.config import BOOLEAN_WORDS, Config, Settings
from outrider.errors import UsageError, make_unknown_name_error

_NUMBER_PATTERN = r"-?\.?\d[\d.,_xe+-]*"
_METAVARS: dict[object, str] = {bool: "true|false", int: "N", float: "X"}


class Parser(argparse.ArgumentParser):
    """Its result contains only the options that were passed, so only the API defines defaults."""

    def __init__(self, **options: Any) -> None:
        self._option_names: list[str] = []  # before the base class adds --help
        self._boolean_options: set[str] = set()
        self._item_patterns: dict[str, str] = {}  # by list option
        super().__init__(**options, allow_abbrev=False, argument_default=argparse.SUPPRESS)

    @override
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    @override
    def add_argument(self, *names: str, **options: Any) -> argparse.Action:
        action = super().add_argument(*names, **options)
        self._option_names += action.option_strings
        return action

    def add_list_option(self, option: str, item_pattern: str, **options: object) -> None:
        """An option that consumes the following tokens while they match `item_pattern`."""
        self._item_patterns[option] = item_pattern
        self.add_argument(option, action="append", **options)

    def add_settings(
        self, config: Config, title: str | None, prefix: str = "", omit: Sequence[str] = ()
    ) -> None:
        """Add an option for each setting that has none. Without a `title`, --help omits them."""
        group, defaults = self.add_argument_group(title), config.get_settings()
        for name, spec in config.get_setting_specs().items():
            option = "--" + (prefix + name).replace("_", "-")
            if name in omit or option in self._option_names:
                continue
            default = _format_default(defaults[name])
            help_text = spec.help.replace("%", "%%") + (f" [{default}]" if default else "")
            is_list = typing.get_origin(spec.value_type) is tuple
            self._option_names.append(option)
            if spec.value_type is bool:
                self._boolean_options.add(option)
            elif is_list:
                self._item_patterns[option] = _NUMBER_PATTERN
            group.add_argument(
                option,
                dest=prefix + name,
                action="append" if is_list else "store",
                metavar=_format_metavar(spec.value_type),
                help=help_text if title else argparse.SUPPRESS,
            )

    def list_argument_names(self) -> list[str]:
        return [action.dest for action in self._actions if action.dest != "help"]

    def parse_options(self, tokens: Sequence[str]) -> Settings:
        return vars(self.parse_intermixed_args(list(self._normalize_tokens(deque(tokens)))))

    def _normalize_tokens(self, tokens: deque[str]) -> Iterator[str]:
        """Write `--option=value`, so that no boolean or list option consumes a positional."""
        while tokens:
            token = tokens.popleft()
            if token == "--":
                yield from (token, *tokens)
                return
            if not token.startswith("--"):
                yield token
                continue
            name, equals, value = token.partition("=")
            option = name.replace("_", "-")
            if not equals and (flag := option.replace("--no-", "--")) in self._boolean_options:
                has_value = flag == option and tokens and tokens[0].lower() in BOOLEAN_WORDS
                yield f"{flag}={tokens.popleft() if has_value else flag == option}"
            elif option not in self._option_names:
                names = [*self._option_names, *(f"--no{x[1:]}" for x in self._boolean_options)]
                raise make_unknown_name_error("option", name, names, f"See `{self.prog} --help`.")
            elif equals or (tokens and re.fullmatch(r"-\.?\d.*", tokens[0])):
                yield f"{option}={value if equals else tokens.popleft()}"
            elif option in self._item_patterns and tokens and not tokens[0].startswith("--"):
                yield f"{option}={tokens.popleft()}"
                while tokens and re.fullmatch(self._item_patterns[option], tokens[0], re.DOTALL):
                    yield f"{option}={tokens.popleft()}"
            else:
                yield option


def _format_metavar(value_type: object) -> str:
    if typing.get_origin(value_type) is Literal:
        return "|".join(typing.get_args(value_type))
    if typing.get_origin(value_type) is tuple:
        return "N..."
    scalar_type = (*typing.get_args(value_type), value_type)[0]
    return _METAVARS.get(scalar_type, "NAME")


def _format_default(value: object) -> str:
    if isinstance(value, tuple):
        return " ".join(map(str, value))
    return "" if value is None else str(getattr(value, "name", value)).lower()
