"""The report of one run."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from outrider.config import Settings
from outrider.diagnostics.diagnosis import diagnose_run
from outrider.diagnostics.evidence import RunEvidence
from outrider.loggers.base import MetricsRow, get_latest_metrics
from outrider.reporting import exploration_figures
from outrider.reporting.figures import plot_grid_run, plot_other_metrics, plot_run_metrics
from outrider.reporting.grid_run import GridRun
from outrider.reporting.page import Section, tabulate_settings, write_page
from outrider.results.tables import format_number
from outrider.storage.content import FileKind
from outrider.storage.serialization import read_json, translate_read_errors
from outrider.training.run_directory import RESULT_FILE, RunRecord

_LATEST_METRICS = {  # the column of each, and its text if it was never logged
    "train_return": ("training return", "no episodes yet"),
    "eval_return": ("last evaluation", "not evaluated"),
    "kept_return": ("saved policy's evaluation", "not evaluated"),
}


def write_run_report(
    directory: Path, fields: Sequence[str] | None, episode: Section | None
) -> Path:
    evidence = RunEvidence.read(directory)
    record, metrics, exploration = evidence.record, evidence.metrics, evidence.exploration
    step_count = get_latest_metrics(metrics).get("steps", 0)
    subtitle = f"Seed {record.run.seed}, {step_count:,.0f} of {record.steps:,} steps."
    is_finished = (result_path := directory / RESULT_FILE).exists()
    result = read_json(result_path, FileKind.RESULT) if is_finished else None
    subtitle += " The run has not finished." * (not is_finished)
    with translate_read_errors(result_path):
        cells = summarize_run(record, metrics, result)
    sections = [*list_diagnosis_sections(evidence), make_training_section(record, metrics, cells)]
    if exploration:
        figure = exploration_figures.plot_exploration(exploration, fields)
        paragraphs = [exploration_figures.describe_exploration(exploration)]
        if record.spec.has_pixels and record.agent.settings["image_size"]:
            paragraphs.append("The regions of a large image are in pixels of its downscaled copy.")
        table = exploration_figures.tabulate_fields(exploration)
        sections.append(Section("Exploration", paragraphs, table, [figure]))
    if grid_run := GridRun.open(directory):
        sections.append(Section("Map", figures=[plot_grid_run(grid_run)]))
    sections += [episode] if episode else []
    if other_metrics := plot_other_metrics(metrics):
        sections.append(Section("Other metrics", figures=[other_metrics]))
    groups: dict[str, Mapping[str, object]] = {
        "Agent": record.agent.settings,
        "Run": record.run.get_settings(),
        "Environment": record.env.kwargs,
        "Versions": record.versions,
    }
    tables = {title: tabulate_settings({"value": x}) for title, x in groups.items() if x}
    sections.append(Section("Settings", collapsed_tables=tables))
    return write_page(directory, f"{record.agent.name} on {record.env.name}", subtitle, sections)


def summarize_run(
    record: RunRecord, metrics: list[MetricsRow], result: Settings | None
) -> dict[str, str]:
    """Text by column. `result` is the content of `result.json`."""
    latest = get_latest_metrics(metrics)
    cells = {
        column: format_number(latest[name]) if name in latest else placeholder
        for name, (column, placeholder) in _LATEST_METRICS.items()
    }
    if "eval_success_rate" in latest:
        cells["last success rate"] = f"{latest['eval_success_rate']:.0%}"
    if "eval_coverage" in latest:
        cells["last coverage"] = format_number(latest["eval_coverage"])
    if record.solved_return is not None:
        cells["threshold"] = format_number(record.solved_return)
    if result is not None:
        reward_step = result["first_reward_step"]
        cells["first reward"] = f"step {reward_step:,}" if reward_step else "never"
        cells["policy taken at"] = f"step {result['policy_steps']:,}"
        cells["seconds"] = format_number(result["seconds"])
    return cells


def make_training_section(
    record: RunRecord, metrics: list[MetricsRow], cells: dict[str, str]
) -> Section:
    curves = plot_run_metrics(metrics, record.solved_return)
    return Section("Training", table=[list(cells), list(cells.values())], figures=[curves])


def list_diagnosis_sections(evidence: RunEvidence) -> list[Section]:
    """Empty for a healthy run."""
    if not (diagnosis := diagnose_run(evidence)):
        return []
    title = f"Diagnosis: {diagnosis.title}"
    is_circular = diagnosis.command.startswith(("outrider report", "outrider.report"))
    return [
        Section(title, [diagnosis.explanation], command="" if is_circular else diagnosis.command)
    ]
