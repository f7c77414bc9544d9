"""Environments that deviate from Gymnasium's API as far as Stable-Baselines3 allows."""

import sys
import types
import warnings
from dataclasses import dataclass

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from support.cue_env import CueEnv, assert_learns_cues, train_on_cues
from support.inspection import make_plan
from support.runs import RandomWalkEnv, assert_same_run, train_small_run

import outrider
from outrider import EnvironmentFaultError, UsageError
from outrider.envs.adapters.isolation import Isolation
from outrider.envs.registry import open_env
from outrider.envs.vector import AutoresetEnv


def read_first_observation(observation, space):
    class Env(CueEnv):
        observation_space = space

        def get_observation(self):
            return observation

    return AutoresetEnv(Env(), open_env(Env)[0].spec).reset(0).observation[0]


@pytest.mark.parametrize(
    ("observation", "shape", "expected"),
    [
        (0.5, (1,), [0.5]),
        ([0, 0.5, 1], (1, 3), [[0, 0.5, 1]]),
        (np.array([[0], [0.5]]), (2,), [0, 0.5]),
        (np.array([True, 0.5, 1], object), (3,), [1, 0.5, 1]),
    ],
)
def test_observation_is_reshaped_and_converted(observation, shape, expected):
    actual = read_first_observation(observation, spaces.Box(0, 1, shape))
    assert (actual.tolist(), actual.dtype) == (expected, np.float32)


@pytest.mark.parametrize(
    ("observation", "space", "message"),
    [
        (np.zeros((3, 2)), spaces.Box(0, 1, (2, 3)), r"shape \(3, 2\)"),
        (np.array([1, None], object), spaces.Box(0, 1, (2,)), r"\[1\] is nan"),
        (np.array([1, "left"], object), spaces.Box(0, 1, (2,)), "not an array of numbers"),
        ([np.inf], spaces.Box(0, 1, (1,)), "is inf"),
        ([300], spaces.Box(0, 9, (1,), np.uint8), r"300, outside \[0, 255\]"),
        (3, spaces.Discrete(3), r"3, outside \[0, 2\]"),
    ],
)
def test_observation_that_cannot_be_stored_raises(observation, space, message):
    with pytest.raises(EnvironmentFaultError, match=message):
        read_first_observation(observation, space)


class OutOfBoundsEnv(CueEnv):
    def get_observation(self):
        return 1.5 * super().get_observation()

    def get_info(self):
        return None


@pytest.mark.parametrize("workers", [0, 1])
def test_observation_outside_box_trains_with_one_warning(workers):
    with pytest.warns(UserWarning, match=r"is 1.5, outside \[0, 1\]") as record:
        run = train_on_cues(OutOfBoundsEnv, workers=workers)
    assert len(record) == 1
    assert run.metrics[-1]["eval_return"] == 4


def test_compiled_observation_outside_box_trains_with_one_warning():
    with pytest.warns(UserWarning, match="outside observation_space") as record:
        assert train_small_run(RandomWalkEnv("bounds")).steps == 300
    assert len(record) == 1


class NoSeedEnv(CueEnv):
    def reset(self):
        return super().reset()


class NoInfoEnv(CueEnv):
    def reset(self, **kwargs):
        return super().reset(**kwargs)[0]


class FourTupleEnv(CueEnv):
    def step(self, action):
        observation, reward, terminated, _, info = super().step(action)
        return observation, reward, terminated, info


@pytest.mark.parametrize("has_wrapper", [False, True])
@pytest.mark.parametrize(
    ("env_class", "signature"),
    [
        (NoSeedEnv, r"reset\(self, \*, seed=None, options=None\)"),
        (NoInfoEnv, r"must return \(observation, info\)"),
        (FourTupleEnv, r"must return \(observation, reward, terminated, truncated, info\)"),
    ],
)
def test_old_api_error_names_the_signature(env_class, signature, has_wrapper):
    def make_env():
        return gymnasium.wrappers.TimeLimit(env_class(), 9) if has_wrapper else env_class()

    with pytest.raises(EnvironmentFaultError, match=signature) as error:
        train_on_cues(make_env)
    assert ".py" not in str(error.value)


def test_gym_env_is_converted_by_shimmy_or_names_it(monkeypatch):
    legacy_class = type("Legacy", (type("Env", (), {"__module__": "gym.core"}),), {})
    monkeypatch.setitem(sys.modules, "shimmy", None)
    for env in (legacy_class, legacy_class()):
        with pytest.raises(UsageError, match="pip install shimmy"):
            open_env(env)
    shimmy = types.SimpleNamespace(GymV26CompatibilityV0=lambda env: CueEnv())
    monkeypatch.setitem(sys.modules, "shimmy", shimmy)
    assert open_env(legacy_class)[0].spec.num_actions == 3


class RecordingEnv(CueEnv):
    """Records the step at which each episode was abandoned."""

    def __init__(self):
        self.abandoned_steps, self.step_count, self.is_closed = [], 0, False

    def reset(self, **kwargs):
        assert not self.is_closed
        if self.step_count % 4:
            self.abandoned_steps.append(self.step_count)
        return super().reset(**kwargs)

    def close(self):
        self.is_closed = True


