"""A recurrent agent's replayed sequences equal what it collected."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from support.inspection import make_spec
from support.numpy_updates import unroll_networks
from support.oracles import compute_epsilon_greedy_policy

from outrider import make_agent
from outrider.agents.agent57 import Agent57, SplitValues
from outrider.agents.base import UpdateOutput
from outrider.exploration.bonuses.episodic import Episodic
from outrider.replay.batch import split_burn_in
from outrider.specs import TimeStep
from outrider.training.step import TrainStep

SPEC = make_spec(spaces.Box(-9, 9, (2,)), spaces.Discrete(3), has_mask=True)
STEP_COUNT, NUM_ENVS, BURN_IN = 150, 2, 3
EPSILONS = (0.6, 0.36)


class RandomSplitValues(SplitValues):
    def init_networks(self, networks):
        return networks  # so that the extrinsic values are not all 0


@dataclass(frozen=True, kw_only=True)
class SampleReturningAgent57(Agent57):
    """Returns the sample, with the values that its networks give it, in place of an update."""

    def learn(self, state, batch, key):
        _, items = split_burn_in(batch.items, BURN_IN)
        policies = items.extras.policy[..., None]
        outputs = unroll_networks(self, self.get_policy_params(state).networks, batch, policies)
        reward_weights = self.policy_family.get_reward_weights(policies)
        weights = self.value_function.get_network_weights(reward_weights)
        values = self.learner.combine_outputs(outputs, weights)
        return UpdateOutput((items, values[:, :, 0]), batch.weights, {})


class Record(NamedTuple):
    items: object
    values: np.ndarray


def make_time_steps():
    """Time steps [time, envs]. Each observation holds its time and its environment index."""
    rng = np.random.default_rng(0)
    times, env_indices = np.indices((STEP_COUNT, NUM_ENVS))
    elapsed = times % np.array([7, 23])
    mask = rng.random((STEP_COUNT, NUM_ENVS, 3)) < 0.6
    mask[..., 1] |= ~mask.any(-1)
    rewards = np.float32(rng.normal(size=times.shape) * (elapsed > 0))
    observation = (np.float32(np.stack([times / 32, env_indices], -1)),)
    return TimeStep(
        observation, rewards, np.ones_like(rewards), elapsed == 0, elapsed == [6, 22], mask
    )


@pytest.fixture(scope="module")
def collected_and_replayed():
    """The buffer wraps, frames are stacked, and windows start anywhere in an episode."""
    agent = make_agent(
        SampleReturningAgent57(value_function=RandomSplitValues()),
        **{"hidden": (8,), "lstm": 8, "sequence": 6, "overlap": 2, "burn_in": BURN_IN, "frames": 2},
        **{"batch_size": 64, "replay_size": 120, "standardize": False, "rewards": "raw"},
        **{"family": 4, "bonus_weight": 0.5, "epsilon": 0.6, "epsilon_spread": 1},
        bonus=Episodic(size=4, capacity=30, neighbours=3, lifelong_limit=1),
    )
    step = TrainStep(agent, SPEC, NUM_ENVS)

    def compute_values(policy_state, actor, time_step, policy):
        # `Actor.act_greedily` takes a static policy index, and this one is traced.
        params, preprocessed, _ = step.actor._observe_step(policy_state, actor, time_step)
        output, _ = agent.act_greedily(params, actor.agent, preprocessed, policy, jax.random.key(0))
        return output.values

    def collect_step(state, steps):
        collected = step.collect_all(state, steps)
        values = jax.vmap(compute_values, (None, 0, 0, 0))(
            step.get_policy_state(state), state.actors, steps, collected.actors.agent.policy
        )
        state = step.insert(state._replace(actors=collected.actors), collected)
        return state, (collected.items, values)

    def collect_and_sample(steps):
        state, acted = jax.lax.scan(collect_step, step.init(np.uint32(0)), steps)
        return Record(*acted), Record(*step._compute_update(state)[0].state)

    return jax.device_get(jax.jit(collect_and_sample)(make_time_steps()))


def get_time_and_env_indices(replayed):
    (features,) = replayed.items.step.observation.fixed
    return (32 * features[..., 0]).astype(int), features[..., 1].astype(int)


def test_replayed_values_equal_acting_values_with_frozen_weights(collected_and_replayed):
    acted, replayed = collected_and_replayed
    first = replayed.items.step.first
    assert (~first[0] & first[1:].any(0)).any() and (~first.any(0)).any()
    assert_allclose(replayed.values, acted.values[get_time_and_env_indices(replayed)], atol=1e-5)


def test_every_step_is_replayed_including_episode_starts(collected_and_replayed):
    times, env_indices = (x[:-1] for x in get_time_and_env_indices(collected_and_replayed[1]))
    for env_index in range(NUM_ENVS):
        assert set(times[env_indices == env_index]) >= set(range(100, 140))


def test_task_reward_and_bonus_are_stored_separately_and_unchanged(
    collected_and_replayed,
):
    acted, replayed = collected_and_replayed
    indices = get_time_and_env_indices(replayed)
    assert (replayed.items.step.reward == make_time_steps().reward[indices]).all()
    assert (replayed.items.extras.bonus == acted.items.extras.bonus[indices]).all()
    assert ((replayed.items.extras.bonus > 0) == ~replayed.items.step.first).all()


def test_actions_are_allowed_and_stored_with_exact_probability(collected_and_replayed):
    items, values = collected_and_replayed[0]
    for env_index, epsilon in enumerate(EPSILONS):
        pairs = zip(values[:, env_index], items.step.mask[:, env_index], strict=True)
        policies = np.array([compute_epsilon_greedy_policy(*pair, epsilon) for pair in pairs])
        probabilities = policies[np.arange(STEP_COUNT), items.action[:, env_index]]
        assert 0 < probabilities.min() < 0.5
        assert_allclose(items.extras.probability[:, env_index], probabilities, rtol=1e-5)
