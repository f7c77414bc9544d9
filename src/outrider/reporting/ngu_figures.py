"""The figures of the reproductions of Never Give Up and Agent57."""

from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from outrider.api.loading import watch
from outrider.reporting import plotting
from outrider.reporting.figures import plot_learning_curves
from outrider.reporting.plotting import RenderedFigure
from outrider.results.comparison import Comparison
from outrider.results.labels import format_directory_name


def plot_learning_figures(comparison: Comparison, directory: Path) -> dict[str, RenderedFigure]:
    return {"learning.png": plot_learning_curves(comparison, comparison.study.envs[0])}


@plotting.use_plot_style()
def plot_maze_figures(comparison: Comparison, directory: Path) -> dict[str, RenderedFigure]:
    """Also saves a GIF of each agent, from its first seed and not its best."""
    last_frames = {}
    for condition in comparison.study.conditions:
        runs = comparison.get_ended_runs(condition)
        if seeds := [run.seed for run in runs if run.status == "finished"]:
            gif_path = directory / f"{format_directory_name(condition.agent)}.gif"
            watch(condition.get_run_directory(directory, seeds[0]), gif_path)
            with Image.open(gif_path) as frames:
                frames.seek(getattr(frames, "n_frames", 1) - 1)
                last_frames[f"{condition.agent}, seed {seeds[0]}"] = frames.convert("RGB")
    if not last_frames:
        return {}
    figure = Figure((3 * len(last_frames), 3.2))
    panels = figure.subplots(1, len(last_frames), squeeze=False).flat
    for axes, (title, frame) in zip(panels, last_frames.items(), strict=True):
        axes.imshow(frame)
        axes.set_title(title)
        axes.axis("off")
    caption = "The last frame of one episode in the same maze. Visited cells are gray."
    rendered = plotting.render_figure(figure, caption)
    return plot_learning_figures(comparison, directory) | {"trails.png": rendered}


@plotting.use_plot_style()
def plot_coin_figures(comparison: Comparison, directory: Path) -> dict[str, RenderedFigure]:
    figure = Figure((10, 3.4))
    panels = dict(zip(("mean_return", "mean_length"), figure.subplots(1, 2), strict=True))
    conditions = [c for c in comparison.study.conditions if "bonus_weight" in c.run_settings]
    names = dict.fromkeys(c.run_settings["agent"] for c in conditions)
    styles = {name: plotting.get_line_style(index) for index, name in enumerate(names)}
    betas = sorted({c.run_settings["bonus_weight"] for c in conditions})
    for metric, axes in panels.items():
        for name, style in styles.items():
            means = []
            for condition in (c for c in conditions if c.run_settings["agent"] == name):
                beta = condition.run_settings["bonus_weight"]
                runs = comparison.get_ended_runs(condition)
                if values := [getattr(run, metric) for run in runs if run.status == "finished"]:
                    axes.plot([beta] * len(values), values, "o", color=style["color"], alpha=0.4)
                    means.append((beta, sum(values) / len(values)))
            axes.plot(*zip(*sorted(means), strict=True), **style)
        axes.set(xscale="log", xlabel="β", ylim=(0, None))
        axes.set_xticks(betas, [f"{beta:g}" for beta in betas])
        axes.minorticks_off()
    panels["mean_return"].set_title("Fraction of coins that the exploiting policy collects")
    panels["mean_length"].set_title("Its episode length")
    plotting.add_legend(figure, styles, loc="outside lower center", ncols=4)
    return {"coin.png": plotting.render_figure(figure, "A dot for each seed, and their mean.")}
