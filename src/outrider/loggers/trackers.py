"""Loggers for Weights & Biases and MLflow. Each client reads its own environment variables."""

import importlib
import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

from outrider.errors import UsageError, make_missing_extra_error, make_unknown_name_error, warn_user
from outrider.loggers.base import Logger, MetricsRow, RunDescription

_DEFAULT_PROJECT = "outrider"

type LoggersLike = str | Logger | Iterable[str | Logger]


class TrackerLogger(Logger, ABC):
    """A tracker can only append, so each value is sent once. Its failure does not stop training."""

    name: ClassVar[str]  # also that of its module and its extra

    def __init__(self) -> None:
        try:
            self._module: Any = importlib.import_module(self.name)
        except ImportError as error:
            raise make_missing_extra_error(f"The logger {self.name}", self.name) from error
        self._latest_steps: dict[str, float] = {}  # by metric
        self._has_failed = False

    @abstractmethod
    def _start_run(self, run: RunDescription) -> None: ...

    @abstractmethod
    def _send_values(self, step: int, values: MetricsRow) -> None: ...

    @abstractmethod
    def _end_run(self, is_finished: bool) -> None: ...

    def open(self, run: RunDescription) -> None:
        try:
            self._start_run(run)
        except Exception as error:
            raise UsageError(f"The logger {self.name} could not start: {error}") from error

    def reset(self, columns: Sequence[str], history: Sequence[MetricsRow]) -> None:
        for row in history:
            self.log_row(row)

    def log_row(self, row: MetricsRow) -> None:
        step = int(row["steps"])
        values = {k: x for k, x in row.items() if step > self._latest_steps.get(k, -1)}
        self._latest_steps |= dict.fromkeys(values, step)
        if values and not self._has_failed:
            self._call_client(lambda: self._send_values(step, values))

    def close(self, is_finished: bool) -> None:
        self._call_client(lambda: self._end_run(is_finished))

    def _call_client(self, call: Callable[[], None]) -> None:
        try:
            call()
        except Exception as error:
            self._has_failed = True
            warn_user(f"The logger {self.name} failed, and receives no more metrics: {error}")


class WandbLogger(TrackerLogger):
    name = "wandb"

    def _start_run(self, run: RunDescription) -> None:
        self._is_owned = self._module.run is None  # a sweep starts the run itself
        self._run = self._module.run or self._module.init(
            project=os.environ.get("WANDB_PROJECT", _DEFAULT_PROJECT),
            name=os.environ.get("WANDB_NAME", run.name),
            dir=os.environ.get("WANDB_DIR", run.directory),
            reinit="create_new",
        )
        self._run.config.setdefaults(run.settings)
        self._run.define_metric("*", step_metric="steps")

    def _send_values(self, step: int, values: MetricsRow) -> None:
        self._run.log(values | {"steps": step})

    def _end_run(self, is_finished: bool) -> None:
        if self._is_owned:
            self._run.finish(exit_code=0 if is_finished else 1)


class MLflowLogger(TrackerLogger):
    name = "mlflow"

    def _start_run(self, run: RunDescription) -> None:
        mlflow = self._module
        self._client, self._is_owned = mlflow.MlflowClient(), mlflow.active_run() is None
        self._run_id = (mlflow.active_run() or mlflow.start_run(run_name=run.name)).info.run_id
        if self._is_owned:  # a seed batch has several open runs, so none may stay active
            mlflow.end_run("RUNNING")
        existing = self._client.get_run(self._run_id).data.params  # MLflow refuses to change one
        settings = {name: str(x) for name, x in run.settings.items() if name not in existing}
        params = [mlflow.entities.Param(*item) for item in settings.items()]
        self._client.log_batch(self._run_id, params=params)

    def _send_values(self, step: int, values: MetricsRow) -> None:
        milliseconds = int(1_000 * time.time())
        metrics = [
            self._module.entities.Metric(re.sub(r"[^\w./ -]", "_", name), value, milliseconds, step)
            for name, value in values.items()
        ]
        self._client.log_batch(self._run_id, metrics)

    def _end_run(self, is_finished: bool) -> None:
        if self._is_owned:
            self._client.set_terminated(self._run_id, "FINISHED" if is_finished else "KILLED")


TRACKERS: dict[str, Callable[[], Logger]] = {"wandb": WandbLogger, "mlflow": MLflowLogger}


def make_loggers(loggers: LoggersLike) -> list[Logger]:
    """It imports each tracker's client, but starts no run."""
    is_single = isinstance(loggers, str) or not isinstance(loggers, Iterable)
    return [_make_logger(x) for x in ([loggers] if is_single else loggers)]  # type: ignore[union-attr]


def _make_logger(logger: object) -> Logger:
    if isinstance(logger, Logger):
        return logger
    if (name := str(logger).strip().lower()) not in TRACKERS:
        hint = f"Pass {', '.join(TRACKERS)}, or an instance of outrider.Logger."
        raise make_unknown_name_error("logger", str(logger), TRACKERS, hint)
    return TRACKERS[name]()
