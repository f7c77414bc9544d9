"""Full disks and corrupt files raise a `FolderError`, and lose no saved data."""

import errno
import io
import itertools
import json
import os
import shutil
import sys
import tomllib

import numpy as np
import pytest
import safetensors.numpy
from support.runs import assert_same_run, read_files, train_small_run
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import outrider
from outrider.storage.atomic_io import lock_directory
from outrider.storage.migrations import FORMAT

RESUME_FILE_PATTERNS = [
    "run.json",
    "checkpoint/manifest.json",
    "checkpoint/state-*",
    "checkpoint/replay-*",
]


@pytest.fixture(scope="module")
def finished_directory(tmp_path_factory):
    return train_small_run(out=tmp_path_factory.mktemp("complete")).folder


@pytest.fixture
def run_directory(finished_directory, tmp_path):
    return shutil.copytree(finished_directory, tmp_path / "run")


def edit_json(path, modify):
    content = json.loads(path.read_text())
    modify(content)
    path.write_text(json.dumps(content))


def assert_rejected(run_directory, action, message, error=outrider.FolderError):
    files_before = read_files(run_directory)
    with pytest.raises(error, match=message):
        action(run_directory)
    assert read_files(run_directory) == files_before


def test_full_disk_at_any_write_leaves_run_resumable(finished_directory, tmp_path, monkeypatch):
    train_small_run(out=tmp_path / "uninterrupted", steps=450)
    for sync_limit in itertools.count():
        run_directory = shutil.copytree(finished_directory, tmp_path / str(sync_limit))
        sync_counter = itertools.count()

        def fsync(_, sync_counter=sync_counter, sync_limit=sync_limit):
            if next(sync_counter) >= sync_limit:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            try:
                outrider.resume(run_directory, steps=450)
                break
            except outrider.FolderError as error:
                message = str(error)
        assert "No space left on device" in message
        assert not list(run_directory.rglob("*.tmp"))
        outrider.load(run_directory)
        outrider.resume(run_directory, steps=450)
        assert_same_run(tmp_path / "uninterrupted", run_directory)
    # The record, both logs, the replay, the state, the manifest and the policy.
    assert sync_limit >= 8


def test_unwritable_log_stops_run_with_resume_command(run_directory):
    def block_metrics_file(progress):
        if progress.steps == 300:
            (run_directory / "metrics.csv").unlink()
            (run_directory / "metrics.csv").mkdir()

    with pytest.raises(outrider.FolderError, match=r"Cannot write .*metrics.csv.*outrider resume"):
        outrider.resume(run_directory, steps=500, callback=block_metrics_file)
    (run_directory / "metrics.csv").rmdir()
    assert outrider.resume(run_directory).steps == 500


@pytest.mark.parametrize("size_fraction", [0, 0.5, 0.99])
@pytest.mark.parametrize("pattern", [*RESUME_FILE_PATTERNS, "policy.safetensors"])
def test_truncated_file_is_named_in_error(run_directory, pattern, size_fraction):
    (path,) = run_directory.glob(pattern)
    os.truncate(path, int(path.stat().st_size * size_fraction))
    action = outrider.resume if pattern in RESUME_FILE_PATTERNS else outrider.load
    assert_rejected(run_directory, action, f"{path.name} is corrupt or truncated")


@pytest.mark.parametrize("pattern", RESUME_FILE_PATTERNS)
def test_missing_file_is_named_and_policy_is_not_overwritten(run_directory, pattern):
    (path,) = run_directory.glob(pattern)
    path.unlink()
    assert_rejected(run_directory, outrider.resume, path.name)


@pytest.mark.parametrize(
    ("name", "modify"),
    [
        ("run.json", lambda content: content.pop("spec")),
        ("run.json", lambda content: content["agent"].pop("settings")),
        ("checkpoint/manifest.json", lambda content: content.pop("insert_counts")),
        ("checkpoint/manifest.json", lambda content: content["metadata"].pop("history")),
    ],
)
def test_json_without_required_field_is_reported_corrupt(run_directory, name, modify):
    edit_json(run_directory / name, modify)
    assert_rejected(run_directory, outrider.resume, f"{name} is corrupt")


