"""Ray tasks that each write a directory, on nodes without a common file system."""

import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Generator, Iterable
from pathlib import Path

from outrider.distributed.ray_cluster import get_cluster_capacity, get_ray_resources
from outrider.errors import ClusterError
from outrider.storage.atomic_io import sync_directory, write_and_sync
from outrider.training.config import RayConfig

_POLL_SECONDS = 0.2
_MAX_RETRIES = 3

type DirectoryContents = dict[str, bytes]
"""File contents by relative path."""


def run_on_cluster[*Arguments, Result](
    function: Callable[[*Arguments, Path], Result],
    jobs: Iterable[tuple[*Arguments, Path]],
    ray_config: RayConfig,
    max_concurrent: int | None,
    should_stop: Callable[[], bool],
) -> Generator[tuple[tuple[*Arguments, Path], Result | ClusterError, DirectoryContents]]:
    """Yield each job with its result and its directory's new contents, in order of completion.

    A job's last argument is its directory. Ray retries a task whose worker dies; after the last
    retry the result is a `ClusterError`. Once `should_stop()`, the running tasks are canceled.
    """
    import ray

    # Without max_calls=0, Ray starts a process for each GPU task, which would then recompile.
    decorator = ray.remote(max_retries=_MAX_RETRIES, max_calls=0, **get_ray_resources(ray_config))
    task = decorator(_run_in_temporary_directory)
    queue = deque(jobs)
    running: dict[ray.ObjectRef[tuple[object, DirectoryContents]], tuple[*Arguments, Path]] = {}
    try:
        while (queue or running) and not should_stop():
            # More tasks than the capacity are submitted, so that an autoscaler sees the demand.
            while queue and len(running) < (
                max_concurrent or 2 * get_cluster_capacity(ray_config) + 1
            ):
                job = queue.popleft()
                running[task.remote(function, job[:-1], _read_directory(job[-1]))] = job
            for reference in ray.wait(list(running), timeout=_POLL_SECONDS)[0]:
                try:
                    result, contents = ray.get(reference)
                except ray.exceptions.RayError as error:
                    cause = str(error).strip().splitlines()[-1]
                    result, contents = ClusterError(f"The Ray task failed: {cause}"), {}
                yield running.pop(reference), result, contents
    finally:
        for reference in running:
            ray.cancel(reference, force=True)


def replace_directory(directory: Path, contents: DirectoryContents) -> None:
    """`directory` never contains a mixture of old and new files."""
    new, old = (directory.with_name(f".{directory.name}.{suffix}") for suffix in ("new", "old"))
    for stale_directory in (new, old):
        shutil.rmtree(stale_directory, ignore_errors=True)
    _write_directory(new, contents)
    if directory.exists():
        directory.rename(old)
    new.rename(directory)
    sync_directory(directory.parent)
    shutil.rmtree(old, ignore_errors=True)


def _run_in_temporary_directory(
    function: Callable[..., object], arguments: tuple[object, ...], contents: DirectoryContents
) -> tuple[object, DirectoryContents]:
    with tempfile.TemporaryDirectory(prefix="outrider-") as parent:
        _write_directory(directory := Path(parent, "run"), contents)
        return function(*arguments, directory), _read_directory(directory)


def _read_directory(directory: Path) -> DirectoryContents:
    paths = filter(Path.is_file, directory.rglob("*"))
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def _write_directory(directory: Path, contents: DirectoryContents) -> None:
    for name, content in contents.items():
        write_and_sync(directory / name, content)
    for parent in {(directory / name).parent for name in contents}:
        sync_directory(parent)
