"""The random coin room of Agent57 (Badia et al. 2020)."""

from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from outrider.config import setting
from outrider.envs.builtin.base import BuiltinEnv, render_cells

_MOVES = ((0, 1), (1, 0), (0, -1), (-1, 0))  # as (x, y): north, east, south, west
_MAX_STEPS = 200
_SOLVED_FRACTION = 0.95


@dataclass(frozen=True, kw_only=True)
class RandomCoin(BuiltinEnv):
    """An empty room with one coin. The state is (x, y) from the bottom left, of agent and coin."""

    size: int = setting(15, "rows and columns", minimum=2, maximum=_MAX_STEPS // 2)
    observation: Literal["coordinates", "image"] = setting(
        "coordinates", "the observation's encoding"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_attributes(
            observation_space=spaces.Box(0, 1, (self.size, self.size, 2), np.bool_)  # type: ignore[arg-type]
            if self.observation == "image"
            else spaces.Box(0, self.size - 1, (4,), np.float32),
            action_space=spaces.Discrete(len(_MOVES)),
            max_steps=_MAX_STEPS,
            solved_return=_SOLVED_FRACTION * self.reward_scale,
        )

    def reset(self, key: Array) -> tuple[Array, Array]:
        area = self.size**2
        agent, coin_offset = jax.random.randint(key, (2,), jnp.array([0, 1]), area)
        cells = jnp.stack([agent, (agent + coin_offset) % area])
        positions = jnp.stack([cells % self.size, cells // self.size], axis=1)
        return positions, self._make_observation(positions)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array, Array]:
        agent, coin = state
        agent = jnp.clip(agent + jnp.array(_MOVES)[action], 0, self.size - 1)
        positions, has_coin = jnp.stack([agent, coin]), (agent == coin).all()
        return positions, self._make_observation(positions), has_coin * self.reward_scale, has_coin

    def render(self, state: Array) -> np.ndarray:
        colors = np.full((self.size, self.size), "floor", object)
        (x, y), (coin_x, coin_y) = state
        colors[coin_y, coin_x], colors[y, x] = "best", "agent"
        return render_cells(colors[::-1])

    def _make_observation(self, positions: Array) -> Array:
        if self.observation == "coordinates":
            return positions.ravel().astype(jnp.float32)
        rows, columns = np.indices((self.size, self.size))[..., None]
        return jnp.logical_and(positions[:, 0] == columns, positions[:, 1] == self.size - 1 - rows)
