"""`compare`: agents on environments over many seeds."""

import contextlib
import dataclasses
import itertools
import os
import tempfile
from collections.abc import Callable, Generator, Iterable, Mapping
from pathlib import Path

from outrider.agents.registry import AgentLike
from outrider.config import parse_count, select_settings
from outrider.distributed.process_pool import WorkerCrashError, run_in_processes
from outrider.distributed.ray_cluster import connect_cluster
from outrider.distributed.ray_tasks import replace_directory, run_on_cluster
from outrider.envs.registry import EnvLike
from outrider.errors import Interrupted
from outrider.experiments.planning import TrialSpec, parse_seeds, plan_trials
from outrider.experiments.progress import StudyProgress
from outrider.experiments.trial import Trial, run_trial, run_trials
from outrider.loggers.progress import open_progress_bar
from outrider.loggers.trackers import LoggersLike, make_loggers
from outrider.reporting.html import write_study_report
from outrider.results.comparison import Comparison
from outrider.results.study import Condition, Study
from outrider.results.trial_result import TrialResult
from outrider.runtime.cache import enable_compilation_cache
from outrider.runtime.processes import SHARED_GPU_VARIABLES
from outrider.runtime.signals import defer_signals
from outrider.storage.atomic_io import lock_directory, translate_write_errors
from outrider.training.config import DEFAULT_STEPS, RayConfig
from outrider.training.run_directory import EnvKwargs, PathLike

FIRST_SEED = 1_000  # lower seeds are reserved for tuning
MAX_JOBS = 1_024

type _TrialBatch = tuple[Trial, ...]
type _BatchGroups = list[list[_TrialBatch]]  # one group for each condition


def compare(
    envs: EnvLike | Iterable[EnvLike] | Mapping[str, EnvLike],
    agents: AgentLike | Iterable[AgentLike] | Mapping[str, AgentLike],
    *,
    seeds: int | Iterable[int] = 5,
    first_seed: int = FIRST_SEED,
    steps: int | Mapping[str, int] = DEFAULT_STEPS,
    out: PathLike | None = None,
    episodes: int = 100,
    solved_return: float | Mapping[str, float] | None = None,
    stop_when_solved: bool = False,
    jobs: int | None = None,
    env_kwargs: EnvKwargs | None = None,
    eval_env: EnvLike | Mapping[str, EnvLike] | None = None,
    loggers: LoggersLike = (),
    progress: bool | None = None,
    **settings: object,
) -> Comparison:
    """Train each agent on each environment with each seed, on all cores.

    Args:
        envs: An environment as `train` takes it, a list of them, or a mapping from labels.
        agents: The same for agents. A name may include settings, as in `edqn:n_step=3`.
        seeds: The number of seeds, counted from `first_seed`, or the seeds themselves.
        steps: The budget of each run, or a mapping from the environments' labels.
        out: The study directory. If it contains this study, only missing runs are trained.
        episodes: The held-out episodes that score each run's policy.
        solved_return: The mean return that counts as solved, or a mapping as for `steps`.
            By default it is the environment's threshold.
        stop_when_solved: End each run once an evaluation reaches that return.
        jobs: Concurrent runs. By default one per core, or as many as the cluster can run.
        env_kwargs: Keyword arguments for every environment.
        eval_env: The environment of evaluations and scores, or a mapping as for `steps`.
        loggers: As for `train`. Each run is a separate run of the tracker.
        progress: Show a progress bar on standard error. By default, only in a notebook.
        settings: As for `train`, for every agent that does not set them itself. A list of values
            makes a grid. `ray`, `ray_cpus` and `ray_gpus` send the runs to a cluster.
    """
    disable_gpu_preallocation()
    ray = RayConfig(**select_settings(RayConfig, settings))
    make_loggers(loggers)  # so that an invalid one is reported before any run starts
    specs = plan_trials(
        envs,
        agents,
        parse_seeds(seeds, first_seed),
        Study.read_conditions(out),
        steps=steps,
        episodes=episodes,
        solved_return=solved_return,
        stop_when_solved=stop_when_solved,
        env_kwargs=env_kwargs,
        eval_env=eval_env,
        **{name: value for name, value in settings.items() if name not in ray.get_settings()},
    )
    specs = [dataclasses.replace(spec, loggers=loggers) for spec in specs]
    return run_study(Study([spec.condition for spec in specs]), specs, out, jobs, ray, progress)


def disable_gpu_preallocation() -> None:
    """Planning starts JAX in this process, which must leave memory for the workers."""
    os.environ.update(SHARED_GPU_VARIABLES | os.environ)


