"""The style of all figures, and plots of curves. It uses neither pyplot nor a GUI backend."""

import functools
import io
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator, NullFormatter
from matplotlib.typing import LineStyleType

from outrider.reporting.fonts import add_fallback_fonts
from outrider.results.curves import Curve

# The Okabe-Ito palette, which is colorblind-safe.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#333333", "#999999")
_DASH_PATTERNS: tuple[LineStyleType, ...] = ("-", "--", ":", "-.")
_RC_PARAMS: dict[Any, object] = {
    "text.parse_math": False,  # labels are user input
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.use_mathtext": False,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "figure.constrained_layout.use": True,
}
NUMBER_FORMATTER = FuncFormatter(lambda value, _: f"{value:g}")
use_plot_style = functools.partial(matplotlib.rc_context, _RC_PARAMS)  # also a decorator


class RenderedFigure(NamedTuple):
    png: bytes
    caption: str


class LineStyle(TypedDict):
    color: str
    linestyle: LineStyleType


def render_figure(figure: Figure, caption: str) -> RenderedFigure:
    add_fallback_fonts(figure)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150, bbox_inches="tight")
    return RenderedFigure(buffer.getvalue(), caption)


def get_line_style(index: int) -> LineStyle:
    cycle, color_index = divmod(index, len(_COLORS))
    return {"color": _COLORS[color_index], "linestyle": _DASH_PATTERNS[cycle % len(_DASH_PATTERNS)]}


def add_legend(parent: Axes | Figure, styles: dict[str, LineStyle], **options: Any) -> None:
    handles = [Line2D([], [], **style) for style in styles.values()]
    # The labels are set afterwards, since Matplotlib hides one that starts with an underscore.
    legend = parent.legend(handles, ["label"] * len(styles), **options)
    for text, label in zip(legend.get_texts(), styles, strict=True):
        text.set_text(textwrap.fill(label, 36, max_lines=3, placeholder="…"))


def draw_curves(
    axes: Axes,
    title: str,
    curves: Sequence[tuple[Curve | None, LineStyle]],
    *,
    threshold: float | None = None,
    log_scale: bool = False,
    placeholder: str = "no episodes yet",
) -> None:
    axes.set_title(title)
    visible = [(curve, style) for curve, style in curves if curve and len(curve.steps)]
    if not visible:
        draw_placeholder(axes, placeholder)
        return
    for index, ((steps, value, low, high), style) in enumerate(visible):
        marker = "o" if len(steps) == 1 else ""
        axes.plot(steps, value, marker=marker, zorder=3 - index / len(visible), **style)
        axes.fill_between(steps, low, high, color=style["color"], alpha=0.15, lw=0)
    if threshold is not None:
        axes.axhline(threshold, color="#777777", linewidth=0.8, linestyle=":", zorder=1)
    values = np.concatenate([curve.value for curve, _ in visible])
    if log_scale and (values > 0).any():
        # The limits are powers of 10 around the lines. Intervals may reach 0, so they are ignored.
        decades = np.log10(values[values > 0])
        axes.set_yscale("log")
        axes.set_ylim(10 ** np.floor(decades.min() - 0.1), 10 ** np.ceil(decades.max() + 0.1))
        axes.yaxis.set_major_formatter(NUMBER_FORMATTER)
        axes.yaxis.set_minor_formatter(NullFormatter())
    axes.set_xlim(left=0)
    axes.set_xlabel("steps")
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_axisbelow(True)
    axes.grid(axis="y")


def draw_placeholder(axes: Axes, text: str) -> None:
    axes.text(0.5, 0.5, text, ha="center", va="center", color="#666666", transform=axes.transAxes)
    hide_ticks(axes)


def hide_ticks(axes: Axes, show_frame: bool = False) -> None:
    axes.set(xticks=[], yticks=[])
    for spine in axes.spines.values():
        spine.set(visible=show_frame, color="#cccccc")
