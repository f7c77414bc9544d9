"""A study's results: one for each run, and a summary for each condition."""

import importlib
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from outrider.errors import make_missing_extra_error, make_unknown_name_error
from outrider.inference.evaluation import ENDLESS_EPISODE_STEPS
from outrider.loggers.csv_file import read_metrics
from outrider.results.overall import OVERALL_HEADING, summarize_agents
from outrider.results.study import Condition, Study
from outrider.results.success import MINIGRID_STUDIES, SUCCESS_HEADING, tabulate_successes
from outrider.results.summary import RunResult, Summary
from outrider.results.tables import format_table, tabulate_overall, tabulate_summaries
from outrider.results.trial_result import TrialResult

RECORD_KINDS = ("runs", "curves", "summary")


@dataclass(frozen=True)
class Comparison:
    """All results in a study directory, which may be more than the last call requested."""

    folder: Path | None
    study: Study = field(repr=False)
    runs: list[RunResult] = field(repr=False)

    @classmethod
    def read(cls, directory: Path) -> Self:
        study, runs = Study.read(directory), []
        for condition in study.conditions:
            for seed in condition.seeds:
                run_directory = condition.get_run_directory(directory, seed)
                metrics, trial = read_metrics(run_directory), TrialResult.read(run_directory)
                runs.append(RunResult.from_trial(condition, seed, trial, metrics))
        return cls(directory, study, runs)

    @property
    def summaries(self) -> list[Summary]:
        return [summary for env in self.study.envs for summary in self.summarize_env(env)]

    @property
    def failures(self) -> list[str]:
        """One line for each run that failed or diverged."""
        return [
            f"{run.agent} on {run.env}, seed {run.seed}: {run.error}"
            for run in self.runs
            if run.status in ("failed", "diverged")
        ]

    def summarize_env(self, env: str) -> list[Summary]:
        shared = self.get_min_return(env), self.has_coverage(env), self.has_success(env)
        return [
            Summary.from_runs(condition, self.get_ended_runs(condition), *shared)
            for condition in self.study.get_conditions(env)
        ]

    def get_ended_runs(self, condition: Condition) -> list[RunResult]:
        return [
            run
            for run in self.runs
            if (run.env, run.agent) == (condition.env, condition.agent) and run.status != "pending"
        ]

    def get_min_return(self, env: str) -> float | None:
        """The lowest return of any policy on `env`, which is imputed to a run without a policy."""
        runs = [run for run in self.runs if run.env == env]
        returns = [run.mean_return for run in runs]
        returns += [row.get("eval_return") for run in runs for row in run.metrics]
        return min((x for x in returns if x is not None and math.isfinite(x)), default=None)

    def has_coverage(self, env: str) -> bool:
        return any(
            run.mean_coverage is not None or any("eval_coverage" in row for row in run.metrics)
            for run in self.runs
            if run.env == env
        )

    def has_success(self, env: str) -> bool:
        return any(
            run.success_rate is not None or any("eval_success_rate" in row for row in run.metrics)
            for run in self.runs
            if run.env == env
        )

    def list_records(self, kind: str) -> list[dict[str, object]]:
        """The rows of `runs.csv`, `curves.csv` or `summary.csv`."""
        if kind not in RECORD_KINDS:
            raise make_unknown_name_error("kind", str(kind), RECORD_KINDS)
        if kind == "curves":
            return [
                {"env": run.env, "agent": run.agent, "seed": run.seed, **row}
                | {"steps": int(row["steps"])}
                for run in self.runs
                for row in run.metrics
            ]
        measures = {"mean_coverage": self.has_coverage, "success_rate": self.has_success}
        omitted = ("metrics", *(k for k, x in measures.items() if not any(map(x, self.study.envs))))
        rows = map(vars, self.runs) if kind == "runs" else map(Summary.flatten, self.summaries)
        return [{k: x for k, x in row.items() if not k.startswith(omitted)} for row in rows]

    def to_dataframe(self, kind: str = "runs") -> Any:
        """A pandas DataFrame, whose `kind` is `runs`, `curves` or `summary`."""
        try:
            pandas = importlib.import_module("pandas")
        except ImportError as error:
            raise make_missing_extra_error("to_dataframe", "pandas") from error
        return pandas.DataFrame(self.list_records(kind))

    def _repr_html_(self) -> str:
        from outrider.reporting.notebook import render_comparison

        return render_comparison(self)

    def format_heading(self, env: str) -> str:
        condition = self.study.get_conditions(env)[0]
        clauses = [f"{condition.steps:,} steps"]
        if condition.solved_return is not None:
            clauses.append(f"solved at a return of {condition.solved_return:.6g}")
        if condition.shortest_route is not None:
            clauses.append(f"shortest route {condition.shortest_route}")
        if run_count := sum(run.cut_episodes > 0 for run in self.runs if run.env == env):
            clauses.append(
                f"{run_count} run(s) with episodes truncated at {ENDLESS_EPISODE_STEPS:,} steps"
            )
        return ", ".join(clauses)

    def table(self) -> str:
        """The summaries as plain text, one block for each environment; or MiniGrid's successes."""
        if self.study.title in MINIGRID_STUDIES:
            return f"{format_table(tabulate_successes(self.study, self.runs))}\n\n{SUCCESS_HEADING}"
        blocks = [
            f"{env}: {self.format_heading(env)}\n"
            + format_table(tabulate_summaries(self.summarize_env(env)))
            for env in self.study.envs
        ]
        blocks.append("Interquartile means over seeds, with 95% intervals.")
        if overall := summarize_agents(self.study, self.runs):
            blocks.append(f"{OVERALL_HEADING}\n{format_table(tabulate_overall(overall))}")
        return "\n\n".join(blocks)
