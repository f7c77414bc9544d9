"""Short runs of the recurrent agents: learning, resuming, loading and observation types."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from support.cluster_envs import LOCK_SETTINGS, CombinationLockEnv
from support.inspection import are_trees_equal, run_driver
from support.probe_envs import SampledSpaceEnv
from support.runs import assert_same_run

import outrider

BASE_SETTINGS = {"hidden": (16,), "batch_size": 8, "replay_size": 4_000, "learning_starts": 100}
BASE_SETTINGS |= {"learn_every": 4, "learning_rate": 3e-3, "target_period": 20, "discount": 0.9}
BASE_SETTINGS |= {"num_envs": 4, "eval_every": 0, "dueling": False, "layer_norm": False}
RECURRENT_SETTINGS = BASE_SETTINGS | {
    "lstm": 16,
    "sequence": 8,
    "burn_in": 2,
    "overlap": 4,
    "n_step": 3,
}
RECURRENT_SETTINGS |= {
    "epsilon": 0.4,
    "epsilon_spread": 3,
    "prioritized": True,
    "priority_exponent": 0.9,
}
RECURRENT_SETTINGS |= {"importance_start": 0.6, "importance_end": 0.6, "trace_decay": 0.95}
BONUS_SETTINGS = {"bonus.size": 8, "bonus.rnd_hidden": (8,), "bonus.rnd_outputs": 4}
BONUS_SETTINGS |= {
    "bonus.embedding": "learned",
    "bonus.learning_rate": 2e-3,
    "bonus.weight_decay": 1e-3,
}
SEEDS = (0, 1, 2)


@dataclass(frozen=True)
class RecallEnv(outrider.CompiledEnv):
    """The first observation is a cue, 0 or 1. The last action has reward 1 if it equals the cue."""

    observation_space = spaces.Discrete(7)
    action_space = spaces.Discrete(2)
    max_steps = 6

    def reset(self, key):
        cue = jax.random.randint(key, (), 0, 2)
        return (cue, jnp.int32(0)), cue

    def step(self, state, action, key):
        cue, time = state[0], state[1] + 1
        return (cue, time), jnp.minimum(1 + time, 6), 1.0 * (time == 6) * (action == cue), time == 6


def test_r2d2_recalls_cue_with_exact_values_and_ddqn_does_not():
    # Unlike Retrace's, n-step returns would count the random last actions in earlier steps' values.
    retrace = {"returns": "retrace", "target_epsilon": 0}
    run = outrider.train(RecallEnv(), "r2d2", steps=8_000, **RECURRENT_SETTINGS, **retrace)
    assert run.evaluate(50).mean_return == 1
    for cue in (0, 1):
        run.policy.reset()
        values = []
        for observation in (cue, 2, 3, 4, 5, 6):
            values.append(run.policy.q_values(observation, 0.0))
            run.policy.act(observation, 0.0)
        assert_allclose(np.max(values, 1), 0.9 ** np.arange(5, -1, -1), atol=0.03)
        assert values[-1][1 - cue] == pytest.approx(0, abs=0.05)
    assert (
        outrider.train(RecallEnv(), "ddqn", steps=8_000, **BASE_SETTINGS).evaluate(50).mean_return
        < 0.75
    )


def test_ngu_reaches_distant_reward_only_with_bonus():
    def count_solved_seeds(weight):
        runs = [
            outrider.train(
                CombinationLockEnv(), "ngu", seed=seed, bonus_weight=weight, **LOCK_SETTINGS
            )
            for seed in SEEDS
        ]
        return sum(run.evaluate(1).mean_return for run in runs)

    assert count_solved_seeds(0.3) == len(SEEDS)
    assert count_solved_seeds(0) <= 1  # random actions find it in about one run of ten


@dataclass(frozen=True)
class DecoyChainEnv(outrider.CompiledEnv):
    """20 correct actions have reward 1. Any other action ends the episode with reward 0.01."""

    observation_space = spaces.Discrete(21)
    action_space = spaces.Discrete(2)
    max_steps = 20

    def reset(self, key):
        return jnp.int32(0), jnp.int32(0)

    def step(self, position, action, key):
        is_correct = action == (position * position + position // 3) % 2
        position += is_correct
        reward = jnp.where(is_correct, 1.0 * (position == 20), 0.01)
        return position, position, reward, ~is_correct | (position == 20)


@pytest.mark.parametrize("agent", ["ngu", "agent57"])
@pytest.mark.learning
def test_default_settings_solve_decoy_chain(agent):
    run = outrider.train(DecoyChainEnv(), agent, steps=30_000, target_return=1)
    assert run.evaluate(1).mean_return == 1


@dataclass(frozen=True)
class CircleWalkEnv(outrider.CompiledEnv):
    """A deterministic walk on a circle, whose rewards identify the sequence of actions."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(3)
    max_steps = 30

    def reset(self, key):
        return jnp.float32(0), jnp.array([0.0, 1.0])

    def step(self, angle, action, key):
        angle += 0.7 + 0.9 * action
        return angle, jnp.array([jnp.sin(angle), jnp.cos(angle)]), 3 * jnp.sin(2 * angle), False


def train_circle_walk(out, steps):
    settings = (
        RECURRENT_SETTINGS | BONUS_SETTINGS | {"family": 4, "replay_size": 400, "log_every": 100}
    )
    return outrider.train(CircleWalkEnv(), "ngu", steps=steps, out=out, bonus_weight=5, **settings)


