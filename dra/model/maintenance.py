"""What an administrator or the controller asks of a node: the spec of its NpuNode."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from dra.model.pods import Pod

ALL_DEVICES = "all"  # in place of a chip's name: every chip of the node, also one that is found later


@dataclass(frozen=True, slots=True)
class Action:
    """Says who asked for something, why and when."""

    by: str = ""
    reason: str = ""
    at: float | None = None  # Unix seconds

    def __str__(self) -> str:
        return f"by {self.by or 'an unknown user'}: {self.reason or 'no reason was given'}"


@dataclass(frozen=True, slots=True, kw_only=True)
class ResetRequest:
    """Asks for one reset of the chips' reset groups. A new id makes a new request."""

    id: str
    devices: tuple[str, ...]
    action: Action
    force: bool = False  # go on where the chips cannot be shown to be idle


@dataclass(frozen=True, slots=True)
class Eviction:
    """Tells the node that `drain` has evicted a pod, which may be gone by then."""

    pod: Pod
    devices: tuple[str, ...]
    action: Action


@dataclass(frozen=True, slots=True, kw_only=True)
class NpuNodeSpec:
    """The keys of `cordons` and `uncordons` are chips' names, or ALL_DEVICES."""

    cordons: Mapping[str, Action] = field(default_factory=dict)
    uncordons: Mapping[str, Action] = field(default_factory=dict)  # the latest of each chip
    evictions: Mapping[str, Eviction] = field(default_factory=dict)  # by the pod's UID
    reset: ResetRequest | None = None
    maintenance: Action | None = None  # a controller's; it withholds every chip, apart from any cordon
    release_driver: bool = (
        False  # during maintenance: stop calling the vendor's driver, so it can be replaced
    )

    def cordon_of(self, device: str) -> Action | None:
        return self.cordons.get(device) or self.cordons.get(ALL_DEVICES)


class ResetPhase(StrEnum):
    """How far a requested reset has come."""

    PENDING = "Pending"  # the chips are being withheld; none has been touched
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    REFUSED = "Refused"  # no chip was touched
    INTERRUPTED = "Interrupted"  # the daemon ended during the vendor's call, which is not repeated

    @property
    def is_final(self) -> bool:
        return self not in (ResetPhase.PENDING, ResetPhase.RUNNING)


@dataclass(frozen=True, slots=True)
class ResetStatus:
    """The daemon's answer to the ResetRequest of the same id."""

    id: str
    phase: ResetPhase
    message: str = ""
    devices: tuple[str, ...] = ()  # every chip that it hits
    at: float | None = None  # when it entered this phase
