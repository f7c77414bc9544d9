"""Validating a run, and acquiring its environment, directory and cluster."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import gymnasium

from outrider.agents import serialization
from outrider.api.demonstrations import DemonstrationsLike, read_demonstrations
from outrider.api.initial_policy import PolicyArrays, read_initial_policy
from outrider.api.reopening import open_eval_env, reopen_env
from outrider.config import parse_count
from outrider.distributed.ray_cluster import connect_cluster
from outrider.envs.base import EnvironmentFactory
from outrider.envs.record import EnvironmentRecord
from outrider.envs.registry import EnvLike, open_env
from outrider.envs.spaces import parse_wrappers
from outrider.errors import UsageError
from outrider.loggers.base import Logger
from outrider.storage.atomic_io import lock_directory
from outrider.training.compiled_step import CompiledStep, get_compiled_step
from outrider.training.config import ExperimentConfig, RayConfig, resolve_config
from outrider.training.config_file import write_config_file
from outrider.training.demonstration_replay import Demonstrations
from outrider.training.run_directory import (
    EnvKwargs,
    RunRecord,
    check_directory_unused,
    get_package_versions,
)


@dataclass(frozen=True)
class RunPlan:
    config: ExperimentConfig  # resolved
    compiled_step: CompiledStep
    env_factory: EnvironmentFactory
    env_record: EnvironmentRecord  # differs from `record.env` if the run resumes on another
    record: RunRecord
    directory: Path | None = None
    eval_factory: EnvironmentFactory | None = None
    # These two are None when resuming, since the checkpoint contains them.
    initial_policy: PolicyArrays | None = None
    demonstrations: Demonstrations | None = None
    loggers: Sequence[Logger] = ()


class RunInputs(NamedTuple):
    """The optional data of a new run."""

    eval_env: EnvLike | None = None
    init_from: Path | None = None
    demonstrations: DemonstrationsLike | None = None


_NO_INPUTS = RunInputs()


@contextlib.contextmanager
def plan_run(
    env: EnvLike,
    env_kwargs: EnvKwargs | None,
    config: ExperimentConfig,
    inputs: RunInputs = _NO_INPUTS,
) -> Iterator[RunPlan]:
    """Validate a new run without writing or training anything."""
    factory, env_record = open_env(env, env_kwargs, config.run)
    with contextlib.closing(factory):
        config = resolve_config(config, factory)
        target_return = config.run.target_return
        record = RunRecord(
            env_record,
            factory.spec,
            serialization.serialize_agent(config.agent),
            config.run,
            config.steps,
            solved_return=factory.solved_return if target_return is None else target_return,
            versions=get_package_versions(factory.packages),
            max_episode_steps=factory.max_steps,
            previous_envs=[],
        )
        demonstrations, source = None, inputs.demonstrations
        if source is not None:
            demonstrations = read_demonstrations(
                source, factory.spec, config.agent.replay.replay_size
            )
            record = replace(
                record,
                demonstration_id=source.strip() if isinstance(source, str) else None,
                demonstration_size=len(demonstrations.actions),
            )
        if inputs.init_from:
            record = replace(record, init_from=str(inputs.init_from.absolute()))
        plan = replace(
            _build_plan(config, factory, env_record, record), demonstrations=demonstrations
        )
        if inputs.init_from:
            policy = read_initial_policy(inputs.init_from, plan.compiled_step.step)
            plan = replace(plan, initial_policy=policy)
        with _add_eval_env(plan, env, inputs.eval_env, config.run.wrappers) as plan:
            yield plan


@contextlib.contextmanager
def open_new_run(
    env: EnvLike,
    env_kwargs: EnvKwargs | None,
    config: ExperimentConfig,
    directory: Path | None,
    inputs: RunInputs = _NO_INPUTS,
) -> Iterator[RunPlan]:
    if directory:
        check_directory_unused(directory)
    with (
        plan_run(env, env_kwargs, config, inputs) as plan,
        _connect_for_actors(config),
        lock_directory(directory) if directory else contextlib.nullcontext(),
    ):
        if directory:
            check_directory_unused(directory)  # another process may have used it meanwhile
            plan.record.write(directory)
            write_config_file(plan.record, directory)
        yield replace(plan, directory=directory)


@contextlib.contextmanager
def open_saved_run(
    directory: Path,
    steps: int | None,
    env: EnvLike | None,
    env_kwargs: EnvKwargs | None,
    wrappers: Sequence[str] | None,
    code: serialization.UserCode,
    ray: RayConfig,
    eval_env: EnvLike | None = None,
) -> Iterator[RunPlan]:
    record = RunRecord.read(directory)
    if record.agent.has_custom_bonus and code.bonus is None:
        raise UsageError(
            "This run used a custom bonus, and a run directory stores no code. Pass bonus=."
        )
    if wrappers is not None and parse_wrappers(wrappers) != record.run.wrappers:
        raise UsageError(f"A run's wrappers are fixed. They are {list(record.run.wrappers)}.")
    if steps is not None:
        record = replace(record, steps=parse_count("steps", steps))
    with lock_directory(directory):
        factory, env_record = reopen_env(record, env, env_kwargs, wrappers, is_training=True)
        record = replace(record, spec=replace(record.spec, info_keys=factory.spec.info_keys))
        with contextlib.closing(factory):
            bonus = code.bonus and code.bonus.fit_time_limit(factory.max_steps)
            agent = serialization.restore_agent(record.agent, code._replace(bonus=bonus))
            if bonus:
                serialization.check_bonus_settings(record.agent, bonus)
            config = ExperimentConfig(agent, record.run, ray, record.steps)
            plan = _build_plan(config, factory, env_record, record)
            with _add_eval_env(plan, env, eval_env, wrappers) as plan, _connect_for_actors(config):
                yield replace(plan, directory=directory)


@contextlib.contextmanager
def _add_eval_env(
    plan: RunPlan, env: EnvLike | None, eval_env: EnvLike | None, wrappers: Sequence[str] | None
) -> Iterator[RunPlan]:
    is_shared = eval_env is env and isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv)
    if is_shared or (eval_env is None and not plan.record.eval_env):
        yield plan
        return
    factory, record = open_eval_env(plan.record, eval_env, wrappers)
    with contextlib.closing(factory):
        yield replace(plan, record=record, eval_factory=factory)


def _build_plan(
    config: ExperimentConfig,
    factory: EnvironmentFactory,
    env_record: EnvironmentRecord,
    record: RunRecord,
) -> RunPlan:
    num_envs = config.run.num_envs
    has_processes = config.run.workers or config.run.actors
    if factory.fixed_num_envs and (num_envs != factory.fixed_num_envs or has_processes):
        raise UsageError(
            f"This VectorEnv steps its {factory.fixed_num_envs} instances itself, so it needs "
            f"num_envs={factory.fixed_num_envs}, and neither workers nor actors."
        )
    if not config.run.is_supported_by(factory):
        raise UsageError(
            f"num_envs={num_envs} needs independent instances, but this environment has only one, "
            "or its instances share state. Set num_envs=1, or use separate processes with "
            f"workers={num_envs}, or pass a function that creates independent ones."
        )
    goal_reward = factory.goal_reward if config.agent.replay.hindsight_share else None
    if config.agent.replay.hindsight_share and not goal_reward:
        raise UsageError(
            "hindsight_share needs an environment with compute_reward, whose observation is a Dict "
            "with achieved_goal and desired_goal."
        )
    compiled_step = get_compiled_step(
        config.agent, record.spec, num_envs, goal_reward, record.demonstration_size
    )
    compiled_step.check_memory()
    return RunPlan(config, compiled_step, factory, env_record, record)


def _connect_for_actors(config: ExperimentConfig) -> contextlib.AbstractContextManager[None]:
    if config.run.actors:
        return connect_cluster(config.ray, config.run.actors)
    config.ray.check_unused("A run uses Ray only if it is started with actors, as in --actors 8.")
    return contextlib.nullcontext()
