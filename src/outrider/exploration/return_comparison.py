"""A running test of whether some way of acting lowers an episode's return."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from outrider.ops.running_statistics import RunningMean

_HORIZON, _MIN_EPISODES = 100, 5
_MIN_STANDARD_ERRORS = 2


class ReturnComparison(NamedTuple):
    moments: RunningMean  # [control and treatment, return and squared return]

    @staticmethod
    def create_empty() -> ReturnComparison:
        return ReturnComparison(RunningMean(jnp.zeros((2, 2)), jnp.zeros((2, 1))))

    def add_episodes(self, returns: Array, is_treated: Array, has_ended: Array) -> ReturnComparison:
        """Each array has one entry for each environment."""
        is_counted = (jnp.stack([~is_treated, is_treated]) & has_ended).astype(float)
        counts = is_counted.sum(-1, keepdims=True)
        moments = is_counted @ jnp.stack([returns, returns**2], -1) / jnp.maximum(counts, 1)
        return ReturnComparison(self.moments.add(moments, _HORIZON, counts))

    @jax.jit  # it also runs outside compiled code, where each operation would compile separately
    def is_harmful(self) -> Array:
        """Whether the treated episodes' mean return is significantly lower."""
        (means, mean_squares), counts = self.moments.mean.T, self.moments.sample_count[:, 0]
        variance = (jnp.maximum(mean_squares - means**2, 0) / jnp.maximum(counts, 1)).sum()
        is_lower = means[0] - means[1] > _MIN_STANDARD_ERRORS * jnp.sqrt(variance)
        return is_lower & (counts >= _MIN_EPISODES).all()
