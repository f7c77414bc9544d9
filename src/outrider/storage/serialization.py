"""Versioned JSON and safetensors files. Neither can contain code."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import jax
import numpy as np
import safetensors.numpy

from outrider.errors import FolderError
from outrider.storage.arrays import compute_checksum, decode_leaf, encode_leaf, flatten_with_names
from outrider.storage.atomic_io import write_atomically
from outrider.storage.content import Content, FileKind
from outrider.storage.migrations import FORMAT, migrate

_CHECKSUM = "checksum"  # an array, since safetensors writes its metadata in a random order
_CORRUPTION_ERRORS = safetensors.SafetensorError, ValueError, LookupError, TypeError, AttributeError


def write_json(path: Path, content: Mapping[str, object]) -> None:
    write_atomically(path, json.dumps({"format": FORMAT, **content}, indent=1).encode())


def write_tree(path: Path, tree: object) -> None:
    arrays = {name: encode_leaf(leaf) for name, leaf in flatten_with_names(tree).items()}
    arrays[_CHECKSUM] = compute_checksum(arrays)
    write_atomically(path, safetensors.numpy.save(arrays, {"format": str(FORMAT)}))


@contextlib.contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Report any error in reading `path`, or in interpreting its content, as a `FolderError`."""
    try:
        yield
    except OSError as error:
        raise FolderError(f"Cannot read {path}: {error.strerror or 'it is missing'}.") from error
    except _CORRUPTION_ERRORS as error:
        raise FolderError(
            f"{path} is corrupt or truncated ({type(error).__name__}: {error}). "
            "Nothing was changed. Restore it from a backup."
        ) from error


def read_json(path: Path, kind: FileKind) -> Content:
    """The content in the current format."""
    with translate_read_errors(path):
        content: Content = json.loads(path.read_text(encoding="utf-8-sig"))
        _check_format(path, version := content.pop("format"))
        return migrate(kind, content, version)


def read_arrays(path: Path, kind: FileKind) -> dict[str, np.ndarray]:
    """The arrays by name, verified and in the current format."""
    with translate_read_errors(path), safetensors.safe_open(path, "numpy") as file:
        _check_format(path, version := int(file.metadata()["format"]))
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if version > 1:
            if arrays.pop(_CHECKSUM) != compute_checksum(arrays):
                raise ValueError("the checksum does not match the arrays")
        elif kind is FileKind.POLICY and any(np.isnan(x).any() for x in arrays.values()):
            raise ValueError("a weight is NaN")  # format 1 has no checksum
        return migrate(kind, arrays, version)


def read_tree[Tree](path: Path, kind: FileKind, template: Tree) -> Tree:
    return unflatten_arrays(template, read_arrays(path, kind), path)


def unflatten_arrays[Tree](template: Tree, arrays: dict[str, np.ndarray], path: Path) -> Tree:
    """`template` with its leaves replaced by `arrays`, which were read from `path`."""
    leaves = []
    with translate_read_errors(path):
        for name, expected in flatten_with_names(template).items():
            leaves.append(leaf := decode_leaf(arrays[name], expected))
            if (leaf.shape, leaf.dtype) != (expected.shape, expected.dtype):
                raise FolderError(
                    f"{path} does not match the run's settings: {name} is "
                    f"{leaf.dtype}{leaf.shape}, not {expected.dtype}{expected.shape}."
                )
    tree: Tree = jax.tree.unflatten(jax.tree.structure(template), leaves)
    return tree


def _check_format(path: Path, version: int) -> None:
    if version > FORMAT:
        raise FolderError(
            f"{path} has format {version}, from a newer Outrider. This one reads up to format "
            f"{FORMAT}. Upgrade Outrider to open it."
        )
