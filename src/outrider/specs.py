"""The shapes and types of an environment's observations and actions. It must not import JAX."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np

from outrider.action_spec import ActionPart, ActionSpec

if TYPE_CHECKING:
    from jax import Array

ObservationKind = Literal["vector", "category", "grid", "pixels"]
MaskSource = Literal["info", "observation", "method", "none"]
MaskLayout = Literal["combinations", "components"]
SUCCESS_KEY = "is_success"
_GOAL_KEYS = "achieved_goal", "desired_goal"


class TimeStep[ObservationT, ArrayT](NamedTuple):
    """An observation, with the reward for the transition that led to it.

    An episode's last observation has a time step of its own. The action chosen there is ignored,
    and the next time step is the `first` of a new episode.
    """

    observation: ObservationT
    reward: ArrayT
    discount: ArrayT  # 0 at termination, else 1. Truncation leaves it at 1.
    first: ArrayT
    last: ArrayT
    mask: ArrayT | None  # [..., actions], whether each is allowed; None without action masks
    # [..., info keys]: the episode's latest value of each, or NaN. It is valid only where `last`.
    info: ArrayT | None = None


type HostTimeStep = TimeStep[tuple[np.ndarray, ...], np.ndarray]
"""NumPy arrays whose leading axis is the environment."""

type ScalarTimeStep = TimeStep[tuple[np.ndarray, ...], float | bool | np.ndarray]
"""One environment's time step. A mask of True allows every action."""

type RawTimeStep = TimeStep[tuple[Array, ...], Array]
"""On the device, before preprocessing."""


@dataclass(frozen=True)
class ObservationSpec:
    """One leaf of the observation."""

    path: tuple[str | int, ...]  # keys and indices from the observation to this leaf
    kind: ObservationKind
    shape: tuple[int, ...]
    dtype: str  # as stored
    starts: tuple[int, ...] = ()  # the minimum of each categorical component
    counts: tuple[int, ...] = ()  # the number of categories in each
    height_axis: int = 0  # of an image. Width follows it, and every other axis is a channel.

    @property
    def name(self) -> str:
        return format_observation_path(self.path)

    @property
    def is_image(self) -> bool:
        return self.kind in ("grid", "pixels")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def image_shape(self) -> tuple[int, int, int]:
        height, width = self.shape[self.height_axis : self.height_axis + 2]
        return height, width, self.size // (height * width)

    def get_leaf(self, observation: Any) -> Any:
        """This leaf of a nested observation or space."""
        for key in self.path:
            observation = observation[key]
        return observation


def format_observation_path(path: tuple[str | int, ...]) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


@dataclass(frozen=True)
class EnvironmentSpec:
    """The agent's description of an environment. Bonuses and encoders receive it as `task`."""

    parts: tuple[ObservationSpec, ...]
    actions: ActionSpec
    has_mask: bool = False
    is_atari: bool = False  # observations are single frames of the Atari adapter
    mask_source: MaskSource = "info"
    mask_layout: MaskLayout = "combinations"  # of a flat mask whose length fits both
    info_keys: tuple[str, ...] = ()  # the entries of `info` that are logged

    def __str__(self) -> str:
        # A study saves this text, and compares it when it is continued.
        parts = [
            f"{part.name} of {sum(part.counts)} categories"
            if part.counts
            else f"{part.name} {part.dtype}{part.shape}"
            for part in self.parts
        ]
        return f"{', '.join(parts)} and {self.actions.describe(self.has_mask)}"

    def has_same_spaces(self, other: EnvironmentSpec) -> bool:
        """Whether a policy for one can act in the other."""
        has_same_parts = self.parts == other.parts
        return has_same_parts and (self.actions, self.has_mask) == (other.actions, other.has_mask)

    @property
    def num_actions(self) -> int:
        return self.actions.count

    @property
    def kind(self) -> Literal["vector", "grid", "pixels"]:
        """The largest kind of observation, which selects an agent's defaults."""
        kinds = {part.kind for part in self.parts}
        return "pixels" if "pixels" in kinds else "grid" if "grid" in kinds else "vector"

    @property
    def has_pixels(self) -> bool:
        """Whether its networks read large images, and so are faster on several cores."""
        return self.kind == "pixels"

    @property
    def goal_indices(self) -> tuple[int, int] | None:
        """The indices in `parts` of `achieved_goal` and `desired_goal`, if their shapes match."""
        paths = [part.path for part in self.parts]
        indices = [paths.index((key,)) for key in _GOAL_KEYS if (key,) in paths]
        # A large image is stored downscaled, so the environment could not compute its reward.
        shapes = [self.parts[i].shape for i in indices if self.parts[i].kind != "pixels"]
        return (indices[0], indices[1]) if len(shapes) == 2 and shapes[0] == shapes[1] else None

    @property
    def observation_bytes(self) -> int:
        return sum(part.size * np.dtype(part.dtype).itemsize for part in self.parts)

    def make_time_step(self, *batch_shape: int) -> HostTimeStep:
        """An episode's first time step, with an observation of zeros and every action allowed."""
        info_shape = *batch_shape, len(self.info_keys)
        return TimeStep(
            tuple(np.zeros((*batch_shape, *part.shape), part.dtype) for part in self.parts),
            reward=np.zeros(batch_shape, np.float32),
            discount=np.ones(batch_shape, np.float32),
            first=np.ones(batch_shape, bool),
            last=np.zeros(batch_shape, bool),
            mask=np.ones((*batch_shape, self.num_actions), bool) if self.has_mask else None,
            info=np.full(info_shape, np.nan, np.float32) if self.info_keys else None,
        )

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        parts = tuple(ObservationSpec(**_restore_tuples(part)) for part in content["parts"])
        action_parts = tuple(ActionPart(**_restore_tuples(x)) for x in content["actions"]["parts"])
        actions = ActionSpec(action_parts, content["actions"]["is_factored"])
        fields: dict[str, Any] = _restore_tuples(content) | {"parts": parts, "actions": actions}
        return cls(**fields)


def _restore_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _restore_tuples(item) for name, item in value.items()}
    return tuple(map(_restore_tuples, value)) if isinstance(value, list) else value
