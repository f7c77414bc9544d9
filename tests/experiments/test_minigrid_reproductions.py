"""The MiniGrid reproductions. Small Deep Seas replace the tasks, under the tasks' labels."""

import dataclasses
import shutil

import gymnasium
import minigrid  # noqa: F401 (registers the ids)
import numpy as np
import pytest
from PIL import Image
from support.runs import AGENT_SETTINGS

import outrider
from outrider.cli.main import main
from outrider.experiments.minigrid_reproductions import MINIGRID_REPRODUCTIONS
from outrider.experiments.reproductions import REPRODUCTIONS
from outrider.reporting import atari_figures, plotting
from outrider.reporting.minigrid_gif import list_solved_runs
from outrider.results.comparison import Comparison
from outrider.results.success import MINIGRID_STUDIES
from outrider.results.trial_result import TrialResult, get_result_path

EASY_TASK, HARD_TASK = "MultiRoom-N6", "KeyCorridorS4R3"
SMALL_REPRODUCTION = dataclasses.replace(
    REPRODUCTIONS["minigrid"],
    steps={EASY_TASK: 600, HARD_TASK: 700},
    envs={EASY_TASK: "deep-sea-3", HARD_TASK: "deep-sea-20"},
    agents=["ddqn"],
    settings=AGENT_SETTINGS | {"eval_every": {EASY_TASK: 200, HARD_TASK: 350}, "episodes": 4},
    max_seeds={(HARD_TASK, "ddqn"): 1},
)


@pytest.fixture(scope="module")
def saved_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(REPRODUCTIONS, "minigrid", SMALL_REPRODUCTION)
        first_part = outrider.reproduce("minigrid", envs=HARD_TASK, seeds=2, jobs=1, out=directory)
        assert [(run.env, run.seed) for run in first_part.runs] == [(HARD_TASK, 1000)]
        assert not (directory / "minigrid.gif").exists()
        options = ["--envs", EASY_TASK, "--seeds", "2", "--jobs", "1", "--out", str(directory)]
        assert main(["reproduce", "minigrid", *options]) == 0
    return directory


@pytest.fixture
def directory(saved_directory, tmp_path):
    return shutil.copytree(saved_directory, tmp_path / "study")


def get_run_directory(directory, task, seed=1000):
    return directory / f"runs/{task}/ddqn/seed-{seed}"


def set_success_rate(run_directory, rate):
    result = TrialResult.read(run_directory)
    dataclasses.replace(result, positive_return_fraction=rate).write(run_directory)


def read_table_rows(directory):
    return [" ".join(x.split()) for x in (directory / "success.txt").read_text().splitlines()[1:3]]


def test_study_built_in_parts_has_table_figure_and_gif(directory):
    assert read_table_rows(directory) == [
        f"{EASY_TASK} ddqn 600 2/2 100% at 600 100% at 600",
        f"{HARD_TASK} ddqn 700 0/1 0% at 700 -",
    ]
    with Image.open(directory / "minigrid.png") as figure:
        assert np.asarray(figure).std() > 10
    with Image.open(directory / "minigrid.gif") as gif:
        assert gif.n_frames > 1


def test_figure_has_each_seed_budget_and_baseline_of_an_unfinished_study(directory, monkeypatch):
    get_result_path(get_run_directory(directory, EASY_TASK, 1001)).unlink()
    shutil.rmtree(get_run_directory(directory, HARD_TASK))
    figures, render_figure = [], plotting.render_figure

    def capture_figure(figure, caption):
        figures.append(figure)
        return render_figure(figure, caption)

    monkeypatch.setattr(plotting, "render_figure", capture_figure)
    outrider.report(directory)
    assert read_table_rows(directory) == [
        f"{EASY_TASK} ddqn 600 1/1 100% at 600 pending",
        f"{HARD_TASK} ddqn 700 0/0 pending -",
    ]
    easy_steps, hard_steps = (
        [list(line.get_xdata()) for line in axes.lines] for axes in figures[-1].axes[:2]
    )
    assert easy_steps.count([200, 400, 600]) == 2
    assert hard_steps == [[700, 700], [4_000_000]]
    assert "AGAC: yfletberliac" in figures[-1].axes[2].texts[0].get_text()


def test_gif_prefers_the_largest_budget_but_needs_a_successful_episode(directory):
    easy_run, hard_run = (get_run_directory(directory, task) for task in (EASY_TASK, HARD_TASK))
    set_success_rate(hard_run, 0.9)
    assert list_solved_runs(Comparison.read(directory), directory) == [hard_run, easy_run]
    set_success_rate(easy_run, 0.89)  # which leaves 1 of 2 seeds
    assert list_solved_runs(Comparison.read(directory), directory) == [hard_run]
    (directory / "minigrid.gif").unlink()
    outrider.report(directory)
    assert not (directory / "minigrid.gif").exists()


def test_report_warns_of_a_missing_policy(directory):
    (get_run_directory(directory, EASY_TASK) / "policy.safetensors").unlink()
    with pytest.warns(UserWarning, match="minigrid.gif does not show"):
        outrider.report(directory)


@pytest.mark.parametrize(
    ("envs", "message"), [(["MultiRoom"], "Did you mean 'MultiRoom-N6'"), ([], "at least one")]
)
def test_invalid_envs_are_rejected(envs, message, tmp_path):
    with pytest.raises(outrider.UsageError, match=message):
        outrider.reproduce("minigrid", envs=envs, out=tmp_path)


def test_definitions_name_registered_tasks_and_existing_conditions():
    assert tuple(MINIGRID_REPRODUCTIONS) == MINIGRID_STUDIES
    for stored in MINIGRID_REPRODUCTIONS.values():
        assert all(callable(env) or env in gymnasium.registry for env in stored.envs.values())
        assert all(env in stored.steps and name in stored.agents for env, name in stored.max_seeds)


def test_atari_figure_has_published_scores_and_gif_of_best_game(directory, monkeypatch):
    monkeypatch.setattr(atari_figures, "GIF_GAME", EASY_TASK)
    monkeypatch.setitem(atari_figures._PUBLISHED_SCORES, EASY_TASK, {"BBF": {1e5: 3, 1e6: 4}})
    monkeypatch.setattr(plotting, "render_figure", lambda figure, _: figure)
    (figure,) = atari_figures.plot_atari_figures(Comparison.read(directory), directory).values()
    (axes,) = (axes for axes in figure.axes if axes.get_title("left") == EASY_TASK)
    steps = [list(line.get_xdata()) for line in axes.lines]
    assert (steps.count([200, 400, 600]), steps[-1]) == (2, [1e5, 1e6])
    with Image.open(directory / "montezuma.gif") as gif:
        assert gif.n_frames > 1
