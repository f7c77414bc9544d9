"""Each command passes its options to a function of the API. Its docstring is its help text."""

import contextlib
import functools
import hashlib
import itertools
import json
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import outrider
from outrider.config import Settings, split_inline_settings

if TYPE_CHECKING:
    from outrider.inference.evaluation import Evaluation
    from outrider.results.comparison import Comparison

_RUNS_DIRECTORY = Path("runs")
_MIN_FINAL_EVAL_STEPS, _MAX_FINAL_EVAL_STEPS = 20_000, 100_000
_SCHEDULING_OPTIONS = ("jobs", "ray", "ray_cpus", "ray_gpus", "loggers")


def print_to_stderr(message: str) -> None:
    print(message, file=sys.stderr)


def run_train(options: Settings) -> None:
    """Train an agent and save the run."""
    from outrider.agents.registry import DEFAULT_AGENT

    env, agent, out = options.pop("env"), options.pop("agent", None), options.pop("out", None)
    label = agent or ("initialized" if "init_from" in options else DEFAULT_AGENT)
    with contextlib.nullcontext(out) if out else _reserve_run_directory(env, label) as directory:
        # Printed after the first chunk, so that invalid input prints only its error.
        print_once = functools.cache(lambda: print_to_stderr(f"Saving the run in {directory}"))
        run = outrider.train(
            env, agent, out=directory, progress=True, callback=lambda _: print_once(), **options
        )
    _print_run(run)


def run_resume(options: Settings) -> None:
    """Continue a run from its checkpoint."""
    _print_run(outrider.resume(**options, progress=True))


def run_evaluate(options: Settings) -> None:
    """Score a saved policy on held-out episodes."""
    as_json = options.pop("as_json", False)
    evaluation = outrider.evaluate(**options, progress=True)
    if as_json:
        is_solved = evaluation.is_solved(evaluation.solved_return)
        print(json.dumps(evaluation.to_json() | {"solved": is_solved}))
    else:
        _print_rows(_format_evaluation(evaluation, evaluation.solved_return))


def run_watch(options: Settings) -> None:
    """Save a GIF of one episode of a policy."""
    print(outrider.watch(**options))


def run_compare(options: Settings) -> int:
    """Train agents on environments over many seeds, and compare them."""
    envs, agents = options.pop("envs"), options.pop("agents")
    if "out" not in options:
        # The name is derived from the options, so that repeating the command resumes the study.
        items = sorted(item for item in options.items() if item[0] not in _SCHEDULING_OPTIONS)
        digest = hashlib.sha256(repr([envs, agents, items]).encode()).hexdigest()[:6]
        options["out"] = Path("studies", f"{_format_slug(*envs, *agents)}-{digest}")
    comparison = outrider.compare(envs, agents, progress=True, **options)
    _print_comparison(comparison)
    return 1 if comparison.failures else 0


def run_reproduce(options: Settings) -> int:
    """Run a predefined comparison, such as edqn-grid."""
    comparison = outrider.reproduce(**options, progress=True)
    _print_comparison(comparison)
    # The divergence of a published method is a result, not a failure to reproduce it.
    return 1 if any(run.status == "failed" for run in comparison.runs) else 0


def run_report(options: Settings) -> None:
    """Write an HTML report for a run or a comparison."""
    print(outrider.report(**options))


def run_export(options: Settings) -> None:
    """Write a saved policy as one ONNX file."""
    print(outrider.export(**options))


def run_list(_: Settings) -> None:
    """Show the agents, built-in environments and reproductions."""
    for section, entries in outrider.available().items():
        print(f"{section}:")
        _print_rows(entries, indent="  ")


COMMANDS: dict[str, Callable[[Settings], int | None]] = {
    "train": run_train,
    "resume": run_resume,
    "evaluate": run_evaluate,
    "watch": run_watch,
    "compare": run_compare,
    "reproduce": run_reproduce,
    "report": run_report,
    "export": run_export,
    "list": run_list,
}


