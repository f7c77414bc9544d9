"""The episode that a run's report plays."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from outrider.agents.serialization import UserCode
from outrider.api.loading import load
from outrider.api.reopening import reopen_env
from outrider.envs.registry import EnvLike
from outrider.errors import OutriderError
from outrider.inference.video import record_gif
from outrider.reporting.page import Section
from outrider.training.run_directory import POLICY_FILE, EnvKwargs, RunRecord

_MAX_STEPS = 300


def make_episode_section(
    directory: Path,
    env: EnvLike | None,
    env_kwargs: EnvKwargs | None,
    wrappers: Sequence[str] | None,
    code: UserCode,
) -> Section | None:
    """None if there is no policy yet, or the environment does not render."""
    if not (directory / POLICY_FILE).exists():
        return None
    record = RunRecord.read(directory).for_evaluation()
    try:
        factory, _ = reopen_env(record, env, env_kwargs, wrappers)
        with contextlib.closing(factory):
            if not factory.can_render:
                return None
            policy = load(directory, **code._asdict())
            with contextlib.closing(factory.make(render=True)) as instance:
                gif = record_gif(policy, instance, 0, _MAX_STEPS)
    except OutriderError as error:
        if env is not None:
            raise
        return Section("Episode", [f"No episode is shown. {error}"])
    return Section("Episode", [f"The run's policy, for up to {_MAX_STEPS} steps."], gif=gif)
