"""The specification of one timing, and the settings that are matched between libraries."""

from dataclasses import dataclass, field
from typing import Any

# By Outrider's setting names, which the peers' scripts translate.
MATCHED_SETTINGS = {
    "hidden": (128, 128),
    "batch_size": 32,
    "learn_every": 1,
    "learning_starts": 200,
    "replay_size": 100_000,
    "target_period": 100,
    "prioritized": False,
    "n_step": 1,
    "dueling": False,
    "layer_norm": False,
    # The peers skip the forward pass for a random action, so ε is the same small constant.
    "epsilon_start": 0.05,
    "epsilon_end": 0.05,
}
PLAIN_DQN_SETTINGS = MATCHED_SETTINGS | {"double": False, "huber": True, "max_gradient_norm": 10}
PONG_SETTINGS = PLAIN_DQN_SETTINGS | {"hidden": (512,), "learn_every": 4, "replay_size": 10_000}
PEERS = {"sb3": "Stable-Baselines3", "sbx": "SBX", "rejax": "rejax"}


@dataclass(frozen=True, eq=False)
class Measurement:
    label: str
    env: str
    steps: int  # the number of timed steps
    warmup_steps: int = 0  # before the timed steps
    agent: str = "ddqn"
    settings: dict[str, Any] = field(default_factory=lambda: MATCHED_SETTINGS)
    library: str = "outrider"  # or one of PEERS
    job: str = "train"  # or compare, act, products or command
    threads: int | None = None  # PyTorch's thread count; 1 can be faster on a small network
    is_single_core: bool = False
    samples_per_step: float | None = None  # if given, the rate counts replayed steps
    act_batch_size: int | None = None  # for job="act": observations in each call
    arguments: tuple[str, ...] = ()  # for job="command"
    has_warm_cache: bool = False  # the command runs once before it is timed

    @property
    def unit(self) -> str:
        step_unit = "sampled steps/s" if self.samples_per_step else "steps/s"
        units = {"act": "calls/s", "products": "GFLOP/s", "command": "seconds"}
        return units.get(self.job, step_unit)
