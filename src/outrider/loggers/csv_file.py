"""A run's metrics as CSV."""

import csv
import io
import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from outrider.loggers.base import Logger, MetricsRow
from outrider.storage.atomic_io import translate_write_errors, write_atomically
from outrider.storage.serialization import translate_read_errors

METRICS_FILE = "metrics.csv"


class CSVLogger(Logger):
    def __init__(self, run_directory: Path) -> None:
        self._path = run_directory / METRICS_FILE
        self._columns: list[str] = []

    def reset(self, columns: Sequence[str], history: Sequence[MetricsRow]) -> None:
        # An earlier version, or an earlier bonus, may have logged other metrics.
        self._columns = list(dict.fromkeys(itertools.chain(columns, *history)))
        write_atomically(self._path, format_csv(self._columns, history))

    def log_row(self, row: MetricsRow) -> None:
        with translate_write_errors(self._path), self._path.open("ab") as file:
            file.write(format_csv(self._columns, [row], has_header=False))


def format_csv(
    columns: Sequence[str], rows: Iterable[Mapping[str, object]], *, has_header: bool = True
) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    if has_header:
        writer.writeheader()
    writer.writerows({name: _escape_formula(value) for name, value in row.items()} for row in rows)
    return text.getvalue().encode()


def read_metrics(run_directory: Path, max_rows: int = 0) -> list[MetricsRow]:
    """All rows, or the last `max_rows`."""
    path = run_directory / METRICS_FILE
    if not path.exists():
        return []
    with translate_read_errors(path):
        # A run that was killed may have left an incomplete last line.
        lines = path.read_text(encoding="utf-8-sig").rpartition("\n")[0].splitlines()
        lines = lines[:1] + lines[1:][-max_rows:]
        return [{k: float(v) for k, v in row.items() if v} for row in csv.DictReader(lines)]


def _escape_formula(value: object) -> object:
    """A spreadsheet would evaluate text that starts like a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
