"""The outputs of a run: its policy, its metrics and its videos."""

import gymnasium
import numpy as np
import pytest
from PIL import Image
from support.runs import FaultyEnv, read_files, read_metric_rows, train_small_run
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

import outrider
from outrider.training import policy_selection

FIRST_OBSERVATION = {"step_count": np.zeros(1, np.float32)}


def make_collapsing_env():
    """The reward inverts at step 600, which only the training instance reaches."""
    return FaultyEnv(lambda action: {"reward": 1.0 - action}, fault_step=600)


def test_best_policy_is_kept_after_late_collapse(tmp_path):
    run = train_small_run(make_collapsing_env, tmp_path, 2_000)
    assert run.metrics[-1]["eval_return"] == 0
    assert run.metrics[-1]["kept_return"] == 7
    assert run.policy_steps < 1_000
    assert run.evaluate().mean_return == outrider.evaluate(tmp_path, env=FaultyEnv).mean_return == 7


def test_keep_best_false_returns_last_policy():
    run = train_small_run(make_collapsing_env, steps=2_000, keep_best=False)
    assert (run.policy_steps, run.evaluate().mean_return) == (2_000, 0)


def test_loaded_policy_matches_run_and_needs_no_env(tmp_path):
    run, loaded_policy = train_small_run(FaultyEnv, tmp_path, 600), outrider.load(tmp_path)
    np.testing.assert_array_equal(
        loaded_policy.q_values(FIRST_OBSERVATION), run.policy.q_values(FIRST_OBSERVATION)
    )
    assert loaded_policy.act(FIRST_OBSERVATION) == 1
    with pytest.raises(outrider.UsageError, match=r"step_count.* has shape"):
        loaded_policy.act({"step_count": np.zeros(2)})
    with pytest.raises(outrider.UsageError, match="no policy 'explorer'"):
        outrider.load(tmp_path, policy="explorer")


def test_resume_rejects_missing_or_mismatched_env(tmp_path):
    train_small_run(FaultyEnv, tmp_path)
    with pytest.raises(outrider.UsageError, match="Pass it again"):
        outrider.resume(tmp_path)
    with pytest.raises(outrider.UsageError, match="does not match the run"):
        outrider.resume(tmp_path, env="grid")


def test_run_without_output_directory_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert train_small_run().folder is None
    assert not read_files(tmp_path)


@pytest.mark.parametrize("bool_type", [bool, np.bool_])
def test_callback_receives_each_chunk_and_can_stop_run(bool_type):
    def record_progress(progress):
        reports.append(progress)
        return bool_type(progress.steps >= 200)

    reports = []
    assert train_small_run(steps=1_000, callback=record_progress).steps == 200
    steps = [progress.steps for progress in reports]
    assert steps == sorted(set(steps))
    assert (reports[-1].total_steps, reports[-1].metrics["updates"]) == (1_000, 180)


def test_run_stops_at_target_return(tmp_path):
    run = train_small_run(FaultyEnv, tmp_path, 5_000, target_return=7)
    scores = [row["eval_return"] for row in run.metrics if "eval_return" in row]
    assert scores.index(7) == len(scores) - 1
    assert run.steps == run.policy_steps < 5_000
    assert run.is_solved(run.evaluate())
    with pytest.warns(UserWarning, match="reached its target_return"):
        assert outrider.resume(tmp_path, env=FaultyEnv).steps == run.steps


class EarlyRewardEnv(FaultyEnv):
    """An instance's first 10 episodes have return 7, and later episodes return 0."""

    def __init__(self):
        super().__init__(
            lambda action: {"reward": float(self.total_step_count <= 70)}, fault_step=0
        )


def test_high_returns_early_in_evaluation_do_not_stop_run(monkeypatch):
    monkeypatch.setattr(policy_selection, "_STEP_BUDGET", 35)
    truncated_run = train_small_run(EarlyRewardEnv, steps=200, eval_episodes=15)
    assert truncated_run.metrics[-1]["eval_return"] == 7
    full_run = train_small_run(EarlyRewardEnv, steps=400, eval_episodes=15, target_return=6)
    assert full_run.metrics[1]["eval_return"] == pytest.approx(70 / 12)
    assert full_run.steps == 400


def test_tensorboard_and_csv_contain_each_row_once_after_resume(tmp_path):
    train_small_run(out=tmp_path, steps=150)
    run = outrider.resume(tmp_path, steps=300)
    (path,) = (path for path in tmp_path.glob("tensorboard/*tfevents*") if path.stat().st_size)
    header, _session_start, *events = LegacyEventFileLoader(str(path)).Load()
    assert header.file_version == "brain.Event:2"
    assert [event.step for event in events] == [100, 200, 300]
    for event, csv_row, row in zip(events, read_metric_rows(tmp_path), run.metrics, strict=True):
        values = {value.tag: value.simple_value for value in event.summary.value}
        assert values | {"steps": event.step} == pytest.approx(row)
        assert float(csv_row["loss"]) == row["loss"]


@pytest.mark.parametrize("env", ["deep-sea-5", "CartPole-v1"])
def test_watch_renders_one_episode(tmp_path, env):
    train_small_run(env, tmp_path, steps=30, eval_every=0)
    path = outrider.watch(tmp_path, max_steps=8)
    with Image.open(path) as image:
        assert (path.name, image.format) == ("task.gif", "GIF")
        assert 2 <= image.n_frames <= 9
        assert min(image.size) >= 100
        assert len(image.convert("RGB").getcolors(2**16)) >= 3


def test_watch_rejects_env_without_rendering_and_non_gif_path(tmp_path):
    train_small_run(FaultyEnv, tmp_path)
    with pytest.raises(outrider.UsageError, match="renders no image"):
        outrider.watch(tmp_path, env=FaultyEnv)
    gymnasium.register("NoRender-v0", lambda: FaultyEnv())
    with pytest.raises(outrider.UsageError, match="must accept render_mode"):
        outrider.watch(tmp_path, env="NoRender-v0")
    with pytest.raises(outrider.UsageError, match=r"must end in \.gif"):
        outrider.watch(tmp_path, tmp_path / "policy.safetensors", env=FaultyEnv)


def test_evaluate_runs_full_episodes_despite_eval_max_steps():
    with pytest.warns(UserWarning, match="learns nothing"):
        run = outrider.train("MountainCar-v0", "ddqn", steps=20, hidden=(4,), eval_max_steps=50)
    assert run.metrics[-1]["eval_return"] == -50
    score = run.evaluate(episodes=2)
    assert min(score.lengths) > 110  # the threshold is -110, at -1 a step
    assert run.is_solved(score) is False
