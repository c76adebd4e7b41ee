"""Defines the view of the fleet, which is also its JSON. Unknown is None, and times are Unix seconds."""

import json
from dataclasses import dataclass, field
from enum import StrEnum

from dra.model.node_status import Availability
from npu_observe.explain.result import Verdict


class Severity(StrEnum):
    """An error costs chips or work now. A warning was asked for, or may cost them later."""

    ERROR = "error"
    WARNING = "warning"


class ProblemKind(StrEnum):
    """What needs attention. The most urgent comes first."""

    NODE = "node"
    DAEMON = "daemon"
    UNHEALTHY = "unhealthy"
    GROUP = "group"
    CHECK = "check"
    UPGRADE = "upgrade"
    WITHHELD = "withheld"
    UNKNOWN = "unknown"
    CORDONED = "cordoned"
    VERSION = "version"


@dataclass(kw_only=True)
class Problem:
    """One line of what needs attention. Nodes with the same trouble share one."""

    severity: Severity
    kind: ProblemKind
    message: str
    nodes: list[str] = field(default_factory=list)
    devices: list[str] = field(default_factory=list)
    group: str | None = None  # namespace/name
    since: float | None = None  # the earliest, of several nodes or chips


@dataclass(frozen=True)
class Holder:
    """A claim on a chip. The pod is known once the daemon has prepared it."""

    namespace: str
    claim: str | None
    pod: str | None


@dataclass(kw_only=True)
class DeviceView:
    """One chip."""

    name: str
    model: str | None
    mode: str | None
    state: Availability
    reason: str | None = None
    since: float | None = None
    holders: list[Holder] = field(default_factory=list)


@dataclass(frozen=True)
class UpgradeView:
    """An upgrade of a node's driver or firmware that is not done."""

    state: str
    reason: str | None
    message: str | None
    since: float


@dataclass(kw_only=True)
class NodeView:
    """A node that has chips, or whose daemon is down."""

    name: str
    unknown_reason: str | None  # why nothing that its daemon last wrote can be trusted
    simulated: bool
    versions: dict[str, str]
    upgrade: UpgradeView | None
    devices: list[DeviceView]


@dataclass(frozen=True)
class Fit:
    """The most pods of one size that the free whole chips would hold."""

    chips_per_pod: int
    pods: int


@dataclass(kw_only=True)
class ModelView:
    """The chips of one model."""

    model: str | None
    counts: dict[str, int]
    fits: list[Fit]  # the largest pod first


@dataclass(frozen=True)
class MemberView:
    """One pod of a group."""

    rank: int
    pod: str
    node: str | None
    devices: list[str]


@dataclass(kw_only=True)
class GroupView:
    """One NpuGroup."""

    namespace: str
    name: str
    phase: str
    reason: str | None
    message: str | None
    size: int | None
    running: int
    restarts: int
    since: float | None
    members: list[MemberView]


@dataclass(kw_only=True)
class WaitingPod:
    """A Pending pod that asks for NPUs. The verdict and the cause are those of `explain`."""

    namespace: str
    name: str
    node: str | None
    group: str | None
    since: float | None
    verdict: Verdict
    cause: str | None
    message: str
    fix: str | None
    causes: dict[str, int]  # on how many NPU nodes each cause holds


@dataclass(kw_only=True)
class FleetView:
    """The whole answer."""

    time: float
    attention: list[Problem]
    counts: dict[str, int] | None  # of chips: `total`, and each state
    models: list[ModelView]
    waiting_pods: list[WaitingPod] | None
    groups: list[GroupView] | None
    nodes: list[NodeView]
    forbidden: list[str]  # what the reader had no right to do
    notes: list[str]

    def as_json(self, indent: int | None = None) -> str:
        return json.dumps(self, default=vars, indent=indent)
