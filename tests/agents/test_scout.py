"""Scout's update against NumPy, its components, and environments that need each of them."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from support.bonus_harness import init_bonus_state, make_observation, train_bonus
from support.inspection import SMALL_SETTINGS, make_discrete_actions
from support.numpy_updates import (
    BATCH_INDICES,
    DISCOUNTS,
    GAMMA,
    NEXT_OBSERVATIONS,
    OBSERVATIONS,
    REWARDS,
    SPEC,
    assert_gradient_step,
    compute_q,
    compute_td_error,
    make_batch,
    make_learner_state,
    make_small_agent,
    run_update,
    sample_actions,
)
from support.probe_envs import SampledSpaceEnv
from support.runs import assert_same_run

import outrider
from outrider.exploration.action_history import ActionHistory, penalize_repeats
from outrider.exploration.bonuses.uncertainty import Uncertainty
from outrider.ops.running_statistics import RunningMean
from outrider.runtime.pytree import repeat_tree
from outrider.specs import TimeStep

GREEDY_SETTINGS = {"epsilon_start": 0, "epsilon_end": 0}
SEEDS = (0, 1, 2)


@dataclass(frozen=True, kw_only=True)
class ConstantOptimism(outrider.Bonus):
    """At a mean uncertainty of 0.5, the actions' optimism is 0, 0, 1/4 and 1."""

    def optimism(self, weights, observation):
        return jnp.zeros((*observation.fixed[0].shape[:-1], 1)) + jnp.array([0.1, 1, 13.5, 900])


def make_scout(scale, **settings):
    agent = make_small_agent(
        "scout", bonus=ConstantOptimism(), explorer_discount=GAMMA, **GREEDY_SETTINGS, **settings
    )
    return agent, make_learner_state(agent, scale)._replace(
        mean_uncertainty=RunningMean(np.float32(0.5), 1.0)
    )


def test_update_trains_task_network_on_reward_and_explorer_on_optimism():
    agent, state = make_scout(0.3)
    state.explorer_network.target.head.advantage.bias[:] += 0.3
    output = run_update(agent, state, make_batch())
    delta = compute_td_error(state.task_network, REWARDS)
    assert_gradient_step(state.task_network, output.state.task_network, delta)

    explorer_network, optimism = state.explorer_network, np.array([0, 0, 0.25, 1])
    next_actions = (compute_q(explorer_network.online, NEXT_OBSERVATIONS) + optimism).argmax(1)
    next_values = (compute_q(explorer_network.target, NEXT_OBSERVATIONS) + optimism)[
        BATCH_INDICES, next_actions
    ]
    assert next_values.min() < 1 < next_values.max()
    error = (
        GAMMA * DISCOUNTS * next_values.clip(-1, 1)
        - compute_q(explorer_network.online, OBSERVATIONS)[BATCH_INDICES, BATCH_INDICES]
    )
    assert_gradient_step(explorer_network, output.state.explorer_network, error)
    assert_allclose(output.priorities, np.abs(delta) + np.abs(error), rtol=1e-4)
    assert output.state.mean_uncertainty.mean == pytest.approx((0.5 + 914.6 / 4) / 2)


@pytest.mark.parametrize(("has_positive_reward", "task_fraction"), [(False, 0.25), (True, 0.6)])
def test_explorer_takes_most_uncertain_allowed_action_in_its_fraction_of_episodes(
    has_positive_reward, task_fraction
):
    agent, state = make_scout(0, benchmark_share=0.6, unrewarded_share=0.25)
    params = agent.get_policy_params(
        state._replace(has_positive_reward=np.bool_(has_positive_reward))
    )
    params.task_network.head.advantage.bias[1] = 1
    actions, _ = sample_actions(agent, params, mask=np.array([True, True, True, False]))
    assert_allclose(np.bincount(actions) / 1_000, [0, task_fraction, 1 - task_fraction], atol=0.04)


def test_positive_reward_in_any_environment_sets_has_positive_reward():
    agent, state = make_scout(0)
    actors, history = repeat_tree(agent.init_actor(agent.get_policy_params(state)), 2), []
    for rewards in ([-1, 0], [-1, 0.01], [0, 0]):
        steps = repeat_tree(make_step(1, 2, 3), 2)._replace(reward=np.float32(rewards))
        state = agent.update_statistics(state, actors, steps)
        history.append(bool(state.has_positive_reward))
    assert history == [False, True, True]


def make_step(*features, first=False):
    return TimeStep(
        make_observation(jnp.float32(features)), 0.0, 1.0, jnp.bool_(first), False, None
    )


THREE_ACTIONS = make_discrete_actions(3)


def append_action(history, step, action):
    return history.append(step, jnp.int32(action))


def test_action_history_counts_recent_actions_for_exact_observation():
    def count_repeats(history, step):
        return history.count_repeats(step, THREE_ACTIONS).tolist()

    history = ActionHistory.create_empty(4, THREE_ACTIONS)
    history = append_action(history, make_step(1, 2, first=True), 0)
    for features, action in [((1, 2), 2), ((2, 1), 1), ((1, 2), 2)]:
        history = append_action(history, make_step(*features), action)
    assert count_repeats(history, make_step(1, 2)) == [1, 0, 2]
    assert count_repeats(history, make_step(1, 2.001)) == [0, 0, 0]
    assert count_repeats(append_action(history, make_step(5, 5), 0), make_step(1, 2)) == [0, 0, 2]
    assert count_repeats(history, make_step(1, 2, first=True)) == [0, 0, 0]
    history = append_action(history, make_step(1, 2, first=True), 1)
    assert count_repeats(history, make_step(1, 2)) == [0, 1, 0]


