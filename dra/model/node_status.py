"""What a daemon tells the cluster about its node: the status of its NpuNode. Unknown is None."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from dra.model.maintenance import ResetStatus
from dra.model.upgrades import Installation


class Availability(StrEnum):
    """A chip's state in one word. The first that applies is used."""

    UNHEALTHY = "unhealthy"
    CORDONED = "cordoned"
    WITHHELD = "withheld"
    HELD = "held"
    UNKNOWN = "unknown"
    FREE = "free"


class StatusConditionType(StrEnum):
    """The conditions that the daemon writes."""

    READY = "Ready"
    DEVICES_HEALTHY = "DevicesHealthy"
    CONFIG_VALID = "ConfigValid"
    HOLDERS_KNOWN = "HoldersKnown"
    CORDONS_APPLIED = "CordonsApplied"  # the scheduler or kubelet has been told of cordons and maintenance
    CDI_ENABLED = "CDIEnabled"  # absent if the runtime's settings cannot be read
    SOFT_SHARE_RUNTIME = "SoftShareRuntimeInstalled"  # absent if no chip is to be in soft mode


@dataclass(frozen=True, slots=True)
class StatusCondition:
    """A condition in Kubernetes' usual form."""

    type: str
    holds: bool | None
    reason: str
    message: str = ""
    since: float | None = None


class DeviceHolder(NamedTuple):
    """A claim on a chip, with one of its pods. A name that kubelet has not yet told is empty."""

    namespace: str
    claim: str
    pod: str = ""
    pod_uid: str = ""
    trace_id: str = ""

    def __str__(self) -> str:
        if self.pod:
            return f"pod {self.namespace}/{self.pod}"
        return f"claim {self.namespace}/{self.claim}" if self.claim else "a pod that kubelet has not named"


@dataclass(frozen=True, slots=True, kw_only=True)
class DeviceStatus:
    """One chip. It holds no reading, so it seldom changes."""

    name: str
    model: str = ""
    mode: str = ""
    state: Availability = Availability.UNKNOWN
    reason: str = ""
    since: float | None = None  # when it entered this state
    healthy: bool | None = None
    failed: bool = False  # withheld, and bad enough that its pods should leave
    health_cause: str = ""
    reset_advice: str = ""
    fault_codes: tuple[str, ...] = ()
    schedulable: bool | None = None
    cordoned: bool = False
    reset_group: tuple[str, ...] = ()
    physical_id: int | None = None  # with the next four, what a rank table and placement need
    device_ip: str | None = None
    super_pod_id: int | None = None
    super_device_id: int | None = None
    switch_id: str | None = None
    holders: tuple[DeviceHolder, ...] = ()
    holders_known: bool = False  # whether `holders` is complete


class DriverUse(StrEnum):
    """Whether the vendor's driver is in use."""

    LOADED = "Loaded"
    RELEASING = "Releasing"  # a claim, one of our workers or another process still has it
    RELEASED = "Released"
    LOADING = "Loading"  # the chips are being found and read anew


@dataclass(frozen=True, slots=True)
class MaintenanceStatus:
    """The daemon's answer to maintenance."""

    driver: DriverUse
    message: str = ""  # what still has the driver
    holders: tuple[DeviceHolder, ...] = ()  # also those with admin access, and those of chips that are gone


@dataclass(frozen=True, slots=True, kw_only=True)
class NpuNodeStatus:
    """Where the chips' versions differ, all are listed, with commas between them."""

    observed_generation: int = 0  # of the spec that is in force
    driver: str = ""  # the daemon's `--driver`
    driver_name: str = ""  # as ResourceSlices and claims give it
    backend: str = ""
    in_pod: bool = False  # so the absence of its pod means that the daemon is gone
    daemon_version: str = ""
    driver_version: str = ""
    firmware_version: str = ""
    conditions: tuple[StatusCondition, ...] = ()
    devices: tuple[DeviceStatus, ...] = ()
    reset: ResetStatus | None = None
    installation: Installation | None = None  # None where we have no installer for the chips
    maintenance: MaintenanceStatus | None = None

    def condition(self, kind: str) -> StatusCondition | None:
        return next((each for each in self.conditions if each.type == kind), None)

    def device(self, name: str) -> DeviceStatus | None:
        return next((each for each in self.devices if each.name == name), None)
