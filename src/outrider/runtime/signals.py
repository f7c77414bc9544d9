"""Conversion of SIGINT and SIGTERM into a stop request. This module must not import JAX."""

import contextlib
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType, FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_DUPLICATE_SIGNAL_SECONDS = 0.1  # `timeout` signals both its child and the child's group
_STOP_TIMEOUT_SECONDS = 3.0
_RETRY_SECONDS = 0.2

type SignalHandler = Callable[[int, FrameType | None], object]


@dataclass
class StopRequest:
    signal_number: int = 0

    def __bool__(self) -> bool:
        return self.signal_number != 0


class StopTimeout(BaseException):
    """Raised inside a `mark_interruptible` function that exceeds the stop timeout."""


_INTERRUPTIBLE_CODE: set[CodeType] = set()
_REPLACED_HANDLERS: dict[int, SignalHandler | int | None] = {}


def mark_interruptible[Function: Callable[..., object]](function: Function) -> Function:
    """Mark a function that may hang, and that can be abandoned without losing training state."""
    _INTERRUPTIBLE_CODE.add(function.__code__)
    return function


@contextlib.contextmanager
def defer_signals() -> Iterator[StopRequest]:
    """Record the first signal. A second SIGINT raises `KeyboardInterrupt` immediately."""
    if threading.current_thread() is not threading.main_thread():
        yield StopRequest()  # Python runs signal handlers on the main thread only
        return
    request, requested_at, has_exited = StopRequest(), 0.0, threading.Event()

    def resend_signal() -> None:
        timeout = _STOP_TIMEOUT_SECONDS
        while not has_exited.wait(timeout):
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
            timeout = _RETRY_SECONDS

    watchdog = threading.Thread(target=resend_signal, daemon=True)

    def handle_signal(signal_number: int, frame: FrameType | None) -> None:
        nonlocal requested_at
        elapsed = time.monotonic() - requested_at
        is_duplicate = elapsed <= _DUPLICATE_SIGNAL_SECONDS
        if not request:
            request.signal_number, requested_at = signal_number, time.monotonic()
            if not has_exited.is_set():
                watchdog.start()
        elif request.signal_number == signal_number == signal.SIGINT and not is_duplicate:
            raise KeyboardInterrupt
        elif elapsed >= _STOP_TIMEOUT_SECONDS and any(
            caller.f_code in _INTERRUPTIBLE_CODE for caller, _ in traceback.walk_stack(frame)
        ):
            raise StopTimeout

    with replace_handlers(handle_signal, *STOP_SIGNALS):
        try:
            yield request
        finally:
            has_exited.set()
            if watchdog.is_alive():
                watchdog.join()


@contextlib.contextmanager
def replace_handlers(handler: SignalHandler, *signal_numbers: int) -> Iterator[None]:
    """Install `handler` in this process alone. Unlike `SIG_IGN`, no child process inherits it."""
    previous = {number: signal.signal(number, handler) for number in signal_numbers}
    outermost = previous.keys() - _REPLACED_HANDLERS.keys()
    _REPLACED_HANDLERS.update({number: previous[number] for number in outermost})
    try:
        yield
    finally:
        for number, previous_handler in previous.items():
            signal.signal(number, previous_handler)
        for number in outermost:
            _REPLACED_HANDLERS.pop(number, None)


def _restore_handlers() -> None:
    while _REPLACED_HANDLERS:
        signal.signal(*_REPLACED_HANDLERS.popitem())


os.register_at_fork(after_in_child=_restore_handlers)
