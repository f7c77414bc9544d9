"""Worker processes, signals, and resource limits."""

import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from support.cue_env import train_on_cues
from support.hanging_envs import HangingEnv, SimulatorEnv
from support.runs import (
    RUN_OPTIONS,
    read_saved_step_count,
    start_command,
    train_small_run,
    wait_until,
)
from support.vector_envs import open_vector_env

import outrider
from outrider.distributed.process_pool import run_in_processes
from outrider.runtime import cache, cpu, memory, signals

TESTS_ON_PATH = {"PYTHONPATH": str(Path(__file__).parents[1])}


def terminate_child(start_method):
    """The exit status of a child process after SIGTERM, and after SIGINT."""
    statuses = []
    for number in (signal.SIGTERM, signal.SIGINT):
        if start_method == "fork":
            context = multiprocessing.get_context("fork")
            has_started = context.Event()
            child = context.Process(target=lambda e=has_started: e.set() or time.sleep(30))
            child.start()
            has_started.wait(30)
            os.kill(child.pid, number)
            child.join(10)
            statuses.append(child.exitcode)
        else:
            with subprocess.Popen(["sleep", "30"]) as child:
                child.send_signal(number)
            statuses.append(child.returncode)
    return statuses


def test_children_of_workers_keep_default_signal_handling():
    with open_vector_env(SimulatorEnv, workers=1) as envs:
        envs.reset([0])
        assert envs.step([0])[0].reward == -signal.SIGTERM
    results = run_in_processes(terminate_child, [[("exec",)]], 1, lambda: False)
    assert [result for _, result in results] == [[-signal.SIGTERM, -signal.SIGINT]]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_child_of_a_training_process_keeps_default_signal_handling(request):
    # A test run in the background starts with SIGINT ignored.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    with signals.defer_signals():
        assert terminate_child("fork") == [-signal.SIGTERM, 1]  # 1 is for KeyboardInterrupt


@pytest.mark.parametrize("workers", [0, 1])
def test_sigterm_saves_a_run_whose_environment_hangs(tmp_path, monkeypatch, workers):
    monkeypatch.setattr(signals, "_STOP_TIMEOUT_SECONDS", 0.2)
    children, pid = set(psutil.Process().children()), os.getpid()
    with pytest.raises(outrider.Interrupted, match="saved as of step 39") as error:
        train_on_cues(lambda: HangingEnv(40, pid), out=tmp_path, workers=workers)
    assert (error.value.exit_status, read_saved_step_count(tmp_path)) == (143, 39)
    new_children = set(psutil.Process().children()) - children
    assert all("resource_tracker" in " ".join(child.cmdline()) for child in new_children)


