"""The sequence learner's default targets and NGU's rewards, against hand-computed values."""

import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from support.inspection import make_discrete_actions, make_spec

from outrider import make_agent
from outrider.agents.policy_family import PolicyFamily
from outrider.agents.registry import resolve_agent
from outrider.learners.sequence_q_learning import ActorExtras, SequenceQLearner
from outrider.networks.heads import ValueHead
from outrider.ops.running_statistics import RunningMean
from outrider.replay.batch import Batch
from outrider.replay.buffer import ReplayItem
from outrider.specs import TimeStep

KEY = jax.random.key(0)
SPEC = make_spec(spaces.Box(-1, 1, (2,)), spaces.Discrete(2))
HEAD = ValueHead(2, SPEC.actions, KEY, dueling=False)

# One sequence of one policy, [time, 1]. Its third transition terminates with reward 1.
LAST = np.array([[False], [False], [False], [True]])
STEPS = TimeStep(None, np.float32(LAST), np.float32(~LAST), np.zeros_like(LAST), LAST, None)
ITEMS = ReplayItem(STEPS, np.array([[1], [1], [1], [0]]), None)
ONLINE_VALUES = np.float32([[1, 0], [1, 0], [1, 0], [1, 0]])[:, None, None]  # all select action 0
TARGET_VALUES = np.float32([[1, 0.9], [0.8, 0.1], [0.4, 0.6], [9, 9]])[:, None, None]


def test_peng_targets_mix_bootstrap_and_next_return():
    learner, rewards = SequenceQLearner(trace_decay=0.75), STEPS.reward[..., None]
    targets = learner.compute_targets(
        HEAD, ITEMS, ONLINE_VALUES, TARGET_VALUES, rewards, np.full_like(rewards, 0.5)
    )
    # 0.5 (0.25 x 0.4 + 0.75 x 1) = 0.425, and 0.5 (0.25 x 0.8 + 0.75 x 0.425) = 0.259375.
    assert_allclose(targets.ravel(), [0.259375, 0.425, 1], rtol=1e-6)


def test_gap_penalty_is_relative_to_online_action_and_clipped():
    learner = SequenceQLearner(advantage_learning=0.8, action_gap_limit=0.3)
    penalties = learner.compute_gap_penalties(HEAD, ITEMS, ONLINE_VALUES, TARGET_VALUES)
    # The gaps are 0.1; 0.7, which is clipped to 0.3 x 0.8; and -0.2, which is clipped to 0.
    assert_allclose(penalties.ravel(), [0.08, 0.192, 0], rtol=1e-5)


def test_restored_values_undo_advantage_learning():
    # A gap of 0.02 is learned as 0.1. One of 0.5 is widened by 0.8 times the limit of 0.3.
    values = SequenceQLearner().restore_action_gaps(
        make_discrete_actions(3), np.float32([1, 0.9, 0.26]), None
    )
    assert_allclose(values, [1, 0.98, 0.5], rtol=1e-6)


@pytest.mark.parametrize(("rate", "expected"), [(0.25, [3, 3]), (0, [2, 6])])
def test_target_is_moving_average_or_periodic_copy(rate, expected):
    learner = SequenceQLearner(target_rate=rate, target_period=2)
    assert [learner.update_target(6.0, 2.0, np.int32(count)) for count in (1, 2)] == expected


@pytest.mark.parametrize("zero_head", [True, False])
def test_zero_head_sets_initial_values_of_every_policy(zero_head):
    agent = resolve_agent(make_agent("ngu", bonus="none", lstm=2, zero_head=zero_head), SPEC)
    network = jax.jit(lambda: agent.init(SPEC, KEY))().networks[0].online
    values = network.compute_values(np.ones(len(network.hidden.weight)), np.arange(4))
    assert ((values == 0) == zero_head).all()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"family": 3}, [1, 1, 0]),
        ({"family": 2}, [1, 1]),
        ({"family": 3, "pure_explorer": False}, [1, 1, 1]),
        ({"family": 3, "bonus_weight": 0}, [1, 1, 1]),
    ],
)
def test_only_pure_explorer_ignores_extrinsic_reward(settings, expected):
    weights = PolicyFamily(**settings).get_reward_weights(np.arange(len(expected)))
    assert weights.extrinsic.tolist() == expected


@pytest.mark.parametrize(
    ("policy", "expected"),
    # β is 0, 0.3, 0.6 and 0.6, and γ is 0.9, 0.8, 0.6 and 0.2. The normalized bonus is 1.6, and
    # its mean 0.8, so a termination is worth 0.8 γ / (1 - γ): 3.2 for policy 1, and -0.2 for 3.
    [(0, [0, 1]), (1, [0.3 * 1.6, 1 + 0.3 * (1.6 + 3.2)]), (3, [0.6 * 1.6, 0.6 * (1.6 - 0.2)])],
)
def test_ngu_rewards_include_terminal_value(policy, expected):
    settings = {"bonus_weight": 0.6, "discount": 0.9, "explorer_discount": 0.2, "burn_in": 0}
    agent = resolve_agent(make_agent("ngu", bonus="none", **settings), SPEC)
    extras = ActorExtras(None, None, np.full((4, 1), policy), np.full((4, 1), 60.0))
    batch = Batch(jax.tree.map(np.transpose, ITEMS._replace(extras=extras)), None, None)
    state = jax.eval_shape(lambda: agent.init(SPEC, KEY))
    state = state._replace(bonus_abs_mean=RunningMean(30.0, 100.0))
    (rewards,) = agent._make_objective(state, batch).rewards
    assert_allclose(rewards[2:, 0, 0], expected, rtol=1e-5)
