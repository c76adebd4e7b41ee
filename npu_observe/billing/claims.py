"""Works out each claim's and each workload's hours. Claims have only gauges, so these are estimates."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from npu_observe.billing.period import Period
from npu_observe.billing.prometheus import Prometheus
from npu_observe.billing.rows import Hours, Row, summed

HOLDING = "node, namespace, claim, device"
_HOUR = 3600
_STEPS, _SHORTEST_STEP = 1000, 10  # the gauges are looked at this many times over the period
_LEAST_IDLE_HOURS = 1e-9  # less is the error of floating-point sums
# A later source of a claim's workload replaces an earlier one.
_NAMED_BY = (
    ("npu_container_info", "container", "Container/"),
    ("npu_claim_pod_info", "pod", "Pod/"),
    ("npu_claim_workload_info", "workload", ""),
)

ClaimKey = tuple[str, str]  # namespace and name


def step_seconds(period: Period) -> int:
    return max(period.seconds // _STEPS, _SHORTEST_STEP)


def at_each_step(expr: str, period: Period) -> str:
    # Half a second less keeps the first moment out, which Prometheus 2 would include.
    return f"({expr})[{period.seconds * 1000 - 500}ms:{step_seconds(period)}s]"


async def by_claim(prometheus: Prometheus, period: Period, how: str, expr: str) -> dict[ClaimKey, float]:
    """`how` is an aggregation, such as `sum`."""
    samples = await prometheus.query(f"{how} by (namespace, claim) ({expr})", period.end)
    return {(each.labels.get("namespace", ""), each.labels.get("claim", "")): each.value for each in samples}


async def label_by_claim(
    prometheus: Prometheus, period: Period, selector: str, label: str
) -> dict[ClaimKey, set[str]]:
    seen = f"group by (namespace, claim, {label}) (last_over_time({selector}[{period.seconds}s]))"
    found = defaultdict(set)
    for labels, _ in await prometheus.query(seen, period.end):
        found[labels.get("namespace", ""), labels.get("claim", "")].add(labels.get(label, ""))
    return found


async def part_with_claims(prometheus: Prometheus, period: Period, matcher: str) -> Period | None:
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


async def claim_rows(
    prometheus: Prometheus, period: Period, matcher: str, workloads: Mapping[ClaimKey, str]
) -> list[Row]:
    """Return every claim, the idlest first."""

    async def hours(gauge: str) -> dict[ClaimKey, float]:
        steps = at_each_step(f"sum by (namespace, claim) ({gauge})", period)
        return await by_claim(
            prometheus, period, "sum", f"sum_over_time({steps}) * {step_seconds(period)} / {_HOUR}"
        )

    quota, used = (
        f"max by ({HOLDING}) (npu_claim_core_{kind}_ratio{{{matcher}}})" for kind in ("quota", "used")
    )
    held, busy, unknown = [await hours(gauge) for gauge in (quota, used, f"{quota} unless {used}")]
    return _idlest_first(
        Row(*key, Hours(total, busy.get(key, 0), unknown.get(key, 0)), workloads.get(key))
        for key, total in held.items()
    )


async def workloads_of(prometheus: Prometheus, period: Period, matcher: str) -> dict[ClaimKey, str]:
    """A claim that several workloads share stands for itself."""
    found: dict[ClaimKey, str] = {}
    for metric, label, kind in _NAMED_BY:
        for key, names in (await label_by_claim(prometheus, period, f"{metric}{{{matcher}}}", label)).items():
            found[key] = kind + min(names) if len(names) == 1 else own_workload(key[1])
    return found


def own_workload(claim: str) -> str:
    return f"Claim/{claim}"


def is_idle(row: Row) -> bool:
    return row.hours.idle > _LEAST_IDLE_HOURS


def workload_rows(claims: Sequence[Row]) -> list[Row]:
    """Return the sum of each workload's claims, the idlest first."""
    members = defaultdict(list)
    for row in claims:
        members[row.namespace, row.workload or own_workload(row.name)].append(row)
    return _idlest_first(Row(*key, summed(rows)) for key, rows in members.items())


def _idlest_first(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (-row.hours.idle, -row.hours.allocated, row.namespace, row.name))
