"""Prints a usage report as a table, JSON or CSV."""

import csv
import io
import json
from collections.abc import Sequence

from npu_observe.billing.period import written
from npu_observe.billing.report import Report, Row
from npu_observe.terminal import printable, table

_FIGURES = ("allocated_hours", "used_hours", "idle_hours", "unmeasured_hours", "utilization_ratio")
_HEADINGS = ("ALLOCATED", "USED", "IDLE", "UNMEASURED", "UTILISATION")


def _figures(row: Row) -> list[float | None]:
    hours = row.hours
    figures = (hours.allocated, hours.used, hours.idle, hours.unmeasured, hours.utilization)
    return [None if figure is None else round(figure, 6) for figure in figures]


def as_json(report: Report) -> str:
    def objects(column: str, rows: Sequence[Row]) -> list[dict[str, object]]:
        keys = ("namespace", column, *_FIGURES)
        return [dict(zip(keys, (row.namespace, row.name, *_figures(row)), strict=True)) for row in rows]

    document = {
        "from": written(report.period.start),
        "to": written(report.period.end),
        "namespaces": objects("model", report.namespaces),
        "idlest": objects("claim", report.idlest),
        "notes": report.notes,
    }
    return json.dumps(document, indent=2) + "\n"


def _cell(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_csv(report: Report, part: str) -> str:
    column, rows = ("claim", report.idlest) if part == "idlest" else ("model", report.namespaces)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("namespace", column, *_FIGURES))
    for row in rows:
        figures = ("" if figure is None else f"{figure:.6f}" for figure in _figures(row))
        writer.writerow((_cell(row.namespace), _cell(row.name), *figures))
    return text.getvalue()


def _table(column: str, rows: Sequence[Row]) -> str:
    lines = []
    for row in rows:
        *hours, ratio = _figures(row)
        cells = ["<0.01" if figure and figure < 0.005 else f"{figure:.2f}" for figure in hours]
        lines.append([row.namespace, row.name, *cells, None if ratio is None else f"{ratio:.0%}"])
    return table(("NAMESPACE", column, *_HEADINGS), lines)


def as_table(report: Report) -> str:
    parts = [f"Device-hours from {written(report.period.start)} to {written(report.period.end)}"]
    parts.append(_table("MODEL", report.namespaces) if report.namespaces else "No allocations are recorded.")
    if report.idlest:
        parts += ["Idlest allocations, by their core quota", _table("CLAIM", report.idlest)]
    return "\n\n".join(parts) + "\n"
