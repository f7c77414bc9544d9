"""The predefined comparisons of `ranger` on MiniGrid, with partial observations."""

from collections.abc import Iterable
from typing import NamedTuple

from outrider.envs.registry import EnvLike
from outrider.experiments.noisy_observations import make_noisy_multiroom
from outrider.experiments.reproduction_spec import Reproduction


class _Task(NamedTuple):
    env: EnvLike
    steps: int
    target_return: float  # stops a run; a little below a perfect policy's return


_TUNING_TASKS = {
    "MultiRoom-N6": _Task("MiniGrid-MultiRoom-N6-v0", 160_000, 0.55),
    "noisy-MultiRoom-N6": _Task(make_noisy_multiroom, 400_000, 0.55),
    "ObstructedMaze-2Dlh": _Task("MiniGrid-ObstructedMaze-2Dlh-v0", 400_000, 0.8),
    "DoorKey-16x16": _Task("MiniGrid-DoorKey-16x16-v0", 500_000, 0.9),
    "MemoryS13": _Task("MiniGrid-MemoryS13-v0", 500_000, 0.93),
    "KeyCorridorS4R3": _Task("MiniGrid-KeyCorridorS4R3-v0", 600_000, 0.8),
    "KeyCorridorS6R3": _Task("MiniGrid-KeyCorridorS6R3-v0", 2_000_000, 0.8),
}
_TUNING_TASK_SEEDS = (1_004, 1_005, 1_006, 1_007)  # the first four prompted changes to the defaults
# In version 0 of these mazes, a ball can cover the key.
_HELD_OUT_TASKS = {
    "BlockedUnlockPickup": _Task("MiniGrid-BlockedUnlockPickup-v0", 1_000_000, 0.8),
    "ObstructedMaze-2Dlhb": _Task("MiniGrid-ObstructedMaze-2Dlhb-v1", 2_000_000, 0.8),
    "ObstructedMaze-Full": _Task("MiniGrid-ObstructedMaze-Full-v1", 10_000_000, 0.8),
}
_ABLATIONS = {
    "ranger": "ranger",
    "no bonus": "ranger:bonus=none",
    "no events": "ranger:bonus=counts,bonus.event_weight=0",
    "no lifelong counts": "ranger:bonus=counts,bonus.count_exponent=0",
    "no advantage learning": "ranger:advantage_learning=0",
    "one-step returns": "ranger:trace_decay=0",
}


def _make_reproduction(
    description: str,
    labels: Iterable[str],
    agents: list[str] | dict[str, str],
    max_seeds: dict[tuple[str, str], int] | None = None,
    seeds: int | tuple[int, ...] = 4,
) -> Reproduction:
    tasks = {label: (_TUNING_TASKS | _HELD_OUT_TASKS)[label] for label in labels}
    return Reproduction(
        description,
        steps={label: task.steps for label, task in tasks.items()},
        agents=agents,
        settings={"target_return": {label: task.target_return for label, task in tasks.items()}},
        seeds=seeds,
        steps_per_second=1_600,
        envs={label: task.env for label, task in tasks.items()},
        max_seeds=max_seeds or {},
    )


MINIGRID_REPRODUCTIONS = {
    "minigrid": _make_reproduction(
        "Ranger on seven hard MiniGrid tasks, with partial observations",
        _TUNING_TASKS,
        ["ranger"],
        seeds=_TUNING_TASK_SEEDS,
    ),
    "minigrid-held-out": _make_reproduction(
        "Ranger on three MiniGrid tasks that were held out from all tuning",
        _HELD_OUT_TASKS,
        ["ranger"],
        max_seeds={("ObstructedMaze-Full", "ranger"): 1},
    ),
    "minigrid-ablation": _make_reproduction(
        "Ablation of ranger's bonus and learner on MiniGrid",
        ["MultiRoom-N6", "ObstructedMaze-2Dlh", "KeyCorridorS4R3"],
        _ABLATIONS,
        max_seeds={("KeyCorridorS4R3", label): 0 for label in _ABLATIONS if label != "no bonus"},
        seeds=_TUNING_TASK_SEEDS,
    ),
}
