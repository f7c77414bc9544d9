"""The time steps in a run's checkpoint. Reading them needs none of the user's code."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from outrider.agents.registry import make_agent
from outrider.networks.downscaling import downscale_spec
from outrider.replay.buffer import ReplayItem, compute_capacity
from outrider.runtime.packing import Packed, Packing
from outrider.runtime.pytree import index_tree, map_leaves
from outrider.specs import HostTimeStep
from outrider.storage import checkpoint
from outrider.storage.content import FileKind
from outrider.storage.serialization import read_arrays, read_json, translate_read_errors
from outrider.training.run_directory import RunRecord

type HostItem = ReplayItem[HostTimeStep]


class ItemOrder(NamedTuple):
    """Items are sorted by environment, then by time."""

    slots: np.ndarray
    ages: np.ndarray  # the number of later items in the same environment


class SavedReplay:
    """The valid items of a saved replay buffer.

    Attributes:
        spec: Of the stored time steps, whose images may be downscaled.
        is_complete: Whether the buffer has overwritten no item.
    """

    def __init__(self, manifest_path: Path, record: RunRecord) -> None:
        self._path, manifest = manifest_path, read_json(manifest_path, FileKind.MANIFEST)
        self.spec = downscale_spec(record.spec, record.agent.settings["image_size"])
        # The time step and the action are packed first, so the agent's extras need no template.
        step = self.spec.make_time_step()._replace(info=None)
        action: Any = self.spec.actions.make_zeros()
        self._packing: Packing[HostItem] = Packing(ReplayItem(step, action, None))
        with translate_read_errors(manifest_path):
            self._segments = sorted((int(i), number) for i, number in manifest["segments"].items())
            self._segment_rows, counts = manifest["segment_rows"], manifest["insert_counts"]
            capacity = manifest["capacity"] or _infer_capacity(record)
            state_path = checkpoint.get_state_path(manifest_path, manifest["number"])
            state = read_arrays(state_path, FileKind.STATE)
            self.step_count = int(state["state.step_count"])
            self.has_positive_reward = bool(state["state.metrics.first_reward_step"])
        self.is_complete = max(counts) <= capacity
        numbers = [np.arange(max(0, count - capacity), count) for count in counts]
        self.order = ItemOrder(
            np.concatenate([i * capacity + x % capacity for i, x in enumerate(numbers)]),
            np.concatenate([np.arange(len(x))[::-1] for x in numbers]),
        )

    @classmethod
    def open(cls, directory: Path, record: RunRecord) -> Self | None:
        """None if the run has no checkpoint, or that has no item."""
        if not (path := checkpoint.get_manifest_path(directory)).exists():
            return None
        replay = cls(path, record)
        return replay if len(replay.order.slots) else None

    def iterate_segments(self) -> Iterator[HostItem]:
        """The valid items, by slot."""
        slots = np.sort(self.order.slots)
        for index, number in self._segments:
            path = checkpoint.get_segment_path(self._path, index, number)
            arrays, start = read_arrays(path, FileKind.REPLAY_SEGMENT), index * self._segment_rows
            unpacked = [arrays[f"unpacked.{i}"] for i in range(sum("." in x for x in arrays))]
            rows = slots[slice(*np.searchsorted(slots, [start, start + self._segment_rows]))]
            with translate_read_errors(path):
                packed = Packed(arrays["words"], arrays.get("bytes"), tuple(unpacked))
                yield self._packing.unpack(index_tree(packed, rows - start))

    def map_items[Tree](self, function: Callable[[HostItem], Tree]) -> Tree:
        """The rows of `function`'s results, in `order`. It may shrink each segment's images."""
        ranks = np.argsort(np.argsort(self.order.slots))
        results = map(function, self.iterate_segments())
        return map_leaves(lambda *leaves: np.concatenate(leaves)[ranks], *results)


def _infer_capacity(record: RunRecord) -> int:
    """For a manifest of format 1 or 2, which has none, and whose agent is a built-in one."""
    settings = record.agent.settings | ({"bonus": None} if record.agent.has_custom_bonus else {})
    agent = make_agent(record.agent.name, **settings)
    return compute_capacity(agent.replay.replay_size, record.run.num_envs, agent.get_window())
