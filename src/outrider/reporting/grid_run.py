"""A saved run on a map: its policy's route, and the cells that it visited in training."""

import contextlib
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from outrider.api.loading import load
from outrider.api.reopening import reopen_env
from outrider.diagnostics.saved_replay import SavedReplay
from outrider.envs.builtin.grid_world import GridWorld
from outrider.envs.builtin.registration import MAP_NAMES
from outrider.errors import UsageError
from outrider.inference.video import play_episode
from outrider.training.run_directory import POLICY_FILE, RunRecord


class VisitHistory(NamedTuple):
    cells: np.ndarray  # the cell index after each step in the saved replay, oldest first
    is_complete: bool  # whether the replay has overwritten no step


class GridRun:
    def __init__(self, directory: Path, record: RunRecord) -> None:
        self._directory, self._record = directory, record
        self._env_factory = reopen_env(record, None, None)[0]
        assert isinstance(self._env_factory.compiled_env, GridWorld)
        self.env = self._env_factory.compiled_env

    @classmethod
    def open(cls, directory: Path) -> Self | None:
        """None if the run's environment is not a map."""
        record = RunRecord.read(directory)
        is_map = record.env.map_text is not None or record.env.name.lower() in MAP_NAMES
        return cls(directory, record) if is_map and not record.env.requires_user_code else None

    def compute_route(self) -> np.ndarray | None:
        """The cell indices of one greedy episode. None unless a policy loads without user code."""
        if not (self._directory / POLICY_FILE).exists():
            return None
        try:
            policy = load(self._directory)
        except UsageError:  # it needs a custom agent class, encoder or bonus
            return None
        with contextlib.closing(self._env_factory.make()) as env:
            return self.env.get_cell_indices(np.array(list(play_episode(policy, env, seed=0))))

    def read_visit_history(self) -> VisitHistory | None:
        """None if there is no checkpoint."""
        if not (replay := SavedReplay.open(self._directory, self._record)):
            return None
        cells, first = replay.map_items(
            lambda x: (np.ravel(self.env.get_cell_indices(x.step.observation[0])), x.step.first)
        )
        by_time = np.argsort(-replay.order.ages, kind="stable")
        return VisitHistory(cells[by_time][~first[by_time]], replay.is_complete)

    def count_visits(self, cells: np.ndarray) -> np.ndarray:
        """[height, width]: the occurrences of each cell index in `cells`."""
        return np.bincount(cells, minlength=self.env.cells.size).reshape(self.env.cells.shape)
