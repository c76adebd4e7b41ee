"""Decides whether a pod's claims can be allocated on one node, and says why not."""

from collections.abc import Collection, Mapping, Sequence

from dra.kube.features import has_scheduler_bugs
from dra.kube.objects.resourceslice import SliceDevice
from npu_observe.cluster.scheduling.allocator import MAX_DEVICES, Judged, Pick, TooHardError, allocate
from npu_observe.cluster.scheduling.findings import Cause, Finding
from npu_observe.cluster.scheduling.needs import Demand
from npu_observe.cluster.scheduling.requests import DeviceRequest, Refusal, consumption, judge
from npu_observe.explain import shortage
from npu_observe.explain.result import NodeVerdict, Verdict

Outcome = tuple[Verdict, list[Finding]]


def fit(
    node: str, demand: Demand, devices: Sequence[SliceDevice], drivers: Collection[str], minor: int
) -> NodeVerdict:
    judged = {
        request: _judge_all(request, devices) for alternatives in demand.requests for request in alternatives
    }
    try:
        verdict, findings = _decide(demand, judged, drivers, minor)
    except TooHardError:
        verdict, findings = _unknown("there are too many combinations of devices to try")
    result = NodeVerdict(node, verdict, findings + _stripped(judged))
    if verdict is Verdict.BLOCKED:
        sized = (Cause.CORES, Cause.MEMORY, Cause.SHARE_SLOTS, Cause.TEMPLATE, Cause.IN_USE, Cause.COUNT)
        named = {
            each.request for each in findings if each.cause in (*sized, Cause.TOPOLOGY, Cause.COMBINATION)
        }
        result.largest_fit = {
            request.label: shortage.largest_fit(request, judged, demand.constraints)
            for request in judged
            if {request.label, None} & named
        }
    return result


def _judge_all(
    request: DeviceRequest, devices: Sequence[SliceDevice]
) -> dict[SliceDevice, Mapping[str, int] | Refusal]:
    """Most entries are placeholders, and those that nobody holds are all alike."""
    spares = [device for device in devices if device.is_placeholder and not device.taken]
    alike = dict.fromkeys(spares, judge(request, spares[0])) if spares else {}
    return {device: alike[device] if device in alike else judge(request, device) for device in devices}


def _unknown(message: str) -> Outcome:
    return Verdict.CANNOT_TELL, [Finding(Cause.UNKNOWN, message)]


def _refusals(judged: Judged, cause: Cause) -> list[tuple[DeviceRequest, SliceDevice, str]]:
    return [
        (request, device, each.detail)
        for request, devices in judged.items()
        for device, each in devices.items()
        if isinstance(each, Refusal) and each.cause is cause
    ]


def _decide(demand: Demand, judged: Judged, drivers: Collection[str], minor: int) -> Outcome:
    picks = allocate(demand.requests, judged, demand.constraints, repeat=False)
    if picks is None and any(request.count != 1 for request in judged):
        picks = allocate(demand.requests, judged, demand.constraints, repeat=True)
        if picks is not None and not has_scheduler_bugs(minor):
            return _unknown("it fits only if the scheduler gives one request several shares of one device")
    for request, device, key in _refusals(judged, Cause.SELECTOR_ERROR):
        # The scheduler goes through a slice in order, and stops at the first error or the first fit.
        order = list(judged[request])
        mine = [picked for owner, picked in picks or () if owner is request]
        if (
            picks is None
            or request.count is None
            or any(order.index(device) < order.index(each) for each in mine)
        ):
            message = (
                f"a selector reads {key}, which some of the node's devices lack; the scheduler stops there"
            )
            fix = f'correct the name, or test for it first with has() or `"{key}" in`'
            is_certain = picks is None or all(each.slice is device.slice for each in mine)
            verdict = Verdict.BLOCKED if is_certain else Verdict.CANNOT_TELL
            return verdict, [Finding(Cause.SELECTOR_ERROR, message, fix, request.label)]
    if unknown := _refusals(judged, Cause.UNKNOWN):
        return _unknown(unknown[0][2])
    return _obstacles(demand, judged, drivers, minor) if picks is None else _flaws(picks, judged, minor)


def _obstacles(demand: Demand, judged: Judged, drivers: Collection[str], minor: int) -> Outcome:
    alone = (
        alternatives
        for alternatives in demand.requests
        if allocate([alternatives], judged, (), repeat=True) is None
    )
    findings = [
        each
        for alternatives in alone
        for request in alternatives
        for each in shortage.explain_shortage(request, judged, drivers)
    ]
    if findings:
        return Verdict.BLOCKED, findings
    held = shortage.holders({device: None for each in judged.values() for device in each})
    if allocate(demand.requests, judged, (), repeat=True) is None:
        message = (
            f"each request fits alone, but not all together (a claim holds at most {MAX_DEVICES} devices)"
        )
        return Verdict.BLOCKED, [Finding(Cause.COMBINATION, message, "ask for less", holders=held)]
    matching = [each for each in demand.constraints if not each.distinct]
    if has_scheduler_bugs(minor) and allocate(demand.requests, judged, matching, repeat=True) is not None:
        return _unknown("distinctAttribute cannot be met, but the 1.34 scheduler does not always enforce it")
    unmet = [
        each for each in demand.constraints if allocate(demand.requests, judged, [each], repeat=True) is None
    ]
    rules = (
        f"{'different' if each.distinct else 'the same'} {each.attribute}"
        for each in unmet or demand.constraints
    )
    message = f"enough devices are free, but not with {' and '.join(rules)}"
    return Verdict.BLOCKED, [
        Finding(Cause.TOPOLOGY, message, "ask for fewer, or relax the constraint", holders=held)
    ]


def _flaws(picks: Sequence[Pick], judged: Judged, minor: int) -> Outcome:
    for position, (request, device) in enumerate(picks):
        if device.is_placeholder:
            message = (
                f"class {request.class_name} also selects placeholders, which the driver refuses to prepare"
            )
            fix = 'make the class select a mode, such as vnpuMode == "full"'
            return Verdict.FITS, [Finding(Cause.PLACEHOLDER, message, fix, request.label)]
        ordinal = sum(other is request for other, _ in picks[:position])
        entry = device.siblings[ordinal] if ordinal < len(device.siblings) else None
        if has_scheduler_bugs(minor) and (entry is None or isinstance(consumption(request, entry), Refusal)):
            instead = entry.name if entry else "an entry past the slice's end"
            message = f"{device.name} has room, but the 1.34 scheduler checks {instead} in its place"
            fix = "run npu-observe with --placeholders auto, or upgrade to Kubernetes 1.35"
            is_certain = (
                all(each.slice is device.slice for each in judged[request]) and "/" not in request.name
            )
            verdict = Verdict.BLOCKED if is_certain else Verdict.CANNOT_TELL
            return verdict, [Finding(Cause.SCHEDULER_BUG, message, fix, request.label)]
    return Verdict.FITS, []


def _stripped(judged: Judged) -> list[Finding]:
    for request, devices in judged.items():
        for device, each in devices.items():
            selected = not isinstance(each, Refusal) or each.cause not in (Cause.CLASS, Cause.SELECTOR)
            if selected and device.text("vnpuMode") in ("soft", "hard") and not device.shareable:
                message = f"{device.name} is sliced, but the API server drops allowMultipleAllocations"
                fix = (
                    "enable the DRAConsumableCapacity feature gate on the API server, scheduler and kubelets"
                )
                return [Finding(Cause.FEATURE_GATE, message, fix, request.label)]
    return []
