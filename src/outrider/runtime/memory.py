"""The host memory that this process may still allocate."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
# By controller (version 2 names none): the limit, the usage, and the cache that the kernel evicts.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def get_available_host_bytes() -> int:
    """The minimum of what the machine, `ulimit` and any cgroup allow."""
    limits = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        limits += [*_get_rlimit_headrooms(), *_get_cgroup_headrooms()]
    return max(0, int(min(limits)))


def _get_rlimit_headrooms() -> Iterator[int]:
    process = psutil.Process()
    usage = process.memory_info()
    for resource, used_bytes in ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)):
        if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
            yield limit - used_bytes


def _get_cgroup_headrooms() -> Iterator[int]:
    memberships = _CGROUP_MEMBERSHIP.read_text() if _CGROUP_MEMBERSHIP.exists() else ""
    for _, controller, group in (line.split(":", 2) for line in memberships.splitlines()):
        if controller not in _CGROUP_FILES:
            continue
        limit_file, usage_file, cache_key = _CGROUP_FILES[controller]
        group_path = Path(group.lstrip("/"))
        for ancestor in (group_path, *group_path.parents):
            directory = _CGROUP_ROOT / controller / ancestor
            # A container mounts only its own group, and a group without a limit reads "max".
            with contextlib.suppress(OSError, ValueError):
                limit, usage = (int((directory / n).read_text()) for n in (limit_file, usage_file))
                lines = (directory / "memory.stat").read_text().splitlines()
                yield limit - usage + int(dict(map(str.split, lines)).get(cache_key, 0))
