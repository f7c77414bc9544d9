"""`lstm` on the agents that learn from transitions."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from support.inspection import make_plan, run_driver

import outrider
from outrider.replay.batch import Batch

SETTINGS = {"hidden": 16, "sequence": 4, "burn_in": 2, "replay_size": 2_000, "learn_every": 2}
SETTINGS |= {"learning_rate": 0.01, "target_period": 20, "epsilon_steps": 500}


class DelayedCueEnv(gymnasium.Env):
    """The first observation is a cue, and the third action has reward 1 if it equals the cue."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count, self.cue = 0, int(self.np_random.integers(2))
        return self.cue, {}

    def step(self, action):
        self.step_count += 1
        terminated = self.step_count == 3
        return 2, float(terminated and action == self.cue), terminated, False, {}


@pytest.mark.parametrize("agent", ["scout", "noisy:bonus=rnd", "boot:members=2"])
def test_lstm_solves_memory_task_and_saved_policy_needs_no_reward(agent, tmp_path):
    outrider.train(DelayedCueEnv, agent, steps=2_000, lstm=8, out=tmp_path, **SETTINGS)
    policy = outrider.load(tmp_path)
    assert policy.has_state
    for cue in (0, 1, 0):
        policy.reset()
        assert [policy.act(observation) for observation in (cue, 2, 2)][-1] == cue


def test_default_agent_solves_memory_task():
    assert outrider.train(DelayedCueEnv, steps=2_000).evaluate(100).mean_return == 1


def test_feed_forward_agent_fails_memory_task():
    run = outrider.train(DelayedCueEnv, "ddqn", steps=2_000, **SETTINGS)
    assert run.evaluate(100).mean_return < 0.7


def test_unrolled_values_equal_values_while_acting():
    settings = SETTINGS | {"lstm": 8, "learning_starts": 1_000, "n_step": 2, "rewards": "raw"}
    step = make_plan(DelayedCueEnv, "ddqn", **settings).compiled_step.step
    state, (items,) = run_driver(DelayedCueEnv, "ddqn", 60, epsilon_end=1, **settings)
    policy_state, agent = jax.device_put(step.get_policy_state(state)), step.agent

    def act_on_item(actor, item):
        output, actor = step.actor.act_greedily(
            policy_state, actor, item.step, 0, jax.random.key(0)
        )
        return actor._replace(
            cores=actor.cores._replace(previous_action=item.action)
        ), output.values

    def unroll_sample(state):
        sample = step.replay_buffer.sample(state.replay, jax.random.key(1), 6, 1.0)
        steps = jax.vmap(lambda x: step.actor.preprocessor(state.normalizer, x))(sample.items.step)
        windows = Batch(sample.items._replace(step=steps), sample.recurrent_state, sample.weights)
        batch = agent.learner.prepare_batch(windows, is_recurrent=True)
        values = state.learner.online.bind(batch.history)(batch.items.step.observation)
        return sample.indices, values, batch.weights, batch.items.step.last[:, 0]

    _, expected = jax.lax.scan(act_on_item, step.actor.init(policy_state), items)
    indices, values, weights, starts_at_last = jax.jit(unroll_sample)(state)
    starts = (2 * indices[:, None] + 2 + np.arange(4)).ravel()  # stride 2, after a burn-in of 2
    is_transition = ~items.step.last[starts]
    assert weights.tolist() == is_transition.tolist() and not is_transition.all()
    assert not starts_at_last.any()
    expected_windows = expected[starts[:, None] + np.arange(3)]
    assert_allclose(values[is_transition], expected_windows[is_transition], atol=1e-5)


def test_sequence_learner_rejects_zero_lstm():
    with pytest.raises(outrider.UsageError, match="lstm must be at least 1"):
        outrider.train("grid", "r2d2", lstm=0)
