"""A few coefficients in place of the many values of an ordinal action component.

An update at one value then changes its neighbors too, and the cost of a network's output layer is
independent of the number of values.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import Array

from outrider.action_spec import ActionSpec, ComponentGroup
from outrider.ops.action_values import map_groups


class ActionBasis(NamedTuple):
    max_size: int
    make_matrix: Callable[[int, int], np.ndarray]  # of (size, value count), with that shape

    def count_coefficients(self, actions: ActionSpec) -> int:
        return sum(group.component_count * self.get_size(group) for group in actions.groups)

    def get_size(self, group: ComponentGroup) -> int:
        return min(group.value_count, self.max_size) if group.is_ordinal else group.value_count

    def expand(self, actions: ActionSpec, coefficients: Array) -> Array:
        """[..., actions]. A component that is not ordinal has one coefficient for each value."""

        def expand_group(x: Array, group: ComponentGroup) -> Array:
            if not group.is_ordinal:
                return x
            return x @ self.make_matrix(x.shape[-1], group.value_count).astype(np.float32)

        return map_groups(actions, expand_group, coefficients, self.get_size)


@functools.cache
def _make_polynomials(size: int, value_count: int) -> np.ndarray:
    """Orthogonal polynomials with an RMS of 1 / degree, so that coarse terms are learned first."""
    points = np.linspace(-1, 1, value_count)
    orthonormal, triangular = np.linalg.qr(np.polynomial.legendre.legvander(points, size - 1))
    scales = np.sign(np.diag(triangular)) * value_count**0.5 / np.arange(size).clip(min=1)
    return np.asarray(orthonormal * scales).T


@functools.cache
def _make_interpolation(size: int, value_count: int) -> np.ndarray:
    points = np.linspace(0, size - 1, value_count)
    return np.maximum(1 - np.abs(points - np.arange(size)[:, None]), 0)


POLYNOMIAL_BASIS = ActionBasis(9, _make_polynomials)
# Linear interpolation between the values at the minimum, the center and the maximum.
ANCHOR_BASIS = ActionBasis(3, _make_interpolation)
