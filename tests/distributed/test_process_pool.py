"""Workers import this file, so it must not import JAX."""

import os
import subprocess
import sys

import psutil
import pytest

from outrider.distributed.process_pool import WorkerCrashError, run_in_processes


def describe_process(name):
    if name == "crash":
        os._exit(1)
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    return os.getpid(), cores, "jax" in sys.modules


def run_jobs(groups, max_workers):
    groups = [[(name,) for name in group] for group in groups]
    return {
        job[0]: result
        for job, result in run_in_processes(describe_process, groups, max_workers, lambda: False)
    }


def test_worker_crash_fails_only_its_own_job():
    results = run_jobs([["before", "crash", "after"]], max_workers=1)
    assert isinstance(results["crash"], WorkerCrashError)
    assert results["before"][0] != results["after"][0]


def test_worker_finishes_one_group_before_starting_another():
    assert list(run_jobs([["a1", "a2"], ["b1", "b2", "b3"]], max_workers=1)) == [
        "b1",
        "b2",
        "b3",
        "a1",
        "a2",
    ]


@pytest.mark.skipif(
    not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) < 2,
    reason="needs two cores that processes can be pinned to",
)
def test_workers_partition_cores_before_importing_jax():
    (_, first_cores, has_jax), (_, second_cores, _) = run_jobs(
        [["a"], ["b"]], max_workers=2
    ).values()
    assert first_cores | second_cores == os.sched_getaffinity(0)
    assert not first_cores & second_cores
    assert not has_jax


def test_workers_exit_when_parent_is_killed():
    script = """
import os, time
from outrider.distributed.process_pool import run_in_processes
def print_pid_and_sleep():
    print(os.getpid(), flush=True)
    time.sleep(600)
list(run_in_processes(print_pid_and_sleep, [[()]], 1, lambda: False))
"""
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
        parent.wait()
        try:
            assert parent.communicate(timeout=60)[0] == b""  # EOF only once the worker has exited
        except subprocess.TimeoutExpired:
            worker.kill()
            raise
