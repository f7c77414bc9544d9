"""The files of a run directory, and the record of the run in `run.json`."""

import dataclasses
import importlib.metadata
import os
import platform
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from outrider.agents.serialization import AgentRecord
from outrider.config import Settings
from outrider.envs.adapters.named_wrappers import list_custom_wrappers
from outrider.envs.record import EnvironmentRecord
from outrider.errors import FolderError
from outrider.specs import EnvironmentSpec
from outrider.storage.atomic_io import is_unused_directory
from outrider.storage.content import Content, FileKind
from outrider.storage.serialization import read_json, translate_read_errors, write_json
from outrider.training.config import RunConfig

RUN_FILE = "run.json"
POLICY_FILE = "policy.safetensors"
RESULT_FILE = "result.json"
_CORE_PACKAGES = ("outrider", "jax", "jaxlib", "equinox", "optax", "numpy", "gymnasium")

type PathLike = str | os.PathLike[str]
type EnvKwargs = Mapping[str, object]


@dataclass(frozen=True)
class RunRecord:
    """The content of `run.json`."""

    env: EnvironmentRecord
    spec: EnvironmentSpec
    agent: AgentRecord
    run: RunConfig
    steps: int
    solved_return: float | None
    versions: dict[str, str]
    max_episode_steps: int | None  # the environment's time limit
    previous_envs: list[Content]  # each with the step at which `resume` replaced it
    eval_env: EnvironmentRecord | None = None
    init_from: str | None = None
    demonstration_id: str | None = None  # of a Minari dataset
    demonstration_size: int = 0  # in observations

    @property
    def has_initial_data(self) -> bool:
        return bool(self.init_from or self.demonstration_size)

    def for_evaluation(self) -> Self:
        """The record whose `env` is the one that evaluations use."""
        return dataclasses.replace(self, env=self.eval_env or self.env)

    def get_policy_path(self, directory: Path) -> Path:
        if not (path := directory / POLICY_FILE).exists():
            command = self.format_resume_command(directory)
            raise FolderError(f"{directory} has no {POLICY_FILE} yet. To train it: {command}")
        return path

    def write(self, directory: Path) -> None:
        write_json(directory / RUN_FILE, dataclasses.asdict(self))

    @classmethod
    def read(cls, directory: Path) -> Self:
        if not (path := directory / RUN_FILE).is_file():
            hint = " Its runs are in runs/ENV/AGENT/seed-N." * (directory / "study.json").exists()
            raise FolderError(f"{directory} is not a run directory: it has no {RUN_FILE}.{hint}")
        content = read_json(path, FileKind.RUN)
        with translate_read_errors(path):
            content["env"] = EnvironmentRecord(**content["env"])
            if content.get("eval_env"):
                content["eval_env"] = EnvironmentRecord(**content["eval_env"])
            content["spec"] = EnvironmentSpec.from_json(content["spec"])
            content["agent"] = AgentRecord(**content["agent"])
            content["run"] = RunConfig(**content["run"])
            return cls(**content)

    def format_resume_command(self, directory: Path, settings: Settings | None = None) -> str:
        """`settings` are those that a run directory does not record."""
        return self.format_command("resume", directory, settings or {})

    def format_command(self, name: str, directory: Path, settings: Settings) -> str:
        """A shell command on the saved run, or a Python call if only that can pass its code."""
        envs = {"env": self.eval_env or self.env}
        if name == "resume":
            envs = {"env": self.env} | ({"eval_env": self.eval_env} if self.eval_env else {})
        custom_envs = {key: env.name for key, env in envs.items() if env.requires_user_code}
        wrappers = list(self.run.wrappers) if list_custom_wrappers(self.run.wrappers) else []
        if self.agent.requires_user_code or any(":" not in x for x in custom_envs.values()):
            code_arguments = dict.fromkeys(custom_envs, True) | {
                "agent": self.agent.custom_class,
                "encoder": self.agent.has_custom_encoder,
                "bonus": self.agent.has_custom_bonus,
            }
            arguments = [f"{key}=..." for key, is_needed in code_arguments.items() if is_needed]
            arguments += [f"{wrappers=}"] if wrappers else []
            arguments += [f"{key}={value!r}" for key, value in settings.items()]
            return f"outrider.{name}({str(directory)!r}, {', '.join(arguments)})"
        options = format_options(custom_envs | {"wrappers": wrappers} | settings)
        return shlex.join(["outrider", name, str(directory), *options])


def format_options(settings: Settings) -> list[str]:
    """Command-line arguments. A setting that is an empty list has none."""
    tokens = []
    for name, value in settings.items():
        if values := value if isinstance(value, list) else [value]:
            tokens += [f"--{name.replace('_', '-')}", *map(str, values)]
    return tokens


def get_package_versions(env_packages: Iterable[str]) -> dict[str, str]:
    versions = {name: importlib.metadata.version(name) for name in (*_CORE_PACKAGES, *env_packages)}
    return versions | {"python": platform.python_version()}


def check_directory_unused(directory: Path) -> None:
    if (directory / RUN_FILE).exists():
        raise FolderError(
            f"{directory} already contains a run, which is never overwritten. Choose another "
            f"directory, or continue it with: {shlex.join(['outrider', 'resume', str(directory)])}"
        )
    if not is_unused_directory(directory, RUN_FILE):
        raise FolderError(f"{directory} is not an empty directory. Choose a new one for the run.")
