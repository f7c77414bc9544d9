"""The learning curves of the MiniGrid reproductions, beside other methods' results."""

import textwrap
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullLocator

from outrider.reporting import plotting
from outrider.reporting.figures import draw_evaluations
from outrider.reporting.minigrid_gif import write_hardest_task_gif
from outrider.reporting.plotting import LineStyle, RenderedFigure
from outrider.results.comparison import Comparison
from outrider.results.success import MIN_SUCCESS_RATE, select_solved_runs, sort_by_budget


class _Baseline(NamedTuple):
    method: str
    mean_return: float
    steps: int | None  # None if the step count could not be verified
    source: str


# By task. Each is for the same task id, with the partial view.
_BASELINES = {
    "MultiRoom-N6": _Baseline(
        "DEIR", 0.5, 262_000, "our one run of the port lyonva/bad-apple; 0.57 at 393k"
    ),
    "ObstructedMaze-2Dlh": _Baseline("PPO", 0, 10_000_000, "DLR-RM/rl-baselines3-zoo"),
    "DoorKey-16x16": _Baseline(
        "E3B", 0.96, None, "RLE-Foundation/RLeXplore; the return only, read from a plot"
    ),
    "KeyCorridorS4R3": _Baseline(
        "AGAC", 0.8, 4_000_000, "yfletberliac/adversarially-guided-actor-critic, read from a plot"
    ),
    "KeyCorridorS6R3": _Baseline(
        "NGU", 0.51, 5_000_000, "szucsaaron2/puffer-explore, with PPO; within 5M steps, unreviewed"
    ),
}
_BASELINE_COLOR = "#222222"
_BUDGET_STYLE = LineStyle(color="#999999", linestyle="--")
_MAX_COLUMNS = 4


@plotting.use_plot_style()
def plot_minigrid_figures(comparison: Comparison, directory: Path) -> dict[str, RenderedFigure]:
    """Also saves a GIF of the hardest solved task."""
    budgets = {condition.env: condition.steps for condition in sort_by_budget(comparison.study)}
    baselines = [_BASELINES[env] for env in budgets if env in _BASELINES]
    panel_count = len(budgets) + 1  # the last has the legend
    column_count, row_count = min(panel_count, _MAX_COLUMNS), -(-panel_count // _MAX_COLUMNS)
    figure = Figure((2.7 * column_count, 2.75 * row_count))
    panels = figure.subplots(
        row_count, column_count, sharey=True, squeeze=False, gridspec_kw={"hspace": 0.08}
    )
    min_steps = min(10_000, min(budgets.values()) / 10)
    max_steps = max([*budgets.values(), *(baseline.steps or 0 for baseline in baselines)])
    for axes, (env, budget) in zip(panels.flat, budgets.items(), strict=False):
        axes.set(xscale="log", xlim=(min_steps, 2 * max_steps), ylim=(-0.04, 1.06), xlabel="steps")
        axes.xaxis.set(major_formatter=EngFormatter(sep=""), minor_locator=NullLocator())
        axes.grid(axis="y")
        axes.axvline(budget, linewidth=1, **_BUDGET_STYLE)
        _draw_task(axes, comparison, env)
        if env in _BASELINES:
            _draw_baseline(axes, _BASELINES[env])
    for axes in panels[:, 0]:
        axes.set_ylabel("return of the greedy policy")
    for axes in panels.flat[len(budgets) :]:
        axes.axis("off")
    _draw_legend(panels.flat[len(budgets)], comparison, baselines)
    caption = (
        "A line for each seed, which ends at its budget or at the task's target return. A seed "
        f"solves a task if its policy succeeds in {MIN_SUCCESS_RATE:.0%} of the held-out episodes."
    )
    write_hardest_task_gif(comparison, directory)
    return {"minigrid.png": plotting.render_figure(figure, caption)}


def _draw_task(axes: Axes, comparison: Comparison, env: str) -> None:
    draw_evaluations(axes, comparison, env)
    runs = [run for run in comparison.runs if run.env == env]
    is_single_agent = len(comparison.study.agents) == 1
    axes.set_title(env, weight="bold", pad=16 if is_single_agent else None)
    if is_single_agent:
        ended_count = sum(run.status != "pending" for run in runs)
        text = f"{len(select_solved_runs(runs))} of {ended_count} seeds solved"
        axes.text(0, 1.025, text, color="#555555", transform=axes.transAxes)


def _draw_baseline(axes: Axes, baseline: _Baseline) -> None:
    method, mean_return, steps, _ = baseline
    if steps is None:
        axes.axhline(mean_return, color=_BASELINE_COLOR, linewidth=1, linestyle=":")
    else:
        axes.plot(steps, mean_return, "D", color=_BASELINE_COLOR, markersize=5.5)
    max_steps = axes.get_xlim()[1]
    position = min(steps or max_steps, max_steps / 3), mean_return
    alignment = "left" if position[0] < max_steps / 20 else "center"
    axes.annotate(method, position, (0, 6), textcoords="offset points", ha=alignment)


def _draw_legend(axes: Axes, comparison: Comparison, baselines: list[_Baseline]) -> None:
    agents = comparison.study.agents
    styles = {agent: plotting.get_line_style(index) for index, agent in enumerate(agents)}
    styles["step budget"] = _BUDGET_STYLE
    plotting.add_legend(axes, styles, loc="upper left", borderaxespad=0)
    lines = [f"Solved: a success rate of {MIN_SUCCESS_RATE:.0%} or more."]
    if baselines:
        lines += ["", "◆ Other methods, with their GitHub sources:"]
        lines += [f"{baseline.method}: {baseline.source}" for baseline in baselines]
    text = "\n".join(textwrap.fill(line, 46, subsequent_indent="    ") for line in lines)
    legend = axes.get_legend()
    assert legend
    axes.annotate(text, (0, 0), (4, -2), legend, "offset points", size=7.5, va="top")
