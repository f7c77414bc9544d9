"""Statistics, tables and reports, from results that the tests write directly."""

import csv
import html
import re

import numpy as np
import pytest

import outrider
from outrider.loggers.csv_file import format_csv
from outrider.reporting.suite_figure import plot_suite_figures
from outrider.results.comparison import Comparison
from outrider.results.curves import compute_curve
from outrider.results.labels import format_directory_name
from outrider.results.overall import summarize_agents
from outrider.results.statistics import (
    estimate_geometric_mean,
    estimate_interquartile_mean,
    estimate_proportion,
)
from outrider.results.study import Condition, Study
from outrider.results.trial_result import TrialResult
from outrider.storage.atomic_io import write_atomically


def make_finished_result(mean_return, first_reward_step=None):
    return TrialResult("finished", None, mean_return, 12, None, first_reward_step, 200, 300, 1.0)


# Each run's result, and its evaluations at steps 100, 200 and 300.
RUNS = [
    (make_finished_result(10, first_reward_step=40), [0, 10, 2]),  # solved, then collapsed
    (make_finished_result(10, first_reward_step=60), [10]),  # stopped once solved
    (make_finished_result(4), [-2, 10, 4]),  # one outlier evaluation
    (TrialResult("diverged", "It <b>diverged</b>."), [10]),
    (None, []),
]


def write_study(directory, runs=RUNS, env="maze", agent="agent", solved_return=10):
    condition = Condition(env, agent, list(range(len(runs))), 300, solved_return, 9, {}, {}, {}, [])
    Study([condition]).merge_with_saved(directory).write(directory)
    for seed, (result, returns) in enumerate(runs):
        columns = ["steps", "seconds", "eval_return"]
        rows = [
            {"steps": 100 * n, "seconds": 1 + n, "eval_return": x} for n, x in enumerate(returns, 1)
        ]
        run_directory = condition.get_run_directory(directory, seed)
        write_atomically(run_directory / "metrics.csv", format_csv(columns, rows))
        if result:
            result.write(run_directory)
    return Comparison.read(directory)


def summarize_overall(comparison):
    return summarize_agents(comparison.study, comparison.runs)


def test_suite_figure_includes_failed_runs(tmp_path, monkeypatch):
    monkeypatch.setattr("outrider.reporting.plotting.render_figure", lambda figure, caption: figure)
    (panel,) = plot_suite_figures(write_study(tmp_path), tmp_path)["steps-to-solve.png"].axes
    solved, unsolved, _ = (list(line.get_xdata()) for line in panel.lines)
    assert (solved, unsolved, panel.texts[0].get_text()) == ([200, 100], [300], "2")


def test_interquartile_mean_ignores_outer_quartiles():
    values = [-1000, 1, 2, 3, 4, 5, 6, 1000]
    estimate = estimate_interquartile_mean(values)
    assert estimate.value == 3.5
    assert estimate.low < 3.5 < estimate.high
    assert estimate == estimate_interquartile_mean(values[::-1])


def test_interval_coverage_is_near_95_percent():
    samples = np.random.default_rng(0).normal(size=(200, 20))
    is_covered = [x.low <= 0 <= x.high for x in map(estimate_interquartile_mean, samples.tolist())]
    assert 0.89 <= np.mean(is_covered) <= 0.99


def test_few_seeds_give_no_zero_width_interval():
    assert estimate_interquartile_mean([3.0]) == (3.0, None, None)
    assert estimate_proportion(20, 20) == pytest.approx((1, 20 / (20 + 1.96**2), 1), abs=1e-4)
    assert estimate_proportion(0, 20) == pytest.approx((0, 0, 1.96**2 / (20 + 1.96**2)), abs=1e-4)


def test_unsolved_and_failed_runs_count_at_full_budget(tmp_path):
    runs = write_study(tmp_path).runs[:4]
    assert [run.solved for run in runs] == [True, True, False, False]
    assert [run.last_solved for run in runs] == [False, True, False, False]
    assert [run.steps_to_solve for run in runs] == [200, 100, 300, 300]
    assert [run.steps_to_first_reward for run in runs] == [40, 60, 300, 300]


