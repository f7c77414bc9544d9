"""A run resumes after SIGINT, SIGTERM or SIGKILL."""

import os
import random
import signal
import time
from types import SimpleNamespace

import pytest
from support.runs import (
    RUN_OPTIONS,
    FaultyEnv,
    assert_same_run,
    read_checkpoint_number,
    read_saved_step_count,
    start_command,
    train_small_run,
    wait_until,
)

import outrider
from outrider.runtime import signals


def test_second_sigint_interrupts_unless_it_is_a_duplicate(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 5.0)
    monkeypatch.setattr(signals, "time", clock)
    with signals.defer_signals() as stop:
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        assert stop
        clock.monotonic = lambda: 6.0
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


def test_signal_during_evaluation_loses_no_metrics_row(tmp_path):
    def signal_once(_):
        if not sent_signals:
            sent_signals.append(signal.raise_signal(signal.SIGINT))
        return {}

    def make_env():
        return FaultyEnv(signal_once, fault_step=10) if has_started else FaultyEnv()

    has_started, sent_signals = [], []
    with pytest.raises(outrider.Interrupted, match=r"Stopped at step 200\..*env=\.\.\."):
        train_small_run(make_env, tmp_path, callback=has_started.append)
    run = outrider.resume(tmp_path, env=FaultyEnv)
    assert [(row["steps"], "eval_return" in row) for row in run.metrics] == [
        (100, False),
        (200, True),
        (300, True),
    ]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_saves_checkpoint_and_prints_resume_command(tmp_path, signal_number):
    directory = tmp_path / "a run"
    with start_command(
        "train", "grid", *RUN_OPTIONS, "--steps", 10**8, "--out", directory
    ) as process:
        try:
            log_path = directory / "metrics.csv"
            wait_until(lambda: log_path.exists() and log_path.read_text().count("\n") > 3, process)
            with pytest.raises(outrider.FolderError, match="Another process has locked"):
                outrider.resume(directory)
            process.send_signal(signal_number)
            stdout, stderr = process.communicate(timeout=300)
        finally:
            process.kill()
    steps = read_saved_step_count(directory)
    assert (process.returncode, stdout) == (128 + signal_number, "")
    assert stderr.endswith(f"as of step {steps:,}. To resume: outrider resume '{directory}'\n")
    assert "Traceback" not in stderr

    outrider.resume(directory, steps=steps + 150)
    train_small_run(out=tmp_path / "uninterrupted", steps=steps + 150)
    assert_same_run(tmp_path / "uninterrupted", directory)


def is_saving(directory):
    """Whether a file is partially written, or written and not yet in the manifest."""
    names = [path.name for path in (directory / "checkpoint").iterdir()]
    next_suffix = f"-{read_checkpoint_number(directory) + 1}.safetensors"
    return any(name.endswith((".tmp", next_suffix)) for name in names)


def suspend_if_saving(directory, process):
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    if is_saving(directory):
        return True
    process.send_signal(signal.SIGCONT)
    return False


def test_run_resumes_after_twenty_sigkills(tmp_path):
    directory, rng, interrupted_save_count = tmp_path / "killed", random.Random(0), 0
    train_small_run(out=directory, steps=50, checkpoint_seconds=0)
    for kill_index in range(20):
        # After two checkpoints, the process has removed the files that the last kill left.
        target_number = read_checkpoint_number(directory) + 2 + rng.randrange(8)
        with start_command("resume", directory, "--steps", 10**8) as process:
            try:
                wait_until(lambda n=target_number: read_checkpoint_number(directory) >= n, process)
                time.sleep(rng.uniform(0, 0.05))
                if kill_index % 2:
                    wait_until(lambda: suspend_if_saving(directory, process), process)
            finally:
                process.kill()
        assert process.returncode == -signal.SIGKILL
        interrupted_save_count += is_saving(directory)
        outrider.load(directory)
    assert interrupted_save_count >= 10

    steps = read_saved_step_count(directory) + 150
    outrider.resume(directory, steps=steps)
    train_small_run(out=tmp_path / "uninterrupted", steps=steps)
    assert_same_run(tmp_path / "uninterrupted", directory)
    assert not is_saving(directory)
