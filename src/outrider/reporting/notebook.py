"""A run and a comparison as HTML fragments, which a notebook displays."""

import dataclasses

from outrider.api.run import Run
from outrider.diagnostics.evidence import RunEvidence
from outrider.reporting import run_report
from outrider.reporting.html import make_env_section
from outrider.reporting.page import Section, render_template
from outrider.results.comparison import Comparison


def render_run(run: Run) -> str:
    record = run.record
    cells = run_report.summarize_run(record, run.metrics, run.get_summary())
    training = run_report.make_training_section(record, run.metrics, cells)
    title = f"{record.agent.name} on {record.env.name}, {run.steps:,} steps"
    sections = [dataclasses.replace(training, title=title)]
    if run.folder and run.folder.exists():  # a diagnosis reads the saved replay buffer
        sections += run_report.list_diagnosis_sections(RunEvidence.read(run.folder))
    return render_template("sections", sections=sections)


def render_comparison(comparison: Comparison) -> str:
    sections = [make_env_section(comparison, env) for env in comparison.study.envs]
    sections += [Section("Runs that failed", comparison.failures)] * bool(comparison.failures)
    return render_template("sections", sections=sections)
