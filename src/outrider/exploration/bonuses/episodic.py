"""Never Give Up's bonus (Badia et al. 2020): episodic novelty times lifelong novelty."""

import dataclasses
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from outrider.config import Settings, setting
from outrider.errors import UsageError
from outrider.exploration.bonus import BonusWeights, Metrics
from outrider.exploration.bonuses.inverse_dynamics import InverseModel
from outrider.exploration.bonuses.rnd import (
    Distillation,
    DistillationTarget,
    compute_distillation_error,
    compute_distillation_loss,
)
from outrider.networks.preprocessing import AgentTimeStep
from outrider.networks.torso import Encoder, Perceptron
from outrider.ops.running_statistics import RunningMean, RunningMoments
from outrider.replay.transitions import Transitions
from outrider.runtime.pytree import select_tree
from outrider.specs import EnvironmentSpec

_MAX_DEFAULT_CAPACITY = 5_000


class EpisodicNetworks(NamedTuple):
    inverse: InverseModel
    predictor: Perceptron | None


class EpisodicStatistics(NamedTuple):
    distance: RunningMean  # d_m²
    reference: DistillationTarget | None


class EpisodicMemory(NamedTuple):
    embedding: Encoder  # a copy from the start of the episode, so that all entries are comparable
    entries: Array  # [size, capacity]
    insert_count: Array
    # The newest step's measurements, for `track`.
    distances: Array  # [neighbours], infinite where there is no such neighbor
    error: Array


