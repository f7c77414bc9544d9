"""A pytree of many small arrays as a few flat buffers.

A replay item then occupies one cache line, not one for each field, and a compiled call passes a few
buffers, not dozens at about 2 µs each.
"""

import math
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from outrider.runtime.pytree import PyTree

_MAX_WIDENED_SIZE = 16  # 8-bit leaves up to this size are stored as words, which saves a buffer
_BUFFER_DTYPES = {"words": np.int32, "bytes": np.uint8}


class Packed(NamedTuple):
    """The buffers, as NumPy or JAX arrays. One that holds no leaf is None."""

    words: PyTree  # int32 [..., n], holding the bits of every 32-bit leaf
    bytes: PyTree  # uint8 [..., m]
    unpacked: tuple[PyTree, ...] = ()  # leaves that are too large to copy, or of another dtype


class _LeafLayout(NamedTuple):
    buffer_name: str
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def get_view(self, packed: Packed) -> PyTree:
        stop = self.offset + math.prod(self.shape)
        flat = getattr(packed, self.buffer_name)[..., self.offset : stop]
        flat = flat.view(self.dtype) if self.dtype.itemsize == 4 else flat
        return flat.reshape((*flat.shape[:-1], *self.shape))


class Packing[Tree]:
    """The layout of pytrees like `template`, whose leaves may have any leading axes in common."""

    def __init__(self, template: object, max_leaf_size: float = math.inf) -> None:
        leaves, self._structure = jax.tree.flatten(template)
        self._widths = {"words": 0, "bytes": 0, "unpacked": 0}
        self._layouts = []
        for leaf in leaves:
            is_8_bit = leaf.dtype in (np.bool_, np.uint8)
            if leaf.size > max_leaf_size or not (is_8_bit or leaf.dtype.itemsize == 4):
                name = "unpacked"
            else:
                name = "bytes" if is_8_bit and leaf.size > _MAX_WIDENED_SIZE else "words"
            self._layouts.append(_LeafLayout(name, self._widths[name], leaf.shape, leaf.dtype))
            self._widths[name] += 1 if name == "unpacked" else leaf.size

    def pack(self, tree: Tree, array_module: ModuleType = jnp) -> Packed:
        """Outside a compiled function, pass `array_module=np`: JAX would compile each operation."""
        segments: dict[str, list[object]] = {name: [] for name in self._widths}
        for layout, leaf in zip(self._layouts, jax.tree.leaves(tree), strict=True):
            if dtype := _BUFFER_DTYPES.get(layout.buffer_name):
                leaf = array_module.asarray(leaf, layout.dtype)
                batch_shape = leaf.shape[: leaf.ndim - len(layout.shape)]
                leaf = leaf.reshape((*batch_shape, math.prod(layout.shape)))
                leaf = leaf.view(dtype) if leaf.itemsize == 4 else leaf.astype(dtype)
            segments[layout.buffer_name].append(leaf)
        words, bytes_ = (
            array_module.concatenate(segments[name], axis=-1) if segments[name] else None
            for name in _BUFFER_DTYPES
        )
        return Packed(words, bytes_, tuple(segments["unpacked"]))

    def unpack(self, packed: Packed) -> Tree:
        leaves = (
            packed.unpacked[layout.offset]
            if layout.buffer_name == "unpacked"
            else layout.get_view(packed).astype(layout.dtype)
            for layout in self._layouts
        )
        tree: Tree = jax.tree.unflatten(self._structure, leaves)
        return tree

    def make_zeros(self, row_count: int, array_module: ModuleType = jnp) -> Packed:
        used_names = {layout.buffer_name for layout in self._layouts}
        words, bytes_ = (
            array_module.zeros((row_count, self._widths[name]), dtype)
            if name in used_names
            else None
            for name, dtype in _BUFFER_DTYPES.items()
        )
        unpacked = tuple(
            array_module.zeros((row_count, *layout.shape), layout.dtype)
            for layout in self._layouts
            if layout.buffer_name == "unpacked"
        )
        return Packed(words, bytes_, unpacked)

    def get_views(self, packed: Packed) -> Tree:
        """The pytree, as writable views of NumPy buffers. Widened leaves appear as int32."""
        views = (layout.get_view(packed) for layout in self._layouts)
        tree: Tree = jax.tree.unflatten(self._structure, views)
        return tree
