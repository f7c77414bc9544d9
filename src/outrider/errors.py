"""The exceptions and warnings that Outrider reports in one message, without a traceback."""

import contextlib
import difflib
import os
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path

# Entry points are wrapped by context manager decorators, so contextlib's frames are internal too.
_INTERNAL_PREFIXES = (f"{Path(__file__).parent}{os.sep}", contextlib.__file__.removesuffix(".py"))


class OutriderError(Exception):
    """A failure whose message names the cause and the fix."""

    exit_status = 2


class UsageError(OutriderError, ValueError):
    """An invalid name, setting, file or argument."""


class FolderError(OutriderError):
    """A run or study directory that cannot be read or written."""


class EnvironmentFaultError(OutriderError):
    """The environment raised an exception, or returned a value outside its spaces."""


class ClusterError(OutriderError):
    """A Ray cluster that is unreachable, lacks resources, or repeatedly loses workers."""


class DivergedError(OutriderError):
    """A metric is not finite, or the Q-values far exceed the maximum possible return."""

    exit_status = 1


class Interrupted(KeyboardInterrupt):
    """SIGINT or SIGTERM stopped the work. The message contains the command to resume it."""

    def __init__(self, message: str, signal_number: int = 2) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number


class FinishedRunWarning(UserWarning):
    """A resumed run had no steps left to train."""


def warn_user(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that is attributed to the caller of the public API."""
    warnings.warn(message, category, skip_file_prefixes=_INTERNAL_PREFIXES)


def make_unknown_name_error(
    kind: str, name: str, valid_names: Iterable[str], hint: str = ""
) -> UsageError:
    """The error suggests the closest of `valid_names`, and lists them unless there is a `hint`."""
    by_lower_case = {valid_name.lower(): valid_name for valid_name in valid_names}
    matches = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.55)
    suggestion = f" Did you mean {by_lower_case[matches[0]]!r}?" if matches else ""
    hint = hint or f"Choose from: {', '.join(by_lower_case.values())}."
    return UsageError(f"Unknown {kind} {name!r}.{suggestion} {hint}")


def make_missing_extra_error(feature: str, extra: str) -> UsageError:
    return UsageError(f"{feature} needs the {extra} extra. {format_install_hint(extra)}")


def format_install_hint(extra: str) -> str:
    hint = f'In Outrider\'s source directory, run: pip install ".[{extra}]"'
    if extra in ("atari", "ray") and sys.version_info >= (3, 15):  # pip does not name this cause
        hint += "\nIf that fails, it has no build for this Python: use Python 3.14."
    return hint
