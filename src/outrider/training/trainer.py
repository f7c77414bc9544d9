"""The Python loop between a driver's compiled chunks: logging, evaluation, saving and stopping."""

import math
import time
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

import numpy as np

from outrider.errors import (
    ClusterError,
    DivergedError,
    EnvironmentFaultError,
    FinishedRunWarning,
    FolderError,
    Interrupted,
    warn_user,
)
from outrider.inference.actor import PolicyState
from outrider.loggers.base import Logger, MetricsRow, Progress, get_latest_metrics
from outrider.runtime.signals import StopRequest, StopTimeout
from outrider.specs import SUCCESS_KEY
from outrider.training.checkpointer import Checkpointer, Snapshot, TrainerState
from outrider.training.config import ExperimentConfig
from outrider.training.driver import Driver
from outrider.training.metrics import INFO_PREFIX
from outrider.training.policy_selection import PolicySelector

_BASE_COLUMNS = ("steps", "seconds", "episodes", "updates", "train_return", "train_length")
# Each exists in the rows that have this return, once the environment has reported `is_success`.
_SUCCESS_COLUMNS = {"train_success_rate": "train_return", "eval_success_rate": "eval_return"}
_MAX_VALUE_RATIO = 1_000  # to the maximum possible return
_MANY_ENVS = 128  # many updates then precede the steps that would correct their values

type Callback = Callable[[Progress], bool | None]
"""Called after each chunk. If it returns True, training ends there."""


class TrainingResult(NamedTuple):
    policy_state: PolicyState
    policy_step: int
    step_count: int
    first_reward_step: int | None
    seconds: float
    history: list[MetricsRow]


class _StopRequestedError(Exception):
    """Unwinds training or an evaluation after a signal."""


