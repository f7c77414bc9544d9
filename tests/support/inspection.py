"""Access to a run's internals: its whole state, and the items of its replay buffer."""

import contextlib
import dataclasses

import jax
import numpy as np
from gymnasium import spaces

from outrider.api.assembly import load_snapshot, open_driver
from outrider.api.planning import plan_run
from outrider.envs.action_spaces import make_action_spec
from outrider.envs.spaces import SpaceConfig, make_environment_spec
from outrider.training.config import make_config

SMALL_SETTINGS = {"hidden": (16,), "batch_size": 8, "replay_size": 2_000, "learning_starts": 20}


def make_spec(observation_space, action_space, *, has_mask=False, **settings):
    spec = make_environment_spec(observation_space, action_space, SpaceConfig(**settings))
    return dataclasses.replace(spec, has_mask=has_mask)


def make_plan(env, agent, steps=1, **settings):
    with plan_run(env, None, make_config(agent, steps, settings)) as plan:
        return plan


def run_driver(env, agent, steps, **settings):
    """Train with no evaluations. Returns the state, and a list of each environment's items."""
    with plan_run(env, None, make_config(agent, steps, settings)) as plan:
        state, env_state, _ = load_snapshot(plan, None)
        with contextlib.closing(open_driver(plan, state, env_state)) as driver:
            driver.advance(steps)
            state = jax.tree.map(np.array, driver.get_state()[0])
    return state, read_items_by_env(plan.compiled_step.step.replay_buffer, state)


def read_items_by_env(buffer, state):
    counts = np.array(state.replay.insert_count)
    assert counts.max() <= buffer.capacity, "the replay buffer has wrapped"
    slots = np.arange(buffer.num_envs)[:, None] * buffer.capacity + np.arange(counts.max())
    items = jax.device_get(jax.jit(buffer.read_items)(state.replay, slots))
    return [jax.tree.map(lambda x, i=i: x[i, : counts[i]], items) for i in range(buffer.num_envs)]


def are_trees_equal(first, second):
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)


def make_discrete_actions(count):
    return make_action_spec(spaces.Discrete(count), bin_count=2, is_factored=False)
