"""The learning curves of the Atari reproductions beside published scores, and a GIF of a game."""

import contextlib
import itertools
from pathlib import Path

from gymnasium.wrappers import RecordEpisodeStatistics
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullLocator

from outrider.api.loading import load
from outrider.api.reopening import reopen_env
from outrider.errors import OutriderError, warn_user
from outrider.inference.video import play_episode, record_gif
from outrider.reporting import plotting
from outrider.reporting.figures import draw_evaluations
from outrider.reporting.plotting import RenderedFigure
from outrider.results.comparison import Comparison
from outrider.storage.atomic_io import write_atomically
from outrider.training.run_directory import RunRecord

ATARI_STUDIES = ("atari", "atari-held-out", "atari-ablation")
GIF_FILE, GIF_GAME = "montezuma.gif", "MontezumaRevenge"
_GIF_EPISODES, _MAX_GIF_STEPS, _STEPS_AFTER_LAST_REWARD = 5, 3_000, 30

# By game and method: the score at each step count, with sticky actions.
_PUBLISHED_SCORES: dict[str, dict[str, dict[float, float]]] = {
    "MontezumaRevenge": {
        "BBF": {1e5: 0, 1e6: 0},
        "DreamerV3": {1e6: 204, 2.5e6: 1_148, 1e7: 1_812},
        "Rainbow": {2.5e6: 0, 1e7: 500},
    },
    "Venture": {
        "BBF": {1e5: 3, 1e6: 0},
        "DreamerV3": {1e6: 0, 2.5e6: 0, 1e7: 0},
        "Rainbow": {2.5e6: 20, 1e7: 1_342},
    },
    "PrivateEye": {
        "BBF": {1e5: 40, 1e6: 39},
        "DreamerV3": {1e6: 723, 2.5e6: 3_915, 1e7: 10_964},
        "Rainbow": {2.5e6: 111, 1e7: 3_139},
    },
    "Freeway": {
        "BBF": {1e5: 25.8, 1e6: 26.3},
        "DreamerV3": {1e6: 6.7, 2.5e6: 18.6, 1e7: 33},
        "Rainbow": {2.5e6: 32.2, 1e7: 33.2},
    },
    "Pong": {
        "BBF": {1e5: 10.7, 5e5: 13.4, 1e6: 16.5},
        "DreamerV3": {5e5: -7.2, 1e6: 9.8},
        "Rainbow": {5e5: -20.6},
    },
    "Breakout": {
        "BBF": {1e5: 281, 5e5: 368, 1e6: 427},
        "DreamerV3": {5e5: 12.7, 1e6: 24.1},
        "Rainbow": {5e5: 4.5},
    },
}
_MARKERS = {"BBF": "s", "DreamerV3": "D", "Rainbow": "^"}
_CAPTION = (
    "A line for each seed, of its evaluations during training. The grey marks are from the score "
    "files on GitHub of BBF (google-research/google-research), DreamerV3 (danijar/dreamerv3) and "
    "Rainbow (google/dopamine)."
)


@plotting.use_plot_style()
def plot_atari_figures(comparison: Comparison, directory: Path) -> dict[str, RenderedFigure]:
    """Also saves a GIF of the best game of Montezuma's Revenge."""
    games = dict.fromkeys(condition.env for condition in comparison.study.conditions)
    figure = Figure((max(3 * len(games), 6), 3.2))
    for axes, game in zip(figure.subplots(1, len(games), squeeze=False).flat, games, strict=True):
        axes.set(title=game, xscale="log", xlabel="steps", ylabel="score of the greedy policy")
        axes.xaxis.set(major_formatter=EngFormatter(sep=""), minor_locator=NullLocator())
        axes.grid(axis="y")
        draw_evaluations(axes, comparison, game)
        _draw_published_scores(axes, game)
    styles = {name: plotting.get_line_style(i) for i, name in enumerate(comparison.study.agents)}
    plotting.add_legend(figure, styles, loc="outside lower left", ncols=2)
    # Inside a panel, a legend's markers would look like scores.
    lines = {x.get_label(): x for axes in figure.axes for x in axes.lines}
    if handles := [lines[method] for method in _MARKERS if method in lines]:
        figure.legend(handles=handles, loc="outside lower right", ncols=len(handles))
    try:
        _write_best_game_gif(comparison, directory)
    except OutriderError as error:  # the rest of the report needs no policy or environment
        warn_user(f"{GIF_FILE} was not written: {error}")
    return {"atari.png": plotting.render_figure(figure, _CAPTION)}


def _draw_published_scores(axes: Axes, game: str) -> None:
    for method, scores in _PUBLISHED_SCORES.get(game, {}).items():
        steps, values = zip(*scores.items(), strict=True)
        style = f"{_MARKERS[method]}:"
        axes.plot(steps, values, style, color="#666666", linewidth=0.8, markersize=4, label=method)


def _write_best_game_gif(comparison: Comparison, directory: Path) -> None:
    candidates = [
        (run.mean_return, condition.get_run_directory(directory, run.seed))
        for condition in comparison.study.get_conditions(GIF_GAME)
        for run in comparison.get_ended_runs(condition)
        if run.status == "finished" and run.mean_return
    ]
    if not candidates:
        return
    _, run_directory = max(candidates)
    policy = load(run_directory)
    factory, _ = reopen_env(RunRecord.read(run_directory), None, None)
    with contextlib.closing(RecordEpisodeStatistics(factory.make(render=True))) as env:

        def score_game(seed: int) -> tuple[float, int, int]:
            observations = itertools.islice(play_episode(policy, env, seed), _MAX_GIF_STEPS)
            scores = [env.episode_returns for _ in observations]
            return max(scores), -scores.index(max(scores)), seed

        _, negative_length, seed = max(map(score_game, range(_GIF_EPISODES)))
        gif = record_gif(policy, env, seed, _STEPS_AFTER_LAST_REWARD - negative_length)
    write_atomically(directory / GIF_FILE, gif)
