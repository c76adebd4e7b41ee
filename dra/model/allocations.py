"""The devices that the node offers, and the allocations that the scheduler or kubelet makes of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from dra.model.claims import Claim
from dra.model.devices import Device, Mode, ModeLimit, Partitioning, Policy
from dra.model.pods import Pod

CORE_CAPACITY = "coreCapacity"
MEMORY_CAPACITY = "memCapacity"
SHARE_CAPACITY = "shareCount"
AI_CORE_CAPACITY = "aiCore"
AI_CPU_CAPACITY = "aiCPU"
PLACEHOLDER_PREFIX = "placeholder-"


@dataclass(frozen=True, slots=True)
class SharingMode:
    """How a chip is divided among claims."""

    mode: Mode = Mode.FULL
    policy: Policy | None = None  # soft mode only

    def __str__(self) -> str:
        return f"{self.policy} {self.mode}" if self.policy else self.mode


class TaintReason(StrEnum):
    """Why a chip takes no new pods."""

    UNUSABLE = "unusable"  # its mode cannot work here
    UNHEALTHY = "unhealthy"
    SILENT = "silent"  # it has never answered, or its health has long been unknown
    CORDONED = "cordoned"
    MAINTENANCE = "maintenance"  # a controller has asked for the node
    RESETTING = "resetting"
    FOREIGN_CLAIMS = "foreign-claims"
    PREPARE_FAILING = "prepare-failing"
    STATE_UNWRITABLE = "state-unwritable"
    MODE_CHANGE = "mode-change"  # it is being emptied for its new mode


@dataclass(frozen=True, slots=True, kw_only=True)
class AllocatableDevice:
    """One chip as the scheduler or kubelet is to see it."""

    device: Device
    sharing: SharingMode
    share_count: int
    room: Partitioning | None = None  # hard mode: the chip less the vNPUs that no claim stands for
    taint: TaintReason | None = None
    taint_message: str = ""
    limit: ModeLimit | None = None  # the cause, if the taint is UNUSABLE
    former: tuple[SharingMode, ...] = ()  # its recent modes, on which the scheduler may have acted


@dataclass(frozen=True, slots=True, kw_only=True)
class AllocationResult:
    """One device that the scheduler gave to a request."""

    request: str  # the main request's name
    device: str
    share_id: str | None = None
    admin: bool = False
    tolerant: bool = False  # the request tolerates our taint
    consumed: Mapping[str, int] = field(default_factory=dict)  # after the scheduler's rounding
    asked: Mapping[str, int] = field(default_factory=dict)
    policy: Policy | None = None  # where the DeviceClass's name shows it
    template: str | None = None
    shared: bool = False  # the claim's config asks for the chip's share flag
    vnpu_id: int | None = None  # a ready-made vNPU, under the device plugin API

    @property
    def mode(self) -> Mode:
        if CORE_CAPACITY in self.consumed or MEMORY_CAPACITY in self.consumed:
            return Mode.SOFT
        return Mode.HARD if AI_CORE_CAPACITY in self.consumed or self.vnpu_id is not None else Mode.FULL


@dataclass(frozen=True, slots=True, kw_only=True)
class Allocation:
    """A claim, with the devices of this node that the scheduler gave to it."""

    claim: Claim  # without shares
    results: tuple[AllocationResult, ...]  # on this node, of this driver
    pods: tuple[Pod, ...] = ()  # those of its pods that could be read
    # By name: the other claims that share a container with it, where that matters.
    neighbours: Mapping[str, tuple[AllocationResult, ...]] = field(default_factory=dict)
    config_error: str = ""
    in_other_pools: tuple[str, ...] = ()  # `pool/device` of our driver's results in no pool of this node
    reserved: bool = False  # for a pod or a group of pods, so it is still wanted


@dataclass(frozen=True, slots=True)
class PreparedDevice:
    """The answer to kubelet for one allocation result."""

    request: str
    device: str
    share_id: str | None
    cdi_ids: tuple[str, ...]