def test_hung_worker_and_its_simulator_exit_with_the_parent():
    script = """
        import os, subprocess, time
        from support.cue_env import CueEnv
        from outrider.envs.spaces import SpaceConfig, make_environment_spec
        from outrider.envs.subprocess_vector import SubprocessVectorEnv

        class Env(CueEnv):
            def reset(self, **_):
                print(os.getpid(), subprocess.Popen(["sleep", "60"]).pid, flush=True)
                time.sleep(60)

        spaces = Env.observation_space, Env.action_space
        spec = make_environment_spec(*spaces, SpaceConfig())
        SubprocessVectorEnv(Env, spec, 1, 1).reset([0], spec.make_time_step(1))
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, env=os.environ | TESTS_ON_PATH
    ) as parent:
        descendants = [psutil.Process(int(pid)) for pid in parent.stdout.readline().split()]
        parent.kill()
    survivors = psutil.wait_procs(descendants, timeout=15)[1]
    assert len(descendants) == 2
    assert [process for process in survivors if process.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.parametrize(
    "arguments",
    [
        ["train", "CartPole-v1", "--workers=1", *RUN_OPTIONS],
        ["compare", "grid", "--agents=ddqn", "--seeds=1"],
    ],
    ids=["train", "compare"],
)
def test_ctrl_c_while_a_worker_starts_exits_with_130(tmp_path, arguments):
    def find_workers():
        children = psutil.Process(process.pid).children()
        return [child for child in children if "popen_loky" in " ".join(child.cmdline())]

    with start_command(*arguments, "--steps=100000000", "--out", tmp_path / "out") as process:
        try:
            wait_until(find_workers, process)
            time.sleep(0.05)  # so that the signal arrives during its imports
            for pid in (*(worker.pid for worker in find_workers()), process.pid):
                os.kill(pid, signal.SIGINT)
            _, errors = process.communicate(timeout=120)
        finally:
            process.kill()
    assert process.returncode == 130 and "Traceback" not in errors


@pytest.mark.skipif(sys.platform != "linux", reason="these limits are Linux's")
def test_replay_above_the_address_space_limit_is_rejected():
    process = psutil.Process()
    train_small_run(steps=30)  # JAX maps its threads' memory first
    limits = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 2 * 10**9, limits[1]))
    try:
        with pytest.raises(outrider.UsageError, match=r"needs 2\.8 GB.*Set replay_size"):
            train_small_run(replay_size=10**8)
    finally:
        process.rlimit(psutil.RLIMIT_AS, limits)


@pytest.mark.skipif(sys.platform != "linux", reason="these limits are Linux's")
@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/pod/job", {"pod/job/memory.max": "max", "pod/memory.max": 1000}
         | {"pod/memory.current": 700, "pod/memory.stat": "anon 9\ninactive_file 50"}),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": 1000}
         | {"memory/memory.usage_in_bytes": 700, "memory/memory.stat": "total_inactive_file 50"}),
    ],
    ids=["version 2", "version 1"],
)  # fmt: skip
def test_container_limit_bounds_the_available_memory(tmp_path, monkeypatch, membership, files):
    for name, content in (files | {"cgroup": f"2:cpu:/\n{membership}"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    assert memory.get_available_host_bytes() == 350


@pytest.mark.parametrize("variables", [{}, {"JAX_COMPILATION_CACHE_DIR": "user-cache"}])
def test_cache_size_is_limited_only_in_the_default_directory(monkeypatch, variables):
    monkeypatch.setattr(os, "environ", dict(variables))
    monkeypatch.delitem(sys.modules, "jax", raising=False)
    cache.enable_compilation_cache()
    assert ("JAX_COMPILATION_CACHE_MAX_SIZE" in os.environ) == (not variables)


CACHED_TRAINING_SOURCE = """
import sys, jax, outrider
jax.numpy.zeros(1)  # JAX has already compiled without a cache
if directory := sys.argv[1]:
    jax.config.update("jax_compilation_cache_dir", directory)
outrider.train("grid", "ddqn", steps=1, hidden=(2,), eval_every=0)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="moves the cache through XDG_CACHE_HOME")
@pytest.mark.parametrize(("configured", "expected"), [("", "outrider"), ("custom", "custom")])
def test_train_caches_compiled_code_after_jax_was_used(tmp_path, configured, expected):
    variables = {k: v for k, v in os.environ.items() if "COMPILATION_CACHE" not in k}
    variables |= {"XDG_CACHE_HOME": str(tmp_path)}
    command = [sys.executable, "-c", CACHED_TRAINING_SOURCE, configured]
    subprocess.run(command, env=variables, cwd=tmp_path, check=True)
    assert [path.parent.name for path in tmp_path.glob("*/jit__run*-cache")] == [expected]


@pytest.mark.parametrize(
    ("max_threshold", "expected"),
    [(2**31, {-3: 2**29, -1: 2**29}), (2**25, {-3: 2**25, -1: 2**29}), (0, {})],
)
def test_trim_threshold_is_set_only_with_the_mmap_threshold(monkeypatch, max_threshold, expected):
    accepted = {}

    def mallopt(parameter, value):
        if is_accepted := parameter == -1 or value <= max_threshold:
            accepted[parameter] = value
        return int(is_accepted)

    monkeypatch.setattr(cpu.platform, "libc_ver", lambda: ("glibc", "2.31"))
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(mallopt=mallopt))
    cpu.retain_freed_memory()
    assert accepted == expected


def test_ray_skips_its_uv_hook_and_keeps_its_constants():
    script = """
        from unittest import mock
        from outrider.distributed import ray_cluster

        with ray_cluster.restrict_to_loopback():
            from ray._private import ray_constants as constants

            def init(*_, **__):
                print(constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV, constants.ENABLE_RAY_CLUSTER)

            with mock.patch("ray.init", init), ray_cluster._open_session("local", {}):
                pass
        print(constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV, constants.ENABLE_RAY_CLUSTER)
    """
    variables = os.environ | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
    output = subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)], env=variables)
    assert output.split() == [b"False", b"False", b"True", b"True"]
