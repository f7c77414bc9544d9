"""The steps and the wall time that `ranger` and SAC take to solve tasks with continuous actions.

It needs the extra `benchmark`. Each run is a new process, and they run one after the other. Results
are appended to a file, so the same command again does only the missing runs.
"""

import argparse
import itertools
import json
import statistics
import time
from pathlib import Path

from speed import BENCHMARK_DIRECTORY, describe_hardware, print_row
from time_to_solve import run_python
from timing import SEED

from outrider.experiments.control_reproductions import CONTROL_TASKS

AGENTS = ("ranger", "sac")


def measure_run(task: str, agent: str, seed: int) -> dict:
    request = {"task": task, "agent": agent, "seed": seed}
    script, started = BENCHMARK_DIRECTORY / "time_control.py", time.perf_counter()
    output = run_python(script, json.dumps(request), JAX_ENABLE_COMPILATION_CACHE="false")
    seconds = time.perf_counter() - started
    return request | json.loads(output.splitlines()[-1]) | {"seconds": seconds}


def print_summary(results: list[dict], tasks: list[str]) -> None:
    """An unsolved run counts at its budget."""
    print_row("Task", "Agent", "Solved", "Steps", "Seconds")
    print_row("---", "---", *["--:"] * 3)
    for task, agent in itertools.product([*tasks, "All"], AGENTS):
        runs = [x for x in results if x["agent"] == agent and task in (x["task"], "All")]
        means = (statistics.geometric_mean(x[key] for x in runs) for key in ("steps", "seconds"))
        solved = f"{sum(x['is_solved'] for x in runs)} of {len(runs)}"
        print_row(task, agent, solved, *(f"{mean:,.0f}" for mean in means))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=CONTROL_TASKS, default=list(CONTROL_TASKS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("studies/control-benchmark.jsonl"))
    options = parser.parse_args()
    options.out.parent.mkdir(parents=True, exist_ok=True)
    options.out.touch()
    saved = map(json.loads, options.out.read_text().splitlines())
    saved_results, results = {(x["task"], x["agent"], x["seed"]): x for x in saved}, []
    seeds = range(SEED, SEED + options.seeds)
    for seed, task, agent in itertools.product(seeds, options.tasks, AGENTS):
        if not (result := saved_results.get((task, agent, seed))):
            result = measure_run(task, agent, seed)
            with options.out.open("a") as file:
                print(json.dumps(result), file=file)
        results.append(result)
    print_summary(results, options.tasks)
    print(f"\n{describe_hardware()}.")


if __name__ == "__main__":
    main()
