"""Assembly of a planned run from its driver, checkpointer, policy selector and loggers."""

import contextlib
import dataclasses
import math
from collections.abc import Generator, Sequence

import numpy as np

from outrider.api.initial_policy import load_policy
from outrider.api.planning import RunPlan
from outrider.api.reopening import replace_env
from outrider.api.run import Run
from outrider.config import Settings
from outrider.distributed.driver import RayDriver
from outrider.envs.base import EnvState, HostVectorEnv
from outrider.errors import FolderError, UsageError, warn_user
from outrider.inference.evaluators import make_evaluator
from outrider.inference.policy import Policy
from outrider.loggers.base import Logger, RunDescription, open_loggers
from outrider.loggers.csv_file import CSVLogger
from outrider.loggers.progress import ProgressLogger, open_progress_bar
from outrider.loggers.tensorboard import TensorBoardLogger
from outrider.runtime.pytree import copy_to_host, get_shapes
from outrider.runtime.signals import StopRequest, defer_signals
from outrider.storage.serialization import write_json
from outrider.training.checkpointer import Checkpointer, Snapshot, TrainerState
from outrider.training.driver import Driver
from outrider.training.host_driver import HostDriver, SharedEnvDriver, get_host_step_functions
from outrider.training.jax_driver import CompiledLoop, JaxDriver, get_compiled_loop
from outrider.training.policy_selection import PolicySelector, SelectionState
from outrider.training.run_directory import RESULT_FILE, RunRecord
from outrider.training.seed_batch import SeedBatch
from outrider.training.step import TrainState
from outrider.training.trainer import Callback, Trainer, TrainingResult


def execute_plan(
    plan: RunPlan, callback: Callback | None = None, progress: bool | None = False
) -> Run:
    title = f"{plan.record.agent.name} on {plan.env_record.name}"
    with (
        defer_signals() as stop,
        open_progress_bar(
            title, plan.config.steps, is_visible=progress, unit="steps"
        ) as update_progress,
    ):
        checkpointer = make_checkpointer(plan)
        state, env_state, trainer_state = load_snapshot(plan, checkpointer)
        with contextlib.closing(open_driver(plan, state, env_state)) as driver:
            loggers = [ProgressLogger(update_progress)]
            chunks = _train(plan, driver, checkpointer, trainer_state, stop, callback, loggers)
            while True:
                try:
                    next(chunks)
                except StopIteration as finished:
                    run: Run = finished.value
                    return run


def execute_seed_batch(plans: Sequence[RunPlan]) -> list[Run | BaseException]:
    """Each run or its exception, for plans on a JAX environment that differ only in their seed."""
    loop = _get_loop(plans[0])
    assert loop
    results: dict[int, Run | BaseException] = {}
    with defer_signals() as stop, contextlib.ExitStack() as stack:
        states, members = [], []
        for index, plan in enumerate(plans):
            try:
                checkpointer = make_checkpointer(plan)
                state, env_state, trainer_state = load_snapshot(plan, checkpointer)
            except Exception as error:
                results[index] = error
            else:
                states.append((state, env_state or loop.reset(state)))
                members.append((index, checkpointer, trainer_state))
        if members:
            batch = SeedBatch(loop, states, plans[0].env_factory.warn_once)
            states.clear()  # the batch has its own copy
            train_loops = [
                _train(plans[index], batch.get_driver(position), checkpointer, trainer_state, stop)
                for position, (index, checkpointer, trainer_state) in enumerate(members)
            ]
            for train_loop in train_loops:
                stack.callback(train_loop.close)
            results |= zip((member[0] for member in members), batch.run(train_loops), strict=True)
    return [results[index] for index in range(len(plans))]


def make_checkpointer(plan: RunPlan) -> Checkpointer | None:
    return Checkpointer(plan.directory, plan.compiled_step) if plan.directory else None


def load_snapshot(plan: RunPlan, checkpointer: Checkpointer | None) -> Snapshot:
    """The state of the checkpoint, or the initial state if there is none."""
    if not (checkpointer and checkpointer.has_checkpoint):
        return _make_initial_snapshot(plan)
    loop = _get_loop(plan) if plan.env_record.is_equivalent(plan.record.env) else None
    env_state_shapes = get_shapes(loop.reset, plan.compiled_step.state_shapes) if loop else None
    return checkpointer.restore(env_state_shapes)


def _make_initial_snapshot(plan: RunPlan) -> Snapshot:
    compiled_step, selection = plan.compiled_step, None
    if plan.record.has_initial_data and not (plan.initial_policy or plan.demonstrations):
        raise FolderError(
            f"The run in {plan.directory} stopped before it saved its init_from or demonstrations. "
            "Start it again in a new directory."
        )
    state = compiled_step.init(np.uint32(plan.config.run.seed))
    if plan.initial_policy:
        state = load_policy(compiled_step, state, plan.initial_policy)
        # It is a candidate too, so the run's policy never evaluates below it.
        policy_state = copy_to_host(compiled_step.step.get_policy_state(state))
        selection = SelectionState(plan.config.run.eval_every or 0, None, 0, policy_state)
    if plan.demonstrations:
        load_demonstrations = compiled_step.compile_update(compiled_step.step.load_demonstrations)
        state = load_demonstrations(state, plan.demonstrations)
    return Snapshot(state, None, TrainerState([], selection=selection))


