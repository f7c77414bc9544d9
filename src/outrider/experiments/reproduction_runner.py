"""`reproduce`: running a stored comparison."""

import dataclasses
import sys
from collections.abc import Iterable
from pathlib import Path

from outrider.config import check_setting_names, parse_count, select_settings
from outrider.errors import UsageError, make_unknown_name_error
from outrider.experiments.comparison import FIRST_SEED, disable_gpu_preallocation, run_study
from outrider.experiments.planning import TrialSpec, parse_seeds, plan_trials
from outrider.experiments.reproduction_spec import Reproduction
from outrider.experiments.reproductions import REPRODUCTIONS
from outrider.results.comparison import Comparison
from outrider.results.study import Study
from outrider.training.config import RayConfig
from outrider.training.run_directory import PathLike


def reproduce(
    name: str,
    *,
    out: PathLike | None = None,
    envs: str | Iterable[str] | None = None,
    seeds: int | Iterable[int] | None = None,
    steps: int | None = None,
    jobs: int | None = None,
    progress: bool | None = None,
    **settings: object,
) -> Comparison:
    """Run a stored comparison, by default in `studies/NAME`. Only missing runs are trained.

    `envs` selects environments by label; the results still cover the whole directory.
    `steps` replaces the budget of every run, and the default directory is `studies/NAME-STEPS`.
    `settings` are `ray`, `ray_cpus` and `ray_gpus`.
    """
    check_setting_names(RayConfig, settings, "reproduce")
    ray = RayConfig(**select_settings(RayConfig, settings))
    if (title := str(name).strip().lower()) not in REPRODUCTIONS:
        raise make_unknown_name_error("reproduction", str(name), REPRODUCTIONS)
    stored = REPRODUCTIONS[title] if envs is None else _select_envs(REPRODUCTIONS[title], envs)
    budgets, description, directory = stored.steps, stored.description, Path("studies", title)
    if steps is not None:
        steps = parse_count("steps", steps)
        budgets, directory = dict.fromkeys(budgets, steps), Path("studies", f"{title}-{steps}")
        description += f", but with {steps:,} steps for each run"
    disable_gpu_preallocation()
    specs = plan_trials(
        {label: stored.envs.get(label, label) for label in budgets},
        stored.agents,
        parse_seeds(stored.seeds if seeds is None else seeds, FIRST_SEED),
        Study.read_conditions(out or directory),
        steps=budgets,
        **stored.settings,
    )
    specs = _limit_seeds(specs, stored.max_seeds)
    study = Study([spec.condition for spec in specs], title, description)
    if progress and stored.steps_per_second:
        print(_format_cost(study, stored.steps_per_second), file=sys.stderr)
    return run_study(study, specs, out or directory, jobs, ray, progress)


def _select_envs(stored: Reproduction, envs: str | Iterable[str]) -> Reproduction:
    labels = list(envs) if isinstance(envs, Iterable) and not isinstance(envs, str) else [envs]
    if not labels:
        raise UsageError(f"envs must name at least one of {', '.join(stored.steps)}.")
    for label in labels:
        if label not in stored.steps:
            raise make_unknown_name_error("environment", str(label), stored.steps)
    omitted = stored.steps.keys() - labels
    settings = {
        name: {k: v for k, v in value.items() if k not in omitted}
        for name, value in stored.settings.items()
        if isinstance(value, dict)
    }
    steps = {label: budget for label, budget in stored.steps.items() if label not in omitted}
    return dataclasses.replace(stored, steps=steps, settings=stored.settings | settings)


def _limit_seeds(specs: list[TrialSpec], max_seeds: dict[tuple[str, str], int]) -> list[TrialSpec]:
    limited = []
    for spec in specs:
        if seeds := spec.condition.seeds[
            : max_seeds.get((spec.condition.env, spec.condition.agent))
        ]:
            condition = dataclasses.replace(spec.condition, seeds=seeds)
            limited.append(dataclasses.replace(spec, condition=condition))
    return limited


def _format_cost(study: Study, steps_per_second: int) -> str:
    run_count = sum(len(condition.seeds) for condition in study.conditions)
    step_count = sum(len(condition.seeds) * condition.steps for condition in study.conditions)
    hours = step_count / steps_per_second / 3_600
    return (
        f"{run_count:,} runs, {step_count:,} steps in total: about "
        f"{hours:,.{0 if hours >= 10 else 1}f} core-hours at {steps_per_second:,} steps a second. "
        "--steps N and --seeds N make it smaller."
    )
