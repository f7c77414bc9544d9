"""Four transitions and small networks, with one update computed in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from numpy.testing import assert_allclose

import outrider
from outrider.agents.r2d2 import make_recurrent_inputs
from outrider.agents.registry import resolve_agent
from outrider.exploration.behavior import ActorContext
from outrider.networks.preprocessing import Observation
from outrider.replay.batch import Batch, split_burn_in
from outrider.replay.buffer import ReplayItem
from outrider.specs import TimeStep
from support.inspection import are_trees_equal, make_spec

KEY = jax.random.key(0)
SPEC = make_spec(spaces.Box(-9, 9, (3,)), spaces.Discrete(4))
GAMMA = 0.9
BASE_SETTINGS = {
    "hidden": (5,),
    "discount": GAMMA,
    "dueling": False,
    "layer_norm": False,
    "n_step": 1,
}
BASE_SETTINGS |= {"huber": False, "double": True, "max_gradient_norm": 0, "target_period": 100}
BASE_SETTINGS |= {"advantage_learning": 0}
# With so large an epsilon, Adam's first step is minus the gradient.
BASE_SETTINGS |= {"learning_rate": 1e8, "adam_epsilon": 1e8}

RNG = np.random.default_rng(0)
OBSERVATIONS, NEXT_OBSERVATIONS = RNG.normal(size=(2, 4, 3)).astype(np.float32)
ACTIONS, REWARDS = np.arange(4), np.float32([1, 0, -2, 0.5])
DISCOUNTS, BATCH_INDICES = np.float32([1, 1, 0, 1]), np.arange(4)


def make_batch(
    *, rewards=REWARDS, discounts=DISCOUNTS, weights=(1, 1, 1, 1), mask=None, extras=0.0
):
    """Four transitions, one for each action."""

    def stack_pair(first, second):
        return np.stack(np.broadcast_arrays(first, second), axis=1)

    features = (stack_pair(OBSERVATIONS, NEXT_OBSERVATIONS),)
    step = TimeStep(
        Observation(features, features),
        # The first reward belongs to an earlier action.
        stack_pair(np.float32(99), np.float32(rewards)),
        stack_pair(np.float32(1), np.float32(discounts)),
        np.zeros((4, 2), bool),
        stack_pair(False, np.equal(discounts, 0)),
        None if mask is None else stack_pair(True, mask),
    )
    stored_extras = stack_pair(np.full(4, 99, np.float32), np.float32(extras))
    return Batch(ReplayItem(step, stack_pair(ACTIONS, 0), stored_extras), None, np.float32(weights))


def make_small_agent(name, **settings):
    if outrider.make_agent(name).rewards == "robust":  # it also rescales the gradient
        settings = {"rewards": "scale"} | settings
    return resolve_agent(outrider.make_agent(name, **(BASE_SETTINGS | settings)), SPEC)


def make_learner_state(agent, scale=1.0):
    """A learner state whose networks, targets included, all differ. At scale 0 every value is 0."""
    rng = np.random.default_rng(1)

    def sample_leaf(path, template):
        is_weight = any(name in str(path[-1]) for name in ("weight", "bias"))
        is_weight &= "optimizer" not in str(path)
        return (rng.normal(size=template.shape) * scale * is_weight).astype(template.dtype)

    return jax.tree.map_with_path(sample_leaf, jax.eval_shape(lambda: agent.init(SPEC, KEY)))


def run_update(agent, state, batch):
    return jax.device_get(jax.jit(agent.learn)(state, batch, KEY))


def get_parameters(network):
    first, second = network.torso.encoder.dense, network.head.advantage
    return first.weight, first.bias, second.weight, second.bias


def compute_q(network, x):
    w1, b1, w2, b2 = get_parameters(network)
    return np.maximum(x @ w1 + b1, 0) @ w2 + b2


def compute_td_error(network_state, rewards, *, mask=True, optimism=0):
    online, target = network_state.online, network_state.target
    allowed_values = np.where(mask, compute_q(online, NEXT_OBSERVATIONS) + optimism, -np.inf)
    next_actions = allowed_values.argmax(1)
    next_values = (compute_q(target, NEXT_OBSERVATIONS) + optimism)[BATCH_INDICES, next_actions]
    values = compute_q(online, OBSERVATIONS)[BATCH_INDICES, ACTIONS]
    return rewards + GAMMA * DISCOUNTS * next_values - values


def assert_gradient_step(before, after, errors):
    """`after` is one gradient step from `before` on the mean of δ² / 2."""
    w1, b1, w2, b2 = get_parameters(before.online)
    hidden = np.maximum(OBSERVATIONS @ w1 + b1, 0)
    output_errors = np.eye(4)[ACTIONS] * errors[:, None] / 4
    hidden_errors = output_errors @ w2.T * (hidden > 0)
    expected = (
        w1 + OBSERVATIONS.T @ hidden_errors,
        b1 + hidden_errors.sum(0),
        w2 + hidden.T @ output_errors,
        b2 + output_errors.sum(0),
    )
    for actual, expected_value in zip(get_parameters(after.online), expected, strict=True):
        assert_allclose(actual, expected_value, rtol=1e-4, atol=1e-4)
    assert are_trees_equal(before.target, after.target)


def sample_actions(agent, params, *, first=True, actor=None, mask=None):
    """The actions and next actor states for 1,000 keys, in one observation at step 0."""
    observation = Observation((OBSERVATIONS[0],), (OBSERVATIONS[0],))
    step = TimeStep(observation, 0.0, 1.0, jnp.bool_(first), False, mask)

    def act(key):
        context = ActorContext(key, jnp.int32(0), jnp.int32(0), 1)
        output, next_actor = agent.act(params, actor or agent.init_actor(params), step, context)
        return output.action, next_actor

    return jax.device_get(jax.jit(jax.vmap(act))(jax.random.split(KEY, 1_000)))


def unroll_networks(agent, networks, batch, policies):
    """Each recurrent network's outputs [time, batch, policies, actions] after the burn-in."""
    steps, _, extras = batch.items
    inputs = make_recurrent_inputs(agent.preprocessing, steps, extras.previous_action, extras.bonus)
    burn_in_inputs, inputs = split_burn_in(inputs, agent.burn_in)
    return [
        network.compute_values(network.unroll(inputs, state, burn_in_inputs), policies)
        for network, state in zip(networks, batch.recurrent_state, strict=True)
    ]
