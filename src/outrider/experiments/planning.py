"""From the arguments of a comparison to a validated specification of each condition's trials."""

import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import cloudpickle
import jax
import loky
from gymnasium.envs.registration import EnvSpec

from outrider.agents.base import Agent
from outrider.agents.registry import AgentLike
from outrider.agents.serialization import AgentRecord, serialize_agent
from outrider.api.planning import RunInputs, plan_run
from outrider.config import (
    Settings,
    SettingSpec,
    get_declared_specs,
    parse_count,
    parse_seed,
    select_settings,
    split_inline_settings,
    strip_addresses,
)
from outrider.envs.builtin.grid_world import GridWorld
from outrider.envs.compiled import CompiledEnv
from outrider.envs.registry import EnvLike
from outrider.errors import EnvironmentFaultError, UsageError, make_unknown_name_error
from outrider.experiments.continuation import apply_saved_defaults, exclude_explicit
from outrider.experiments.grid import expand_grid
from outrider.loggers.trackers import LoggersLike
from outrider.results.labels import assign_labels, format_agent_label, format_env_label
from outrider.results.study import Condition
from outrider.runtime.precision import use_32_bits
from outrider.runtime.pytree import count_tree_bytes
from outrider.training.compiled_step import get_available_device_bytes
from outrider.training.config import ExperimentConfig, RunConfig, make_config
from outrider.training.run_directory import EnvKwargs, RunRecord

MAX_SEEDS = 10_000
_BATCHING_BACKENDS = ("gpu", "tpu")  # on a CPU, a process for each core is faster
_MAX_SEED_BATCH_SIZE = 512  # each seed has an open lock file
_STATE_COPIES = 6  # for stacking, for the loop under `vmap`, and for the updates' temporaries
_IGNORED_RUN_SETTINGS = ("seed", "workers", "checkpoint_seconds", "chunk_steps", "log_info")


@dataclass(frozen=True)
class TrialSpec:
    """What a worker needs to run any seed of one condition, including the user's code."""

    condition: Condition
    env: EnvLike
    env_kwargs: EnvKwargs | None
    config: ExperimentConfig  # resolved
    episodes: int
    seed_batch_size: int
    eval_env: EnvLike | None
    registration: EnvSpec | None
    loggers: LoggersLike = ()

    def serialize(self) -> bytes:
        try:
            return bytes(cloudpickle.dumps(self))
        except Exception as error:
            raise UsageError(
                f"{self.condition.agent} on {self.condition.env} cannot be sent to a worker "
                f"process: {error}. Create open files, locks and connections inside the "
                "environment's function."
            ) from error


@dataclass(frozen=True)
class _Request:
    """The arguments of a comparison that apply to one environment."""

    label: str
    env: EnvLike
    env_kwargs: EnvKwargs | None
    settings: Settings
    steps: int
    solved_return: float | None
    stop_when_solved: bool
    seeds: list[int]
    episodes: int
    eval_env: EnvLike | None


def parse_seeds(seeds: int | Iterable[int], first_seed: int) -> list[int]:
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        start = parse_seed("first_seed", first_seed)
        seeds = range(start, start + parse_count("seeds", seeds, maximum=MAX_SEEDS))
    parsed = sorted(parse_seed("seed", seed) for seed in seeds)
    if not parsed or len(set(parsed)) < len(parsed):
        raise UsageError(f"seeds must be a count, or a list of distinct seeds, not {parsed}.")
    return parsed