@pytest.mark.parametrize("fill", [b"\0", b"\xff"], ids=["zeros", "NaN"])
@pytest.mark.parametrize("pattern", [*RESUME_FILE_PATTERNS[2:], "policy.safetensors"])
def test_overwritten_bytes_fail_checksum(run_directory, pattern, fill):
    (path,) = run_directory.glob(pattern)
    content = bytearray(path.read_bytes())
    start = 8 + int.from_bytes(content[:8], "little") + 16
    content[start : start + 200] = fill * 200
    path.write_bytes(content)
    action = outrider.resume if pattern in RESUME_FILE_PATTERNS else outrider.load
    assert_rejected(run_directory, action, f"{path.name} is corrupt.*checksum")


def test_each_rename_is_synced_before_the_next(run_directory, monkeypatch):
    events, fsync, replace = [], os.fsync, os.replace

    def record_fsync(descriptor):
        events.append("sync directory" if os.path.isdir(descriptor) else "sync file")  # noqa: PTH112
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", record_fsync)
    monkeypatch.setattr(os, "replace", lambda *paths: events.append("rename") or replace(*paths))
    outrider.resume(run_directory, steps=310)
    assert events == ["sync file", "rename", "sync directory"] * events.count("rename") != []


def test_open_tensorboard_reader_follows_resumed_run(tmp_path):
    train_small_run(out=tmp_path, steps=250)
    reader = EventAccumulator(
        str(tmp_path / "tensorboard"), {"tensors": 0}, {"scalars": 0}
    ).Reload()
    assert [event.step for event in reader.Tensors("updates")] == [100, 200, 250]
    outrider.resume(tmp_path, steps=400)
    assert [event.step for event in reader.Reload().Tensors("updates")] == [100, 200, 300, 400]


def test_truncated_log_is_rebuilt_from_checkpoint(finished_directory, run_directory):
    os.truncate(run_directory / "metrics.csv", 150)
    outrider.resume(run_directory)
    assert_same_run(finished_directory, run_directory)


@pytest.mark.parametrize("pattern", [*RESUME_FILE_PATTERNS, "policy.safetensors"])
def test_newer_format_error_suggests_upgrade(run_directory, pattern):
    (path,) = run_directory.glob(pattern)
    newer_format = FORMAT + 1
    if path.suffix == ".json":
        edit_json(path, lambda content: content.update(format=newer_format))
    else:
        arrays = safetensors.numpy.load(path.read_bytes())
        safetensors.numpy.save_file(arrays, path, {"format": str(newer_format)})
    action = outrider.resume if pattern in RESUME_FILE_PATTERNS else outrider.load
    assert_rejected(run_directory, action, f"format {newer_format}, from a newer Outrider.*Upgrade")


def test_nonempty_directory_is_never_overwritten(run_directory, tmp_path):
    assert_rejected(
        run_directory,
        lambda out: train_small_run(out=out),
        "already contains a run.*outrider resume",
    )
    assert_rejected(tmp_path, lambda out: train_small_run(out=out), "not an empty directory")
    assert_rejected(
        run_directory, lambda out: train_small_run(out=out / "run.json"), "not an empty directory"
    )


def test_locked_directory_is_readable_but_not_writable(run_directory):
    with lock_directory(run_directory):
        assert_rejected(run_directory, outrider.resume, "Another process has locked")
        assert len(outrider.evaluate(run_directory, 2).returns) == 2


def test_run_directory_contains_only_text_arrays_and_logs(run_directory):
    for name, content in read_files(run_directory).items():
        if name.endswith(".json"):
            assert json.loads(content)["format"] == FORMAT
        elif name.endswith(".safetensors"):
            assert safetensors.numpy.load(content)
        elif name == "config.toml":
            assert tomllib.loads(content.decode())["env"] == "grid"
        else:
            assert name == "metrics.csv" or name.startswith("tensorboard/")
    versions = json.loads(read_files(run_directory)["run.json"])["versions"]
    assert {"jax", "outrider", "python"} <= versions.keys()


def test_pickled_policy_file_is_rejected(run_directory):
    pickled = io.BytesIO()
    np.save(pickled, np.array([{"weights": 1}], object))
    (run_directory / "policy.safetensors").write_bytes(pickled.getvalue())
    assert_rejected(run_directory, outrider.load, "corrupt")


def test_module_named_in_run_record_is_not_imported(run_directory, tmp_path, monkeypatch):
    (tmp_path / "named_by_run_record.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    env_fields = {"name": "named_by_run_record:Env-v0", "requires_user_code": False}
    edit_json(run_directory / "run.json", lambda content: content["env"].update(env_fields))
    outrider.load(run_directory)
    for action in (outrider.resume, outrider.evaluate, outrider.watch):
        assert_rejected(run_directory, action, "run directory. Pass it again", outrider.UsageError)
    assert "named_by_run_record" not in sys.modules
