"""Comparisons and actors on a real Ray cluster, with two nodes on this machine."""

import contextlib
import dataclasses
import ipaddress
import secrets
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import psutil
import pytest
from support.cluster_envs import LOCK_SETTINGS, CombinationLockEnv, ProcessIdEnv
from support.inspection import SMALL_SETTINGS, read_items_by_env
from support.runs import (
    AGENT_SETTINGS,
    RUN_OPTIONS,
    read_checkpoint_number,
    read_metric_rows,
    read_saved_step_count,
    start_command,
    wait_until,
)

import outrider
from outrider.api.assembly import load_snapshot, open_driver
from outrider.api.planning import open_new_run
from outrider.training.config import make_config

TESTS_DIRECTORY = Path(__file__).parents[1]
pytestmark = pytest.mark.xdist_group("ray")


@pytest.fixture(scope="module", autouse=True)
def auth_token():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        yield


@pytest.fixture(scope="module")
def cluster(auth_token, tmp_path_factory):
    command = [sys.executable, TESTS_DIRECTORY / "two_nodes.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, cwd=tmp_path_factory.mktemp("nodes"), **pipes) as process:

        def replace_node():
            process.stdin.write("\n")
            assert process.stdout.readline() == "replaced\n"

        address = process.stdout.readline().strip()
        yield SimpleNamespace(
            address=address, replace_node=replace_node, process=psutil.Process(process.pid)
        )


def find_processes(parent, title):
    matches = []
    for process in parent.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            matches += [process] * " ".join(process.cmdline()).startswith(title)
    return matches


def assert_exited(processes):
    assert processes
    deadline = time.monotonic() + 120
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline, process.cmdline()
                time.sleep(0.05)


@pytest.fixture(scope="module")
def orphans():
    """These must have exited after the last test. Ray's agent takes a minute to exit."""
    yield (processes := [])
    assert_exited(processes)


def test_private_cluster_uses_only_loopback_and_exits_with_killed_learner(tmp_path, orphans):
    arguments = [
        "grid",
        *RUN_OPTIONS,
        "--actors=2",
        "--steps=100000000",
        "--checkpoint-seconds=0.2",
    ]
    learner = start_command("train", *arguments, "--out", tmp_path)
    try:
        wait_until(
            lambda: (tmp_path / "metrics.csv").exists() and read_metric_rows(tmp_path), learner
        )
        first_number = read_checkpoint_number(tmp_path)
        wait_until(lambda: read_checkpoint_number(tmp_path) > first_number, learner)
        descendants = psutil.Process(learner.pid).children(recursive=True)
        sockets = [
            s for p in (psutil.Process(learner.pid), *descendants) for s in p.net_connections()
        ]
        commands = " ".join(argument for process in descendants for argument in process.cmdline())
    finally:
        learner.kill()
        learner.wait()
    hosts = {ipaddress.ip_address(end.ip) for s in sockets for end in (s.laddr, s.raddr) if end}
    assert hosts and all((getattr(h, "ipv4_mapped", None) or h).is_loopback for h in hosts)
    assert "raylet" in commands and "dashboard.py" not in commands

    first_row, total_steps = read_metric_rows(tmp_path)[0], read_saved_step_count(tmp_path) + 300
    previous_children = set(psutil.Process().children(recursive=True))
    run = outrider.resume(tmp_path, steps=total_steps)
    assert (run.steps, run.metrics[-1]["updates"]) == (total_steps, total_steps - 20)
    assert read_metric_rows(tmp_path)[0] == first_row
    assert not {
        p for p in set(psutil.Process().children()) - previous_children if "ray" in p.name()
    }
    orphans += descendants


def get_untimed_runs(study):
    def clear_seconds(run):
        rows = [row | {"seconds": 0} for row in run.metrics]
        return dataclasses.replace(run, seconds=0, metrics=rows)

    return [clear_seconds(run) for run in study.runs]


def test_comparison_that_loses_a_node_matches_local_results(cluster, tmp_path, monkeypatch):
    def replace_busy_node():
        title = "ray::_run_in_temporary_directory"
        while len(find_processes(cluster.process, title)) < 2 and not has_finished.is_set():
            time.sleep(0.02)
        busy_workers.extend(find_processes(cluster.process, title))
        cluster.replace_node()

    monkeypatch.chdir(tmp_path)  # not the nodes' working directory, so they cannot read the map
    Path("custom.toml").write_text('exits = { G = 1 }\nlayout = "S...G"\nmax_steps = 9')
    settings = AGENT_SETTINGS | {"seeds": 3, "steps": 600, "log_every": 100}
    busy_workers, has_finished = [], threading.Event()
    (thread := threading.Thread(target=replace_busy_node)).start()
    try:
        remote_study = outrider.compare(
            "custom.toml", "ddqn", out="remote", ray=cluster.address, **settings
        )
    finally:
        has_finished.set()
        thread.join()
    assert len(busy_workers) == 2 and not remote_study.failures
    assert get_untimed_runs(remote_study) == get_untimed_runs(
        outrider.compare("custom.toml", "ddqn", jobs=1, **settings)
    )
    assert outrider.evaluate("remote/runs/custom/ddqn/seed-1002").mean_return == 1


@pytest.fixture
def upload_support_package(monkeypatch):
    """Packages in the working directory, such as `support`, are uploaded to the cluster."""
    monkeypatch.chdir(TESTS_DIRECTORY)


@pytest.mark.learning
def test_ngu_with_remote_actors_solves_combination_lock(cluster, upload_support_package):
    """With these settings, the agent reaches the reward only with its bonus."""
    run = outrider.train(
        CombinationLockEnv(), "ngu", actors=2, ray=cluster.address, **LOCK_SETTINGS
    )
    assert run.evaluate(1).mean_return == 1
    last_row = run.metrics[-1]
    assert last_row["updates"] == (last_row["steps"] - 100) // 4
    assert 0 < last_row["policy_lag"] <= 2 * 4 * 32 / 4
    assert last_row["bonus"] > 0


def test_killed_actor_is_replaced_and_no_episode_spans_two_actors(cluster, upload_support_package):
    settings = SMALL_SETTINGS | {"actors": 2, "chunk_steps": 8, "replay_size": 200_000, "n_step": 3}
    config = make_config("ddqn", 1, settings | {"ray": cluster.address})
    with open_new_run(ProcessIdEnv, None, config, None) as plan:
        state, env_state, _ = load_snapshot(plan, None)
        with contextlib.closing(open_driver(plan, state, env_state)) as driver:

            def advance_until(insert_counts):
                while (np.array(driver.state.replay.insert_count) < insert_counts).any():
                    driver.advance(int(driver.state.step_count) + 5)

            advance_until(20)
            find_processes(cluster.process, "ray::_Actor")[0].kill()
            with pytest.warns(UserWarning, match="was lost at step .*, and is replaced"):
                advance_until(np.array(driver.state.replay.insert_count) + 40)
            state = jax.tree.map(np.array, driver.state)
            actors = find_processes(cluster.process, "ray::_Actor")
    assert_exited(actors)
    assert state.update_count == state.step_count - 20
    pid_counts = []
    for items in read_items_by_env(plan.compiled_step.step.replay_buffer, state):
        pids, episode_steps = items.step.observation[0].T
        is_boundary = pids[1:] != pids[:-1]
        assert (items.step.last[:-1] == is_boundary).all()
        assert (items.step.first[1:] == is_boundary).all()
        assert (np.diff(episode_steps)[~is_boundary] == 1).all() and (
            items.step.discount == 1
        ).all()
        pid_counts.append(len(set(pids)))
    assert sorted(pid_counts) == [1, 2]


FAULTY_MODULE_SOURCE = """
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

class Faulty(CartPoleEnv):
    step_count = 0

    def step(self, action):
        self.step_count += 1
        if self.step_count == 100:
            raise RuntimeError("simulator failure")
        return super().step(action)

gymnasium.register("Faulty-v0", "faulty:Faulty")
"""


def test_user_module_is_uploaded_to_actors_and_its_fault_is_reported(cluster, tmp_path):
    (tmp_path / "faulty.py").write_text(FAULTY_MODULE_SOURCE)
    arguments = [
        "faulty:Faulty-v0",
        *RUN_OPTIONS,
        "--actors=1",
        "--ray",
        cluster.address,
        "--out=run",
    ]
    process = start_command("train", *arguments, cwd=tmp_path)
    wait_until((tmp_path / "run/run.json").exists, process)
    (tmp_path / "faulty.py").unlink()  # otherwise the actor, on the same machine, could read it
    _, stderr = process.communicate()
    assert process.returncode == 2
    assert "failed in an actor" in stderr and "simulator failure" in stderr
    assert stderr.endswith(f"resume run --env faulty:Faulty-v0 --ray {cluster.address}\n")
    assert 60 < read_saved_step_count(tmp_path / "run") < 100


def test_cluster_without_enough_resources_is_rejected(cluster, tmp_path):
    with pytest.raises(outrider.ClusterError, match="resources for 2 of the 3"):
        outrider.train("grid", "ddqn", actors=3, ray=cluster.address, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_unreachable_cluster_is_named_and_no_directory_is_created(tmp_path, monkeypatch):
    monkeypatch.setattr("outrider.distributed.ray_cluster._HEALTH_CHECK_TIMEOUT_SECONDS", 2)
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        address = f"127.0.0.1:{unresponsive_server.getsockname()[1]}"
        with pytest.raises(outrider.ClusterError, match=f"Cannot reach a Ray cluster at {address}"):
            outrider.compare("grid", "ddqn", ray=address, out=tmp_path / "study")
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: outrider.train("grid", "ddqn", ray="auto"), "started with actors"),
        (lambda: outrider.train("grid", actors=3, num_envs=4), "multiple of actors=3"),
        (lambda: outrider.train("grid", actors=0), "actors must be at least 1"),
        (lambda: outrider.train("grid", actors=1, ray="ray://head:10001"), "HOST:PORT"),
        (lambda: outrider.train("grid", actors=1, ray="head"), "HOST:PORT"),
        (lambda: outrider.compare("grid", "ddqn", actors=2), "set ray"),
        (lambda: outrider.compare("grid", "ddqn", ray_gpus=0.5), "Name a cluster"),
        (lambda: outrider.resume("anywhere", actors=2), "settings are fixed"),
    ],
)
def test_incompatible_ray_settings_are_rejected(call, message):
    with pytest.raises(outrider.UsageError, match=message):
        call()
