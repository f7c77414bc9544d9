"""Count-based novelty of single features, such as pixels.

As in width-based planning (Lipovetzky and Geffner 2012), an observation is novel if one feature has
a value that is new to the episode. The weight of that value is its rarity over all episodes.
A reward starts a new episode here, since an observation may matter again after it. One with the
sign of the previous step's does not, or a cost for each step would remove the whole bonus.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from outrider.config import setting
from outrider.exploration.bonus import Bonus, BonusWeights
from outrider.networks.preprocessing import AgentTimeStep
from outrider.networks.quantization import LEVEL_COUNT
from outrider.specs import EnvironmentSpec


class FeatureTables(NamedTuple):
    counts: Array  # [LEVEL_COUNT, features]: the episodes in which each value occurred
    episode_count: Array


class FeatureMemory(NamedTuple):
    # These two are uint16 [features], with one bit for each level.
    seen_levels: Array  # in this episode
    new_levels: Array  # those that the newest step added
    reward_sign: Array  # of the newest step
    is_start: Array  # whether the newest step started an episode of the bonus


@dataclass(frozen=True, kw_only=True)
class FeatureCounts(Bonus):
    """The rarest (feature, quantized value) pair that is new to the episode."""

    name: ClassVar[str] = "feature-counts"
    reads_levels: ClassVar[bool] = True

    count_exponent: float = setting(
        0.5, "a pair's rarity is its fraction of episodes ^ -this", minimum=0, maximum=2
    )
    rarity_offset: float = setting(0.5, "subtracted from the rarity", minimum=0, maximum=1)

    def init(self, task: EnvironmentSpec, key: Array) -> BonusWeights:
        shape = LEVEL_COUNT, sum(part.size for part in task.parts)
        return BonusWeights(kept=FeatureTables(jnp.zeros(shape, jnp.int32), jnp.int32(0)))

    def init_memory(self, weights: BonusWeights) -> FeatureMemory:
        zeros = jnp.zeros(weights.kept.counts.shape[1], jnp.uint16)
        return FeatureMemory(zeros, zeros, jnp.float32(0), jnp.bool_(False))

    def acting_reward(
        self, weights: BonusWeights, memory: FeatureMemory, step: AgentTimeStep
    ) -> tuple[Array, FeatureMemory]:
        counts, episode_count = weights.kept
        levels = jnp.concatenate([x.ravel() for x in step.observation.levels])
        reward_sign = jnp.sign(step.reward)
        is_new_reward = (reward_sign != 0) & (reward_sign != memory.reward_sign)
        is_start = step.first | (is_new_reward & ~memory.is_start)
        seen_levels = jnp.where(is_start, 0, memory.seen_levels)
        new_levels = (1 << levels).astype(jnp.uint16) & ~seen_levels
        new_counts = counts.at[levels, np.arange(len(levels))].get(mode="promise_in_bounds") + 1.0
        min_count = jnp.min(new_counts, where=new_levels > 0, initial=jnp.inf)
        rarity = (episode_count / min_count) ** self.count_exponent
        # A pair is also rarer in a rare image, such as a room that few episodes have reached.
        mean_rarity = jnp.mean((episode_count / new_counts) ** self.count_exponent)
        bonus = (rarity - self.rarity_offset) * mean_rarity
        bonus = jnp.where(new_levels.any() & ~is_start, bonus, 0)
        return bonus, FeatureMemory(seen_levels | new_levels, new_levels, reward_sign, is_start)

    def track(
        self, weights: BonusWeights, memories: FeatureMemory, steps: AgentTimeStep
    ) -> BonusWeights:
        counts, episode_count = weights.kept
        shifts = np.arange(LEVEL_COUNT)[:, None]
        bits = memories.new_levels[:, None].astype(jnp.int32) >> shifts & 1
        tables = FeatureTables(counts + bits.sum(0), episode_count + memories.is_start.sum())
        return weights._replace(kept=tables)
