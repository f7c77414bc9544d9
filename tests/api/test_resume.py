"""A resumed run is bit-identical to an uninterrupted one."""

import shutil

import jax
import numpy as np
import pytest
from support.runs import (
    FaultyEnv,
    RandomWalkEnv,
    assert_same_run,
    read_files,
    read_manifest,
    read_saved_replay,
    read_saved_state,
    train_small_run,
)

import outrider
from outrider.storage import checkpoint
from outrider.training.compiled_step import get_compiled_step

# Every stateful component: two learners, a bonus, priorities and several stochastic environments.
STATEFUL_SETTINGS = {"agent": "edqn", "prioritized": True, "n_step": 3, "num_envs": 3}


@pytest.mark.parametrize(
    "split_step", [10, 400, 333], ids=["before learning", "at a metrics row", "between rows"]
)
def test_n_steps_plus_n_resumed_steps_equal_2n_steps(tmp_path, split_step):
    train_small_run(out=tmp_path / "uninterrupted", steps=2 * split_step)
    train_small_run(out=tmp_path / "resumed", steps=split_step)
    assert outrider.resume(tmp_path / "resumed", steps=2 * split_step).steps == 2 * split_step
    assert_same_run(tmp_path / "uninterrupted", tmp_path / "resumed")


def test_repeated_resumes_preserve_prioritized_run_and_settings(tmp_path):
    train_small_run(RandomWalkEnv(), tmp_path / "uninterrupted", 900, **STATEFUL_SETTINGS)
    train_small_run(RandomWalkEnv(), tmp_path / "resumed", 50, **STATEFUL_SETTINGS)
    for total_steps in (200, 457, 458, 900):
        outrider.resume(tmp_path / "resumed", steps=total_steps, env=RandomWalkEnv())
    assert_same_run(tmp_path / "uninterrupted", tmp_path / "resumed")
    assert (
        read_files(tmp_path / "resumed")["run.json"]
        == read_files(tmp_path / "uninterrupted")["run.json"]
    )


def test_logging_and_evaluation_occur_when_vector_step_passes_period():
    run = train_small_run(
        RandomWalkEnv(), steps=600, **STATEFUL_SETTINGS, log_every=50, eval_every=70
    )
    multiples = {period: list(range(period, 601, period)) for period in (50, 70)}
    row_steps = sorted({-(-step // 3) * 3 for step in multiples[50] + multiples[70]})
    assert [row["steps"] for row in run.metrics] == row_steps
    eval_steps = [row["steps"] for row in run.metrics if "eval_return" in row]
    assert eval_steps == [-(-step // 3) * 3 for step in multiples[70]] + [600]
    assert [row["updates"] for row in run.metrics] == [step - 20 for step in row_steps]


def test_different_seeds_give_different_runs(tmp_path):
    for seed in (0, 1):
        train_small_run(out=tmp_path / str(seed), seed=seed)
    with pytest.raises(AssertionError):
        assert_same_run(tmp_path / "0", tmp_path / "1")


def test_gymnasium_resume_restores_state_and_truncates_open_episode(tmp_path):
    run = train_small_run(FaultyEnv, tmp_path, 7 * 20 + 3)
    state, replay = read_saved_state(tmp_path), read_saved_replay(tmp_path)

    outrider.resume(tmp_path, env=FaultyEnv)
    resumed_state = read_saved_state(tmp_path)
    for name in state.keys() - {"checksum"}:
        np.testing.assert_equal(resumed_state[name], state[name], name)
    items = unpack_items(run, replay)
    newest_index = int(state["state.replay.insert_count"][0]) - 1
    assert not items.step.last[newest_index]
    items.step.last[newest_index] = True  # a truncation, so its discount stays 1
    assert items.step.discount[newest_index] == 1
    np.testing.assert_equal(unpack_items(run, read_saved_replay(tmp_path)), items)

    resumed = outrider.resume(tmp_path, steps=200, env=FaultyEnv)
    assert unpack_items(run, read_saved_replay(tmp_path)).step.first[newest_index + 1]
    assert resumed.metrics[0] == run.metrics[0]
    assert resumed.metrics[-1]["updates"] == 200 - 20
    assert resumed.metrics[-1]["train_length"] == 7  # the truncated 3-step episode is excluded


def unpack_items(run, replay):
    packing = get_compiled_step(run.agent, run.record.spec, 1).step.replay_buffer.item_packing
    template = packing.make_zeros(1, np)
    (segment,) = replay.values()
    packed = jax.tree.map_with_path(
        lambda path, _: segment[jax.tree_util.keystr(path, simple=True, separator=".")], template
    )
    return jax.tree.map(np.array, jax.vmap(packing.unpack)(packed))


def test_checkpoint_writes_only_changed_segments(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_SEGMENT_BYTES", 600)
    directory = tmp_path / "resumed"
    train_small_run(out=directory, steps=400)
    before = read_manifest(directory)["segments"]
    outrider.resume(directory, steps=405)
    after = read_manifest(directory)["segments"]
    assert len(after) >= 5
    assert 1 <= sum(after[segment] != before[segment] for segment in after) <= 2
    assert len(list(directory.glob("checkpoint/replay-*"))) == len(after)

    outrider.resume(directory, steps=650)  # the ring buffer wraps around
    train_small_run(out=tmp_path / "uninterrupted", steps=650)
    assert_same_run(tmp_path / "uninterrupted", directory)


def test_total_below_current_step_count_is_rejected(tmp_path):
    train_small_run(out=tmp_path)
    before = read_files(tmp_path)
    with pytest.raises(outrider.UsageError, match=r"already taken 300 steps.*new total"):
        outrider.resume(tmp_path, steps=100)
    assert read_files(tmp_path) == before


def test_run_killed_before_first_checkpoint_restarts(tmp_path):
    train_small_run(out=tmp_path / "uninterrupted")
    (tmp_path / "killed").mkdir()
    shutil.copy(tmp_path / "uninterrupted/run.json", tmp_path / "killed")
    with pytest.raises(outrider.FolderError, match="outrider resume"):
        outrider.load(tmp_path / "killed")
    outrider.resume(tmp_path / "killed")
    assert_same_run(tmp_path / "uninterrupted", tmp_path / "killed")
