"""Works out what each claim holds and uses of each chip. It does no I/O, and unknown is None."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from dra.model.claims import Api, Claim, Share
from dra.model.devices import Device, Mode, Policy
from dra.model.node import DeviceState, NodeState
from dra.model.pods import Container, Pod
from dra.model.readings import Process, Reading, Vnpu

# Recent kernel time by device and soft share's slot; only its proportions mean anything.
Work = Mapping[str, Mapping[int, float]]


class UsageSource(StrEnum):
    """Says how a claim's core use is known."""

    MEASURED = "measured"  # a whole chip, a vNPU that reports itself, or a share with no process
    SOLE_TENANT = "sole_tenant"  # the chip's figure, as no other share runs anything
    ESTIMATED = "estimated"  # the chip's figure, split by the shares' kernel statistics


@dataclass(frozen=True, slots=True)
class ContainerUse:
    """Gives the memory that one container uses on one chip."""

    pod: str
    container: str
    memory_used_bytes: int


@dataclass(slots=True, kw_only=True)
class ClaimUsage:
    """Gives one claim's quota and use of one chip. Core ratios are fractions of the whole chip."""

    claim: Claim
    device: str
    shares: tuple[Share, ...]
    mode: Mode
    policy: Policy | None
    template: str | None  # several are joined by "+"
    admin: bool  # has no quota
    core_quota_ratio: float | None
    memory_quota_bytes: int | None
    memory_used_bytes: int | None = None
    pods: Mapping[str, Pod] | None = field(default=None, repr=False)  # the node's, if `processes` are certain
    processes: tuple[Process, ...] = ()
    core_used_ratio: float | None = None
    core_source: UsageSource | None = None

    @property
    def containers(self) -> tuple[ContainerUse, ...]:
        """It is worked out when asked for, because most rounds of samples are never shown."""
        return () if self.pods is None else _containers(self, self.pods)

    def charge(self, device: Device) -> float | None:
        """Return how many devices these shares are charged as."""
        if self.admin:
            return 0.0
        memory, total = self.memory_quota_bytes, device.memory_total_bytes
        if self.mode is Mode.SOFT and memory and total:
            return max(self.core_quota_ratio or 0.0, memory / total)
        return self.core_quota_ratio


def attribute_usage(state: NodeState, work: Work | None = None) -> tuple[ClaimUsage, ...]:
    """Return each claim's usage of each chip, in the claims' order. Estimates need `work`."""
    usages = tuple(usage for claim in state.claims for usage in quotas(claim))
    on_device = by_device(usages)
    for chip in state.devices:
        on_chip = on_device.get(chip.device.name)
        if on_chip and chip.reading is not None:
            _attribute_memory(on_chip, chip.reading, state.pods)
            _attribute_cores(on_chip, chip.reading, (work or {}).get(chip.device.name))
            _read_vnpus(on_chip, chip.reading)
            _forget_earlier_use(on_chip, chip, state.taken_at + state.interval)
    return usages


def quotas(claim: Claim) -> list[ClaimUsage]:
    """Return the claim's quota on each of its chips, with no use filled in."""
    grouped: dict[str, list[Share]] = {}
    for share in claim.shares:
        grouped.setdefault(share.device, []).append(share)
    return [_merged(claim, device, shares) for device, shares in grouped.items()]


def by_device(usages: Iterable[ClaimUsage]) -> dict[str, list[ClaimUsage]]:
    grouped: dict[str, list[ClaimUsage]] = {}
    for usage in usages:
        grouped.setdefault(usage.device, []).append(usage)
    return grouped


def occupants(usages: Sequence[ClaimUsage]) -> list[ClaimUsage]:
    """Return those that take room on one chip. Several plain containers can be given the same whole chip."""
    whole = [usage for usage in usages if usage.claim.container and usage.mode is Mode.FULL]
    return whole[:1] or [usage for usage in usages if not usage.admin]


def _merged(claim: Claim, device: str, shares: list[Share]) -> ClaimUsage:
    owned = [share for share in shares if not share.admin]
    first = (owned or shares)[0]
    core, memory, template = first.core_ratio, first.memory_bytes, first.template
    if not owned:
        core = memory = None
    elif len(owned) > 1 and first.mode is not Mode.FULL:
        cores = [share.core_ratio for share in owned if share.core_ratio is not None]
        sizes = [share.memory_bytes for share in owned if share.memory_bytes is not None]
        core = round(sum(cores), 9) if len(cores) == len(owned) else None
        memory = sum(sizes) if len(sizes) == len(owned) else None
        template = "+".join(sorted(share.template for share in owned if share.template)) or None
    return ClaimUsage(
        claim=claim,
        device=device,
        shares=tuple(owned or shares),
        mode=first.mode,
        policy=first.policy,
        template=template,
        admin=not owned,
        core_quota_ratio=core,
        memory_quota_bytes=memory,
    )


