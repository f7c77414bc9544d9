"""Worker processes, each pinned to its own cores. This module must not import JAX."""

import concurrent.futures
import contextlib
import os
import signal
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Executor, Future

import loky

from outrider.runtime.cache import enable_compilation_cache
from outrider.runtime.processes import SHARED_GPU_VARIABLES, block_stop_signals, initialize_worker

# loky replaces a worker that has grown by 300 MB, which would discard its compiled functions.
# It measures growth from the first call, `os.getpid`, so the limit must also cover JAX itself.
_WORKER_VARIABLES = SHARED_GPU_VARIABLES | {"LOKY_MAX_MEMORY_LEAK_SIZE": str(3 * 10**9)}
_POLL_SECONDS = 0.2


class WorkerCrashError(Exception):
    """The result of a job whose process died."""


def _prepare_worker(cores: list[int], parent_pid: int) -> None:
    if cores:  # XLA sizes its thread pool by the CPU affinity at startup
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, cores)
    enable_compilation_cache()
    initialize_worker(parent_pid, (signal.SIGINT,))  # the parent forwards stop requests


class _Worker:
    """An executor of one process, because an executor fails all its calls when a process dies."""

    def __init__(self, cores: list[int]) -> None:
        self._cores = cores
        self._executor: loky.ProcessPoolExecutor | None = None
        self._pid: Future[int] = Future()
        self.group_index: int | None = None

    def submit[Result](
        self, function: Callable[..., Result], job: Sequence[object]
    ) -> Future[Result]:
        def submit_to(executor: Executor) -> Future[Result]:
            self._pid = executor.submit(os.getpid)  # for each job: loky may replace the process
            return executor.submit(function, *job)

        with block_stop_signals():  # the first call starts the process
            if self._executor:
                with contextlib.suppress(loky.BrokenProcessPool):
                    return submit_to(self._executor)
                self.close()
            arguments = self._cores, os.getpid()
            self._executor = loky.ProcessPoolExecutor(
                1, initializer=_prepare_worker, initargs=arguments, env=_WORKER_VARIABLES
            )
            return submit_to(self._executor)

    def request_stop(self) -> None:
        """SIGTERM makes a run that is training save a checkpoint."""

        def send_sigterm(pid: Future[int]) -> None:
            if not pid.cancelled() and pid.exception() is None:
                with contextlib.suppress(OSError):
                    os.kill(pid.result(), signal.SIGTERM)

        self._pid.add_done_callback(send_sigterm)

    def close(self, kill: bool = False) -> None:
        if self._executor:
            self._executor.shutdown(kill_workers=kill)
            self._executor = None


def _partition_cores(worker_count: int) -> list[list[int]]:
    if not hasattr(os, "sched_getaffinity"):
        return [[]] * worker_count
    cores = sorted(os.sched_getaffinity(0))
    return [cores[index % len(cores) :: worker_count] for index in range(worker_count)]


def run_in_processes[Job: Sequence[object], Result](
    function: Callable[..., Result],
    groups: Sequence[Sequence[Job]],
    max_workers: int | None,
    should_stop: Callable[[], bool],
) -> Generator[tuple[Job, Result | WorkerCrashError]]:
    """Yield each job with `function(*job)` or a `WorkerCrashError`, in order of completion.

    A worker takes jobs from one group until it is empty, since they reuse one compilation.
    Once `should_stop()`, no job starts, and those that are aborted yield nothing.
    """
    queues = [deque(group) for group in groups]
    worker_count = min(max_workers or loky.cpu_count(), sum(map(len, queues)))
    workers = [_Worker(cores) for cores in _partition_cores(worker_count)]
    running: dict[Future[Result], tuple[_Worker, Job]] = {}

    def start_next_job(worker: _Worker) -> None:
        if should_stop() or not any(queues):
            return
        if worker.group_index is None or not queues[worker.group_index]:
            assigned = [other.group_index for other in workers]
            backlogs = [len(queue) / (1 + assigned.count(i)) for i, queue in enumerate(queues)]
            worker.group_index = backlogs.index(max(backlogs))
        job = queues[worker.group_index].popleft()
        running[worker.submit(function, job)] = worker, job

    is_stop_forwarded = False
    try:
        for worker in workers:
            start_next_job(worker)
        while running:
            completed, _ = concurrent.futures.wait(running, _POLL_SECONDS, "FIRST_COMPLETED")
            for future in completed:
                worker, job = running.pop(future)
                if (error := future.exception()) is None:
                    yield job, future.result()
                elif not should_stop():
                    yield job, WorkerCrashError(_format_error(error))
                start_next_job(worker)
            if should_stop() and not is_stop_forwarded:
                is_stop_forwarded = True
                for worker, _job in running.values():
                    worker.request_stop()
    finally:
        for worker in workers:
            worker.close(kill=bool(running))


def _format_error(error: BaseException) -> str:
    if isinstance(error, loky.BrokenProcessPool):
        return "Its process died, possibly out of memory. If so, set jobs lower."
    return f"{type(error).__name__}: {error}"
