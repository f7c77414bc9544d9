"""Each agent's results, aggregated over all environments of a study."""

import math
from typing import NamedTuple

from outrider.results.statistics import Estimate, estimate_geometric_mean
from outrider.results.study import Study
from outrider.results.summary import RunResult

OVERALL_HEADING = (
    "Over all environments, in geometric means; an unsolved run counts at its full budget"
)


class OverallSummary(NamedTuple):
    agent: str
    solved_count: int
    run_count: int
    steps_to_solve: Estimate
    seconds_to_solve: Estimate | None  # None if a run failed before it logged a time


def summarize_agents(study: Study, runs: list[RunResult]) -> list[OverallSummary]:
    """Empty unless there are several environments with thresholds, and each agent ended on all."""
    is_full_grid = len(study.conditions) >= len(study.envs) * len(study.agents)
    is_scored = all(run.status != "pending" and run.steps_to_solve for run in runs)
    if len(study.envs) < 2 or not is_full_grid or not is_scored:
        return []
    return [_summarize_agent([run for run in runs if run.agent == agent]) for agent in study.agents]


def _summarize_agent(runs: list[RunResult]) -> OverallSummary:
    envs = dict.fromkeys(run.env for run in runs)
    groups = [[run for run in runs if run.env == env] for env in envs]
    steps = estimate_geometric_mean([[r.steps_to_solve or math.nan for r in g] for g in groups])
    seconds = None
    if all(run.metrics and _get_seconds_to_solve(run) for run in runs):
        seconds = estimate_geometric_mean([list(map(_get_seconds_to_solve, g)) for g in groups])
    solved_count = sum(bool(run.solved) for run in runs)
    return OverallSummary(runs[0].agent, solved_count, len(runs), steps, seconds)


def _get_seconds_to_solve(run: RunResult) -> float:
    """A run that ended before `steps_to_solve` is extrapolated at its own steps per second."""
    steps = run.steps_to_solve or math.nan
    row = next((row for row in run.metrics if row["steps"] >= steps), run.metrics[-1])
    return row["seconds"] * steps / row["steps"]
