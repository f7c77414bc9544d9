"""A study's results as CSV files."""

from pathlib import Path

from outrider.loggers.csv_file import format_csv
from outrider.results.comparison import RECORD_KINDS, Comparison
from outrider.storage.atomic_io import write_atomically


def write_spreadsheets(comparison: Comparison, directory: Path) -> None:
    for kind in RECORD_KINDS:
        rows = comparison.list_records(kind)
        columns = dict.fromkeys(["env", "agent", *(column for row in rows for column in row)])
        write_atomically(directory / f"{kind}.csv", format_csv(list(columns), rows))
