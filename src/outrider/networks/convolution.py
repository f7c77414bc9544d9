"""Convolutions, and the image encoder whose layers follow from an image's size."""

from collections.abc import Callable
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from outrider.networks.layers import sample_uniform_weights
from outrider.runtime.compilation import optimization_barrier
from outrider.specs import ObservationSpec

Pooling = Literal["off", "also", "only"]
Convolutions = Literal["nature", "light", "none"]

# Kernel, stride and filters of each layer.
_PIXEL_LAYERS = {
    "nature": ((8, 4, 32), (4, 2, 64), (3, 1, 64)),  # Mnih et al. 2015
    "light": ((4, 4, 16), (3, 3, 32)),
    "none": (),
}
_GRID_LAYERS = ((3, 1, 16),)
_HALVING_LAYER = (4, 2, 32)
_MAX_POSITIONS = 144  # in the input of the first dense layer
_MAX_PATCH_CHANNELS = 8  # up to here, one matrix product of all patches is faster on a CPU


def _convolve(x: Array, weight: Array, stride: int = 1) -> Array:
    axes = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, weight, (stride, stride), "VALID", (1, 1), (1, 1), axes)


def _extract_patches(x: Array, kernel: int) -> Array:
    """[n, h, w, c] to the kernel's input at each position, [n, h', w', kernel² c].

    One axis at a time: XLA would distribute nine separate slices over threads, which is slower.
    """
    for axis in (2, 1):
        length = x.shape[axis] - kernel + 1
        shifts = [jax.lax.slice_in_dim(x, i, i + length, axis=axis) for i in range(kernel)]
        x = jnp.concatenate(shifts, -1)
    return x


def _sum_columns(rows: Array) -> Array:
    return optimization_barrier(jnp.ones(len(rows))) @ rows


def _convolve_with_bias(x: Array, weight: Array, bias: Array) -> Array:
    return _convolve(x, weight) + bias


def _compute_convolution_gradients(
    residuals: tuple[Array, Array], output_gradient: Array
) -> tuple[Array, Array, Array]:
    x, weight = residuals
    kernel, rows = len(weight), output_gradient.reshape(-1, output_gradient.shape[-1])
    patch_gradient = rows @ optimization_barrier(weight.reshape(-1, rows.shape[-1]).T)
    patch_gradient = patch_gradient.reshape(*output_gradient.shape[:-1], *weight.shape[:-1])
    padding = [(before, kernel - 1 - before) for before in range(kernel)]
    input_gradient = sum(
        jnp.pad(patch_gradient[..., i, j, :], ((0, 0), padding[i], padding[j], (0, 0)))
        for i in range(kernel)
        for j in range(kernel)
    )
    # With batch and channels swapped, the weight's gradient is a convolution too.
    weight_gradient = _convolve(
        *optimization_barrier((x.swapaxes(0, 3), jnp.moveaxis(output_gradient, 0, 2)))
    )
    return (
        jnp.asarray(input_gradient),
        jnp.moveaxis(optimization_barrier(weight_gradient), 0, 2),
        _sum_columns(rows),
    )


# Stride 1. XLA's default gradient is over ten times slower inside a loop on a CPU.
_convolve_on_cpu = jax.custom_vjp(_convolve_with_bias)
_convolve_on_cpu.defvjp(
    lambda *arguments: (_convolve_with_bias(*arguments), arguments[:2]),
    _compute_convolution_gradients,
)


def _apply_affine(rows: Array, weight: Array, bias: Array) -> Array:
    return rows @ weight + bias


def _compute_tall_gradients(
    residuals: tuple[Array, Array], output_gradient: Array
) -> tuple[Array, Array, Array]:
    rows, weight = residuals
    output_gradient = optimization_barrier(output_gradient)
    return (
        output_gradient @ optimization_barrier(weight.T),
        optimization_barrier(output_gradient.T @ rows).T,
        _sum_columns(output_gradient),
    )


# For thousands of rows and few filters. On a CPU this halves the time of XLA's default gradient.
_apply_tall_affine = jax.custom_vjp(_apply_affine)
_apply_tall_affine.defvjp(
    lambda *arguments: (_apply_affine(*arguments), arguments[:2]), _compute_tall_gradients
)


