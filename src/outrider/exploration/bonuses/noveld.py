"""NovelD (Zhang et al. 2021): a reward at the boundary between familiar and novel states."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from outrider.config import setting
from outrider.exploration.action_history import record_visit
from outrider.exploration.bonus import BonusWeights, Metrics
from outrider.exploration.bonuses.rnd import (
    Distillation,
    compute_distillation_error,
    compute_distillation_loss,
)
from outrider.networks.preprocessing import AgentTimeStep
from outrider.replay.transitions import Transitions
from outrider.specs import EnvironmentSpec


class NovelDMemory(NamedTuple):
    observation_hashes: Array  # [history], oldest first
    novelty: Array  # of the previous observation


@dataclass(frozen=True, kw_only=True)
class NovelD(Distillation):
    """The increase in RND's error, for an observation that is new to the episode."""

    name: ClassVar[str] = "noveld"
    reads_symbols: ClassVar[bool] = True

    previous_weight: float = setting(
        0.5, "α, the weight of the previous observation's novelty", minimum=0, maximum=1
    )
    history: int = setting(
        1_024, "steps after which an observation is new again", minimum=1, maximum=65_536
    )

    def init(self, task: EnvironmentSpec, key: Array) -> BonusWeights:
        return BonusWeights(*self.init_distillation(task, key))

    def init_memory(self, weights: BonusWeights) -> NovelDMemory:
        return NovelDMemory(jnp.zeros(self.history, jnp.uint32), jnp.float32(0))

    def acting_reward(
        self, weights: BonusWeights, memory: NovelDMemory, step: AgentTimeStep
    ) -> tuple[Array, NovelDMemory]:
        error = compute_distillation_error(weights.trained, weights.kept, step.observation)
        novelty = jnp.sqrt(error)
        is_new, hashes = record_visit(memory.observation_hashes, step)
        increase = jnp.maximum(novelty - self.previous_weight * memory.novelty, 0)
        return (is_new & ~step.first) * increase, NovelDMemory(hashes, novelty)

    def loss(self, weights: BonusWeights, batch: Transitions) -> tuple[Array, Metrics]:
        loss = compute_distillation_loss(weights.trained, weights.kept, batch)
        return loss, {"rnd_loss": loss}
