"""The hidden layers, which accept every kind of observation."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from outrider.errors import UsageError
from outrider.networks.convolution import Convolutions, ImageEncoder, Pooling
from outrider.networks.layers import (
    Dense,
    layer_norm,
    sample_factorized_noise,
    sample_uniform_weights,
)
from outrider.networks.preprocessing import Features
from outrider.networks.quantization import SymbolEncoder
from outrider.runtime.prng import split_optional_key
from outrider.specs import EnvironmentSpec, ObservationSpec

type EncoderFactory = Callable[[EnvironmentSpec, Array], Callable[..., Array]]
"""Returns an Equinox module that maps the parts of one observation to a vector."""


def compute_table_offsets(
    spec: EnvironmentSpec, frames: int
) -> tuple[tuple[tuple[int, ...], ...], int]:
    """For each part, the first table row of each categorical component; and the row count."""
    offsets, row_count = [], 0
    for part in spec.parts:
        *starts, row_count = np.cumsum((row_count, *part.counts * frames)).tolist()
        offsets.append(tuple(starts))
    return tuple(offsets), row_count


class Encoder(eqx.Module):
    """The first hidden layer, before its activation: one linear map of all the parts."""

    images: tuple[ImageEncoder | SymbolEncoder | None, ...]
    dense: Dense | None
    table: Array | None  # a row for each category: a lookup is far cheaper than a one-hot product
    table_sigma: Array | None
    offsets: tuple[tuple[int, ...], ...] = eqx.field(static=True)

    def __init__(
        self,
        spec: EnvironmentSpec,
        width: int,
        key: Array,
        *,
        frames: int = 1,
        sigma: float = 0.0,
        pooling: Pooling = "off",
        convolutions: Convolutions = "nature",
        embeds_grids: bool = False,
    ) -> None:
        def build_image_encoder(part: ObservationSpec, key: Array) -> ImageEncoder | SymbolEncoder:
            if embeds_grids and part.kind == "grid":
                return SymbolEncoder(part.image_shape, frames, key)
            return ImageEncoder(part, frames, key, pooling, convolutions)

        dense_key, table_key, *part_keys = jax.random.split(key, 2 + len(spec.parts))
        self.offsets, row_count = compute_table_offsets(spec, frames)
        self.images = tuple(
            build_image_encoder(part, part_key) if part.is_image else None
            for part, part_key in zip(spec.parts, part_keys, strict=True)
        )
        input_size = sum(image.size for image in self.images if image)
        input_size += sum(part.size * frames for part in spec.parts if part.kind == "vector")
        self.dense = Dense(input_size, width, dense_key, sigma) if input_size else None
        # Rows are initialized small, so that a few updates can dominate one.
        fan_in, shape = 10 * sum(map(len, self.offsets)), (row_count, width)
        self.table = sample_uniform_weights(table_key, shape, fan_in) if row_count else None
        self.table_sigma = (
            jnp.full(shape, sigma / math.sqrt(fan_in), jnp.float32) if row_count and sigma else None
        )

    def __call__(self, features: Features, noise_key: Array | None = None) -> Array:
        vectors, codes = [], []
        for x, image, offsets in zip(features, self.images, self.offsets, strict=True):
            if offsets:
                codes.append(x + jnp.array(offsets))
            else:
                vectors.append(image(x) if image else x)
        total = jnp.float32(0)
        if self.dense:
            total = self.dense(jnp.concatenate(vectors, -1), noise_key)
        if self.table is not None:
            indices = jnp.concatenate(codes, -1)

            def gather_rows(table: Array) -> Array:
                return table.at[indices].get(mode="promise_in_bounds")

            rows = gather_rows(self.table)
            if noise_key is not None and self.table_sigma is not None:
                table_key = jax.random.fold_in(noise_key, 1)
                noise, _ = sample_factorized_noise(table_key, *self.table.shape)
                rows += gather_rows(self.table_sigma) * gather_rows(noise)
            total += rows.sum(-2)
        return total


@dataclass(frozen=True)
class _ModuleStructure:
    """A module without its arrays. All compare equal, since each may hold new lambdas."""

    unflatten: Callable[[list[Array]], Callable[..., Array]] = field(compare=False)


class CustomEncoder(eqx.Module):
    """The user's module in place of the convolutions and lookups."""

    arrays: list[Array]
    dense: Dense
    structure: _ModuleStructure = eqx.field(static=True)
    unbatched_rank: int = eqx.field(static=True)  # of the first part

    def __init__(
        self,
        factory: EncoderFactory,
        spec: EnvironmentSpec,
        width: int,
        key: Array,
        *,
        frames: int,
        sigma: float,
    ) -> None:
        module_key, dense_key = jax.random.split(key)
        module = factory(spec, module_key)
        parameters, static = eqx.partition(module, eqx.is_inexact_array)
        self.arrays, tree_structure = jax.tree.flatten(parameters)
        self.structure = _ModuleStructure(
            lambda arrays: eqx.combine(jax.tree.unflatten(tree_structure, arrays), static)
        )
        zeros = []
        for part in spec.parts:
            *spatial_shape, depth = part.image_shape if part.is_image else (part.size,)
            zeros.append(jnp.zeros((*spatial_shape, depth * frames), int if part.counts else float))
        self.unbatched_rank = zeros[0].ndim
        output = jax.eval_shape(lambda: module(*zeros))
        if output.ndim != 1:
            raise UsageError(f"The encoder must return a vector, not shape {output.shape}.")
        self.dense = Dense(output.size, width, dense_key, sigma)

    def __call__(self, features: Features, noise_key: Array | None = None) -> Array:
        encode = self.structure.unflatten(self.arrays)
        for _ in range(features[0].ndim - self.unbatched_rank):
            encode = eqx.filter_vmap(encode)
        return self.dense(encode(*features), noise_key)


