"""Rendering an episode as a GIF."""

import io
import itertools
from collections.abc import Iterator

import gymnasium
import numpy as np
from PIL import Image

from outrider.envs.builtin.base import upscale_image
from outrider.envs.masks import get_mask
from outrider.envs.spaces import GymEnv
from outrider.envs.vector import make_fault_error
from outrider.errors import EnvironmentFaultError, OutriderError, UsageError, format_install_hint
from outrider.inference.policy import Policy

_MIN_FRAME_MILLISECONDS, _LAST_FRAME_MILLISECONDS = 20, 1_000


def play_episode(policy: Policy, env: GymEnv, seed: int) -> Iterator[object]:
    """One episode's observations. While each is yielded, `env` is in that state."""
    observation, info = env.reset(seed=seed)
    policy.reset()
    policy.max_episode_steps = None  # `env` may have a longer limit than training had
    reward, is_last = None, False
    yield observation
    while not is_last:
        mask = get_mask(policy.actor.spec.mask_source, observation, info, env)
        action = policy.act(observation, reward, mask)  # type: ignore[arg-type]
        observation, reward, terminated, truncated, info = env.step(action)
        is_last = terminated or truncated
        yield observation


def record_gif(policy: Policy, env: GymEnv, seed: int, max_steps: int) -> bytes:
    try:
        observations = itertools.islice(play_episode(policy, env, seed), max_steps + 1)
        first_frame, *frames = [_render_frame(env) for _ in observations]
    except gymnasium.error.DependencyNotInstalled as error:
        raise UsageError(
            f"Rendering this environment needs another package: {error}. For Gymnasium's "
            f"classic tasks, the render extra has it. {format_install_hint('render')}"
        ) from error
    except OutriderError:
        raise
    except Exception as error:
        message = f"The environment failed: {make_fault_error(error, 'it')}"
        raise EnvironmentFaultError(message) from error
    milliseconds = max(_MIN_FRAME_MILLISECONDS, 1000 // env.metadata.get("render_fps", 10))
    durations = [milliseconds] * len(frames) + [_LAST_FRAME_MILLISECONDS]
    gif = io.BytesIO()
    first_frame.save(gif, "GIF", save_all=True, append_images=frames, duration=durations, loop=0)
    return gif.getvalue()


def _render_frame(env: GymEnv) -> Image.Image:
    frame = env.render() if env.render_mode == "rgb_array" else None
    if frame is None:
        raise UsageError(
            'The environment renders no image. Create it with render_mode="rgb_array", or define '
            "render() on the CompiledEnv."
        )
    pixels = np.asarray(frame)
    if pixels.dtype.kind == "f" and pixels.max() <= 1:  # as MinAtar renders
        pixels = pixels * 255
    image = Image.fromarray(upscale_image(pixels.astype(np.uint8)))
    return image.quantize(method=Image.Quantize.FASTOCTREE)
