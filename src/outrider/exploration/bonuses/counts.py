"""Count-based novelty on quantized observations: rare observations, and rare effects of actions.

Each term is episodic novelty times lifelong rarity, as in Never Give Up (Badia et al. 2020).
Counting the effects of actions follows DoWhaM (Seurin et al. 2021).
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from outrider.config import setting
from outrider.exploration.action_history import record_visit
from outrider.exploration.bonus import Bonus, BonusWeights
from outrider.exploration.normalization import MIN_DIVISOR
from outrider.networks.observation_views import get_cell_shape
from outrider.networks.preprocessing import AgentTimeStep
from outrider.networks.quantization import hash_cells, hash_last_axis
from outrider.ops.running_statistics import RunningMean
from outrider.specs import EnvironmentSpec

_OBSERVATION_BITS, _EVENT_BITS = 20, 14
_NO_EVENT = 2**_EVENT_BITS  # out of range, so a scatter drops it
_MEAN_HORIZON = 8_000  # steps


class CountTables(NamedTuple):
    observation_counts: Array  # by hash: the visits that were new to their episode
    event_counts: Array  # the same for events
    term_means: RunningMean  # [2]
    step_count: Array
    initial_cells: Array  # [cells], a template for the memory


class CountMemory(NamedTuple):
    observation_hashes: Array  # [history], oldest first
    event_steps: Array  # by hash: the `step_count` at which each event was last rewarded
    cell_hashes: Array  # [cells]
    step_count: Array
    episode_start: Array
    # The newest step's measurements, for `track`.
    is_new: Array
    events: Array  # [cells]
    terms: Array  # [2]


@dataclass(frozen=True, kw_only=True)
class Counts(Bonus):
    """Observations and effects of actions that are new to the episode, weighted by their rarity."""

    name: ClassVar[str] = "counts"
    reads_symbols: ClassVar[bool] = True

    history: int = setting(
        128, "steps after which an observation or event is new again", minimum=1, maximum=65_536
    )
    event_weight: float = setting(
        0.5, "the weight of events, beside 1 - this for observations", minimum=0, maximum=1
    )
    count_exponent: float = setting(0.5, "an observation's term is its count ^ -this", minimum=0)

    def init(self, task: EnvironmentSpec, key: Array) -> BonusWeights:
        cell_count = sum(get_cell_shape(part)[0] for part in task.parts)
        tables = CountTables(
            jnp.zeros(2**_OBSERVATION_BITS, jnp.int32),
            jnp.zeros(2**_EVENT_BITS, jnp.int32),
            RunningMean(jnp.zeros(2), jnp.float32(0)),
            jnp.int32(0),
            jnp.zeros(cell_count, jnp.uint32),
        )
        return BonusWeights(kept=tables)

    def init_memory(self, weights: BonusWeights) -> CountMemory:
        cells, zero = weights.kept.initial_cells, jnp.int32(0)
        hashes, event_steps = jnp.zeros(self.history, jnp.uint32), jnp.full(_NO_EVENT, zero - 1)
        return CountMemory(
            hashes, event_steps, cells, zero, zero, jnp.bool_(False), cells, jnp.zeros(2)
        )

    def acting_reward(
        self, weights: BonusWeights, memory: CountMemory, step: AgentTimeStep
    ) -> tuple[Array, CountMemory]:
        tables, now = weights.kept, memory.step_count
        cells = hash_cells(step.observation.symbols)
        episode_start = jnp.where(step.first, now, memory.episode_start)

        is_new, hashes = record_visit(memory.observation_hashes, step)
        count = tables.observation_counts[_get_top_bits(hashes[-1], _OBSERVATION_BITS)] + 1.0
        novelty = (is_new & ~step.first) * count**-self.count_exponent

        # An event is (action, old hash, new hash) of one cell that changed.
        # A factored action is omitted, since nearly every one would make the event rare.
        action = jnp.asarray(step.observation.previous_action)
        action = jnp.full(cells.shape, 0 if action.ndim else action, jnp.uint32)
        event_hashes = hash_last_axis(jnp.stack([action, memory.cell_hashes, cells], -1))
        events = _get_top_bits(event_hashes, _EVENT_BITS)
        is_expired = memory.event_steps[events] < jnp.maximum(episode_start, now - self.history)
        is_rewarded = is_expired & (cells != memory.cell_hashes) & ~step.first
        max_count = 1 + tables.step_count / self.history
        rarities = jnp.sqrt(max_count / (tables.event_counts[events] + 1)) - 1
        events = jnp.where(is_rewarded, events, _NO_EVENT)

        terms = jnp.stack([novelty, jnp.max(rarities, where=is_rewarded, initial=0)])
        term_weights = jnp.array([1 - self.event_weight, self.event_weight])
        means = tables.term_means.add(terms, _MEAN_HORIZON).mean + MIN_DIVISOR
        return (terms / means) @ term_weights, CountMemory(
            hashes,
            memory.event_steps.at[events].set(now, mode="drop"),
            cells,
            now + 1,
            episode_start,
            is_new,
            events,
            terms,
        )

    def track(
        self, weights: BonusWeights, memories: CountMemory, steps: AgentTimeStep
    ) -> BonusWeights:
        observation_counts, event_counts, term_means, step_count, initial_cells = weights.kept
        indices = _get_top_bits(memories.observation_hashes[:, -1], _OBSERVATION_BITS)
        # `set` counts an event once, however many cells it occurred in.
        incremented = event_counts.at[memories.events].get(mode="clip") + 1
        tables = CountTables(
            observation_counts.at[indices].add(memories.is_new.astype(int)),
            event_counts.at[memories.events].set(incremented, mode="drop"),
            term_means.add(memories.terms.mean(0), _MEAN_HORIZON, len(indices)),
            step_count + len(indices),
            initial_cells,
        )
        return weights._replace(kept=tables)


def _get_top_bits(hashes: Array, bit_count: int) -> Array:
    return hashes >> (32 - bit_count)
