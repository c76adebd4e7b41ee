"""Builds the usage report: device-hours by namespace and model, and the idlest claims."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from dra.util.errors import UserError
from npu_observe.billing.period import Period, written
from npu_observe.billing.prometheus import Prometheus, literal

_HOUR = 3600
_ACCOUNT = "node, namespace, mode, model"
_CLAIM_ON_DEVICE = "node, namespace, claim, device"
# Claims have gauges only, which are looked at this many times over the period.
_STEPS, _SHORTEST_STEP = 1000, 10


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
    namespaces = await _namespaces(prometheus, period, matcher)
    claims = await _idlest(prometheus, period, matcher, idlest) if idlest else []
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
    if await prometheus.query(f"count(count by ({_ACCOUNT}) ({seen}) > 1)", period.end):
        notes.append(
            "some nodes have several series, of which only the largest counts; "
            "scrape each node once, with its name as `instance`"
        )
    return notes


async def _namespaces(prometheus: Prometheus, period: Period, matcher: str) -> list[Row]:
    async def hours(kind: str) -> dict[tuple[str, str], float]:
        increase = f"increase(npu_{kind}_device_seconds_total{{{matcher}}}[{period.seconds}s])"
        return await _summed(prometheus, period, "model", f"max by ({_ACCOUNT}) ({increase}) / {_HOUR}")

    allocated, used, unmeasured = await hours("allocated"), await hours("used"), await hours("unmeasured")
    rows = [
        Row(*key, Hours(total, used.get(key, 0), unmeasured.get(key, 0))) for key, total in allocated.items()
    ]
    return sorted((row for row in rows if row.hours.allocated), key=lambda row: (row.namespace, row.name))


async def _idlest(prometheus: Prometheus, period: Period, matcher: str, count: int) -> list[Row]:
    step = max(period.seconds // _STEPS, _SHORTEST_STEP)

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
    idle = await _summed(prometheus, period, "claim", f"topk({count}, {hours(f'{quota} - {used}')} > 0)")
    if not idle:
        return []
    names = literal(
        "|".join(sorted({re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", claim) for _, claim in idle}))
    )
    quota, used = gauges(f"{matcher}, claim=~{names}")
    held, busy, unknown = [
        await _summed(prometheus, period, "claim", hours(gauge))
        for gauge in (quota, used, f"{quota} unless {used}")
    ]
    rows = [Row(*key, Hours(held.get(key, 0), busy.get(key, 0), unknown.get(key, 0))) for key in idle]
    return sorted(rows, key=lambda row: (-row.hours.idle, row.namespace, row.name))


async def _summed(
    prometheus: Prometheus, period: Period, label: str, expr: str
) -> dict[tuple[str, str], float]:
    samples = await prometheus.query(f"sum by (namespace, {label}) ({expr})", period.end)
    return {(each.labels.get("namespace", ""), each.labels.get(label, "")): each.value for each in samples}