def _space_to_depth(x: Array, block: int) -> Array:
    """[n, h, w, c] to [n, h / block, w / block, block² c]."""
    batch_size, height, width = len(x), x.shape[1] // block, x.shape[2] // block
    x = x[:, : height * block, : width * block].reshape(batch_size, height, block, width, -1)
    return x.swapaxes(2, 3).reshape(batch_size, height, width, -1)


def _count_positions(length: int, kernel: int, stride: int) -> int:
    return -(-length // kernel) if stride == kernel else (length - kernel) // stride + 1


class Convolution(eqx.Module):
    """A convolution over [n, height, width, channels]. Its stride divides its kernel.

    It is unpadded, except that tiles, which do not overlap, are padded with zeros.
    """

    weight: Array  # [kernel, kernel, channels, filters]
    bias: Array
    stride: int = eqx.field(static=True)

    def __init__(self, channels: int, layer: tuple[int, int, int], key: Array) -> None:
        kernel, self.stride, filters = layer
        fan_in = kernel * kernel * channels
        both = sample_uniform_weights(key, (fan_in + 1, filters), fan_in)
        self.weight, self.bias = both[:-1].reshape(kernel, kernel, channels, filters), both[-1]

    def __call__(self, x: Array) -> Array:
        kernel, _, channels, _ = self.weight.shape
        if self.stride == kernel:
            padding = [(0, -length % kernel) for length in x.shape[1:3]]
            tiles = _space_to_depth(jnp.pad(x, [(0, 0), *padding, (0, 0)]), kernel)
            return self._apply_to_patches(tiles, _apply_tall_affine)
        if jax.default_backend() != "cpu":
            return _convolve(x, self.weight, self.stride) + self.bias
        if self.stride == 1 and channels <= _MAX_PATCH_CHANNELS:
            return self._apply_to_patches(_extract_patches(x, kernel), _apply_affine)
        weight = _space_to_depth(self.weight[None], self.stride)[0]
        weight = weight.reshape(len(weight), len(weight), -1, len(self.bias))
        return _convolve_on_cpu(_space_to_depth(x, self.stride), weight, self.bias)

    def _apply_to_patches(self, patches: Array, affine: Callable[..., Array]) -> Array:
        weight = self.weight.reshape(patches.shape[-1], -1)
        rows = affine(patches.reshape(-1, len(weight)), weight, self.bias)
        return rows.reshape(*patches.shape[:-1], -1)


class ImageEncoder(eqx.Module):
    layers: tuple[Convolution, ...]
    pooling: Pooling = eqx.field(static=True)
    size: int = eqx.field(static=True)

    def __init__(
        self,
        part: ObservationSpec,
        frames: int,
        key: Array,
        pooling: Pooling = "off",
        convolutions: Convolutions = "nature",
    ) -> None:
        height, width, channels = part.image_shape
        channels *= frames
        layer_shapes: list[tuple[int, int, int]] = [
            *(_PIXEL_LAYERS[convolutions] if part.kind == "pixels" else _GRID_LAYERS)
        ]
        layers: list[Convolution] = []
        max_positions = _MAX_POSITIONS if layer_shapes and pooling != "only" else height * width
        while layer_shapes or (height * width > max_positions and min(height, width) >= 4):
            kernel, stride, filters = layer = (
                layer_shapes.pop(0) if layer_shapes else _HALVING_LAYER
            )
            layers.append(Convolution(channels, layer, jax.random.fold_in(key, len(layers))))
            height, width = (_count_positions(length, kernel, stride) for length in (height, width))
            channels = filters
        self.layers, self.pooling = tuple(layers), pooling
        self.size = channels * (height * width * (pooling != "only") + (pooling != "off"))

    def __call__(self, images: Array) -> Array:
        if not self.layers and self.pooling == "off":
            # This undoes the transposition that stacks the frames, so XLA removes both.
            return jax.lax.collapse(jnp.moveaxis(images, -1, -3), -3)
        x = images.reshape(-1, *images.shape[-3:])
        for layer in self.layers:
            x = jax.nn.relu(layer(x))
        features = [x.reshape(len(x), -1)] if self.pooling != "only" else []
        features += [x.max((1, 2))] if self.pooling != "off" else []
        return jnp.concatenate(features, -1).reshape(*images.shape[:-3], self.size)
