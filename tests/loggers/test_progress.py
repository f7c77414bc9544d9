"""The progress display in a log and in a notebook, and that of a comparison's runs."""

import re
from types import SimpleNamespace

from support.runs import train_small_run

from outrider.experiments.progress import StudyProgress
from outrider.loggers.csv_file import CSVLogger


def test_line_has_the_rate_the_time_left_and_the_latest_evaluation(monkeypatch, capsys):
    monkeypatch.setattr("outrider.loggers.progress._LOG_PERIOD_SECONDS", 0)
    train_small_run(progress=True)
    pattern = r"ddqn on grid: 200/300, [\d,]+ steps/s, \d\d:\d\d left, evaluation \S+, training"
    assert re.search(pattern, capsys.readouterr().err)
    train_small_run()
    assert capsys.readouterr().err == ""


def test_notebook_shows_progress_by_default_in_one_output(monkeypatch):
    outputs = []

    def display(data, raw, display_id):
        outputs.append(data)
        return SimpleNamespace(update=lambda new_data, raw: data.update(new_data))

    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setattr("IPython.display.display", display)
    train_small_run()
    (output,) = outputs
    assert re.match(r"ddqn on grid: 300/300, .*evaluation", output["text/plain"])


def test_comparison_lists_the_runs_whose_metrics_have_changed(tmp_path):
    condition, updates = SimpleNamespace(agent="a", env="e", steps=1_000), []
    pending = {tmp_path / f"seed-{seed}": (condition, seed) for seed in range(3)}
    CSVLogger(tmp_path / "seed-2").reset([], [{"steps": 50, "seconds": 1}])  # an earlier attempt
    monitor = StudyProgress(pending, lambda *arguments: updates.append(arguments))
    rows = [{"steps": 100, "seconds": 1, "eval_return": 0.5}, {"steps": 400, "seconds": 4}]
    CSVLogger(tmp_path / "seed-1").reset([], rows)
    monitor.end_run(tmp_path / "seed-0", has_failed=True)
    line = "a on e, seed 1: 400/1,000, 100 steps/s, 00:06 left, evaluation 0.5"
    assert updates == [(1_400, "1 of 3 runs ended, 1 failed", [line])]