@use_32_bits()
def plan_trials(
    envs: object,
    agents: object,
    seeds: list[int],
    saved_conditions: Sequence[Condition] = (),
    *,
    steps: int | Mapping[str, int],
    episodes: int = 100,
    solved_return: float | Mapping[str, float] | None = None,
    stop_when_solved: bool = False,
    env_kwargs: EnvKwargs | None = None,
    eval_env: EnvLike | Mapping[str, EnvLike] | None = None,
    **settings: object,
) -> list[TrialSpec]:
    """Validate every environment with every agent. Saved conditions keep their defaults."""
    labeled_envs = assign_labels("environment", envs, format_env_label)
    labeled_agents = expand_grid(assign_labels("agent", agents, format_agent_label), settings)
    budgets = _split_by_env("steps", steps, labeled_envs)
    if missing := [label for label in labeled_envs if label not in budgets]:
        raise UsageError(f"steps has no entry for {missing[0]!r}. Add one for each environment.")
    thresholds = _split_by_env("solved_return", solved_return, labeled_envs)
    run_settings = {
        name: _split_by_env(name, settings.pop(name), labeled_envs)
        for name in select_settings(RunConfig, settings)
    }
    run_count, trial_specs = len(labeled_envs) * len(labeled_agents) * len(seeds), []
    for label, env in labeled_envs.items():
        request = _Request(
            label,
            env,
            env_kwargs,
            settings | {name: x[label] for name, x in run_settings.items() if label in x},
            budgets[label],
            SettingSpec(float | None).parse("solved_return", thresholds.get(label)),
            SettingSpec(bool).parse("stop_when_solved", stop_when_solved),
            seeds,
            parse_count("episodes", episodes),
            _split_by_env("eval_env", eval_env, labeled_envs).get(label),
        )
        for agent_label, (agent, grid_point) in labeled_agents.items():
            variant = dataclasses.replace(request, settings=request.settings | grid_point)
            try:
                spec = _plan_condition(variant, agent_label, agent, saved_conditions, run_count)
            except (UsageError, EnvironmentFaultError) as error:
                raise type(error)(f"{agent_label} on {label}: {error}") from error.__cause__
            trial_specs.append(spec)
    return trial_specs


def extract_run_settings(agent: AgentRecord, run: RunConfig) -> Settings:
    """The resolved settings that all runs of one condition share."""
    settings = {k: v for k, v in run.get_settings().items() if k not in _IGNORED_RUN_SETTINGS}
    return _extract_agent_settings(agent) | _normalize_json(settings)


def _plan_condition(
    request: _Request,
    agent_label: str,
    agent: AgentLike,
    saved_conditions: Sequence[Condition],
    run_count: int,
) -> TrialSpec:
    config = _make_trial_config(agent, request)
    agent, run, run_overrides = config.agent, config.run, config.run_overrides
    agent_names = agent.get_settings() if agent.is_resolved else agent.overrides
    explicit_names = {*agent_names, *run_overrides}
    explicit_names |= {"solved_return"} if request.solved_return is not None else set()
    explicit_names |= {"target_return"} if request.stop_when_solved else set()

    same_agent = [condition for condition in saved_conditions if condition.agent == agent_label]
    saved = next((condition for condition in same_agent if condition.env == request.label), None)
    fixed_names = explicit_names.union(*(condition.explicit_settings for condition in same_agent))
    if same_agent:
        agent = apply_saved_defaults(agent, same_agent[0].agent_settings, fixed_names, agent_label)
    agent_settings = _extract_agent_settings(serialize_agent(agent))
    if saved:
        saved_settings = exclude_explicit(saved.run_settings, fixed_names)
        run = run.replace_settings(saved_settings)
        run_overrides = run_overrides.union(saved_settings)
    config = dataclasses.replace(config, agent=agent, run=run, run_overrides=run_overrides)
    with plan_run(request.env, request.env_kwargs, config, RunInputs(request.eval_env)) as plan:
        agent, run = plan.config.agent, plan.config.run
        record, factory = plan.record, plan.env_factory
    if saved:
        label = f"{agent_label} on {request.label}"
        agent = apply_saved_defaults(agent, saved.run_settings, fixed_names, label)

    threshold = _resolve_threshold(request, saved_conditions, record.solved_return)
    if request.stop_when_solved:
        run = dataclasses.replace(run, target_return=threshold)
    scoring = {"steps": record.steps, "solved_return": threshold, "episodes": request.episodes}
    condition = Condition(
        request.label,
        agent_label,
        request.seeds,
        record.steps,
        threshold,
        _get_shortest_route(factory.compiled_env),
        _extract_env_settings(request.env, record) | scoring,
        agent_settings,
        extract_run_settings(serialize_agent(agent), run),
        sorted(explicit_names),
    )
    env = request.env if record.env.map_text is None else record.env  # a worker needs no map file
    is_batched = factory.jax_env is not None and jax.default_backend() in _BATCHING_BACKENDS
    state_bytes = count_tree_bytes(plan.compiled_step.state_shapes)
    batch_size = _compute_seed_batch_size(state_bytes, run_count) if is_batched else 1
    all_run_names = frozenset(get_declared_specs(RunConfig))
    config = dataclasses.replace(config, agent=agent, run=run, run_overrides=all_run_names)
    return TrialSpec(
        condition,
        env,
        request.env_kwargs,
        config,
        request.episodes,
        batch_size,
        request.eval_env,
        factory.registration,
    )


