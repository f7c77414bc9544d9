"""Seeds that train as one batch, as on a GPU, give the same runs as when they train separately."""

import contextlib
import functools
import signal
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.runs import (
    RUN_SETTINGS,
    RandomWalkEnv,
    read_metric_rows,
    read_saved_replay,
    read_saved_state,
    read_saved_step_count,
    train_small_run,
)

import outrider
from outrider.agents.serialization import UserCode
from outrider.api.assembly import execute_seed_batch
from outrider.api.planning import open_new_run, open_saved_run
from outrider.experiments import comparison, planning
from outrider.experiments.trial import Trial, run_trials
from outrider.loggers.csv_file import CSVLogger
from outrider.training.config import RayConfig, make_config
from outrider.training.seed_batch import SeedBatch

SETTINGS = {name: value for name, value in RUN_SETTINGS.items() if name != "agent"}


def assert_runs_close(first, second):
    """Batched matrix products round differently, but the actions must be identical."""
    assert_close = functools.partial(assert_allclose, rtol=1e-3, atol=1e-4)
    np.testing.assert_equal(read_saved_replay(first), read_saved_replay(second))
    jax.tree.map(assert_close, read_saved_state(first), read_saved_state(second))
    for actual, expected in zip(read_metric_rows(first), read_metric_rows(second), strict=True):
        assert actual["steps"] == expected["steps"]
        assert_close(*([float(x or "nan") for x in row.values()] for row in (actual, expected)))


def open_seed(parent, seed, steps=300, env="grid", **settings):
    config = make_config("ddqn", steps, SETTINGS | settings | {"seed": seed})
    return open_new_run(env, None, config, parent / str(seed))


def reopen_seed(parent, seed, steps=300):
    code = UserCode(None, None, None)
    return open_saved_run(parent / str(seed), steps, None, None, None, code, RayConfig())


def train_batch(plan_contexts):
    with contextlib.ExitStack() as stack:
        return execute_seed_batch([stack.enter_context(context) for context in plan_contexts])


def test_seeds_that_start_and_stop_at_different_steps_match_single_runs(tmp_path):
    single, batched = tmp_path / "single", tmp_path / "batched"
    for seed, steps in enumerate((300, 130, 300)):
        train_small_run(out=single / str(seed), seed=seed, steps=steps)
    train_small_run(out=batched / "2", seed=2, steps=170)
    runs = train_batch([open_seed(batched, 0), open_seed(batched, 1, 130), reopen_seed(batched, 2)])
    assert [run.steps for run in runs] == [300, 130, 300]
    for seed in "012":
        assert_runs_close(single / seed, batched / seed)


def test_stop_signal_saves_every_seed_and_the_batch_resumes(tmp_path, monkeypatch):
    def signal_at_step_100(logger, row):
        if row["steps"] == 100:
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch, pytest.raises(outrider.Interrupted) as raised:
        patch.setattr(CSVLogger, "log_row", signal_at_step_100)
        train_batch(open_seed(tmp_path, seed, 30_000) for seed in range(3))
    assert raised.value.exit_status == 128 + signal.SIGTERM
    assert all(100 <= read_saved_step_count(tmp_path / seed) <= 200 for seed in "012")

    for seed, run in enumerate(train_batch(reopen_seed(tmp_path, seed) for seed in range(3))):
        single_run = train_small_run(out=tmp_path / f"single-{seed}", seed=seed)
        assert_runs_close(single_run.folder, run.folder)


@dataclass(frozen=True)
class RandomFaultEnv(RandomWalkEnv):
    """Each reward is NaN with probability 1/300, so the seed determines whether a run fails."""

    def step(self, state, action, key):
        state, observation, _, terminated = super().step(state, action, key)
        is_faulty = jax.random.bernoulli(jax.random.fold_in(key, 1), 1 / 300)
        return state, jnp.round(observation), jnp.where(is_faulty, jnp.nan, action), terminated


def test_env_fault_stops_only_its_own_seed(tmp_path):
    seeds, settings = range(6), {"env": RandomFaultEnv(), "eval_every": 0}
    results = train_batch(open_seed(tmp_path, seed, **settings) for seed in seeds)
    assert set(map(type, results)) == {outrider.Run, outrider.EnvironmentFaultError}
    for seed, result in zip(seeds, results, strict=True):
        single_directory = tmp_path / f"single-{seed}"
        try:
            single_run = train_small_run(out=single_directory, seed=seed, **settings)
        except outrider.EnvironmentFaultError as error:
            assert str(result) == str(error).replace(f"single-{seed}", str(seed))
        else:
            assert result.steps == single_run.steps == 300
        assert_runs_close(single_directory, tmp_path / str(seed))


def test_corrupt_checkpoint_fails_only_its_own_seed(tmp_path):
    train_small_run(out=tmp_path / "0", steps=100)
    (tmp_path / "0/checkpoint/manifest.json").write_text("{")
    plans = [reopen_seed(tmp_path, 0), *(open_seed(tmp_path, seed) for seed in (1, 2, 3))]
    error, *runs = train_batch(plans)
    assert isinstance(error, outrider.FolderError)
    assert [(run.record.run.seed, run.steps) for run in runs] == [(1, 300), (2, 300), (3, 300)]


def test_exception_in_batched_loop_fails_every_trial(tmp_path, monkeypatch):
    monkeypatch.setattr(SeedBatch, "_advance", lambda *_: 1 / 0)
    (spec,) = planning.plan_trials("grid", "ddqn", [0, 1], steps=300, **SETTINGS)
    results = run_trials(*(Trial(spec.serialize(), seed, tmp_path / str(seed)) for seed in (0, 1)))
    expected = ("failed", "ZeroDivisionError: division by zero")
    assert [(result.status, result.error) for result in results] == [expected] * 2


def test_comparison_batches_seeds_of_compiled_envs_only(tmp_path, monkeypatch):
    batch_sizes = []

    def run_in_this_process(function, groups, *_):
        for batch in (batch for group in groups for batch in group):
            batch_sizes.append(len(batch))
            yield batch, function(*batch)

    monkeypatch.setattr(comparison, "run_in_processes", run_in_this_process)
    monkeypatch.setattr(planning, "_BATCHING_BACKENDS", [jax.default_backend()])
    monkeypatch.setattr(planning, "_MAX_SEED_BATCH_SIZE", 3)
    study = outrider.compare("grid", "ddqn", seeds=range(6), steps=300, out=tmp_path, **SETTINGS)
    assert batch_sizes == [3, 3]
    assert [(run.seed, run.status) for run in study.runs] == [(s, "finished") for s in range(6)]
    single_run = train_small_run(out=tmp_path / "4", seed=4)
    assert_runs_close(tmp_path / "runs/grid/ddqn/seed-4", single_run.folder)
    (host_spec,) = planning.plan_trials("CartPole-v1", "ddqn", [0, 1], steps=300)
    assert host_spec.seed_batch_size == 1


@pytest.mark.parametrize(("run_count", "expected"), [(100, 100), (101, 25)])
def test_concurrent_batches_share_device_memory(run_count, expected, monkeypatch):
    monkeypatch.setattr(planning, "get_available_device_bytes", lambda: 600_000)
    monkeypatch.setattr(planning.loky, "cpu_count", lambda: 4)
    assert planning._compute_seed_batch_size(1_000, run_count) == expected
    assert planning._compute_seed_batch_size(1_000_000, run_count) == 1
