"""Reading and validation of a map file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from outrider.config import Config, Settings, get_declared_specs, setting
from outrider.errors import UsageError
from outrider.storage.toml_files import normalize_keys, parse_toml, read_toml_text

MAX_SIDE = 256
_MAX_ABS_REWARD = 1e30
START, FLOOR, WALL = "S", ".", "#"


@dataclass(frozen=True, kw_only=True)
class Map(Config):
    rows: tuple[str, ...]
    exits: tuple[tuple[str, float], ...]  # letter and reward
    moves: int = setting(8, "4, or 8 with diagonals")
    max_steps: int = setting(100, "the time limit", minimum=1, maximum=1_000_000)
    observation: Literal["coordinates", "one-hot"] = setting(
        "coordinates", "the observation's encoding"
    )


def read_map_text(path: Path) -> str:
    return read_toml_text(path, "map")


def parse_map(text: str, name: str) -> Map:
    document = parse_toml(text, "map", name)
    try:
        return _parse_document(document)
    except UsageError as error:
        raise UsageError(f"In the map {name}: {error}") from None


def _parse_document(document: Settings) -> Map:
    fields = normalize_keys(document, ["layout", "exits", *get_declared_specs(Map)])
    exits = _parse_exits(fields.pop("exits", None))
    parsed_map = Map(
        rows=_parse_rows(fields.pop("layout", None), exits), exits=tuple(exits.items()), **fields
    )
    if parsed_map.moves not in (4, 8):
        raise UsageError(f"moves must be 4 or 8, not {parsed_map.moves}.")
    return parsed_map


def _parse_exits(table: object) -> dict[str, float]:
    if not isinstance(table, dict) or not table:
        raise UsageError("exits must map each exit's letter to a reward, as in exits = { G = 10 }.")
    for letter, reward in table.items():
        if len(letter) != 1 or letter in START + FLOOR + WALL or letter.isspace():
            raise UsageError(f"An exit's name must be one letter other than S, not {letter!r}.")
        if type(reward) not in (int, float) or not abs(reward) <= _MAX_ABS_REWARD:
            raise UsageError(
                f"The reward of exit {letter} must be a number within ±{_MAX_ABS_REWARD:g}, "
                f"not {reward!r}."
            )
    return {letter: float(reward) for letter, reward in table.items()}


def _parse_rows(layout: object, exits: dict[str, float]) -> tuple[str, ...]:
    if not isinstance(layout, str) or not layout.strip():
        raise UsageError("layout must contain the rows of the map, between triple quotes.")
    if "s" not in exits:
        layout = layout.replace("s", START)
    rows = tuple(row.strip() for row in layout.splitlines() if row.strip())
    if max(len(rows), *map(len, rows)) > MAX_SIDE:
        size = f"{max(map(len, rows))} x {len(rows)}"
        raise UsageError(f"The layout is {size} cells, and the limit is {MAX_SIDE} x {MAX_SIDE}.")
    for row_number, row in enumerate(rows, 1):
        for column, cell in enumerate(row, 1):
            if cell not in exits and cell not in START + FLOOR + WALL:
                raise UsageError(
                    f"Row {row_number}, column {column} of the layout has {cell!r}, which is not "
                    "declared. Use S, . or #, or add it to exits "
                    f"({', '.join(exits)}; case matters)."
                )
        if len(row) != len(rows[0]):
            raise UsageError(
                f"The layout is ragged: row {row_number} has {len(row)} cells, and row 1 has "
                f"{len(rows[0])}. Make every row equally long."
            )
    if (start_count := layout.count(START)) != 1:
        found = f"{start_count} starts" if start_count else "no start"
        raise UsageError(f"The layout has {found}. Mark exactly one cell with S.")
    return rows
