"""Decides whether a pod's claims can be allocated on one node, and says why not."""

from collections.abc import Mapping, Sequence

from dra.kube.features import has_scheduler_bugs, repeats_shared_devices
from dra.kube.objects.resourceslice import SliceDevice
from npu_observe.cluster.scheduling.allocator import MAX_DEVICES, Judged, Pick, TooHardError, allocate, usable
from npu_observe.cluster.scheduling.findings import Cause, Finding
from npu_observe.cluster.scheduling.needs import Demand
from npu_observe.cluster.scheduling.requests import Constraint, DeviceRequest, Refusal, consumption, judge
from npu_observe.explain import shortage
from npu_observe.explain.result import NodeVerdict, Verdict
from npu_observe.explain.shortage import NodeFacts

Outcome = tuple[Verdict, list[Finding]]


def fit(node: NodeFacts, demand: Demand, devices: Sequence[SliceDevice], minor: int) -> NodeVerdict:
    judged = {
        request: _judge_all(request, devices) for alternatives in demand.requests for request in alternatives
    }
    try:
        verdict, findings = _decide(demand, judged, node, minor)
    except TooHardError:
        verdict, findings = _unknown("there are too many combinations of devices to try")
    result = NodeVerdict(node.name, verdict, findings + _stripped(judged))
    result.usable_devices = len(
        {device for request in judged for device in usable(request, judged) if not device.is_placeholder}
    )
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


def _may_repeat(judged: Judged, minor: int) -> bool:
    return repeats_shared_devices(minor) and any(
        request.count != 1 and any(device.shareable for device in usable(request, judged))
        for request in judged
    )


def _decide(demand: Demand, judged: Judged, node: NodeFacts, minor: int) -> Outcome:
    picks = allocate(demand.requests, judged, demand.constraints, repeat=False)
    if picks is None and _may_repeat(judged, minor):
        picks = allocate(demand.requests, judged, demand.constraints, repeat=True)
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
    return _obstacles(demand, judged, node, minor) if picks is None else _flaws(picks, judged, minor)


def _obstacles(demand: Demand, judged: Judged, node: NodeFacts, minor: int) -> Outcome:
    repeat = _may_repeat(judged, minor)

    def fits(requests: Sequence[Sequence[DeviceRequest]], constraints: Sequence[Constraint] = ()) -> bool:
        return allocate(requests, judged, constraints, repeat=repeat) is not None

    findings = [
        each
        for alternatives in demand.requests
        if not fits([alternatives])
        for request in alternatives
        for each in shortage.explain_shortage(request, judged, node)
    ]
    if findings:
        return Verdict.BLOCKED, findings
    held = shortage.holders({device: None for each in judged.values() for device in each})
    tainted = _only_for_taints(demand, judged, node, repeat)
    if not fits(demand.requests):
        if repeats_shared_devices(minor) and any(_is_all_shares(request, judged) for request in judged):
            return _unknown("the requests do not fit together, but before 1.36 `All` can over-commit a chip")
        message = (
            f"each request fits alone, but not all together (a claim holds at most {MAX_DEVICES} devices)"
        )
        if tainted:
            return Verdict.BLOCKED, [*tainted, Finding(Cause.COMBINATION, message)]
        return Verdict.BLOCKED, [Finding(Cause.COMBINATION, message, "ask for less", holders=held)]
    matching = [each for each in demand.constraints if not each.distinct]
    if has_scheduler_bugs(minor) and matching != demand.constraints and fits(demand.requests, matching):
        return _unknown("distinctAttribute cannot be met, but the 1.34 scheduler does not always enforce it")
    several = demand.constraints if len(demand.constraints) > 1 else ()
    unmet = [each for each in several if not fits(demand.requests, [each])]
    rules = (
        f"{'different' if each.distinct else 'the same'} {each.attribute}"
        for each in unmet or demand.constraints
    )
    message = f"enough devices are free, but not with {' and '.join(rules)}"
    if tainted:
        return Verdict.BLOCKED, [*tainted, Finding(Cause.TOPOLOGY, message)]
    fix = f"{'wait for a holder to end, ' if held else ''}ask for fewer, or relax the constraint"
    return Verdict.BLOCKED, [Finding(Cause.TOPOLOGY, message, fix, holders=held)]


def _is_all_shares(request: DeviceRequest, judged: Judged) -> bool:
    return request.count is None and any(device.shareable for device in usable(request, judged))


def _only_for_taints(demand: Demand, judged: Judged, node: NodeFacts, repeat: bool) -> list[Finding]:
    """Names the tainted devices with which the pod would fit, if it would."""
    lifted = {request: dict(usable(request, judged)) for request in judged}
    idle = [(request, device) for request, device, _ in _refusals(judged, Cause.TAINT) if not device.taken]
    for request, device in idle:
        if not isinstance(taken := consumption(request, device), Refusal):
            lifted[request][device] = taken
    is_counted = all(request.count for request in judged)
    picks = idle and is_counted and allocate(demand.requests, lifted, demand.constraints, repeat=repeat)
    return shortage.tainted(picks or (), judged, node)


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
