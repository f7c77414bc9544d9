"""One update of each recurrent agent, against the papers' targets computed step by step."""

from dataclasses import dataclass

import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from support.inspection import make_spec
from support.numpy_updates import unroll_networks
from support.oracles import (
    compute_epsilon_greedy_policy,
    compute_n_step_return,
    compute_retrace_return,
    invert_rescaling,
    rescale_value,
)

from outrider import Bonus, UsageError, make_agent
from outrider.agents.registry import resolve_agent
from outrider.learners.sequence_q_learning import ActorExtras
from outrider.networks.preprocessing import Observation
from outrider.ops.returns import Trajectory
from outrider.ops.running_statistics import RunningMean
from outrider.replay.batch import Batch
from outrider.replay.buffer import ReplayItem
from outrider.replay.transitions import make_final_transitions
from outrider.specs import TimeStep

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
SPEC = make_spec(spaces.Box(-9, 9, (2,)), spaces.Discrete(3), has_mask=True)
BURN_IN, STEPS = 2, 6
BASE_SETTINGS = {"hidden": (8,), "lstm": 4, "dueling": False, "layer_norm": False, "discount": 0.9}
BASE_SETTINGS |= {"burn_in": BURN_IN, "sequence": STEPS, "rescale": True, "priority_mix": 0.8}
BASE_SETTINGS |= {"rewards": "scale", "cut_returns": False}  # as in the papers
BASE_SETTINGS |= {"advantage_learning": 0}
# With so large an epsilon, Adam's first step is minus the gradient.
BASE_SETTINGS |= {
    "learning_rate": 1e8,
    "adam_epsilon": 1e8,
    "max_gradient_norm": 0,
    "target_period": 9,
}
FAMILY_SETTINGS = {"returns": "retrace", "trace_decay": 0.7, "target_epsilon": 0.1, "bonus": "none"}
FAMILY_SETTINGS |= {
    "family": 4,
    "bonus_weight": 0.6,
    "explorer_discount": 0.2,
    "cross_training": True,
}
FAMILY_SETTINGS |= {"bonus_relative": False, "bonus_clip": 0, "pure_explorer": False}
BETAS, DISCOUNTS = [0, 0.3, 0.6 / (1 + np.exp(-10)), 0.6], [0.9, 0.8, 0.6, 0.2]

# T is a termination and L a time limit. The second window holds an episode of one step.
ENDINGS = np.array([list(row) for row in (".........", "...T.T...", ".L...L..T", "..T....L.")])


def make_batch():
    last, shape = ENDINGS != ".", ENDINGS.shape
    first = np.pad(last, ((0, 0), (1, 0)))[:, :-1]
    actions = RNG.integers(3, size=shape)
    mask = (RNG.random((*shape, 3)) < 0.6) | (actions[..., None] == np.arange(3))
    features = (np.float32(RNG.normal(size=(*shape, 2))),)
    rewards, bonuses = np.float32(RNG.normal(0, 3, shape)), np.float32(RNG.random(shape) * 4)
    step = TimeStep(
        Observation(features, features), rewards, np.float32(ENDINGS != "T"), first, last, mask
    )
    policies = (np.array([[3], [0], [2], [1]]) + first.cumsum(1)) % 4
    probabilities = np.float32(RNG.uniform(0.05, 1, shape))
    items = ReplayItem(
        step, actions, ActorExtras(np.roll(actions, 1, 1), probabilities, policies, bonuses)
    )
    states = tuple(map(tuple, np.float32(RNG.normal(size=(2, 2, 4, 4)))))
    return Batch(items, states, np.float32([1, 0.5, 0.25, 0]))


BATCH = make_batch()


def make_resolved_agent(name, **settings):
    return resolve_agent(make_agent(name, **settings), SPEC)


def make_learner_state(agent):
    """A learner state whose networks, targets included, all differ."""
    rng = np.random.default_rng(1)

    def sample_leaf(trajectory, template):
        is_weight = ".online" in (name := jax.tree_util.keystr(trajectory)) or ".target" in name
        return (rng.normal(size=template.shape) * 0.5 * is_weight).astype(template.dtype)

    return jax.tree.map_with_path(sample_leaf, jax.eval_shape(lambda: agent.init(SPEC, KEY)))


