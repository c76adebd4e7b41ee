"""Exports each claim's quota and use, and the memory that no claim explains."""

from collections.abc import Iterable, Mapping, Sequence

from dra.model.holders import UnknownCause
from dra.model.pods import Pod
from dra.model.readings import Reading
from npu_observe.attribution.claims import ClaimUsage
from npu_observe.attribution.snapshot import UsageSnapshot
from npu_observe.metrics.exposition import Family, LabelScope, MetricWriter

INFO = Family("npu_claim_info", "A claim's hold on a chip; always 1.")
POD = Family("npu_claim_pod_info", "A pod that uses the claim; always 1.")
WORKLOAD = Family(
    "npu_claim_workload_info", "The Deployment, Job or other owner of the claim's pods; always 1."
)
MEMORY_QUOTA = Family("npu_claim_memory_quota_bytes", "Memory granted; nominal for a vNPU.")
MEMORY_USED = Family("npu_claim_memory_used_bytes", "Memory used by all of the claim's containers.")
CORE_QUOTA = Family("npu_claim_core_quota_ratio", "AI cores granted, as a fraction of the chip.")
CORE_USED = Family("npu_claim_core_used_ratio", "AI cores used, as a fraction of the chip.")
CORE_SOURCE = Family("npu_claim_core_source_info", "How the claim's core use is known; always 1.")
CONTAINER_MEMORY = Family("npu_container_memory_used_bytes", "Memory used by one container's processes.")
CONTAINER = Family("npu_container_info", "A container of Docker or containerd that holds the chip; always 1.")
STOPPED = Family(
    "npu_container_stopped_timestamp_seconds", "When a recovery stopped a container that it has yet to start."
)
UNATTRIBUTED = Family(
    "npu_device_memory_unattributed_bytes", "Used memory that no claim explains, with the driver's reserve."
)
UNCLAIMED = Family("npu_device_unclaimed_process_memory_bytes", "Memory of processes matched to no claim.")


def collect(snapshot: UsageSnapshot, writer: MetricWriter) -> None:
    _add_claims(writer, snapshot.usages, snapshot.state.pods)
    for stopped in snapshot.state.stopped_containers:
        for device in stopped.devices:
            ref = stopped.ref
            writer.add(
                STOPPED, stopped.signalled_at, namespace=ref.namespace, container=ref.name, device=device
            )
    # Processes that no claim explains are what these series are there to show.
    unknown = [each for each in snapshot.state.unknown_holders if each.cause is not UnknownCause.PROCESSES]
    for chip in snapshot.state.devices:
        name = chip.device.name
        if chip.reading is not None and not any(each.concerns(name) for each in unknown):
            _add_unattributed(writer.about(device=name), chip.reading, snapshot.by_device.get(name, ()))


def _newest(usages: Iterable[ClaimUsage]) -> Iterable[ClaimUsage]:
    """Keep one usage for each set of labels: a claim made again under its name replaces the older one."""
    newest: dict[tuple[str, str, str], ClaimUsage] = {}
    for usage in usages:
        ref = usage.claim.ref
        key = (ref.namespace, ref.name, usage.device)
        other = newest.get(key)
        if ref.name and (other is None or (other.claim.prepared_at or 0) <= (usage.claim.prepared_at or 0)):
            newest[key] = usage
    return newest.values()


def _add_claims(node: LabelScope, usages: Iterable[ClaimUsage], pods: Mapping[str, Pod]) -> None:
    for usage in _newest(usages):
        claim = usage.claim
        scope = node.about(namespace=claim.ref.namespace, claim=claim.ref.name, device=usage.device)
        scope.add(
            INFO,
            1,
            api=claim.api,
            claim_uid=claim.ref.uid,
            mode=usage.mode,
            policy=usage.policy,
            template=usage.template,
            trace_id=claim.trace_id,
        )
        for pod in dict.fromkeys(ref.name for ref in claim.pods):
            scope.add(POD, 1, pod=pod)
        for workload in dict.fromkeys(pods[ref.uid].workload for ref in claim.pods if ref.uid in pods):
            if workload:
                scope.add(WORKLOAD, 1, workload=workload)
        if plain := claim.container:
            scope.add(CONTAINER, 1, container=plain.name, container_id=plain.id, runtime=plain.runtime)
        scope.add(MEMORY_QUOTA, usage.memory_quota_bytes)
        scope.add(MEMORY_USED, usage.memory_used_bytes)
        scope.add(CORE_QUOTA, usage.core_quota_ratio)
        if usage.core_source is not None:
            scope.add(CORE_USED, usage.core_used_ratio)
            scope.add(CORE_SOURCE, 1, source=usage.core_source)
        for use in {(use.pod, use.container): use for use in usage.containers}.values():
            scope.add(CONTAINER_MEMORY, use.memory_used_bytes, pod=use.pod, container=use.container)


def _add_unattributed(scope: LabelScope, reading: Reading, usages: Sequence[ClaimUsage]) -> None:
    if reading.processes is not None:
        listed = sum(process.memory_bytes for process in reading.processes)
        scope.add(UNCLAIMED, listed - sum(p.memory_bytes for usage in usages for p in usage.processes))
    known = [usage.memory_used_bytes for usage in usages if usage.memory_used_bytes is not None]
    if reading.memory_used_bytes is not None and len(known) == len(usages):
        # The two figures come from separate calls, so the parts can briefly exceed the whole.
        scope.add(UNATTRIBUTED, max(reading.memory_used_bytes - sum(known), 0))
