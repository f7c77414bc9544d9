"""Short runs on environments whose true values are known."""

import equinox as eqx
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.inspection import SMALL_SETTINGS, are_trees_equal, run_driver
from support.probe_envs import ChainEnv, ConstantRewardEnv, CounterEnv, RandomEnv

import outrider
from outrider.training.host_driver import HostStepFunctions

# Random actions throughout, so that every value is learned.
PROBE_SETTINGS = SMALL_SETTINGS | {
    "discount": 0.9,
    "epsilon_start": 1,
    "epsilon_end": 1,
    "learn_every": 1,
}
PROBE_SETTINGS |= {"learning_rate": 3e-3, "target_period": 10, "batch_size": 16, "eval_every": 0}
PROBE_SETTINGS |= {"layer_norm": False, "dueling": False, "n_step": 1, "prioritized": False}
SETTINGS_BY_AGENT = {
    "ddqn": PROBE_SETTINGS,
    "noisy": PROBE_SETTINGS | {"dueling": True, "sigma": 0.1},
    "edqn": PROBE_SETTINGS | {"prioritized": True, "layer_norm": True},
    "scout": PROBE_SETTINGS,
    "ranger": {"discount": 0.9, "epsilon_end": 1, "eval_every": 0, "learning_starts": 50}
    | {"trace_decay": 0, "repeat_penalty": 0, "learn_every": 1, "hidden": 16, "sequence": 4},
}


@pytest.mark.parametrize("agent", SETTINGS_BY_AGENT)
def test_truncation_keeps_bootstrap(agent):
    policy = outrider.train(
        ConstantRewardEnv, agent, steps=2_000, **SETTINGS_BY_AGENT[agent]
    ).policy
    assert_allclose(policy.q_values(0), [10, 10], atol=0.2)


@pytest.mark.parametrize("agent", SETTINGS_BY_AGENT)
@pytest.mark.parametrize("final_reward", [0.01, 100])
def test_values_are_learned_in_environment_reward_units(agent, final_reward):
    policy = outrider.train(
        lambda: ChainEnv(final_reward), agent, steps=1_500, **SETTINGS_BY_AGENT[agent]
    ).policy
    for state, expected in enumerate([[0.5, 0.81], [0.5, 0.9], [0.5, 1]]):
        assert_allclose(policy.q_values(state) / final_reward, expected, atol=0.04)
        assert policy.act(state) == 1


@pytest.mark.parametrize("agent", SETTINGS_BY_AGENT)
def test_seed_determines_whole_run(agent):
    first, repeated, other = (
        run_driver(RandomEnv, agent, 100, seed=s, **SETTINGS_BY_AGENT[agent]) for s in (1, 1, 0)
    )
    assert are_trees_equal(first, repeated)
    (first_items,), (other_items,) = first[1], other[1]
    assert not are_trees_equal(first_items.step.observation, other_items.step.observation)
    assert not are_trees_equal(first_items.action, other_items.action)
    assert not are_trees_equal(first[0].learner, other[0].learner)


@pytest.fixture(scope="module")
def two_env_run():
    """Two environments with episodes of 3 and 5 steps."""
    lengths = iter([1, 1, 1, 3, 5])  # the first three instances are only probed
    settings = SMALL_SETTINGS | {"learn_every": 3, "num_envs": 2, "workers": 0}
    return run_driver(lambda: CounterEnv(next(lengths)), "ddqn", 95, **settings)


def test_last_observations_are_stored_and_resets_are_not_counted_as_steps(two_env_run):
    state, items_by_env = two_env_run
    for items, length in zip(items_by_env, (3, 5), strict=True):
        counts = np.arange(len(items.action)) % (length + 1)
        assert items.step.observation[0][:, 0].tolist() == counts.tolist()
        assert (items.step.first == (counts == 0)).all()
        assert (items.step.last == (counts == length)).all()
        assert (items.step.discount == 1).all()
    assert state.step_count == sum(items.step.reward.sum() for items in items_by_env)


def test_metrics_count_full_return_of_every_episode(two_env_run):
    state, items_by_env = two_env_run
    short_count, long_count = (items.step.last.sum() for items in items_by_env)
    mean = (3 * short_count + 5 * long_count) / (short_count + long_count)
    expected = {"episodes": short_count + long_count, "train_return": mean, "train_length": mean}
    assert {name: state.metrics.compute_row()[name] for name in expected} == pytest.approx(expected)


FOUR_ROOMS_SETTINGS = SMALL_SETTINGS | {
    "learn_every": 3,
    "n_step": 3,
    "prioritized": True,
    "seed": 5,
}


@pytest.fixture(scope="module")
def jax_run():
    return run_driver("four-rooms", "edqn", 1_000, **FOUR_ROOMS_SETTINGS)


@pytest.mark.parametrize("overlap", [False, True])
def test_jax_and_host_drivers_produce_same_run(jax_run, overlap, monkeypatch):
    should_overlap = overlap or jax.default_backend() != "cpu"
    monkeypatch.setattr(HostStepFunctions, "should_overlap", lambda _: should_overlap)
    jax_state, jax_items = jax_run
    host_state, host_items = run_driver(
        "outrider/four-rooms-v0", "edqn", 1_000, **FOUR_ROOMS_SETTINGS
    )
    assert jax_state.step_count == host_state.step_count == 1_000
    assert are_trees_equal(jax_items, host_items)
    assert len(np.unique(host_items[0].step.observation[0], axis=0)) > 20
    jax.tree.map(
        lambda *pair: assert_allclose(*pair, atol=1e-5), jax_state.learner, host_state.learner
    )


def test_update_count_is_independent_of_num_envs(jax_run, two_env_run):
    seven_env_run = run_driver(
        "four-rooms", "ddqn", 200, **SMALL_SETTINGS, learn_every=3, num_envs=7
    )
    for state, _ in (jax_run, two_env_run, seven_env_run):
        assert state.update_count == (state.step_count - 20) // 3
    assert len({items.action.tobytes() for items in seven_env_run[1]}) == 7


class Embedding(eqx.Module):
    table: jax.Array

    def __call__(self, codes):
        return self.table[codes[0]]


def make_encoder(task, key):
    return Embedding(jax.numpy.zeros((task.parts[0].counts[0], 8)))


def test_custom_encoder_trains_saves_and_loads(tmp_path):
    """Its table starts at zero, so states can be distinguished only if it is trained."""
    run = outrider.train(
        ChainEnv, "ddqn", steps=1_500, out=tmp_path, encoder=make_encoder, **PROBE_SETTINGS
    )
    loaded = outrider.load(tmp_path, encoder=make_encoder)
    values = [loaded.q_values(state) for state in range(3)]
    assert_allclose(values, [[0.5, 0.81], [0.5, 0.9], [0.5, 1]], atol=0.04)
    assert are_trees_equal(values, [run.policy.q_values(state) for state in range(3)])
    with pytest.raises(outrider.UsageError, match=r"custom encoder.*Pass encoder="):
        outrider.load(tmp_path)