def compute_errors(items, online, target_outputs, rewards, network_weights, discounts, retrace):
    """[networks, time] for one sequence. Outputs are [networks, time, actions]."""
    step, times = items.step, np.arange(STEPS + 1)
    online_values = (np.array(network_weights)[..., None] * invert_rescaling(online)).sum(0)
    policy = np.array(
        [
            compute_epsilon_greedy_policy(online_values[t], step.mask[t], 0.1 * retrace)
            for t in times
        ]
    )
    traces = 0.7 * np.minimum(1, policy[times, items.action] / items.extras.probability)
    errors = np.zeros((len(online), STEPS))
    for n, q in enumerate(invert_rescaling(target_outputs)):
        fields = rewards[n], discounts * step.discount, step.last, (policy * q).sum(-1)
        trajectory, taken = Trajectory(*(x[1:] for x in fields)), q[times, items.action]
        for t in np.flatnonzero(~step.last[:-1]):
            target = (
                compute_retrace_return(trajectory, t, taken[1:], traces[1:])
                if retrace
                else compute_n_step_return(trajectory, t, 3)
            )
            if step.discount[t + 1] == 0:
                assert target == rewards[n][t + 1]
            errors[n, t] = rescale_value(target) - online[n, t, items.action[t]]
    return errors


def check_update(agent, batch, trained_policies, get_objective):
    """`get_objective(items, policies)` returns each network's rewards and weight, and γ."""
    state = make_learner_state(agent)

    def get_network_states(state):
        return getattr(state, "networks", (state,))

    def update(state):
        policies = trained_policies[:, BURN_IN:].swapaxes(0, 1)
        online, target, *_ = zip(*get_network_states(state), strict=True)
        outputs = [
            unroll_networks(agent, networks, batch, policies) for networks in (online, target)
        ]
        return agent.learn(state, batch, KEY), outputs

    output, outputs = jax.device_get(jax.jit(update)(state))
    gradients, priorities = np.zeros((len(get_network_states(state)), 3)), []
    for b, weight in enumerate(batch.weights):
        items, magnitudes = jax.tree.map(lambda x, b=b: x[b, BURN_IN:], batch.items), []
        for v, policies in enumerate(trained_policies[b, BURN_IN:].T):
            rewards, network_weights, discounts = get_objective(items, policies)
            sequence_outputs = np.float64(outputs)[:, :, :, b, v]
            errors = compute_errors(
                items,
                *sequence_outputs,
                rewards,
                network_weights,
                discounts,
                agent.returns == "retrace",
            )
            gradients += (
                weight * errors @ np.eye(3)[items.action[:-1]] / trained_policies[:, 0].size
            )
            magnitudes.append(np.abs((np.array(network_weights)[:, :-1] * errors).sum(0)))
        trained = np.mean(magnitudes, 0)[~items.step.last[:-1]]
        priorities.append(0.8 * trained.max() + 0.2 * trained.mean())
    assert_allclose(output.priorities, priorities, rtol=1e-4)
    for before, after, gradient in zip(
        get_network_states(state), get_network_states(output.state), gradients, strict=True
    ):
        change = after.online.head.advantage.bias - before.online.head.advantage.bias
        assert_allclose(change, gradient, rtol=1e-3, atol=1e-4)
        assert (
            after.online.core.recurrent_weight != before.online.core.recurrent_weight
        ).mean() > 0.9


ONES = np.ones(STEPS + 1)
BEHAVIOR_AND_TASK_POLICIES = BATCH.items.extras.policy[..., None] * [1, 0]


def test_r2d2_learns_rescaled_n_step_double_q_targets():
    agent = make_resolved_agent("r2d2", **BASE_SETTINGS, returns="n-step", n_step=3)
    extras = BATCH.items.extras._replace(policy=None, bonus=None)
    batch = Batch(BATCH.items._replace(extras=extras), BATCH.recurrent_state[:1], BATCH.weights)
    check_update(
        agent,
        batch,
        BEHAVIOR_AND_TASK_POLICIES[..., 1:],
        lambda items, _: ([items.step.reward], [ONES], 0.9),
    )


