"""The Random Disco Maze of Never Give Up (Badia et al. 2020)."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from outrider.config import setting
from outrider.envs.builtin.base import BuiltinEnv, upscale_image
from outrider.errors import UsageError

PATH_COLOR, AGENT_COLOR = (0, 0, 0), (0, 255, 0)
WALL_COLORS = ((255, 0, 0), (0, 0, 255), (255, 255, 0), (255, 0, 255), (0, 255, 255))
_COLORS = np.array([*WALL_COLORS, PATH_COLOR, AGENT_COLOR], np.uint8)
_PATH, _AGENT = len(WALL_COLORS), len(WALL_COLORS) + 1
_MAX_SIZE = 35  # larger images get strided convolutions, which blur one-pixel positions
_DOOR_BITS = 10  # enough to index the doors at _MAX_SIZE
_STEPS_PER_POSITION = 4  # twice the length of a depth-first traversal


class Maze(NamedTuple):
    """Positions are indexed row by row from the top left."""

    position: Array
    is_open: Array
    visited: Array
    shades: Array  # each position's color index, if it is a wall


@dataclass(frozen=True, kw_only=True)
class DiscoMaze(BuiltinEnv):
    """A new maze in each episode, whose walls change color at each step. Hitting one terminates.

    Cells lie at odd rows and columns. Between two adjacent cells is a door, open or closed.
    """

    size: int = setting(11, "rows and columns, walls included", minimum=5, maximum=_MAX_SIZE)
    time_limit: int | None = setting(None, "by default, 4 steps for each open position", minimum=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size % 2 == 0:
            raise UsageError(f"size must be odd, such as {self.size + 1}, not {self.size}.")
        self._set_attributes(
            observation_space=spaces.Box(0, 255, (self.size, self.size, 3), np.uint8),
            action_space=spaces.Discrete(4),
            max_steps=self.time_limit or _STEPS_PER_POSITION * self.open_position_count,
        )

    @property
    def open_position_count(self) -> int:
        """The cells and the open doors, of which a spanning tree has one fewer."""
        return 2 * (self.size // 2) ** 2 - 1

    def reset(self, key: Array) -> tuple[Maze, Array]:
        layout_key, start_key, color_key = jax.random.split(key, 3)
        positions = np.arange(self.size**2, dtype=np.int32)
        cells = positions.reshape(self.size, self.size)[1::2, 1::2]
        open_positions = jnp.concatenate([cells.ravel(), _sample_open_doors(cells, layout_key)])
        start = open_positions[jax.random.bits(start_key) % len(open_positions)]
        is_open = jnp.zeros(len(positions), bool).at[open_positions].set(True)
        maze = Maze(start, is_open, start == positions, self._sample_wall_colors(color_key))
        return maze, self._make_observation(maze)

    def step(self, state: Maze, action: Array, key: Array) -> tuple[Maze, Array, Array, Array]:
        target = state.position + jnp.array([-self.size, 1, self.size, -1])[action]
        is_free = state.is_open[target]
        position = jnp.where(is_free, target, state.position)
        visited = state.visited | (jnp.arange(self.size**2) == position)
        maze = Maze(position, state.is_open, visited, self._sample_wall_colors(key))
        return maze, self._make_observation(maze), jnp.float32(0), ~is_free

    def coverage(self, state: Maze) -> Array:
        return state.visited.sum() / state.is_open.sum()

    def render(self, state: Maze) -> np.ndarray:
        """The observation, with the visited positions in gray."""
        image = np.array(self._make_observation(state)).reshape(-1, 3)
        image[state.visited & (image == PATH_COLOR).all(axis=1)] = 110
        return upscale_image(image.reshape(self.size, self.size, 3))

    def _sample_wall_colors(self, key: Array) -> Array:
        return (jax.random.bits(key, (self.size**2,)) % len(WALL_COLORS)).astype(jnp.uint8)

    def _make_observation(self, maze: Maze) -> Array:
        indices = jnp.where(maze.is_open, _PATH, maze.shades)
        indices = jnp.where(jnp.arange(self.size**2) == maze.position, _AGENT, indices)
        return jnp.asarray(_COLORS)[indices].reshape(self.size, self.size, 3)


def _sample_open_doors(cells: np.ndarray, key: Array) -> Array:
    """The doors of the minimum spanning tree under random weights, by Prim's algorithm."""
    first_cells = np.concatenate([cells[:, :-1].ravel(), cells[:-1].ravel()])
    second_cells = np.concatenate([cells[:, 1:].ravel(), cells[1:].ravel()])
    edges = jnp.stack([first_cells, second_cells])
    # A weight's low bits are its door's index, so weights are unique and identify their doors.
    door_indices = jnp.arange(len(first_cells), dtype=jnp.uint32)
    weights = jax.random.bits(key, door_indices.shape) << _DOOR_BITS | door_indices

    def add_edge(in_tree: Array, _: None) -> tuple[Array, Array]:
        min_weight = jnp.where(in_tree[0] != in_tree[1], weights, ~jnp.uint32(0)).min()
        cell, neighbor = edges[:, min_weight % 2**_DOOR_BITS]
        return in_tree | (edges == cell) | (edges == neighbor), (cell + neighbor) // 2

    return jax.lax.scan(add_edge, edges == cells[0, 0], length=cells.size - 1)[1]
