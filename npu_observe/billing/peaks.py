"""Reads each claim's peak use. Every sample counts here, because a step could miss the peak."""

from collections.abc import Mapping
from dataclasses import dataclass

from dra.vendors.names import vendor_names
from npu_observe.billing.claims import HOLDING, ClaimKey, at_each_step, by_claim, label_by_claim, own_workload
from npu_observe.billing.period import Period
from npu_observe.billing.prometheus import Prometheus, any_of


@dataclass(frozen=True, slots=True)
class Peak:
    """One claim's use of cores or of memory, on each of its chips."""

    quota: float | None  # the smallest
    used: float | None  # the most
    samples: float
    measured: float  # samples at which the use was known


@dataclass(frozen=True, slots=True, kw_only=True)
class ClaimPeaks:
    """All that advice needs to know of one claim."""

    namespace: str
    workload: str
    modes: frozenset[str]
    cores: Peak
    memory: Peak
    chips: int | None  # the most at one time; None if no step saw the claim
    used_chips: int  # on which it ever had any memory
    may_share: bool  # False where only whole chips are handed out


async def _whole_only(prometheus: Prometheus, period: Period, matcher: str) -> set[ClaimKey]:
    """Soft shares exist only for pods, and only on some vendors' chips."""

    def seen(selector: str) -> str:
        return f"last_over_time({selector}[{period.seconds}s])"

    containers, claims = (seen(f"npu_{kind}_info{{{matcher}}}") for kind in ("container", "claim"))
    sharing = any_of(each.metric_label for each in vendor_names() if each.has_soft_shares)
    other_chips = seen(f"npu_device_info{{vendor!~{sharing}}}")
    either = f"{containers} or ({claims} and on (node, device) {other_chips})"
    return set(await by_claim(prometheus, period, "group", either))


async def claim_peaks(
    prometheus: Prometheus, period: Period, matcher: str, workloads: Mapping[ClaimKey, str]
) -> list[ClaimPeaks]:
    def over_time(function: str, metric: str) -> str:
        return (
            f"max by ({HOLDING}) ({function}_over_time(npu_claim_{metric}{{{matcher}}}[{period.seconds}s]))"
        )

    async def peaks(resource: str, unit: str) -> dict[ClaimKey, Peak]:
        quota, used = f"{resource}_quota_{unit}", f"{resource}_used_{unit}"
        asked = (("min", "min", quota), ("max", "max", used), ("sum", "count", quota), ("sum", "count", used))
        least, most, samples, measured = [
            await by_claim(prometheus, period, how, over_time(function, metric))
            for how, function, metric in asked
        ]
        return {
            key: Peak(least[key], most.get(key), samples.get(key, 0), measured.get(key, 0)) for key in least
        }

    cores, memory = await peaks("core", "ratio"), await peaks("memory", "bytes")
    modes = await label_by_claim(prometheus, period, f"npu_claim_info{{{matcher}}}", "mode")
    # A claim's name can come back on other chips, so its series do not tell how many it held at once.
    held = f"count by (namespace, claim) (max by ({HOLDING}) (npu_claim_core_quota_ratio{{{matcher}}}))"
    chips = await by_claim(prometheus, period, "max", f"max_over_time({at_each_step(held, period)})")
    used_chips = await by_claim(prometheus, period, "count", f"{over_time('max', 'memory_used_bytes')} > 0")
    whole_only = await _whole_only(prometheus, period, matcher)
    unknown = Peak(None, None, 0, 0)
    return [
        ClaimPeaks(
            namespace=key[0],
            workload=workloads.get(key) or own_workload(key[1]),
            modes=frozenset(modes.get(key, ())),
            cores=cores.get(key, unknown),
            memory=memory.get(key, unknown),
            chips=int(chips[key]) if key in chips else None,
            used_chips=int(used_chips.get(key, 0)),
            may_share=key not in whole_only,
        )
        for key in cores.keys() | memory.keys()
    ]
