import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax
from numpy.testing import assert_allclose
from support.inspection import make_discrete_actions

from outrider.learners.lambda_q_learning import LambdaQLearner, SplitValueObjective, add_optimism
from outrider.networks.heads import ValueHead
from outrider.replay.buffer import ReplayItem
from outrider.specs import TimeStep


@pytest.mark.parametrize(("gap_limit", "explorer_traces"), [(None, True), (1.5, False)])
def test_targets_equal_lambda_returns_minus_action_gaps(gap_limit, explorer_traces):
    generator, times = np.random.default_rng(0), np.arange(12)
    online, target = generator.normal(size=(2, 12, 1, 2, 3)).astype(np.float32)
    rewards, bonuses = generator.normal(size=(2, 12, 1)).astype(np.float32)
    actions, last = generator.integers(3, size=(12, 1)), (times == 11)[:, None]
    mask = np.tile([True, False, True], (12, 1, 1))
    items = ReplayItem(
        TimeStep(None, rewards, 1 - np.float32(last), None, last, mask), actions, None
    )
    learner = LambdaQLearner(
        discount=0.9,
        explorer_discount=0.5,
        advantage_learning=0.3,
        action_gap_limit=gap_limit,
        explorer_traces=explorer_traces,
    )
    head = ValueHead(2, make_discrete_actions(3), jax.random.key(0), dueling=False)

    actual = learner.compute_targets(
        head, items, jnp.asarray(online), target, SplitValueObjective(bonuses, 0, 0.4, None)
    )

    heads = [(rewards, 0.9, [1, 0.4], True), (bonuses, 0.5, [0, 1], explorer_traces)]
    for index, (reward, discount, weights, has_traces) in enumerate(heads):
        scores = np.where(mask[:, 0], weights @ online[:, 0], -np.inf)
        values = target[times, 0, index, scores.argmax(-1)]
        gaps = np.maximum(values - target[times, 0, index, actions[:, 0]], 0)
        limits = gap_limit * np.abs(values) if gap_limit else np.full(12, np.inf)
        assert (gaps > limits).any() == bool(gap_limit)
        decays = 0.8 * has_traces * (gaps <= limits)[1:]
        returns = rlax.lambda_returns(reward[1:, 0], discount * ~last[1:, 0], values[1:], decays)
        expected = returns - 0.3 * has_traces * np.minimum(gaps, limits)[:-1]
        assert_allclose(actual[:, 0, index], expected, atol=1e-5)


def test_optimism_raises_values_towards_one_and_lowers_none():
    values, optimism = jnp.array([0.2, 0.2, -1, 3]), jnp.array([0, 0.5, 1, 1])
    assert_allclose(add_optimism(values, optimism), [0.2, 0.6, 1, 3], rtol=1e-6)
