"""Train, save, load and evaluate the default agent on third-party environments.

It covers every id with discrete actions that Gymnasium registers, and a sample from four suites.
"""

import argparse
import math
import sys
import tempfile
import time
import warnings
from concurrent.futures import as_completed

import gymnasium
import loky

import outrider

SUITE_IDS = (
    "MiniGrid-DoorKey-5x5-v0",
    "MiniGrid-Dynamic-Obstacles-6x6-v0",
    "BabyAI-GoToLocal-v0",
    "MinAtar/Breakout-v1",
    "MinAtar/Seaquest-v0",
    "ALE/Breakout-v5",
    "ALE/MontezumaRevenge-v5",
    "ALE/Pong-v5:obs_type=ram",
    "popgym:popgym-RepeatPreviousEasy-v0",
    "popgym:popgym-AutoencodeEasy-v0",
    "popgym:popgym-BattleshipEasy-v0",
    "popgym:popgym-MineSweeperEasy-v0",
    "popgym:popgym-PositionOnlyCartPoleEasy-v0",
)
# Their actions are continuous by default.
DISCRETE_VARIANTS = ("CarRacing-v3:continuous=false",)
# MuJoCo's actions are continuous, and the two compatibility ids are not environments.
SKIPPED_ENTRY_POINTS = ("mujoco", "_raise_")


def list_gymnasium_ids() -> list[str]:
    ids = []
    for name, spec in gymnasium.registry.items():
        entry_point = str(spec.entry_point)
        if spec.namespace == "outrider" or any(x in entry_point for x in SKIPPED_ENTRY_POINTS):
            continue
        with gymnasium.make(name) as env:
            if not isinstance(env.action_space, gymnasium.spaces.Box):
                ids.append(name)
    return [*ids, *DISCRETE_VARIANTS]


def check_env(name: str, step_count: int) -> str:
    """One row of the table. Raises if any stage fails."""
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        # Images would otherwise only fill the replay in so few steps.
        settings = {"learning_starts": step_count // 2, "eval_episodes": 1, "eval_max_steps": 500}
        run = outrider.train(name, steps=step_count, out=directory, **settings)
        outrider.load(directory)
        evaluation = outrider.evaluate(directory, 1, env=name)
    update_count = run.metrics[-1]["updates"]
    if run.steps < step_count or not update_count or not math.isfinite(evaluation.mean_return):
        raise RuntimeError(f"{run.steps} steps, {update_count} updates, {evaluation}")
    seconds = time.perf_counter() - started
    return f"{update_count} updates, return {evaluation.mean_return:.4g}, {seconds:.0f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ids", nargs="*", help="only these environments")
    parser.add_argument("--steps", type=int, default=2_000)
    options = parser.parse_args()
    with warnings.catch_warnings(action="ignore"):
        names = options.ids or [*list_gymnasium_ids(), *SUITE_IDS]
    executor, failure_count = loky.get_reusable_executor(), 0
    futures = {executor.submit(check_env, name, options.steps): name for name in names}
    for future in as_completed(futures):
        error = future.exception()
        failure_count += error is not None
        result = f"FAILED: {error!r}" if error else future.result()
        print(f"{futures[future]:<45}{result}", flush=True)
    print(f"{len(names) - failure_count} passed, {failure_count} failed")
    sys.exit(failure_count > 0)


if __name__ == "__main__":
    main()
