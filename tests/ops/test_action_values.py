import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from outrider.envs.action_spaces import make_action_spec
from outrider.exploration.behavior import ActorContext, AnnealedEpsilonGreedy
from outrider.networks.heads import ValueHead, count_action_inputs, encode_action
from outrider.ops.action_basis import ANCHOR_BASIS, POLYNOMIAL_BASIS
from outrider.ops.action_values import compute_action_gaps, compute_margin_excess

ACTIONS = make_action_spec(MultiDiscrete([2, 3]), 5, is_factored=True)
HEAD = ValueHead(4, ACTIONS, jax.random.key(0), dueling=False)
VALUES = jnp.array([1.0, 3.0, 4.0, 8.0, 2.0])
MASK = jnp.array([True, True, True, False, True])


def test_the_value_of_a_factored_action_is_the_mean_over_components():
    assert HEAD.select_value(VALUES, jnp.array([0, 1])) == (1 + 8) / 2
    assert HEAD.select_greedy_action(VALUES, None).tolist() == [1, 1]
    assert HEAD.select_greedy_action(VALUES, MASK).tolist() == [1, 0]


def test_gaps_are_from_each_components_best_allowed_value():
    gaps = compute_action_gaps(ACTIONS, VALUES, MASK, relative_limit=0.5)
    assert gaps.clipped.tolist() == [1.5, 0, 0, 0, 2]
    assert gaps.exceeds_limit.tolist() == [True, False, False, False, False]


def test_sampled_components_are_independent_and_follow_their_probabilities():
    keys = jax.random.split(jax.random.key(1), 20_000)
    samples = np.array(jax.vmap(lambda key: HEAD.sample_action(VALUES, MASK, 0.4, key))(keys))
    probabilities = HEAD.compute_probabilities(VALUES, MASK, 0.4)
    assert probabilities.tolist() == pytest.approx([0.2, 0.8, 0.8, 0, 0.2])
    assert float(HEAD.compute_expected_value(VALUES, probabilities)) == pytest.approx(
        (2.6 + 3.6) / 2
    )
    for action in itertools.product(range(2), range(3)):
        expected = float(HEAD.select_probability(probabilities, jnp.array(action)))
        assert (samples == action).all(1).mean() == pytest.approx(expected, abs=0.01)


def test_aligning_components_changes_no_actions_value():
    x = jnp.array([1.0, -2.0, 0.5, 3.0])
    outputs, values = np.array(HEAD.advantage(x)), np.array(HEAD(x))
    assert values[:2].max() == pytest.approx(values[2:].max(), abs=1e-6)
    for first, second in itertools.product(range(2), range(3)):
        expected = (outputs[first] + outputs[2 + second]) / 2
        assert float(HEAD.select_value(values, jnp.array([first, second]))) == pytest.approx(
            expected, 1e-5
        )


def test_bases_expand_only_ordinal_components():
    actions = make_action_spec(Dict(a=Box(-1, 1, ()), b=Discrete(2)), 5, is_factored=False)
    expanded = ANCHOR_BASIS.expand(actions, jnp.array([0.0, 4.0, 2.0, 7.0, 9.0]))
    assert expanded.tolist() == [0, 2, 4, 3, 2, 7, 9]
    # The term of degree 1 is a line with an RMS of 1.
    line = POLYNOMIAL_BASIS.expand(actions, jnp.array([0.0, 1, 0, 0, 0, 7, 9]))
    assert line.tolist() == pytest.approx([*np.arange(-2, 3) / 2**0.5, 7, 9], abs=1e-6)
    assert count_action_inputs(actions) == 3
    assert encode_action(actions, jnp.array([3, 1]), jnp.bool_(True)).tolist() == [0.5, 0, 1]
    assert encode_action(actions, jnp.array([3, 1]), jnp.bool_(False)).tolist() == [0, 0, 0]


def test_action_noise_moves_only_box_components():
    actions = make_action_spec(Dict(a=Box(-1, 1, ()), b=Discrete(3)), 41, is_factored=False)
    head = ValueHead(4, actions, jax.random.key(0), dueling=False)
    values = jnp.zeros(44).at[jnp.array([20, 42])].set(1)
    behavior = AnnealedEpsilonGreedy(epsilon_start=0, epsilon_end=0, action_noise=0.1)

    def sample_action(key):
        return behavior.sample_action(head, values, None, ActorContext(key, jnp.int32(0), 0, 1))

    samples = np.array(jax.vmap(sample_action)(jax.random.split(jax.random.key(0), 10_000)))
    assert (samples[:, 1] == 1).all()
    # A scale that is uniform up to 4 values has a mean square of 16 / 3. Rounding adds 1 / 12.
    assert samples[:, 0].mean() == pytest.approx(20, abs=0.1)
    assert samples[:, 0].var() == pytest.approx(16 / 3 + 1 / 12, rel=0.08)


def test_margin_excess_is_zero_for_the_action_and_grows_with_distance_in_a_box():
    # Component 0 takes the value 1, and component 1 the value 8.
    excess = compute_margin_excess(ACTIONS, VALUES, jnp.array([0, 1]), 5)
    assert excess.tolist() == [0, 3 + 5 - 1, 4 + 5 - 8, 0, 0]
    box = make_action_spec(Box(0, 1, (1,)), 4, is_factored=True)
    assert compute_margin_excess(box, jnp.zeros(4), jnp.array([1]), 4).tolist() == [1, 0, 1, 2]
