"""The runs in `saved/`, and the script that writes them for a release's format.

    python tests/saved_cases.py tests/saved/format-N [CASE ...]

Run it once with the release's code. Never regenerate a released format's directory.
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import equinox as eqx
import gymnasium
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import outrider

STEP_COUNT = 60
SHARED_SETTINGS = {
    "hidden": 8,
    "batch_size": 4,
    "replay_size": 80,
    "learning_starts": 20,
    "learn_every": 2,
    "log_every": 30,
    "eval_every": 30,
    "eval_episodes": 2,
    "eval_max_steps": 20,
    "seed": 3,
}
_RECURRENT_SETTINGS = {"lstm": 4, "sequence": 4, "burn_in": 2, "num_envs": 2}
_RND_SETTINGS = {"bonus.rnd_hidden": 4, "bonus.rnd_outputs": 4}


class SampledEnv(gymnasium.Env):
    """Five steps of random observations, with rewards from -2 to 3."""

    action_space = spaces.Discrete(3)

    def get_info(self):
        return {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.step_count = 0
        return self.observation_space.sample(), self.get_info()

    def step(self, action):
        self.step_count += 1
        reward, terminated = float(self.np_random.integers(-2, 4)), self.step_count == 5
        return self.observation_space.sample(), reward, terminated, False, self.get_info()


class DictEnv(SampledEnv):
    def __init__(self):
        self.observation_space = spaces.Dict(
            position=spaces.Box(-1, 1, (2,)), item=spaces.Discrete(3), flags=spaces.MultiBinary(20)
        )


class ImageEnv(SampledEnv):
    def __init__(self):
        self.observation_space = spaces.Box(0, 255, (36, 36, 1), np.uint8)


class MaskedEnv(SampledEnv):
    action_space = spaces.MultiDiscrete([2, 2])

    def __init__(self):
        self.observation_space = spaces.Box(-1, 1, (2,))

    def get_info(self):
        return {"action_mask": np.array([0, 1, 1, 1], np.int8)}


class ObservedMaskEnv(SampledEnv):
    """Format 1 read this mask as an ordinary observation."""

    def __init__(self):
        self.observation_space = spaces.Dict(
            observation=spaces.Box(-1, 1, (2,)), action_mask=spaces.Box(1, 1, (3,), np.int8)
        )


@dataclass(frozen=True, kw_only=True)
class ConstantBonus(outrider.Bonus):
    def replay_reward(self, weights, batch, td_error):
        return jnp.ones_like(td_error)


def make_encoder(task, key):
    return eqx.nn.Linear(task.parts[0].size, 4, key=key)


# The environment, the agent and its settings.
CASES = {
    "scout": ("four-rooms", "scout", {"bonus.hidden": 4, "trail": 8}),
    "scout-image": (ImageEnv, "scout", {"bonus.hidden": 4, "trail": 8}),
    "ddqn-masked": ("Taxi-v4", "ddqn", {}),
    "ddqn-observed-mask": (ObservedMaskEnv, "ddqn", {}),
    "ddqn-rnd": (DictEnv, "ddqn", {"bonus": "rnd"} | _RND_SETTINGS),
    "ddqn-atari": ("ALE/Breakout-v5", "ddqn", {"convolutions": "light", "replay_size": 16}),
    "noisy-categorical": ("deep-sea-3", "noisy", {}),
    "noisy-reward-error": ("deep-sea-2", "noisy", {"bonus": "reward-error", "bonus.hidden": 4}),
    "edqn": ("deep-sea-2:reward_scale=7", "edqn", {"n_step": 2}),
    "edqn-user-code": ("grid", "edqn", {"bonus": ConstantBonus(), "encoder": make_encoder}),
    "edqn-paper": ("grid", "edqn-paper", {}),
    "boot": ("CartPole-v1", "boot", {"members": 2, "mask_share": 0.5}),
    "r2d2-masked": (MaskedEnv, "r2d2", _RECURRENT_SETTINGS),
    "rnd": (DictEnv, "rnd", _RECURRENT_SETTINGS | _RND_SETTINGS),
    "ngu-grid": ("disco-maze-5", "ngu", _RECURRENT_SETTINGS | _RND_SETTINGS | {"bonus.size": 4}),
    "ranger": ("disco-maze-5", "ranger", {"lstm": 4, "sequence": 4, "num_envs": 2}),
    "ddqn-e3b": ("grid", "ddqn", {"bonus": "e3b", "bonus.size": 4}),
    "ddqn-noveld": ("grid", "ddqn", {"bonus": "noveld"} | _RND_SETTINGS),
    "agent57-no-bonus": ("random-coin:size=2", "agent57", _RECURRENT_SETTINGS | {"bonus": "none"}),
}
COMPARISON_ARGUMENTS = {
    "envs": ["deep-sea-3"],
    "agents": ["noisy", "edqn"],
    "steps": STEP_COUNT,
} | {name: value for name, value in SHARED_SETTINGS.items() if name != "seed"}


def get_user_code(name):
    """The objects that a run directory does not store."""
    settings = CASES[name][2]
    return {key: value for key, value in settings.items() if key == "encoder" or _is_bonus(value)}


def _is_bonus(value):
    return isinstance(value, outrider.Bonus)


def compute_q_values(name, directory, policy_name):
    """A saved policy's Q-values over three steps, which depend on recurrent state and rewards."""
    policy = outrider.load(directory, policy=policy_name, **get_user_code(name))
    space, values = outrider.make_env(CASES[name][0]).observation_space, []
    spec = policy.actor.spec
    mask = np.ones(spec.num_actions, np.int8) if spec.has_mask else None
    policy.reset()
    for index in range(3):
        observation = _make_observation(space, index)
        values.append(policy.q_values(observation, 0.5).tolist())
        policy.act(observation, 0.5, action_mask=mask)
    return values


def _make_observation(space, index):
    """Independent of Gymnasium's sampling, which a later version may change."""
    if isinstance(space, spaces.Dict):
        return {key: _make_observation(inner, index) for key, inner in space.items()}
    if isinstance(space, spaces.Discrete):
        return index
    return ((np.arange(np.prod(space.shape)) + index) % 2).reshape(space.shape).astype(space.dtype)


def write_case(name, directory):
    if name == "comparison":
        outrider.compare(**COMPARISON_ARGUMENTS, seeds=1, episodes=2, out=directory, jobs=1)
        return
    env, agent, settings = CASES[name]
    settings = SHARED_SETTINGS | settings
    run = outrider.train(env, agent, steps=STEP_COUNT, out=directory, **settings)
    values = {policy: compute_q_values(name, directory, policy) for policy in run.agent.policies}
    directory.with_suffix(".json").write_text(json.dumps(values) + "\n")


if __name__ == "__main__":
    for case_name in sys.argv[2:] or [*CASES, "comparison"]:
        write_case(case_name, Path(sys.argv[1], case_name))
        print(case_name, flush=True)
