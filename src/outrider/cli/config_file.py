"""`--config`: a TOML file whose keys are a command's arguments."""

from collections.abc import Collection
from pathlib import Path

from outrider.config import Settings, split_inline_settings
from outrider.envs.record import NON_LITERAL
from outrider.errors import UsageError
from outrider.storage.toml_files import normalize_keys, parse_toml, read_toml_text

_KIND = "config file"
_TEXT_KEYS = ("env", "eval_env", "agent", "out", "init_from", "demonstrations")
_ENV_KEYS = ("env", "envs", "eval_env")
_PLURAL_KEYS = {"env": "envs", "agent": "agents"}  # `compare` takes either form


def apply_config_file(options: Settings, valid_keys: Collection[str], hint: str) -> Settings:
    """The file's arguments, with `options` in place of any that both have."""
    options = dict(options)
    path = Path(options.pop("config")).expanduser()
    document = parse_toml(read_toml_text(path, _KIND), _KIND, str(path))
    if names := [k for k, x in document.items() if x == NON_LITERAL and k not in options]:
        raise UsageError(
            f"The run of {path} took a Python object as {', '.join(names)}, which no file can "
            "hold. Give it as an option, or delete that line, or repeat the run in Python."
        )
    try:
        arguments = _parse_document(document, [k for k in valid_keys if k != "config"], hint)
    except UsageError as error:
        raise UsageError(f"In the {_KIND} {path}: {error}") from None
    for key in arguments.keys() & _ENV_KEYS:
        arguments[key] = _resolve_map_paths(arguments[key], path.parent)
    for name in split_inline_settings(options.get("agent", ""))[1]:
        arguments.pop(name, None)
    if "bonus" in options and "bonus" in arguments and options["bonus"] != arguments["bonus"]:
        arguments = {key: x for key, x in arguments.items() if not key.startswith("bonus.")}
    if "env_kwargs" in arguments:
        options["env_kwargs"] = arguments["env_kwargs"] | options.get("env_kwargs", {})
    return arguments | options


def _parse_document(document: Settings, valid_keys: list[str], hint: str) -> Settings:
    aliases = _PLURAL_KEYS if "envs" in valid_keys else {}
    arguments = normalize_keys(document, [*valid_keys, *aliases], hint)
    for singular, plural in aliases.items():
        if singular in arguments and plural in arguments:
            raise UsageError(f"{singular} and {plural} are the same argument. Keep one.")
        if (value := arguments.pop(singular, arguments.get(plural))) is not None:
            arguments[plural] = value if isinstance(value, list | dict) else [value]
            names = value.values() if isinstance(value, dict) else arguments[plural]
            if not all(isinstance(name, str) for name in names):
                raise UsageError(f"{plural} must be a list of names, not {value!r}.")
    for key in arguments.keys() & _TEXT_KEYS:
        if not isinstance(arguments[key], str):
            raise UsageError(f"{key} must be a string, not {arguments[key]!r}.")
        arguments[key] = arguments[key].strip()
    if not isinstance(arguments.get("env_kwargs", {}), dict):
        raise UsageError("env_kwargs must be a table, as in env_kwargs = { size = 8 }.")
    if isinstance(table := arguments.get("bonus"), dict):  # also what `bonus.power = 2` means
        del arguments["bonus"]
        flat = {"bonus" if key == "name" else f"bonus.{key}": x for key, x in table.items()}
        arguments |= normalize_keys(flat, valid_keys, hint)
    return arguments


def _resolve_map_paths(env: object, directory: Path) -> object:
    """A map's path is relative to the config file, so that the two can move together."""
    if isinstance(env, dict):
        return {label: _resolve_map_paths(item, directory) for label, item in env.items()}
    if isinstance(env, list):
        return [_resolve_map_paths(item, directory) for item in env]
    text = str(env).strip()
    name = split_inline_settings(text)[0]
    is_map = name.lower().endswith(".toml")
    return text.replace(name, str(directory / Path(name).expanduser()), 1) if is_map else text
