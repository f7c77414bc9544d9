"""Time `outrider train` on MultiRoom-N6, then give RecurrentPPO a multiple of that wall time.

It needs the extra `benchmark`. The two run one after the other, on the cores of this process.
"""

import argparse
import importlib.util
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from speed import BENCHMARK_DIRECTORY, describe_hardware, print_row
from timing import SEED

ENV, TARGET_RETURN, EPISODES = "MiniGrid-MultiRoom-N6-v0", 0.55, 100


def run_python(*arguments: object, **variables: str) -> str:
    environment = os.environ | variables
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{process.stderr}")
    return process.stdout


def measure_ranger(steps: int, seed: int) -> dict:
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_directory = Path(temporary_directory, "run")
        variables = {"JAX_COMPILATION_CACHE_DIR": f"{temporary_directory}/compiled"}
        options = ["--target-return", TARGET_RETURN, "--steps", steps]
        options += ["--seed", seed, "--out", run_directory]
        started = time.perf_counter()
        run_python("-m", "outrider", "train", ENV, *options, **variables)
        seconds = time.perf_counter() - started
        options = ["--episodes", EPISODES, "--json"]
        output = run_python("-m", "outrider", "evaluate", run_directory, *options, **variables)
        result = json.loads((run_directory / "result.json").read_text())
    return {
        "seconds": seconds,
        "training_seconds": result["seconds"],
        "steps": result["steps"],
        "success_rate": statistics.fmean(x > 0 for x in json.loads(output)["returns"]),
    }


def measure_recurrent_ppo(seconds: float, seed: int) -> dict:
    request = {"env": ENV, "seed": seed, "episodes": EPISODES}
    request |= {"started": time.time(), "seconds": seconds}
    output = run_python(BENCHMARK_DIRECTORY / "time_recurrent_ppo.py", json.dumps(request))
    return json.loads(output.splitlines()[-1])


def print_measurement(label: str, result: dict) -> None:
    rates = (result["steps"] / result[key] for key in ("seconds", "training_seconds"))
    numbers = (f"{x:,.0f}" for x in (result["seconds"], result["steps"], *rates))
    print_row(label, *numbers, f"{result['success_rate']:.0%}")
    sys.stdout.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=160_000, help="ranger's budget")
    parser.add_argument("--ratio", type=float, default=10, help="RecurrentPPO's time over ranger's")
    parser.add_argument("--seed", type=int, default=SEED)
    options = parser.parse_args()
    if options.steps < 1 or not options.ratio > 0:
        parser.error("--steps and --ratio must be above 0")
    if not importlib.util.find_spec("sb3_contrib"):
        parser.error('sb3-contrib is missing. Run: pip install ".[benchmark]"')

    print_row("Agent", "Seconds", "Steps", "Steps/s", "Steps/s while training", "Success rate")
    print_row("---", *["--:"] * 5)
    ranger = measure_ranger(options.steps, options.seed)
    print_measurement("`ranger`", ranger)
    peer = measure_recurrent_ppo(options.ratio * ranger["seconds"], options.seed)
    print_measurement("RecurrentPPO", peer)
    versions = {name: version(name) for name in ("jax", "minigrid")} | peer["versions"]
    software = ", ".join(f"{name} {number}" for name, number in versions.items())
    print(f"\n{describe_hardware()}. Python {platform.python_version()}, {software}.")


if __name__ == "__main__":
    main()
