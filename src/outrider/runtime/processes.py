"""The life cycle of worker processes. This module must not import JAX."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator

import psutil

from outrider.runtime.signals import STOP_SIGNALS, replace_handlers

# Otherwise the first process on a GPU preallocates most of its memory.
SHARED_GPU_VARIABLES = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
_POLL_SECONDS = 0.2
_WORKER_LIFETIME = contextlib.ExitStack()


@contextlib.contextmanager
def block_stop_signals() -> Iterator[None]:
    """A process started in here inherits the mask, so that Ctrl-C cannot interrupt its imports."""
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def initialize_worker(
    parent_pid: int, ignored_signals: tuple[int, ...], exit_timeout: float = 0.0
) -> None:
    """Leave `ignored_signals` to the parent, and exit `exit_timeout` seconds after its death."""

    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_POLL_SECONDS)
        time.sleep(exit_timeout)
        kill_process_tree(os.getpid())

    threading.Thread(target=exit_with_parent, daemon=True).start()
    _WORKER_LIFETIME.enter_context(replace_handlers(lambda *_: None, *ignored_signals))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def kill_process_tree(pid: int) -> None:
    """Descendants are killed first, or a simulator would outlive the worker that started it."""
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in (*root.children(recursive=True), root):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
