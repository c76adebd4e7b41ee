"""Gathers from the caches what is true of one group now: its pods, their chips, and any fault."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from dra.model.group_status import GroupReason, GroupStatus
from dra.model.groups import Member, MemberDevice
from dra.model.node_status import DeviceHolder, DeviceStatus
from npu_observe.controller.cached.devices import CachedClaim
from npu_observe.controller.cached.pods import GroupPod
from npu_observe.controller.caches import ClusterCaches
from npu_observe.controller.groups.capacity import current_devices
from npu_observe.controller.groups.workload import Workload
from npu_observe.controller.options import GroupOptions


@dataclass(frozen=True, slots=True)
class Trouble:
    """A reason to evict a group."""

    cause: GroupReason
    message: str
    since: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupFacts:
    """The input of the group's pure rules."""

    uid: str  # the NpuGroup's
    workload: Workload
    pods: Mapping[str, GroupPod]  # the workload's, by UID
    rivals: Sequence[str] = ()  # other workloads with the same label
    observed: Mapping[str, Member] = field(default_factory=dict)  # bound pods by UID, without their ranks
    claim_traces: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by the pod's UID
    node_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    fault: Trouble | None = None
    lost_nodes: frozenset[str] = frozenset()
    recheck_at: Sequence[float] = ()


def gather(
    caches: ClusterCaches,
    uid: str,
    status: GroupStatus,
    workload: Workload,
    labelled: Sequence[GroupPod],
    options: GroupOptions,
    now: float,
) -> GroupFacts:
    pods = {pod.uid: pod for pod in labelled if pod.workload == workload.name}
    members = status.membership.members
    observed, traces = {}, {}
    for pod in pods.values():
        if pod.node and (not pod.finished or status.membership.member(pod.uid)):
            observed[pod.uid], traces[pod.uid] = _observe(caches, pod, pod.node)
    names = {each.node for each in (*members, *observed.values()) if each.node}
    nodes = {name: node for name in names if (node := caches.node.one(name))}
    lost_at = {
        name: node.not_ready_since + options.node_lost_after
        for name, node in nodes.items()
        if node.not_ready_since is not None
    }
    # A pod with an address has run, so its Node was deleted, and is not merely too new for the cache.
    lost = {m.node for m in members if m.node and m.pod_ip and m.node not in nodes}
    lost |= {name for name, at in lost_at.items() if at <= now}
    working = [m for m in members if m.uid not in pods or not pods[m.uid].completed]
    return GroupFacts(
        uid=uid,
        workload=workload,
        pods=pods,
        rivals=sorted({pod.workload for pod in labelled if pod.active} - {workload.name}),
        observed=observed,
        claim_traces=traces,
        node_labels={name: node.labels for name, node in nodes.items()},
        fault=next(_faults(caches, working, lost), None),
        lost_nodes=frozenset(lost),
        recheck_at=[*lost_at.values(), *filter(None, [workload.recheck_at])],
    )


def _faults(caches: ClusterCaches, members: Sequence[Member], lost: set[str]) -> Iterator[Trouble]:
    for member in members:
        if member.node in lost:
            node = caches.node.one(member.node)
            message = f"node {member.node} of rank {member.rank} {'is not ready' if node else 'was deleted'}"
            yield Trouble(GroupReason.NODE_LOST, message, node.not_ready_since if node else None)
        npu_node = caches.npu_node.one(member.node)
        for device in member.devices:
            chip = npu_node and npu_node.status.device(device.name)
            if chip and chip.failed:
                message = f"{chip.name} on {member.node}, of rank {member.rank}, has failed: {chip.reason}"
                yield Trouble(GroupReason.CHIP_FAILED, message, chip.since)


def _observe(caches: ClusterCaches, pod: GroupPod, node: str) -> tuple[Member, tuple[str, ...]]:
    found = (caches.claim.one((pod.namespace, name)) for _, name in pod.claims)
    claims = [claim for claim in found if claim and pod.uid in claim.pods]
    chips, traces = _claimed(caches, claims, node)
    if not chips:
        chips, traces = _held(caches, pod, node)
    super_pods = {super_pod for _, super_pod in chips}
    is_whole = len(claims) == len(pod.claims)
    member = Member(
        rank=0,
        pod=pod.name,
        uid=pod.uid,
        node=node,
        pod_ip=pod.pod_ip,
        host_ip=pod.host_ip,
        super_pod_id=super_pods.pop() if len(super_pods) == 1 else None,
        devices=tuple(sorted({chip for chip, _ in chips if is_whole}, key=lambda chip: chip.physical_id)),
    )
    return member, tuple(dict.fromkeys(filter(None, traces)))


Chips = tuple[list[tuple[MemberDevice, int | None]], list[str]]  # each with its super pod; the claims' traces


def _claimed(caches: ClusterCaches, claims: Sequence[CachedClaim], node: str) -> Chips:
    """Under DRA. A chip that its slice leaves out for now makes the whole list unknown."""
    devices = current_devices(caches.slices_on.all(node)) if claims else {}
    chips, traces = [], []
    for claim in claims:
        for use in claim.uses:
            device = devices.get(use[:3])
            if device is None and use.pool == node:
                return [], []
            if device and isinstance(number := device.attribute("physicalID"), int):
                address, sdid = device.attribute("deviceIP"), device.attribute("superDeviceID")
                chips.append(
                    (MemberDevice(use.device, number, address, sdid), device.attribute("superPodID"))
                )
                traces.append(claim.trace_id(node))
    return chips, traces


def _held(caches: ClusterCaches, pod: GroupPod, node: str) -> Chips:
    """Under the device plugin, only the daemon knows. It names a pod's containers one after another."""
    npu_node = caches.npu_node.one(node)
    held: list[tuple[DeviceStatus, DeviceHolder]] = [
        (chip, holder)
        for chip in (npu_node.status.devices if npu_node else ())
        for holder in chip.holders
        if (holder.namespace, holder.pod) == (pod.namespace, pod.name) and holder.pod_uid in ("", pod.uid)
    ]
    chips = {
        (MemberDevice(chip.name, chip.physical_id, chip.device_ip, chip.super_device_id), chip.super_pod_id)
        for chip, _ in held
        if chip.physical_id is not None
    }
    if not pod.claims and len(chips) not in (amount for name, amount in pod.load.requests if "/" in name):
        return [], []
    return list(chips), [holder.trace_id for _, holder in held]
