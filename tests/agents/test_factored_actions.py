import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, MultiDiscrete

import outrider

SMALL_SETTINGS = {"eval_every": 0, "learning_starts": 200}


class AimingEnv(outrider.CompiledEnv):
    """One step, whose cost is the distance from the observed target."""

    observation_space = action_space = Box(-1, 1, (2,))
    max_steps = 1

    def reset(self, key):
        target = jax.random.uniform(key, (2,), minval=-0.9, maxval=0.9)
        return target, target

    def step(self, target, action, key):
        return target, target, -jnp.abs(action - target).mean(), True


class MixedEnv(gymnasium.Env):
    """12^4 combinations and a Box. Each switch's best value is masked, and its second best is 1."""

    observation_space = Box(0, 1, (1,))
    action_space = Dict(dial=Box(0, 4, ()), switches=MultiDiscrete([12] * 4))

    def reset(self, *, seed=None, options=None):
        return np.float32([0]), {"action_mask": np.tile(np.arange(12) > 0, 4)}

    def step(self, action):
        assert self.action_space.contains(action) and action["switches"].all()
        reward = (action["switches"] == 1).mean() - abs(action["dial"] - 3) / 4
        return np.float32([0]), reward, True, False, {}


def test_the_default_agent_has_a_mean_error_under_2_percent_of_the_range():
    policy = outrider.train(AimingEnv(), steps=8_000, **SMALL_SETTINGS).policy
    targets = np.random.default_rng(0).uniform(-0.9, 0.9, (100, 2))
    errors = np.abs([policy.act(x, episode_start=True) - x for x in targets]) / 2
    assert errors.mean() < 0.02


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("ddqn", {"epsilon_steps": 1_000}),
        ("edqn", {"bonus": "reward-error"}),
        ("ngu", {"num_envs": 2, "batch_size": 4, "learn_every": 2, "returns": "retrace"}),
    ],
)
def test_an_agent_learns_masked_components_beside_a_box(agent, settings, tmp_path):
    outrider.train(MixedEnv, agent, steps=3_000, out=tmp_path, **SMALL_SETTINGS, **settings)
    policy, (observation, info) = outrider.load(tmp_path), MixedEnv().reset()
    values = policy.q_values(observation, action_mask=info["action_mask"])
    action = policy.act(observation, action_mask=info["action_mask"])
    assert action["switches"].tolist() == [1] * 4
    assert action["dial"] == pytest.approx(3, abs=0.5)
    best_values = [values[:41].max(), *values[41:].reshape(4, 12).max(1)]
    assert np.mean(best_values) == pytest.approx(1, abs=0.2)
