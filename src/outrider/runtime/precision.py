"""Outrider computes in 32 bits, whatever `jax_enable_x64` is in the calling program."""

import contextlib
import contextvars
from collections.abc import Iterator

import jax

_CALLER_USES_X64 = contextvars.ContextVar("caller_uses_x64", default=False)


@contextlib.contextmanager
def use_32_bits() -> Iterator[None]:
    """Also a decorator, for each entry point. A run then saves the same dtypes in either mode."""
    token = _CALLER_USES_X64.set(caller_uses_x64())
    try:
        with jax.enable_x64(False):
            yield
    finally:
        _CALLER_USES_X64.reset(token)


def caller_uses_x64() -> bool:
    """The mode in which to run user code."""
    return _CALLER_USES_X64.get() or bool(jax.enable_x64.value)