def open_driver(plan: RunPlan, state: TrainState, env_state: EnvState | None) -> Driver:
    factory, run = plan.env_factory, plan.config.run
    if run.actors:
        return RayDriver(plan.compiled_step, state, factory, plan.config)
    if loop := _get_loop(plan):
        return JaxDriver(loop, state, env_state or loop.reset(state), factory.warn_once)
    functions = get_host_step_functions(plan.compiled_step)
    if _must_share_env(plan):
        return SharedEnvDriver(functions, state, factory.borrow_vector_env())
    return HostDriver(functions, state, factory.make_training_env(run.num_envs, run.workers))


def _get_loop(plan: RunPlan) -> CompiledLoop | None:
    env = None if plan.config.run.actors else plan.env_factory.jax_env
    return get_compiled_loop(plan.compiled_step, env) if env else None


def _must_share_env(plan: RunPlan) -> bool:
    """Whether a second instance for evaluations is impossible, or might affect training."""
    run = plan.config.run
    has_many_instances = run.num_envs > 1 and not plan.env_factory.fixed_num_envs
    has_processes = run.workers or run.actors
    if has_many_instances or has_processes or run.eval_every == 0 or plan.eval_factory:
        return False
    return not plan.env_factory.is_independent()


def _train(
    plan: RunPlan,
    driver: Driver,
    checkpointer: Checkpointer | None,
    trainer_state: TrainerState,
    stop: StopRequest,
    callback: Callback | None = None,
    loggers: Sequence[Logger] = (),
) -> Generator[int, None, Run]:
    config, factory, directory = plan.config, plan.eval_factory or plan.env_factory, plan.directory
    loggers = [*plan.loggers, *loggers]
    record, resume_command = _update_record(plan, int(driver.get_status().step_count)), ""
    if directory:
        record.write(directory)
        (directory / RESULT_FILE).unlink(missing_ok=True)
        loggers = [CSVLogger(directory), TensorBoardLogger(directory), *loggers]
        resume_command = record.format_resume_command(directory, config.ray.get_overrides())
    actor = plan.compiled_step.step.actor

    def open_env(num_envs: int, workers: int | None) -> HostVectorEnv:
        if _must_share_env(plan):
            return factory.borrow_vector_env()
        return factory.make_training_env(num_envs, workers)

    evaluator = make_evaluator(actor, factory, config.run, open_env)
    with contextlib.closing(evaluator), open_loggers(loggers, _describe_run(plan)):
        trainer = Trainer(
            config,
            trainer_state,
            driver=driver,
            selector=PolicySelector(evaluator, factory, config.run, trainer_state.selection),
            checkpointer=checkpointer,
            loggers=loggers,
            info_keys=record.spec.info_keys,
            resume_command=resume_command,
        )
        if plan.initial_policy or plan.demonstrations:
            trainer.save_checkpoint()
        result = yield from trainer.run_chunks(stop, callback)
    return _finish_run(plan, record, result)


def _describe_run(plan: RunPlan) -> RunDescription:
    record = plan.record
    settings: Settings = {"env": record.env.name, "env_kwargs": record.env.arguments}
    settings |= {"agent": record.agent.name, "steps": record.steps}
    name = f"{record.agent.name} on {record.env.name}, seed {record.run.seed}"
    return RunDescription(
        name, settings | record.run.get_settings() | record.agent.settings, plan.directory
    )


def _update_record(plan: RunPlan, step_count: int) -> RunRecord:
    """The record of a run that continues from `step_count`."""
    total_steps, learning_starts = plan.config.steps, plan.config.agent.replay.learning_starts
    if step_count - plan.config.run.num_envs >= total_steps:
        raise UsageError(
            f"The run has already taken {step_count:,} steps. steps is the new total, "
            f"so it cannot be {total_steps:,}."
        )
    if total_steps <= learning_starts:
        warn_user(f"The run ends before learning_starts={learning_starts:,}, so it learns nothing.")
    return replace_env(plan.record, plan.env_factory, plan.env_record, step_count)


def _finish_run(plan: RunPlan, record: RunRecord, result: TrainingResult) -> Run:
    # A limit that was read from an attribute may be below the real one.
    lengths = [row.get(k, 0) for row in result.history for k in ("train_length", "eval_length")]
    if record.max_episode_steps and max(lengths, default=0) > record.max_episode_steps:
        record = dataclasses.replace(record, max_episode_steps=math.ceil(max(lengths)))
        if plan.directory:
            record.write(plan.directory)
    actor = plan.compiled_step.step.actor
    run = Run(
        Policy(actor, result.policy_state, max_episode_steps=record.max_episode_steps),
        result.step_count,
        result.policy_step,
        result.first_reward_step,
        result.seconds,
        plan.directory,
        result.history,
        record,
        plan.eval_factory or plan.env_factory,
    )
    if plan.directory:
        write_json(plan.directory / RESULT_FILE, run.get_summary())
    return run
