"""Random network distillation (Burda et al. 2019): novelty over the whole of training."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from outrider.config import setting
from outrider.exploration.bonus import Bonus, BonusWeights, Metrics
from outrider.networks.preprocessing import AgentTimeStep, Observation
from outrider.networks.torso import Perceptron
from outrider.ops.running_statistics import RunningMoments
from outrider.replay.transitions import Transitions
from outrider.specs import EnvironmentSpec


class DistillationTarget(NamedTuple):
    target: Perceptron  # never trained
    moments: RunningMoments

    def add_errors(self, errors: Array, horizon: int) -> DistillationTarget:
        return self._replace(moments=self.moments.add(errors, horizon))


@dataclass(frozen=True, kw_only=True)
class Distillation(Bonus):
    """The base of bonuses that train a predictor on the outputs of a fixed random network."""

    standardizes_pixels: ClassVar[bool] = True

    rnd_hidden: tuple[int, ...] = setting((64,), "widths of both RND networks", minimum=1)
    rnd_outputs: int = setting(32, "output size of both RND networks", minimum=1, maximum=65_536)

    def init_distillation(
        self, spec: EnvironmentSpec, key: Array
    ) -> tuple[Perceptron, DistillationTarget]:
        predictor, target = (
            Perceptron(spec, self.rnd_hidden, self.rnd_outputs, k) for k in jax.random.split(key)
        )
        return predictor, DistillationTarget(target, RunningMoments.create_empty())


def compute_distillation_error(
    predictor: Perceptron, reference: DistillationTarget, observation: Observation
) -> Array:
    return jnp.square(predictor(observation.fixed) - reference.target(observation.fixed)).mean(-1)


def compute_distillation_loss(
    predictor: Perceptron, reference: DistillationTarget, batch: Transitions
) -> Array:
    errors = compute_distillation_error(predictor, reference, batch.next_observation)
    return jnp.mean(batch.weights * errors)


class DiscountedErrors(NamedTuple):
    """One environment's discounted sum of errors, which is not reset between episodes."""

    total: Array


@dataclass(frozen=True, kw_only=True)
class RND(Distillation):
    """A predictor's error on the outputs of a fixed random network, which decreases with visits."""

    name: ClassVar[str] = "rnd"

    horizon: int = setting(10_000, "horizon of the running statistics, in steps", minimum=1)
    discount: float = setting(
        0.99, "γ of the sums whose standard deviation scales the error", minimum=0, maximum=0.9999
    )

    def init(self, task: EnvironmentSpec, key: Array) -> BonusWeights:
        return BonusWeights(*self.init_distillation(task, key))

    def init_memory(self, weights: BonusWeights) -> DiscountedErrors:
        return DiscountedErrors(jnp.float32(0))

    def acting_reward(
        self, weights: BonusWeights, memory: DiscountedErrors, step: AgentTimeStep
    ) -> tuple[Array, DiscountedErrors]:
        error = compute_distillation_error(weights.trained, weights.kept, step.observation)
        # While all environments have the same history, the deviation is only rounding error.
        scale = jnp.maximum(weights.kept.moments.std, weights.kept.moments.mean / 10)
        reward = jnp.where(scale > 0, error / scale, 0)
        return reward, DiscountedErrors(self.discount * memory.total + error)

    def track(
        self, weights: BonusWeights, memories: DiscountedErrors, steps: AgentTimeStep
    ) -> BonusWeights:
        return weights._replace(kept=weights.kept.add_errors(memories.total, self.horizon))

    def loss(self, weights: BonusWeights, batch: Transitions) -> tuple[Array, Metrics]:
        loss = compute_distillation_loss(weights.trained, weights.kept, batch)
        return loss, {"rnd_loss": loss}
