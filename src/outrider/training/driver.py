"""The driver interface, through which a trainer advances and inspects a run."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import jax
from jax import Array

from outrider.envs.base import EnvState
from outrider.inference.actor import PolicyState
from outrider.loggers.base import MetricsRow
from outrider.runtime.pytree import copy_to_host
from outrider.training.metrics import MetricsAccumulator
from outrider.training.step import TrainState, TrainStep


class TrainStatus(NamedTuple):
    """The small part of a `TrainState` that is read after each chunk."""

    step_count: Array
    update_count: Array
    max_abs_reward: Array
    metrics: MetricsAccumulator


def extract_status(state: TrainState) -> TrainStatus:
    max_abs_reward = state.normalizer.max_abs_reward
    return TrainStatus(state.step_count, state.update_count, max_abs_reward, state.metrics)


class Driver(ABC):
    """Connects a training step to environments. `advance` invalidates earlier device arrays."""

    metric_names: tuple[str, ...] = ()  # of `compute_metrics`
    max_chunk_steps = 2_000
    chunk_seconds = 0.25  # the target duration of `advance`

    @abstractmethod
    def advance(self, target_step: int) -> None:
        """Train until the step count is at least `target_step`. It may return earlier."""

    @abstractmethod
    def get_status(self) -> TrainStatus: ...

    @abstractmethod
    def get_policy_state(self) -> PolicyState:
        """A copy on the host."""

    @abstractmethod
    def get_state(self) -> tuple[TrainState, EnvState | None]:
        """For a checkpoint. The environments' state is None where it cannot be saved."""

    @abstractmethod
    def reset_metrics(self) -> None:
        """Called after each row of metrics."""

    def compute_metrics(self) -> MetricsRow:
        return {}

    def request_env(self) -> bool:
        """Whether an evaluation can run now. If not, `advance` returns as soon as it can."""
        return True

    def release_env(self) -> None:  # noqa: B027
        """Called before an evaluation. If that uses the training instance, end its episode."""

    def close(self) -> None:  # noqa: B027
        """Release the environments, if there are any."""


class SingleRunDriver(Driver):
    """A driver that owns the state of one run."""

    def __init__(self, step: TrainStep, state: TrainState) -> None:
        self.step, self.state = step, state

    def get_status(self) -> TrainStatus:
        return extract_status(self.state)

    def get_policy_state(self) -> PolicyState:
        return copy_to_host(self.step.get_policy_state(self.state))

    def get_state(self) -> tuple[TrainState, EnvState | None]:
        return self.state, None

    def reset_metrics(self) -> None:
        self.state = self.state._replace(metrics=jax.device_put(self.state.metrics.start_row()))
