"""The environment that a map describes, and its noisy variants.

Their noise is irreducible, and so attracts exploration that is driven by prediction error.
"""

import dataclasses
import functools
from dataclasses import dataclass, field
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from outrider.config import setting
from outrider.envs.builtin.base import BuiltinEnv, render_cells
from outrider.envs.builtin.map_file import START, WALL, Map
from outrider.errors import UsageError

# As (row, column): north, east, south, west, then the diagonals clockwise from north-east.
_MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1), (-1, 1), (1, 1), (1, -1), (-1, -1))
_NOISY_REGION = np.s_[-3:, 3:6]  # the first room's bottom right corner, off every shortest path
_NOISE_SIZE = 8


@dataclass(frozen=True, kw_only=True)
class GridWorld(BuiltinEnv):
    """The state is the index of the agent's cell, counted row by row from the top left."""

    map: Map
    name: str = field(compare=False)  # for messages

    def __post_init__(self) -> None:
        super().__post_init__()
        height, width = self.cells.shape
        if not self._reachable_exits.any():
            raise UsageError(
                "No exit of the map can be reached from S within max_steps = "
                f"{self.map.max_steps}. "
                f"In {self.name}, add an exit to the layout, open a path to it, or raise max_steps."
            )
        max_reward = float(self.rewards[self._reachable_exits].max())
        self._set_attributes(
            observation_space=spaces.Discrete(height * width)
            if self.map.observation == "one-hot"
            else spaces.Box(0, np.array([width - 1, height - 1], np.float32), dtype=np.float32),
            action_space=spaces.Discrete(self.map.moves),
            max_steps=self.map.max_steps,
            # Reaching no exit returns 0, so a return identifies only an exit with positive reward.
            solved_return=max_reward if max_reward > 0 else None,
        )

    @functools.cached_property
    def cells(self) -> np.ndarray:
        return np.array([list(row) for row in self.map.rows])

    @property
    def start_cell(self) -> int:
        return "".join(self.map.rows).index(START)

    @functools.cached_property
    def is_exit(self) -> np.ndarray:
        return np.isin(self.cells.ravel(), list(dict(self.map.exits)))

    @functools.cached_property
    def rewards(self) -> np.ndarray:
        exits = dict(self.map.exits)
        return np.array([exits.get(c, 0) * self.reward_scale for c in self.cells.flat], np.float32)

    @functools.cached_property
    def successors(self) -> np.ndarray:
        """[cells, moves]. A move into a wall or off the map leaves the cell unchanged."""
        width = self.cells.shape[1]
        is_open = np.pad(self.cells != WALL, 1)
        cell = np.arange(self.cells.size)[:, None]
        row_offset, column_offset = np.array(_MOVES[: self.map.moves]).T
        is_allowed = is_open[cell // width + row_offset + 1, cell % width + column_offset + 1]
        neighbors = cell + row_offset * width + column_offset
        return np.where(is_allowed, neighbors, cell).astype(np.int32)

    @functools.cached_property
    def distances(self) -> np.ndarray:
        """The minimum number of steps from the start to each cell."""
        distances = np.full(self.cells.size, np.inf)
        frontier, distance = np.array([self.start_cell]), 0
        while len(frontier):
            distances[frontier] = distance
            non_exits = frontier[~self.is_exit[frontier]]  # inlined, it takes mypy a minute
            reached = np.unique(self.successors[non_exits])
            frontier, distance = reached[np.isinf(distances[reached])], distance + 1
        return distances

    @property
    def shortest_route(self) -> int:
        """The number of steps from the start to the nearest exit with the maximum reward."""
        rewards = self.rewards[self._reachable_exits]
        return int(self.distances[self._reachable_exits][rewards == rewards.max()].min())

    @property
    def _reachable_exits(self) -> np.ndarray:
        return np.asarray(self.is_exit & (self.distances <= self.map.max_steps))

    def reset(self, key: Array) -> tuple[Array, Array]:
        cell = jnp.int32(self.start_cell)
        return cell, self._make_observation(cell)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array, Array]:
        cell = jnp.asarray(self.successors)[state, action]
        reward, terminated = jnp.asarray(self.rewards)[cell], jnp.asarray(self.is_exit)[cell]
        return cell, self._make_observation(cell), reward, terminated

    def get_cell_indices(self, observations: np.ndarray) -> np.ndarray:
        """The index of the agent's cell in each observation."""
        if self.map.observation == "one-hot":
            return observations
        height, width = self.cells.shape
        x, y = np.moveaxis(observations.astype(int), -1, 0)
        return np.asarray((height - 1 - y) * width + x)

    def get_cell_colors(self) -> np.ndarray:
        """[height, width]: each cell's key in `PALETTE`."""
        rewards = self.rewards.reshape(self.cells.shape)
        is_exit = self.is_exit.reshape(self.cells.shape)
        conditions = {  # the first that holds applies
            "wall": self.cells == WALL,
            "start": self.cells == START,
            "floor": ~is_exit,
            "penalty": rewards <= 0,
            "reward": rewards < rewards.max(),
        }
        return np.select(list(conditions.values()), list(conditions), "best").astype(object)

    def render(self, state: Array) -> np.ndarray:
        colors = self.get_cell_colors()
        colors.flat[int(state)] = "agent"
        return render_cells(colors)

    def _make_observation(self, cell: Array) -> Array:
        if self.map.observation == "one-hot":
            return cell
        height, width = self.cells.shape
        return jnp.stack([cell % width, height - 1 - cell // width]).astype(jnp.float32)


@dataclass(frozen=True, kw_only=True)
class NoisyReward(GridWorld):
    """Each step that ends in one region adds zero-mean Gaussian noise to the reward."""

    noise: float = setting(1.0, "the noise's standard deviation", minimum=0, maximum=1e6)

    @functools.cached_property
    def is_noisy(self) -> np.ndarray:
        region = np.zeros(self.cells.shape, bool)
        region[_NOISY_REGION] = True
        return region

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array, Array]:
        cell, observation, reward, terminated = super().step(state, action, key)
        noise_std = jnp.asarray(self.is_noisy.ravel())[cell] * self.noise * self.reward_scale
        return cell, observation, reward + noise_std * jax.random.normal(key), terminated

    def for_evaluation(self) -> Self:
        return dataclasses.replace(self, noise=0)

    def get_cell_colors(self) -> np.ndarray:
        return np.where(self.is_noisy, "noise", super().get_cell_colors())


@dataclass(frozen=True, kw_only=True)
class NoisyTV(GridWorld):
    """An extra action does not move, and sets extra features, otherwise 0, to uniform noise."""

    def __post_init__(self) -> None:
        super().__post_init__()
        height, width = self.cells.shape
        high = np.array([width - 1, height - 1, *[1] * _NOISE_SIZE], np.float32)
        self._set_attributes(
            observation_space=spaces.Box(0, high, dtype=np.float32),
            action_space=spaces.Discrete(self.map.moves + 1),
        )

    @functools.cached_property
    def successors(self) -> np.ndarray:
        return np.column_stack([super().successors, np.arange(self.cells.size, dtype=np.int32)])

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array, Array]:
        cell, observation, reward, terminated = super().step(state, action, key)
        noise = (action == self.map.moves) * jax.random.uniform(key, (_NOISE_SIZE,))
        return cell, jnp.concatenate([observation[:-_NOISE_SIZE], noise]), reward, terminated

    def get_cell_indices(self, observations: np.ndarray) -> np.ndarray:
        return super().get_cell_indices(observations[..., :-_NOISE_SIZE])

    def _make_observation(self, cell: Array) -> Array:
        return jnp.pad(super()._make_observation(cell), (0, _NOISE_SIZE))