@pytest.mark.parametrize("cells", [np.eye(400), np.indices((20, 20)).reshape(2, -1).T / 4])
def test_round_observations_have_distinct_hashes(cells):
    append_to_empty = jax.vmap(
        lambda x: append_action(
            ActionHistory.create_empty(1, THREE_ACTIONS),
            make_step()._replace(observation=make_observation(x)),
            0,
        )
    )
    assert len(np.unique(append_to_empty(np.float32(cells)).observation_hashes)) == 400


@pytest.mark.parametrize("values", [[900, 5, -900, 7], [0, 0, 0, 1e-9]])
def test_penalize_repeats_ranks_actions_by_repeat_count(values):
    ranked = penalize_repeats(jnp.float32(values), jnp.array([2, 1, 0, 0]))
    assert np.argsort(ranked).tolist() == [0, 1, 2, 3]


def test_uncertainty_decreases_only_for_trained_observation_and_action():
    bonus, batches = Uncertainty(learning_rate=1e-2), np.tile(OBSERVATIONS[0], (300, 2, 1))
    before = init_bonus_state(bonus, SPEC)
    after, _ = train_bonus(bonus, before, batches, np.full((300, 2), 2), batches)
    observations = make_observation(np.stack([OBSERVATIONS[0], -3 * OBSERVATIONS[0]]))
    uncertainties = np.array(bonus.optimism(after.weights, observations))
    assert uncertainties[0, 2] < 1e-6
    assert np.delete(uncertainties, 2).min() > 1e-2


@pytest.mark.learning
def test_scout_solves_deep_sea_only_with_uncertainty():
    def count_solved_seeds(agent):
        runs = [
            outrider.train("deep-sea-16", agent, steps=12_000, seed=seed, target_return=0.99)
            for seed in SEEDS
        ]
        return sum(run.is_solved(run.evaluate(1)) for run in runs)

    assert count_solved_seeds("scout") == len(SEEDS)
    assert count_solved_seeds("scout:bonus=none") == 0


@dataclass(frozen=True)
class LatchEnv(outrider.CompiledEnv):
    """One observation. Action 1 has reward 1 and terminates, but only after an action 0."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)
    max_steps = 8

    def reset(self, key):
        return jnp.bool_(False), jnp.int32(0)

    def step(self, is_unlocked, action, key):
        is_open = is_unlocked & (action == 1)
        return is_unlocked | (action == 0), jnp.int32(0), 1.0 * is_open, is_open


def test_policy_avoids_repeats_to_exit_loop(tmp_path):
    run = outrider.train(LatchEnv(), "scout", steps=2_000, out=tmp_path, **SMALL_SETTINGS)
    assert run.evaluate(1).mean_return == 1
    policy = outrider.load(tmp_path)
    first, second = policy.act(0), policy.act(0)
    policy.reset()
    assert first == policy.act(0) != second
    greedy_run = outrider.train(
        LatchEnv(), "scout", steps=2_000, wary_policy=False, **SMALL_SETTINGS
    )
    assert greedy_run.evaluate(1).mean_return == 0


@dataclass(frozen=True)
class RepeatedRewardEnv(LatchEnv):
    """One observation. Action 1 always has reward 1."""

    def step(self, is_unlocked, action, key):
        return is_unlocked, jnp.int32(0), 1.0 * action, False


def test_policy_repeats_rewarded_action_and_resumes_exactly(tmp_path):
    settings = SMALL_SETTINGS | {"keep_best": False, "log_every": 100}
    run = outrider.train(
        RepeatedRewardEnv(), "scout", steps=2_000, out=tmp_path / "uninterrupted", **settings
    )
    assert run.evaluate(1).mean_return == 8
    outrider.train(RepeatedRewardEnv(), "scout", steps=703, out=tmp_path / "resumed", **settings)
    outrider.resume(tmp_path / "resumed", steps=2_000, env=RepeatedRewardEnv())
    assert_same_run(tmp_path / "uninterrupted", tmp_path / "resumed")


def test_unsupported_bonus_raises_usage_error():
    with pytest.raises(outrider.UsageError, match=r"cannot use the bonus Episodic.*agent edqn"):
        outrider.make_agent("scout", bonus="episodic")


def make_dict_env():
    parts = {"view": spaces.Box(0, 5, (6, 6, 2), np.uint8), "position": spaces.Box(-1, 1, (2,))}
    return SampledSpaceEnv(spaces.Dict(parts | {"holding": spaces.Discrete(3)}), spaces.Discrete(2))


@pytest.mark.parametrize("env", [make_dict_env, "ALE/Pong-v5"])
@pytest.mark.parametrize("agent", ["scout", "boot:members=2"])
def test_agent_trains_on_images(agent, env):
    settings = SMALL_SETTINGS | {
        "batch_size": 2,
        "replay_size": 100,
        "learn_every": 4,
        "eval_every": 0,
    }
    row = outrider.train(env, agent, steps=40, **settings).metrics[-1]
    assert row["updates"] == 5
    assert 0 < row["loss"] < np.inf and 0 < row.get("uncertainty", 1) < np.inf
