"""eDQN's bonuses: the error of a predicted return, or of a predicted reward."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from outrider.config import setting
from outrider.exploration.bonus import Bonus, BonusWeights, Metrics
from outrider.exploration.bonuses.action_predictor import ActionPredictor
from outrider.replay.transitions import Transitions
from outrider.specs import EnvironmentSpec


@dataclass(frozen=True, kw_only=True)
class TDError(Bonus):
    """The task network's TD error, over the agent's `n_step` steps."""

    name: ClassVar[str] = "td-error"

    power: float = setting(
        1.0, "the exponent of the absolute error; the paper uses 2", exclusive_minimum=0
    )

    def replay_reward(self, weights: BonusWeights, batch: Transitions, td_error: Array) -> Array:
        return jnp.abs(td_error) ** self.power


@dataclass(frozen=True, kw_only=True)
class RewardError(TDError):
    """The error of a network that predicts the immediate reward."""

    name: ClassVar[str] = "reward-error"

    hidden: tuple[int, ...] = setting((64, 64), "widths of the predictor's layers", minimum=1)

    def init(self, task: EnvironmentSpec, key: Array) -> BonusWeights:
        return BonusWeights(trained=ActionPredictor(task, self.hidden, 1, key))

    def replay_reward(self, weights: BonusWeights, batch: Transitions, td_error: Array) -> Array:
        return super().replay_reward(weights, batch, _compute_reward_error(weights, batch))

    def loss(self, weights: BonusWeights, batch: Transitions) -> tuple[Array, Metrics]:
        loss = jnp.mean(batch.weights * jnp.square(_compute_reward_error(weights, batch)))
        return loss, {"reward_loss": loss}


def _compute_reward_error(weights: BonusWeights, batch: Transitions) -> Array:
    predictor: ActionPredictor = weights.trained
    predictions = predictor.expand_anchors(predictor(batch.observation.fixed))
    return batch.reward - predictor.select_value(predictions, batch.action)
