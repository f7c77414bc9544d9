"""Regenerate the tables of results.md from the per-run summaries in data/.

Given study directories, it first records their finished runs there.
"""

import argparse
import csv
import itertools
import re
from pathlib import Path

from outrider.loggers.csv_file import format_csv
from outrider.results.comparison import Comparison

PAGE_PATH = Path(__file__).with_name("results.md")
DATA_DIRECTORY = Path(__file__).with_name("data")
RUN_FIELDS = ("env", "agent", "seed", "steps", "policy_steps", "mean_return")
# The marker names a file in data/, and precedes its table.
TABLE_PATTERN = re.compile(r"^(<!-- generated from data/(\S+) -->\n\n)(?:\|.*\n)*", re.MULTILINE)

type Row = dict[str, str]


def read_rows(path: Path) -> list[Row]:
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def record_study(study_directory: Path, commit: str) -> None:
    """A run replaces any recorded one with the same environment, agent and seed."""
    comparison = Comparison.read(study_directory)
    path = DATA_DIRECTORY / f"{comparison.study.title or study_directory.name}.csv"
    rows = read_rows(path) if path.exists() else []
    rows += [
        {name: str(getattr(run, name)) for name in RUN_FIELDS} | {"commit": commit}
        for run in comparison.runs
        if run.status == "finished"
    ]
    latest = {(row["env"], row["agent"], int(row["seed"])): row for row in rows}
    DATA_DIRECTORY.mkdir(exist_ok=True)
    path.write_bytes(format_csv([*RUN_FIELDS, "commit"], map(latest.get, sorted(latest))))


def format_table(rows: list[Row]) -> str:
    lines = [
        "| Task | Agent | Thousands of steps | Seeds | Score of each | Policy taken at | Commit |",
        "|---|---|--:|---|---|---|---|",
    ]
    for (env, agent), group in itertools.groupby(rows, lambda row: (row["env"], row["agent"])):
        runs = list(group)
        columns = [
            dict.fromkeys(format_thousands(run["steps"]) for run in runs),
            [run["seed"] for run in runs],
            [f"{float(run['mean_return']):.4g}" for run in runs],
            [format_thousands(run["policy_steps"]) for run in runs],
            dict.fromkeys(run["commit"] for run in runs),
        ]
        lines.append(f"| {env} | {agent} | {' | '.join(map(', '.join, columns))} |")
    return "\n".join(lines) + "\n"


def format_thousands(count: str) -> str:
    return f"{int(count) / 1_000:.0f}"


def generate_page() -> str:
    return TABLE_PATTERN.sub(
        lambda match: match[1] + format_table(read_rows(DATA_DIRECTORY / match[2])),
        PAGE_PATH.read_text(encoding="utf-8"),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", type=Path, metavar="DIR")
    parser.add_argument("--commit", help="the commit that trained them")
    options = parser.parse_args()
    if options.studies and not options.commit:
        parser.error("recording a study requires --commit")
    for study_directory in options.studies:
        record_study(study_directory, options.commit)
    PAGE_PATH.write_text(generate_page(), encoding="utf-8")
