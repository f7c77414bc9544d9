"""Greedy and ε-greedy action selection with masks."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.inspection import make_discrete_actions

from outrider.networks.heads import ValueHead


@pytest.fixture(scope="module")
def head():
    actions = make_discrete_actions(4)
    return jax.eval_shape(lambda: ValueHead(2, actions, jax.random.key(0), dueling=False))


def test_greedy_action_excludes_masked_actions(head):
    assert head.select_greedy_action(np.array([1e30, -1e30, -2e30, -3e30]), np.arange(4) > 0) == 1


def test_random_actions_are_uniform_over_allowed_actions(head):
    values, mask = np.array([9.0, 1, 2, 0]), np.array([False, True, True, True])
    keys = jax.random.split(jax.random.key(0), 20_000)
    actions = jax.jit(jax.vmap(lambda key: head.sample_action(values, mask, 0.3, key)))(keys)
    frequencies = np.bincount(actions, minlength=4) / len(keys)
    assert frequencies[0] == 0
    assert_allclose(frequencies[1:], [0.1, 0.8, 0.1], atol=0.01)
    assert_allclose(head.compute_probabilities(values, mask, 0.3), [0, 0.1, 0.8, 0.1], rtol=1e-6)
