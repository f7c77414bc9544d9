"""Bootstrapped DQN's update against NumPy, and an environment that needs its priors."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.numpy_updates import (
    BATCH_INDICES,
    DISCOUNTS,
    GAMMA,
    KEY,
    NEXT_OBSERVATIONS,
    OBSERVATIONS,
    REWARDS,
    assert_gradient_step,
    compute_q,
    make_batch,
    make_learner_state,
    make_small_agent,
    run_update,
    sample_actions,
)

import outrider
from outrider.networks.preprocessing import Observation
from outrider.specs import TimeStep


def get_member(tree, index):
    return jax.tree.map(lambda x: x[index], tree)


def test_each_member_learns_from_own_target_prior_and_bootstrap_mask():
    agent = make_small_agent("boot", members=2, prior_scale=3, mask_share=0.5, double=False)
    state, batch = make_learner_state(agent), make_batch()
    masks = np.array([[1, 1, 0, 1], [0, 1, 1, 0]], bool)
    extras = np.stack([masks.T, ~masks.T], axis=1)
    next_state = run_update(
        agent, state, batch._replace(items=batch.items._replace(extras=extras))
    ).state
    for index, mask in enumerate(masks):
        network_state, prior = get_member(state, index)
        target = REWARDS + GAMMA * DISCOUNTS * (
            compute_q(network_state.target, NEXT_OBSERVATIONS)
            + 3 * compute_q(prior, NEXT_OBSERVATIONS)
        ).max(1)
        value = (
            compute_q(network_state.online, OBSERVATIONS) + 3 * compute_q(prior, OBSERVATIONS)
        )[BATCH_INDICES, BATCH_INDICES]
        assert_gradient_step(
            network_state, get_member(next_state.members, index), mask * (target - value)
        )
    jax.tree.map(assert_allclose, state.priors, next_state.priors)


def test_one_member_acts_per_episode_and_policy_uses_ensemble_mean():
    agent = make_small_agent("boot", members=4, prior_scale=2)
    params = agent.get_policy_params(make_learner_state(agent, scale=0))
    params.priors.head.advantage.bias[:] = np.diag([1, 2, 3, 4])
    actions, members = sample_actions(agent, params)
    assert (actions == members).all()
    assert_allclose(np.bincount(actions) / 1_000, 0.25, atol=0.04)
    assert set(sample_actions(agent, params, first=False, actor=np.int32(2))[0]) == {2}
    step = TimeStep(
        Observation((OBSERVATIONS[0],), (OBSERVATIONS[0],)), 0.0, 1.0, True, False, None
    )
    assert_allclose(agent.act_greedily(params, 0, step, 0, KEY)[0].values, [0.5, 1, 1.5, 2])


@pytest.mark.learning
def test_boot_solves_deep_sea_only_with_priors():
    def count_solved_seeds(scale):
        settings = {"prior_scale": scale, "members": 10, "batch_size": 32, "target_return": 0.99}
        settings |= {"discount": 0.95}
        runs = [
            outrider.train("deep-sea-12", "boot", steps=6_000, seed=seed, **settings)
            for seed in (0, 1, 2)
        ]
        return sum(run.is_solved(run.evaluate(1)) for run in runs)

    assert count_solved_seeds(5) == 3
    assert count_solved_seeds(0) <= 1
