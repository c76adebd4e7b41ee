"""Finds what keeps a pod from starting on its node, in its status and its Events."""

from collections.abc import Mapping, Sequence

from dra.kube.client import Json
from dra.kube.objects.meta import condition
from npu_observe.cluster.scheduling.findings import Cause, Finding

_ORDINARY_WAITS = ("ContainerCreating", "PodInitializing")
# Signs in what kubelet and the container runtime say. The driver's own refusals name their fix themselves.
FIXES = {
    "is not registered": "start the driver on this node",
    "unresolvable CDI devices": "the runtime does not find the CDI file; run `npu-observe doctor` there",
}


def _failure(cause: Cause, message: str, fixes: Mapping[str, str]) -> Finding:
    return Finding(cause, message, next((fix for sign, fix in fixes.items() if sign in message), None))


def _containers(pod: Json) -> list[Json]:
    return [*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ())]


def from_containers(pod: Json, fixes: Mapping[str, str]) -> list[Finding]:
    findings = []
    for container in _containers(pod):
        state = container.get("state", {})
        waiting = state.get("waiting")
        ended = state.get("terminated", container.get("lastState", {}).get("terminated", {}))
        if "running" not in state and ended.get("reason") == "StartError":
            findings.append(_failure(Cause.CONTAINER, f"{container['name']}: {ended.get('message')}", fixes))
        elif waiting and waiting.get("reason") not in _ORDINARY_WAITS:
            message = f"{container['name']}: {waiting.get('reason')}: {waiting.get('message', '')}"
            findings.append(_failure(Cause.CONTAINER, message, fixes))
    return findings


def has_begun(pod: Json) -> bool:
    """Whether the pod has got so far that its earlier warnings no longer matter."""
    is_ready = condition(pod, "PodReadyToStartContainers").get("status") == "True"
    return is_ready or any("waiting" not in each.get("state", {}) for each in _containers(pod))


def from_events(events: Sequence[Json], fixes: Mapping[str, str]) -> list[Finding]:
    """The Events come oldest first."""
    warnings = [
        each for each in events if each.get("type") == "Warning" and each.get("reason") != "FailedScheduling"
    ]
    if warnings and warnings[-1].get("reason") == "FailedPrepareDynamicResources":
        return [_failure(Cause.PREPARE, warnings[-1].get("message", ""), fixes)]
    return [
        _failure(Cause.CONTAINER, f"{each.get('reason')}: {each.get('message')}", fixes)
        for each in warnings[-1:]
    ]
