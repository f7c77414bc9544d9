"""Run `outrider ARGUMENTS...`, and print the memory of its process tree each minute."""

import argparse
import contextlib
import signal
import sys
import time

import psutil


def get_tree_megabytes(parent: psutil.Process) -> float:
    """Shared pages are divided among the processes that share them. Linux only."""
    total_bytes = 0
    for process in (parent, *parent.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            total_bytes += process.memory_full_info().pss
    return total_bytes / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=20)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    with psutil.Popen([sys.executable, "-m", "outrider", *options.arguments]) as command:
        for minute in range(1, options.minutes + 1):
            time.sleep(60)
            if command.poll() is not None:
                sys.exit(f"The command ended within {minute} minute(s).")
            print(f"minute {minute}: {get_tree_megabytes(command):,.0f} MB", flush=True)
        command.send_signal(signal.SIGTERM)


if __name__ == "__main__":
    main()
