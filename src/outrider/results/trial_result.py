"""The file that records how one run of a study ended."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from outrider.storage.content import FileKind
from outrider.storage.serialization import read_json, translate_read_errors, write_json

Status = Literal["finished", "diverged", "failed", "pending"]


def get_result_path(run_directory: Path) -> Path:
    """A sibling of `run_directory`, since a run can fail before that exists."""
    return run_directory.with_suffix(".json")


@dataclass(frozen=True)
class TrialResult:
    status: Status
    error: str | None = None
    mean_return: float | None = None
    mean_length: float | None = None
    explorer_return: float | None = None
    first_reward_step: int | None = None
    policy_steps: int | None = None
    steps: int | None = None
    seconds: float | None = None
    mean_coverage: float | None = None
    cut_episodes: int = 0
    positive_return_fraction: float | None = None
    success_rate: float | None = None

    @property
    def is_final(self) -> bool:
        """The same seed would diverge again, whereas another failure's cause may be fixed."""
        return self.status in ("finished", "diverged")

    def write(self, run_directory: Path) -> None:
        write_json(get_result_path(run_directory), dataclasses.asdict(self))

    @classmethod
    def read(cls, run_directory: Path) -> Self:
        if not (path := get_result_path(run_directory)).exists():
            return cls("pending")
        saved = read_json(path, FileKind.TRIAL_RESULT)
        with translate_read_errors(path):
            result = cls(**saved)
        return cls("pending") if result.is_final and not run_directory.exists() else result
