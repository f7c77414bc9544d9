"""The coverage metric, from the environment through to a study's files."""

import csv
import dataclasses
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import pytest
from gymnasium import spaces
from support.inspection import SMALL_SETTINGS

import outrider
from outrider import CompiledEnv, EnvironmentFaultError
from outrider.cli import commands
from outrider.envs.builtin.registry import make_builtin_env
from outrider.envs.registry import open_env
from outrider.inference.evaluation import Evaluation
from outrider.reporting.grid_run import GridRun
from outrider.results.comparison import Comparison
from outrider.results.trial_result import TrialResult


@dataclass(frozen=True)
class NoisyRewardEnv(CompiledEnv):
    """Ends after 1 to 8 steps, each of which adds 1/8 coverage and has reward 1 plus noise."""

    noise: float = 1.0

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(2)
    max_steps = 6

    def reset(self, key):
        return (jnp.int32(0), jax.random.randint(key, (), 1, 9)), 0

    def step(self, state, action, key):
        step_count, length = state[0] + 1, state[1]
        return (
            (step_count, length),
            0,
            1 + self.noise * jax.random.normal(key),
            step_count == length,
        )

    def coverage(self, state):
        return state[0] / 8

    def for_evaluation(self):
        return NoisyRewardEnv(noise=0)


def test_evaluation_uses_noiseless_variant_and_reads_coverage_at_episode_end():
    run = outrider.train(NoisyRewardEnv(), "ddqn", steps=200, **SMALL_SETTINGS)
    evaluation, row = run.evaluate(50), run.metrics[-1]
    assert set(evaluation.lengths) == {1, 2, 3, 4, 5, 6}
    assert evaluation.returns == evaluation.lengths
    assert evaluation.coverages == tuple(length / 8 for length in evaluation.lengths)
    assert row["eval_coverage"] == pytest.approx(row["eval_length"] / 8)
    assert row["train_return"] != pytest.approx(row["train_length"])


@pytest.mark.parametrize(
    ("method", "result", "message"),
    [
        ("coverage", jnp.zeros(2), r"coverage has shape \(2,\)"),
        ("for_evaluation", None, "must return a CompiledEnv"),
        ("for_evaluation", make_builtin_env("deep-sea-2", {}), "with the same spaces"),
    ],
)
def test_invalid_hook_result_is_rejected(method, result, message):
    with pytest.raises(EnvironmentFaultError, match=message):
        open_env(type("InvalidEnv", (NoisyRewardEnv,), {method: lambda *_: result}))


def test_coverage_only_breaks_ties_and_is_omitted_unless_measured():
    def make_evaluation(episode_return, coverages=None):
        return Evaluation((episode_return,), (1,), (episode_return,), coverages)

    assert (
        make_evaluation(0, (0.2,)).score
        < make_evaluation(0, (0.9,)).score
        < make_evaluation(1, (0.1,)).score
    )
    assert make_evaluation(0, (0.2,)).to_json()["mean_coverage"] == 0.2
    assert make_evaluation(0).mean_coverage is None
    assert not any("coverage" in name for name in make_evaluation(0).to_json())


def read_csv_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_study_reports_coverage_only_where_measured(tmp_path, capsys):
    envs = ["disco-maze-5", "noisy-tv"]
    study = outrider.compare(
        envs, "ddqn", seeds=2, steps=200, out=tmp_path, jobs=1, **SMALL_SETTINGS
    )
    assert not study.failures
    assert ["coverage" in block for block in study.table().split("\n\n")[:2]] == [True, False]
    coverages = [run.mean_coverage for run in study.runs]
    assert all(1 / 7 <= coverage <= 1 for coverage in coverages[:2])
    assert coverages[2:] == [None, None]
    assert [
        float(r["mean_coverage"]) for r in read_csv_rows(tmp_path / "runs.csv")[:2]
    ] == coverages[:2]
    summary = read_csv_rows(tmp_path / "summary.csv")[0]
    assert float(summary["mean_coverage"]) == pytest.approx(sum(coverages[:2]) / 2)
    assert "Coverage is the fraction" in (tmp_path / "report.html").read_text()

    maze_directory, tv_directory = (
        condition.get_run_directory(tmp_path, condition.seeds[0])
        for condition in study.study.conditions
    )
    assert "last coverage" in outrider.report(maze_directory).read_text()
    commands.run_evaluate({"folder": str(maze_directory), "episodes": 1})
    stdout = capsys.readouterr().out
    assert "over 1 held-out episode\n" in stdout
    assert "Mean coverage" in stdout
    grid_run = GridRun.open(tv_directory)
    assert grid_run.compute_route()[0] == grid_run.env.start_cell
    assert len(grid_run.read_visit_history().cells) == 200

    dataclasses.replace(
        TrialResult.read(maze_directory), status="failed", mean_coverage=None
    ).write(maze_directory)
    assert Comparison.read(tmp_path).summaries[0].mean_coverage.value == coverages[1] / 2
