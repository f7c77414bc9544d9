"""The figures in every study report and run report."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from outrider.loggers.base import MetricsRow, get_latest_metrics
from outrider.reporting import grid_plots, plotting
from outrider.reporting.grid_run import GridRun
from outrider.reporting.plotting import LineStyle, RenderedFigure
from outrider.results.comparison import Comparison
from outrider.results.curves import Curve, compute_curve

_STYLE_INDICES = {"greedy": 0, "task": 0, "explorer": 1, "training": 2}
_RETURN_TITLES = {
    "eval_return": "Return of the greedy policy",
    "train_return": "Return while training",
}
_COVERAGE_TITLES = {
    "eval_coverage": "Coverage of the greedy policy",
    "eval_length": "Episode length of the greedy policy",
}
# A title, and the label of each metric.
_RUN_PANELS = {
    "success": ("Success rate", {"eval_success_rate": "greedy", "train_success_rate": "training"}),
    "coverage": ("Coverage", {"eval_coverage": "greedy"}),
    "return": (
        "Return",
        {"eval_return": "greedy", "explorer_return": "explorer", "train_return": "training"},
    ),
    "length": ("Episode length", {"eval_length": "greedy", "train_length": "training"}),
    "loss": ("Loss", {"loss": "task", "explorer_loss": "explorer"}),
    "value": ("Mean value", {"value": "task", "explorer_value": "explorer"}),
}
_SUCCESS_TITLES = {
    "eval_success_rate": "Success rate of the greedy policy",
    "train_success_rate": "Success rate while training",
}
_OTHER_METRIC_COLUMNS = 4


def get_agent_styles(comparison: Comparison, env: str) -> dict[str, LineStyle]:
    """An agent has the same color in each figure of a study."""
    agents, conditions = comparison.study.agents, comparison.study.get_conditions(env)
    return {c.agent: plotting.get_line_style(agents.index(c.agent)) for c in conditions}


def draw_metric(axes: Axes, title: str, comparison: Comparison, env: str, metric: str) -> None:
    conditions, styles = comparison.study.get_conditions(env), get_agent_styles(comparison, env)
    curves = [(compute_curve(comparison, c, metric), styles[c.agent]) for c in conditions]
    threshold = conditions[0].solved_return if metric.endswith("_return") else None
    plotting.draw_curves(axes, title, curves, threshold=threshold)


def draw_evaluations(axes: Axes, comparison: Comparison, env: str) -> None:
    """One line for each run."""
    styles = get_agent_styles(comparison, env)
    for run in comparison.runs:
        if run.env == env and (rows := [row for row in run.metrics if "eval_return" in row]):
            steps, returns = ([row[name] for row in rows] for name in ("steps", "eval_return"))
            style = styles[run.agent]
            # Interpolation between sparse evaluations would overstate the early returns.
            axes.step(steps, returns, where="post", linewidth=1.1, alpha=0.7, **style)
            axes.plot(steps[-1], returns[-1], "o", markersize=3.5, color=style["color"])


@plotting.use_plot_style()
def plot_learning_curves(comparison: Comparison, env: str) -> RenderedFigure:
    styles = get_agent_styles(comparison, env)
    figure = Figure((10, 3.3 + 0.25 * -(-len(styles) // 4)))
    titles = _RETURN_TITLES
    if comparison.has_coverage(env):
        rows = [row for run in comparison.runs if run.env == env for row in run.metrics]
        has_reward = any(row.get(metric) for row in rows for metric in _RETURN_TITLES)
        titles = _COVERAGE_TITLES | (titles if has_reward else {})
    titles = (_SUCCESS_TITLES if comparison.has_success(env) else {}) | titles
    figure.set_figheight(figure.get_figheight() * len(titles) / 2)
    panels = figure.subplots(len(titles) // 2, 2).flat
    for axes, (metric, title) in zip(panels, titles.items(), strict=True):
        draw_metric(axes, title, comparison, env, metric)
    plotting.add_legend(figure, styles, loc="outside lower center", ncols=4)
    caption = (
        "Interquartile means over seeds, with 95% bootstrap intervals. "
        + ("A dotted line marks the return that counts as solved. " * ("eval_return" in titles))
        + "A run that stopped early keeps its last value."
    )
    return plotting.render_figure(figure, caption)


@plotting.use_plot_style()
def plot_run_metrics(metrics: list[MetricsRow], threshold: float | None) -> RenderedFigure:
    def draw_panel(name: str, title: str, **labels_by_metric: str) -> None:
        axes, curves, styles = panels[name], [], {}
        for metric, label in labels_by_metric.items():
            if curve := _make_run_curve(metrics, metric):
                styles[label] = plotting.get_line_style(_STYLE_INDICES[label])
                curves.append((curve, styles[label]))
        plotting.draw_curves(
            axes,
            title,
            curves,
            threshold=threshold if name == "return" else None,
            log_scale=name == "loss",
            placeholder="no updates yet" if name in ("loss", "value") else "no episodes yet",
        )
        if styles:
            plotting.add_legend(axes, styles, loc="lower right", bbox_to_anchor=(1, 0.98), ncols=3)

    logged_names = {name for row in metrics for name in row}
    optional = [x for x in ("success", "coverage") if logged_names & _RUN_PANELS[x][1].keys()]
    layout = [(optional * 2)[:2]] * bool(optional) + [["return", "length"], ["loss", "value"]]
    figure = Figure((10, 3 * len(layout)))
    panels = figure.subplot_mosaic(layout)  # type: ignore[arg-type]
    for name in panels:
        title, labels_by_metric = _RUN_PANELS[name]
        draw_panel(name, title, **labels_by_metric)
    caption = "Returns are raw. Losses and values are in the units that the agent learns in."
    return plotting.render_figure(figure, caption)


@plotting.use_plot_style()
def plot_other_metrics(metrics: list[MetricsRow]) -> RenderedFigure | None:
    """One panel for each logged metric that `plot_run_metrics` omits."""
    omitted = {"steps", *(name for _, labels in _RUN_PANELS.values() for name in labels)}
    if not (names := [name for name in get_latest_metrics(metrics) if name not in omitted]):
        return None
    row_count = -(-len(names) // _OTHER_METRIC_COLUMNS)
    figure = Figure((10, 1.9 * row_count))
    for index, name in enumerate(names):
        axes = figure.add_subplot(row_count, _OTHER_METRIC_COLUMNS, index + 1)
        curve = _make_run_curve(metrics, name), plotting.get_line_style(0)
        plotting.draw_curves(axes, textwrap.fill(name, 26), [curve])
    return plotting.render_figure(figure, f"The other logged metrics: {', '.join(names)}.")


def _make_run_curve(metrics: list[MetricsRow], name: str) -> Curve | None:
    if not (points := [(row["steps"], row[name]) for row in metrics if name in row]):
        return None
    steps, values = np.array(points).T
    return Curve(steps, values, values, values)


def describe_route(run: GridRun, route: np.ndarray | None) -> str:
    if route is None:
        return "No route is drawn: the run has no saved policy that loads without your code."
    env, last_cell = run.env, route[-1]
    if not env.is_exit[last_cell]:
        return "The greedy policy reaches no exit."
    text = f"The route takes {len(route) - 1} steps to an exit worth {env.rewards[last_cell]:g}"
    if env.solved_return is None:
        return f"{text}."
    return f"{text}; the shortest to the best exit takes {env.shortest_route}."


@plotting.use_plot_style()
def plot_grid_run(run: GridRun) -> RenderedFigure:
    figure = Figure((10, 4.2))
    route_axes, visit_axes = figure.subplots(1, 2)
    route = run.compute_route()
    grid_plots.draw_map(route_axes, "The map and the learned route", run.env, route)
    if (history := run.read_visit_history()) is None:
        plotting.draw_placeholder(visit_axes, "no replay to count visits from")
    else:
        counts = run.count_visits(history.cells)
        extent = "all" if history.is_complete else "the last"
        visit_axes.set_title(f"Visits in {extent} {len(history.cells):,} steps")
        image = grid_plots.draw_visit_counts(visit_axes, run.env, counts, counts.max())
        grid_plots.add_colorbar(figure, image, visit_axes, "visits (white: none)")
    return plotting.render_figure(figure, describe_route(run, route))
