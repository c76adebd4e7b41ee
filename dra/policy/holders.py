"""Rules that find holders which the node's claims do not show. The daemon and `doctor` share them."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from dra.model.allocations import Allocation
from dra.model.claims import Claim
from dra.model.devices import Mode
from dra.model.holders import UnknownCause, UnknownHolder
from dra.model.pods import Pod
from dra.model.readings import Reading
from dra.util.wording import some

_BUSY_RATIO = 0.05


def is_busy(reading: Reading) -> bool:
    return (reading.utilization_ratio or 0) >= _BUSY_RATIO


def has_started(pod: Pod) -> bool:
    return not pod.finished and (pod.phase == "Running" or any(each.started_at for each in pod.containers))


def asks_for(pod: Pod, domain: str) -> bool:
    """Tell whether the pod is unfinished, and asks a device plugin for a resource of this domain."""
    for container in pod.containers:
        for name, _ in container.resources:
            if name.partition("/")[0] == domain:
                return not pod.finished
    return False


def unlisted_pods(
    pods: Iterable[Pod], domain: str, listed: Container[tuple[str, str]]
) -> Iterator[UnknownHolder]:
    """Kubelet lists no pod for a while after it starts, and never lists an init container's devices."""
    for pod in pods:
        if asks_for(pod, domain) and has_started(pod) and (pod.namespace, pod.name) not in listed:
            message = f"kubelet lists no device for pod {pod.namespace}/{pod.name}, which asks for {domain}'s"
            yield UnknownHolder(UnknownCause.POD_RESOURCES, message)


def unknown_results(
    name: str, allocation: Allocation | None, devices: Container[str]
) -> UnknownHolder | None:
    """Check the claim of a started pod. Another driver of our name may call the chips something else."""
    if allocation is None:
        return UnknownHolder(UnknownCause.CLAIM, f"claim {name} of a running pod was not found")
    unknown = [each.device for each in allocation.results if each.device not in devices and not each.admin]
    if unknown := [*unknown, *allocation.in_other_pools]:
        message = f"claim {name} holds {some(unknown, 3)}, which is no chip that we know"
        return UnknownHolder(UnknownCause.DEVICE_IDS, message)
    return None


def unexplained_use(
    readings: Mapping[str, Reading | None], claims: Sequence[Claim]
) -> Iterator[UnknownHolder]:
    """Find the chips that are used by someone who has no claim on them."""
    on_chip: dict[str, list[tuple[Claim, bool, Mode]]] = {}
    for claim in claims:
        for share in claim.shares:
            on_chip.setdefault(share.device, []).append((claim, share.admin, share.mode))
    for name, reading in readings.items():
        held = on_chip.get(name, [])
        modes = {mode for _, admin, mode in held if not admin}
        if reading is None or Mode.FULL in modes:
            continue
        uids = {pod.uid for claim, _, _ in held for pod in claim.pods}
        # Where the process or a claim names no pod, the process may well be that claim's.
        if any(
            each.pod_uid not in uids and not (modes and (not each.pod_uid or "" in uids))
            for each in reading.processes or ()
        ):
            yield UnknownHolder(
                UnknownCause.PROCESSES, f"{name} runs a process that no claim explains", (name,)
            )
        elif not held and is_busy(reading):  # its processes are hidden from us
            yield UnknownHolder(UnknownCause.PROCESSES, f"{name} is busy, but no claim holds it", (name,))
