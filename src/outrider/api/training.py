"""`train` and `resume`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from outrider.agents.registry import DEFAULT_AGENT, AgentLike
from outrider.agents.serialization import UserCode
from outrider.api.assembly import execute_plan
from outrider.api.demonstrations import DemonstrationsLike
from outrider.api.initial_policy import inherit_settings
from outrider.api.planning import RunInputs, open_new_run, open_saved_run
from outrider.api.run import Run
from outrider.config import select_settings
from outrider.envs.registry import EnvLike
from outrider.errors import UsageError
from outrider.exploration.bonus import Bonus
from outrider.loggers.trackers import LoggersLike, make_loggers
from outrider.networks.torso import EncoderFactory
from outrider.runtime.cache import enable_compilation_cache
from outrider.runtime.precision import use_32_bits
from outrider.training.config import DEFAULT_STEPS, RayConfig, make_config
from outrider.training.run_directory import EnvKwargs, PathLike
from outrider.training.trainer import Callback


@use_32_bits()
def train(
    env: EnvLike,
    agent: AgentLike | None = None,
    *,
    steps: int = DEFAULT_STEPS,
    out: PathLike | None = None,
    env_kwargs: EnvKwargs | None = None,
    eval_env: EnvLike | None = None,
    init_from: PathLike | None = None,
    demonstrations: DemonstrationsLike | None = None,
    loggers: LoggersLike = (),
    callback: Callback | None = None,
    progress: bool | None = None,
    **settings: object,
) -> Run:
    """Train an agent, and return the run with its policy.

    Args:
        env: A built-in name, a map file, a Gymnasium id, a JAX suite's `SUITE/ID`, a Gymnasium
            `Env` or `VectorEnv` or a function that creates one, a `CompiledEnv`, or an object
            with gymnax's interface.
        agent: A name, the result of `make_agent`, or a subclass of `Agent`. By default
            `ranger`, or the agent of `init_from`.
        steps: Environment steps, summed over all instances of the environment.
        out: A new directory for the run. Without one nothing is saved.
        env_kwargs: Keyword arguments for the environment.
        eval_env: The environment of evaluations, in any form that `env` has. By default `env`.
        init_from: A run directory, whose policy and agent settings this run starts from.
        demonstrations: A Minari dataset, its id, or a list of episodes, kept in replay.
        loggers: More destinations of the metrics: `wandb`, `mlflow`, or instances of `Logger`.
        callback: Called with a `Progress` after each chunk. Returning True ends the run.
        progress: Show a progress bar on standard error. By default, only in a notebook.
        settings: Those of the run (`seed`, `num_envs`, `actors`, `target_return`, ...), those of
            the agent, `encoder`, and for actors `ray`, `ray_cpus` and `ray_gpus`.
    """
    enable_compilation_cache()
    directory = None if out is None else Path(out).expanduser()
    if not isinstance(init_from, str | os.PathLike | None):
        raise UsageError(f"init_from must be a run directory, not a {type(init_from).__name__}.")
    source = None if init_from is None else Path(init_from).expanduser()
    if source:
        agent, settings = inherit_settings(source, agent, settings)
    config = make_config(DEFAULT_AGENT if agent is None else agent, steps, settings)
    inputs, extra_loggers = RunInputs(eval_env, source, demonstrations), make_loggers(loggers)
    with open_new_run(env, env_kwargs, config, directory, inputs) as plan:
        return execute_plan(replace(plan, loggers=extra_loggers), callback, progress)


@use_32_bits()
def resume(
    folder: PathLike,
    *,
    steps: int | None = None,
    env: EnvLike | None = None,
    env_kwargs: EnvKwargs | None = None,
    eval_env: EnvLike | None = None,
    wrappers: Sequence[str] | None = None,
    agent: AgentLike | None = None,
    encoder: EncoderFactory | None = None,
    bonus: Bonus | None = None,
    loggers: LoggersLike = (),
    callback: Callback | None = None,
    progress: bool | None = None,
    **settings: object,
) -> Run:
    """Continue a run, to its recorded total of steps or to the new total `steps`.

    A run directory stores no code, so pass a custom `env`, `eval_env`, `wrappers`, `agent`,
    `encoder` or `bonus` again. Nor does it store `loggers` or a cluster's address: `settings` are
    `ray`, `ray_cpus` and `ray_gpus`.
    """
    enable_compilation_cache()
    ray_settings = select_settings(RayConfig, settings)
    if fixed_names := [name for name in settings if name not in ray_settings]:
        raise UsageError(
            f"A run's settings are fixed, so resume takes no {', '.join(fixed_names)}."
        )
    code, ray = UserCode(agent, encoder, bonus), RayConfig(**ray_settings)
    directory, extra_loggers = Path(folder).expanduser(), make_loggers(loggers)
    with open_saved_run(directory, steps, env, env_kwargs, wrappers, code, ray, eval_env) as plan:
        return execute_plan(replace(plan, loggers=extra_loggers), callback, progress)
