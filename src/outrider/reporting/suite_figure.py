"""The figure of the exploration suite: each run's steps to solve, including unsolved runs."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from outrider.reporting import plotting
from outrider.reporting.plotting import RenderedFigure
from outrider.results.comparison import Comparison

_MAX_COLUMNS = 5


@plotting.use_plot_style()
def plot_suite_figures(comparison: Comparison, directory: Path) -> dict[str, RenderedFigure]:
    study = comparison.study
    row_count = -(-len(study.envs) // _MAX_COLUMNS)
    column_count = min(len(study.envs), _MAX_COLUMNS)
    figure = Figure((11, row_count * (0.8 + 0.2 * len(study.agents))))
    panels = figure.subplots(row_count, column_count, sharey=True, squeeze=False)
    for axes in panels.flat[len(study.envs) :]:
        axes.axis("off")
    for axes, env in zip(panels.flat, study.envs, strict=False):
        budget = study.get_conditions(env)[0].steps
        for condition in study.get_conditions(env):
            index, runs = study.agents.index(condition.agent), comparison.get_ended_runs(condition)
            color = plotting.get_line_style(index)["color"]
            steps = [run.steps_to_solve for run in runs if run.solved]
            axes.plot(steps, [index] * len(steps), "o", color=color, alpha=0.6, markersize=5)
            if unsolved_count := len(runs) - len(steps):
                axes.plot(budget, index, "x", color=color)
                axes.text(1.25 * budget, index, str(unsolved_count), color=color, va="center")
        axes.axvline(budget, color="#bbbbbb", linewidth=0.8, zorder=0)
        axes.set(title=env, xscale="log", xlim=(min(800, budget / 10), 2 * budget))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_yticks(range(len(study.agents)), study.agents)
        axes.set_ylim(len(study.agents) - 0.4, -0.6)
    caption = "Steps to solve, with a dot for each seed. A cross counts the seeds that did not."
    figure.supxlabel(caption, size=9)
    return {"steps-to-solve.png": plotting.render_figure(figure, caption)}
