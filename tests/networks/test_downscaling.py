import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from support.inspection import make_plan, make_spec

import outrider
from outrider.networks.downscaling import downscale_spec, downscale_step


def make_image_spec(shape, dtype=np.uint8):
    return make_spec(spaces.Box(0, 255, shape, dtype), spaces.Discrete(2))


@pytest.mark.parametrize(
    ("shape", "dtype", "expected"),
    [
        ((84, 84), np.uint8, ((42, 42), "float16")),
        ((480, 640, 3), np.uint8, ((36, 48, 3), "float16")),
        ((2, 3, 210, 160), np.float32, ((2, 3, 48, 37), "float32")),
        ((72, 2_000), np.uint8, ((36, 1_000), "float16")),
        ((36, 2_000), np.uint8, ((36, 2_000), "uint8")),
        ((42, 42, 3), np.uint8, ((42, 42, 3), "uint8")),
        ((30, 500, 3), np.uint8, ((30, 500, 3), "uint8")),
    ],
)
def test_spec_keeps_aspect_ratio_and_channels(shape, dtype, expected):
    (part,) = downscale_spec(make_image_spec(shape, dtype), 42).parts
    assert (part.shape, part.dtype) == expected


def test_single_pixel_of_lowest_contrast_keeps_its_channel_and_position():
    spec = make_image_spec((3, 84, 84))
    step = spec.make_time_step()
    step.observation[0][1, 20, 41] = 1
    (image,) = downscale_step(downscale_spec(spec, 42), step).observation
    # At a factor of 2, the triangle filter's weights are 1/8, 3/8, 3/8 and 1/8.
    expected = np.zeros((3, 42, 42))
    expected[1, 9:11, 20:22] = np.outer([1, 3], [3, 1]) / 64
    assert_allclose(image, expected)


class ColorAndDetailEnv(gymnasium.Env):
    """The rewarded action depends on a square's hue, and on the parity of one pixel's column."""

    action_space = spaces.Discrete(4)

    def __init__(self, height=96, width=128):
        self.observation_space = spaces.Box(0, 255, (height, width, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.answer = int(self.np_random.integers(4))
        self.image = np.full(self.observation_space.shape, 60, np.uint8)
        # Both colors have a luminance of 75.
        self.image[10:30, 10:30] = (251, 0, 0) if self.answer // 2 else (0, 128, 0)
        self.image[60, 80 + self.answer % 2] = 255
        return self.image, {}

    def step(self, action):
        return self.image, float(action == self.answer), True, False, {}


def test_downscaled_policy_distinguishes_color_and_one_pixel(tmp_path):
    settings = {"learning_starts": 200, "epsilon_steps": 1_000, "replay_size": 4_000}
    settings |= {"hidden": 32, "lstm": 4, "sequence": 4, "learn_every": 4, "eval_every": 0}
    outrider.train(ColorAndDetailEnv, steps=2_000, out=tmp_path, **settings)
    policy, env = outrider.load(tmp_path), ColorAndDetailEnv()
    for seed in range(20):
        assert policy.act(env.reset(seed=seed)[0], episode_start=True) == env.answer


@pytest.mark.parametrize(
    ("agent", "side", "expected"),
    [("ranger", 480, (42, 188_964)), ("ddqn", 480, (84, 47_241)), ("ddqn", 96, (0, 72_337))],
)
def test_default_image_size_sets_replay_size(agent, side, expected):
    agent = make_plan(lambda: ColorAndDetailEnv(side, side), agent).config.agent
    assert (agent.image_size, agent.replay_size) == expected


def test_custom_encoder_receives_the_original_image():
    def make_encoder(spec, key):
        assert spec.parts[0].shape == (96, 128, 3)
        return lambda image: image[95, 127]

    assert make_plan(ColorAndDetailEnv, "ranger", encoder=make_encoder).config.agent.image_size == 0


def test_pooling_keeps_the_convolutions_of_ranger():
    agent = make_plan(ColorAndDetailEnv, "ranger", pooling="only").config.agent
    assert agent.convolutions == "light"
