"""The predefined comparisons on continuous actions, on goals, and on a JAX suite."""

import gymnasium

from outrider.envs.adapters.gymnasium_ids import find_registration
from outrider.envs.registry import EnvLike
from outrider.envs.spaces import GymEnv
from outrider.experiments.reproduction_spec import Reproduction


def make_far_goal_maze() -> GymEnv:
    """PointMaze Large from one corner to the opposite one, 15 cells away. No cell is farther."""
    registration = find_registration("PointMaze_Large-v3")
    assert registration
    cells = [list(row) for row in registration.kwargs["maze_map"]]
    cells[1][1], cells[-2][-2] = "r", "g"
    env = gymnasium.make(registration, maze_map=cells, continuing_task=False)
    # Without the goal's keys, nothing is relabeled.
    filtered: GymEnv = gymnasium.wrappers.FilterObservation(env, ["observation"])
    return filtered


# By label: the environment, its steps, solved_return and target_return. A maze's return is its
# success rate. In FetchReach a success costs about 2 and a failure 50.
CONTROL_TASKS: dict[str, tuple[EnvLike, int, float, float]] = {
    "MountainCarContinuous": ("MountainCarContinuous-v0", 25_000, 90, 91),
    "Pendulum": ("Pendulum-v1", 30_000, -200, -170),
    "FetchReach": ("FetchReach-v4", 20_000, -4.4, -3),
    "PointMaze-Large": (make_far_goal_maze, 200_000, 0.9, 0.97),
    "PointMaze-Medium": ("PointMaze_Medium-v3:continuing_task=false", 150_000, 0.9, 0.95),
}

CONTROL_REPRODUCTIONS = {
    "control": Reproduction(
        "Ranger on five tasks with continuous actions",
        steps={label: task[1] for label, task in CONTROL_TASKS.items()},
        agents=["ranger"],
        settings={
            "solved_return": {label: task[2] for label, task in CONTROL_TASKS.items()},
            "target_return": {label: task[3] for label, task in CONTROL_TASKS.items()},
        },
        seeds=5,
        steps_per_second=700,
        envs={label: task[0] for label, task in CONTROL_TASKS.items()},
    ),
    "xminigrid": Reproduction(
        "Ranger and DDQN on xminigrid's UnlockPickUp, compiled with the agent",
        steps={"xminigrid/MiniGrid-UnlockPickUp": 1_000_000},
        agents=["ranger", "ddqn"],
        # A success's reward is about 0.93.
        settings={"solved_return": 0.84, "target_return": 0.88, "log_every": 10_000},
        seeds=5,
        max_seeds={("xminigrid/MiniGrid-UnlockPickUp", "ddqn"): 1},
    ),
}