def run_study(
    study: Study,
    specs: list[TrialSpec],
    out: PathLike | None,
    jobs: int | None,
    ray: RayConfig,
    progress: bool | None,
) -> Comparison:
    jobs = None if jobs is None else parse_count("jobs", jobs, maximum=MAX_JOBS)
    if not ray.ray:
        ray.check_unused("Name a cluster with ray.")
    enable_compilation_cache()
    serialized_specs = [spec.serialize() for spec in specs]
    with contextlib.ExitStack() as stack:
        if out is None:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="outrider-")))
            resume_hint = "Nothing was saved, since the comparison has no output directory."
        else:
            directory = Path(out).expanduser()
            resume_hint = f"They are saved in {directory}. To resume, run the same command again."
        study.merge_with_saved(directory)  # so that a rejected directory gets no lock file
        if ray.ray:
            stack.enter_context(connect_cluster(ray))
        stack.enter_context(lock_directory(directory))
        study.merge_with_saved(directory).write(directory)
        groups = [
            _list_missing_batches(spec, serialized_spec, directory.absolute())
            for spec, serialized_spec in zip(specs, serialized_specs, strict=True)
        ]
        _run_missing_trials(
            groups, [spec.condition for spec in specs], jobs, ray, progress, resume_hint
        )
        comparison = Comparison.read(directory)
        if out is None:
            return dataclasses.replace(comparison, folder=None)
        write_study_report(comparison, directory)
        return comparison


def _list_missing_batches(
    spec: TrialSpec, serialized_spec: bytes, study_directory: Path
) -> list[_TrialBatch]:
    trials = [
        Trial(serialized_spec, seed, spec.condition.get_run_directory(study_directory, seed))
        for seed in spec.condition.seeds
    ]
    missing = [trial for trial in trials if not TrialResult.read(trial.directory).is_final]
    batch_count = -(-len(missing) // spec.seed_batch_size)
    return [tuple(missing[index::batch_count]) for index in range(batch_count)]


def _run_missing_trials(
    groups: _BatchGroups,
    conditions: list[Condition],
    jobs: int | None,
    ray: RayConfig,
    progress: bool | None,
    resume_hint: str,
) -> None:
    pending = {
        trial.directory: (condition, trial.seed)
        for condition, group in zip(conditions, groups, strict=True)
        for trial in itertools.chain(*group)
    }
    run_count = sum(len(condition.seeds) for condition in conditions)
    done_count, total_steps = run_count - len(pending), sum(x.steps for x, _ in pending.values())
    loss_hint = " Work since the last checkpoint is lost."
    dispatch = _dispatch_to_cluster if ray.ray else _dispatch_to_processes

    def poll() -> bool:
        """Whether to stop. The dispatchers call it several times a second."""
        if progress is not False:
            monitor.refresh()
        return bool(stop)

    with (
        defer_signals() as stop,
        open_progress_bar("runs", total_steps, is_visible=progress, unit="steps") as update,
        contextlib.suppress(KeyboardInterrupt),  # a second SIGINT, which does not wait for saving
        contextlib.closing(dispatch(groups, jobs, ray, poll)) as results,
    ):
        monitor = StudyProgress(pending, update)
        for trial, result in results:
            if not isinstance(result, TrialResult):
                result = TrialResult("failed", str(result))
            if stop and not result.is_final:
                continue  # the signal may be what made it fail
            result.write(trial.directory)
            done_count += 1
            monitor.end_run(trial.directory, result.status != "finished")
        loss_hint = ""
    if stop:
        message = f"Stopped after {done_count} of {run_count} runs.{loss_hint} {resume_hint}"
        raise Interrupted(message, stop.signal_number)


def _dispatch_to_processes(
    groups: _BatchGroups, jobs: int | None, _: RayConfig, should_stop: Callable[[], bool]
) -> Generator[tuple[Trial, object]]:
    with contextlib.closing(run_in_processes(run_trials, groups, jobs, should_stop)) as batches:
        for batch, results in batches:
            if isinstance(results, WorkerCrashError):
                yield from ((trial, results) for trial in batch)
            else:
                yield from zip(batch, results, strict=True)


def _dispatch_to_cluster(
    groups: _BatchGroups, jobs: int | None, ray: RayConfig, should_stop: Callable[[], bool]
) -> Generator[tuple[Trial, object]]:
    trials = (trial for group in groups for batch in group for trial in batch)
    with contextlib.closing(run_on_cluster(run_trial, trials, ray, jobs, should_stop)) as calls:
        for arguments, result, contents in calls:
            trial = Trial(*arguments)
            if contents:
                with translate_write_errors(trial.directory):
                    replace_directory(trial.directory, contents)
            yield trial, result
