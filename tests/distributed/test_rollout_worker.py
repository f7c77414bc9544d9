"""A remote actor's rollouts, without Ray: they must update the learner as local steps do."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.inspection import (
    SMALL_SETTINGS,
    are_trees_equal,
    make_plan,
    read_items_by_env,
    run_driver,
)

from outrider.distributed.driver import get_rollout_functions
from outrider.distributed.rollout_worker import RolloutWorker, VersionedPolicy, WorkerState
from outrider.runtime.pytree import count_tree_bytes
from outrider.training.step import StepCounters

# No updates and no normalization, so the policy that a rollout uses is never stale.
SETTINGS = SMALL_SETTINGS | {"learning_starts": 10**6, "standardize": False, "rewards": "raw"}
SETTINGS |= {"num_envs": 2, "workers": 0}


def assert_trees_close(*trees):
    jax.tree.map(lambda *pair: assert_allclose(*pair, rtol=1e-4, atol=1e-6), *trees)


@pytest.mark.parametrize("agent", ["scout:epsilon_steps=0", "rnd:lstm=4", "agent57:lstm=4"])
def test_rollouts_give_same_replay_and_statistics_as_local_steps(agent):
    local_state, local_items = run_driver("CartPole-v1", agent, 120, **SETTINGS)
    # One step per rollout, since a bonus reads the learner's latest statistics.
    plan = make_plan("CartPole-v1", agent, chunk_steps=1, **SETTINGS)
    compiled_step, functions = plan.compiled_step, get_rollout_functions(plan.compiled_step)
    state, env_indices = compiled_step.init(np.uint32(0)), np.arange(2, dtype=np.int32)
    counters = StepCounters(np.uint32(0), np.int32(0), env_indices, 0 * env_indices)
    worker_state = WorkerState(counters, jax.tree.leaves(jax.tree.map(np.array, state.actors)))
    worker = RolloutWorker(plan.config.agent, plan.env_factory, plan.config.run, worker_state)
    while state.step_count < 120:
        policy = VersionedPolicy(0, jax.tree.leaves(functions.get_policy_state(state)))
        rollout = worker(policy, int(state.step_count), include_state=False)
        state, _ = functions.consume_rollout(
            state, rollout.packed, env_indices, np.int32(0), np.int32(10**6)
        )

    assert_trees_close(read_items_by_env(compiled_step.step.replay_buffer, state), local_items)
    assert_trees_close((state.learner, state.metrics), (local_state.learner, local_state.metrics))
    assert not are_trees_equal(state.learner, compiled_step.init(np.uint32(0)).learner)
    assert count_tree_bytes(rollout.packed) < 400, "it includes episodic memory or action history"