def _names(container: Container, usage: ClaimUsage) -> bool:
    claim = usage.claim
    if claim.api is Api.DEVICE_PLUGIN:
        return claim.ref.name.partition("/")[2] == container.name
    for use in container.claims:
        if use.claim == claim.ref.name and (
            use.request is None or use.request.partition("/")[0] in [each.request for each in usage.shares]
        ):
            return True
    return False


def users(usage: ClaimUsage, pods: Mapping[str, Pod]) -> list[tuple[Pod, Container]]:
    """Return the containers that name the claim."""
    own = [pods[uid] for uid in pod_uids(usage.claim, pods) if uid in pods]
    return [(pod, container) for pod in own for container in pod.containers if _names(container, usage)]


def pod_uids(claim: Claim, pods: Mapping[str, Pod]) -> list[str]:
    uids = [ref.uid for ref in claim.pods if ref.uid]
    if len(uids) < len(claim.pods):
        names = {ref.name for ref in claim.pods if not ref.uid}
        uids += [p.uid for p in pods.values() if p.name in names and p.namespace == claim.ref.namespace]
    return uids


def _attribute_memory(usages: Sequence[ClaimUsage], reading: Reading, pods: Mapping[str, Pod]) -> None:
    # A busy chip that lists no process hides them from us, as it does from an unprivileged container.
    if reading.processes is None or (not reading.processes and reading.utilization_ratio):
        return
    uids = [pod_uids(usage.claim, pods) for usage in usages]
    of_pod: dict[str | None, list[int]] = {}
    for index, own in enumerate(uids):
        for uid in own:
            of_pod.setdefault(uid, []).append(index)

    plain = [(index, each.claim.container) for index, each in enumerate(usages) if each.claim.container]
    doubtful: set[int] = set()
    for process in reading.processes:
        owners = of_pod.get(process.pod_uid) or [index for index, own in plain if own.owns(process)]
        pod = pods.get(process.pod_uid or "")
        if pod is not None and process.container_id:
            # The pod's status can lag behind a new container; the pod alone decides until then.
            for container in pod.containers:
                if container.id == process.container_id:
                    owners = [index for index in owners if _names(container, usages[index])]
        if len(owners) > 1:
            owners = [index for index in owners if not usages[index].admin] or owners
        if len(owners) == 1:
            usages[owners[0]].processes += (process,)
        else:
            doubtful.update(owners)

    # A process whose cgroup names no pod may be anyone's, so having none then proves nothing.
    all_placed = all(process.pod_uid for process in reading.processes)
    for index, usage in enumerate(usages):
        # Some chips do not list the processes inside their vNPUs.
        surely_none = usage.mode is not Mode.HARD and (
            not reading.processes
            or (all_placed and bool(uids[index]))
            or (usage.claim.container is not None and all(each.is_placed for each in reading.processes))
        )
        if index not in doubtful and (usage.processes or surely_none):
            usage.memory_used_bytes = sum([process.memory_bytes for process in usage.processes])
            usage.pods = pods


def _containers(usage: ClaimUsage, pods: Mapping[str, Pod]) -> tuple[ContainerUse, ...]:
    if plain := usage.claim.container:
        return (ContainerUse("", plain.name, sum(process.memory_bytes for process in usage.processes)),)
    used: dict[str | None, int] = {}
    for process in usage.processes:
        used[process.container_id] = used.get(process.container_id, 0) + process.memory_bytes
    named = [(pod, container) for pod, container in users(usage, pods) if container.id]
    complete = used.keys() <= {container.id for _, container in named}
    return tuple(
        ContainerUse(pod.name, container.name, used.get(container.id, 0))
        for pod, container in named
        if container.id in used or (container.running and complete)
    )


