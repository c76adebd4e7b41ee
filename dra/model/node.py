"""Defines the immutable view of the node that observers get."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dra.model.claims import Claim
from dra.model.containers import StoppedContainer
from dra.model.devices import Device, Mode, Policy
from dra.model.health import HealthCause, ResetAdvice
from dra.model.holders import UnknownHolder
from dra.model.maintenance import Action
from dra.model.options import DriverMode
from dra.model.pods import Pod
from dra.model.readings import Links, Reading


@dataclass(frozen=True, slots=True, kw_only=True)
class DeviceState:
    """One chip, with its latest reading, its health and how it is offered."""

    device: Device  # its partitioning is the one in force, `--templates` included
    mode: Mode | None = Mode.FULL  # None: we only observe, and no claim shows it
    policy: Policy | None = None
    share_count: int = 1  # soft shares that the chip takes
    reading: Reading | None = None  # None before the first sample, and once it has missed a few
    sampled_at: float | None = None  # Unix seconds of the last good sample, however old
    sample_seconds: float | None = None  # how long that sample took
    links: Links | None = None
    mean_use: float | None = None  # of the last minute's samples
    highest_clock_hertz: float | None = None  # the AI cores', of the same
    healthy: bool | None = None  # by our health rule; None is unknown
    failed: bool = False  # bad enough, for long enough, that its pods should leave
    health_reason: str = ""
    health_cause: HealthCause | None = None  # None unless it is unhealthy
    reset_advice: ResetAdvice | None = None  # None unless it has a fault
    unhealthy_since: float | None = None  # Unix seconds; it lasts across restarts
    flapping: bool = False  # it is kept out for failing again and again
    fault_count: int = 0  # faults so far, also those that came and went; it lasts across restarts
    schedulable: bool | None = None  # None: we only observe, or cannot evaluate a DeviceTaintRule
    withheld_reason: str = ""  # why it is not schedulable
    cordon: Action | None = None  # also while another reason withholds the chip
    resource_name: str = ""  # "huawei.com/Ascend910"
    stats_file: Path | None = None  # vCANN-RT's statistics, which tenants can write


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeState:
    """The node's chips, claims and pods at one moment."""

    name: str
    taken_at: float  # Unix seconds
    interval: float  # seconds between samples
    driver: DriverMode
    backend: str | None = None
    searched: bool = False  # the first discovery has ended, whatever it found
    devices: tuple[DeviceState, ...] = ()
    claims: tuple[Claim, ...] = ()  # held now, ours and foreign; `pods` is current
    unknown_holders: tuple[UnknownHolder, ...] = ()  # why `claims` may be incomplete or out of date
    pods: Mapping[str, Pod] = field(default_factory=dict)  # by UID; empty with no API server
    # Failed vendor calls since start, by (device, call). Calls that name no chip have device "".
    errors: Mapping[tuple[str, str], int] = field(default_factory=dict)
    stopped_containers: tuple[StoppedContainer, ...] = ()  # by a recovery, which is to start them again
    config_ok: bool = True  # False while a broken edit is being ignored
    not_ready: tuple[str, ...] = ()  # why /readyz fails
    not_alive: tuple[str, ...] = ()  # why /healthz fails

    def sees_claims(self, device: str | None = None) -> bool:
        """Tell whether `claims` shows every holder of this chip, or of all chips."""
        return not any(device is None or each.concerns(device) for each in self.unknown_holders)
