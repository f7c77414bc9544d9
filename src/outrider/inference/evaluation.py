"""The settings and the result of an evaluation."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

ENDLESS_EPISODE_STEPS = 10_000  # where an episode that may never end is truncated


class EvaluationConfig(Protocol):
    """The run settings that an evaluation reads."""

    @property
    def seed(self) -> int: ...
    @property
    def num_envs(self) -> int: ...
    @property
    def workers(self) -> int | None: ...
    @property
    def eval_episodes(self) -> int: ...


@dataclass(frozen=True)
class Evaluation:
    """One entry for each episode. Returns are raw: not scaled, clipped or mixed with a bonus."""

    returns: tuple[float, ...]
    lengths: tuple[int, ...]
    discounted_returns: tuple[float, ...]
    coverages: tuple[float, ...] | None = None  # if the environment measures coverage
    cut_episodes: int = 0  # how many the evaluation stopped before the environment ended them
    solved_return: float | None = None  # the threshold of the evaluated environment
    successes: tuple[bool, ...] | None = None  # if any episode reported `is_success`

    @property
    def success_rate(self) -> float | None:
        return None if self.successes is None else float(np.mean(self.successes))

    @property
    def mean_return(self) -> float:
        return float(np.mean(self.returns))

    @property
    def std_return(self) -> float:
        return float(np.std(self.returns))

    @property
    def mean_length(self) -> float:
        return float(np.mean(self.lengths))

    @property
    def mean_coverage(self) -> float | None:
        return None if self.coverages is None else float(np.mean(self.coverages))

    @property
    def score(self) -> list[float]:
        """A sort key: the mean return, then the discounted return, then the coverage."""
        returns = [self.mean_return, float(np.mean(self.discounted_returns))]
        return returns if self.mean_coverage is None else [*returns, self.mean_coverage]

    def is_solved(self, threshold: float | None) -> bool | None:
        """None if there is no threshold, or `cut_episodes` > 0."""
        is_undecided = threshold is None or self.cut_episodes > 0
        return None if is_undecided else meets_threshold(self.mean_return, threshold)

    def to_json(self) -> dict[str, object]:
        names = ["mean_return", "std_return", "mean_length", "cut_episodes"]
        series = {"returns": list(self.returns), "lengths": list(self.lengths)}
        if self.coverages is not None:
            names.append("mean_coverage")
            series["coverages"] = list(self.coverages)
        if self.successes is not None:
            names.append("success_rate")
            series["successes"] = list(self.successes)
        return {"episodes": len(self.returns), **{k: getattr(self, k) for k in names}, **series}


def meets_threshold(mean_return: float, threshold: float | None) -> bool:
    """The tolerance allows for float32 rewards."""
    return threshold is not None and mean_return >= threshold - 1e-5 * abs(threshold)
