import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from support.inspection import SMALL_SETTINGS, run_driver

import outrider


class CountingEnv(gymnasium.Env):
    """It observes (step, last action), and only one action is allowed. Length 2 terminates."""

    observation_space, action_space = Box(-1, 9, (2,)), Discrete(3)

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return np.float32([0, -1]), self.make_info()

    def step(self, action):
        assert action == (self.step_count + 1) % 3
        self.step_count += 1
        is_last, observation = self.step_count == self.length, np.float32([self.step_count, action])
        terminated = is_last and self.length == 2
        return (
            observation,
            self.step_count,
            terminated,
            is_last and not terminated,
            self.make_info(),
        )

    def make_info(self):
        return {"action_mask": np.arange(3) == (self.step_count + 1) % 3}


def make_vector_env(mode=AutoresetMode.NEXT_STEP):
    constructors = [lambda length=length: CountingEnv(length) for length in (2, 4, 1)]
    return SyncVectorEnv(constructors, autoreset_mode=mode)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_autoreset_mode_stores_whole_episodes(mode):
    state, items = run_driver(make_vector_env(mode), "ddqn", 60, **SMALL_SETTINGS)
    assert state.step_count == sum((~env_items.step.first).sum() for env_items in items)
    for length, (steps, *_) in zip((2, 4, 1), items, strict=True):
        counts = np.arange(len(steps.first)) % (length + 1)
        assert len(counts) > 15
        assert steps.observation[0][:, 0].tolist() == steps.reward.tolist() == counts.tolist()
        assert (steps.first == (counts == 0)).all() and (steps.last == (counts == length)).all()
        assert (steps.discount == ~(steps.last & (length == 2))).all()
        assert (steps.mask == np.eye(3)[(counts + 1) % 3])[steps.discount > 0].all()


@pytest.mark.parametrize("mode", AutoresetMode)
def test_training_and_evaluation_share_an_instance(mode):
    env = make_vector_env(mode)
    run = outrider.train(env, "ddqn", steps=90, eval_every=30, eval_episodes=6, **SMALL_SETTINGS)
    assert [row["eval_return"] for row in run.metrics] == [pytest.approx(14 / 3)] * 3
    assert run.evaluate(6).returns == (3, 10, 1) * 2
    assert not env.closed


def test_the_instances_of_a_function_are_closed():
    instances = []

    def construct_env():
        instances.append(make_vector_env(AutoresetMode.SAME_STEP))
        return instances[-1]

    run = outrider.train(construct_env, "ddqn", steps=60, eval_episodes=3, **SMALL_SETTINGS)
    assert run.evaluate(3).returns == (3, 10, 1)
    assert len(instances) == 3 and all(env.closed for env in instances)


@pytest.mark.parametrize("settings", [{"num_envs": 4}, {"workers": 2}, {"wrappers": "TimeLimit"}])
def test_settings_for_single_instances_are_refused(settings):
    with pytest.raises(outrider.UsageError, match="VectorEnv"):
        outrider.train(make_vector_env(), "ddqn", **settings)


def test_an_invalid_reward_names_its_step():
    env = gymnasium.wrappers.vector.TransformReward(make_vector_env(), lambda x: x * [1, np.nan, 1])
    with pytest.raises(outrider.EnvironmentFaultError, match=r"step 1: .*reward is nan"):
        outrider.train(env, "ddqn", steps=60, **SMALL_SETTINGS)
