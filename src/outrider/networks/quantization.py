"""Observations as discrete symbols that are stable under sensor noise and ignore a timer."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from outrider.runtime.compilation import optimization_barrier

LEVEL_COUNT = 16
_EMBEDDING_SIZE, _EMBEDDING_SCALE = 8, 0.45
_MAX_COMBINED_CHANNELS = 3
_CALIBRATION_STEPS = 31
_RADIUS_IN_MEDIAN_CHANGES = 6  # about 6 standard deviations of Gaussian noise
_MAX_DRIFT = 0.9
_MIN_DRIFT_RATE = 0.01


class Quantizer(NamedTuple):
    """A codebook for each channel, built by leader clustering: a distant value gets a new center.

    The radius follows from the median change between steps, which is 0 for a mostly static image,
    and the noise level for a noisy one. It is 0 for integers.
    """

    centers: Array  # [channels, LEVEL_COUNT], infinite where unused
    member_counts: Array  # [channels, LEVEL_COUNT]
    median_changes: Array  # [_CALIBRATION_STEPS, channels], 0 where the values were integers
    drift: Array  # [cells, channels], the running mean of the sign of a step's change
    previous_values: Array  # [cells, channels], in the first environment

    @staticmethod
    def create_empty(cell_count: int, channel_count: int) -> Quantizer:
        centers = jnp.full((channel_count, LEVEL_COUNT), jnp.inf, jnp.float32)
        changes = jnp.zeros((_CALIBRATION_STEPS, channel_count))
        zeros = jnp.zeros((cell_count, channel_count))
        return Quantizer(centers, jnp.zeros_like(centers), changes, zeros, zeros)

    def quantize(self, values: Array) -> Array:
        """The nearest center of `values` [..., cells, channels]; 0 for a monotonic feature."""
        # A loop over flat rows is one vectorized kernel, several times as fast as `argmin`.
        rows = values.reshape(*values.shape[:-2], -1)
        symbols, min_distance = jnp.zeros(rows.shape, int), jnp.full(rows.shape, jnp.inf)
        for symbol, centers in enumerate(jnp.tile(self.centers.T, len(self.drift))):
            distance = jnp.abs(rows - centers)
            symbols = jnp.where(distance < min_distance, symbol, symbols)
            min_distance = jnp.minimum(distance, min_distance)
        # Fused into a reduction over channels, the loop would not be vectorized.
        symbols = optimization_barrier(symbols).reshape(values.shape)
        return jnp.where(jnp.abs(self.drift) > _MAX_DRIFT, 0, symbols)

    def add(self, values: Array, first: Array, batch_count: Array) -> Quantizer:
        """Add one step of each environment, [envs, cells, channels]. `batch_count` starts at 1."""
        change = values[0] - self.previous_values
        rate = jnp.maximum(_MIN_DRIFT_RATE, 1 / batch_count) * ~first[0]

        def record_change() -> Quantizer:
            is_integer = (values == jnp.round(values)).all((0, 1))
            median = jnp.where(is_integer, 0, jnp.median(jnp.abs(change), 0))
            index = batch_count.astype(int) - 1
            return self._replace(median_changes=self.median_changes.at[index].set(median))

        updated: Quantizer = jax.lax.cond(
            batch_count <= _CALIBRATION_STEPS, record_change, lambda: self._cluster_values(values)
        )
        drift = self.drift + rate * (jnp.sign(change) - self.drift)
        return updated._replace(drift=drift, previous_values=values[0])

    def _cluster_values(self, values: Array) -> Quantizer:
        """Add at most one center to each channel, and move each to the mean of its members."""
        channels = np.arange(values.shape[-1])
        values = values.reshape(-1, len(channels)).T
        radius = _RADIUS_IN_MEDIAN_CHANGES * jnp.median(self.median_changes, 0)
        distances = jnp.abs(values[:, None] - self.centers[..., None]).min(1)
        used_count = jnp.isfinite(self.centers).sum(1)
        new_index = jnp.where(distances.max(1) > radius, used_count, LEVEL_COUNT)
        farthest = values[channels, distances.argmax(1)]
        centers = self.centers.at[channels, new_index].set(farthest, mode="drop")

        offsets = values[:, None] - centers[..., None]
        max_offset = jnp.minimum(jnp.abs(offsets).min(1), radius[:, None])
        is_member = jnp.abs(offsets) <= max_offset[:, None]
        member_counts = self.member_counts + is_member.sum(-1)
        shift = jnp.where(is_member, offsets, 0).sum(-1) / jnp.maximum(member_counts, 1)
        return self._replace(centers=centers + shift, member_counts=member_counts)


class SymbolEncoder(eqx.Module):
    """Each cell's embedding, the ReLU of a sum over its channels, with weights shared by all."""

    embeddings: Array  # [channels, LEVEL_COUNT, _EMBEDDING_SIZE]
    size: int = eqx.field(static=True)

    def __init__(self, image_shape: tuple[int, int, int], frames: int, key: Array) -> None:
        height, width, channel_count = image_shape
        shape = (channel_count * frames, LEVEL_COUNT, _EMBEDDING_SIZE)
        self.embeddings = _EMBEDDING_SCALE * jax.random.normal(key, shape)
        self.size = height * width * _EMBEDDING_SIZE

    def __call__(self, symbols: Array) -> Array:
        channels = np.arange(len(self.embeddings))
        if len(channels) > _MAX_COMBINED_CHANNELS or symbols.size < LEVEL_COUNT ** len(channels):
            x = jax.nn.relu(self.embeddings[channels, symbols].sum(-2))
        else:  # the same values, from one gather in a table of every combination of symbols
            table = self.embeddings[0]
            for embeddings in self.embeddings[1:]:
                table = (embeddings[:, None] + table).reshape(-1, _EMBEDDING_SIZE)
            indices = (symbols * LEVEL_COUNT**channels).sum(-1)
            x = jax.nn.relu(table).at[indices].get(mode="promise_in_bounds")
        return x.reshape(*symbols.shape[:-3], self.size)


def hash_last_axis(values: Array, seed: int = 0) -> Array:
    """A uint32 hash of each vector of integers."""
    multipliers = np.random.RandomState(seed).randint(0, 2**32, values.shape[-1], np.uint32) | 1
    bits = ((values.astype(jnp.uint32) + 1) * multipliers).sum(-1)
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):  # MurmurHash3's finalizer
        bits = (bits ^ bits >> shift) * np.uint32(multiplier)
    return bits


def hash_cells(symbols: tuple[Array, ...]) -> Array:
    """[..., cells]: a hash of each cell of each part, which does not depend on its position."""
    return jnp.concatenate([hash_last_axis(x, index + 1) for index, x in enumerate(symbols)], -1)
