"""The logger interface."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from outrider.config import Settings

type MetricsRow = dict[str, float]
"""A metric that has no value yet, such as the return before any episode has ended, is absent."""


def get_latest_metrics(rows: Sequence[MetricsRow]) -> MetricsRow:
    return {name: value for row in rows for name, value in row.items()}


@dataclass(frozen=True)
class Progress:
    """The argument of a callback, after each chunk of training."""

    steps: int
    total_steps: int
    seconds: float
    metrics: MetricsRow  # the latest value of each


@dataclass(frozen=True)
class RunDescription:
    name: str
    settings: Settings  # resolved, with `env`, `agent` and `steps`
    directory: Path | None


class Logger:
    """Ignores everything. A subclass overrides the methods that it needs."""

    def open(self, run: RunDescription) -> None:
        """Called first, when a run starts or resumes."""

    def close(self, is_finished: bool) -> None:
        """Called last. `is_finished` is false after an error or a signal."""

    def reset(self, columns: Sequence[str], history: Sequence[MetricsRow]) -> None:
        """Replace all rows by `history`. A killed run may have logged some after its checkpoint."""

    def log_row(self, row: MetricsRow) -> None:
        """Called every `log_every` steps, and after each evaluation."""

    def log_progress(self, progress: Progress) -> None:
        """Called after each chunk of training."""


@contextlib.contextmanager
def open_loggers(loggers: Sequence[Logger], run: RunDescription) -> Iterator[None]:
    is_finished = False
    with contextlib.ExitStack() as stack:
        for logger in loggers:
            logger.open(run)
            stack.callback(lambda logger=logger: logger.close(is_finished))  # type: ignore[misc]
        yield
        is_finished = True
