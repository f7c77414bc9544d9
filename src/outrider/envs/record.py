"""The description of an environment that a run directory saves."""

import ast
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import gymnasium
import numpy as np

from outrider.config import Settings, split_inline_settings

NON_LITERAL = "<object>"  # saved for an argument that no Python literal represents


@dataclass(frozen=True)
class EnvironmentRecord:
    name: str
    kwargs: dict[str, str]  # as Python literals, since JSON would turn tuples into lists
    map_text: str | None = None
    requires_user_code: bool = False  # if so, the user must pass the environment again

    @property
    def arguments(self) -> Settings:
        """The keyword arguments that were saved as literals."""
        items = self.kwargs.items()
        return {key: parse_literal(text) for key, text in items if text != NON_LITERAL}

    @property
    def has_name(self) -> bool:
        """Whether text alone can specify it, as on the command line."""
        is_importable = ":" in self.name and NON_LITERAL not in self.kwargs.values()
        return is_importable or not self.requires_user_code

    def format_inline(self, name: str | None = None, omitted_keys: Collection[str] = ()) -> str:
        """`name:key=value,...`, which opens the same environment."""
        pairs = [f"{key}={text}" for key, text in self.kwargs.items() if key not in omitted_keys]
        return ":".join(filter(None, (name or self.name, ",".join(pairs))))

    def is_equivalent(self, other: EnvironmentRecord) -> bool:
        """Ignores the path of a map file, and the module that registers an id."""
        is_same_name = self.map_text is not None or self.is_named_by(other.name)
        return is_same_name and (self.map_text, self.kwargs) == (other.map_text, other.kwargs)

    def is_named_by(self, env: object) -> bool:
        if isinstance(env, str):
            return split_inline_settings(env)[0].rpartition(":")[2] == self.name.rpartition(":")[2]
        # All lambdas have one name, but need not take the same arguments.
        takes_arguments = callable(env) or hasattr(_get_env_object(env), "default_params")
        return takes_arguments and get_object_name(env) == self.name != "lambda"

    def merge_arguments(self, kwargs: Mapping[str, object]) -> EnvironmentRecord:
        literals = self.kwargs | format_literals(kwargs)
        return replace(self, kwargs=literals, requires_user_code=NON_LITERAL in literals.values())


def get_object_name(env: object) -> str:
    """The name of a function or class, or of an instance's unwrapped class."""
    return str(getattr(env, "__name__", type(_get_env_object(env)).__name__)).strip("<>")


def _get_env_object(env: object) -> object:
    if isinstance(env, tuple) and env:  # gymnax's (environment, params)
        return env[0]
    return env.unwrapped if isinstance(env, gymnasium.Env) else env


def parse_literal(text: str) -> object:
    """A Python literal, or true, false or none in any case. Any other `text` is returned as is."""
    try:
        return ast.literal_eval(text.title() if text.lower() in ("true", "false", "none") else text)
    except ValueError, SyntaxError, TypeError, RecursionError:
        return text


def format_literals(kwargs: Mapping[str, object]) -> dict[str, str]:
    texts = {key: repr(x.item() if isinstance(x, np.generic) else x) for key, x in kwargs.items()}
    return {k: NON_LITERAL if parse_literal(text) is text else text for k, text in texts.items()}