def _make_trial_config(agent: AgentLike, request: _Request) -> ExperimentConfig:
    """Per-agent settings take precedence over the comparison's common settings."""
    settings = request.settings
    if isinstance(agent, str):
        agent, inline_settings = split_inline_settings(agent)
        settings = settings | inline_settings
    elif isinstance(agent, Agent):
        settings = {name: value for name, value in settings.items() if name not in agent.overrides}
    if "seed" in settings:
        raise UsageError("A comparison has many seeds. Set seeds and first_seed, not seed.")
    for name in settings.keys() & {"init_from", "demonstrations"}:
        raise UsageError(f"{name} is an argument of train, and not of a comparison.")
    if "actors" in settings:
        raise UsageError("A comparison's runs have no actors. To distribute them, set ray.")
    return make_config(agent, request.steps, settings)


def _resolve_threshold(
    request: _Request, saved_conditions: Sequence[Condition], default: float | None
) -> float | None:
    saved_thresholds = (
        condition.solved_return
        for condition in saved_conditions
        if condition.env == request.label and "solved_return" not in condition.explicit_settings
    )
    threshold = request.solved_return
    threshold = next(saved_thresholds, default) if threshold is None else threshold
    if request.stop_when_solved and threshold is None:
        raise UsageError("stop_when_solved needs a threshold. Set solved_return.")
    return threshold


def _get_shortest_route(env: CompiledEnv | None) -> int | None:
    if isinstance(env, GridWorld) and env.solved_return is not None:
        return env.shortest_route
    return None


def _compute_seed_batch_size(state_bytes: int, run_count: int) -> int:
    max_size = get_available_device_bytes() // (_STATE_COPIES * state_bytes)
    if run_count > max_size:  # then there are several batches, and each core may be running one
        max_size //= loky.cpu_count()
    return max(1, min(max_size, _MAX_SEED_BATCH_SIZE))


def _split_by_env(name: str, value: object, envs: Mapping[str, object]) -> Settings:
    if not isinstance(value, Mapping):
        return dict.fromkeys(envs, value)
    for label in value:
        if label not in envs:
            raise make_unknown_name_error(f"environment in {name}:", str(label), envs)
    return dict(value)


def _extract_env_settings(env: EnvLike, record: RunRecord) -> Settings:
    settings: Settings = {"map": record.env.map_text, "spaces": str(record.spec)}
    if record.env.map_text is None:  # a map is identified by its text, not by its path
        has_fields = isinstance(env, CompiledEnv | tuple)  # a tuple has gymnax's params
        settings["environment"] = repr(env) if has_fields else record.env.name
    if record.eval_env:
        settings["eval_env"] = record.eval_env.format_inline(record.eval_env.map_text)
    return _normalize_json(settings | {f"argument {k}": v for k, v in record.env.kwargs.items()})


def _extract_agent_settings(agent: AgentRecord) -> Settings:
    identity = {"agent": agent.name, "has_custom_encoder": agent.has_custom_encoder}
    return _normalize_json(identity | agent.settings)


def _normalize_json(settings: Settings) -> Settings:
    """As they are read back from JSON, without the memory addresses that differ by process."""
    return dict(json.loads(strip_addresses(json.dumps(settings))))
