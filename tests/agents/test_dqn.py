"""One action or one update of ddqn and noisy, against values computed in NumPy."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.numpy_updates import (
    ACTIONS,
    BATCH_INDICES,
    DISCOUNTS,
    GAMMA,
    KEY,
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

from outrider.networks.preprocessing import Observation
from outrider.ops.value_transforms import ValueTransform
from outrider.specs import TimeStep


def test_ddqn_weights_loss_and_takes_priorities_from_unweighted_error():
    agent, weights = make_small_agent("ddqn"), np.array([1, 0, 0.5, 0.25])
    state = make_learner_state(agent)
    output = run_update(agent, state, make_batch(weights=weights))
    errors = compute_td_error(state, REWARDS)
    assert_allclose(output.priorities, np.abs(errors), rtol=1e-5)
    assert output.metrics["loss"] == pytest.approx(np.mean(weights * errors**2 / 2), rel=1e-5)
    assert_gradient_step(state, output.state, weights * errors)


def test_advantage_learning_subtracts_clipped_gap():
    agent = make_small_agent("ddqn", advantage_learning=0.5, action_gap_limit=0.5)
    state = make_learner_state(agent)
    values = compute_q(state.target, OBSERVATIONS)
    gaps, limits = values.max(1) - values[BATCH_INDICES, ACTIONS], 0.5 * np.abs(values.max(1))
    assert (gaps > limits).any() and (gaps < limits).any()
    errors = compute_td_error(state, REWARDS) - 0.5 * np.minimum(gaps, limits)
    assert_gradient_step(state, run_update(agent, state, make_batch()).state, errors)


def test_robust_update_divides_linearized_error_by_error_scale():
    agent, rewards = make_small_agent("ddqn", rewards="robust"), np.float32([1, 0, -300, 0.5])
    state = make_learner_state(agent)
    batch = make_batch(rewards=rewards)._replace(value_transform=ValueTransform(np.float32(1)))
    outputs = compute_q(state.online, OBSERVATIONS)[BATCH_INDICES, ACTIONS]
    bootstrap = np.sinh(
        compute_q(state.target, NEXT_OBSERVATIONS)[
            BATCH_INDICES, compute_q(state.online, NEXT_OBSERVATIONS).argmax(1)
        ]
    )
    errors = (rewards + GAMMA * DISCOUNTS * bootstrap - np.sinh(outputs)) / np.cosh(outputs)
    error_scale = np.sqrt(np.mean(errors**2))
    assert error_scale > 1
    assert_gradient_step(state, run_update(agent, state, batch).state, errors / error_scale)


def test_plain_dqn_bootstraps_from_target_maximum_and_huber_clips_error():
    agent = make_small_agent("ddqn", double=False, huber=True)
    state = make_learner_state(agent)
    targets = REWARDS + GAMMA * DISCOUNTS * compute_q(state.target, NEXT_OBSERVATIONS).max(1)
    errors = targets - compute_q(state.online, OBSERVATIONS)[BATCH_INDICES, ACTIONS]
    assert not np.allclose(errors, compute_td_error(state, REWARDS)) and np.abs(errors).max() > 1
    assert_gradient_step(state, run_update(agent, state, make_batch()).state, errors.clip(-1, 1))


def test_targets_never_bootstrap_from_masked_action():
    agent = make_small_agent("ddqn")
    state = make_learner_state(agent)
    mask = compute_q(state.online, NEXT_OBSERVATIONS).argmax(1)[:, None] != ACTIONS
    mask[2] = False  # a terminal observation may allow nothing
    output = run_update(agent, state, make_batch(mask=mask))
    assert_gradient_step(state, output.state, compute_td_error(state, REWARDS, mask=mask))


def test_target_network_is_copied_every_target_period():
    agent = make_small_agent("ddqn", target_period=3, learning_rate=1, adam_epsilon=1e-8)

    def update(network_state, _):  # Adam adds 1 each time
        network_state = agent.learner.apply_gradients(network_state, jnp.float32(-1), jnp.zeros(1))
        return network_state, network_state.target

    _, targets = jax.lax.scan(update, agent.init_network_state(jnp.float32(0)), length=7)
    assert_allclose(targets, [0, 0, 3, 3, 3, 6, 6], atol=1e-3)


@pytest.fixture(scope="module")
def noisy_agent_and_state():
    agent = make_small_agent("noisy", sigma=0.3)
    return agent, jax.device_get(jax.jit(lambda: agent.init(SPEC, KEY))())


def test_sigma_initializes_every_noisy_layer(noisy_agent_and_state):
    network = noisy_agent_and_state[1].online
    assert_allclose(network.torso.encoder.dense.weight_sigma, 0.3 / np.sqrt(3), rtol=1e-6)
    assert_allclose(network.head.advantage.weight_sigma, 0.3 / np.sqrt(5), rtol=1e-6)


def test_noisy_actions_vary_before_training_and_respect_mask(noisy_agent_and_state):
    agent, state = noisy_agent_and_state
    assert agent.epsilon_start == agent.epsilon_end == 0
    head = state.online.head.advantage
    tied_network = eqx.tree_at(
        lambda net: (net.head.advantage.weight, net.head.advantage.bias),
        state.online,
        (0 * head.weight, 0 * head.bias),
    )
    actions, _ = sample_actions(agent, tied_network, mask=np.array([True, False, True, True]))
    assert_allclose(np.bincount(actions) / 1_000, [1 / 3, 0, 1 / 3, 1 / 3], atol=0.05)


def test_each_update_samples_independent_online_and_target_noise():
    """Only the output biases are noisy, so δ = γ max(ε') - ε. Shared noise would keep it ≥ 0."""
    agent = make_small_agent("noisy", double=False, discount=1)
    state = make_learner_state(agent, scale=0)
    for network in (state.online, state.target):
        network.head.advantage.bias_sigma[:] = 1
    batch = make_batch(rewards=np.zeros(4), discounts=np.ones(4))

    def compute_errors(key):
        return 4 * agent.learn(state, batch, key).state.online.head.advantage.bias

    sampled_errors = np.asarray(jax.jit(jax.vmap(compute_errors))(jax.random.split(KEY, 2_000)))
    assert len(np.unique(sampled_errors, axis=0)) == 2_000
    # One of five independent samples is the largest a fifth of the time.
    assert np.mean(sampled_errors < 0) == pytest.approx(0.2, abs=0.025)


@pytest.mark.parametrize("evaluation_noise", [False, True])
def test_evaluation_noise_controls_noise_in_greedy_values(noisy_agent_and_state, evaluation_noise):
    agent = make_small_agent("noisy", evaluation_noise=evaluation_noise)
    network = noisy_agent_and_state[1].online
    step = TimeStep(Observation((OBSERVATIONS,), (OBSERVATIONS,)), 0.0, 1.0, True, False, None)
    (_, values), _ = eqx.filter_jit(agent.act_greedily)(network, None, step, 0, KEY)
    assert np.allclose(values, compute_q(network, OBSERVATIONS), atol=1e-5) != evaluation_noise
