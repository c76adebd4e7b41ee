"""Advises a smaller quota for a workload whose peak use stayed far below it. Unknown use is never low."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from dra.model.devices import Mode
from dra.util.wording import counted
from npu_observe.billing.peaks import ClaimPeaks, Peak
from npu_observe.billing.rows import Row

FAR_BELOW = 0.5  # of the quota
HEADROOM = 1.25
LEAST_MEASURED = 0.9  # of the samples
LEAST_HOURS = 1.0  # that the workload's pods held their quota, all together
_CORE_STEP, _GIB = 0.05, 2**30


@dataclass(frozen=True, slots=True)
class Resource:
    """A workload's cores, as a fraction of a chip, or its bytes of memory on a chip."""

    quota: float | None
    peak: float | None  # None unless it was known nearly all of the time
    advised: float | None = None  # None keeps the quota


@dataclass(frozen=True, slots=True)
class Advice:
    """Says what one workload could ask for in each of its claims."""

    namespace: str
    workload: str
    cores: Resource
    memory: Resource
    text: str


def advise(workloads: Sequence[Row], claims: Sequence[ClaimPeaks]) -> list[Advice]:
    """Keep the order of the workloads."""
    members = defaultdict(list)
    for claim in claims:
        members[claim.namespace, claim.workload].append(claim)
    found = (_advice(row, own) for row in workloads if (own := members.get((row.namespace, row.name))))
    return list(filter(None, found))


def _resource(peaks: Sequence[Peak], step: float) -> Resource:
    """The highest peak is held against the smallest quota, so the advice suits every replica."""
    quota = min((each.quota for each in peaks if each.quota), default=None)
    peak = max((each.used for each in peaks if each.used is not None), default=None)
    is_known = sum(each.measured for each in peaks) >= LEAST_MEASURED * sum(each.samples for each in peaks)
    if quota is None or peak is None or not is_known:
        return Resource(quota, None)
    advised = round(max(math.ceil(round(peak * HEADROOM / step, 6)), 1) * step, 6)
    return Resource(quota, peak, advised if peak <= FAR_BELOW * quota and advised < quota else None)


def _advice(row: Row, claims: Sequence[ClaimPeaks]) -> Advice | None:
    cores = _resource([each.cores for each in claims], _CORE_STEP)
    memory = _resource([each.memory for each in claims], _GIB)
    modes = {mode for each in claims for mode in each.modes}
    counts = [each.chips for each in claims if each.chips]
    if len(modes) != 1 or not (counts and cores.quota):
        return None
    if row.hours.allocated < LEAST_HOURS * cores.quota * max(counts):
        return None
    if modes == {Mode.FULL} and max(counts) > 1:
        # A container can have only one share, so several chips can only become fewer.
        cores, memory = Resource(cores.quota, cores.peak), Resource(memory.quota, memory.peak)
        needed = max(1, *(each.used_chips for each in claims))
        is_far = memory.peak is not None and needed <= FAR_BELOW * min(counts)
        # Work on a chip with no memory of ours means that we cannot see its processes.
        is_seen = memory.peak or cores.peak == 0
        text = f"ask for {counted(needed, 'chip')}, not {min(counts)}" if is_far and is_seen else ""
    elif modes == {Mode.FULL} and not all(each.may_share for each in claims):
        return None
    else:
        text = _smaller(Mode(modes.pop()), cores, memory) if modes <= set(Mode) else ""
    return Advice(row.namespace, row.name, cores, memory, text) if text else None


def _smaller(mode: Mode, cores: Resource, memory: Resource) -> str:
    percent, gib = round((cores.advised or 0) * 100), round((memory.advised or 0) / _GIB)
    asked = {f"coreCapacity {percent}": percent, f"memCapacity {gib}Gi": gib}
    fields = " and ".join(text for text, amount in asked.items() if amount)
    if mode is Mode.SOFT:
        return fields and f"ask for {fields}"
    if not (percent and gib):  # a vNPU or a whole chip cannot give up just one of them
        return ""
    if mode is Mode.HARD:
        return f"ask for a smaller vNPU, if one has {percent}% of the cores and {gib} GiB"
    return f"ask for a soft share, with {fields}"
