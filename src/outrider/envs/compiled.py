"""The public base class of environments that are written in JAX."""

from abc import ABC, abstractmethod

import numpy as np
from jax import Array

from outrider.envs.spaces import GymSpace
from outrider.runtime.pytree import PyTree


class CompiledEnv(ABC):
    """One environment as pure JAX functions of a state, which may be any pytree of arrays.

    Set `observation_space`, `action_space` and `max_steps`. Outrider applies the time limit, starts
    new episodes and vectorizes the environment.
    """

    observation_space: GymSpace
    action_space: GymSpace
    max_steps: int
    solved_return: float | None = None  # the mean return at which the task counts as solved

    @abstractmethod
    def reset(self, key: Array) -> tuple[PyTree, PyTree]:
        """Return (state, observation)."""

    @abstractmethod
    def step(self, state: PyTree, action: Array, key: Array) -> tuple[PyTree, PyTree, Array, Array]:
        """Return (state, observation, reward, terminated)."""

    def is_truncated(self, state: PyTree) -> Array | bool:
        """Whether the episode ends here without terminating, before `max_steps`."""
        return False

    def action_mask(self, state: PyTree) -> Array | None:
        """One flag for each action, if some are not allowed."""
        return None

    def coverage(self, state: PyTree) -> Array | None:
        """The fraction of states that this episode has visited, if evaluations should report it."""
        return None

    def get_info(self, state: PyTree) -> dict[str, Array]:
        """Scalars that describe an episode which ends in `state`, such as `is_success`."""
        return {}

    def for_evaluation(self) -> CompiledEnv:
        """The variant that evaluations use, such as one without zero-mean reward noise.

        It must have the same spaces, and give every policy the same expected return.
        """
        return self

    def render(self, state: PyTree) -> np.ndarray | None:
        """A uint8 image [height, width, 3]. This method is not compiled, so it may use NumPy."""
        return None