@pytest.mark.parametrize("as_function", [False, True])
def test_instance_is_evaluated_between_episodes_and_left_open(as_function):
    env = RecordingEnv()
    run = train_on_cues((lambda: env) if as_function else env, eval_every=150, log_every=150)
    assert [row["steps"] for row in run.metrics if "eval_return" in row] == [152, 300, 452, 600]
    assert {row["train_length"] for row in run.metrics} == {4}
    assert_learns_cues(run)
    assert (env.abandoned_steps, env.is_closed) == ([], False)


@pytest.mark.parametrize("can_reopen", [False, True])
def test_simulator_that_allows_one_instance_trains(can_reopen):
    class Env(CueEnv):
        is_open = False

        def __init__(self):
            assert not Env.is_open, "the licence allows one instance"
            Env.is_open = True

        def close(self):
            Env.is_open = not can_reopen

    assert_learns_cues(train_on_cues(Env, eval_every=150))
    assert Env.is_open != can_reopen


class GlobalStateEnv(CueEnv):
    shared = types.SimpleNamespace(cue=0)
    cue = property(lambda self: self.shared.cue, lambda self, cue: setattr(self.shared, "cue", cue))


class GlobalGeneratorEnv(CueEnv):
    def get_reward(self, action):
        return np.random.random()


class UnseededEnv(CueEnv):
    def get_reward(self, action):
        return np.random.default_rng().random()


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (CueEnv, Isolation.INDEPENDENT),
        (GlobalGeneratorEnv, Isolation.INDEPENDENT),
        (UnseededEnv, Isolation.UNKNOWN),
        (GlobalStateEnv, Isolation.SHARED_STATE),
    ],
)
def test_isolation_is_detected(env, expected):
    assert open_env(env)[0].get_isolation() is expected


def test_instances_that_share_state_never_run_together():
    assert_learns_cues(train_on_cues(GlobalStateEnv, eval_every=150))
    assert make_plan(GlobalStateEnv, "r2d2").config.run.num_envs == 1
    with pytest.raises(UsageError, match=r"share state. Set num_envs=1.*workers=2"):
        train_on_cues(GlobalStateEnv, num_envs=2)


def test_endless_episode_on_one_instance_is_truncated_for_evaluation():
    class Env(CueEnv):
        def step(self, action):
            return *super().step(action)[:2], False, False, {}

    run = train_on_cues(Env(), eval_every=200, log_every=200, eval_max_steps=50)
    assert [row["steps"] for row in run.metrics if "eval_return" in row] == [250, 450, 600]


@pytest.fixture
def x64_mode():
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


def test_x64_mode_applies_to_the_environment_alone(x64_mode, tmp_path):
    class Env(CueEnv):
        def get_reward(self, action):
            assert jnp.zeros(1).dtype == jnp.float64
            return super().get_reward(action)

    assert_learns_cues(train_on_cues(Env, out=tmp_path))
    policy = outrider.load(tmp_path)
    assert (policy.act([0, 1, 0]), policy.q_values([0, 1, 0]).dtype) == (1, np.float32)
    assert outrider.resume(tmp_path, steps=610, env=Env).steps == 610


def test_x64_mode_works_with_a_compiled_environment(x64_mode, tmp_path):
    with warnings.catch_warnings(action="error"):
        assert len(train_small_run(out=tmp_path).evaluate(2).returns) == 2
        assert outrider.report(tmp_path).exists()


@dataclass(frozen=True)
class KeyStateEnv(outrider.CompiledEnv):
    has_name_collision: bool = False

    observation_space, action_space, max_steps = spaces.Box(0, 1, (1,)), spaces.Discrete(2), 7

    def reset(self, key):
        state = {"key": key, "half": jnp.ones(2, jnp.bfloat16), "complex": jnp.complex64(1j)}
        colliding = {"a.b": 0, "a": {"b": 0}} if self.has_name_collision else {}
        return state | colliding, jnp.zeros(1)

    def step(self, state, action, key):
        next_key, noise_key = jax.random.split(state["key"])
        state = state | {"key": next_key, "half": state["half"] / 2}
        return state, jax.random.uniform(noise_key), state["half"][0] * action, False


def test_state_with_a_key_and_unusual_dtypes_resumes_exactly(tmp_path):
    train_small_run(KeyStateEnv(), tmp_path / "uninterrupted", 200)
    train_small_run(KeyStateEnv(), tmp_path / "resumed", 101)
    outrider.resume(tmp_path / "resumed", steps=200, env=KeyStateEnv())
    assert_same_run(tmp_path / "uninterrupted", tmp_path / "resumed")


def test_state_that_cannot_be_saved_is_rejected_before_training(tmp_path):
    with pytest.raises(UsageError, match=r"state\.a\.b.*cannot be saved"):
        train_small_run(KeyStateEnv(has_name_collision=True), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_large_images_warn_of_the_replay_size():
    class Env(CueEnv):
        observation_space = spaces.Box(0, 255, (480, 640, 3), np.uint8)

    with pytest.warns(UserWarning, match="replay_size=2,170.*image_size"):
        make_plan(Env, "ddqn", image_size=0)