def _format_slug(*names: str) -> str:
    stems = "-".join(Path(split_inline_settings(name)[0]).stem for name in names)
    return re.sub(r"\W+", "-", stems)[:60].strip("-")


@contextlib.contextmanager
def _reserve_run_directory(env: str, agent: str) -> Iterator[Path]:
    """It is created now, so that concurrent commands get distinct names, and removed if empty."""
    from outrider.storage.atomic_io import translate_write_errors

    with translate_write_errors(_RUNS_DIRECTORY):
        _RUNS_DIRECTORY.mkdir(exist_ok=True)
        for suffix in itertools.count(1):
            directory = _RUNS_DIRECTORY / f"{_format_slug(env, agent)}-{suffix}"
            with contextlib.suppress(FileExistsError):
                directory.mkdir()
                break
    try:
        yield directory
    finally:
        with contextlib.suppress(OSError):
            directory.rmdir()
            _RUNS_DIRECTORY.rmdir()


def _print_run(run: outrider.Run) -> None:
    from outrider.diagnostics.diagnosis import diagnose_run
    from outrider.diagnostics.evidence import RunEvidence
    from outrider.inference.scoring import score_policy

    record, directory = run.record, run.folder
    assert directory
    evaluation = score_policy(
        run.policy,
        run.env_factory,
        record.run,
        record.run.eval_episodes,
        step_budget=min(max(run.steps, _MIN_FINAL_EVAL_STEPS), _MAX_FINAL_EVAL_STEPS),
        progress=True,
    )
    rows = _format_evaluation(evaluation, record.solved_return)
    rows["Policy"] = f"from step {run.policy_steps:,} of {run.steps:,}"
    reward_step = run.first_reward_step
    rows["First reward"] = f"at step {reward_step:,}" if reward_step else "no positive one"
    _print_rows(rows | {"Directory": str(directory)})
    commands = [
        *([record.format_command("watch", directory, {})] if run.env_factory.can_render else []),
        record.format_command("report", directory, {}),
        record.format_command("evaluate", directory, {"episodes": 100}),
        record.format_command("resume", directory, {"steps": 2 * run.steps}),
    ]
    if diagnosis := diagnose_run(RunEvidence.read(directory), evaluation):
        print(f"\n{textwrap.fill(f'Diagnosis: {diagnosis.title}. {diagnosis.explanation}', 100)}")
        commands = list(dict.fromkeys([diagnosis.command, *commands]))
    print("\nNext:", *commands, sep="\n  ")


def _format_evaluation(evaluation: Evaluation, threshold: float | None) -> dict[str, str]:
    count = len(evaluation.returns)
    rows = {
        "Mean return": f"{evaluation.mean_return:.6g} (standard deviation "
        f"{evaluation.std_return:.3g}) over {count:,} held-out episode{'s' * (count != 1)}",
        "Mean length": f"{evaluation.mean_length:.6g} steps",
    }
    if evaluation.success_rate is not None:
        rows["Success rate"] = f"{evaluation.success_rate:.1%}"
    if evaluation.mean_coverage is not None:
        rows["Mean coverage"] = f"{evaluation.mean_coverage:.1%} of the environment per episode"
    if evaluation.cut_episodes:
        rows["Cut"] = (
            f"{evaluation.cut_episodes} after {max(evaluation.lengths):,} steps, unfinished"
        )
    if (is_solved := evaluation.is_solved(threshold)) is not None:
        rows["Solved"] = f"{'yes' if is_solved else 'no'} (the threshold is {threshold:.6g})"
    return rows


def _print_rows(rows: dict[str, str], indent: str = "") -> None:
    from outrider.results.tables import format_table

    print(format_table(list(rows.items()), indent))


def _print_comparison(comparison: Comparison) -> None:
    print(comparison.table())
    if comparison.folder:
        print(f"\nReport: {comparison.folder / 'report.html'}")
    for failure in comparison.failures:
        print_to_stderr(f"outrider: {failure}")
