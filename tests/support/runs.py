"""Small agents, environments and comparisons for the tests of runs.

Each (agent, environment) pair compiles once per process, so the tests reuse a few pairs.
"""

import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy

import outrider

AGENT_SETTINGS = {
    "hidden": 8,
    "batch_size": 8,
    "replay_size": 300,
    "learning_starts": 20,
    "learn_every": 1,
    "learning_rate": 0.01,
    "target_period": 7,
    "epsilon_steps": 400,
    "n_step": 1,
    "prioritized": False,
    "dueling": False,
    "layer_norm": False,
}
RUN_SETTINGS = AGENT_SETTINGS | {
    "agent": "ddqn",
    "log_every": 100,
    "eval_every": 200,
    "eval_episodes": 2,
}
RUN_OPTIONS = [f"--{name}={value}" for name, value in RUN_SETTINGS.items()]


def train_small_run(env="grid", out=None, steps=300, **settings):
    return outrider.train(env, out=out, steps=steps, **(RUN_SETTINGS | settings))


def start_command(*arguments, cwd=None, env=None):
    """Start `outrider` with `arguments` in a subprocess."""
    command = [sys.executable, "-P", "-m", "outrider", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=cwd, env=env, **pipes)


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.002)


def read_manifest(directory):
    return json.loads((directory / "checkpoint/manifest.json").read_text())


def read_checkpoint_number(directory):
    return (
        read_manifest(directory)["number"]
        if (directory / "checkpoint/manifest.json").exists()
        else 0
    )


def read_saved_state(directory):
    path = directory / f"checkpoint/state-{read_checkpoint_number(directory)}.safetensors"
    return safetensors.numpy.load_file(path)


def read_saved_step_count(directory):
    return int(read_saved_state(directory)["state.step_count"])


def read_saved_replay(directory):
    return {
        segment: safetensors.numpy.load_file(
            directory / f"checkpoint/replay-{segment}-{n}.safetensors"
        )
        for segment, n in read_manifest(directory)["segments"].items()
    }


def read_metric_rows(directory):
    """Every column but `seconds`."""
    rows = [line.split(",") for line in (directory / "metrics.csv").read_text().splitlines()]
    return [{k: v for k, v in zip(rows[0], row, strict=True) if k != "seconds"} for row in rows[1:]]


def read_files(directory):
    paths = [path for path in directory.rglob("*") if path.is_file() and path.name != ".lock"]
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def assert_same_run(first: Path, second: Path):
    """Bit for bit: weights, optimiser, counters, replay, priorities, metrics and policy."""

    def read_state(directory):  # resuming moves a run's final policy into the checkpoint
        arrays = read_saved_state(directory)
        return {name: arrays[name] for name in arrays if name.startswith(("state.", "env_state."))}

    for read in (read_state, read_saved_replay):
        actual, expected = (
            jax.tree.map(np.ndarray.tobytes, read(path)) for path in (first, second)
        )
        assert actual == expected
    assert read_metric_rows(first) == read_metric_rows(second)
    assert read_files(first)["policy.safetensors"] == read_files(second)["policy.safetensors"]


class FaultyEnv(gymnasium.Env):
    """Seven steps, with reward 1 for action 1. From `fault_step` on, `fault` changes the result."""

    observation_space = gymnasium.spaces.Dict({"step_count": gymnasium.spaces.Box(0, 7, (1,))})
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, fault=None, fault_step=0):
        self.fault, self.fault_step, self.total_step_count = fault, fault_step, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return {"step_count": np.zeros(1, np.float32)}, {}

    def step(self, action):
        self.step_count, self.total_step_count = self.step_count + 1, self.total_step_count + 1
        step_values = {"step_count": self.step_count, "reward": float(action)}
        if self.fault and self.total_step_count >= self.fault_step:
            step_values |= self.fault(action)
        observation = {"step_count": np.array([step_values["step_count"]], np.float32)}
        return observation, step_values["reward"], self.step_count == 7, False, {}


@dataclass(frozen=True)
class RandomWalkEnv(outrider.CompiledEnv):
    """The field that `faulty_field` names is invalid at step 31 of an episode."""

    faulty_field: str = ""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    max_steps = 40

    def reset(self, key):
        position = jax.random.uniform(key, (1,), minval=-1)
        return (position, jnp.int32(0)), position

    def step(self, state, action, key):
        position, step_count = state[0], state[1] + 1
        position = jnp.clip(position + 0.2 * (action - 0.5 + jax.random.normal(key)), -1, 1)
        faulty_value = {"observation": jnp.inf, "bounds": 5.0}.get(self.faulty_field, position)
        observation = jnp.where(step_count == 31, faulty_value, position)
        reward = jnp.where(
            (step_count == 31) & (self.faulty_field == "reward"), jnp.nan, position[0]
        )
        return (position, step_count), observation, reward, False
