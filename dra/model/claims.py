"""Defines claims, and the shares of chips that they hold."""

import hashlib
import re
from dataclasses import dataclass
from enum import StrEnum

from dra.model.containers import ContainerRef
from dra.model.devices import Mode, Policy


class Api(StrEnum):
    """The API through which a claim got its chips."""

    DRA = "dra"
    DEVICE_PLUGIN = "device-plugin"
    CONTAINER = "container"  # Docker or containerd, with no Kubernetes


@dataclass(frozen=True, slots=True)
class ClaimRef:
    """Names a claim. Under the device plugin API the name is `<pod>/<container>`, and the name and
    the namespace are empty until kubelet tells which container got the devices."""

    namespace: str
    name: str
    uid: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.name else self.uid


@dataclass(frozen=True, slots=True)
class PodRef:
    """Names a pod in the namespace of its claim."""

    name: str
    uid: str  # empty when only kubelet's PodResources named the pod


@dataclass(frozen=True, slots=True, kw_only=True)
class Share:
    """One allocation result: a whole chip, a vNPU or a soft share. A claim can hold several of one chip."""

    request: str  # the main request's name
    device: str
    mode: Mode
    share_id: str | None = None
    admin: bool = False  # holds nothing and costs nothing
    core_ratio: float | None = 1.0  # of the chip; None only for another driver's vNPU of unknown size
    memory_bytes: int | None = None  # the quota; the chip's total when whole; nominal for a vNPU
    policy: Policy | None = None
    slot: int | None = None  # vCANN-RT's virtual-npu-id; one for all of a claim's shares of a chip
    template: str | None = None
    vnpu_id: int | None = None  # None when the container runtime or another driver made the vNPU


@dataclass(frozen=True, slots=True, kw_only=True)
class Claim:
    """A holder of chips: a ResourceClaim, a container under the device plugin API, or a plain container."""

    ref: ClaimRef
    trace_id: str  # 32 hex digits
    api: Api = Api.DRA
    shares: tuple[Share, ...] = ()
    pods: tuple[PodRef, ...] = ()
    from_template: bool = False
    foreign: bool = False  # another driver prepared it, or a container runtime did
    container: ContainerRef | None = None  # a plain container's claim has no pods
    resource_name: str | None = None  # device plugin API only
    group_id: int | None = None  # Rebellions RSD group
    # Unix seconds. The first two are the API server's whole seconds.
    created_at: float | None = None
    allocated_at: float | None = None
    prepared_at: float | None = None  # for a foreign claim, when its first container started


def trace_id_for(claim_uid: str, *, from_template: bool, node: str, first_pod_uid: str) -> str:
    """A standalone claim can be used again, so its UID alone does not name one allocation."""
    digits = claim_uid.replace("-", "").lower()
    if from_template and re.fullmatch("[0-9a-f]{32}", digits) and int(digits, 16):
        return digits
    return hashlib.sha256(f"{claim_uid}/{node}/{first_pod_uid}".encode()).hexdigest()[:32]
