"""Describes the holders of other drivers' devices, and the reasons why a holder can be unknown."""

from dataclasses import dataclass
from enum import StrEnum

from dra.model.claims import Share


@dataclass(frozen=True, slots=True)
class Holder:
    """Names one container, and the devices of one resource that kubelet gave it."""

    namespace: str
    pod: str
    container: str
    resource_name: str
    device_ids: frozenset[str]


@dataclass(frozen=True, slots=True)
class HeldDevices:
    """Says what a holder really has, as far as the vendor's conventions tell."""

    ids: tuple[str, ...]  # part of the claim's identity
    shares: tuple[Share, ...] = ()
    problem: str = ""  # why `shares` may not be all that it has
    candidates: tuple[str, ...] = ()  # the chips that the problem concerns; empty for all


@dataclass(frozen=True, slots=True)
class NamedDevices:
    """The chips or vNPUs that a container's variables ask of the vendor's container runtime."""

    physical_ids: tuple[int, ...] = ()
    vnpu_ids: tuple[int, ...] = ()
    template: str | None = None  # of a vNPU that the runtime makes on the chip


class UnknownCause(StrEnum):
    """Says why a chip may have a holder that the node's claims do not show."""

    STARTING = "starting"  # the first answer has not come yet
    NO_API_SERVER = "no-api-server"
    POD_LIST = "pod-list"
    CLAIM = "claim"
    POD_RESOURCES = "pod-resources"
    DEVICE_IDS = "device-ids"
    PROCESSES = "processes"
    CONTAINER_RUNTIME = "container-runtime"  # Docker or containerd does not answer
    KUBERNETES = "kubernetes"  # under `--driver containers`, a pod holds the chip


@dataclass(frozen=True, slots=True)
class UnknownHolder:
    """Gives one reason why free and allocated figures cannot be stated."""

    cause: UnknownCause
    message: str
    devices: tuple[str, ...] = ()  # empty if it could be any chip

    def concerns(self, device: str) -> bool:
        return not self.devices or device in self.devices
