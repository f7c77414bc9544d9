"""A comparison's progress, which is read from the metrics files of the runs that are training."""

import contextlib
import math
import time
from collections.abc import Mapping
from pathlib import Path

from outrider.errors import FolderError
from outrider.loggers.base import get_latest_metrics
from outrider.loggers.csv_file import METRICS_FILE, read_metrics
from outrider.loggers.progress import ProgressUpdater, format_metrics, format_rate
from outrider.results.study import Condition

_POLL_SECONDS = 1.0
_MAX_LISTED_RUNS = 8
_MAX_ROWS, _RATE_ROWS = 200, 10


class StudyProgress:
    """`pending` has the condition and seed of each run directory whose run has not ended."""

    def __init__(
        self, pending: Mapping[Path, tuple[Condition, int]], update_progress: ProgressUpdater
    ) -> None:
        self._pending, self._update_progress = dict(pending), update_progress
        self._initial_times = {directory: _get_modified_time(directory) for directory in pending}
        self._ended_count = self._failed_count = self._ended_steps = 0
        self._polled_at = -math.inf

    def end_run(self, directory: Path, has_failed: bool) -> None:
        self._ended_steps += self._pending.pop(directory)[0].steps
        self._ended_count += 1
        self._failed_count += has_failed
        if not self._pending:
            self._polled_at = -math.inf
        self.refresh()

    def refresh(self) -> None:
        if time.monotonic() - self._polled_at < _POLL_SECONDS:
            return
        step_count = self._ended_steps
        lines: list[str] = []
        for directory, (condition, seed) in self._pending.items():
            rows = []
            if _get_modified_time(directory) != self._initial_times[directory]:
                with contextlib.suppress(FolderError):  # the run itself reports it
                    rows = read_metrics(
                        directory, _MAX_ROWS if len(lines) < _MAX_LISTED_RUNS else 1
                    )
            if not rows:
                continue
            latest, earlier = get_latest_metrics(rows), rows[-_RATE_ROWS:][0]
            steps, seconds = int(latest["steps"]), latest["seconds"] - earlier["seconds"]
            rate = (steps - earlier["steps"]) / seconds if seconds > 0 else None
            step_count += min(steps, condition.steps)
            texts = [f"{steps:,}/{condition.steps:,}"]
            texts += [*format_rate(rate, condition.steps - steps, "steps"), format_metrics(latest)]
            lines.append(f"{condition.agent} on {condition.env}, seed {seed}: {', '.join(texts)}")
        status = f"{self._ended_count} of {len(self._initial_times)} runs ended"
        status += f", {self._failed_count} failed" * bool(self._failed_count)
        self._update_progress(step_count, status, lines[:_MAX_LISTED_RUNS])
        self._polled_at = time.monotonic()


def _get_modified_time(run_directory: Path) -> int | None:
    try:
        return (run_directory / METRICS_FILE).stat().st_mtime_ns
    except OSError:
        return None
