"""Epistemic uncertainty for each action: how rarely it was taken in similar states."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from outrider.config import Config, Settings, setting
from outrider.exploration.bonus import Bonus, BonusWeights, Metrics
from outrider.exploration.bonuses.action_predictor import ActionPredictor
from outrider.exploration.normalization import MIN_DIVISOR
from outrider.networks.preprocessing import Observation
from outrider.networks.torso import Encoder
from outrider.ops.action_basis import ANCHOR_BASIS
from outrider.replay.transitions import Transitions
from outrider.specs import EnvironmentSpec

_MAX_OUTPUT_SIZE, _MAX_FACTORED_OUTPUT_SIZE, _MIN_WAVES = 1_024, 128, 2


@dataclass(frozen=True, kw_only=True)
class Uncertainty(Bonus):
    """The squared error in predicting random Fourier features, trained for the action taken."""

    name: ClassVar[str] = "uncertainty"
    standardizes_pixels: ClassVar[bool] = True

    hidden: tuple[int, ...] = setting((64,), "widths of the predictor's layers", minimum=1)
    waves: int = setting(8, "random features for each action", minimum=1, maximum=1_024)
    frequency: float = setting(
        1.0, "the features' frequency; a higher one generalizes less", exclusive_minimum=0
    )

    def get_default_settings(self, spec: EnvironmentSpec) -> Settings:
        # With many actions, the predictor would otherwise cost several times both Q-networks.
        max_size = _MAX_FACTORED_OUTPUT_SIZE if spec.actions.is_factored else _MAX_OUTPUT_SIZE
        max_waves = max_size // ANCHOR_BASIS.count_coefficients(spec.actions)
        return {"waves": min(self.waves, max(_MIN_WAVES, max_waves))}

    def init(self, task: EnvironmentSpec, key: Array) -> BonusWeights:
        predictor_key, target_key = jax.random.split(key)
        predictor = ActionPredictor(task, self.hidden, self.waves, predictor_key, "light")
        target = Encoder(task, len(predictor.output.bias), target_key, convolutions="light")
        return BonusWeights(predictor, target)

    def optimism(self, weights: BonusWeights, observation: Observation) -> Array:
        target = jnp.sin(self.frequency * weights.kept(observation.fixed))
        predictor: ActionPredictor = weights.trained
        errors = jnp.square(predictor(observation.fixed) - target)
        return predictor.expand_anchors(errors.reshape(*errors.shape[:-1], -1, self.waves).mean(-1))

    def loss(self, weights: BonusWeights, batch: Transitions) -> tuple[Array, Metrics]:
        errors = self.optimism(weights, batch.observation)
        return weights.trained.select_value(errors, batch.action).mean(), {}


@dataclass(frozen=True, kw_only=True)
class OptimismScale(Config):
    """Maps a bonus's `optimism` to [0, 1]. `known_below` removes a predictor's residual error."""

    known_below: float = setting(
        2.0, "optimism is 0 up to this multiple of the mean uncertainty", minimum=0
    )
    unknown_span: float = setting(
        100.0, "optimism is 1 from known_below plus this multiple", exclusive_minimum=0
    )

    def normalize(self, uncertainty: Array, mean_uncertainty: Array) -> Array:
        relative = uncertainty / jnp.maximum(mean_uncertainty, MIN_DIVISOR)
        return jnp.clip((relative - self.known_below) / self.unknown_span, 0, 1)
