"""Slow environments, stepped in worker processes. This module must not import JAX."""

import contextlib
import os
import pickle
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from multiprocessing.util import Finalize
from typing import Any

import cloudpickle
import numpy as np
from loky.backend import get_context

from outrider.envs import vector
from outrider.envs.validation import WarningHandler
from outrider.errors import EnvironmentFaultError
from outrider.runtime.processes import block_stop_signals, initialize_worker, kill_process_tree
from outrider.runtime.signals import STOP_SIGNALS, mark_interruptible
from outrider.specs import EnvironmentSpec, HostTimeStep, TimeStep

_CLOSE_TIMEOUT_SECONDS = 3.0
_EXIT_STATUS_TIMEOUT_SECONDS = 5.0


class SubprocessVectorEnv:
    """A `HostVectorEnv` whose environments are partitioned over `workers` processes.

    Loky starts new interpreters: nothing is forked, and scripts need no `__main__` guard.
    """

    def __init__(
        self,
        make_env: vector.EnvConstructor,
        spec: EnvironmentSpec,
        num_envs: int,
        workers: int,
        warn: WarningHandler = lambda _: None,
    ) -> None:
        context, self._warn = get_context("loky"), warn
        partitions = np.array_split(np.arange(num_envs), min(workers, num_envs))
        self._env_indices = [indices.tolist() for indices in partitions]
        self._buffer, self._time_steps = _allocate_batch(spec, num_envs)
        try:
            payloads = [cloudpickle.dumps((make_env, spec, len(indices))) for indices in partitions]
        except Exception as error:
            raise pickle.PicklingError(error) from error
        self._pipes: list[Connection] = []
        self._processes: list[BaseProcess] = []
        # Python waits for its children at exit, and a worker waits for its pipe to close.
        arguments = (self._pipes, self._processes)
        self._finalizer = Finalize(self, _stop_workers, arguments, exitpriority=20)
        for payload in payloads:
            parent_pipe, worker_pipe = context.Pipe()
            process = context.Process(target=_run_worker, args=(worker_pipe, payload, os.getpid()))
            with block_stop_signals():
                process.start()
            worker_pipe.close()
            self._pipes.append(parent_pipe)
            self._processes.append(process)

    def reset(self, seeds: Sequence[int], out: HostTimeStep) -> None:
        self._call_workers("reset", seeds, out)

    def step(self, actions: np.ndarray, out: HostTimeStep) -> None:
        self._call_workers("step", actions.tolist(), out)

    def close(self) -> None:
        self._finalizer()

    @mark_interruptible
    def _call_workers(self, method: str, arguments: Sequence[int], out: HostTimeStep) -> None:
        for pipe, env_indices in zip(self._pipes, self._env_indices, strict=True):
            # A worker that has exited is reported below, with its error if it sent one.
            with contextlib.suppress(ConnectionError):
                pipe.send((method, [arguments[env_index] for env_index in env_indices]))
        offset = 0
        for pipe, process in zip(self._pipes, self._processes, strict=True):
            try:
                reply = pipe.recv()
            except EOFError, ConnectionError:
                process.join(_EXIT_STATUS_TIMEOUT_SECONDS)
                reply = EnvironmentFaultError(f"its process died with status {process.exitcode}")
            if isinstance(reply, EnvironmentFaultError):
                raise reply
            rows, warnings = reply
            self._buffer[offset : offset + len(rows)] = rows
            offset += len(rows)
            for message in warnings:
                self._warn(message)
        vector.write_time_step(out, vector.ALL_ENVS, self._time_steps)


def _allocate_batch(spec: EnvironmentSpec, num_envs: int) -> tuple[memoryview, HostTimeStep]:
    """A byte buffer with one row for each environment, and a batch of time steps that views it.

    Bytes pickle faster than an array for each field. The reward is float64, to keep its precision.
    """
    template = spec.make_time_step()
    template = template._replace(reward=np.zeros((), np.float64))
    leaves = [*template.observation, *(leaf for leaf in template[1:] if leaf is not None)]
    row_dtype = np.dtype([("", leaf.dtype, leaf.shape) for leaf in leaves], align=True)
    rows = np.zeros(num_envs, row_dtype)
    views = (rows[name] for name in row_dtype.names or ())
    observation = tuple(next(views) for _ in spec.parts)
    fields: list[Any] = [None if leaf is None else next(views) for leaf in template[1:]]
    time_steps: HostTimeStep = TimeStep(observation, *fields)
    return rows.view(np.uint8).data, time_steps


def _run_worker(pipe: Connection, payload: bytes, parent_pid: int) -> None:
    # The parent handles a signal to the process group: it saves first, then closes the pipe.
    initialize_worker(parent_pid, STOP_SIGNALS, _CLOSE_TIMEOUT_SECONDS)
    warnings: list[str] = []
    with contextlib.suppress(EOFError, ConnectionError):
        try:
            make_env, spec, num_envs = cloudpickle.loads(payload)
            buffer, out = _allocate_batch(spec, num_envs)
            envs = vector.SyncVectorEnv(make_env, spec, num_envs, warnings.append)
            with contextlib.closing(envs):
                while True:
                    method, arguments = pipe.recv()
                    if method == "reset":
                        envs.reset(arguments, out)
                    else:
                        envs.step(np.array(arguments), out)
                    pipe.send((bytes(buffer), warnings))
                    warnings.clear()
        except EnvironmentFaultError as error:
            pipe.send(error)
        except Exception as error:  # on a closed pipe, this fails too and ends the worker
            pipe.send(vector.make_fault_error(error, "its worker process"))


def _stop_workers(pipes: list[Connection], processes: list[BaseProcess]) -> None:
    for pipe in pipes:
        pipe.close()
    deadline = time.monotonic() + _CLOSE_TIMEOUT_SECONDS
    for process in processes:
        process.join(max(deadline - time.monotonic(), 0.01))
        if process.pid and process.is_alive():
            kill_process_tree(process.pid)
            process.join()
