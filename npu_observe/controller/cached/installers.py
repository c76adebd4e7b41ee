"""Keeps the state of the installers' pods. Only those in the controller's own namespace are believed."""

from dataclasses import dataclass

from dra.kube.client import Json
from dra.kube.objects.meta import condition, timestamp
from dra.model.upgrades import Component

NAME_LABEL = "app.kubernetes.io/name"
INSTALLER = "npu-observe-installer"
SELECTOR = f"{NAME_LABEL}={INSTALLER}"


@dataclass(frozen=True, slots=True, kw_only=True)
class CachedInstaller:
    """A pod with one container."""

    name: str
    uid: str
    node: str
    created_at: float
    deleted: bool = False
    running: bool = False
    ended: bool = False
    termination_message: str = ""
    problem: str = ""  # why it does not run, in kubelet's words

    @property
    def is_installing(self) -> bool:
        """Only the pod of an install is named after a component."""
        return self.running and self.name.endswith(tuple(Component))


def parse_installer(pod: Json) -> CachedInstaller:
    metadata, status = pod["metadata"], pod.get("status", {})
    state = (status.get("containerStatuses") or [{}])[0].get("state", {})
    cause = state.get("waiting") or state.get("terminated") or status
    if cause.get("reason") == "ContainerCreating":
        cause = condition(pod, "PodReadyToStartContainers")
    return CachedInstaller(
        name=metadata["name"],
        uid=metadata["uid"],
        node=pod["spec"].get("nodeName", ""),
        created_at=timestamp(metadata.get("creationTimestamp")) or 0.0,
        deleted="deletionTimestamp" in metadata,
        running="running" in state,
        ended="terminated" in state or status.get("phase") in ("Succeeded", "Failed"),
        termination_message=state.get("terminated", {}).get("message", ""),
        problem=": ".join(filter(None, (cause.get("reason"), cause.get("message", "")[-300:]))),
    )