class Trainer:
    def __init__(
        self,
        config: ExperimentConfig,
        state: TrainerState,
        *,
        driver: Driver,
        selector: PolicySelector,
        checkpointer: Checkpointer | None,
        loggers: Sequence[Logger],
        info_keys: Sequence[str] = (),
        resume_command: str = "",
    ) -> None:
        self._config, self._driver, self._selector = config, driver, selector
        self._checkpointer, self._loggers = checkpointer, loggers
        self._info_keys, self._resume_command = info_keys, resume_command
        self._history, self._seconds = list(state.history), state.seconds
        status = driver.get_status()
        self._step_count = int(status.step_count)
        metric_names = (*selector.metric_names, *status.metrics.sums, *driver.metric_names)
        info_names = [INFO_PREFIX + key for key in info_keys if key != SUCCESS_KEY]
        self._columns = (*_BASE_COLUMNS, *metric_names, *info_names)
        if any(name in row for row in self._history for name in _SUCCESS_COLUMNS):
            self._columns += tuple(_SUCCESS_COLUMNS)
        for row in self._history:
            selector.fit_max_steps(row)

    def run_chunks(
        self, stop: StopRequest, callback: Callback | None = None
    ) -> Generator[int, None, TrainingResult]:
        """Train to the end. It yields the target step count before each chunk, for `SeedBatch`."""

        def raise_if_stopped() -> None:
            if stop:
                raise _StopRequestedError

        self._selector.evaluator.on_step = raise_if_stopped
        try:
            self._reset_loggers()
            self._warn_if_finished()
            yield from self._train(stop, callback)
            self.save_checkpoint(is_final=True)
            raise_if_stopped()
            result = self._finish()
            latest = get_latest_metrics(self._history)
            progress = Progress(result.step_count, self._config.steps, result.seconds, latest)
            self._report_progress(progress, None)
            return result
        except (_StopRequestedError, StopTimeout, EnvironmentFaultError, ClusterError) as error:
            self.save_checkpoint()
            if stop:  # the signal may also be what made a simulator fail
                message = f"Stopped at step {self._step_count:,}. {self._format_resume_hint()}"
                raise Interrupted(message, stop.signal_number) from None
            raise type(error)(f"{error} {self._format_resume_hint()}") from error.__cause__
        except FolderError as error:
            if not self._checkpointer:
                raise
            raise FolderError(f"{error} To resume: {self._resume_command}") from error.__cause__

    def _train(self, stop: StopRequest, callback: Callback | None) -> Generator[int]:
        driver, total_steps = self._driver, self._config.steps
        started_at, saved_at = time.perf_counter() - self._seconds, time.perf_counter()
        latest = get_latest_metrics(self._history)
        chunk_steps = 1
        while not stop:
            if self._step_count >= self._get_next_row_step() and not self._is_waiting_for_env():
                self._seconds = time.perf_counter() - started_at
                latest = latest | self._log_row(self._selector.is_due(self._step_count))
                driver.reset_metrics()
            self._seconds = time.perf_counter() - started_at
            if time.perf_counter() - saved_at >= self._config.run.checkpoint_seconds:
                self.save_checkpoint()
                saved_at = time.perf_counter()
            progress = Progress(self._step_count, total_steps, self._seconds, latest)
            is_cancelled = self._report_progress(progress, callback)
            if is_cancelled or progress.steps >= total_steps or self._selector.has_reached_target():
                return

            # The chunk size only sets the latency of this loop. It never changes the run.
            chunk_started_at, next_row_step = time.perf_counter(), self._get_next_row_step()
            if next_row_step <= self._step_count:  # the row is waiting for the episode to end
                next_row_step += self._get_max_wait_steps()
            target_step = min(total_steps, next_row_step, self._step_count + chunk_steps)
            yield target_step
            driver.advance(target_step)
            self._step_count = int(driver.get_status().step_count)
            rate = (self._step_count - progress.steps) / (time.perf_counter() - chunk_started_at)
            max_steps = min(4 * chunk_steps, driver.max_chunk_steps)
            chunk_steps = max(1, min(max_steps, int(rate * driver.chunk_seconds)))
        raise _StopRequestedError

    def _finish(self) -> TrainingResult:
        """Evaluate the last weights too. The checkpoint omits this, so N + N steps log as 2N."""
        should_evaluate = self._config.run.eval_every != 0
        checkpointed = self._selector.state, list(self._history)
        try:
            if not self._history or self._history[-1]["steps"] < self._step_count:
                self._log_row(should_evaluate)
            elif should_evaluate and "eval_return" not in self._history[-1]:
                self._history[-1] = self._fill_success(self._history[-1] | self._evaluate_policy())
                self._reset_loggers()
        except BaseException:
            self._selector.state, self._history = checkpointed
            raise
        self._warn_if_info_is_missing()
        policy_state, best_step = self._select_policy(), self._selector.state.best_step
        if self._checkpointer:
            self._checkpointer.save_policy(policy_state)
        return TrainingResult(
            policy_state,
            self._step_count if best_step is None else best_step,
            self._step_count,
            int(self._driver.get_status().metrics.first_reward_step) or None,
            self._seconds,
            self._history,
        )

    def _warn_if_finished(self) -> None:
        if self._selector.has_reached_target():
            self._selector.refresh_score()
        if self._selector.has_reached_target():
            warn_user("The run has reached its target_return, so it ends here.", FinishedRunWarning)
        elif self._step_count >= self._config.steps:
            warn_user("The run has taken all its steps. Increase steps.", FinishedRunWarning)

    def _get_next_row_step(self) -> int:
        last_step = int(self._history[-1]["steps"]) if self._history else 0
        periods = filter(None, (self._config.run.log_every, self._config.run.eval_every))
        return min(last_step + period - last_step % period for period in periods)

    def _get_max_wait_steps(self) -> int:
        return self._selector.max_steps * self._config.run.num_envs

    def _is_waiting_for_env(self) -> bool:
        """Whether a row's evaluation must let training finish its episode on a shared instance."""
        is_overdue = self._step_count >= self._get_next_row_step() + self._get_max_wait_steps()
        is_due = self._selector.is_due(self._step_count)
        return is_due and not (self._driver.request_env() or is_overdue)

    def _log_row(self, should_evaluate: bool) -> MetricsRow:
        self._check_divergence()
        status = self._driver.get_status()
        row = {"steps": self._step_count, "seconds": round(self._seconds, 3)}
        row |= {"updates": int(status.update_count)} | status.metrics.compute_row(self._info_keys)
        row |= self._driver.compute_metrics()
        self._selector.fit_max_steps(row)
        if should_evaluate:
            row |= self._evaluate_policy()
        row = self._fill_success(row)
        self._history.append(row)
        try:
            for logger in self._loggers:
                logger.log_row(row)
        except FolderError:
            raise
        except Exception:  # a custom logger's exception must not lose the training
            self._driver.reset_metrics()
            self.save_checkpoint()
            raise
        return row

    def _fill_success(self, row: MetricsRow) -> MetricsRow:
        """Some environments report `is_success` only in the episodes that succeed."""
        if "train_success_rate" not in self._columns:
            if row.keys().isdisjoint(_SUCCESS_COLUMNS):
                return row
            self._columns += tuple(_SUCCESS_COLUMNS)
            self._reset_loggers()
        return row | {k: row.get(k, 0.0) for k, source in _SUCCESS_COLUMNS.items() if source in row}

    def _warn_if_info_is_missing(self) -> None:
        logged_names = {name for row in self._history for name in row}
        for name in self._columns if "train_return" in logged_names else ():
            if name.startswith(INFO_PREFIX) and name not in logged_names:
                key = name.removeprefix(INFO_PREFIX)
                warn_user(f"log_info has {key!r}, but no episode had a number in info[{key!r}].")

    def _reset_loggers(self) -> None:
        for logger in self._loggers:
            logger.reset(self._columns, self._history)

    def _report_progress(self, progress: Progress, callback: Callback | None) -> bool:
        """Whether the callback ends the run."""
        try:
            for logger in self._loggers:
                logger.log_progress(progress)
            result = callback(progress) if callback else None
        except Exception:
            self.save_checkpoint()  # an exception in the callback must not lose the training
            raise
        return isinstance(result, bool | np.bool_) and bool(result)

    def _evaluate_policy(self) -> MetricsRow:
        self._driver.release_env()
        return self._selector.evaluate_candidate(self._driver.get_policy_state(), self._step_count)

    def _select_policy(self) -> PolicyState:
        best_policy = self._selector.state.best_policy if self._config.run.keep_best else None
        return best_policy or self._driver.get_policy_state()

    def _check_divergence(self) -> None:
        """Raise if the run's values no longer reflect its rewards."""
        agent, status = self._config.agent, self._driver.get_status()
        row = status.metrics.compute_row()
        max_abs_reward = float(status.max_abs_reward) if agent.preprocessing.rewards == "raw" else 0
        max_abs_return = max(max_abs_reward, 1) / max(1 - agent.learner.discount, 1e-4)
        invalid_names = [name for name, value in row.items() if not math.isfinite(value)]
        if abs(row.get("value", 0)) > _MAX_VALUE_RATIO * max_abs_return:
            invalid_names.append("value")
        if invalid_names:
            name = invalid_names[0]
            hint = " Any earlier checkpoint and policy are intact." if self._checkpointer else ""
            if (num_envs := self._config.run.num_envs) >= _MANY_ENVS:
                hint = f" With num_envs={num_envs:,}, also try a larger learn_every.{hint}"
            raise DivergedError(
                f"Training diverged by step {int(status.step_count):,}: {name} is {row[name]:.3g}. "
                f"Try a lower learning_rate, a longer target_period or layer_norm.{hint}"
            )

    def save_checkpoint(self, *, is_final: bool = False) -> None:
        self._step_count = int(self._driver.get_status().step_count)
        if self._checkpointer:
            self._check_divergence()
            state = TrainerState(self._history, self._seconds, self._selector.state)
            self._checkpointer.save(Snapshot(*self._driver.get_state(), state), is_final=is_final)
            self._checkpointer.save_policy(self._select_policy())

    def _format_resume_hint(self) -> str:
        if not self._checkpointer:
            return "Nothing was saved, since the run has no output directory."
        saved_text = f"The run is saved as of step {self._step_count:,}."
        return f"{saved_text} To resume: {self._resume_command}"
