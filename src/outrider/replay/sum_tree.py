"""Sampling in proportion to priority, in time that grows with the logarithm of the size."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_BRANCH_COUNT = 16  # one cache line of float32


class SumTree(NamedTuple):
    levels: tuple[Array, ...]  # each [nodes, _BRANCH_COUNT], from the leaves to one root node

    @staticmethod
    def create_empty(size: int) -> SumTree:
        levels: list[Array] = []
        while size > 1 or not levels:
            size = -(-size // _BRANCH_COUNT)
            levels.append(jnp.zeros((size, _BRANCH_COUNT)))
        return SumTree(tuple(levels))

    @property
    def total(self) -> Array:
        return self.levels[-1].sum()

    def set_leaves(self, indices: Array, values: Array) -> SumTree:
        """Parents are recomputed, so rounding errors do not accumulate and indices may repeat."""
        levels = []
        for level in self.levels:
            indices, branches = indices // _BRANCH_COUNT, indices % _BRANCH_COUNT
            levels.append(level.at[indices, branches].set(values, mode="promise_in_bounds"))
            values = levels[-1].at[indices].get(mode="promise_in_bounds").sum(-1)
        return SumTree(tuple(levels))

    def find_leaves(self, fractions: Array) -> tuple[Array, Array]:
        """The leaves at `fractions` of the total, and their values. None of them is zero."""
        branch_indices = np.arange(_BRANCH_COUNT, dtype=np.int32)
        prefix_matrix = (branch_indices[:, None] < branch_indices).astype(np.float32)
        remaining, indices = fractions * self.total, jnp.zeros(len(fractions), jnp.int32)
        for level in reversed(self.levels):
            children = level.at[indices].get(mode="promise_in_bounds")
            prefix_sums = jnp.dot(children, prefix_matrix, precision=jax.lax.Precision.HIGHEST)
            # The last nonzero child whose prefix sum is in range is valid under any rounding.
            is_candidate = (children > 0) & (prefix_sums <= remaining[:, None])
            branches = jnp.where(is_candidate, branch_indices, 0).max(-1)
            remaining -= jnp.where(is_candidate, prefix_sums, 0).max(-1)
            indices = indices * _BRANCH_COUNT + branches
        return indices, jnp.take_along_axis(children, branches[:, None], -1)[:, 0]
