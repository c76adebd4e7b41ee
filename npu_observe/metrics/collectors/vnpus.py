"""Exports every vNPU on a chip, whoever made it."""

from collections import Counter
from collections.abc import Sequence

from dra.model.devices import Mode
from dra.model.options import DriverMode
from dra.model.readings import Partitions
from npu_observe.attribution.claims import ClaimUsage, vnpu_holders
from npu_observe.attribution.snapshot import UsageSnapshot
from npu_observe.metrics.exposition import Family, LabelScope, MetricWriter

INFO = Family("npu_vnpu_info", "A vNPU that exists on the chip; always 1.")
CORES = Family("npu_vnpu_ai_cores", "AI cores of the vNPU.")
CPUS = Family("npu_vnpu_ai_cpus", "AI CPUs of the vNPU.")
IN_USE = Family("npu_vnpu_in_use", "1 if a container has the vNPU.")
MEMORY_TOTAL = Family("npu_vnpu_memory_total_bytes", "Memory size of the vNPU.")
MEMORY_USED = Family("npu_vnpu_memory_used_bytes", "Memory in use in the vNPU.")
UTILIZATION = Family("npu_vnpu_utilization_ratio", "Utilisation of the vNPU's own AI cores.")
FOREIGN = Family("npu_device_foreign_vnpus", "vNPUs that no claim explains, on a chip that we offer by DRA.")


def collect(snapshot: UsageSnapshot, writer: MetricWriter) -> None:
    for chip in snapshot.state.devices:
        if chip.reading is not None and chip.reading.partitions is not None:
            scope, usages = (
                writer.about(device=chip.device.name),
                snapshot.by_device.get(chip.device.name, ()),
            )
            _add_vnpus(scope, chip.reading.partitions, usages, snapshot.state.driver)


def _add_vnpus(scope: LabelScope, partitions: Partitions, usages: Sequence[ClaimUsage], driver: str) -> None:
    holders = vnpu_holders(usages, partitions.vnpus)
    placed = {id(usage) for usage in holders.values()}
    # The container runtime makes these shares' vNPUs, so only their templates are known.
    unplaced = [
        (share.template, usage.claim.foreign)
        for usage in usages
        if usage.mode is Mode.HARD and not usage.admin and id(usage) not in placed
        for share in usage.shares
        if share.vnpu_id is None
    ]
    expected = Counter(template for template, _ in unplaced)
    ours = Counter(template for template, foreign in unplaced if not foreign)
    unheld = Counter(vnpu.template for vnpu in partitions.vnpus if vnpu.id not in holders)

    for vnpu in partitions.vnpus:
        if vnpu.id in holders:
            owner = "foreign" if holders[vnpu.id].claim.foreign else "ours"
        elif ours[vnpu.template]:
            owner = "ours" if unheld[vnpu.template] <= ours[vnpu.template] else "unknown"
        else:
            owner = "foreign"
        own = scope.about(vnpu=vnpu.id)
        own.add(INFO, 1, template=vnpu.template, owner=owner)
        own.add(CORES, vnpu.ai_cores)
        own.add(CPUS, vnpu.ai_cpus)
        own.add(IN_USE, vnpu.in_use)
        own.add(MEMORY_TOTAL, vnpu.memory_total_bytes)
        own.add(MEMORY_USED, vnpu.memory_used_bytes)
        own.add(UTILIZATION, vnpu.utilization_ratio)
    if driver == DriverMode.DRA:  # otherwise every vNPU is meant to be someone else's work
        surplus = sum(max(count - expected[template], 0) for template, count in unheld.items())
        scope.add(FOREIGN, max(surplus - expected[None], 0))
