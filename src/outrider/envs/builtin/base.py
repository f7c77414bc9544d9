"""The base class and the rendering of the built-in environments."""

from dataclasses import dataclass

import numpy as np

from outrider.config import Config, setting
from outrider.envs.compiled import CompiledEnv

PALETTE = {
    "floor": (245, 245, 240),
    "wall": (45, 50, 60),
    "start": (240, 205, 90),
    "best": (60, 190, 110),
    "reward": (165, 215, 180),
    "penalty": (225, 105, 95),
    "noise": (200, 170, 225),
    "agent": (40, 100, 215),
}
_IMAGE_SIDE = 320


@dataclass(frozen=True, kw_only=True)
class BuiltinEnv(Config, CompiledEnv):
    """A built-in environment. Instances with equal settings share their compiled functions."""

    reward_scale: float = setting(1.0, "multiplies every reward", minimum=1e-6, maximum=1e6)

    def _set_attributes(self, **attributes: object) -> None:
        """Assign derived attributes, although the dataclass is frozen."""
        for name, value in attributes.items():
            object.__setattr__(self, name, value)


def render_cells(colors: np.ndarray) -> np.ndarray:
    """An image of a grid of `PALETTE` names."""
    return upscale_image(np.array([[PALETTE[name] for name in row] for row in colors], np.uint8))


def upscale_image(image: np.ndarray) -> np.ndarray:
    scale = max(1, _IMAGE_SIDE // max(image.shape[:2]))
    return image.repeat(scale, 0).repeat(scale, 1)
