"""The rows of `runs.csv` and `summary.csv`."""

import math
from dataclasses import asdict, dataclass, field, fields
from typing import Self

from outrider.inference.evaluation import meets_threshold
from outrider.loggers.base import MetricsRow
from outrider.results.statistics import Estimate, estimate_interquartile_mean, estimate_proportion
from outrider.results.study import Condition
from outrider.results.trial_result import Status, TrialResult


@dataclass(frozen=True)
class RunResult:
    """One run. The step of an event that never occurred is the full step budget."""

    env: str
    agent: str
    seed: int
    status: Status
    mean_return: float | None  # of the run's policy, on held-out episodes
    solved: bool | None  # None if the environment has no threshold
    last_return: float | None  # of the last weights, in the last evaluation during training
    last_solved: bool | None
    explorer_return: float | None
    mean_length: float | None
    mean_coverage: float | None  # None unless the environment measures it
    shortest_route: int | None
    rewarded: bool
    steps_to_first_reward: int
    steps_to_solve: int | None
    policy_steps: int | None
    steps: int | None
    seconds: float | None
    error: str | None
    cut_episodes: int  # how many of the episodes in `mean_return` never ended
    positive_return_fraction: float | None  # of those episodes
    success_rate: float | None  # None unless one of them reported `is_success`
    metrics: list[MetricsRow] = field(repr=False)

    @classmethod
    def from_trial(
        cls, condition: Condition, seed: int, trial: TrialResult, metrics: list[MetricsRow]
    ) -> Self:
        def is_solved(value: float | None) -> bool | None:
            if condition.solved_return is None:
                return None
            return value is not None and meets_threshold(value, condition.solved_return)

        # The user may have resumed the run beyond the study's step budget.
        metrics = [row for row in metrics if row["steps"] <= (trial.steps or math.inf)]
        eval_rows = [row for row in metrics if "eval_return" in row]
        last_return = trial.mean_return  # without evaluations, the policy has the last weights
        if eval_rows:
            last_return = eval_rows[-1]["eval_return"] if trial.status == "finished" else None
        solved = is_solved(None if trial.cut_episodes else trial.mean_return)
        steps_to_solve = None if solved is None else condition.steps
        if solved:
            solved_steps = (int(row["steps"]) for row in eval_rows if is_solved(row["eval_return"]))
            steps_to_solve = next(solved_steps, trial.policy_steps)
        trial_fields = asdict(trial)
        first_reward_step = trial_fields.pop("first_reward_step")
        return cls(
            env=condition.env,
            agent=condition.agent,
            seed=seed,
            solved=solved,
            last_return=last_return,
            last_solved=is_solved(last_return),
            shortest_route=condition.shortest_route,
            rewarded=first_reward_step is not None,
            steps_to_first_reward=first_reward_step or condition.steps,
            steps_to_solve=steps_to_solve,
            metrics=metrics,
            **trial_fields,
        )


@dataclass(frozen=True)
class Summary:
    """One condition. Each estimate except `share_solved` is an interquartile mean."""

    env: str
    agent: str
    runs: int  # that are not pending
    failed: int  # including diverged runs
    pending: int
    solved: int | None
    last_solved: int | None
    shortest_route: int | None
    share_solved: Estimate | None
    mean_return: Estimate | None
    explorer_return: Estimate | None
    mean_coverage: Estimate | None
    success_rate: Estimate | None
    steps_to_first_reward: Estimate | None
    steps_to_solve: Estimate | None
    route_length: Estimate | None  # of the runs that solved a map

    def flatten(self) -> dict[str, object]:
        """One column for each field, and two more for each estimate's interval."""
        row = dict(vars(self))
        for name in (x.name for x in fields(self) if "Estimate" in str(x.type)):
            columns = name, f"{name}_low", f"{name}_high"
            row |= zip(columns, row.pop(name) or (None, None, None), strict=True)
        return row

    @classmethod
    def from_runs(
        cls,
        condition: Condition,
        runs: list[RunResult],
        min_return: float | None,
        has_coverage: bool,
        has_success: bool = False,
    ) -> Self:
        def estimate_field(
            name: str, default: float | None = None, subset: list[RunResult] = runs
        ) -> Estimate | None:
            values = (default if (x := getattr(run, name)) is None else x for run in subset)
            return estimate_interquartile_mean([value for value in values if value is not None])

        has_threshold = condition.solved_return is not None
        has_explorer = any(run.explorer_return is not None for run in runs)
        solved_runs = [run for run in runs if run.solved]
        route_runs = solved_runs if condition.shortest_route else []
        solved_fraction = estimate_proportion(len(solved_runs), len(runs)) if runs else None
        return cls(
            env=condition.env,
            agent=condition.agent,
            runs=len(runs),
            failed=sum(run.status != "finished" for run in runs),
            pending=len(condition.seeds) - len(runs),
            solved=len(solved_runs) if has_threshold else None,
            last_solved=sum(bool(run.last_solved) for run in runs) if has_threshold else None,
            shortest_route=condition.shortest_route,
            share_solved=solved_fraction if has_threshold else None,
            mean_return=estimate_field("mean_return", min_return),
            explorer_return=estimate_field("explorer_return", min_return) if has_explorer else None,
            mean_coverage=estimate_field("mean_coverage", 0.0) if has_coverage else None,
            success_rate=estimate_field("success_rate", 0.0) if has_success else None,
            steps_to_first_reward=estimate_field("steps_to_first_reward"),
            steps_to_solve=estimate_field("steps_to_solve"),
            route_length=estimate_field("mean_length", subset=route_runs),
        )
