"""Puts into words why one request cannot be served on one node, and what could be."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from dra.kube.objects.resourceslice import SliceDevice
from dra.model import allocations as names
from dra.model.devices import Policy
from dra.model.node_status import DeviceStatus
from dra.util.wording import counted, some
from npu_observe.cluster.scheduling import cel
from npu_observe.cluster.scheduling.allocator import Judged, Pick, needed, usable
from npu_observe.cluster.scheduling.findings import Cause, Finding
from npu_observe.cluster.scheduling.requests import Constraint, DeviceRequest, Refusal, amount, unmet_selector
from npu_observe.explain import taint_advice

_SETTINGS = (("full", None), ("hard", None), *(("soft", policy.value) for policy in Policy))
_WAIT = "ask for less, or wait for a holder to end"
_FIXES = {
    Cause.SELECTOR: "compare the selector with `kubectl get resourceslices -o yaml`",
    Cause.CAPACITY: "name a capacity exactly as the slice does",
    Cause.TEMPLATE: "ask for a template's size, or for a whole chip",
    Cause.IN_USE: "wait for a holder to end",
}


class NodeFacts(NamedTuple):
    """What a finding needs to know of a node, besides its devices."""

    name: str
    drivers: Collection[str]
    withheld: Mapping[str, DeviceStatus]


def _setting(mode: str | None, policy: str | None) -> str:
    return f"{mode}/{policy}" if policy else str(mode)


def _listed(devices: Iterable[SliceDevice]) -> str:
    return some([device.name for device in devices], 4)


def holders(devices: Iterable[SliceDevice]) -> tuple[str, ...]:
    held: dict[str, dict[str, None]] = defaultdict(dict)
    for device in devices:
        for holder in device.holders:
            held[holder][device.name] = None
    return tuple(f"{holder} ({', '.join(chips)})" for holder, chips in held.items())


def _settings_that_match(request: DeviceRequest, device: SliceDevice) -> list[str]:
    """Ask the class about the same chip in each mode."""
    matching = []
    for mode, policy in _SETTINGS if device.text("vnpuMode") else ():
        attributes = {
            key: each for key, each in device.spec["attributes"].items() if key != "schedulingPolicy"
        }
        attributes |= {"vnpuMode": {"string": mode}} | (
            {"schedulingPolicy": {"string": policy}} if policy else {}
        )
        try:
            if not unmet_selector(
                request.device_class.get("spec", {}), device.driver, {"attributes": attributes}
            ):
                matching.append(_setting(mode, policy))
        except (cel.MissingKeyError, cel.CannotTellError):
            continue
    return matching


def _nothing_in_class(
    request: DeviceRequest, devices: Sequence[SliceDevice], drivers: Collection[str]
) -> Finding:
    for driver, example in {device.driver: device for device in devices}.items():
        if settings := _settings_that_match(request, example):
            ours = (device for device in devices if device.driver == driver)
            present = Counter(_setting(each.text("vnpuMode"), each.text("schedulingPolicy")) for each in ours)
            has = ", ".join(f"{count} {setting}" for setting, count in present.items())
            message = (
                f"class {request.class_name} needs a chip in mode {' or '.join(settings)}; "
                f"the node offers {has}"
            )
            fix = "use another class, or set a chip's mode; if it is set, run `npu-observe doctor` there"
            return Finding(Cause.MODE, message, fix, request.label)
    if devices:
        message = f"class {request.class_name} selects none of the node's {counted(len(devices), 'device')}"
        return Finding(
            Cause.CLASS, message, "check the class's selectors, and that its driver runs here", request.label
        )
    if drivers:
        message = f"{', '.join(sorted(drivers))} runs here but offers no device"
        return Finding(Cause.MISSING_SLICE, message, "run `npu-observe doctor` on the node", request.label)
    fix = "if it has NPUs, check that the driver's pod runs there"
    return Finding(Cause.MISSING_SLICE, "the node has no ResourceSlice", fix, request.label)


def _refused(
    request: DeviceRequest, refusal: Refusal, devices: Sequence[SliceDevice], node: NodeFacts
) -> Finding:
    held: tuple[str, ...] = ()
    if capacity := refusal.capacity:
        best = max(devices, key=lambda device: device.free(capacity))
        free = f"{amount(capacity, best.free(capacity))} of {amount(capacity, best.totals[capacity])}"
        message, held = f"needs {refusal.detail}; at most {free} is free, on {best.name}", holders(devices)
    elif refusal.cause is Cause.IN_USE:
        message, held = f"{counted(len(devices), 'matching device')} in use", holders(devices)
    elif refusal.cause is Cause.TAINT:
        message = f"{_listed(devices)}: tainted {refusal.detail}"
        if refusal.rule:
            advice = taint_advice.for_rule(refusal.rule)
        else:
            chips = dict.fromkeys(device.name for device in devices)
            advice = taint_advice.for_chips(refusal.detail, node.name, chips, node.withheld)
        return Finding(Cause.TAINT, message, advice, request.label)
    elif refusal.cause is Cause.SELECTOR:
        message = f"`{refusal.detail}` is false for {_listed(devices)}"
    else:
        message = refusal.detail
    fix = _FIXES.get(refusal.cause, _WAIT if held else "ask for less")
    return Finding(refusal.cause, message, fix, request.label, held)


def tainted(picks: Iterable[Pick], judged: Judged, node: NodeFacts) -> list[Finding]:
    """Names those of the picked devices that are refused."""
    refused: dict[tuple[DeviceRequest, Refusal], list[SliceDevice]] = defaultdict(list)
    for request, device in picks:
        if isinstance(refusal := judged[request][device], Refusal):
            refused[request, refusal].append(device)
    return [_refused(request, refusal, devices, node) for (request, refusal), devices in refused.items()]


def explain_shortage(request: DeviceRequest, judged: Judged, node: NodeFacts) -> list[Finding]:
    real = {device: each for device, each in judged[request].items() if not device.is_placeholder}
    by_refusal: dict[Refusal, list[SliceDevice]] = defaultdict(list)
    for device, refusal in real.items():
        if isinstance(refusal, Refusal) and refusal.cause is not Cause.CLASS:
            by_refusal[refusal].append(device)
    free = [device for device in usable(request, judged) if device in real]
    if not by_refusal and not free:
        return [_nothing_in_class(request, list(real), node.drivers)]
    selected = {
        refusal: devices for refusal, devices in by_refusal.items() if refusal.cause is not Cause.SELECTOR
    }
    matching, count = len(free) + sum(map(len, selected.values())), needed(request, judged)
    too_few = matching < count and not any(device.shareable for device in free)
    findings = [_refused(request, *each, node) for each in (by_refusal if too_few else selected).items()]
    if matching and (too_few or not findings):
        message = (
            f"needs {counted(count, 'device')}; the node has {matching} of this kind, {len(free)} with room"
        )
        findings.insert(0, Finding(Cause.COUNT, message, "ask for fewer", request.label, holders(free)))
    return findings


def _candidates(request: DeviceRequest, judged: Judged) -> list[SliceDevice]:
    """Those that a smaller request could have."""
    sizes = (Cause.CORES, Cause.MEMORY, Cause.TEMPLATE, Cause.CAPACITY)
    return [
        device
        for device, each in judged[request].items()
        if (not isinstance(each, Refusal) or each.cause in sizes)
        and not (device.is_placeholder or device.taken or device.spec.get("taints") or device.rules)
    ]


def largest_fit(request: DeviceRequest, judged: Judged, constraints: Sequence[Constraint]) -> str:
    devices = _candidates(request, judged)
    vnpus = [
        (cores, cpus, f"{name} (aiCore {cores}, aiCPU {cpus}) on {device.name}")
        for device in devices
        for name, cores, cpus in device.templates
        if cores <= device.free(names.AI_CORE_CAPACITY) and cpus <= device.free(names.AI_CPU_CAPACITY)
    ]
    if vnpus:
        return max(vnpus, key=lambda each: each[:2])[2]
    shares = [d for d in devices if d.shareable and not d.templates and all(map(d.free, d.totals))]
    if shares:
        best = max(shares, key=lambda d: min((d.free(name) / d.totals[name] for name in d.totals), default=1))
        sizes = [name for name in best.totals if name != names.SHARE_CAPACITY]
        return ", ".join(f"{name} {amount(name, best.free(name))}" for name in sizes) + f" on {best.name}"
    same = [each.attribute for each in constraints if each.covers(request) and not each.distinct]
    groups = Counter(tuple(map(device.attribute, same)) for device in devices if not device.shareable)
    most = max((size for values, size in groups.items() if None not in values), default=0)
    return (
        counted(most, "whole device") + (f" with one {', '.join(same)}" if same else "")
        if most
        else "nothing"
    )
