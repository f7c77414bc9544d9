"""A MiniGrid task with distractors that defeat exact observation counts."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from outrider.envs.registry import make_env
from outrider.envs.spaces import GymEnv

_NOISE_STD = 0.1


class NoiseAndClock(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Adds Gaussian noise to the image, and the elapsed fraction of the time limit as `clock`."""

    def __init__(self, env: GymEnv) -> None:
        super().__init__(env)
        space = env.observation_space
        assert isinstance(space, spaces.Dict)
        image_space = spaces.Box(-np.inf, np.inf, space["image"].shape)
        self.observation_space = spaces.Dict(
            image=image_space, direction=space["direction"], clock=spaces.Box(0, 1, (1,))
        )

    def observation(self, observation: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        image = observation["image"]
        elapsed = self.get_wrapper_attr("step_count") / self.get_wrapper_attr("max_steps")
        return {
            "image": self.np_random.normal(image, _NOISE_STD).astype(np.float32),
            "direction": observation["direction"],
            "clock": np.array([elapsed], np.float32),
        }


def make_noisy_multiroom() -> GymEnv:
    return NoiseAndClock(make_env("MiniGrid-MultiRoom-N6-v0"))
