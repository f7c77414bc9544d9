"""Every setting of a run, as one typed config that is built from flat overrides."""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass

from outrider.agents.base import AnyAgent
from outrider.agents.defaults import MIN_USEFUL_REPLAY_SIZE
from outrider.agents.registry import AgentLike, make_agent, resolve_agent
from outrider.config import (
    MAX_SEED,
    Config,
    Settings,
    get_declared_specs,
    parse_count,
    select_settings,
    setting,
)
from outrider.envs.adapters.atari import AtariProtocol
from outrider.envs.base import EnvironmentFactory
from outrider.envs.spaces import SpaceConfig
from outrider.errors import UsageError, warn_user

DEFAULT_STEPS = 50_000
LOCAL_CLUSTER = "local"
_HINDSIGHT_SHARE = 0.8


@dataclass(frozen=True, kw_only=True)
class RunConfig(SpaceConfig):
    seed: int = setting(0, "the seed of all random numbers", minimum=0, maximum=MAX_SEED)
    num_envs: int = setting(
        1,
        "environment instances; 16 for r2d2, rnd, ngu, agent57, and ranger on images",
        minimum=1,
        maximum=4_096,
    )
    workers: int | None = setting(
        None, "processes for the environments; by default one per core if they are slow", minimum=0
    )
    actors: int | None = setting(
        None, "divide the instances among this many actors on Ray", minimum=1, maximum=4_096
    )
    chunk_steps: int = setting(
        32, "steps of each instance that an actor sends at once", minimum=1, maximum=4_096
    )
    target_return: float | None = setting(None, "stop once an evaluation reaches this mean return")
    log_every: int = setting(1_000, "steps between rows of metrics", minimum=1)
    eval_every: int | None = setting(
        None, "steps between evaluations; 0 is never; by default it follows their cost", minimum=0
    )
    eval_episodes: int = setting(100, "maximum episodes per evaluation; on Atari, 10", minimum=1)
    eval_max_steps: int | None = setting(
        None, "maximum episode length in evaluations during training", minimum=1
    )
    keep_best: bool = setting(True, "keep the policy with the best evaluation, not the last one")
    checkpoint_seconds: float = setting(60.0, "time between checkpoints", minimum=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.target_return is not None and self.eval_every == 0:
            raise UsageError("target_return needs evaluations, so eval_every cannot be 0.")
        if self.actors and self.num_envs % self.actors:
            raise UsageError(
                f"num_envs={self.num_envs} counts the instances of all actors, so it must be a "
                f"multiple of actors={self.actors}."
            )

    def is_supported_by(self, env_factory: EnvironmentFactory) -> bool:
        """Whether one process can step its part of `num_envs` instances."""
        return env_factory.supports_num_envs(self.num_envs // (self.actors or 1), self.workers)


@dataclass(frozen=True, kw_only=True)
class RayConfig(Config):
    """It is never saved, so opening a run directory contacts no machine."""

    ray: str | None = setting(
        None,
        "a Ray cluster: HOST:PORT, auto, or local for a private one",
        convert=lambda address: address and str(address).strip(),
    )
    ray_cpus: float = setting(
        1.0, "CPUs for each run or actor on Ray", exclusive_minimum=0, maximum=1_024
    )
    ray_gpus: float = setting(0.0, "the fraction of a GPU for each", minimum=0, maximum=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ray_cpus > 1 and self.ray_cpus % 1:
            raise UsageError(f"Above 1, ray_cpus must be an integer, not {self.ray_cpus}.")
        if self.ray is not None and not re.fullmatch(rf"auto|{LOCAL_CLUSTER}|[^/]+:\d+", self.ray):
            raise UsageError(
                f"ray must be HOST:PORT, auto or local, not {self.ray!r}. Run Outrider on one of "
                "the cluster's machines, and pass the address that `ray start --head` printed."
            )

    def get_overrides(self) -> Settings:
        """The settings that differ from their defaults."""
        defaults = RayConfig().get_settings()
        return {k: value for k, value in self.get_settings().items() if value != defaults[k]}

    def check_unused(self, hint: str) -> None:
        if self.get_overrides():
            raise UsageError(f"Ray's settings would have no effect here. {hint}")


@dataclass(frozen=True)
class ExperimentConfig:
    agent: AnyAgent
    run: RunConfig
    ray: RayConfig
    steps: int
    run_overrides: frozenset[str] = frozenset()  # the settings of `run` that the user gave


def make_config(agent: AgentLike, steps: int, overrides: Mapping[str, object]) -> ExperimentConfig:
    """Validate `overrides`, and route each to the config that declares it."""
    _check_misplaced_names(overrides)
    run_settings, ray_settings = (select_settings(x, overrides) for x in (RunConfig, RayConfig))
    ray = RayConfig(**ray_settings)
    agent_names = overrides.keys() - run_settings.keys() - ray_settings.keys()
    agent = make_agent(agent, **{k: v for k, v in overrides.items() if k in agent_names})
    actors = get_declared_specs(RunConfig)["actors"].parse("actors", overrides.get("actors")) or 1
    defaults: Settings = {"num_envs": _round_up(agent.default_num_envs, actors)}
    run = RunConfig(**defaults | run_settings)
    return ExperimentConfig(agent, run, ray, parse_count("steps", steps), frozenset(run_settings))


def resolve_config(config: ExperimentConfig, env_factory: EnvironmentFactory) -> ExperimentConfig:
    """`config` with the defaults for this environment."""
    spec, defaults = env_factory.spec, env_factory.default_settings
    defaults = defaults | ({"hindsight_share": _HINDSIGHT_SHARE} if env_factory.goal_reward else {})
    num_envs = _round_up(config.agent.get_default_num_envs(spec), config.run.actors or 1)
    run_defaults = {"num_envs": env_factory.fixed_num_envs or num_envs} | defaults
    run = config.run.replace_settings(
        {name: value for name, value in run_defaults.items() if name not in config.run_overrides}
    )
    if "num_envs" not in config.run_overrides and not run.is_supported_by(env_factory):
        run = dataclasses.replace(run, num_envs=run.actors or 1)
    agent = resolve_agent(config.agent, spec, env_factory.max_steps, defaults)
    replay_size = agent.replay.replay_size
    if replay_size < min(config.agent.replay.replay_size, MIN_USEFUL_REPLAY_SIZE):
        warn_user(
            f"The default 2 GB fits only replay_size={replay_size:,} observations, which is too "
            "few for most tasks. Set replay_size, or for large images a smaller image_size. If the "
            "environment stacks frames, set frames instead, which stores each only once."
        )
    return dataclasses.replace(config, agent=agent, run=run)


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def _check_misplaced_names(overrides: Mapping[str, object]) -> None:
    for name, value in overrides.items():
        # The closest setting to `step` is n_step, but it means `steps`.
        if name in ("step", "timesteps", "total_timesteps"):
            raise UsageError(f"Unknown setting {name!r}. Did you mean 'steps'?")
        if name in get_declared_specs(AtariProtocol):
            raise UsageError(
                f"{name} is a setting of an Atari environment. Write it after the id, as in "
                f"ALE/Pong-v5:{name}={value}."
            )
