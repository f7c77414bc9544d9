"""The data that a diagnosis and a run's report are based on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from outrider.diagnostics.exploration import Exploration
from outrider.diagnostics.saved_replay import SavedReplay
from outrider.errors import FolderError, warn_user
from outrider.loggers.base import MetricsRow
from outrider.loggers.csv_file import read_metrics
from outrider.training.run_directory import RunRecord


@dataclass(frozen=True)
class RunEvidence:
    directory: Path
    record: RunRecord
    metrics: list[MetricsRow]
    exploration: Exploration | None = None  # None without a checkpoint
    has_positive_reward: bool = False

    @classmethod
    def read(cls, directory: Path) -> Self:
        fields = directory, (record := RunRecord.read(directory)), read_metrics(directory)
        try:
            if replay := SavedReplay.open(directory, record):
                exploration = Exploration.compute(replay, record.max_episode_steps)
                return cls(*fields, exploration, replay.has_positive_reward)
        except FolderError as error:  # a run that is training replaces its checkpoint
            warn_user(f"Exploration is not analyzed: {error}")
        return cls(*fields)

    def get_series(self, name: str) -> np.ndarray:
        """The logged values of one metric."""
        return np.array([row[name] for row in self.metrics if name in row])
