import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from support.inspection import make_plan

import outrider

SETTINGS = {"hidden": 16, "lstm": 8, "sequence": 8, "learning_starts": 600, "learn_every": 8}
SETTINGS |= {"replay_size": 20_000, "epsilon_steps": 600, "eval_every": 0}


class NoisyCorridorEnv(gymnasium.Env):
    """A corridor of 25 cells as a noisy image. One action advances, and the others go back."""

    observation_space = spaces.Dict(
        image=spaces.Box(-1, 2, (5, 5, 1)), clock=spaces.Box(0, 1, (1,))
    )
    action_space = spaces.Discrete(3)

    def get_observation(self):
        image = (np.arange(25) == self.position) + self.np_random.normal(0, 0.05, 25)
        clock = np.float32([self.step_count / 50])
        return {"image": np.float32(image).reshape(5, 5, 1), "clock": clock}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.step_count = 0
        return self.get_observation(), {}

    def step(self, action):
        is_forward = action == self.position % 3
        self.position = self.position + 1 if is_forward else max(self.position - 3, 0)
        self.step_count += 1
        terminated = self.position == 24
        return self.get_observation(), float(terminated), terminated, self.step_count == 50, {}


@pytest.mark.parametrize(
    ("bonus", "expected_return"),
    [("counts", 1), ("feature-counts", 1), ("none", 0)]
    + [pytest.param(bonus, 1, marks=pytest.mark.learning) for bonus in ("e3b", "noveld")],
)
def test_noisy_corridor_is_solved_only_with_bonus(bonus, expected_return, tmp_path):
    settings = SETTINGS | {"bonus": bonus, "steps": 16_000, "out": tmp_path}
    run = outrider.train(NoisyCorridorEnv, "ranger", **settings)
    policy, env = outrider.load(tmp_path), NoisyCorridorEnv()
    observation, _ = env.reset(seed=0)
    reward = terminated = truncated = False
    while not (terminated or truncated):
        observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
    assert reward == expected_return
    assert (run.first_reward_step is not None) == expected_return


def test_masked_environment_without_image_trains():
    settings = {"hidden": 4, "lstm": 2, "sequence": 2, "learning_starts": 20, "replay_size": 100}
    run = outrider.train("Taxi-v4", "ranger", steps=100, eval_every=0, **settings)
    assert run.metrics[-1]["updates"] == 40
    assert run.policy.act(0, action_mask=[0, 0, 0, 1, 0, 0]) == 3


@pytest.mark.parametrize(("bonus", "is_solved"), [("auto", True), ("none", False)])
def test_deep_sea_is_solved_only_with_optimism(bonus, is_solved):
    run = outrider.train("deep-sea-16", "ranger", steps=10_000, bonus=bonus, target_return=0.99)
    assert (run.evaluate(5).mean_return > 0.9) == is_solved


class LeverEnv(gymnasium.Env):
    """The observation is constant, and only action 1 is rewarded."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return 0, {}

    def step(self, action):
        self.step_count += 1
        return 0, float(action), False, self.step_count == 20, {}


def test_repeat_penalty_and_exploring_are_reduced_where_they_lower_the_return():
    run = outrider.train(LeverEnv, "ranger", steps=2_000, eval_every=0, costly_explorer_ratio=0.5)
    assert run.evaluate(1).mean_return == 20
    assert run.metrics[-1]["explorer_share"] == 0.25


@pytest.mark.parametrize(
    ("env", "bonus", "num_envs"), [("grid", "uncertainty", 1), (NoisyCorridorEnv, "counts", 16)]
)
def test_bonus_and_environment_count_follow_observation_space(env, bonus, num_envs):
    config = make_plan(env, "ranger").config
    assert (config.agent.bonus.name, config.run.num_envs) == (bonus, num_envs)


def test_bonus_setting_without_explicit_bonus_is_rejected():
    with pytest.raises(outrider.UsageError, match=r"bonus\.history needs an explicit one"):
        outrider.make_agent("ranger:bonus.history=64")


class ConstantBonus(outrider.Bonus):
    def acting_reward(self, weights, memory, step):
        return jnp.float32(1), memory


def test_policy_loads_without_its_custom_bonus(tmp_path):
    settings = SETTINGS | {"bonus": ConstantBonus(), "num_envs": 1, "learning_starts": 20}
    run = outrider.train(LeverEnv, "ranger", steps=100, out=tmp_path, **settings)
    assert outrider.load(tmp_path).q_values(0).tolist() == run.policy.q_values(0).tolist()