@dataclass(frozen=True, kw_only=True)
class Episodic(Distillation):
    """Never Give Up's bonus: the distance to this episode's observations, scaled by RND's error."""

    name: ClassVar[str] = "episodic"

    embedding: Literal["learned", "random"] = setting(
        "learned", "train the embedding to predict actions, or keep its initial weights"
    )
    size: int = setting(32, "width of the embedding", minimum=1, maximum=1_024)
    weight_decay: float = setting(1e-3, "L2 coefficient of the inverse model", minimum=0)
    capacity: int | None = setting(
        None, "entries in the memory; by default the time limit, up to 5,000", minimum=1
    )
    neighbours: int = setting(10, "k, the number of nearest entries", minimum=1, maximum=1_024)
    kernel_epsilon: float = setting(1e-2, "ε, the kernel's half-width", exclusive_minimum=0)
    cluster_distance: float = setting(0.008, "ξ: smaller distances are set to 0", minimum=0)
    pseudo_count: float = setting(1e-3, "c, which is added to the similarity", exclusive_minimum=0)
    max_similarity: float = setting(
        8.0, "the bonus is 0 above this similarity", exclusive_minimum=0
    )
    lifelong_limit: float = setting(5.0, "L, the maximum RND multiplier; 1 is off", minimum=1)
    horizon: int = setting(10_000, "horizon of the running statistics, in steps", minimum=1)
    learning_rate: float = 2e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.capacity and self.capacity < self.neighbours:
            raise UsageError(
                f"bonus.capacity={self.capacity} must be at least "
                f"bonus.neighbours={self.neighbours}."
            )

    def get_default_settings(self, spec: EnvironmentSpec) -> Settings:
        # The paper's values. Larger ones collapse an image's embedding before it has learned.
        return {} if spec.kind == "vector" else {"learning_rate": 5e-4, "weight_decay": 1e-5}

    def fit_time_limit(self, time_limit: int | None) -> Self:
        capacity = min(time_limit or _MAX_DEFAULT_CAPACITY, _MAX_DEFAULT_CAPACITY)
        return dataclasses.replace(self, capacity=self.capacity or max(capacity, self.neighbours))

    def init(self, task: EnvironmentSpec, key: Array) -> BonusWeights:
        inverse_key, rnd_key = jax.random.split(key)
        has_rnd = self.lifelong_limit > 1
        predictor, reference = self.init_distillation(task, rnd_key) if has_rnd else (None, None)
        networks = EpisodicNetworks(InverseModel(task, self.size, inverse_key), predictor)
        return BonusWeights(networks, EpisodicStatistics(RunningMean.create_empty(), reference))

    def init_memory(self, weights: BonusWeights) -> EpisodicMemory:
        entries = jnp.zeros((self.size, self.capacity or _MAX_DEFAULT_CAPACITY))
        distances = jnp.full(self.neighbours, jnp.inf, jnp.float32)
        embedding = weights.trained.inverse.embedding
        return EpisodicMemory(embedding, entries, jnp.int32(0), distances, jnp.float32(0))

    def acting_reward(
        self, weights: BonusWeights, memory: EpisodicMemory, step: AgentTimeStep
    ) -> tuple[Array, EpisodicMemory]:
        embedding = select_tree(step.first, weights.trained.inverse.embedding, memory.embedding)
        query = embedding(step.observation.fixed)
        insert_count = jnp.where(step.first, 0, memory.insert_count)
        distances = find_nearest_distances(query, memory.entries, insert_count, self.neighbours)
        mean_distance = self._add_distances(weights.kept.distance, distances).mean
        reward = self.compute_episodic_reward(distances, mean_distance)
        entries = memory.entries.at[:, insert_count % memory.entries.shape[1]].set(query)

        error, predictor = memory.error, weights.trained.predictor
        if reference := weights.kept.reference:
            error = compute_distillation_error(predictor, reference, step.observation)
            reward *= self.compute_lifelong_multiplier(error, reference.moments)
        return reward, EpisodicMemory(embedding, entries, insert_count + 1, distances, error)

    def compute_episodic_reward(self, distances: Array, mean_distance: Array) -> Array:
        """Algorithm 1, from squared distances. It is 0 for an empty memory."""
        relative = distances / jnp.maximum(mean_distance, 1e-30)
        clustered = jnp.maximum(relative - self.cluster_distance, 0)
        kernel = self.kernel_epsilon / (clustered + self.kernel_epsilon)
        similarity = jnp.sqrt(kernel.sum()) + self.pseudo_count
        has_reward = jnp.isfinite(distances).any() & (similarity <= self.max_similarity)
        return jnp.where(has_reward, 1 / similarity, 0)

    def compute_lifelong_multiplier(self, error: Array, moments: RunningMoments) -> Array:
        alpha = 1 + jnp.where(moments.std > 0, (error - moments.mean) / moments.std, 0)
        return jnp.clip(alpha, 1, self.lifelong_limit)

    def track(
        self, weights: BonusWeights, memories: EpisodicMemory, steps: AgentTimeStep
    ) -> BonusWeights:
        distance, reference = weights.kept
        reference = reference and reference.add_errors(memories.error, self.horizon)
        distance = self._add_distances(distance, memories.distances)
        return weights._replace(kept=EpisodicStatistics(distance, reference))

    def loss(self, weights: BonusWeights, batch: Transitions) -> tuple[Array, Metrics]:
        inverse, predictor = weights.trained
        loss = jnp.float32(0)
        metrics: Metrics = {}
        if self.embedding == "learned":
            loss, metrics = inverse.compute_loss(batch, self.weight_decay)
        if predictor:
            rnd_loss = compute_distillation_loss(predictor, weights.kept.reference, batch)
            loss, metrics = loss + rnd_loss, metrics | {"rnd_loss": rnd_loss}
        return loss, metrics

    def _add_distances(self, running_mean: RunningMean, distances: Array) -> RunningMean:
        is_finite = jnp.isfinite(distances)
        mean = jnp.where(is_finite, distances, 0).sum() / jnp.maximum(is_finite.sum(), 1)
        return running_mean.add(mean, self.horizon * self.neighbours, is_finite.sum())


def find_nearest_distances(query: Array, entries: Array, entry_count: Array, k: int) -> Array:
    """The squared distances from `query` to the `k` nearest of the first `entry_count` entries."""
    distances = jnp.square(entries - query[:, None]).sum(0)
    distances = jnp.where(jnp.arange(len(distances)) < entry_count, distances, jnp.inf)
    return -jax.lax.top_k(-distances, k)[0]
