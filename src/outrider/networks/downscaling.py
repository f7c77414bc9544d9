"""Downscaling of large images, before they are stored or read by a network."""

import math
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import sequential_vmap

from outrider.specs import EnvironmentSpec, ObservationSpec, RawTimeStep

_MIN_SIDE = 36  # the receptive field of the largest convolutional encoder


def downscale_spec(spec: EnvironmentSpec, image_size: int) -> EnvironmentSpec:
    """`spec` with each large image reduced to about `image_size`² pixels; 0 is no limit."""
    return replace(spec, parts=tuple(_downscale_part(part, image_size) for part in spec.parts))


def downscale_step(downscaled_spec: EnvironmentSpec, step: RawTimeStep) -> RawTimeStep:
    """One environment's `step`, in the shapes of `downscaled_spec`, and without its info."""
    observation = tuple(map(_resize_image, downscaled_spec.parts, step.observation, strict=True))
    return step._replace(observation=observation, info=None)


def _resize_image(part: ObservationSpec, image: Array) -> Array:
    def resize(x: Array) -> Array:
        # Unlike a box filter, this one also encodes positions within an output pixel.
        resized = jax.image.resize(x.astype(jnp.float32), part.shape, "linear", antialias=True)
        return jnp.asarray(resized, part.dtype)

    if image.shape == part.shape:
        return image
    # One image at a time stays in a CPU's cache, which is up to four times as fast as a batch.
    if jax.default_backend() == "cpu":
        return jnp.asarray(sequential_vmap(resize)(image))  # type: ignore[no-untyped-call]
    return resize(image)


def _downscale_part(part: ObservationSpec, image_size: int) -> ObservationSpec:
    if part.kind != "pixels" or not image_size:
        return part
    height, width, _ = part.image_shape
    scale = max(image_size / math.sqrt(height * width), _MIN_SIDE / min(height, width))
    sides, axis = (round(height * scale), round(width * scale)), part.height_axis
    if sides[0] * sides[1] >= height * width:
        return part
    # Rounding to bytes would erase a detail that is small or has low contrast.
    dtype = "float16" if part.dtype == "uint8" else "float32"
    return replace(part, shape=(*part.shape[:axis], *sides, *part.shape[axis + 2 :]), dtype=dtype)
