"""Learning curves: one metric over the training steps, aggregated across seeds."""

from typing import NamedTuple

import numpy as np

from outrider.results.comparison import Comparison
from outrider.results.statistics import compute_interquartile_band
from outrider.results.study import Condition
from outrider.results.summary import RunResult

_MAX_POINTS = 100


class Curve(NamedTuple):
    steps: np.ndarray
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def compute_curve(comparison: Comparison, condition: Condition, metric: str) -> Curve | None:
    """The interquartile mean with its interval, from the step at which every run has a value.

    A run's values are forward-filled between rows, and after an early stop. A failed run continues
    at the minimum return in a curve of returns, and at 0 in a curve of coverage.
    """
    runs = comparison.get_ended_runs(condition)
    logged_steps = {row["steps"] for run in runs for row in run.metrics if metric in row}
    if not logged_steps:
        return None
    steps = np.unique(np.minimum([*logged_steps, condition.steps], condition.steps))
    if len(steps) > _MAX_POINTS:
        steps = np.unique(np.linspace(steps[0], condition.steps, _MAX_POINTS).round())
    failure_value = comparison.get_min_return(condition.env) if metric.endswith("_return") else None
    failure_value = 0.0 if metric == "eval_coverage" else failure_value
    samples = np.array([_forward_fill(run, metric, steps, failure_value) for run in runs])
    samples = samples[np.isfinite(samples).any(axis=1)]
    is_complete = np.isfinite(samples).all(axis=0)
    return Curve(steps[is_complete], *compute_interquartile_band(samples[:, is_complete]))


def _forward_fill(
    run: RunResult, metric: str, steps: np.ndarray, failure_value: float | None
) -> np.ndarray:
    rows = [row for row in run.metrics if metric in row]
    # With num_envs > 1, the last row can exceed the step budget by a few steps.
    row_steps = np.minimum([row["steps"] for row in rows], steps[-1])
    values = np.array([np.nan, *(row[metric] for row in rows)])
    filled = values[np.searchsorted(row_steps, steps, side="right")]
    if run.status != "finished" and failure_value is not None:
        filled[steps > row_steps.max(initial=0)] = failure_value
    return filled