def _attribute_cores(
    usages: Sequence[ClaimUsage], reading: Reading, work: Mapping[int, float] | None
) -> None:
    chip_ratio = reading.utilization_ratio
    owners = [usage for usage in usages if not usage.admin]
    if chip_ratio is None or any(usage.mode is Mode.HARD for usage in owners):
        return
    processes = reading.processes or ()
    if len(owners) == 1 and owners[0].mode is Mode.FULL:
        owner = owners[0]
        visited = owner.memory_used_bytes is not None and any(
            (process.pod_uid or (owner.claim.container and process.is_placed))
            and process not in owner.processes
            for process in processes
        )
        if not visited:
            owner.core_used_ratio, owner.core_source = chip_ratio, UsageSource.MEASURED
        return
    if len(owners) == 1 and not processes:
        owners[0].core_used_ratio, owners[0].core_source = chip_ratio, UsageSource.SOLE_TENANT
        return
    if not processes and chip_ratio > 0:
        return  # something runs that the list does not show

    busy = [usage for usage in owners if usage.processes]
    for usage in owners:
        if usage.memory_used_bytes is not None and not usage.processes:
            usage.core_used_ratio, usage.core_source = 0.0, UsageSource.MEASURED
    if sum(len(usage.processes) for usage in busy) < len(processes):
        return  # a process of no claim causes part of the chip's figure
    if len(busy) == 1:
        busy[0].core_used_ratio, busy[0].core_source = chip_ratio, UsageSource.SOLE_TENANT
    elif work is not None:
        _estimate(busy, chip_ratio, work)


def _estimate(busy: Sequence[ClaimUsage], chip_ratio: float, work: Mapping[int, float]) -> None:
    parts = [work[slot] for usage in busy if (slot := usage.shares[0].slot) is not None and slot in work]
    total = sum(parts)
    if len(parts) == len(busy) and (total > 0 or chip_ratio == 0):
        for usage, part in zip(busy, parts, strict=True):
            usage.core_used_ratio = round(chip_ratio * part / total, 6) if total else 0.0
            usage.core_source = UsageSource.ESTIMATED


def vnpu_holders(usages: Sequence[ClaimUsage], vnpus: Sequence[Vnpu]) -> dict[int, ClaimUsage]:
    """Map vNPU ids to claims. One that the container runtime made is matched by its template, if unique."""
    shares = [(u, share) for u in usages if u.mode is Mode.HARD and not u.admin for share in u.shares]
    holders = {share.vnpu_id: usage for usage, share in shares if share.vnpu_id is not None}
    unnamed = [(usage, share) for usage, share in shares if share.vnpu_id is None]
    for usage, share in unnamed:
        rivals = [u for u, other in unnamed if other.template in (share.template, None)]
        fitting = [vnpu for vnpu in vnpus if vnpu.template == share.template and vnpu.id not in holders]
        if len(fitting) == len(rivals) and all(rival is usage for rival in rivals):
            holders.update((vnpu.id, usage) for vnpu in fitting)
    return holders


def _read_vnpus(usages: Sequence[ClaimUsage], reading: Reading) -> None:
    if reading.partitions is None or not reading.partitions.vnpus:
        return
    holders = vnpu_holders(usages, reading.partitions.vnpus)
    for usage in usages:
        vnpus = [vnpu for vnpu in reading.partitions.vnpus if holders.get(vnpu.id) is usage]
        if len(vnpus) != len(usage.shares):
            continue
        sizes = [vnpu.memory_used_bytes for vnpu in vnpus if vnpu.memory_used_bytes is not None]
        if len(sizes) == len(vnpus):
            usage.memory_used_bytes = sum(sizes)
        size_of = {share.template: share.core_ratio for share in usage.shares}
        cores = [
            vnpu.utilization_ratio * size
            for vnpu in vnpus
            if vnpu.utilization_ratio is not None and (size := size_of.get(vnpu.template)) is not None
        ]
        if len(cores) == len(vnpus):
            usage.core_used_ratio, usage.core_source = round(sum(cores), 6), UsageSource.MEASURED


def _forget_earlier_use(usages: Sequence[ClaimUsage], chip: DeviceState, latest: float) -> None:
    """Drop use that was sampled before the claim began, because it is the previous claim's."""
    for usage in usages:
        began = usage.claim.prepared_at
        # A claim that seems to begin in the future began before the wall clock was set back.
        if began is not None and chip.sampled_at is not None and chip.sampled_at < began <= latest:
            usage.memory_used_bytes = usage.core_used_ratio = usage.core_source = None
            usage.pods = None
