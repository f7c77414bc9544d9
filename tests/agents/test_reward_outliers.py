"""Agents on rewards of very different sizes, and at a long horizon."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from support.inspection import make_spec

import outrider
from outrider.agents.registry import resolve_agent
from outrider.exploration.behavior import ActorContext
from outrider.inference.actor import Actor


@dataclass(frozen=True)
class OutlierEnv(outrider.CompiledEnv):
    """Two steps. Action 0 has reward 1, and action 1 none. Action 2's depends on the episode:

    -10,000; or 500 one time in ten and otherwise -1, which is best; or 100 one time in ten and
    otherwise -40, which is worst.
    """

    observation_space, action_space = spaces.MultiDiscrete([3, 3]), spaces.Discrete(3)
    max_steps = 2

    def reset(self, key):
        state = jnp.array([jax.random.randint(key, (), 0, 3), 0])
        return state, state

    def step(self, state, action, key):
        is_rare = jax.random.uniform(key) < 0.1
        outliers = jnp.where(is_rare, jnp.array([-1e4, 500, 100]), jnp.array([-1e4, -1, -40]))
        reward, state = jnp.array([1, 0, outliers[state[0]]])[action], state + jnp.array([0, 1])
        return state, state, reward, state[1] == 2


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("ranger", {}),
        ("scout", {}),
        ("ddqn", {"epsilon_end": 0.5}),
        ("r2d2", {"epsilon_spread": 1, "lstm": 8}),
    ],
)
@pytest.mark.learning
def test_outliers_leave_the_optimal_policy_and_its_values(agent, settings):
    policy = outrider.train(OutlierEnv(), agent, steps=10_000, eval_every=0, **settings).policy
    penalty, rare_gain, rare_gain_with_loss = (
        policy.q_values([episode, 0]) for episode in range(3)
    )
    assert [values.argmax() for values in (penalty, rare_gain, rare_gain_with_loss)] == [0, 2, 0]
    assert penalty[0] == pytest.approx(1.99, abs=0.75)
    assert penalty[2] == pytest.approx(-1e4, rel=0.2)


@pytest.mark.parametrize("name", outrider.available()["agents"])
def test_default_discount_is_099_for_any_time_limit(name):
    spec = make_spec(spaces.Box(0, 1, (2,)), spaces.Discrete(2))
    assert resolve_agent(outrider.make_agent(name), spec, 10).discount == 0.99


def test_far_exit_is_preferred_and_values_are_expected_returns(tmp_path):
    path = tmp_path / "map.toml"
    path.write_text('moves = 4\nexits = { G = 10, g = 5 }\nlayout = "gS...............G"\n')
    run = outrider.train(path, steps=6_000, eval_every=0)
    assert run.evaluate(1).returns == (10,)
    assert_allclose(run.policy.q_values([1, 0])[[1, 3]], [10 * 0.99**15, 5], rtol=0.1)


def test_first_reward_is_scaled_in_scout_discounted_return():
    spec = make_spec(spaces.Discrete(2), spaces.Discrete(2))
    actor = Actor(resolve_agent(outrider.make_agent("scout"), spec), spec)
    policy_state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), actor.get_policy_shapes())
    step = spec.make_time_step()._replace(reward=np.float32(500), first=np.False_)
    context = ActorContext(jax.random.key(0), 0, 0, 1)
    _, _, state = jax.jit(actor.act)(policy_state, actor.init(policy_state), step, context)
    assert state.agent.discounted_return == 1