@pytest.mark.parametrize("cross_training", [False, True])
def test_ngu_learns_retrace_targets_of_reward_plus_beta_times_bonus(
    cross_training,
):
    def get_objective(items, policies):
        rewards = items.step.reward + np.take(BETAS, policies) * items.extras.bonus
        return [rewards], [ONES], np.take(DISCOUNTS, policies)

    agent = make_resolved_agent(
        "ngu", **BASE_SETTINGS, **FAMILY_SETTINGS | {"cross_training": cross_training}
    )
    trained_policies = BEHAVIOR_AND_TASK_POLICIES[..., : 1 + cross_training]
    check_update(
        agent,
        BATCH._replace(recurrent_state=BATCH.recurrent_state[:1]),
        trained_policies,
        get_objective,
    )


def test_agent57_networks_learn_separate_rewards_under_one_policy():
    def get_objective(items, policies):
        rewards = [items.step.reward, items.extras.bonus]
        return rewards, [ONES, np.take(BETAS, policies)], np.take(DISCOUNTS, policies)

    agent = make_resolved_agent("agent57", **BASE_SETTINGS, **FAMILY_SETTINGS)
    check_update(agent, BATCH, BEHAVIOR_AND_TASK_POLICIES, get_objective)


def test_relative_bonus_is_clipped_and_scaled_by_running_mean():
    agent = make_resolved_agent(
        "agent57", **BASE_SETTINGS, **FAMILY_SETTINGS | {"bonus_relative": True, "bonus_clip": 10}
    )
    bonuses = np.tile(np.float32([[0], [30], [60], [1_000]]), ENDINGS.shape[1])
    extras = BATCH.items.extras._replace(bonus=bonuses)
    batch = BATCH._replace(items=BATCH.items._replace(extras=extras))
    state = make_learner_state(agent)._replace(bonus_abs_mean=RunningMean(30.0, 100.0))
    _, normalized = agent._make_objective(state, batch).rewards
    # At γ = 0.2, a bonus of 0.8 on every step adds up to 1.
    assert_allclose(normalized[0, :, 0], [0, 0.8, 1.6, 8], rtol=1e-6)


def test_gradient_flows_through_trained_steps_and_stops_at_burn_in():
    """One feature is nonzero only in the burn-in, and the other only on the step after it."""
    agent = make_resolved_agent("ngu", **BASE_SETTINGS, **FAMILY_SETTINGS)
    x = np.zeros((*ENDINGS.shape, 2), np.float32)
    x[:, :BURN_IN, 0] = x[:, BURN_IN, 1] = 1
    items = BATCH.items._replace(
        step=BATCH.items.step._replace(observation=Observation((x,), (x,)))
    )

    def sum_last_values(network):
        batch = Batch(items, BATCH.recurrent_state[:1], None)
        return unroll_networks(agent, [network], batch, np.zeros((STEPS + 1, 4, 1), int))[0][
            -1
        ].sum()

    gradient = jax.jit(jax.grad(sum_last_values))(make_learner_state(agent).networks[0].online)
    assert gradient.torso.encoder.dense.weight.any(1).tolist() == [False, True]


def test_final_transitions_cover_last_five_items_within_episodes():
    transitions = jax.jit(lambda: make_final_transitions(BATCH, 5, 0.9))()
    (features,) = BATCH.items.step.observation.fixed
    assert (transitions.observation.fixed[0] == features[:, 4:8].reshape(-1, 2)).all()
    assert (transitions.next_observation.fixed[0] == features[:, 5:9].reshape(-1, 2)).all()
    assert (transitions.action == BATCH.items.action[:, 4:8].ravel()).all()
    assert np.flatnonzero(transitions.weights == 0).tolist() == [5, 9, 15]


@dataclass(frozen=True, kw_only=True)
class ConstantOptimism(Bonus):
    def optimism(self, weights, observation):
        return np.ones(3)


@pytest.mark.parametrize(
    ("bonus", "hook"), [("td-error", "replay_reward"), (ConstantOptimism(), "optimism")]
)
def test_ngu_rejects_bonus_with_unsupported_hook(bonus, hook):
    with pytest.raises(UsageError, match=f"method {hook} it never calls"):
        make_agent("ngu", bonus=bonus)


def test_overlap_equal_to_sequence_raises_usage_error():
    with pytest.raises(UsageError, match="overlap=8 is too large for sequence=8"):
        make_resolved_agent("r2d2", sequence=8, overlap=8).get_window()
