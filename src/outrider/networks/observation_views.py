"""The conversions of one part of an observation, each for a batch or a sequence of them."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from outrider.networks.quantization import LEVEL_COUNT, Quantizer
from outrider.ops.running_statistics import FeatureStatistics
from outrider.runtime.compilation import optimization_barrier
from outrider.runtime.pytree import get_shapes
from outrider.specs import ObservationSpec

_MAX_CELLS_PER_SIDE = 21
_PIXEL_RADIUS, _PIXEL_CLIP = 8, 5


def is_byte_image(part: ObservationSpec) -> bool:
    # Small grids often hold category codes, which dividing by 255 would map to nearly 0.
    return part.kind == "pixels" and part.dtype in ("uint8", "float16")  # see `downscale_spec`


def reshape_part(part: ObservationSpec, raw: Array) -> Array:
    """[n, *shape] to [n, size], or to [n, height, width, channels]."""
    if not part.is_image:
        return raw.reshape(len(raw), part.size)
    axis = 1 + part.height_axis
    return jnp.moveaxis(raw, (axis, axis + 1), (1, 2)).reshape(len(raw), *part.image_shape)


def normalize_part(part: ObservationSpec, statistics: FeatureStatistics | None, x: Array) -> Array:
    """`statistics` are for each channel or for each feature of `x`."""
    if part.kind == "category":
        return x - jnp.array(part.starts, jnp.int32)
    x = x.astype(jnp.float32)
    if statistics:
        return statistics.standardize(x.reshape(-1, len(statistics.mean))).reshape(x.shape)
    return x / 255 if is_byte_image(part) else x


def center_pixels(statistics: FeatureStatistics, x: Array) -> Array:
    """Each pixel's deviation from its mean, on a scale that the whole image shares."""
    deviations = _scale_deviations(statistics, statistics.max_deviation.max() / _PIXEL_RADIUS, x)
    return jnp.clip(deviations, -_PIXEL_CLIP, _PIXEL_CLIP)


def compute_levels(part: ObservationSpec, statistics: FeatureStatistics | None, x: Array) -> Array:
    """Each feature's uniform bin, modulo `LEVEL_COUNT`. The bins span its range in `statistics`."""
    if statistics:
        # An image has one range, since most of its pixels are constant at first.
        radius = statistics.max_deviation.max() if part.is_image else statistics.max_deviation
        x = _scale_deviations(statistics, 2 * radius / LEVEL_COUNT, x)
    elif is_byte_image(part):
        x = x / (256 / LEVEL_COUNT)
    return jnp.round(x.astype(float)).astype(int) % LEVEL_COUNT


def _scale_deviations(statistics: FeatureStatistics, unit: Array, x: Array) -> Array:
    deviations = x.reshape(-1, len(statistics.mean)) - statistics.mean
    return (deviations / jnp.where(unit > 0, unit, 1)).reshape(x.shape)


def get_cell_shape(part: ObservationSpec) -> tuple[int, int]:
    """The (cell count, channel count) of a part's symbols. Only an image has several cells."""
    _, cell_count, channel_count = get_shapes(
        lambda: split_cells(part, jnp.zeros((1, *part.shape)))
    ).shape
    return cell_count, channel_count


def split_cells(part: ObservationSpec, raw: Array) -> Array:
    """[n, *shape] to [n, cells, channels]. A large image is subsampled."""
    x = reshape_part(part, raw)
    if part.kind == "pixels":
        x = x[:, :: -(-x.shape[1] // _MAX_CELLS_PER_SIDE), :: -(-x.shape[2] // _MAX_CELLS_PER_SIDE)]
    return x.reshape(len(x), -1, x.shape[-1])


def quantize_part(quantizer: Quantizer | None, part: ObservationSpec, raw: Array) -> Array:
    cells = split_cells(part, raw)
    return quantizer.quantize(cells.astype(float)) if quantizer else cells


def list_frames(x: Array, first: Array, frame_count: int) -> list[Array]:
    """Each step's last `frame_count` frames, oldest first, padded with its episode's first."""

    def shift_sequence(sequence: Array, lag: int) -> Array:
        return sequence[frame_count - 1 - lag : len(sequence) - lag]

    frames = [shift_sequence(x, 0)]
    for lag in range(1, frame_count):
        starts = [shift_sequence(first, shorter_lag) for shorter_lag in range(lag)]
        is_before_episode = functools.reduce(jnp.logical_or, starts)
        frames.insert(0, jax.vmap(jnp.where)(is_before_episode, frames[0], shift_sequence(x, lag)))
    return frames


def stack_images(frames: list[Array]) -> Array:
    """`frames`, concatenated along their channels.

    On a CPU, XLA would fuse the frames' arithmetic into that interleaving, and not vectorize it.
    """
    return jax.lax.collapse(jnp.moveaxis(optimization_barrier(jnp.stack(frames, 1)), 1, -2), -2)
