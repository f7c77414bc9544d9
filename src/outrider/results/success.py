"""Success rates on MiniGrid, where only a successful episode has a positive return."""

from outrider.results.study import Condition, Study
from outrider.results.summary import RunResult
from outrider.results.tables import Table

MINIGRID_STUDIES = ("minigrid", "minigrid-held-out", "minigrid-ablation")
MIN_SUCCESS_RATE = 0.9
SUCCESS_HEADING = (
    "For each seed: the policy's success rate on held-out episodes, and the steps of its run. "
    f"Solved: at least {MIN_SUCCESS_RATE:.0%}."
)


def sort_by_budget(study: Study) -> list[Condition]:
    """The environments' order does not depend on which were added to the study first."""
    return sorted(study.conditions, key=lambda condition: (condition.steps, condition.env.lower()))


def select_solved_runs(runs: list[RunResult]) -> list[RunResult]:
    return [run for run in runs if (run.positive_return_fraction or 0) >= MIN_SUCCESS_RATE]


def tabulate_successes(study: Study, runs: list[RunResult]) -> Table:
    seeds = sorted({run.seed for run in runs})
    rows = [["task", "agent", "budget", "solved", *(f"seed {seed}" for seed in seeds)]]
    for condition in sort_by_budget(study):
        labels = condition.env, condition.agent
        runs_by_seed = {run.seed: run for run in runs if (run.env, run.agent) == labels}
        ended_runs = [run for run in runs_by_seed.values() if run.status != "pending"]
        solved = f"{len(select_solved_runs(ended_runs))}/{len(ended_runs)}"
        cells = [_format_run(runs_by_seed[seed]) if seed in runs_by_seed else "-" for seed in seeds]
        rows.append([*labels, _format_steps(condition.steps), solved, *cells])
    return rows


def _format_run(run: RunResult) -> str:
    if run.positive_return_fraction is None or run.steps is None:
        return run.status
    return f"{run.positive_return_fraction:.0%} at {_format_steps(run.steps)}"


def _format_steps(steps: int) -> str:
    return f"{steps / 1_000:,.0f}k" if steps >= 10_000 else f"{steps:,}"
