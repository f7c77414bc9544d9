"""`config.toml`: the arguments of `train` that repeat a run."""

from pathlib import Path

import tomli_w

from outrider.config import Settings
from outrider.envs.record import NON_LITERAL
from outrider.storage.atomic_io import write_atomically
from outrider.training.run_directory import RunRecord

CONFIG_FILE = "config.toml"


def write_config_file(record: RunRecord, directory: Path) -> None:
    """An argument that was a Python object has the value `NON_LITERAL`."""
    agent = record.agent
    arguments: Settings = {}
    missing = {
        "agent": agent.custom_class,
        "encoder": agent.has_custom_encoder,
        "bonus": agent.has_custom_bonus,
        "demonstrations": record.demonstration_size and not record.demonstration_id,
    }
    # A table lets an option replace one argument, but TOML has neither tuples nor None.
    kwargs = {k: x for k, x in record.env.arguments.items() if isinstance(x, str | int | float)}
    for key, env in {"env": record.env, "eval_env": record.eval_env}.items():
        if env:
            missing[key] = not env.has_name
            name = env.name if env.map_text is None else f"{key}.toml"
            arguments[key] = env.format_inline(name, kwargs if key == "env" else ())
            if env.map_text is not None:
                write_atomically(directory / name, env.map_text.encode())
    arguments |= {"agent": agent.name, "steps": record.steps, "env_kwargs": kwargs}
    optional = {"init_from": record.init_from, "demonstrations": record.demonstration_id}
    arguments |= {name: value for name, value in optional.items() if value}
    settings = record.run.get_settings() | agent.settings
    arguments |= {name: _replace_none(value) for name, value in settings.items()}

    arguments |= {name: NON_LITERAL for name, is_missing in missing.items() if is_missing}
    write_atomically(directory / CONFIG_FILE, tomli_w.dumps(arguments).encode(errors="replace"))


def _replace_none(value: object) -> object:
    if isinstance(value, dict):
        return {name: _replace_none(item) for name, item in value.items()}
    return "none" if value is None else value
