"""`load`, `evaluate` and `watch`: the uses of a saved policy."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from outrider.agents.registry import AgentLike
from outrider.agents.serialization import UserCode, restore_agent
from outrider.api.reopening import get_solved_return, reopen_env
from outrider.config import parse_count, parse_seed
from outrider.envs.registry import EnvLike
from outrider.errors import UsageError
from outrider.exploration.bonus import Bonus
from outrider.inference.actor import Actor
from outrider.inference.evaluation import Evaluation
from outrider.inference.policy import Policy
from outrider.inference.scoring import score_policy
from outrider.inference.video import record_gif
from outrider.networks.torso import EncoderFactory
from outrider.runtime.precision import use_32_bits
from outrider.storage.atomic_io import write_atomically
from outrider.storage.content import FileKind
from outrider.storage.serialization import read_tree
from outrider.training.run_directory import EnvKwargs, PathLike, RunRecord


@use_32_bits()
def load(
    folder: PathLike,
    *,
    policy: str = "task",
    agent: AgentLike | None = None,
    encoder: EncoderFactory | None = None,
    bonus: Bonus | None = None,
) -> Policy:
    """A run's policy. It needs no environment, and runs no code from the directory."""
    directory = Path(folder).expanduser()
    record = RunRecord.read(directory)
    path = record.get_policy_path(directory)
    bonus = bonus and bonus.fit_time_limit(record.max_episode_steps)
    actor = Actor(restore_agent(record.agent, UserCode(agent, encoder, bonus)), record.spec)
    reads_bonus = policy != "task" or actor.agent.task_policy_reads_bonus
    if record.agent.has_custom_bonus and bonus is None and reads_bonus:
        raise UsageError(f"The {policy} policy needs the run's custom bonus. Pass bonus=.")
    policy_state = read_tree(path, FileKind.POLICY, actor.get_policy_shapes())
    return Policy(actor, policy_state, policy, record.max_episode_steps)


@use_32_bits()
def evaluate(
    folder: PathLike,
    episodes: int = 10,
    *,
    policy: str = "task",
    seed: int | None = None,
    env: EnvLike | None = None,
    env_kwargs: EnvKwargs | None = None,
    wrappers: Sequence[str] | None = None,
    agent: AgentLike | None = None,
    encoder: EncoderFactory | None = None,
    bonus: Bonus | None = None,
    progress: bool = False,
) -> Evaluation:
    """Score a saved policy on held-out episodes, of its `eval_env`, its own `env`, or this one."""
    loaded_policy = load(folder, policy=policy, agent=agent, encoder=encoder, bonus=bonus)
    record = RunRecord.read(Path(folder).expanduser()).for_evaluation()
    factory, env_record = reopen_env(record, env, env_kwargs, wrappers)
    evaluation = score_policy(loaded_policy, factory, record.run, episodes, seed, progress=progress)
    solved_return = get_solved_return(record, factory, env_record)
    return dataclasses.replace(evaluation, solved_return=solved_return)


@use_32_bits()
def watch(
    folder: PathLike,
    out: PathLike | None = None,
    *,
    policy: str = "task",
    seed: int = 0,
    max_steps: int = 1_000,
    env: EnvLike | None = None,
    env_kwargs: EnvKwargs | None = None,
    wrappers: Sequence[str] | None = None,
    agent: AgentLike | None = None,
    encoder: EncoderFactory | None = None,
    bonus: Bonus | None = None,
) -> Path:
    """Save one episode as a GIF, by default in the run directory, and return its path."""
    directory = Path(folder).expanduser()
    loaded_policy = load(directory, policy=policy, agent=agent, encoder=encoder, bonus=bonus)
    path = Path(out).expanduser() if out else directory / f"{policy}.gif"
    if path.suffix.lower() != ".gif":
        raise UsageError(f"out must end in .gif, unlike {path}.")
    max_steps, seed = parse_count("max_steps", max_steps), parse_seed("seed", seed)
    record = RunRecord.read(directory).for_evaluation()
    factory, _ = reopen_env(record, env, env_kwargs, wrappers)
    with contextlib.closing(factory.make(render=True)) as instance:
        gif = record_gif(loaded_policy, instance, seed, max_steps)
    write_atomically(path, gif)
    return path
