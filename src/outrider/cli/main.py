"""The `outrider` entry point: its exit status, and the format of errors and warnings."""

import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence

from outrider.cli.commands import COMMANDS, print_to_stderr
from outrider.cli.parser import parse_command_line
from outrider.errors import Interrupted, OutriderError
from outrider.runtime.cache import enable_compilation_cache


def main(arguments: Sequence[str] | None = None) -> int:
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        enable_compilation_cache()
        try:
            name, options = parse_command_line(sys.argv[1:] if arguments is None else arguments)
            exit_status = COMMANDS[name](options)
            sys.stdout.flush()
        except (OutriderError, Interrupted) as error:
            print_to_stderr(f"outrider: {error}")
            return error.exit_status
        except KeyboardInterrupt:
            print_to_stderr("outrider: Stopped immediately. Previously saved files are intact.")
            return 128 + signal.SIGINT
        except BrokenPipeError:
            # The reader closed the pipe, as `| head` does. Python's flush at exit would fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
    return exit_status or 0


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    text = re.sub(r"\x1b\[[\d;]*m|WARN: ", "", str(message))  # Gymnasium's color codes and prefix
    print_to_stderr(f"outrider: warning: {' '.join(text.split())}")
