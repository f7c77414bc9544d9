"""A run's metrics as TensorBoard events."""

import io
import time
from collections.abc import Sequence
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from outrider.loggers.base import Logger, MetricsRow
from outrider.storage.atomic_io import translate_write_errors, write_atomically

_EVENTS_PREFIX = "tensorboard/events.out.tfevents.outrider"


class TensorBoardLogger(Logger):
    def __init__(self, run_directory: Path) -> None:
        self._directory = run_directory
        self._path = run_directory / _EVENTS_PREFIX

    def reset(self, columns: Sequence[str], history: Sequence[MetricsRow]) -> None:
        # A running TensorBoard keeps its offset in a file, but switches to one whose name sorts
        # later. START makes it discard the rows that it has read, which that file repeats.
        old_paths = list(self._directory.glob(f"{_EVENTS_PREFIX}*"))
        numbers = [int(path.suffix[1:]) for path in old_paths if path.suffix[1:].isdecimal()]
        self._path = self._directory / f"{_EVENTS_PREFIX}.{max(numbers, default=0) + 1:06d}"
        header = [
            _encode_event(file_version="brain.Event:2"),
            _encode_event(step=0, session_log=SessionLog(status=SessionLog.START)),
        ]
        write_atomically(self._path, b"".join([*header, *map(_encode_row, history)]))
        for path in old_paths:  # truncated, since a reader stalls on a deleted file
            with translate_write_errors(path):
                path.write_bytes(b"")

    def log_row(self, row: MetricsRow) -> None:
        with translate_write_errors(self._path), self._path.open("ab") as file:
            file.write(_encode_row(row))


def _encode_event(**fields: object) -> bytes:
    # TensorBoard's EventFileWriter runs in a thread, where a write error would not be reported.
    buffer = io.BytesIO()
    RecordWriter(buffer).write(Event(wall_time=time.time(), **fields).SerializeToString())
    return buffer.getvalue()


def _encode_row(row: MetricsRow) -> bytes:
    values = [Summary.Value(tag=k, simple_value=v) for k, v in row.items() if k != "steps"]
    return _encode_event(step=int(row["steps"]), summary=Summary(value=values))
