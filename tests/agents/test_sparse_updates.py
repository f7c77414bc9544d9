import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from support.inspection import SMALL_SETTINGS, make_plan, make_spec, run_driver
from support.probe_envs import SampledSpaceEnv

import outrider
from outrider.agents.registry import resolve_agent

SPACE = spaces.Tuple(
    [spaces.Discrete(300, start=5), spaces.Box(0, 1), spaces.MultiDiscrete([2, 90])]
)


def make_env():
    return SampledSpaceEnv(SPACE, spaces.Discrete(2))


def test_first_sparse_update_equals_the_dense_one():
    """Adam moves only the rows with a gradient at first. The target copy covers every row."""
    settings = SMALL_SETTINGS | {"frames": 2, "target_period": 1, "epsilon_end": 1}
    dense, sparse = (
        run_driver(make_env, "scout", 21, sparse_updates=is_sparse, **settings)[0]
        for is_sparse in (False, True)
    )
    assert (
        sparse.update_count == 1
        and sparse.learner.bonus.optimizer_state[0].mu.torso.encoder.table.any()
    )
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-5), sparse.learner, dense.learner)


def test_target_network_receives_rows_from_earlier_batches():
    state, _ = run_driver(
        make_env, "ddqn", 30, sparse_updates=True, target_period=10, **SMALL_SETTINGS
    )
    np.testing.assert_equal(*(jax.tree.leaves(x) for x in state.learner[:2]))


@pytest.mark.parametrize("name", outrider.available()["agents"])
def test_every_agent_defaults_to_sparse_updates_for_many_categories(name):
    def make_large_env():
        return SampledSpaceEnv(spaces.Discrete(5_000), spaces.Discrete(2))

    assert make_plan(make_large_env, name).compiled_step.step.agent.sparse_updates
    small_spec = make_spec(spaces.Discrete(500), spaces.Discrete(2))
    assert not resolve_agent(outrider.make_agent(name), small_spec).sparse_updates
