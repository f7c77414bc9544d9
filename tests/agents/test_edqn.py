"""One action or one update of eDQN, against values computed in NumPy."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.numpy_updates import (
    ACTIONS,
    BATCH_INDICES,
    KEY,
    OBSERVATIONS,
    REWARDS,
    assert_gradient_step,
    compute_td_error,
    make_batch,
    make_learner_state,
    make_small_agent,
    run_update,
    sample_actions,
)

from outrider import Bonus
from outrider.exploration.bonuses.prediction_error import RewardError


def test_edqn_paper_update_matches_algorithm_1():
    agent = make_small_agent("edqn-paper")
    state = make_learner_state(agent)
    output = run_update(agent, state, make_batch())
    delta = compute_td_error(state.task_network, REWARDS)
    assert_gradient_step(state.task_network, output.state.task_network, delta)
    explorer_error = compute_td_error(state.explorer_network, REWARDS + delta**2)
    assert_gradient_step(state.explorer_network, output.state.explorer_network, explorer_error)
    assert_allclose(output.priorities, delta**2, rtol=1e-4)
    assert agent.prioritized and agent.priority_exponent == 1
    assert (agent.importance_end, agent.rewards, agent.standardize) == (0, "raw", False)


def make_disagreeing_params(agent):
    """Params with which the task network prefers action 1, and the explorer action 2."""
    params = agent.get_policy_params(make_learner_state(agent, scale=0))
    params.task_network.head.advantage.bias[1] = params.explorer_network.head.advantage.bias[2] = 1
    return params


def test_edqn_paper_acts_greedily_with_explorer_only():
    agent = make_small_agent("edqn-paper")
    assert set(sample_actions(agent, make_disagreeing_params(agent))[0]) == {2}


def test_task_network_acts_in_benchmark_share_of_whole_episodes():
    agent = make_small_agent("edqn-paper", benchmark_share=0.25)
    actions, actors = sample_actions(agent, make_disagreeing_params(agent))
    assert_allclose(np.bincount(actions) / 1_000, [0, 0.25, 0.75], atol=0.04)
    task_actor = jax.tree.map(lambda x: x[np.argmax(actions == 1)], actors)
    assert set(
        sample_actions(agent, make_disagreeing_params(agent), first=False, actor=task_actor)[0]
    ) == {1}


@dataclass(frozen=True, kw_only=True)
class ConstantBonus(Bonus):
    def replay_reward(self, weights, batch, td_error):
        return jnp.array([0.0, 1.0, 3.0, 12.0])


@pytest.mark.parametrize(
    ("settings", "expected_bonus"),
    [
        ({"bonus_weight": 0}, [0, 0, 0, 0]),
        ({"bonus_relative": True}, [0, 0.25, 0.75, 3]),
        ({"bonus_clip": 2}, [0, 1, 2, 2]),
        ({"bonus_centered": True}, [-4, -3, -1, 8]),
        (
            {"bonus_relative": True, "bonus_clip": 2, "bonus_centered": True, "bonus_weight": 2},
            [-1.5, -1, 0, 2.5],
        ),
    ],
    ids=["off", "relative", "clipped", "centered", "all"],
)
def test_bonus_normalization_changes_only_explorer_reward(settings, expected_bonus):
    agent = make_small_agent("edqn-paper", bonus=ConstantBonus(), **settings)
    state = make_learner_state(agent)
    next_state = run_update(agent, state, make_batch()).state
    assert_gradient_step(
        state.explorer_network,
        next_state.explorer_network,
        compute_td_error(state.explorer_network, REWARDS + expected_bonus),
    )
    assert_gradient_step(
        state.task_network, next_state.task_network, compute_td_error(state.task_network, REWARDS)
    )


def test_relative_bonus_is_invariant_to_reward_scale():
    agent = make_small_agent("edqn-paper", bonus="td-error", bonus_relative=True)
    state, update = make_learner_state(agent, scale=0), jax.jit(agent.learn)
    for scale in (0.01, 100):
        next_state = update(state, make_batch(rewards=scale * REWARDS), KEY).state
        bonus = (
            4 * np.asarray(next_state.explorer_network.online.head.advantage.bias) - scale * REWARDS
        )
        assert_allclose(bonus, np.abs(REWARDS) / 0.875, atol=5e-3)


@dataclass(frozen=True, kw_only=True)
class ConstantOptimism(Bonus):
    def optimism(self, weights, observation):
        return jnp.array([0.0, 0.0, 0.0, 50.0])


def test_optimism_and_stored_bonus_enter_explorer_target():
    agent = make_small_agent("edqn-paper", bonus=ConstantOptimism())
    stored_bonus = np.array([1, 2, 3, 4])
    assert set(sample_actions(agent, make_disagreeing_params(agent))[0]) == {3}
    state = make_learner_state(agent)
    next_state = run_update(agent, state, make_batch(extras=stored_bonus)).state
    errors = compute_td_error(
        state.explorer_network, REWARDS + stored_bonus, optimism=np.array([0, 0, 0, 50])
    )
    assert_gradient_step(state.explorer_network, next_state.explorer_network, errors)


def test_reward_error_is_explorer_bonus_and_decreases_with_training():
    agent = make_small_agent(
        "edqn-paper", bonus=RewardError(hidden=(6,), power=1, learning_rate=0.03)
    )
    state = make_learner_state(agent)
    predictor = state.bonus.weights.trained
    first, second = predictor.torso.encoder.dense, predictor.output
    predicted = (
        np.maximum(OBSERVATIONS @ first.weight + first.bias, 0) @ second.weight + second.bias
    )
    expected_bonus = np.abs(REWARDS - predicted[BATCH_INDICES, ACTIONS])

    def update(bonus_state, _):  # only the bonus state is carried
        output = agent.learn(state._replace(bonus=bonus_state), make_batch(), KEY)
        return output.state.bonus, (output.state.explorer_network, output.metrics["bonus"])

    _, (explorers, bonuses) = jax.device_get(jax.lax.scan(update, state.bonus, length=400))
    explorer_network = jax.tree.map(lambda x: x[0], explorers)
    assert_gradient_step(
        state.explorer_network,
        explorer_network,
        compute_td_error(state.explorer_network, REWARDS + expected_bonus),
    )
    assert bonuses[-1] < 0.01 * bonuses[0]