@pytest.fixture(scope="module")
def circle_run(tmp_path_factory):
    return train_circle_walk(tmp_path_factory.mktemp("circle") / "run", 900)


def test_resumed_run_equals_uninterrupted_run(circle_run, tmp_path):
    train_circle_walk(tmp_path, 102)
    for total in (333, 900):
        outrider.resume(tmp_path, steps=total, env=CircleWalkEnv())
    assert_same_run(circle_run.folder, tmp_path)


def run_episode(policy, *, pass_reward=True):
    """An episode's return, and the values at each step."""
    total, values, reward, is_truncated = 0.0, [], 0.0, False
    with outrider.make_env(CircleWalkEnv()) as env:
        observation, _ = env.reset(seed=0)
        policy.reset()
        while not is_truncated:
            values.append(policy.q_values(observation, reward * pass_reward))
            action = policy.act(observation, reward * pass_reward)
            assert action == values[-1].argmax()
            observation, reward, _, is_truncated, _ = env.step(action)
            total += reward
    return total, np.array(values)


def test_loaded_policy_reproduces_evaluation_episode(circle_run):
    policy = outrider.load(circle_run.folder)
    total, values = run_episode(policy)
    assert total == pytest.approx(circle_run.evaluate(1).mean_return, abs=1e-3)
    assert are_trees_equal(run_episode(policy), (total, values))
    assert not np.allclose(run_episode(policy, pass_reward=False)[1], values)


def test_q_values_does_not_change_recurrent_state(circle_run):
    policy = outrider.load(circle_run.folder)
    observation = np.float32([0, 1])
    next_observation = np.float32([1, 0])
    policy.act(observation)
    before = policy.q_values(next_observation, 0.0)
    policy.q_values(-next_observation, 2.0)
    assert are_trees_equal(policy.q_values(next_observation, 0.0), before)
    policy.act(next_observation, 0.0)
    assert not are_trees_equal(policy.q_values(next_observation, 0.0), before)


def test_explorer_policies_can_be_evaluated(circle_run):
    assert circle_run.agent.policies == ("task", "explorer-1", "explorer-2", "explorer")
    for name in ("explorer-1", "explorer"):
        total, values = run_episode(circle_run.policy.get_variant(name))
        assert total == pytest.approx(circle_run.evaluate(1, policy=name).mean_return, abs=1e-3)
        assert not np.allclose(values, run_episode(circle_run.policy)[1])


def test_jax_and_host_drivers_produce_same_recurrent_run():
    (jax_state, jax_items), (host_state, host_items) = (
        run_driver(name, "r2d2", 400, **RECURRENT_SETTINGS | {"num_envs": 2, "workers": 0})
        for name in ("four-rooms", "outrider/four-rooms-v0")
    )
    assert jax_state.update_count == host_state.update_count > 50
    assert are_trees_equal(jax_items, host_items)
    jax.tree.map(
        lambda *pair: assert_allclose(*pair, atol=1e-5), jax_state.learner, host_state.learner
    )


@pytest.mark.parametrize(
    ("agent", "bonus", "loss"),
    [
        ("edqn", "episodic", "inverse_loss"),
        ("ddqn", "rnd", "rnd_loss"),
        ("noisy", "episodic", "inverse_loss"),
    ],
)
def test_bonus_trains_and_gives_rewards_with_feed_forward_agent(agent, bonus, loss, tmp_path):
    settings = BASE_SETTINGS | {"bonus": bonus, "log_every": 500}
    run = outrider.train(CircleWalkEnv(), agent, steps=3_000, out=tmp_path, **settings)
    assert are_trees_equal(
        run_episode(outrider.load(tmp_path, policy="explorer")),
        run_episode(run.policy.get_variant("explorer")),
    )
    assert run.metrics[-1][loss] < run.metrics[0][loss] / 2
    assert all(0 < row["bonus"] < 1_000 for row in run.metrics)


def assert_trained(run, update_count):
    row = run.metrics[-1]
    assert row["updates"] == update_count
    assert all(0 < row[name] < np.inf for name in ("loss", "bonus", "inverse_loss", "rnd_loss"))


SHORT_RUN_SETTINGS = (
    RECURRENT_SETTINGS
    | BONUS_SETTINGS
    | {"sequence": 4, "overlap": 2, "batch_size": 2, "replay_size": 100}
)
SHORT_RUN_SETTINGS |= {"bonus.lifelong_limit": 5, "learning_starts": 20, "num_envs": 1, "steps": 40}


def test_ngu_trains_on_dict_of_image_vector_and_category():
    parts = {"view": spaces.Box(0, 5, (6, 6, 2), np.uint8), "position": spaces.Box(-1, 1, (2,))}
    space = spaces.Dict(parts | {"holding": spaces.Discrete(3)})
    assert_trained(
        outrider.train(
            lambda: SampledSpaceEnv(space, spaces.Discrete(2)), "ngu", **SHORT_RUN_SETTINGS
        ),
        5,
    )


def test_ngu_trains_on_atari():
    assert_trained(outrider.train("ALE/MontezumaRevenge-v5", "ngu", **SHORT_RUN_SETTINGS), 5)
