"""`compare` and `reproduce`: planning, running and continuing a study."""

import dataclasses
import re
import shutil
import threading

import gymnasium
import numpy as np
import pytest
from PIL import Image

import outrider
from outrider import FolderError, UsageError
from outrider.agents.registry import resolve_agent
from outrider.envs.registry import open_env
from outrider.experiments.planning import plan_trials
from outrider.experiments.reproductions import REPRODUCTIONS
from outrider.reporting.grid_run import GridRun
from outrider.storage.atomic_io import lock_directory
from outrider.training.config import RunConfig

SMALL_SETTINGS = {"hidden": (8,), "batch_size": 8, "learning_starts": 20, "replay_size": 1_000}
SMALL_SETTINGS |= {"log_every": 45, "episodes": 3}
GRID_ARGUMENTS = {
    "envs": "grid",
    "agents": "edqn",
    "steps": 180,
    "seeds": 2,
    "jobs": 1,
    **SMALL_SETTINGS,
}


@pytest.fixture(scope="module")
def reproduction(tmp_path_factory):
    stored = dataclasses.replace(
        REPRODUCTIONS["edqn-grid"], steps={"grid": 180}, agents=["edqn"], settings=SMALL_SETTINGS
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(REPRODUCTIONS, "edqn-grid", stored)
        return outrider.reproduce(
            "edqn-grid", out=tmp_path_factory.mktemp("study"), seeds=2, jobs=1
        )


@pytest.fixture
def directory(reproduction, tmp_path):
    return shutil.copytree(reproduction.folder, tmp_path / "study")


def read_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*") if path.is_file()}


def test_reproduction_plots_paper_figures(reproduction):
    assert [(run.seed, run.status) for run in reproduction.runs] == [
        (1000, "finished"),
        (1001, "finished"),
    ]
    assert "shortest route 9" in reproduction.table()
    page = (reproduction.folder / "report.html").read_text(encoding="utf-8")
    for number in (2, 3):
        with Image.open(reproduction.folder / f"figure-{number}.png") as image:
            assert np.asarray(image).std() > 10
        assert f"Figure {number}:" in page


def test_long_reproduction_prints_cost_and_accepts_smaller_budget(monkeypatch, tmp_path, capsys):
    fields = {
        "steps": {"grid": 10**7},
        "agents": ["edqn"],
        "settings": SMALL_SETTINGS,
        "steps_per_second": 1,
    }
    stored = dataclasses.replace(REPRODUCTIONS["edqn-atari"], **fields)
    monkeypatch.setitem(REPRODUCTIONS, "edqn-atari", stored)
    monkeypatch.chdir(tmp_path)
    study = outrider.reproduce("edqn-atari", steps=180, seeds=2, jobs=1, progress=True)
    assert "2 runs, 360 steps in total: about 0.1 core-hours" in capsys.readouterr().err
    assert [run.steps for run in study.runs] == [180, 180]
    assert "but with 180 steps" in study.study.description
    assert (tmp_path / "studies/edqn-atari-180/figure-5.png").is_file()


def test_each_trial_is_a_standard_run_directory(reproduction):
    result, directory = reproduction.runs[0], reproduction.folder / "runs/grid/edqn/seed-1000"
    evaluation = outrider.evaluate(directory, 3)
    assert (evaluation.mean_return, evaluation.mean_length) == (
        result.mean_return,
        result.mean_length,
    )
    grid_run = GridRun.open(directory)
    assert len(grid_run.compute_route()) - 1 == result.mean_length
    cells, is_complete = grid_run.read_visit_history()
    assert (len(cells), is_complete) == (180, True)
    env = grid_run.env
    previous_cells = np.r_[env.start_cell, np.where(env.is_exit[cells], env.start_cell, cells)[:-1]]
    is_valid_move = (env.successors[previous_cells] == cells[:, None]).any(1)
    assert (~is_valid_move).sum() <= 1  # the time limit can truncate one episode


def test_run_has_report_before_first_episode(directory):
    run = directory / "runs/grid/edqn/seed-1000"
    headings = re.findall("<h2>(.*)</h2>", outrider.report(run).read_text(encoding="utf-8"))
    assert {"Training", "Exploration", "Map", "Episode", "Other metrics"} <= set(headings)
    shutil.rmtree(run / "checkpoint")
    for name in ("metrics.csv", "result.json", "policy.safetensors"):
        (run / name).unlink()
    assert "<td>no episodes yet</td>" in outrider.report(run).read_text(encoding="utf-8")


def test_repeated_comparison_trains_nothing_and_keeps_other_seeds(directory):
    times_before = read_modification_times(directory / "runs")
    comparison = outrider.compare(**GRID_ARGUMENTS | {"seeds": [1001]}, out=directory)
    assert [run.seed for run in comparison.runs] == [1000, 1001]
    assert read_modification_times(directory / "runs") == times_before


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"steps": 200}, "steps = 180, not 200"),
        ({"steps": 200, "agents": "edqn:n_step=2"}, "steps = 180, not 200"),
        ({"batch_size": 4}, "batch_size = 8, not 4"),
        ({"log_every": 10}, "log_every = 45, not 10"),
        ({"env_kwargs": {"reward_scale": 2}}, "grid with"),
        ({"envs": "four-rooms", "agents": {"edqn": "ddqn"}}, "agent = edqn, not ddqn"),
    ],
)
def test_conflicting_settings_are_rejected(directory, overrides, message):
    times_before = read_modification_times(directory)
    with pytest.raises(FolderError, match=message):
        outrider.compare(**GRID_ARGUMENTS | overrides, out=directory)
    assert read_modification_times(directory) == times_before


