"""Statistics of what a run has observed, from the steps in its replay buffer."""

import functools
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np

from outrider.diagnostics.fields import Field, FieldColumns, FieldEncoder
from outrider.diagnostics.saved_replay import HostItem, SavedReplay
from outrider.runtime.pytree import map_leaves

_MAX_CLASSIFIED_ITEMS = 20_000
_MIN_CLOCK_VALUES = 8
_MIN_CLOCK_CONSISTENCY = 0.99
_MAX_NOISE_CORRELATION, _MAX_NOISE_PREDICTABILITY = 0.2, 0.03
_MAX_NOISE_COLLISION_RATE = 0.6  # a field that rarely changes adds no observations
_RECENT_FRACTION = 0.25

type FieldKind = Literal["state", "clock", "noise", "constant"]


class FieldSummary(NamedTuple):
    field: Field
    kind: FieldKind
    minimum: float
    maximum: float
    distinct_count: int


class Episodes(NamedTuple):
    """Those whose every step is in the buffer, and that terminated or reached any time limit."""

    returns: np.ndarray
    lengths: np.ndarray
    is_terminated: np.ndarray


class _Columns(NamedTuple):
    fields: FieldColumns
    actions: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray
    first: np.ndarray
    last: np.ndarray


@dataclass(frozen=True)
class Exploration:
    """Each array has one row for each item, sorted by time."""

    fields: list[FieldSummary]
    values: np.ndarray  # [items, fields]
    hashes: np.ndarray  # uint64 [fields, items], whose sum over fields identifies an observation
    steps: np.ndarray  # the run's step count
    episode_steps: np.ndarray
    rewards: np.ndarray  # without those of first steps
    episodes: Episodes
    is_complete: bool  # whether it covers the whole run

    @classmethod
    def compute(cls, replay: SavedReplay, time_limit: int | None) -> Self:
        encoders = [
            FieldEncoder(part, (x.step.observation[index] for x in replay.iterate_segments()))
            for index, part in enumerate(replay.spec.parts)
        ]

        def extract_columns(items: HostItem) -> _Columns:
            step = items.step
            parts = map(FieldEncoder.encode, encoders, step.observation, strict=True)
            fields = map_leaves(lambda *x: np.concatenate(x, 1), *parts)
            return _Columns(fields, np.asarray(items.action), *step[1:5])

        columns, ages = replay.map_items(extract_columns), replay.order.ages
        indices, is_oldest = np.arange(len(ages)), np.diff(ages, prepend=0) >= 0
        starts = np.maximum.accumulate(np.where(columns.first | is_oldest, indices, 0))
        episode_steps = indices - starts
        hashes = _mix_hashes(columns.fields.hashes.T)
        fields = [field for encoder in encoders for field in encoder.fields]
        ranges = [bounds for encoder in encoders for bounds in encoder.list_ranges()]
        summaries = []
        for index, (field, bounds) in enumerate(zip(fields, ranges, strict=True)):
            count = _count_distinct(columns.fields.hashes[:, index])
            series = columns.fields.values[:, index], hashes[index], columns.actions, episode_steps
            kind = _classify_field(count, *(x[:_MAX_CLASSIFIED_ITEMS] for x in series))
            summaries.append(FieldSummary(field, kind, *bounds, count))

        # Resuming truncates episodes too, whose partial sum of costs could pass for a success.
        is_whole = (columns.discounts == 0) | (episode_steps >= (time_limit or 1))
        ends = np.flatnonzero(columns.last & columns.first[starts] & is_whole)
        totals = np.cumsum(columns.rewards, dtype=float)
        episodes = Episodes(
            totals[ends] - totals[starts[ends]], episode_steps[ends], columns.discounts[ends] == 0
        )
        by_time = np.argsort(-ages, kind="stable")
        steps = np.cumsum(~columns.first[by_time])
        return cls(
            summaries,
            columns.fields.values[by_time],
            hashes[:, by_time],
            steps + (replay.step_count - steps[-1]),
            episode_steps[by_time],
            columns.rewards[~columns.first],
            episodes,
            replay.is_complete,
        )

    @property
    def nuisance_fields(self) -> list[FieldSummary]:
        """Clocks and noise, unless there is no other field that varies."""
        has_state = any(x.kind == "state" for x in self.fields)
        return [x for x in self.fields if has_state and x.kind in ("clock", "noise")]

    @functools.cached_property
    def discovery_steps(self) -> np.ndarray:
        """The step at which each distinct observation first occurred."""
        return self._list_discovery_steps(self.hashes.sum(0))

    @functools.cached_property
    def state_discovery_steps(self) -> np.ndarray:
        """The same, without `nuisance_fields`."""
        if not self.nuisance_fields:
            return self.discovery_steps
        return self._list_discovery_steps(self._state_hashes)

    @property
    def recent_step_count(self) -> int:
        return int(_RECENT_FRACTION * (self.steps[-1] - self.steps[0]))

    def count_recent_states(self) -> int:
        """The states that first occurred in the last `recent_step_count` steps."""
        return int((self.state_discovery_steps > self.steps[-1] - self.recent_step_count).sum())

    def compute_novelty_shares(self) -> list[float]:
        """For each field, the fraction of distinct observations that only it distinguishes.

        Other clocks and noise are omitted, since any one of them can make all observations differ.
        """
        state_count, shares = len(self.state_discovery_steps), []
        nuisance_names = {x.field.name for x in self.nuisance_fields}
        for summary, hashes in zip(self.fields, self.hashes, strict=True):
            if summary.field.name in nuisance_names:
                shares.append(1 - state_count / _count_distinct(self._state_hashes + hashes))
            else:
                shares.append(1 - _count_distinct(self._state_hashes - hashes) / state_count)
        return shares

    @functools.cached_property
    def _state_hashes(self) -> np.ndarray:
        nuisance_names = {x.field.name for x in self.nuisance_fields}
        is_state = [x.field.name not in nuisance_names for x in self.fields]
        return np.asarray(self.hashes[is_state].sum(0))

    def _list_discovery_steps(self, hashes: np.ndarray) -> np.ndarray:
        order = np.argsort(hashes)
        group_starts = np.flatnonzero(np.diff(hashes[order], prepend=~hashes[order[:1]]))
        return np.asarray(self.steps[np.sort(np.minimum.reduceat(order, group_starts))])


