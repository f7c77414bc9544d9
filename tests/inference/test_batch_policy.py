"""`act_batch`, and copies of a policy."""

import copy
import functools
import pickle

import numpy as np
import pytest
from gymnasium import spaces
from support.diagnostic_envs import MixedEnv
from support.policies import make_random_policy, record_episodes

import outrider

MASKED_ENV = functools.partial(MixedEnv, has_mask=True)


@pytest.fixture(scope="module")
def shared_policy():
    return make_random_policy(MASKED_ENV, "r2d2", hidden=16)


@pytest.fixture
def policy(shared_policy):
    return shared_policy.get_variant("task")


def stack_observations(observations):
    return {key: np.array([x[key] for x in observations]) for key in observations[0]}


@pytest.mark.parametrize("convert", [list, stack_observations])
def test_each_row_has_its_own_episode(policy, convert):
    # Row i starts its second episode after 4 + 2i steps.
    episodes = [record_episodes(policy, MASKED_ENV(), [i, i + 3]) for i in range(3)]
    rows = [(first[: 4 + 2 * i] + second)[:16] for i, (first, second) in enumerate(episodes)]
    for time, steps in enumerate(zip(*rows, strict=True)):
        observations, rewards, masks, expected = zip(*steps, strict=True)
        starts = time == np.array([4, 6, 8])
        actions = policy.act_batch(convert(observations), rewards, np.array(masks), starts)
        assert actions.tolist() == list(expected)


def test_nested_actions_have_a_batch_axis_in_each_leaf():
    space = spaces.Tuple([spaces.Box(-2, 2, (2,)), spaces.Discrete(3, start=5)])
    policy = make_random_policy(lambda: MixedEnv(space), "ddqn", hidden=16)
    observations, _, _, expected = zip(
        *record_episodes(policy, MixedEnv(space), [0])[0], strict=True
    )
    torques, grips = policy.act_batch(list(observations))
    np.testing.assert_array_equal(torques, [x[0] for x in expected])
    assert (torques.dtype, grips.tolist()) == (np.float32, [x[1] for x in expected])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": {"cell": [1, 1, 1]}}, r"no array for observation\['signs'\]"),
        ({"observations": {"cell": 1, "signs": [1, 1]}}, r"has shape \(\)"),
        ({"observations": {"cell": [1, 9, 1], "signs": np.ones((3, 2))}}, r"\[1\] is 9"),
        ({"observations": {"cell": [1], "signs": np.ones((1, 2))}}, "state for 3 environments"),
        ({"rewards": None}, "pass rewards"),
        ({"rewards": [0, 0]}, "rewards must have one value for each of 3"),
        ({"rewards": [0, np.nan, 0]}, "reward is nan"),
        ({"action_masks": None}, "pass action_masks"),
        ({"action_masks": np.ones((2, 3))}, "one mask for each of 3"),
        ({"action_masks": np.full((3, 3), 2)}, "must have a 0 or 1"),
    ],
)
def test_invalid_batch_is_refused(policy, changes, message):
    observations = {"cell": [1, 2, 3], "signs": np.ones((3, 2))}
    arguments = {"observations": observations, "rewards": 0, "action_masks": np.ones((3, 3))}
    policy.act_batch(**arguments)
    with pytest.raises(outrider.UsageError, match=message):
        policy.act_batch(**arguments | changes)


def test_batch_refuses_steps_past_the_time_limit_without_episode_starts(policy):
    arguments = {"cell": [1, 2, 3], "signs": np.ones((3, 2))}, 0, np.ones((3, 3))
    policy.max_episode_steps = 2
    for _ in range(3):  # the third is for the last observation
        policy.act_batch(*arguments)
    with pytest.raises(outrider.UsageError, match="episode_starts"):
        policy.act_batch(*arguments, [True, False, True])
    assert len(policy.act_batch(*arguments, [True, True, True])) == 3


@pytest.mark.parametrize("make_copy", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copy_continues_the_episode_independently(policy, make_copy):
    (steps,) = record_episodes(policy, MASKED_ENV(), [0])

    def act_in_both_modes(policy, step):
        observation, reward, mask, expected = step
        values = policy.q_values(observation, reward, mask)
        assert policy.act(observation, reward, mask) == expected
        assert policy.act_batch([observation] * 3, reward, [mask] * 3).tolist() == [expected] * 3
        return values.tolist()

    policy.reset()
    for step in steps[:5]:
        act_in_both_modes(policy, step)
    duplicate = make_copy(policy)
    expected_values = [act_in_both_modes(policy, step) for step in steps[5:]]
    assert [act_in_both_modes(duplicate, step) for step in steps[5:]] == expected_values
