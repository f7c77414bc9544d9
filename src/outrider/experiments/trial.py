"""Trials, as a worker runs them: each trains or resumes one seed of a condition, and scores it."""

import contextlib
import copy
import dataclasses
import functools
import pickle
import statistics
import warnings
from pathlib import Path
from typing import NamedTuple

from outrider.agents.serialization import extract_user_code
from outrider.api.assembly import execute_plan, execute_seed_batch
from outrider.api.planning import RunInputs, RunPlan, open_new_run, open_saved_run
from outrider.api.run import Run
from outrider.envs.wrappers import restore_registration
from outrider.errors import DivergedError, FinishedRunWarning, FolderError, OutriderError
from outrider.experiments.planning import TrialSpec, extract_run_settings
from outrider.loggers.trackers import make_loggers
from outrider.results.study import check_same_settings
from outrider.results.trial_result import TrialResult, get_result_path
from outrider.runtime.precision import use_32_bits
from outrider.training.run_directory import RUN_FILE, RunRecord

# It returns the same objects for each seed, since they are the keys of the compilation caches.
_deserialize_spec = functools.lru_cache(maxsize=1)(pickle.loads)


class Trial(NamedTuple):
    serialized_spec: bytes
    seed: int
    directory: Path


def run_trial(serialized_spec: bytes, seed: int, directory: Path) -> TrialResult:
    return run_trials(Trial(serialized_spec, seed, directory))[0]


@use_32_bits()
def run_trials(*trials: Trial) -> list[TrialResult]:
    """Several trials are trained as one seed batch, so they must have the same spec."""
    warnings.simplefilter("ignore", FinishedRunWarning)  # such a run only needs scoring
    outcomes: dict[Trial, Run | BaseException] = {}
    plans: dict[Trial, RunPlan] = {}
    try:
        with contextlib.ExitStack() as stack:
            for trial in trials:
                try:
                    # Each seed has its own copy of a custom logger.
                    loggers = copy.deepcopy(_deserialize_spec(trial.serialized_spec).loggers)
                    plan = stack.enter_context(_open_trial(trial))
                    plans[trial] = dataclasses.replace(plan, loggers=make_loggers(loggers))
                except (Exception, SystemExit) as error:
                    outcomes[trial] = error
            if len(plans) > 1:
                outcomes |= zip(plans, execute_seed_batch(list(plans.values())), strict=True)
            else:
                outcomes |= {trial: execute_plan(plan) for trial, plan in plans.items()}
    except (Exception, SystemExit) as error:
        outcomes |= dict.fromkeys(plans, error)
    return [_score_trial(trial, outcomes[trial]) for trial in trials]


def _open_trial(trial: Trial) -> contextlib.AbstractContextManager[RunPlan]:
    serialized_spec, seed, directory = trial
    get_result_path(directory).unlink(missing_ok=True)  # that of an earlier attempt
    spec: TrialSpec = _deserialize_spec(serialized_spec)
    restore_registration(spec.registration)
    config = dataclasses.replace(spec.config, run=dataclasses.replace(spec.config.run, seed=seed))
    if not (directory / RUN_FILE).exists():
        return open_new_run(spec.env, spec.env_kwargs, config, directory, RunInputs(spec.eval_env))
    record = RunRecord.read(directory)
    if record.run.seed != seed:
        raise FolderError(f"{directory} contains a run of another seed. Move it out of the study.")
    saved_settings = extract_run_settings(record.agent, record.run)
    check_same_settings("a run", saved_settings, spec.condition.run_settings, directory)
    code = extract_user_code(config.agent)
    env_arguments = spec.env, spec.env_kwargs, config.run.wrappers
    return open_saved_run(directory, config.steps, *env_arguments, code, config.ray, spec.eval_env)


def _score_trial(trial: Trial, run_or_error: Run | BaseException) -> TrialResult:
    if isinstance(run_or_error, BaseException):
        return _describe_failure(run_or_error)
    episodes = _deserialize_spec(trial.serialized_spec).episodes
    try:
        evaluation, explorer_return = run_or_error.evaluate(episodes), None
        if "explorer" in run_or_error.agent.policies:
            explorer_return = run_or_error.evaluate(episodes, policy="explorer").mean_return
    except (Exception, SystemExit) as error:
        return _describe_failure(error)
    return TrialResult(
        "finished",
        mean_return=evaluation.mean_return,
        mean_length=evaluation.mean_length,
        mean_coverage=evaluation.mean_coverage,
        cut_episodes=evaluation.cut_episodes,
        positive_return_fraction=statistics.fmean(x > 0 for x in evaluation.returns),
        explorer_return=explorer_return,
        success_rate=evaluation.success_rate,
        **run_or_error.get_summary(),
    )


def _describe_failure(error: BaseException) -> TrialResult:
    message = str(error) if isinstance(error, OutriderError) else f"{type(error).__name__}: {error}"
    return TrialResult("diverged" if isinstance(error, DivergedError) else "failed", message)
