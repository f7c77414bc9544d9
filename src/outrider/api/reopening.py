"""Opening a saved run's environment again, or a replacement."""

import dataclasses
from collections.abc import Sequence

from outrider.config import Settings
from outrider.envs.adapters.named_wrappers import list_custom_wrappers
from outrider.envs.base import EnvironmentFactory
from outrider.envs.record import EnvironmentRecord
from outrider.envs.registry import EnvLike, open_env, open_recorded_env
from outrider.errors import UsageError, warn_user
from outrider.training.run_directory import EnvKwargs, RunRecord


def reopen_env(
    record: RunRecord,
    env: EnvLike | None,
    kwargs: EnvKwargs | None,
    wrappers: Sequence[str] | None = None,
    *,
    is_training: bool = False,
) -> tuple[EnvironmentFactory, EnvironmentRecord]:
    """The run's recorded environment, or `env`. Either must have the run's recorded spaces."""
    if wrappers is None and (custom_names := list_custom_wrappers(record.run.wrappers)):
        raise UsageError(
            f"This run's wrapper {custom_names[0]} is custom code, which is never loaded from a "
            f"run directory. Pass its wrappers again: wrappers={list(record.run.wrappers)} in "
            "Python, or --wrappers on the command line."
        )
    changes: Settings = {} if wrappers is None else {"wrappers": wrappers}
    config = record.run.replace_settings(changes | ({} if is_training else {"log_info": ()}))
    if env is None:
        factory = open_recorded_env(record.env, config, kwargs)
        env_record = record.env.merge_arguments(kwargs or {})
    else:
        saved_kwargs = record.env.arguments if record.env.is_named_by(env) else {}
        factory, env_record = open_env(env, saved_kwargs | dict(kwargs or {}), config)
    factory.adapt_to_spec(record.spec)
    if not factory.spec.has_same_spaces(record.spec):
        factory.close()
        raise UsageError(
            f"This environment does not match the run. It has {factory.spec}, and the run "
            f"trained on {record.spec}."
        )
    return factory, env_record


def open_eval_env(
    record: RunRecord, eval_env: EnvLike | None, wrappers: Sequence[str] | None
) -> tuple[EnvironmentFactory, RunRecord]:
    """`eval_env`, or else the recorded one, and `record` with it and its threshold."""
    if eval_env is None and record.eval_env and record.eval_env.requires_user_code:
        raise UsageError(
            f"This run's eval_env ({record.eval_env.name}) is custom code, which is never loaded "
            "from a run directory. Pass it again: eval_env= in Python, or --eval-env."
        )
    # Only an earlier eval_env supplies saved arguments, and never the training environment.
    source = dataclasses.replace(record, env=record.eval_env or EnvironmentRecord("", {}))
    try:
        factory, env_record = reopen_env(source, eval_env, None, wrappers)
    except UsageError as error:
        raise UsageError(f"In eval_env: {error}") from error.__cause__
    threshold = record.run.target_return
    threshold = factory.solved_return if threshold is None else threshold
    return factory, dataclasses.replace(record, eval_env=env_record, solved_return=threshold)


def get_solved_return(
    record: RunRecord, factory: EnvironmentFactory, env_record: EnvironmentRecord
) -> float | None:
    """The run's `target_return` applies only to its training environment."""
    if record.run.target_return is not None and env_record.is_equivalent(record.env):
        return record.run.target_return
    return factory.solved_return


def replace_env(
    record: RunRecord, factory: EnvironmentFactory, env_record: EnvironmentRecord, step_count: int
) -> RunRecord:
    """`record` for a run that continues on the environment of `factory` from `step_count`."""
    if not env_record.is_equivalent(record.env):
        warn_user(
            f"The environment changes at step {step_count:,}, which run.json records. The best "
            "policy is scored again on the new one, and the replay keeps its earlier transitions."
        )
        previous_env = {"until_step": step_count, "env": dataclasses.asdict(record.env)}
        previous_envs = [*record.previous_envs, previous_env]
        record = dataclasses.replace(record, env=env_record, previous_envs=previous_envs)
    solved_return = record.solved_return
    if not record.eval_env:
        solved_return = get_solved_return(record, factory, env_record)
    return dataclasses.replace(
        record, solved_return=solved_return, max_episode_steps=factory.max_steps
    )
