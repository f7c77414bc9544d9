"""Conversion between a pytree and the named NumPy arrays that safetensors stores."""

import zlib
from collections import Counter
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from outrider.errors import UsageError
from outrider.runtime.pytree import PyTree, is_prng_key

_NATIVE_DTYPE_KINDS = "biuf"  # bfloat16, complex and the like are stored as bytes


def flatten_with_names(tree: object) -> dict[str, PyTree]:
    """The leaves by dotted path. Raises if two paths have one name, and so cannot be saved."""
    pairs = [
        (jax.tree_util.keystr(path, simple=True, separator="."), leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    ]
    leaves = dict(pairs)
    if len(leaves) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise UsageError(
            f"Two arrays have the path {name}, so the run cannot be saved. Rename a dictionary "
            "key that contains a dot."
        )
    return leaves


def encode_leaf(leaf: PyTree) -> np.ndarray:
    array = np.asarray(jax.random.key_data(leaf) if is_prng_key(leaf) else leaf, order="C")
    return array if _is_native(array.dtype) else array.reshape(-1).view(np.uint8)


def decode_leaf(array: np.ndarray, template: PyTree) -> PyTree:
    """The inverse of `encode_leaf`, for a leaf with the dtype and shape of `template`."""
    if is_prng_key(template):
        return jax.random.wrap_key_data(jnp.asarray(array), dtype=template.dtype)
    return (
        array if _is_native(template.dtype) else array.view(template.dtype).reshape(template.shape)
    )


def compute_checksum(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).data, zlib.crc32(name.encode(), checksum))
    return np.array(checksum, np.uint32)


def _is_native(dtype: np.dtype) -> bool:
    return dtype.kind in _NATIVE_DTYPE_KINDS and dtype.type.__module__ == "numpy"
