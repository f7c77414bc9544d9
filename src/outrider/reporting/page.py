"""Sections of text, tables and figures, rendered as self-contained HTML."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import jinja2

from outrider.reporting.plotting import RenderedFigure
from outrider.results.tables import Table
from outrider.storage.atomic_io import write_atomically

REPORT_FILE = "report.html"


@dataclass(frozen=True)
class Section:
    title: str
    paragraphs: list[str] = field(default_factory=list)
    table: Table = field(default_factory=list)
    figures: list[RenderedFigure] = field(default_factory=list)
    collapsed_tables: dict[str, Table] = field(default_factory=dict)  # by title
    command: str = ""
    gif: bytes = b""


def tabulate_settings(columns: Mapping[str, Mapping[str, object]]) -> Table:
    names = dict.fromkeys(name for settings in columns.values() for name in settings)
    rows = [[name, *(_format_setting(x.get(name)) for x in columns.values())] for name in names]
    return [["", *columns], *rows]


def _format_setting(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}={item}" for name, item in value.items())
    return "-" if value is None else str(value)


def render_template(name: str, **variables: object) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("outrider.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return templates.get_template(f"{name}.html.jinja").render(**variables)


def write_page(directory: Path, title: str, subtitle: str, sections: list[Section]) -> Path:
    page = render_template("report", title=title, subtitle=subtitle, sections=sections)
    write_atomically(directory / REPORT_FILE, page.encode(errors="replace"))
    return directory / REPORT_FILE
