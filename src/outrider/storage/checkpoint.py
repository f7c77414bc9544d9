"""Checkpoints: immutable files, listed in a manifest that is replaced atomically.

The replay buffer is saved in segments, and a checkpoint writes only those that have changed.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np
from jax import Array

from outrider.errors import FolderError
from outrider.replay.buffer import ReplayBuffer, ReplayState
from outrider.runtime.compilation import jit
from outrider.runtime.packing import Packed
from outrider.runtime.pytree import count_tree_bytes, map_leaves
from outrider.storage import serialization
from outrider.storage.arrays import flatten_with_names
from outrider.storage.content import Content, FileKind

_DIRECTORY = "checkpoint"
_SEGMENT_BYTES = 16_000_000


class CheckpointStore:
    def __init__(self, run_directory: Path, replay_buffer: ReplayBuffer) -> None:
        self._directory, self._replay_buffer = run_directory / _DIRECTORY, replay_buffer
        self.manifest_path = get_manifest_path(run_directory)
        item_bytes = count_tree_bytes(replay_buffer.item_packing.make_zeros(1, np))
        self._item_layout = describe_item_layout(replay_buffer)
        self._manifest: Content = {
            "number": 0,
            "segment_rows": max(1, _SEGMENT_BYTES // item_bytes),
            "segments": {},  # for each segment, the number of the checkpoint that wrote it
            "insert_counts": [0] * replay_buffer.num_envs,
            "item_layout": self._item_layout,
            "metadata": {},
        }
        self.exists = self.manifest_path.exists()
        if not self.exists:
            return
        saved = serialization.read_json(self.manifest_path, FileKind.MANIFEST)
        with serialization.translate_read_errors(self.manifest_path):
            self._manifest = {key: saved[key] for key in self._manifest}
        if saved["item_layout"] not in (None, self._item_layout):
            raise FolderError(
                f"{self.manifest_path} does not match the run's settings: its replay items are "
                f"{saved['item_layout']}, not {self._item_layout}."
            )

    @property
    def metadata(self) -> Content:
        """The JSON that was saved beside the arrays."""
        metadata: Content = self._manifest["metadata"]
        return metadata

    @property
    def insert_counts(self) -> list[int]:
        return list(self._manifest["insert_counts"])

    def save(self, tree: object, replay: ReplayState, metadata: Content) -> None:
        """`tree` holds every array but `replay.items`."""
        number = self._manifest["number"] + 1
        insert_counts = np.asarray(replay.insert_count).tolist()
        changed_segments = self._list_changed_segments(insert_counts)
        manifest = self._manifest | {
            "number": number,
            "segments": self._manifest["segments"] | {str(i): number for i in changed_segments},
            "insert_counts": insert_counts,
            "item_layout": self._item_layout,
            "capacity": self._replay_buffer.capacity,
            "metadata": metadata,
        }
        try:
            for index in changed_segments:
                get_slice = functools.partial(_slice_to_host, self._get_slots(index))
                path = get_segment_path(self.manifest_path, index, number)
                serialization.write_tree(path, map_leaves(get_slice, replay.items))
            serialization.write_tree(get_state_path(self.manifest_path, number), tree)
            serialization.write_json(self.manifest_path, manifest)
        finally:
            # The manifest on disk determines which files are in use, even after a failed save.
            if self.manifest_path.exists():
                self._manifest = serialization.read_json(self.manifest_path, FileKind.MANIFEST)
            self._remove_unused_files()

    def load_tree[Tree](self, template: Tree, defaults: dict[str, np.ndarray]) -> Tree:
        """`defaults` has the values of arrays that are missing from the checkpoint."""
        with serialization.translate_read_errors(self.manifest_path):
            path = get_state_path(self.manifest_path, self._manifest["number"])
        arrays = defaults | serialization.read_arrays(path, FileKind.STATE)
        return serialization.unflatten_arrays(template, arrays, path)

    def load_items(self, items: Packed) -> Packed:
        """Fill `items` in place, so that a large replay buffer is never in memory twice."""
        for start, segment in self._read_segments():
            items = _compile_segment_writer()(items, segment, np.int32(start))
            jax.block_until_ready(items)  # type: ignore[no-untyped-call]
        return items

    def _read_segments(self) -> Iterator[tuple[int, Packed]]:
        """Each segment's first slot, and its items."""
        with serialization.translate_read_errors(self.manifest_path):
            for index, number in self._manifest["segments"].items():
                slots, packing = self._get_slots(int(index)), self._replay_buffer.item_packing
                template = packing.make_zeros(slots.stop - slots.start, np)
                path = get_segment_path(self.manifest_path, int(index), number)
                yield slots.start, serialization.read_tree(path, FileKind.REPLAY_SEGMENT, template)

    def _get_slots(self, segment_index: int) -> slice:
        size, buffer = self._manifest["segment_rows"], self._replay_buffer
        stop = min((segment_index + 1) * size, buffer.num_envs * buffer.capacity)
        return slice(segment_index * size, stop)

    def _list_changed_segments(self, insert_counts: list[int]) -> list[int]:
        capacity, indices = self._replay_buffer.capacity, set()
        for env_index, (old, new) in enumerate(zip(self.insert_counts, insert_counts, strict=True)):
            # The newest saved item counts as changed, since resuming may have truncated there.
            slots = np.arange(max(old - 1, new - capacity, 0), new) % capacity
            segments = (slots + env_index * capacity) // self._manifest["segment_rows"]
            indices |= set(np.unique(segments).tolist())
        return sorted(indices)

    def _remove_unused_files(self) -> None:
        segments = self._manifest["segments"].items()
        used_paths = {
            get_segment_path(self.manifest_path, int(index), number) for index, number in segments
        }
        used_paths.add(get_state_path(self.manifest_path, self._manifest["number"]))
        for pattern in ("state-*.safetensors*", "replay-*.safetensors*"):
            for path in set(self._directory.glob(pattern)) - used_paths:
                with contextlib.suppress(OSError):
                    path.unlink()


def get_manifest_path(run_directory: Path) -> Path:
    return run_directory / _DIRECTORY / "manifest.json"


def get_state_path(manifest_path: Path, number: int) -> Path:
    return manifest_path.with_name(f"state-{number:d}.safetensors")


def get_segment_path(manifest_path: Path, segment_index: int, number: int) -> Path:
    return manifest_path.with_name(f"replay-{segment_index:d}-{number:d}.safetensors")


def describe_item_layout(replay_buffer: ReplayBuffer) -> list[str]:
    """The fields of an item in the order in which they are packed."""
    packing = replay_buffer.item_packing
    fields = flatten_with_names(packing.unpack(packing.make_zeros(0, np)))
    return [f"{name} {leaf.dtype}{list(leaf.shape[1:])}" for name, leaf in fields.items()]


@functools.cache
def _compile_segment_writer() -> Callable[[Packed, Packed, np.int32], Packed]:
    def write_segment(items: Packed, segment: Packed, start: np.int32) -> Packed:
        return map_leaves(
            lambda x, new: jax.lax.dynamic_update_slice_in_dim(x, new, start, 0), items, segment
        )

    return jit(write_segment, donate_first=True)


def _slice_to_host(slots: slice, array: Array) -> np.ndarray:
    # On a CPU this is a view. On another device, only the slice should be transferred.
    return np.asarray(array)[slots] if jax.default_backend() == "cpu" else np.asarray(array[slots])
