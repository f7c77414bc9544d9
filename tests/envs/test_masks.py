from dataclasses import dataclass

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from support.cue_env import CueEnv, assert_learns_cues, train_on_cues
from support.vector_envs import open_vector_env

import outrider
from outrider import EnvironmentFaultError, UsageError
from outrider.envs.spaces import SpaceConfig
from outrider.inference.video import play_episode


class StrictEnv(CueEnv):
    def get_mask(self):
        return np.arange(3) != (self.cue + 1) % 3

    def get_reward(self, action):
        assert self.get_mask()[action], f"invalid action {action}"
        return super().get_reward(action)


class MethodMaskEnv(StrictEnv):
    def action_masks(self):
        assert self.step_count < 4, "sb3-contrib never reads the mask after termination"
        return self.get_mask().tolist()


class ObservationMaskEnv(StrictEnv):
    observation_space = spaces.Dict(
        observations=CueEnv.observation_space, action_mask=spaces.Box(0, 1, (3,))
    )

    def get_observation(self):
        return {"observations": super().get_observation(), "action_mask": self.get_mask() * 1.0}


def test_method_mask_applies_through_wrappers(tmp_path):
    run = train_on_cues(lambda: gymnasium.wrappers.TimeLimit(MethodMaskEnv(), 9), out=tmp_path)
    assert_learns_cues(run)
    policy = outrider.load(tmp_path)
    assert policy.act([1, 0, 0], action_mask=[0, 0, 1]) == 2
    values = policy.q_values([1, 0, 0], action_mask=[0, 1, 1])
    assert np.isneginf(values).tolist() == [True, False, False]
    with pytest.raises(UsageError, match=r"pass action_mask=env.action_masks\(\)"):
        policy.act([1, 0, 0])


def test_observation_mask_applies_without_an_argument():
    run = train_on_cues(ObservationMaskEnv)
    assert_learns_cues(run)
    observation = {"observations": [1, 0, 0], "action_mask": [0, 0, 1]}
    assert run.policy.act(observation) == run.policy.q_values(observation).argmax() == 2
    assert len(list(play_episode(run.policy, ObservationMaskEnv(), seed=0))) == 5


def read_first_mask(space, mask, source="info", **options):
    class Env(CueEnv):
        action_space = space

        def get_info(self):
            return {"action_mask": mask} if source == "info" else {}

    if source == "method":
        Env.action_masks = lambda self: mask
    with open_vector_env(Env, space_config=SpaceConfig(**options)) as envs:
        flags = envs.reset([0])[0].mask
    return None if flags is None else np.flatnonzero(flags).tolist()


TWO_BY_TWO = spaces.MultiDiscrete([2, 2])


@pytest.mark.parametrize(
    ("space", "mask", "options", "expected"),
    [
        (spaces.MultiDiscrete([2, 3]), [0, 1, 1, 0, 1], {}, [3, 5]),
        (spaces.MultiDiscrete([2, 3]), [[0, 1], [1, 0, 1]], {}, [3, 5]),
        (spaces.MultiDiscrete([2, 3]), [0, 1, 1, 0, 1, 0], {}, [1, 2, 4]),
        (spaces.MultiDiscrete([3, 3]), [[0, 1, 0], [1, 0, 1]], {}, [3, 5]),
        (spaces.MultiBinary(3), [0, 1, 1, 1, 1, 0], {}, [4, 6]),
        (TWO_BY_TWO, ([0, 1], [1, 0]), {}, [2]),
        (TWO_BY_TWO, [0, 1, 1, 0], {"source": "method"}, [2]),
        (TWO_BY_TWO, [0, 1, 1, 0], {"mask_layout": "components"}, [2]),
        (TWO_BY_TWO, [0, 1, 1, 0], {"mask_layout": "combinations"}, [1, 2]),
        (TWO_BY_TWO, [0, 1, 1, 0], {"mask_source": "none"}, None),
    ],
)
def test_mask_layout_is_decoded(space, mask, options, expected):
    assert read_first_mask(space, mask, **options) == expected


def test_ambiguous_or_invalid_mask_is_rejected():
    with pytest.raises(UsageError, match=r"ambiguous.*mask_layout=components"):
        read_first_mask(TWO_BY_TWO, np.array([0, 1, 1, 0]))
    with pytest.raises(EnvironmentFaultError, match="each of 6 actions, or 5 for their components"):
        read_first_mask(spaces.MultiDiscrete([2, 3]), [1, 1, 1])
    with pytest.raises(UsageError, match=r"there is no env.action_masks\(\)"):
        read_first_mask(TWO_BY_TWO, [1] * 4, mask_source="method")


@dataclass(frozen=True)
class CompiledMaskEnv(outrider.CompiledEnv):
    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(5))
    action_space, max_steps = spaces.MultiDiscrete([2, 3]), 3

    def reset(self, key):
        return (), {"action_mask": jnp.array([0, 1, 0, 0, 1], bool)}

    def step(self, state, action, key):
        return *self.reset(key), jnp.where((action == jnp.array([1, 2])).all(), 1, jnp.nan), False


def test_compiled_environment_applies_a_concatenated_observation_mask():
    assert train_on_cues(CompiledMaskEnv(), steps=60).evaluate(2).returns == (3, 3)
