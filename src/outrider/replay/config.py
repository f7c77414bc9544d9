"""The replay buffer's size, its sampling, and the schedule of updates."""

from dataclasses import dataclass

from jax import Array

from outrider.config import Config, setting
from outrider.ops.schedules import interpolate_linearly


@dataclass(frozen=True, kw_only=True)
class ReplayConfig(Config):
    replay_size: int = setting(100_000, "capacity of the replay buffer, in observations", minimum=1)
    batch_size: int = setting(32, "samples in each update", minimum=1, maximum=65_536)
    learn_every: int = setting(1, "environment steps per update", minimum=1)
    learning_starts: int = setting(200, "steps before the first update", minimum=0)
    prioritized: bool = setting(False, "sample in proportion to the TD error")
    priority_exponent: float = setting(0.6, "α of prioritized replay", minimum=0, maximum=1)
    importance_start: float = setting(0.4, "initial β of prioritized replay", minimum=0, maximum=1)
    importance_end: float = setting(1.0, "final β of prioritized replay", minimum=0, maximum=1)
    importance_steps: int = setting(100_000, "steps over which β is annealed", minimum=0)
    max_priority_rate: float = setting(
        0.0,
        "a new sample's priority is a moving average of each batch's maximum, with this step "
        "size; with 0, the maximum so far",
        minimum=0,
        maximum=1,
    )
    hindsight_share: float = setting(
        0.0,
        "the fraction of samples whose goal is replaced by an achieved one; 0.8 if there are goals",
        minimum=0,
        maximum=1,
    )
    demonstration_share: float = setting(
        0.125, "the fraction of each batch from demonstrations", exclusive_minimum=0, maximum=1
    )

    def compute_importance_exponent(self, step_count: Array) -> Array:
        return interpolate_linearly(
            self.importance_start, self.importance_end, self.importance_steps, step_count
        )
