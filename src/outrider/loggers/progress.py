"""The progress display: a bar in a terminal, lines in a log, or one output in a notebook."""

import contextlib
import datetime
import importlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import rich.console
import rich.live
import rich.progress
import rich.table
import rich.text

from outrider.loggers.base import Logger, MetricsRow, Progress

_LOG_PERIOD_SECONDS, _NOTEBOOK_PERIOD_SECONDS = 10, 0.5
_METRIC_FORMATS = {
    "eval_return": "evaluation {:.4g}",
    "eval_success_rate": "success {:.0%}",
    "train_return": "training {:.4g}",
}


class ProgressUpdater(Protocol):
    def __call__(self, completed: int, status: str, details: Sequence[str] = ()) -> None:
        """Each of `details` is a further line."""


def format_metrics(latest: MetricsRow) -> str:
    texts = [text.format(latest[name]) for name, text in _METRIC_FORMATS.items() if name in latest]
    return ", ".join(texts) or "no episodes yet"


def format_rate(rate: float | None, remaining: float, unit: str) -> list[str]:
    """The rate, if it has a `unit`, and the time left."""
    if not rate:
        return []
    time_left = str(datetime.timedelta(seconds=round(remaining / rate))).removeprefix("0:")
    return [f"{rate:,.0f} {unit}/s"] * bool(unit) + [f"{time_left} left"] * (remaining > 0)


@contextlib.contextmanager
def open_progress_bar(
    title: str, total: int, *, is_visible: bool | None, unit: str = ""
) -> Iterator[ProgressUpdater]:
    """With `is_visible=None`, it is shown only in a notebook."""
    console = rich.console.Console(stderr=True, markup=False, highlight=False)
    if not (console.is_jupyter if is_visible is None else is_visible):
        yield lambda completed, status, details=(): None
        return
    bar = rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(20),
        # In a narrow terminal, only the bar shrinks.
        rich.progress.MofNCompleteColumn(table_column=rich.table.Column(no_wrap=True)),
        console=console,
    )
    task_id, lines = bar.add_task(title, total=total), ["starting"]
    show_text: Callable[[str], None] | None = None
    shown_at, period = time.monotonic(), float(_LOG_PERIOD_SECONDS)

    def format_text() -> str:
        return f"{title}: {bar.tasks[0].completed:,.0f}/{total:,}, " + "\n  ".join(lines)

    def render_bar() -> rich.console.RenderableType:
        return rich.console.Group(bar, *(rich.text.Text(f"  {line}") for line in lines))

    def update_progress(completed: int, status: str, details: Sequence[str] = ()) -> None:
        nonlocal lines, shown_at
        bar.update(task_id, completed=(completed := min(completed, total)))
        texts = [*format_rate(bar.tasks[0].speed, total - completed, unit), status]
        lines = [", ".join(texts), *details]
        if show_text and time.monotonic() - shown_at > period:
            shown_at = time.monotonic()
            show_text(format_text())

    with contextlib.ExitStack() as stack:
        if console.is_jupyter:  # rich's live display would need ipywidgets there
            show_text, period = _open_notebook_output(format_text()), _NOTEBOOK_PERIOD_SECONDS
            stack.callback(lambda: show_text and show_text(format_text()))
        elif console.is_terminal:
            live = rich.live.Live(console=console, redirect_stdout=False, get_renderable=render_bar)
            stack.enter_context(live)
        else:
            show_text = lambda text: console.print(text, soft_wrap=True)  # noqa: E731
        yield update_progress


def _open_notebook_output(initial_text: str) -> Callable[[str], None]:
    display = importlib.import_module("IPython.display").display
    handle = display({"text/plain": initial_text}, raw=True, display_id=True)
    return lambda text: handle.update({"text/plain": text}, raw=True)


class ProgressLogger(Logger):
    def __init__(self, update_progress: ProgressUpdater) -> None:
        self._update_progress = update_progress

    def log_progress(self, progress: Progress) -> None:
        self._update_progress(progress.steps, format_metrics(progress.metrics))
