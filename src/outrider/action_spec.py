"""An action space as an agent sees it, and the decoding of actions. It must not import JAX."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from jax import Array

type ActionPath = tuple[tuple[Literal["dict", "tuple"], str | int], ...]
"""Each container from the action to one of its leaves, with the key or index in it."""

type EnvAction = Any
"""An element of the environment's action space."""


@dataclass(frozen=True)
class ActionPart:
    """One leaf of the action. Each of its components has equally spaced values."""

    shape: tuple[int, ...]
    dtype: str
    counts: tuple[int, ...]
    minimums: tuple[float, ...]
    maximums: tuple[float, ...]
    is_ordinal: bool = False  # a Box, whose neighboring values have similar effects
    path: ActionPath = ()

    def list_values(self) -> np.ndarray:
        """The values of all components, concatenated."""
        ranges = map(np.linspace, self.minimums, self.maximums, self.counts, strict=True)
        values = np.concatenate([*ranges])
        is_float = np.issubdtype(self.dtype, np.floating)
        return (values if is_float else values.round()).astype(self.dtype)


class ComponentGroup(NamedTuple):
    """Consecutive components of one kind, whose values form one array."""

    component_count: int
    value_count: int  # of each component
    is_ordinal: bool


@dataclass(frozen=True)
class ActionSpec:
    """An agent's action is one index, which stands for a combination of all components.

    If `is_factored`, it is a vector with the index of each component's value.
    """

    parts: tuple[ActionPart, ...]
    is_factored: bool = False

    @functools.cached_property
    def counts(self) -> tuple[int, ...]:
        """The number of values of each component."""
        return tuple(count for part in self.parts for count in part.counts)

    @functools.cached_property
    def count(self) -> int:
        """The length of a vector of action values, or of a mask."""
        return sum(self.counts) if self.is_factored else math.prod(self.counts)

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        """The shape of an agent's action."""
        return (len(self.counts),) if self.is_factored else ()

    @functools.cached_property
    def groups(self) -> tuple[ComponentGroup, ...]:
        """The layout of a vector of action values. Unless factored, it has one component."""
        if not self.is_factored:
            return (ComponentGroup(1, self.count, False),)
        kinds = [(count, part.is_ordinal) for part in self.parts for count in part.counts]
        return tuple(ComponentGroup(len([*run]), *kind) for kind, run in itertools.groupby(kinds))

    @property
    def has_ordinal_parts(self) -> bool:
        return any(part.is_ordinal for part in self.parts)

    def describe(self, has_mask: bool) -> str:
        masked = "masked " * has_mask
        if not self.is_factored:
            return f"{self.count} {masked}actions"
        bounds = [
            f" in [{min(part.minimums):g}, {max(part.maximums):g}]"
            for part in self.parts
            if part.is_ordinal
        ]
        sizes = ", ".join(f"{x.component_count} x {x.value_count}" for x in self.groups)
        return f"{masked}factored actions{' and'.join(bounds)} (components x values: {sizes})"

    def make_zeros(self, *batch_shape: int) -> np.ndarray:
        """Valid agent actions, as a template for their shape and dtype."""
        return np.zeros((*batch_shape, *self.shape), np.int32)

    def sample(self, generator: np.random.Generator, mask: object = None) -> np.ndarray:
        """A uniformly random agent action that `mask` allows."""
        scores = (1 + generator.random(self.count)) * np.asarray(True if mask is None else mask)
        segments = np.split(scores, np.cumsum(self.counts[:-1] if self.is_factored else (), 0, int))
        return np.reshape([segment.argmax() for segment in segments], self.shape)

    def decode(self, action: int | Sequence[int] | np.ndarray) -> EnvAction:
        """The environment's action for an agent's `action`."""
        leaves = []
        for part, values, offsets, components in self._value_tables:
            indices = offsets + np.asarray(action)[components] if self.is_factored else action
            leaf = values[indices].reshape(part.shape).copy()
            leaves.append(leaf if part.shape or part.is_ordinal else int(leaf))
        return _nest_leaves(self._paths, leaves)

    def decode_batch(self, actions: np.ndarray) -> EnvAction:
        """`decode` for each row of `actions`. Each leaf of the result has a leading batch axis."""
        leaves = [
            values[offsets + actions[:, components] if self.is_factored else actions].reshape(
                len(actions), *part.shape
            )
            for part, values, offsets, components in self._value_tables
        ]
        return _nest_leaves(self._paths, leaves)

    def encode(self, action: EnvAction) -> np.ndarray:
        """The nearest agent action. Raises ValueError if `action` is outside the space."""
        indices = []
        for part in self.parts:
            leaf = np.asarray(functools.reduce(lambda x, key: x[key[1]], part.path, action), float)
            if leaf.squeeze().shape != np.empty(part.shape).squeeze().shape:
                raise ValueError(f"its shape is {leaf.shape}, not {part.shape}")
            low, high, values = np.array(part.minimums), np.array(part.maximums), leaf.ravel()
            tolerance = 1e-6 * np.maximum(np.abs(low), np.abs(high)) * part.is_ordinal
            is_valid = (values >= low - tolerance) & (values <= high + tolerance)
            is_valid &= part.is_ordinal | (values == values.round())
            if not is_valid.all():
                i, kind = is_valid.argmin(), "a number" if part.is_ordinal else "an integer"
                raise ValueError(f"{values[i]:g} is not {kind} in [{low[i]:g}, {high[i]:g}]")
            fractions = (values - low) / np.where(high > low, high - low, 1)
            indices.append(np.round(fractions * (np.array(part.counts) - 1)).astype(np.int32))
        components = np.concatenate(indices)
        if self.is_factored:
            return components
        return np.asarray(np.ravel_multi_index(tuple(components), self.counts), np.int32)

    def decode_traced(self, action: Array) -> EnvAction:
        """`decode`, inside a compiled function."""
        return _nest_leaves(self._paths, self.list_traced_leaves(action))

    def list_traced_leaves(self, action: Array) -> list[Array]:
        """The leaves of `decode_traced`, one for each of `parts`."""
        jnp, leaves = action.__array_namespace__(), []
        for part, values, offsets, components in self._value_tables:
            table = jnp.asarray(values, np.float32 if values.dtype.kind == "f" else np.int32)
            indices = offsets + action[components] if self.is_factored else action
            leaves.append(table[indices].reshape(part.shape))
        return leaves

    def list_combinations(self) -> np.ndarray:
        """[count, components]: each component's index from 0, the last one varying fastest."""
        return np.stack(np.unravel_index(np.arange(self.count), self.counts), -1)

    @functools.cached_property
    def _paths(self) -> list[ActionPath]:
        return [part.path for part in self.parts]

    @functools.cached_property
    def _value_tables(self) -> list[tuple[ActionPart, np.ndarray, np.ndarray, slice]]:
        """Each part with its values, its components' offsets in those, and their indices.

        Unless factored, the values have one row for each combination.
        """
        tables, start = [], 0
        for part in self.parts:
            values, offsets = part.list_values(), np.cumsum((0, *part.counts[:-1]))
            components = slice(start, start := start + len(part.counts))
            if not self.is_factored:
                values = values[offsets + self.list_combinations()[:, components]]
            tables.append((part, values, offsets, components))
        return tables


def _nest_leaves(paths: list[ActionPath], leaves: Sequence[object]) -> EnvAction:
    if not paths[0]:
        return leaves[0]
    children = {}
    pairs = zip(paths, leaves, strict=True)
    for (_, key), group in itertools.groupby(pairs, lambda pair: pair[0][0]):
        child_paths, child_leaves = zip(*group, strict=True)
        children[key] = _nest_leaves([path[1:] for path in child_paths], child_leaves)
    return children if paths[0][0][0] == "dict" else tuple(children.values())
