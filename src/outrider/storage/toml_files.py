"""TOML files that people write. `kind` names the file in errors, as in "map"."""

import re
import tomllib
from collections.abc import Collection
from pathlib import Path

from outrider.config import Settings
from outrider.errors import UsageError, make_unknown_name_error

MAX_FILE_BYTES = 1_000_000


def read_toml_text(path: Path, kind: str) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(
                f"The {kind} {path} is larger than the limit of {MAX_FILE_BYTES:,} bytes."
            )
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read the {kind} {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"The {kind} {path} is not UTF-8 text. Save it as UTF-8.") from None


def parse_toml(text: str, kind: str, name: str) -> Settings:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        message = f"The {kind} {name} is not valid TOML: {error}."
        if match := re.search(r"at line (\d+)", str(error)):
            line = text.split("\n")[int(match[1]) - 1]
            message += f" That line is {line[:80]!r}."  # quoted, so that invisible characters show
        raise UsageError(message) from None


def normalize_keys(document: Settings, valid_keys: Collection[str], hint: str = "") -> Settings:
    """Keys may differ from `valid_keys` by case, hyphens and surrounding spaces."""
    fields: Settings = {}
    for raw_key, value in document.items():
        key = raw_key.strip().lower().replace("-", "_")
        if key not in valid_keys:
            raise make_unknown_name_error("key", raw_key, valid_keys, hint)
        if key in fields:
            raise UsageError(f"{key} is given twice. Keep one.")
        fields[key] = value
    return fields
