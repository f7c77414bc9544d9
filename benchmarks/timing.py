"""Helpers of the timing scripts. The peers' virtual environment imports them too."""

import importlib.metadata
import json
import resource
import sys
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import gymnasium
import numpy as np

SEED = 1_000


def read_request() -> SimpleNamespace:
    return SimpleNamespace(**json.loads(sys.argv[1]))


def compute_training_metrics(
    warmup_span: tuple[int, float], timed_span: tuple[int, float]
) -> dict[str, float]:
    """Each argument is (steps, seconds)."""
    rate = timed_span[0] / timed_span[1]
    return {"value": rate, "start_up": max(0, warmup_span[1] - warmup_span[0] / rate)}


def measure_acting(act: Callable[[Any], Any], request: SimpleNamespace) -> dict[str, float]:
    observation, _ = gymnasium.make(request.env).reset(seed=SEED)
    if request.act_batch_size:
        scales = np.random.default_rng(SEED).normal(size=(request.act_batch_size, 1))
        observation = np.float32(scales * observation)
    for call_count in (request.warmup_steps, request.steps):
        started = time.perf_counter()
        for _ in range(call_count):
            act(observation)
    return {"value": request.steps / (time.perf_counter() - started)}


def print_result(metrics: dict[str, float], *libraries: str, **extra_versions: str) -> None:
    versions = {name: importlib.metadata.version(name) for name in libraries}
    max_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # in bytes on macOS, else in kB
    metrics |= {"megabytes": max_rss / (1e6 if sys.platform == "darwin" else 1e3)}
    print(json.dumps(metrics | {"versions": versions | extra_versions}))
