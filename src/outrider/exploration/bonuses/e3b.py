"""Exploration via elliptical episodic bonuses (Henaff et al. 2022)."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from outrider.config import setting
from outrider.exploration.bonus import Bonus, BonusWeights, Metrics
from outrider.exploration.bonuses.inverse_dynamics import InverseModel
from outrider.networks.preprocessing import AgentTimeStep
from outrider.replay.transitions import Transitions
from outrider.specs import EnvironmentSpec


@dataclass(frozen=True, kw_only=True)
class E3B(Bonus):
    """φᵀ C⁻¹ φ, where C is the covariance of this episode's inverse-dynamics embeddings φ."""

    name: ClassVar[str] = "e3b"
    standardizes_pixels: ClassVar[bool] = True

    size: int = setting(64, "width of the embedding", minimum=1, maximum=1_024)
    ridge: float = setting(0.1, "λ: C starts each episode as λ I", exclusive_minimum=0)

    def init(self, task: EnvironmentSpec, key: Array) -> BonusWeights:
        return BonusWeights(trained=InverseModel(task, self.size, key))

    def init_memory(self, weights: BonusWeights) -> Array:
        """C⁻¹."""
        return jnp.eye(self.size) / self.ridge

    def acting_reward(
        self, weights: BonusWeights, memory: Array, step: AgentTimeStep
    ) -> tuple[Array, Array]:
        inverse = jnp.where(step.first, self.init_memory(weights), memory)
        embedding = weights.trained.embedding(step.observation.fixed)
        product = inverse @ embedding
        bonus = jnp.maximum(embedding @ product, 0)  # rounding can make it negative
        # The Sherman-Morrison formula for (C + φ φᵀ)⁻¹.
        return bonus * ~step.first, inverse - jnp.outer(product, product) / (1 + bonus)

    def loss(self, weights: BonusWeights, batch: Transitions) -> tuple[Array, Metrics]:
        inverse_model: InverseModel = weights.trained
        return inverse_model.compute_loss(batch, weight_decay=0)
