"""Custom loggers, and the real clients of Weights & Biases and MLflow in their local modes."""

import json

import pytest
from support.runs import train_small_run

import outrider


def test_wandb_receives_each_row_offline(tmp_path, monkeypatch):
    from wandb.proto.wandb_internal_pb2 import Record

    variables = {"MODE": "offline", "SILENT": "true", "ERROR_REPORTING": "false"}
    variables |= {f"{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "CACHE", "DATA")}
    for name, value in variables.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    run = train_small_run(out=tmp_path / "run", loggers=["wandb"])
    # The file is LevelDB's log: a header, then records with a checksum, a length and a type.
    content, offset, records = next(run.folder.rglob("*.wandb")).read_bytes(), 7, []
    while offset < len(content):
        length = int.from_bytes(content[offset + 4 : offset + 6], "little")
        records.append(Record.FromString(content[offset + 7 : (offset := offset + 7 + length)]))
    logged = {}
    for record in (x for x in records if x.HasField("history")):
        row = {x.key or x.nested_key[0]: json.loads(x.value_json) for x in record.history.item}
        logged.setdefault(row["steps"], {}).update({k: x for k, x in row.items() if k[0] != "_"})
    assert list(logged.values()) == run.metrics
    assert b"learning_rate" in content


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_mlflow_receives_settings_and_each_value_once(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.chdir(tmp_path)
    import mlflow

    run, client = train_small_run(loggers="mlflow"), mlflow.MlflowClient()
    (tracked,) = client.search_runs(["0"])
    assert (tracked.info.status, tracked.data.params["learning_rate"]) == ("FINISHED", "0.01")
    for name in ("loss", "eval_return"):
        history = client.get_metric_history(tracked.info.run_id, name)
        expected = [(row["steps"], row[name]) for row in run.metrics if name in row]
        assert sorted((x.step, x.value) for x in history) == expected

    monkeypatch.setattr(mlflow.MlflowClient, "log_batch", lambda *x, **params: params or 1 / 0)
    with pytest.warns(UserWarning, match="mlflow failed, and receives no more"):
        assert train_small_run(loggers="mlflow").steps == 300


def test_custom_logger_is_opened_and_closed_and_its_error_loses_no_training(tmp_path):
    events = []

    class FailingLogger(outrider.Logger):
        def open(self, run):
            events.append(run.settings["agent"])

        def log_row(self, row):
            events.append(1 / (200 - row["steps"]))

        def close(self, is_finished):
            events.append(is_finished)

    with pytest.raises(ZeroDivisionError):
        train_small_run(out=tmp_path, loggers=[FailingLogger()])
    assert events == ["ddqn", 0.01, False]
    steps = []
    outrider.resume(tmp_path, callback=lambda progress: steps.append(progress.steps))
    assert steps[0] == 200


def test_unknown_logger_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(outrider.UsageError, match="Did you mean 'wandb'"):
        train_small_run(out=tmp_path / "run", loggers=["wand"])
    assert not (tmp_path / "run").exists()