def test_summary_counts_every_ended_run(tmp_path):
    comparison = write_study(tmp_path)
    (summary,) = comparison.summaries
    assert (summary.runs, summary.solved, summary.failed, summary.pending) == (4, 2, 1, 1)
    assert summary.mean_return.value == 7  # of -2, 4, 10 and 10
    assert summary.steps_to_solve.value == 250
    assert comparison.failures == ["agent on maze, seed 3: It <b>diverged</b>."]
    assert re.search(r"agent +2/4 \[15%, 85%\] +1/4 +7 \[", comparison.table())


def test_overall_summary_counts_unsolved_run_at_budget_in_steps_and_seconds(tmp_path):
    # Solved at step 200, after 3 seconds.
    assert summarize_overall(write_study(tmp_path, RUNS[:1])) == []
    comparison = write_study(tmp_path, RUNS[3:4], env="cave")  # diverged at 100 of 300, after 2
    ((_, solved, runs, steps, seconds),) = summarize_overall(comparison)
    assert (solved, runs, steps.value**2, seconds.value**2) == pytest.approx((1, 2, 60_000, 18))
    assert re.search(r"agent +1/2 +245 +4.24", comparison.table())
    assert "<td>4.24</td>" in outrider.report(tmp_path).read_text(encoding="utf-8")
    assert summarize_overall(write_study(tmp_path, RUNS[:1], agent="only in the maze")) == []


def test_geometric_mean_weights_envs_equally_and_resamples_only_seeds():
    assert estimate_geometric_mean([[1, 1], [100] * 6]) == pytest.approx((10, 10, 10))
    assert estimate_geometric_mean([[1, 100], [10, 10]]) == pytest.approx((10, 10**0.5, 1_000**0.5))


def test_env_without_threshold_has_no_solved_columns(tmp_path):
    comparison = write_study(tmp_path, solved_return=None)
    assert comparison.summaries[0].share_solved is None
    assert "solve" not in comparison.table()


def test_curve_forward_fills_stopped_run_and_imputes_failed_run(tmp_path):
    comparison = write_study(tmp_path)
    curve = compute_curve(comparison, comparison.study.conditions[0], "eval_return")
    assert curve.steps.tolist() == [100, 200, 300]
    assert curve.value.tolist() == [5, 10, 3]  # the last: of 2, 10, 4 and the minimum, -2


def test_rows_beyond_budget_are_ignored(tmp_path):
    (run,) = write_study(tmp_path, [(make_finished_result(4), [0, 4, 4, 10])]).runs
    assert (run.last_return, len(run.metrics)) == (4, 3)


def test_labels_are_escaped_in_html_figures_and_csv(tmp_path):
    env, agent = "=1+1 <script>alert(1)</script>", r"_$\nonsense{$ ../../up"
    write_study(tmp_path, env=env, agent=agent)
    page = outrider.report(tmp_path).read_text(encoding="utf-8")
    assert "<script" not in page
    assert "<b>" not in page
    assert env in html.unescape(page)
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}
    for name, row_count in {"runs": 5, "curves": 8, "summary": 1}.items():
        with (tmp_path / f"{name}.csv").open(encoding="utf-8") as file:
            assert [row["env"] for row in csv.DictReader(file)] == [f"'{env}"] * row_count


def test_study_without_results_has_report(tmp_path):
    write_study(tmp_path, [(TrialResult("failed", "No disk."), []), (None, [])])
    page = outrider.report(tmp_path).read_text(encoding="utf-8")
    assert "1 of 2 runs have ended" in page
    assert "No disk." in page


def test_labels_with_same_sanitized_name_get_distinct_directories():
    labels = ["a/b", "a:b", "a_b", "..", ".", "-x", "é" * 300]
    names = [format_directory_name(label) for label in labels]
    assert len(set(names)) == len(labels)
    assert all(re.fullmatch(r"\w[\w-]{0,80}", name, re.ASCII) for name in names)
