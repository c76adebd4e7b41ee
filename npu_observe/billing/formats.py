"""Prints a usage report as tables, JSON or CSV."""

import csv
import io
import itertools
import json
from collections.abc import Sequence
from dataclasses import astuple

from npu_observe.billing.period import written
from npu_observe.billing.quota_advice import Advice, Resource
from npu_observe.billing.report import Report
from npu_observe.billing.rows import Row, total_cost
from npu_observe.terminal import UNKNOWN, printable, table

PARTS = ("namespaces", "groups", "workloads", "idlest", "advice")
_HEADINGS = {
    "allocated_hours": "ALLOCATED",
    "used_hours": "USED",
    "idle_hours": "IDLE",
    "unmeasured_hours": "UNMEASURED",
    "utilization_ratio": "UTILISATION",
}
_COSTS = ("cost", "idle_cost")
_ADVICE = (
    *("core_quota_ratio", "core_peak_ratio", "core_advised_ratio"),
    *("memory_quota_bytes", "memory_peak_bytes", "memory_advised_bytes"),
)

Value = str | float | None
Record = dict[str, Value]


def _columns(report: Report, part: str) -> tuple[str, ...]:
    """A column that is new or optional comes last, so that scripts can count on the others' places."""
    costs = _COSTS if report.is_priced else ()
    return {
        "namespaces": ("namespace", "model", *_HEADINGS, *costs, *(("group",) if report.group_by else ())),
        "groups": ("group", "model", *_HEADINGS, *costs),
        "workloads": ("namespace", "workload", *_HEADINGS),
        "idlest": ("namespace", "claim", *_HEADINGS, "workload"),
        "advice": ("namespace", "workload", *_ADVICE, "advice"),
    }[part]


def _record(row: Row | Advice, name_column: str) -> Record:
    record: Record = {"namespace": row.namespace, "workload": row.workload}
    if isinstance(row, Advice):
        record.update(zip(_ADVICE, (*astuple(row.cores), *astuple(row.memory)), strict=True))
        record["advice"] = row.text
        return record
    hours = row.hours
    figures = (hours.allocated, hours.used, hours.idle, hours.unmeasured, hours.utilization)
    record.update(zip((*_HEADINGS, *_COSTS), (*figures, row.cost, row.idle_cost), strict=True))
    record["group"], record[name_column] = row.group, row.name
    return record


def _rounded(value: Value) -> Value:
    return round(value, 6) if isinstance(value, float) else value


def _records(report: Report, part: str) -> list[Record]:
    columns = _columns(report, part)
    records = (_record(row, columns[1]) for row in getattr(report, part))
    return [{column: _rounded(record[column]) for column in columns} for record in records]


def as_json(report: Report) -> str:
    document = {
        "from": written(report.period.start),
        "to": written(report.period.end),
        **{part: _records(report, part) for part in PARTS},
        "group_by": report.group_by,
        "total_cost": _rounded(total_cost(report.namespaces)) if report.is_priced else None,
        "notes": report.notes,
    }
    return json.dumps(document, indent=2) + "\n"


def _csv_cell(column: str, value: Value) -> str:
    if not isinstance(value, str):
        return "" if value is None else f"{value:.{0 if column.endswith('bytes') else 6}f}"
    text = printable(value)  # a spreadsheet would run a cell that starts like a formula
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_csv(report: Report, part: str) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_columns(report, part))
    writer.writerows(itertools.starmap(_csv_cell, record.items()) for record in _records(report, part))
    return text.getvalue()


def _table_cell(column: str, value: Value) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if column.endswith("ratio"):
        return f"{value:.0%}"
    if 0 < abs(value) < 0.005:
        return "<0.01" if value > 0 else ">-0.01"
    return f"{value:z.2f}"


def _table(report: Report, part: str) -> str:
    headings = _HEADINGS | {"group": printable(report.group_by or "").upper()}
    header = [headings.get(column, column.replace("_", " ").upper()) for column in _columns(report, part)]
    return table(
        header, (list(itertools.starmap(_table_cell, each.items())) for each in _records(report, part))
    )


def _peak(resource: Resource, scale: float, form: str) -> str:
    return "/".join(
        UNKNOWN if each is None else form.format(each * scale) for each in (resource.peak, resource.quota)
    )


def _advice_table(advice: Sequence[Advice]) -> str:
    rows = (
        (a.namespace, a.workload, _peak(a.cores, 100, "{:.0f}%"), _peak(a.memory, 2**-30, "{:.1f}"), a.text)
        for a in advice
    )
    return table(("NAMESPACE", "WORKLOAD", "PEAK CORES", "PEAK GiB", "ADVICE"), rows)


def _costs(report: Report) -> str:
    def line(name: str, rows: Sequence[Row]) -> str:
        return printable(f"{name}: {_table_cell('cost', total_cost(rows)) or 'unknown'}")

    groups = itertools.groupby(report.groups, key=lambda row: row.group)
    lines = [line(f"Cost of {group or 'the rest'}", list(rows)) for group, rows in groups]
    return "\n".join([*lines, line("Total cost", report.namespaces)])


def as_table(report: Report) -> str:
    parts = [f"Device-hours from {written(report.period.start)} to {written(report.period.end)}"]
    if report.groups:
        parts.append(_table(report, "groups"))
    parts.append(_table(report, "namespaces") if report.namespaces else "No allocations are recorded.")
    if report.is_priced:
        parts.append(_costs(report))
    if report.workloads:
        parts += ["Idlest workloads, by their core quota", _table(report, "workloads")]
    if report.idlest:
        parts += ["Idlest allocations, by their core quota", _table(report, "idlest")]
    if report.advice:
        parts += ["Quotas that could be smaller, as peak/quota on one chip", _advice_table(report.advice)]
    return "\n\n".join(parts) + "\n"
