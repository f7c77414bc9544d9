"""Figures 2 to 5 of "Exploration by Uncertainty in Reward Space", from a study's runs."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from outrider.reporting import grid_plots, plotting
from outrider.reporting.figures import describe_route, draw_metric, get_agent_styles
from outrider.reporting.grid_run import GridRun
from outrider.reporting.plotting import RenderedFigure
from outrider.results.comparison import Comparison
from outrider.results.curves import compute_curve
from outrider.results.study import Condition

_HEATMAP_NINTHS = (3, 5, 7, 9)  # of the step budget: the paper's 3k, 5k, 7k and 9k steps


@plotting.use_plot_style()
def plot_edqn_grid_figures(comparison: Comparison, directory: Path) -> dict[str, RenderedFigure]:
    """A figure without any finished run is omitted."""
    figures = {
        "figure-2.png": _plot_env(2, comparison, directory, "grid"),
        "figure-3.png": _plot_heatmaps(3, comparison, directory, "grid"),
        "figure-4.png": _plot_env(4, comparison, directory, "four-rooms"),
    }
    return {name: figure for name, figure in figures.items() if figure}


@plotting.use_plot_style()
def plot_edqn_game_figures(comparison: Comparison, directory: Path) -> dict[str, RenderedFigure]:
    """The paper does not state which policy its curves score, so both are plotted."""
    games = comparison.study.envs
    figure = Figure((max(2.75 * len(games), 7), 5.6))
    columns = figure.subplots(2, len(games), squeeze=False).T
    for (train_axes, eval_axes), game in zip(columns, games, strict=True):
        draw_metric(train_axes, game, comparison, game, "train_return")
        draw_metric(eval_axes, "", comparison, game, "eval_return")
    for axes, label in zip(columns[0], ("while training", "of the greedy policy"), strict=True):
        axes.set_ylabel(f"Score {label}")
    styles = get_agent_styles(comparison, games[0])
    plotting.add_legend(figure, styles, loc="outside lower center", ncols=5)
    caption = (
        "Figure 5: raw scores of full games. Interquartile means over seeds, with 95% intervals."
    )
    return {"figure-5.png": plotting.render_figure(figure, caption)}


def _open_finished_runs(
    comparison: Comparison, directory: Path, condition: Condition
) -> dict[int, GridRun]:
    seeds = [run.seed for run in comparison.get_ended_runs(condition) if run.status == "finished"]
    runs = {seed: GridRun.open(condition.get_run_directory(directory, seed)) for seed in seeds}
    return {seed: run for seed, run in runs.items() if run}


def _plot_env(
    figure_number: int, comparison: Comparison, directory: Path, env: str
) -> RenderedFigure | None:
    conditions = comparison.study.get_conditions(env)
    if not conditions or not (runs := _open_finished_runs(comparison, directory, conditions[0])):
        return None
    seed, run = min(runs.items())  # the first seed, not the best
    route = run.compute_route()
    figure = Figure((11, 6.8))
    map_axes, eval_axes, train_axes, *loss_panels = figure.subplots(2, 3).flat
    map_title = f"(a) Route of {conditions[0].agent}, seed {seed}"
    grid_plots.draw_map(map_axes, map_title, run.env, route)
    draw_metric(eval_axes, "(b) Return of the greedy policy", comparison, env, "eval_return")
    draw_metric(train_axes, "(c) Return while training", comparison, env, "train_return")
    _draw_losses(loss_panels, comparison, env)
    styles = get_agent_styles(comparison, env)
    plotting.add_legend(figure, styles, loc="outside lower center", ncols=4)
    caption = (
        f"Figure {figure_number}: {env}. (a) {describe_route(run, route)} (b) to (f) Interquartile "
        "means over seeds, with 95% bootstrap intervals. Losses are in units of the largest "
        "observed reward, except those marked raw, which are in the environment's units."
    )
    return plotting.render_figure(figure, caption)


def _draw_losses(panels: list[Axes], comparison: Comparison, env: str) -> None:
    """Raw losses have a separate panel, since their units differ."""
    conditions, styles = comparison.study.get_conditions(env), get_agent_styles(comparison, env)
    explorer_losses = {c.agent: compute_curve(comparison, c, "explorer_loss") for c in conditions}
    raw = [c for c in conditions if c.run_settings["rewards"] == "raw"]
    scaled = [c for c in conditions if c not in raw]
    groups = {
        "(d) Loss of the baselines": [c for c in scaled if not explorer_losses[c.agent]],
        "(e) Losses of eDQN, modified": [c for c in scaled if explorer_losses[c.agent]],
        "(f) Losses of eDQN as published (raw)": raw,
    }
    for axes, (title, group) in zip(panels, groups.items(), strict=True):
        solid = [(compute_curve(comparison, c, "loss"), styles[c.agent]) for c in group]
        dashed = [(explorer_losses[c.agent], styles[c.agent] | {"linestyle": "--"}) for c in group]
        curves = solid + dashed
        plotting.draw_curves(axes, title, curves, log_scale=True, placeholder="no updates yet")
        if any(curve for curve, _ in dashed):
            plotting.add_legend(axes, {"task": solid[0][1], "explorer": dashed[0][1]})
    if scaled_panels := [axes for axes in panels[:2] if axes.get_yscale() == "log"]:
        limits = [limit for axes in scaled_panels for limit in axes.get_ylim()]
        for axes in scaled_panels:
            axes.set_ylim(min(limits), max(limits))


def _plot_heatmaps(
    figure_number: int, comparison: Comparison, directory: Path, env: str
) -> RenderedFigure | None:
    rows, grid_env, step_counts = {}, None, []
    for condition in comparison.study.get_conditions(env):
        step_counts = [condition.steps * ninths // 9 for ninths in _HEATMAP_NINTHS]
        seed_counts = []
        for run in _open_finished_runs(comparison, directory, condition).values():
            if (history := run.read_visit_history()) and history.is_complete:
                seed_counts.append([run.count_visits(history.cells[:n]) for n in step_counts])
                grid_env = run.env
        if seed_counts:
            label = f"{condition.agent}\n{len(seed_counts)} of {len(condition.seeds)} seeds"
            rows[label] = np.mean(seed_counts, axis=0)
    if grid_env is None:
        return None
    figure = Figure((10, 0.3 + 2.1 * len(rows)))
    panels = figure.subplots(len(rows), len(step_counts), squeeze=False)
    max_count = max(heatmaps.max() for heatmaps in rows.values())
    for row, (label, heatmaps) in zip(panels, rows.items(), strict=True):
        row[0].set_ylabel(label)
        for axes, counts in zip(row, heatmaps, strict=True):
            image = grid_plots.draw_visit_counts(axes, grid_env, counts, max_count)
    for axes, step_count in zip(panels[0], step_counts, strict=True):
        axes.set_title(f"{step_count:,} steps", loc="center")
    grid_plots.add_colorbar(figure, image, panels, "visits so far, mean over seeds (white: none)")
    caption = (
        f"Figure {figure_number}: each agent's visit counts on {env}, from the start of training. "
        "A run that failed or diverged has no replay to count from."
    )
    return plotting.render_figure(figure, caption)
