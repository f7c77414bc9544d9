"""Summaries as tables of text, for both the terminal and the HTML report."""

from collections.abc import Callable, Sequence

from rich.cells import cell_len

from outrider.results.overall import OverallSummary
from outrider.results.statistics import Estimate
from outrider.results.summary import Summary

type Table = list[list[str]]
"""Rows of cells. The first row is the header."""


def format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value + 0.0:.3g}"


def _format_estimate(estimate: Estimate | None) -> str:
    if estimate is None:
        return ""
    value, low, high = estimate
    if low is None or high is None:
        return format_number(value)
    return f"{format_number(value)} [{format_number(low)}, {format_number(high)}]"


def _format_solved(summary: Summary) -> str:
    if (fraction := summary.share_solved) is None:
        return ""
    return f"{summary.solved}/{summary.runs} [{fraction.low:.0%}, {fraction.high:.0%}]"


_COLUMNS: dict[str, Callable[[Summary], str]] = {
    "agent": lambda s: s.agent,
    "runs": lambda s: "" if s.share_solved else str(s.runs),
    "solved": _format_solved,
    "at end": lambda s: f"{s.last_solved}/{s.runs}" if s.share_solved else "",
    "return": lambda s: _format_estimate(s.mean_return),
    "success": lambda s: _format_estimate(s.success_rate),
    "coverage": lambda s: _format_estimate(s.mean_coverage),
    "steps to reward": lambda s: _format_estimate(s.steps_to_first_reward),
    "steps to solve": lambda s: _format_estimate(s.steps_to_solve),
    "route": lambda s: format_number(s.route_length.value) if s.route_length else "",
    "explorer": lambda s: format_number(s.explorer_return.value) if s.explorer_return else "",
    "failed": lambda s: str(s.failed or ""),
    "pending": lambda s: str(s.pending or ""),
}


def tabulate_summaries(summaries: Sequence[Summary]) -> Table:
    """Empty columns are omitted."""
    columns = [[name, *map(format_cell, summaries)] for name, format_cell in _COLUMNS.items()]
    columns = [column for column in columns if any(column[1:])]
    return [[cell or "-" for cell in row] for row in zip(*columns, strict=True)]


def tabulate_overall(summaries: Sequence[OverallSummary]) -> Table:
    rows = [
        [agent, f"{solved}/{total}", _format_estimate(steps), _format_estimate(seconds) or "-"]
        for agent, solved, total, steps, seconds in summaries
    ]
    return [["agent", "solved", "steps to solve", "seconds to solve"], *rows]


def format_table(rows: Sequence[Sequence[str]], indent: str = "") -> str:
    """Left-aligned columns, measured in terminal cells."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    padded_rows = (
        (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        for row in rows
    )
    return "\n".join(indent + "  ".join(row).rstrip() for row in padded_rows)
