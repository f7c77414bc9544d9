"""The definition of a study, as saved in its directory."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from outrider.config import Settings
from outrider.errors import FolderError
from outrider.results.labels import check_distinct_labels, format_directory_name
from outrider.storage.atomic_io import is_unused_directory
from outrider.storage.content import FileKind
from outrider.storage.serialization import read_json, translate_read_errors, write_json
from outrider.training.run_directory import PathLike

STUDY_FILE = "study.json"


@dataclass(frozen=True)
class Condition:
    """One agent on one environment, over several seeds."""

    env: str
    agent: str
    seeds: list[int]
    steps: int
    solved_return: float | None
    shortest_route: int | None
    # These must not change for this environment's label, this agent's, and the pair, respectively.
    env_settings: Settings
    agent_settings: Settings
    run_settings: Settings
    explicit_settings: list[str]  # the names of those that the user set

    def get_run_directory(self, study_directory: Path, seed: int) -> Path:
        names = format_directory_name(self.env), format_directory_name(self.agent), f"seed-{seed:d}"
        return study_directory.joinpath("runs", *names)


@dataclass(frozen=True)
class Study:
    """The content of `study.json`."""

    conditions: list[Condition]
    title: str = ""
    description: str = ""

    @property
    def envs(self) -> list[str]:
        return list(dict.fromkeys(condition.env for condition in self.conditions))

    @property
    def agents(self) -> list[str]:
        return list(dict.fromkeys(condition.agent for condition in self.conditions))

    def get_conditions(self, env: str) -> list[Condition]:
        return [condition for condition in self.conditions if condition.env == env]

    def write(self, directory: Path) -> None:
        write_json(directory / STUDY_FILE, dataclasses.asdict(self))

    @classmethod
    def read(cls, directory: Path) -> Self:
        saved = read_json(directory / STUDY_FILE, FileKind.STUDY)
        with translate_read_errors(directory / STUDY_FILE):
            conditions = [Condition(**fields) for fields in saved["conditions"]]
            return cls(conditions, saved["title"], saved["description"])

    @classmethod
    def read_conditions(cls, directory: PathLike | None) -> list[Condition]:
        """Empty unless `directory` contains a study."""
        path = None if directory is None else Path(directory).expanduser()
        return cls.read(path).conditions if path and (path / STUDY_FILE).exists() else []

    def merge_with_saved(self, directory: Path) -> Self:
        """The union with the study in `directory`. Raises if their settings conflict."""
        if not (directory / STUDY_FILE).exists():
            if not is_unused_directory(directory, STUDY_FILE):
                raise FolderError(
                    f"{directory} contains something other than a comparison, which is never "
                    "overwritten. Choose a new directory."
                )
            return self
        saved_study = self.read(directory)
        conditions = {(saved.env, saved.agent): saved for saved in saved_study.conditions}
        for requested in self.conditions:
            for saved in saved_study.conditions:
                _check_compatible(saved, requested, directory)
            key = requested.env, requested.agent
            seeds = sorted({*conditions.get(key, requested).seeds, *requested.seeds})
            conditions[key] = dataclasses.replace(requested, seeds=seeds)
        base = self if self.title else saved_study
        merged = dataclasses.replace(base, conditions=list(conditions.values()))
        check_distinct_labels("environment", merged.envs)
        check_distinct_labels("agent", merged.agents)
        return merged


def check_same_settings(
    subject: str, saved: Mapping[str, object], requested: Mapping[str, object], directory: Path
) -> None:
    for name in {**saved, **requested}:
        if saved.get(name) != requested.get(name):
            difference = f"{name} = {saved.get(name)}, not {requested.get(name)}"
            if len(difference) >= 120 or not difference.isprintable():
                difference = f"another {name}"
            raise FolderError(
                f"{directory} already contains {subject} with {difference}. Results are never "
                "mixed: choose another directory, or use the saved settings."
            )


def _check_compatible(saved: Condition, requested: Condition, directory: Path) -> None:
    if saved.env == requested.env:
        check_same_settings(saved.env, saved.env_settings, requested.env_settings, directory)
    if saved.agent == requested.agent:
        check_same_settings(saved.agent, saved.agent_settings, requested.agent_settings, directory)
    if (saved.env, saved.agent) == (requested.env, requested.agent):
        subject = f"{saved.agent} on {saved.env}"
        check_same_settings(subject, saved.run_settings, requested.run_settings, directory)
