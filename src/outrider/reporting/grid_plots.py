"""Plots of a map: its cells, a route, and visit counts."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from outrider.envs.builtin.base import PALETTE
from outrider.envs.builtin.grid_world import GridWorld
from outrider.envs.builtin.map_file import START, WALL
from outrider.reporting.plotting import NUMBER_FORMATTER, hide_ticks

_MAX_ANNOTATED_SIDE = 25


def draw_map(axes: Axes, title: str, env: GridWorld, route: np.ndarray | None = None) -> None:
    height, width = env.cells.shape
    color_names = env.get_cell_colors()
    axes.imshow(np.array([[PALETTE[name] for name in row] for row in color_names], np.uint8))
    axes.set_title(title)
    hide_ticks(axes)
    if route is not None:
        color = np.divide(PALETTE["agent"], 255)
        axes.plot(route % width, route // width, color=color, marker="o", markersize=3)
    if max(height, width) > _MAX_ANNOTATED_SIDE:
        return
    axes.hlines(np.arange(height + 1) - 0.5, -0.5, width - 0.5, "#d0d0cc", lw=0.4, zorder=1)
    axes.vlines(np.arange(width + 1) - 0.5, -0.5, height - 0.5, "#d0d0cc", lw=0.4, zorder=1)
    for cell in [env.start_cell, *np.flatnonzero(env.is_exit)]:
        label = START if cell == env.start_cell else f"{env.rewards[cell]:g}"
        background = np.divide(PALETTE[color_names.flat[cell]], 255)
        box = {"boxstyle": "square,pad=0.1", "lw": 0, "color": background}
        axes.text(cell % width, cell // width, label, ha="center", va="center", size=7.5, bbox=box)


def draw_visit_counts(
    axes: Axes, env: GridWorld, counts: np.ndarray, max_count: float
) -> AxesImage:
    """Walls are dark, and unvisited cells are white."""
    hide_ticks(axes, show_frame=True)
    walls = np.where((env.cells == WALL)[..., None], PALETTE["wall"], 255)
    axes.imshow(walls.astype(np.uint8))
    masked_counts = np.ma.masked_equal(counts, 0)
    return axes.imshow(masked_counts, cmap="YlOrRd", norm=LogNorm(1, max(max_count, 10)))


def add_colorbar(figure: Figure, image: AxesImage, axes: Axes | np.ndarray, label: str) -> None:
    figure.colorbar(
        image, ax=axes, label=label, format=NUMBER_FORMATTER, shrink=0.8, aspect=30
    ).minorticks_off()
