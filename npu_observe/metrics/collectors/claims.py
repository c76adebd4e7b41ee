"""Each claim's quota and use, and the memory that no claim explains."""

from collections.abc import Iterable, Sequence

from dra.model.readings import Reading
from npu_observe.attribution.claims import ClaimUsage
from npu_observe.metrics.exposition import Family, LabelScope

INFO = Family("npu_claim_info", "A claim's hold on a chip; always 1.")
POD = Family("npu_claim_pod_info", "A pod that uses the claim; always 1.")
MEMORY_QUOTA = Family("npu_claim_memory_quota_bytes", "Memory granted; nominal for a vNPU.")
MEMORY_USED = Family("npu_claim_memory_used_bytes", "Memory used by all of the claim's containers.")
CORE_QUOTA = Family("npu_claim_core_quota_ratio", "AI cores granted, as a fraction of the chip.")
CORE_USED = Family("npu_claim_core_used_ratio", "AI cores used, as a fraction of the chip.")
CORE_SOURCE = Family("npu_claim_core_source_info", "How the claim's core use is known; always 1.")
CONTAINER_MEMORY = Family("npu_container_memory_used_bytes", "Memory used by one container's processes.")
UNATTRIBUTED = Family(
    "npu_device_memory_unattributed_bytes", "Used memory that no claim explains, with the driver's reserve."
)
UNCLAIMED = Family("npu_device_unclaimed_process_memory_bytes", "Memory of processes matched to no claim.")


def named(everything: Iterable[ClaimUsage]) -> Iterable[ClaimUsage]:
    """One holding for each set of labels: a claim made again under its name replaces its predecessor."""
    newest: dict[tuple[str, str, str], ClaimUsage] = {}
    for holding in everything:
        ref = holding.claim.ref
        key = (ref.namespace, ref.name, holding.device)
        rival = newest.get(key)
        if ref.name and (rival is None or (rival.claim.prepared_at or 0) <= (holding.claim.prepared_at or 0)):
            newest[key] = holding
    return newest.values()


def add_claims(node: LabelScope, everything: Iterable[ClaimUsage]) -> None:
    for holding in named(everything):
        claim = holding.claim
        subject = node.about(namespace=claim.ref.namespace, claim=claim.ref.name, device=holding.device)
        subject.add(
            INFO,
            1,
            api=claim.api,
            claim_uid=claim.ref.uid,
            mode=holding.mode,
            policy=holding.policy,
            template=holding.template,
            trace_id=claim.trace_id,
        )
        for pod in dict.fromkeys(ref.name for ref in claim.pods):
            subject.add(POD, 1, pod=pod)
        subject.add(MEMORY_QUOTA, holding.memory_quota_bytes)
        subject.add(MEMORY_USED, holding.memory_used_bytes)
        subject.add(CORE_QUOTA, holding.core_quota_ratio)
        if holding.core_source is not None:
            subject.add(CORE_USED, holding.core_used_ratio)
            subject.add(CORE_SOURCE, 1, source=holding.core_source)
        for use in {(use.pod, use.container): use for use in holding.containers}.values():
            subject.add(CONTAINER_MEMORY, use.memory_used_bytes, pod=use.pod, container=use.container)


def add_unexplained(subject: LabelScope, reading: Reading, tenants: Sequence[ClaimUsage]) -> None:
    if reading.processes is not None:
        listed = sum(process.memory_bytes for process in reading.processes)
        subject.add(UNCLAIMED, listed - sum(p.memory_bytes for held in tenants for p in held.processes))
    known = [held.memory_used_bytes for held in tenants if held.memory_used_bytes is not None]
    if reading.memory_used_bytes is not None and len(known) == len(tenants):
        # The two figures come from separate calls, so the parts can briefly exceed the whole.
        subject.add(UNATTRIBUTED, max(reading.memory_used_bytes - sum(known), 0))
