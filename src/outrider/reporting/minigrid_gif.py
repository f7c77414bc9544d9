"""A GIF of one successful episode, on the hardest task that a MiniGrid study solved."""

import contextlib
from pathlib import Path

from gymnasium.wrappers import RecordEpisodeStatistics

from outrider.api.loading import load
from outrider.api.reopening import reopen_env
from outrider.errors import OutriderError, warn_user
from outrider.inference.video import record_gif
from outrider.results.comparison import Comparison
from outrider.results.success import select_solved_runs
from outrider.storage.atomic_io import write_atomically
from outrider.training.run_directory import RunRecord

GIF_FILE = "minigrid.gif"
_MIN_SOLVED_FRACTION = 0.75  # of the seeds that have ended
_MAX_BYTES, _MAX_EPISODE_STEPS, _MAX_EPISODES = 1_000_000, 400, 10


def write_hardest_task_gif(comparison: Comparison, directory: Path) -> None:
    for run_directory in list_solved_runs(comparison, directory):
        try:
            gif = _record_success(run_directory)
        except OutriderError as error:  # the rest of the report needs no policy or environment
            warn_user(f"{GIF_FILE} does not show {run_directory}: {error}")
            continue
        if gif:
            write_atomically(directory / GIF_FILE, gif)
            return


def list_solved_runs(comparison: Comparison, directory: Path) -> list[Path]:
    """The first solved run of each solved condition, by descending budget, then steps taken."""
    candidates = []
    for condition in comparison.study.conditions:
        runs = comparison.get_ended_runs(condition)
        solved_runs = select_solved_runs(runs)
        if solved_runs and len(solved_runs) >= _MIN_SOLVED_FRACTION * len(runs):
            run_directory = condition.get_run_directory(directory, solved_runs[0].seed)
            candidates.append((condition.steps, solved_runs[0].steps, run_directory))
    return [run_directory for *_, run_directory in sorted(candidates, reverse=True)]


def _record_success(run_directory: Path) -> bytes | None:
    record = RunRecord.read(run_directory)
    if record.env.requires_user_code:
        return None
    policy, (factory, _) = load(run_directory), reopen_env(record, None, None)
    with contextlib.closing(RecordEpisodeStatistics(factory.make(render=True))) as env:
        for seed in range(_MAX_EPISODES):
            gif = record_gif(policy, env, seed, _MAX_EPISODE_STEPS)
            if env.episode_returns > 0 and len(gif) < _MAX_BYTES:
                return gif
    return None