def test_locked_or_unrelated_directory_is_rejected(directory):
    with lock_directory(directory), pytest.raises(FolderError, match="Another process"):
        outrider.compare(**GRID_ARGUMENTS, out=directory)
    times_before = read_modification_times(directory)
    with pytest.raises(FolderError, match="something other than a comparison"):
        outrider.compare(**GRID_ARGUMENTS, out=directory / "runs")
    with pytest.raises(FolderError, match="neither a run nor a comparison"):
        outrider.report(directory / "runs")
    assert read_modification_times(directory) == times_before


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"agents": ["edqn", "ddqnn"]}, "Did you mean 'ddqn'"),
        ({"envs": ["grid", "four-room"]}, "Did you mean 'four-rooms'"),
        ({"agents": ["edqn", "edqn:n_step=0"]}, "edqn:n_step=0 on grid: n_step must be"),
        ({"agents": ["edqn", "EDQN"]}, "Two agents"),
        ({"agents": []}, "at least one agent"),
        ({"agents": {"": "edqn"}}, "one line of text"),
        ({"seeds": 0}, "seeds must be at least 1"),
        ({"seeds": [1, 1]}, "distinct seeds"),
        ({"seed": 3}, "not seed"),
        ({"jobs": 0}, "jobs must be at least 1"),
        ({"steps": {"gird": 10}}, "Did you mean 'grid'"),
        ({"steps": {}}, "no entry for 'grid'"),
        ({"solved_return": float("nan")}, "finite"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_write(tmp_path, overrides, message):
    with pytest.raises(UsageError, match=message):
        outrider.compare(**GRID_ARGUMENTS | overrides, out=tmp_path / "study")
    assert not (tmp_path / "study").exists()


def test_unpicklable_env_is_rejected():
    lock = threading.Lock()
    with pytest.raises(UsageError, match="cannot be sent to a worker"):
        outrider.compare(
            **GRID_ARGUMENTS | {"envs": lambda: lock and gymnasium.make("CartPole-v1")}
        )


def test_agent_settings_override_shared_settings():
    agents = ["ddqn", "ddqn:n_step=3", outrider.make_agent("ddqn", n_step=4)]
    specs = plan_trials("grid", agents, [0], steps=10, n_step=2, stop_when_solved=True)
    assert {spec.condition.agent: spec.config.agent.get_settings()["n_step"] for spec in specs} == {
        "ddqn": 2,
        "ddqn:n_step=3": 3,
        "ddqn:n_step=4": 4,
    }
    assert specs[0].config.run == RunConfig(target_return=10)


@pytest.mark.parametrize("name", REPRODUCTIONS)
def test_every_reproduction_is_listed_and_has_distinct_valid_agents(name):
    agents = REPRODUCTIONS[name].agents
    agent_names = list(agents.values()) if isinstance(agents, dict) else agents
    # Defaults differ between vectors, categories and images, and a reproduction may have several.
    names = {*REPRODUCTIONS[name].steps, *REPRODUCTIONS[name].envs.values()}
    envs = ["four-rooms", *(names & {"deep-sea-14", "ALE/Pong-v5"})]
    specs = [open_env(env)[0].spec for env in envs]
    resolved_agents = [
        [resolve_agent(outrider.make_agent(agent_name), spec) for spec in specs]
        for agent_name in agent_names
    ]
    duplicates = [
        agent_name
        for i, agent_name in enumerate(agent_names)
        if resolved_agents[i] in resolved_agents[:i]
    ]
    assert not duplicates, "these settings are the defaults, so they ablate nothing"
    assert outrider.available()["reproductions"][name]


def test_diverged_run_is_not_retried(tmp_path):
    divergent_settings = {"agents": "ddqn", "seeds": 1, "learning_rate": 1e9, "layer_norm": False}
    first = outrider.compare(**GRID_ARGUMENTS | divergent_settings, out=tmp_path)
    assert [(run.status, run.steps_to_solve) for run in first.runs] == [("diverged", 180)]
    times_before = read_modification_times(tmp_path / "runs")
    second = outrider.compare(**GRID_ARGUMENTS | divergent_settings, out=tmp_path)
    assert second.failures == first.failures != []
    assert read_modification_times(tmp_path / "runs") == times_before
