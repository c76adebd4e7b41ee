"""Exports what is allocated, and what would still fit."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from dra.hardware.vendor import Host
from dra.model.devices import Mode
from dra.model.holders import UnknownCause
from dra.model.node import DeviceState, NodeState
from dra.model.options import DriverMode
from dra.model.readings import Vnpu
from dra.policy.vnpu_capacity import free_room
from dra.vendors import registry
from npu_observe.attribution.claims import ClaimUsage, occupants
from npu_observe.attribution.snapshot import UsageSnapshot
from npu_observe.metrics.exposition import Family, LabelScope, MetricWriter

ALLOCATED = Family("npu_device_allocated_ratio", "Fraction of the chip that claims hold.")
CHARGED = Family("npu_device_charged_ratio", "Fraction of the chip that claims are charged for.")
FREE_VNPUS = Family("npu_device_free_vnpus", "How many more vNPUs of this template alone would fit.")
FREE_CORES = Family("npu_device_free_share_core_ratio", "AI cores of the largest soft share that would fit.")
FREE_MEMORY = Family("npu_device_free_share_memory_bytes", "Memory of the largest soft share that would fit.")
FREE_DEVICES = Family("npu_node_free_devices", "Whole chips that a new claim could get.")
FREE_GROUP = Family("npu_node_largest_free_hccs_group_devices", "Most free whole chips in one HCCS group.")
UNKNOWN_HOLDERS = Family("npu_node_unknown_holders", "Reasons why free and allocated figures are absent.")
RESOURCE_DEVICES = Family("npu_resource_devices", "Devices behind an extended resource name.")
RESOURCE_HEALTHY = Family("npu_resource_healthy_devices", "Those of them that are healthy, held or not.")


def _total(parts: Iterable[float | None]) -> float | None:
    total = 0.0
    for part in parts:
        if part is None:
            return None
        total += part
    return round(total, 9)


def _vnpus(chip: DeviceState) -> tuple[Vnpu, ...]:
    return chip.reading.partitions.vnpus if chip.reading and chip.reading.partitions else ()


def _open(chip: DeviceState) -> bool:
    return bool(chip.healthy if chip.schedulable is None else chip.schedulable)


def _whole(chip: DeviceState) -> bool:
    return chip.mode in (Mode.FULL, None) and not _vnpus(chip)


def collect(snapshot: UsageSnapshot, writer: MetricWriter) -> None:
    state = snapshot.state
    for chip in state.devices:
        if state.sees_claims(name := chip.device.name):
            _add_allocation(writer.about(device=name), chip, snapshot.by_device.get(name, ()), state.driver)
    if state.sees_claims():
        _add_free_devices(writer, state, snapshot.by_device)
    causes = Counter(each.cause for each in state.unknown_holders)
    for cause in UnknownCause if state.devices else ():
        writer.add(UNKNOWN_HOLDERS, causes[cause], cause=cause)
    _add_resources(writer, state)


def _add_allocation(scope: LabelScope, chip: DeviceState, usages: Sequence[ClaimUsage], driver: str) -> None:
    owners = [usage for usage in usages if not usage.admin]
    size = chip.device.memory_total_bytes
    cores = _total(usage.core_quota_ratio for usage in occupants(owners))
    memory = _total(usage.memory_quota_bytes for usage in occupants(owners))
    shares = sum(len(usage.shares) for usage in owners)
    scope.add(ALLOCATED, cores, resource="core")
    if size and memory is not None:
        scope.add(ALLOCATED, memory / size, resource="memory")
    if chip.mode is Mode.SOFT and driver != DriverMode.OBSERVE_ONLY:
        scope.add(ALLOCATED, shares / chip.share_count, resource="shares")
    elif chip.mode in (Mode.FULL, None):
        scope.add(ALLOCATED, len(occupants(owners)), resource="shares")
    scope.add(CHARGED, _total(usage.charge(chip.device) for usage in owners))

    if driver != DriverMode.DRA:
        return  # only DRA cuts a chip on demand
    if chip.mode is Mode.SOFT and size and cores is not None and memory is not None:
        fits = _open(chip) and shares < chip.share_count and cores < 1 and memory < size
        scope.add(FREE_CORES, round(1 - cores, 9) if fits else 0)
        scope.add(FREE_MEMORY, size - int(memory) if fits else 0)
    elif chip.mode is Mode.HARD and (partitioning := chip.device.partitioning):
        room = free_room(partitioning, [share for usage in owners for share in usage.shares], _vnpus(chip))
        cores_and_cpus = (0, 0) if not _open(chip) else room and (room.ai_cores, room.ai_cpus)
        for template in partitioning.templates if cores_and_cpus else ():
            needs = zip(cores_and_cpus or (), (template.ai_cores, template.ai_cpus), strict=True)
            scope.add(
                FREE_VNPUS,
                min((free // need for free, need in needs if need), default=0),
                template=template.name,
            )


def _add_free_devices(
    node: LabelScope, state: NodeState, by_device: Mapping[str, Sequence[ClaimUsage]]
) -> None:
    free = [
        chip.device
        for chip in state.devices
        if _whole(chip) and _open(chip) and all(usage.admin for usage in by_device.get(chip.device.name, ()))
    ]
    if state.devices:
        node.add(FREE_DEVICES, len(free))
    if any(chip.device.hccs_group is not None for chip in state.devices):
        groups = Counter(device.hccs_group for device in free if device.hccs_group is not None)
        node.add(FREE_GROUP, max(groups.values(), default=0))


def _add_resources(node: LabelScope, state: NodeState) -> None:
    health: dict[str, list[bool]] = {}
    for chip in state.devices:
        if chip.resource_name:
            whole = health.setdefault(chip.resource_name, [])
            if _whole(chip):
                whole.append(bool(chip.healthy))
            elif state.driver != DriverMode.DRA and (vendor := registry.for_device(chip.device.name)):
                # A device plugin offers each ready-made vNPU.
                for vnpu in _vnpus(chip):
                    name = vendor.conventions(Host(Path("/"))).resource_name(chip.device, vnpu.template)
                    health.setdefault(name, []).append(bool(chip.healthy))
    for resource, devices in health.items():
        node.add(RESOURCE_DEVICES, len(devices), resource=resource)
        node.add(RESOURCE_HEALTHY, sum(devices), resource=resource)
