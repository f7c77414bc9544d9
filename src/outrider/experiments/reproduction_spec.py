"""The definition of a predefined comparison."""

from dataclasses import dataclass, field

from outrider.config import Settings
from outrider.envs.registry import EnvLike


@dataclass(frozen=True)
class Reproduction:
    description: str
    steps: dict[str, int]  # by environment label
    agents: list[str] | dict[str, str]
    settings: Settings = field(default_factory=dict)  # other arguments of `compare`
    seeds: int | tuple[int, ...] = 20  # their number, or the seeds themselves
    steps_per_second: int | None = None  # approximate, on one core; for a duration warning
    envs: dict[str, EnvLike] = field(default_factory=dict)  # by label, where the two differ
    # By the labels of an environment and an agent. 0 omits that condition.
    max_seeds: dict[tuple[str, str], int] = field(default_factory=dict)
