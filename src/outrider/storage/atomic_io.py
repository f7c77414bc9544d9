"""Writes that survive a crash or a power loss, and the lock on a directory."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import filelock

from outrider.errors import FolderError

LOCK_FILE = ".lock"
_TEMPORARY_SUFFIX = ".tmp"


@contextlib.contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FolderError(
            f"Cannot write {path}: {error.strerror}. Files saved earlier are intact. "
            "Fix that first."
        ) from error


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` by a rename, once `content` is on the disk."""
    temporary_path = path.with_name(path.name + _TEMPORARY_SUFFIX)
    with translate_write_errors(path):
        try:
            write_and_sync(temporary_path, content)
            temporary_path.replace(path)
            sync_directory(path.parent)
        finally:
            temporary_path.unlink(missing_ok=True)


def write_and_sync(path: Path, content: bytes) -> None:
    """Write `path` in place. Its directory entry is durable only after `sync_directory`."""
    create_directory(path.parent)
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def create_directory(directory: Path) -> None:
    """`mkdir -p`, with each new entry synced."""
    if not directory.is_dir():
        create_directory(directory.parent)
        directory.mkdir(exist_ok=True)
        sync_directory(directory.parent)


def sync_directory(directory: Path) -> None:
    """Make the creations and renames in `directory` durable before any later write."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """An exclusive lock, which the kernel releases if the process dies."""
    lock = filelock.FileLock(directory / LOCK_FILE, blocking=False)
    with translate_write_errors(directory):
        create_directory(directory)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise FolderError(
                f"Another process has locked {directory}. Wait for it, or choose another directory."
            ) from None
    try:
        yield
    finally:
        lock.release()


def is_unused_directory(directory: Path, marker: str) -> bool:
    """Whether it is absent, or holds only what an interrupted write of the file `marker` leaves."""
    ignored_names = (LOCK_FILE, marker + _TEMPORARY_SUFFIX)
    return not directory.exists() or (
        directory.is_dir() and all(entry.name in ignored_names for entry in directory.iterdir())
    )
