"""Steps to solve a MiniGrid task with 10 scripted demonstrations, and without.

python benchmarks/demonstrations.py [--task KeyCorridorS4R3] [--seeds 1000 1001] [--counts 10 0]
"""

import argparse
import json
from collections import deque

import numpy as np
from minigrid.core.actions import Actions
from minigrid.core.constants import DIR_TO_VEC

import outrider
from outrider.envs.record import parse_literal

TASKS = {"ObstructedMaze-2Dlh": 400_000, "KeyCorridorS4R3": 600_000}  # step budgets
TARGET_RETURN = 0.8
FIRST_DEMONSTRATION_SEED = 500


def plan_action(world, is_target, final_action):
    """The first action of a shortest route to a target cell, or None if there is none."""
    queue = deque([(*world.agent_pos, world.agent_dir, None)])
    visited = set()
    while queue:
        x, y, direction, first_action = queue.popleft()
        if (x, y, direction) in visited:
            continue
        visited.add((x, y, direction))
        front = np.add((x, y), DIR_TO_VEC[direction])
        cell = world.grid.get(*front)
        if is_target(cell):
            return final_action if first_action is None else first_action
        moves = {Actions.left: (x, y, (direction - 1) % 4)}
        moves[Actions.right] = x, y, (direction + 1) % 4
        if cell is None or (cell.type == "door" and not cell.is_locked):
            is_closed = cell is not None and not cell.is_open
            moves[Actions.toggle if is_closed else Actions.forward] = *front, direction
        for action, pose in moves.items():
            queue.append((*pose, action if first_action is None else first_action))
    return None


def select_expert_action(world):
    """It sees the whole grid, and opens a box only if it has no key to fetch."""
    key = world.carrying
    locked_colors = [x.color for x in world.grid.grid if x and x.type == "door" and x.is_locked]
    if key and key.color in locked_colors:
        goals = [
            (
                lambda x: x and x.type == "door" and x.color == key.color and x.is_locked,
                Actions.toggle,
            )
        ]
    elif key:
        # Facing the ball, it drops the key beside itself, where that blocks no door.
        if world.grid.get(*world.front_pos) is None and _is_beside(world, world.obj):
            return Actions.drop
        if _is_beside(world, world.obj):
            return Actions.left
        goals = [(lambda x: x is world.obj, Actions.left)]
        if plan_action(world, *goals[0]) is None:
            goals = [(lambda x: x is None, Actions.drop)]
    else:
        goals = [
            (lambda x: x is world.obj, Actions.pickup),
            (lambda x: x and x.type == "key" and x.color in locked_colors, Actions.pickup),
            (lambda x: x and x.type == "box", Actions.toggle),
        ]
    actions = (plan_action(world, *goal) for goal in goals)
    return next((action for action in actions if action is not None), Actions.left)


def _is_beside(world, item):
    return np.abs(np.subtract(world.agent_pos, item.cur_pos)).sum() == 1


def record_demonstrations(env_id, count):
    """Successful episodes, from consecutive seeds."""
    env, episodes, seed = outrider.make_env(env_id), [], FIRST_DEMONSTRATION_SEED
    while len(episodes) < count:
        episode = {"observations": [env.reset(seed=seed)[0]]}
        episode |= {"actions": [], "rewards": [], "terminations": []}
        terminated = truncated = False
        while not (terminated or truncated):
            action = int(select_expert_action(env.unwrapped))
            observation, reward, terminated, truncated, _ = env.step(action)
            values = observation, action, reward, terminated
            for series, value in zip(episode.values(), values, strict=True):
                series.append(value)
        episodes += [episode] * (reward > 0)
        seed += 1
    return episodes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=TASKS, default="ObstructedMaze-2Dlh")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1_000, 1_004))
    parser.add_argument("--counts", type=int, nargs="+", default=[10, 0], help="demonstrations")
    parser.add_argument("--steps", type=int, help="replaces the task's budget")
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE", help="settings")
    options = parser.parse_args()
    env_id = f"MiniGrid-{options.task}-v0"
    settings = {k: parse_literal(x) for k, x in (pair.split("=") for pair in options.set)}
    for count in options.counts:
        episodes = record_demonstrations(env_id, count)
        for seed in options.seeds:
            run = outrider.train(
                env_id,
                steps=options.steps or TASKS[options.task],
                seed=seed,
                demonstrations=episodes or None,
                target_return=TARGET_RETURN,
                **settings,
            )
            result = {"task": options.task, "demonstrations": count, "seed": seed} | settings
            result["demonstration_steps"] = sum(len(x["rewards"]) for x in episodes)
            result |= {"steps": run.steps, "seconds": round(run.seconds)}
            result["success_rate"] = np.mean(np.array(run.evaluate(100).returns) > 0)
            rows = [row for row in run.metrics if "eval_return" in row]
            result["evaluations"] = {x["steps"]: round(x["eval_return"], 2) for x in rows}
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
