"""Deep Sea, by the rules of bsuite (Osband et al. 2020)."""

import dataclasses
from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from outrider.config import setting
from outrider.envs.builtin.base import BuiltinEnv, render_cells

_TOTAL_MOVE_COST = 0.01


@dataclass(frozen=True, kw_only=True)
class DeepSea(BuiltinEnv):
    """The agent descends a row each step. Only moving right each time, at a cost, has reward 1.

    The observation is the index of the agent's cell, or size² after the last step: the index of
    the 1 in bsuite's one-hot grid.
    """

    size: int = setting(10, "rows and columns", minimum=2, maximum=200)
    mapping_seed: int = setting(42, "seeds which action moves right in each cell", minimum=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_attributes(
            observation_space=spaces.Discrete(self.size**2 + 1),
            action_space=spaces.Discrete(2),
            max_steps=self.size,
            solved_return=(1 - _TOTAL_MOVE_COST) * self.reward_scale,
        )

    def reset(self, key: Array) -> tuple[Array, Array]:
        return jnp.int32(0), jnp.int32(0)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array, Array]:
        size = self.size
        right_actions = np.random.RandomState(self.mapping_seed).binomial(1, 0.5, size * size)
        moves_right = action == jnp.asarray(right_actions, jnp.int32)[state]
        row, column = state // size, state % size
        reward = moves_right * ((column == size - 1) - _TOTAL_MOVE_COST / size)
        offset = jnp.where(moves_right, self._sample_stride(key), -1)
        column = jnp.clip(column + offset, 0, size - 1)
        cell = jnp.minimum((row + 1) * size + column, size * size)
        return cell, cell, reward * self.reward_scale, row == size - 1

    def render(self, state: Array) -> np.ndarray:
        colors = np.where(np.tri(self.size, dtype=bool), "floor", "wall").astype(object)
        colors[-1, -1] = "best"
        if state < colors.size:
            colors.flat[int(state)] = "agent"
        return render_cells(colors)

    def _sample_stride(self, key: Array) -> Array:
        """The number of columns that a move to the right advances."""
        return jnp.ones((), jnp.int32)


@dataclass(frozen=True, kw_only=True)
class StochasticDeepSea(DeepSea):
    """One move to the right in `size` fails, and both ends of the last row add noise to rewards."""

    noise: float = setting(1.0, "the noise's standard deviation", minimum=0, maximum=1e6)

    def __post_init__(self) -> None:
        super().__post_init__()
        diagonal_probs = (1 - 1 / self.size) ** np.arange(self.size)
        optimal_return = float(diagonal_probs[-1] - _TOTAL_MOVE_COST * diagonal_probs.mean())
        # A policy that ever chooses left has an expected return of at most 0, far below half.
        self._set_attributes(solved_return=optimal_return / 2 * self.reward_scale)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array, Array]:
        move_key, noise_key = jax.random.split(key)
        cell, observation, reward, terminated = super().step(state, action, move_key)
        is_bottom_corner = (state == self.size**2 - self.size) | (state == self.size**2 - 1)
        noise_std = is_bottom_corner * self.noise * self.reward_scale
        return cell, observation, reward + noise_std * jax.random.normal(noise_key), terminated

    def for_evaluation(self) -> Self:
        return dataclasses.replace(self, noise=0)

    def _sample_stride(self, key: Array) -> Array:
        return jax.random.bernoulli(key, 1 - 1 / self.size).astype(jnp.int32)
