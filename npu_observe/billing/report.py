"""Builds the usage report: device-hours by namespace and model, and the idlest claims."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from dra.util.errors import UserError
from npu_observe.billing.counters import LONGEST_GAP_SECONDS, Growth, growth
from npu_observe.billing.period import Period, written
from npu_observe.billing.prometheus import Labels, Prometheus, any_of, literal

_HOUR = 3600
_ACCOUNT = ("node", "namespace", "mode", "model")
_CLAIM_ON_DEVICE = "node, namespace, claim, device"
# Claims have gauges only, which are looked at this many times over the period.
_STEPS, _SHORTEST_STEP = 1000, 10
_NAMED_NODES = 5
_SCRAPED = "group by (node) (npu_observe_build_info)"


@dataclass(frozen=True, slots=True)
class Hours:
    """Splits the device-hours that were allocated into used, idle and unmeasured ones."""

    allocated: float
    used: float
    unmeasured: float

    @property
    def measured(self) -> float:
        return max(self.allocated - self.unmeasured, 0)

    @property
    def idle(self) -> float:
        return max(self.measured - self.used, 0)

    @property
    def utilization(self) -> float | None:
        return self.used / self.measured if self.measured > 1e-6 * self.allocated else None


@dataclass(frozen=True, slots=True)
class Row:
    """Gives the hours of one model or one claim in one namespace."""

    namespace: str
    name: str  # of a model or a claim
    hours: Hours


@dataclass(frozen=True, slots=True)
class Report:
    """Holds all that `npu-observe usage` prints."""

    period: Period
    namespaces: Sequence[Row]
    idlest: Sequence[Row]
    notes: Sequence[str]  # why the figures may be short


async def build_report(prometheus: Prometheus, period: Period, namespace: str | None, idlest: int) -> Report:
    matcher = f"namespace={literal(namespace)}" if namespace else 'namespace!=""'
    notes = await _check_history(prometheus, period)
    allocated, used, unmeasured = [
        await growth(prometheus, f"npu_{kind}_device_seconds_total", matcher, period)
        for kind in ("allocated", "used", "unmeasured")
    ]
    notes += await _check_gaps(prometheus, period, allocated)
    notes += await _check_unseen_nodes(prometheus, period, matcher)
    namespaces = _namespaces(allocated, used, unmeasured)
    claims: list[Row] = []
    if idlest and (with_claims := await _part_with_claims(prometheus, period, matcher)):
        step = max(with_claims.seconds // _STEPS, _SHORTEST_STEP)
        claims = await _idlest(prometheus, with_claims, step, matcher, idlest)
        if not claims:
            notes.append(
                f"no claim was seen idle; claims were looked at every {step} s, "
                "and only those whose core use is known can show as idle"
            )
    elif idlest and namespaces:
        notes.append("no claims are listed, because Prometheus has no sample of one in the period")
    return Report(period, namespaces, claims, [*notes, *prometheus.warnings])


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
    if fallen := [series for series, each in allocated.items() if each.fell_back]:
        notes.append(f"a counter of {_nodes(fallen)} fell by a little, which was not taken for a reset")
    return notes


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
    accounts: defaultdict[tuple[str, ...], float] = defaultdict(float)
    for series, value in seconds.items():
        account = tuple(dict(series).get(name, "") for name in _ACCOUNT)
        accounts[account] = max(accounts[account], value)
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
        if total
    ]


async def _part_with_claims(prometheus: Prometheus, period: Period, matcher: str) -> Period | None:
    """Drop the empty start of the period, as a young Prometheus has, so that the rest gets finer steps."""

    async def has_claims(part: Period) -> bool:
        seen = f"last_over_time(npu_claim_core_quota_ratio{{{matcher}}}[{part.seconds}s])"
        return bool(await prometheus.query(f"count({seen})", part.end))

    while period.seconds > _STEPS * _SHORTEST_STEP:
        middle = period.start + period.seconds // 2
        if await has_claims(Period(period.start, middle)):
            return period
        period = Period(middle, period.end)
    return period if await has_claims(period) else None


async def _idlest(prometheus: Prometheus, period: Period, step: int, matcher: str, count: int) -> list[Row]:
    def gauges(matchers: str) -> tuple[str, str]:
        quota, used = (
            f"max by ({_CLAIM_ON_DEVICE}) (npu_claim_core_{kind}_ratio{{{matchers}}})"
            for kind in ("quota", "used")
        )
        return quota, used

    def hours(gauge: str) -> str:
        # Half a second less keeps the first moment out, which Prometheus 2 would include.
        window = period.seconds * 1000 - 500
        return f"sum_over_time((sum by (namespace, claim) ({gauge}))[{window}ms:{step}s]) * {step} / {_HOUR}"

    quota, used = gauges(matcher)
    idle = await _summed(prometheus, period, f"topk({count}, {hours(f'{quota} - {used}')} > 0)")
    if not idle:
        return []
    names = any_of(claim for _, claim in idle)
    quota, used = gauges(f"{matcher}, claim=~{names}")
    held, busy, unknown = [
        await _summed(prometheus, period, hours(gauge)) for gauge in (quota, used, f"{quota} unless {used}")
    ]
    rows = [Row(*key, Hours(held.get(key, 0), busy.get(key, 0), unknown.get(key, 0))) for key in idle]
    return sorted(rows, key=lambda row: (-row.hours.idle, row.namespace, row.name))


async def _summed(prometheus: Prometheus, period: Period, expr: str) -> dict[tuple[str, str], float]:
    samples = await prometheus.query(f"sum by (namespace, claim) ({expr})", period.end)
    return {(each.labels.get("namespace", ""), each.labels.get("claim", "")): each.value for each in samples}