class Torso(eqx.Module):
    """Features to a vector of width `hidden[-1]`, through ReLU layers."""

    encoder: Encoder | CustomEncoder
    layers: tuple[Dense, ...]
    has_layer_norm: bool = eqx.field(static=True)

    def __init__(
        self,
        spec: EnvironmentSpec,
        hidden: tuple[int, ...],
        key: Array,
        *,
        frames: int = 1,
        has_layer_norm: bool = False,
        sigma: float = 0.0,
        pooling: Pooling = "off",
        convolutions: Convolutions = "nature",
        embeds_grids: bool = False,
        encoder: EncoderFactory | None = None,
    ) -> None:
        encoder_key, *keys = jax.random.split(key, len(hidden))
        arguments = spec, hidden[0], encoder_key
        self.encoder = (
            CustomEncoder(encoder, *arguments, frames=frames, sigma=sigma)
            if encoder
            else Encoder(
                *arguments,
                frames=frames,
                sigma=sigma,
                pooling=pooling,
                convolutions=convolutions,
                embeds_grids=embeds_grids,
            )
        )
        self.layers = tuple(Dense(hidden[i], hidden[i + 1], k, sigma) for i, k in enumerate(keys))
        self.has_layer_norm = has_layer_norm

    def __call__(self, features: Features, noise_key: Array | None = None) -> Array:
        encoder_key, *keys = split_optional_key(noise_key, 1 + len(self.layers))
        x = self._activate(self.encoder(features, encoder_key))
        for layer, key in zip(self.layers, keys, strict=True):
            x = self._activate(layer(x, key))
        return x

    def _activate(self, x: Array) -> Array:
        return jax.nn.relu(layer_norm(x) if self.has_layer_norm else x)


class Perceptron(eqx.Module):
    """A torso with a linear output: the small network that most bonuses need."""

    torso: Torso
    output: Dense

    def __init__(
        self,
        spec: EnvironmentSpec,
        hidden: tuple[int, ...],
        output_size: int,
        key: Array,
        convolutions: Convolutions = "nature",
    ) -> None:
        torso_key, output_key = jax.random.split(key)
        self.torso = Torso(spec, hidden, torso_key, convolutions=convolutions)
        self.output = Dense(hidden[-1], output_size, output_key)

    def __call__(self, features: Features) -> Array:
        return self.output(self.torso(features))