def _mix_hashes(hashes: np.ndarray) -> np.ndarray:
    """Each field gets its own nonlinear function, so that sums over fields rarely collide."""
    multipliers = np.random.default_rng(0).integers(2**64, size=(len(hashes), 1), dtype=np.uint64)
    mixed = (hashes.astype(np.uint64, order="C") + 1) * (multipliers | 1)
    return np.asarray((mixed ^ mixed >> 32) * (multipliers | 1))


def _count_distinct(values: np.ndarray) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(values))))


def _count_equal_pairs(keys: np.ndarray) -> int:
    counts = np.unique_counts(keys).counts
    return int(counts @ (counts - 1))


def _compute_collision_rate(hashes: np.ndarray, keys: np.ndarray) -> float:
    """The probability that items with equal `keys` have equal `hashes`, or 0 if few keys recur."""
    keys = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    pair_count = _count_equal_pairs(keys)
    return _count_equal_pairs(keys + hashes) / pair_count if pair_count > len(keys) / 10 else 0.0


def _classify_field(
    distinct_count: int,
    values: np.ndarray,
    hashes: np.ndarray,
    actions: np.ndarray,
    episode_steps: np.ndarray,
) -> FieldKind:
    """A clock depends only on time. Noise is independent of its last value and of the action."""
    if distinct_count == 1:
        return "constant"
    later = np.flatnonzero(episode_steps > 0)
    previous, current = values[later - 1].astype(float), values[later].astype(float)
    if len(later) < _MIN_CLOCK_VALUES or not (previous.std() and current.std()):
        return "state"
    if distinct_count >= _MIN_CLOCK_VALUES:
        changes = current - previous
        rate = np.median(changes)
        constant_rate_fraction = np.mean(np.abs(changes - rate) < 0.1 * abs(rate))
        repeat_fraction = _compute_collision_rate(hashes, episode_steps)
        if max(constant_rate_fraction, repeat_fraction) >= _MIN_CLOCK_CONSISTENCY:
            return "clock"
    previous_actions = actions[later - 1].reshape(len(later), -1)
    predictors = np.column_stack([previous, previous_actions])
    correlations = np.corrcoef(current, predictors[:, predictors.std(0) > 0].T)[0, 1:]
    if np.abs(correlations).max() > _MAX_NOISE_CORRELATION:
        return "state"
    base_rate = _compute_collision_rate(hashes[later], np.zeros_like(later))
    keys = hashes[later - 1]
    if actions.ndim == 1:  # factored actions rarely recur, so they cannot be part of a key
        keys = keys + actions[later - 1].astype(np.uint64)
    predictability = _compute_collision_rate(hashes[later], keys) - base_rate
    is_noise = base_rate < _MAX_NOISE_COLLISION_RATE and predictability < _MAX_NOISE_PREDICTABILITY
    return "noise" if is_noise else "state"
