import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from support.inspection import make_plan, make_spec

import outrider
from outrider.replay.buffer import ReplayBuffer, ReplayItem, Window
from outrider.replay.hindsight import GoalReward, HindsightRelabeler
from outrider.specs import TimeStep

BIT_COUNT = 14


class BitFlippingEnv(gymnasium.Env):
    """The task of Andrychowicz et al. 2017. Its `compute_reward` takes no batch."""

    observation_space = Dict(
        achieved_goal=MultiBinary(BIT_COUNT), desired_goal=MultiBinary(BIT_COUNT)
    )
    action_space, max_episode_steps = Discrete(BIT_COUNT), BIT_COUNT

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, BIT_COUNT), dtype=np.int8)
        self.step_count = 0
        return {"achieved_goal": self.bits, "desired_goal": self.goal}, {}

    def step(self, action):
        self.bits[action] ^= 1
        self.step_count += 1
        reward = self.compute_reward(self.bits, self.goal, {})
        observation = {"achieved_goal": self.bits, "desired_goal": self.goal}
        return observation, reward, reward == 1, self.step_count == BIT_COUNT, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return float((achieved_goal == desired_goal).all())


def test_goals_are_later_positions_of_the_same_episode():
    """The position is the item's number. Episodes have 5 items, and end at their goal."""
    goal_space = Box(0, 99, ())
    spec = make_spec(Dict(achieved_goal=goal_space, desired_goal=goal_space), Discrete(2))
    buffer = ReplayBuffer(
        ReplayItem(spec.make_time_step()._replace(info=None), np.int32(0), None),
        None,
        Window(3),
        1,
        16,
        None,
    )
    positions = np.arange(23.0, dtype=np.float32)[:, None]
    first, last = positions % 5 == 0, positions % 5 == 4
    steps = TimeStep((positions, positions // 5 * 5 + 4), last, ~last, first, last, None)
    state, _ = jax.lax.scan(
        lambda state, item: (buffer.insert(state, item, None), None),
        buffer.init(),
        ReplayItem(steps, np.zeros((23, 1), np.int32), None),
    )
    reward = GoalReward(lambda achieved, desired: (achieved == desired).astype(float), True)

    @jax.jit
    def relabel_sample(key):
        sample = buffer.sample(state, key, 1_000, jnp.float32(0))
        relabeler = HindsightRelabeler(buffer, spec, reward, probability=1, random_fraction=0)
        return relabeler.relabel(state, sample, jax.random.fold_in(key, 7)).step

    steps = jax.device_get(relabel_sample(jax.random.key(0)))
    achieved, desired = steps.observation
    expected_pairs = {
        (start, goal)
        for start in range(7, 21)
        for goal in range(start + 1, min(start // 5 * 5 + 5, 23))
    }
    assert set(zip(achieved[:, 0], desired[:, 0], strict=True)) == expected_pairs
    is_first_episode = achieved // 5 == achieved[:, :1] // 5
    assert (desired == np.where(is_first_episode, desired[:, :1], achieved // 5 * 5 + 4)).all()
    assert (steps.reward == (achieved == desired)).all()
    assert (steps.discount == (achieved != desired)).all()


@pytest.mark.parametrize(("settings", "is_solved"), [({}, True), ({"hindsight_share": 0}, False)])
@pytest.mark.learning
def test_bit_flipping_needs_relabeling(settings, is_solved):
    run = outrider.train(BitFlippingEnv, steps=10_000, eval_every=0, **settings)
    success_rate = run.evaluate(50).mean_return
    assert success_rate > 0.8 if is_solved else success_rate < 0.1


class InfoRewardEnv(BitFlippingEnv):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return 0 if achieved_goal is self.bits else info["distance"]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (InfoRewardEnv, "KeyError"),
        (lambda: gymnasium.wrappers.TransformReward(BitFlippingEnv(), lambda r: r - 1), "other"),
    ],
)
def test_a_reward_that_cannot_be_recomputed_is_not_relabeled(env, message):
    with pytest.warns(UserWarning, match=f"Goals are not relabeled.*{message}"):
        assert make_plan(env, "ddqn").config.agent.hindsight_share == 0


def test_relabeling_without_goals_is_refused():
    with pytest.raises(outrider.UsageError, match="hindsight_share needs"):
        make_plan("grid", "ddqn", hindsight_share=0.5)


def test_fetch_reach_has_goals_and_does_not_terminate_at_them():
    plan = make_plan("FetchReach-v4", "ddqn")
    assert plan.config.agent.hindsight_share == 0.8
    goal_reward = plan.env_factory.goal_reward
    assert not goal_reward.terminates_at_goal
    assert goal_reward.compute(
        jnp.zeros((2, 3)), jnp.eye(2, 3) * 0.04 * jnp.arange(1, 4)
    ).tolist() == [0, -1]
