"""Environment faults, callback exceptions and divergence leave a valid checkpoint."""

import numpy as np
import pytest
from support.runs import (
    FaultyEnv,
    RandomWalkEnv,
    read_files,
    read_saved_state,
    read_saved_step_count,
    train_small_run,
)

import outrider


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda _: 1 / 0, r"step\(\) raised ZeroDivisionError.*test_training_faults.py"),
        (lambda _: {"reward": np.nan}, "reward is nan"),
        (lambda _: {"step_count": np.nan}, "step_count.* is nan"),
        (lambda _: {"step_count": [1, 2]}, "step_count.* has shape"),
    ],
)
def test_host_env_fault_saves_last_valid_state(tmp_path, fault, message):
    pattern = f"failed at step 130: .*{message}.*saved as of step 129"
    with pytest.raises(outrider.EnvironmentFaultError, match=pattern):
        train_small_run(lambda: FaultyEnv(fault, fault_step=130), tmp_path / "faulty")
    train_small_run(FaultyEnv, tmp_path / "valid", steps=129)
    np.testing.assert_equal(
        read_saved_state(tmp_path / "faulty"), read_saved_state(tmp_path / "valid")
    )
    assert outrider.resume(tmp_path / "faulty", env=FaultyEnv).steps == 300


@pytest.mark.parametrize(("field", "value"), [("reward", "nan"), ("observation", "inf")])
def test_compiled_env_fault_saves_last_valid_state(tmp_path, field, value):
    pattern = f"failed at step 31: {field}.* is {value}.*saved as of step 30"
    with pytest.raises(outrider.EnvironmentFaultError, match=pattern):
        train_small_run(RandomWalkEnv(field), tmp_path, eval_every=0)
    assert read_saved_step_count(tmp_path) == 30
    assert outrider.resume(tmp_path, env=RandomWalkEnv()).steps == 300
    assert all(np.isfinite(array).all() for array in read_saved_state(tmp_path).values())


def test_evaluation_fault_saves_checkpoint(tmp_path):
    def make_env():
        return FaultyEnv(lambda _: {"reward": np.inf}, fault_step=3) if has_started else FaultyEnv()

    has_started = []
    with pytest.raises(outrider.EnvironmentFaultError, match=r"evaluating, at step 3 .*reward"):
        train_small_run(make_env, tmp_path, callback=has_started.append)
    assert read_saved_step_count(tmp_path) == 200


def test_callback_exception_saves_checkpoint_and_propagates(tmp_path):
    with pytest.raises(ZeroDivisionError):
        train_small_run(out=tmp_path, callback=lambda progress: 1 / (progress.steps - 200))
    assert read_saved_step_count(tmp_path) == 200


def test_divergence_stops_run_and_preserves_last_checkpoint(tmp_path):
    train_small_run(out=tmp_path, steps=15, learning_rate=1e9, eval_every=0)
    policy = read_files(tmp_path)["policy.safetensors"]
    with pytest.raises(outrider.DivergedError, match=r"diverged by step 100.*learning_rate"):
        outrider.resume(tmp_path, steps=5_000)
    assert read_saved_step_count(tmp_path) == 15
    assert read_files(tmp_path)["policy.safetensors"] == policy
