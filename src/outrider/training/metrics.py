"""The sums that the compiled step accumulates, and their conversion to a row of metrics."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from outrider.exploration.bonus import Metrics
from outrider.loggers.base import MetricsRow
from outrider.ops.running_statistics import add_compensated
from outrider.runtime.pytree import map_leaves
from outrider.specs import SUCCESS_KEY, RawTimeStep

INFO_PREFIX = "info/"
ROW_FIELDS = ("finished_totals", "update_count", "sums", "info_totals")


class MetricsAccumulator(NamedTuple):
    episode_totals: Array  # [num_envs, 2], the return and length of each unfinished episode
    rounding_errors: Array  # [num_envs, 2], of those sums
    episode_count: Array
    first_reward_step: Array  # of the first positive reward, or 0
    # The fields below cover the steps since the last row.
    finished_totals: Array  # [3]: the sum of returns, the sum of lengths, and the episode count
    update_count: Array
    sums: Metrics
    info_totals: Array | None  # [2, info keys]: the sum and count of the values that episodes had

    @staticmethod
    def create_empty(
        num_envs: int, metric_names: Iterable[str], info_count: int = 0
    ) -> MetricsAccumulator:
        totals, zero = jnp.zeros((num_envs, 2)), jnp.int32(0)
        sums = dict.fromkeys(metric_names, jnp.float32(0))
        info_totals = jnp.zeros((2, info_count)) if info_count else None
        return MetricsAccumulator(totals, totals, zero, zero, jnp.zeros(3), zero, sums, info_totals)

    def add_steps(
        self, steps: RawTimeStep, step_count: Array, env_indices: Array | None = None
    ) -> MetricsAccumulator:
        selected = slice(None) if env_indices is None else env_indices
        ones = jnp.ones_like(steps.reward)
        increments = jnp.stack([steps.reward, ones], -1)
        sums = add_compensated(
            self.episode_totals[selected], self.rounding_errors[selected], increments
        )
        totals, errors = (jnp.where(steps.first[:, None], 0, x) for x in sums)
        finished = jnp.where(steps.last[:, None], jnp.concatenate([totals, ones[:, None]], -1), 0)
        if env_indices is not None:
            totals = self.episode_totals.at[env_indices].set(totals)
            errors = self.rounding_errors.at[env_indices].set(errors)
        is_first_reward = (self.first_reward_step == 0) & (steps.reward > 0).any()
        info_totals = self.info_totals
        if steps.info is not None and info_totals is not None:
            has_value = steps.last[:, None] & jnp.isfinite(steps.info)
            info_totals += jnp.stack([jnp.where(has_value, steps.info, 0), has_value]).sum(1)
        return self._replace(
            info_totals=info_totals,
            episode_totals=totals,
            rounding_errors=errors,
            episode_count=self.episode_count + steps.last.sum(),
            first_reward_step=jnp.where(is_first_reward, step_count, self.first_reward_step),
            finished_totals=self.finished_totals + finished.sum(0),
        )

    def add_update(self, metrics: Metrics) -> MetricsAccumulator:
        sums = {name: total + metrics[name] for name, total in self.sums.items()}
        return self._replace(update_count=self.update_count + 1, sums=sums)

    def start_row(self) -> MetricsAccumulator:
        return self._replace(**{x: map_leaves(np.zeros_like, getattr(self, x)) for x in ROW_FIELDS})

    def compute_row(self, info_keys: Sequence[str] = ()) -> MetricsRow:
        row: MetricsRow = {"episodes": int(self.episode_count)}
        return_sum, length_sum, count = np.asarray(self.finished_totals).tolist()
        if count:
            row |= {"train_return": return_sum / count, "train_length": length_sum / count}
        if update_count := int(self.update_count):
            row |= {name: float(total) / update_count for name, total in self.sums.items()}
        for index, key in enumerate(info_keys):
            total, value_count = np.asarray(self.info_totals)[:, index].tolist()
            if value_count and key == SUCCESS_KEY:  # an episode that reports none has failed
                row["train_success_rate"] = total / count
            elif value_count:
                row[INFO_PREFIX + key] = total / value_count
        return row
