"""What the NpuClusterPolicy asks of the fleet, and what the controller reports in it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from dra.model.node_status import StatusCondition
from dra.model.upgrades import Component, Package

SKIP_LABEL = "npu-observe.io/skip-upgrade"  # on a Node, with the value `true`
UP_TO_DATE = "UpToDate"  # in the counts of nodes, beside the states of an upgrade
SKIPPED = "Skipped"


@dataclass(frozen=True, slots=True, kw_only=True)
class UpgradeRules:
    """The limits of a rollout. Selectors are Kubernetes' label selectors, and times are in seconds."""

    paused: bool = False
    node_selector: dict[str, Any] = field(default_factory=dict)
    canary_selector: dict[str, Any] | None = None  # None: the first node is the canary
    canary_seconds: int = 0
    max_unavailable: int | str = 1  # nodes, or a percentage such as "10%"
    evict_after: int | None = None  # None: pods are never evicted
    evict_unowned: bool = False
    allow_reboot: bool = False
    verify_timeout: int = 600
    retry: int = 0

    def budget(self, nodes: int) -> int:
        limit = self.max_unavailable
        return max(1, limit if isinstance(limit, int) else nodes * int(limit.rstrip("%")) // 100)


@dataclass(frozen=True, slots=True, kw_only=True)
class PolicySpec:
    """Without a package, nothing is installed. A limit of None leaves the controller's option in force."""

    packages: Mapping[Component, Package] = field(default_factory=dict)
    upgrade: UpgradeRules = field(default_factory=UpgradeRules)
    max_restarts: int | None = None
    restart_window: int | None = None

    @property
    def revision(self) -> str:
        """Changes when a node that has failed should be tried again."""
        packages = [
            (name.value, each.version, each.sha256, each.url, each.path, each.prebuilt)
            for name, each in sorted(self.packages.items())
        ]
        return hashlib.sha256(ascii((packages, self.upgrade.retry)).encode()).hexdigest()[:12]


class ComponentStateType(StrEnum):
    """NPU Operator's words for the state of a component."""

    UNMANAGED = "unmanaged"
    PENDING = "pending"
    DEPLOYING = "deploying"
    RUNNING = "running"
    TERMINATED = "terminated"


@dataclass(frozen=True, slots=True)
class ComponentState:
    """How one component stands across the fleet."""

    type: ComponentStateType
    reason: str
    message: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class ComponentStatus:
    """`nodes` are those that the component is judged on."""

    name: str
    state: ComponentState
    previous: ComponentState | None = None
    nodes: int = 0
    ready_nodes: int = 0
    versions: Mapping[str, int] = field(default_factory=dict)  # nodes by version


@dataclass(frozen=True, slots=True, kw_only=True)
class RolloutRecord:
    """What must outlast a deleted Node or NpuNode, so that a bad package goes no further."""

    revision: str = ""
    failed: tuple[str, ...] = ()
    unverified: tuple[str, ...] = ()  # an installer has started on these nodes


@dataclass(frozen=True, slots=True, kw_only=True)
class PolicyStatus:
    """The controller's summary of the fleet."""

    observed_generation: int = 0
    phase: str = ""  # Ready or NotReady
    namespace: str = ""
    conditions: tuple[StatusCondition, ...] = ()
    components: tuple[ComponentStatus, ...] = ()
    nodes: Mapping[str, int] = field(default_factory=dict)  # by the state of their upgrade
    rollout: RolloutRecord = RolloutRecord()
