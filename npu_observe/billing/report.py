"""Builds the usage report: device-hours by namespace and model, the idlest workloads, and advice."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from dra.util.errors import UserError
from npu_observe.billing import claims
from npu_observe.billing.counters import LONGEST_GAP_SECONDS, Growth, growth
from npu_observe.billing.peaks import claim_peaks
from npu_observe.billing.period import Period, written
from npu_observe.billing.prometheus import Labels, Prometheus, any_of, literal
from npu_observe.billing.quota_advice import Advice, advise
from npu_observe.billing.rows import Hours, Row

_HOUR = 3600
_ACCOUNT = ("node", "namespace", "mode", "model")
_NAMED_NODES = 5
_ASK_FOR_LESS = "try one namespace, or fewer days"
_SCRAPED = "group by (node) (npu_observe_build_info)"


@dataclass(frozen=True, slots=True)
class Report:
    """Holds all that `npu-observe usage` prints."""

    period: Period
    namespaces: Sequence[Row]
    notes: Sequence[str]  # why the figures may be short
    idlest: Sequence[Row] = ()
    workloads: Sequence[Row] = ()
    advice: Sequence[Advice] = ()
    group_by: str | None = None  # a label of namespaces
    groups: Sequence[Row] = ()
    is_priced: bool = False

    def noting(self, *notes: str) -> "Report":
        return replace(self, notes=[*self.notes, *notes])


async def build_report(prometheus: Prometheus, period: Period, namespace: str | None, most: int) -> Report:
    """`most` limits the lists of claims, workloads and advice."""
    matcher = f"namespace={literal(namespace)}" if namespace else 'namespace!=""'
    notes = await _check_history(prometheus, period)
    allocated, used, unmeasured = [
        await growth(prometheus, f"npu_{kind}_device_seconds_total", matcher, period)
        for kind in ("allocated", "used", "unmeasured")
    ]
    notes += await _check_gaps(prometheus, period, allocated)
    notes += _check_falls(allocated, used, unmeasured)
    notes += await _check_unseen_nodes(prometheus, period, matcher)
    report = Report(period, _namespaces(allocated, used, unmeasured), notes)
    try:
        report = await _with_claims(report, prometheus, matcher, most) if most else report
    except UserError as error:  # these queries are the slowest, and the bill does not need them
        report = report.noting(f"no claims or workloads are listed: {error}; {_ASK_FOR_LESS}")
    return report.noting(*prometheus.warnings)


async def _with_claims(report: Report, prometheus: Prometheus, matcher: str, most: int) -> Report:
    period = await claims.part_with_claims(prometheus, report.period, matcher)
    if period is None:
        unseen = "no claims are listed, because Prometheus has no sample of one in the period"
        return report.noting(unseen) if report.namespaces else report
    names = await claims.workloads_of(prometheus, period, matcher)
    rows = await claims.claim_rows(prometheus, period, matcher, names)
    idlest, workloads = list(filter(claims.is_idle, rows)), claims.workload_rows(rows)
    if not idlest:
        report = report.noting(
            f"no claim was seen idle; claims were looked at every {claims.step_seconds(period)} s, "
            "and only those whose core use is known can show as idle"
        )
    try:
        advice = advise(workloads, await claim_peaks(prometheus, period, matcher, names))
    except UserError as error:
        advice, report = [], report.noting(f"no advice is given: {error}; {_ASK_FOR_LESS}")
    if len(advice) > most:
        report = report.noting(f"{most} of {len(advice)} pieces of advice are shown; --idlest shows more")
    return replace(report, idlest=idlest[:most], workloads=workloads[:most], advice=advice[:most])


async def _check_history(prometheus: Prometheus, period: Period) -> list[str]:
    seen = f"last_over_time(npu_allocated_device_seconds_total[{period.seconds}s])"
    groups = await prometheus.query(f"group by (exported_namespace) ({seen})", period.end)
    if any(group.labels for group in groups):
        raise UserError("Prometheus put the exporter's namespace over the tenants'; scrape with honor_labels")
    notes = []
    if not await prometheus.query("count(npu_observe_build_info)", period.start):
        notes.append(
            f"Prometheus has no data from npu-observe at {written(period.start)}, where the period starts"
        )
    if await prometheus.query(f"count(count by ({', '.join(_ACCOUNT)}) ({seen}) > 1)", period.end):
        notes.append(
            "some nodes have several series, of which only the largest counts; "
            "scrape each node once, with its name as `instance`"
        )
    return notes


async def _check_gaps(
    prometheus: Prometheus, period: Period, allocated: Mapping[Labels, Growth]
) -> list[str]:
    notes = []
    if resumed := {series: each.across_start for series, each in allocated.items() if each.across_start > 0}:
        notes.append(
            f"there is a gap in the scrapes of {_nodes(resumed)} over the period's start; "
            f"the {sum(_hours(resumed).values()):.2f} device-hours of that gap all count in this period"
        )
    scraped = {each.labels.get("node") for each in await prometheus.query(_SCRAPED, period.end)}
    if silent := [series for series in allocated if dict(series).get("node") not in scraped]:
        notes.append(
            f"Prometheus has no data from {_nodes(silent)} at the period's end; "
            "time since the last scrape counts in the period of the next one"
        )
    return notes


def _check_falls(*counters: Mapping[Labels, Growth]) -> list[str]:
    fallen = [series for counter in counters for series, each in counter.items() if each.fell_back]
    if not fallen:
        return []
    return [
        f"a counter of {_nodes(fallen)} fell by a little, which was not taken for a reset; "
        "the fall is subtracted in this period, so hours can be negative"
    ]


async def _check_unseen_nodes(prometheus: Prometheus, period: Period, matcher: str) -> list[str]:
    """Name the nodes whose gap covers the whole period. They have counters before it and after it."""

    async def nodes(selector: str, start: int, end: int) -> set[Labels]:
        seen = f"group by (node) (last_over_time({selector}[{end - start}s]))"
        return {each.series for each in await prometheus.query(seen, end)} if end > start else set()

    latest = min(int(time.time()), period.end + LONGEST_GAP_SECONDS)
    unseen = await nodes(f"npu_allocated_device_seconds_total{{{matcher}}}", period.end, latest)
    if unseen:
        unseen -= await nodes("npu_observe_build_info", period.start, period.end)
    if unseen:
        names = any_of(dict(each).get("node", "") for each in unseen)
        selector = f"npu_allocated_device_seconds_total{{{matcher}, node=~{names}}}"
        unseen = await nodes(selector, period.start - LONGEST_GAP_SECONDS, period.start)
    if not unseen:
        return []
    return [
        f"Prometheus has no data from {_nodes(unseen)} in the whole period; "
        "that time counts in the period of the next scrape"
    ]


def _nodes(series: Iterable[Labels]) -> str:
    names = sorted({dict(each).get("node", "a node") for each in series})
    more = f" and {len(names) - _NAMED_NODES} more" if len(names) > _NAMED_NODES else ""
    return ", ".join(names[:_NAMED_NODES]) + more


def _hours(seconds: Mapping[Labels, float]) -> dict[tuple[str, str], float]:
    """Sum by namespace and model. An account that is scraped twice counts once."""
    accounts: dict[tuple[str, ...], float] = {}
    for series, value in seconds.items():
        account = tuple(dict(series).get(name, "") for name in _ACCOUNT)
        accounts[account] = max(accounts.get(account, value), value)
    hours: defaultdict[tuple[str, str], float] = defaultdict(float)
    for (_, namespace, _, model), value in accounts.items():
        hours[namespace, model] += value / _HOUR
    return hours


def _namespaces(*counters: Mapping[Labels, Growth]) -> list[Row]:
    allocated, used, unmeasured = (
        _hours({series: each.total for series, each in counter.items()}) for counter in counters
    )
    return [
        Row(*key, Hours(total, used.get(key, 0), unmeasured.get(key, 0)))
        for key, total in sorted(allocated.items())
        if total or used.get(key) or unmeasured.get(key)
    ]
