"""Connecting to a Ray cluster, or starting one that is confined to this machine."""

import contextlib
import importlib.util
import logging
import math
import os
import signal
import subprocess
import sys
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import loky

from outrider.config import Settings
from outrider.errors import ClusterError, UsageError, make_missing_extra_error
from outrider.runtime.processes import SHARED_GPU_VARIABLES
from outrider.training.config import LOCAL_CLUSTER, RayConfig

_HEALTH_CHECK_TIMEOUT_SECONDS = 20
# The timeout starts after the import, which alone can exceed it on a loaded machine.
_HEALTH_CHECK_SOURCE = """
import signal, sys
from ray.scripts.scripts import main
signal.alarm(int(sys.argv.pop(1)))
main()
"""


def get_ray_resources(ray_config: RayConfig) -> Settings:
    """The `ray.remote` options of a task or an actor."""
    variables = SHARED_GPU_VARIABLES if ray_config.ray_gpus else {"JAX_PLATFORMS": "cpu"}
    resources = {"num_cpus": ray_config.ray_cpus, "num_gpus": ray_config.ray_gpus}
    return resources | {"runtime_env": {"env_vars": variables}}


@contextlib.contextmanager
def connect_cluster(ray_config: RayConfig, process_count: int = 1) -> Iterator[None]:
    """Connect to a cluster with the resources for `process_count` concurrent runs or actors."""
    if not importlib.util.find_spec("ray"):
        raise make_missing_extra_error("A cluster", "ray")
    address = ray_config.ray or LOCAL_CLUSTER
    with contextlib.ExitStack() as stack:
        if "ray" in sys.modules and sys.modules["ray"].is_initialized():
            if ray_config.ray not in (None, "auto"):
                raise UsageError('This process is already connected to Ray. Pass ray="auto".')
        elif address == LOCAL_CLUSTER:
            stack.enter_context(restrict_to_loopback())
            # An actor may be mostly idle, so there may be more actors than cores.
            cpu_count = max(loky.cpu_count(), process_count * math.ceil(ray_config.ray_cpus))
            options: Settings = {"num_cpus": cpu_count, "include_dashboard": False}
            stack.enter_context(_open_session(address, options))
        else:
            _check_reachable(address)
            modules = _find_user_modules()  # Ray fails every call if py_modules is empty
            options = {"runtime_env": {"py_modules": modules} if modules else None}
            stack.enter_context(_open_session(address, options))
        _check_capacity(ray_config, process_count)
        yield


@contextlib.contextmanager
def restrict_to_loopback() -> Iterator[None]:
    """A cluster started in here listens on loopback, and makes no outbound connection."""
    # Imported first, or it would permanently cache the patched values of these variables.
    ray_constants = importlib.import_module("ray._private.ray_constants")
    variables = {
        # It applies on every platform. Otherwise Ray finds its address by connecting to 8.8.8.8.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even without the dashboard and usage statistics, it queries cloud metadata services.
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        yield


@contextlib.contextmanager
def _open_session(address: str, options: Settings) -> Iterator[None]:
    import ray

    sigterm_handler = signal.getsignal(signal.SIGTERM)
    try:
        with (
            warnings.catch_warnings(),
            # Under `uv run`, Ray would upload the working directory and start workers through uv.
            mock.patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        ):
            warnings.filterwarnings("ignore", r"os\.fork\(\) was called")  # it forks only to exec
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
    except Exception as error:
        ray.shutdown()
        raise ClusterError(f"Ray at {address} cannot be used: {error}") from error
    try:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, sigterm_handler)
        yield
    finally:
        ray.shutdown(wait_for_processes=True)


def _check_reachable(address: str) -> None:
    """`ray.init` would retry for minutes, and cannot be interrupted."""
    command = [sys.executable, "-P", "-c", _HEALTH_CHECK_SOURCE]
    arguments = [str(_HEALTH_CHECK_TIMEOUT_SECONDS), "health-check", f"--address={address}"]
    process = subprocess.run([*command, *arguments], capture_output=True, text=True)
    if process.returncode == 0:
        return
    if process.returncode == -signal.SIGALRM:
        cause = f"The health check timed out after {_HEALTH_CHECK_TIMEOUT_SECONDS} seconds."
    else:
        cause = (process.stdout + process.stderr).strip(" .\n").rpartition("Error: ")[2] + "."
    raise ClusterError(
        f"Cannot reach a Ray cluster at {address}. {cause} Check the address with "
        "`ray status`, and that this machine has the cluster's token."
    )


def _find_user_modules() -> list[str]:
    """The modules imported from the working directory or the script's, which other nodes lack."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    directories, paths = {Path.cwd(), Path(script).resolve().parent if script else None}, []
    for name, module in list(sys.modules.items()):
        if "." not in name and name != "__main__" and (file := getattr(module, "__file__", None)):
            path = Path(file).resolve()
            path = path.parent if path.name == "__init__.py" else path
            if path.parent in directories and path.name in (name, f"{name}.py"):
                paths.append(str(path))
    return paths


def get_cluster_capacity(ray_config: RayConfig) -> int:
    """The number of concurrent runs or actors that the live nodes have resources for."""
    import ray

    required = {"CPU": ray_config.ray_cpus, "GPU": ray_config.ray_gpus}
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    capacities = [
        min(node.get(name, 0) / amount for name, amount in required.items() if amount)
        for node in nodes
    ]
    return sum(math.floor(capacity + 1e-6) for capacity in capacities)


def _check_capacity(ray_config: RayConfig, process_count: int) -> None:
    if (capacity := get_cluster_capacity(ray_config)) < process_count:
        raise ClusterError(
            f"The cluster has resources for {capacity:,} of the {process_count:,} process(es) "
            f"needed, each with {ray_config.ray_cpus:g} CPU and {ray_config.ray_gpus:g} GPU. "
            "Add machines, or lower ray_cpus, ray_gpus or actors."
        )
