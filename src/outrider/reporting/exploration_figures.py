"""The part of a run's report that shows how exploration goes."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from outrider.diagnostics.exploration import Exploration
from outrider.diagnostics.fields import LEVEL_COUNT, find_field
from outrider.errors import UsageError
from outrider.reporting import plotting
from outrider.results.curves import Curve
from outrider.results.tables import Table, format_number

_EPISODE_STEP = "step in episode"
_CURVE_POINTS, _MAX_BINS = 200, 64


def tabulate_fields(exploration: Exploration) -> Table:
    """The fields that add the most observations are first."""
    pairs = zip(exploration.compute_novelty_shares(), exploration.fields, strict=True)
    rows = [["field", "kind", "minimum", "maximum", "distinct values", "share of novelty"]]
    for share, (field, kind, minimum, maximum, count) in sorted(pairs, key=lambda x: -x[0]):
        count_text = f"{count:,}" + f" of {field.category_count:,}" * bool(field.category_count)
        rows.append(
            [field.name, kind, *map(format_number, (minimum, maximum)), count_text, f"{share:.0%}"]
        )
    return rows


def describe_exploration(exploration: Exploration) -> str:
    step_count = exploration.steps[-1] - exploration.steps[0]
    extent = "all" if exploration.is_complete else "the replay buffer's last"
    return (
        f"{len(exploration.discovery_steps):,} distinct observations in {extent} {step_count:,} "
        f"steps. Integers are compared exactly, and other values in {LEVEL_COUNT} levels. A "
        "field's share of novelty is the fraction of them that would merge without it."
    )


@plotting.use_plot_style()
def plot_exploration(
    exploration: Exploration, field_names: Sequence[str] | None
) -> plotting.RenderedFigure:
    figure = Figure((10, 3.8))
    curve_axes, visit_axes = figure.subplots(1, 2)
    series = {"all fields": exploration.discovery_steps}
    if exploration.nuisance_fields:
        series["without clocks and noise"] = exploration.state_discovery_steps
    steps = np.linspace(exploration.steps[0], exploration.steps[-1], _CURVE_POINTS)
    styles = {label: plotting.get_line_style(index) for index, label in enumerate(series)}
    curves = []
    for label, discovery_steps in series.items():
        counts = np.searchsorted(discovery_steps, steps, "right")
        curves.append((Curve(steps, counts, counts, counts), styles[label]))
    plotting.draw_curves(curve_axes, "Distinct observations", curves, log_scale=len(curves) > 1)
    if len(curves) > 1:
        plotting.add_legend(curve_axes, styles, loc="lower right")
    _draw_visits(figure, visit_axes, exploration, field_names)
    caption = (
        "A flat curve means that exploration finds nothing new. In the heat map, white is never "
        "visited, and a field of several values is their mean. --fields A B chooses its axes."
    )
    return plotting.render_figure(figure, caption)


def _draw_visits(
    figure: Figure, axes: Axes, exploration: Exploration, field_names: Sequence[str] | None
) -> None:
    names = [*(x.field.name for x in exploration.fields), _EPISODE_STEP]
    columns = [*exploration.values.T, exploration.episode_steps]
    if field_names is None:
        fields = exploration.fields
        varying = [index for index, x in enumerate(fields) if x.kind != "constant"]
        ranked = sorted(
            varying, key=lambda i: (fields[i].kind != "state", -fields[i].distinct_count)
        )
        indices = sorted([*ranked, len(fields), 0][:2])
    elif len(field_names) == 2:
        indices = [find_field(name, names) for name in field_names]
    else:
        raise UsageError(f"fields must name two of {', '.join(names)}, not {list(field_names)}.")
    x, y = (columns[index].astype(float) for index in indices)
    counts, x_edges, y_edges = np.histogram2d(x, y, [_compute_edges(x), _compute_edges(y)])
    norm = LogNorm(1, max(counts.max(), 10))
    mesh = axes.pcolormesh(x_edges, y_edges, np.ma.masked_equal(counts.T, 0), norm=norm)
    figure.colorbar(mesh, ax=axes, label="visits", format=plotting.NUMBER_FORMATTER)
    axes.set(title="Visits", xlabel=names[indices[0]], ylabel=names[indices[1]])


def _compute_edges(values: np.ndarray) -> np.ndarray:
    """One bin around each of a few equally spaced values, or else `_MAX_BINS`."""
    distinct = np.unique(values)
    if len(distinct) == 1:
        return np.asarray(distinct + np.array([-0.5, 0.5]) * max(1, abs(distinct[0])))
    span = distinct[-1] - distinct[0]
    width = span / min(round(span / np.diff(distinct).min()), _MAX_BINS)
    return np.asarray(distinct[0] + width * (np.arange(round(span / width) + 2) - 0.5))
