import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from support.inspection import make_spec

from outrider.networks.preprocessing import PreprocessingConfig, Preprocessor

BINARY_SPACE = spaces.Discrete(2)


def preprocess(
    space, observations, *, rewards=0.0, mode="raw", standardize_fixed_pixels=False, **settings
):
    """A preprocessed sequence, after the statistics have been updated with it."""
    spec, config = make_spec(space, BINARY_SPACE), PreprocessingConfig(rewards=mode, **settings)
    preprocessor = Preprocessor(spec, config, standardize_fixed_pixels)
    steps = spec.make_time_step(len(observations))
    steps = steps._replace(observation=(observations,), reward=steps.reward + rewards)
    steps = steps._replace(first=np.arange(len(observations)) == 0)
    return jax.jit(lambda x: preprocessor(preprocessor.update(preprocessor.init(), x, True), x))(
        steps
    )


def test_pixels_are_standardized_for_bonus_and_optionally_for_q_network():
    images = np.full((2, 36, 36), 51, np.uint8)
    images[0, 3, 4] = 153
    space = spaces.Box(0, 255, (36, 36), np.uint8)
    (scaled,), (fixed,), *_ = preprocess(space, images, standardize_fixed_pixels=True).observation
    assert_allclose(scaled[..., 0], images / 255, rtol=1e-6)
    expected = np.zeros((2, 36, 36))
    expected[:, 3, 4] = 0.8, -0.8  # each is one mean deviation away, and the scale is 1.25 of those
    assert_allclose(fixed[..., 0], expected, atol=1e-6)
    (scaled,) = preprocess(space, images, standardize_pixels=True).observation.scaled
    assert_allclose(scaled[..., 0], expected, atol=1e-6)


def test_stacked_frames_equal_individually_standardized_frames():
    space = spaces.Box(0, 255, (36, 36, 3), np.uint8)
    images = np.random.default_rng(0).integers(256, size=(4, *space.shape), dtype=np.uint8)
    (single_frames,) = preprocess(space, images, standardize_pixels=True).observation.scaled
    (stacks,) = preprocess(space, images, standardize_pixels=True, frames=3).observation.scaled
    assert_allclose(stacks[-1], np.concatenate(single_frames[1:], -1), atol=1e-6)
    assert single_frames.std() > 0.5


def test_pixels_are_divided_by_255_in_either_channel_layout():
    image = np.zeros((1, 40, 50, 3), np.uint8)
    image[0, 4, 9] = 255, 51, 0
    for inputs in (image, image.transpose(0, 3, 1, 2)):
        (scaled,) = preprocess(
            spaces.Box(0, 255, inputs.shape[1:], np.uint8), inputs
        ).observation.scaled
        assert_allclose(scaled, image / 255, rtol=1e-6)
        assert scaled.max() == 1


def test_grid_codes_are_standardized_and_not_divided_by_255():
    codes = np.random.default_rng(0).integers(6, size=(20, 7, 7, 3)).astype(np.uint8)
    (scaled,) = preprocess(spaces.Box(0, 255, (7, 7, 3), np.uint8), codes).observation.scaled
    assert np.std(scaled) == pytest.approx(1, abs=0.15)


def test_categories_are_offset_by_start():
    steps = preprocess(spaces.Discrete(3, start=-1), np.int32([-1, 0, 1]))
    assert steps.observation.scaled[0].tolist() == [[0], [1], [2]]


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("raw", [-8, 0.5, 2]), ("clip", [-1, 0.5, 1]), ("scale", [-1, 0.0625, 0.25])],
)
def test_rewards_setting_selects_normalization(mode, expected):
    steps = preprocess(
        BINARY_SPACE, np.int32([0, 0, 0]), rewards=np.float32([-8, 0.5, 2]), mode=mode
    )
    assert steps.reward.tolist() == expected


@pytest.mark.parametrize(("dtype", "scale"), [(np.uint8, 1), (np.float32, 1 / 255)])
def test_centered_pixels_and_levels_share_the_range_of_the_whole_image(dtype, scale):
    spec = make_spec(spaces.Box(0, 255, (36, 36), dtype), BINARY_SPACE)
    config = PreprocessingConfig(frames=2, standardize_pixels=True)
    preprocessor = Preprocessor(spec, config, has_levels=True, centers_pixels=True)
    images = np.full((2, 36, 36), 100.0)
    images[:, 0, :2] = [20, 90], [180, 110]  # the largest deviation is 80, so the unit is 10
    steps = spec.make_time_step(2)._replace(
        observation=((images * scale).astype(dtype),), first=np.array([True, False])
    )
    state = jax.jit(preprocessor.update)(preprocessor.init(), steps, True)
    observation = jax.jit(preprocessor)(state, steps).observation
    expected = [[10, 5], [2, 1], [0, 0]]  # the change, and the newest frame clipped to 5
    assert_allclose(observation.scaled[0][0, 0, :3], expected, atol=1e-4)
    assert observation.levels[0][0, 0, :3, 0].tolist() == [8, 1, 0]
