"""The parts of the agent that the drivers and controllers are built from."""

from dataclasses import dataclass

from dra.allocation.store import ClaimStore
from dra.hardware.workers.client import HardwareClient
from dra.model.options import NodeOptions
from dra.model.reports import Reporter
from dra.node.conditions import Conditions
from dra.node.config_watcher import ConfigWatcher
from dra.node.health_monitor import HealthMonitor
from dra.node.requests import SavedRequests
from dra.node.sampler import Sampler
from dra.util.clock import Clock
from dra.util.saved_state import SavedState
from dra.util.tasks import Signal, Tasks


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeContext:
    """Holds what exists before the vendor is known. Each part changes only its own state."""

    options: NodeOptions
    clock: Clock
    tasks: Tasks
    report: Reporter
    changed: Signal  # wakes the loop that tells the scheduler and kubelet
    conditions: Conditions
    config: ConfigWatcher
    hardware: HardwareClient
    sampler: Sampler
    health: HealthMonitor
    store: ClaimStore
    requests: SavedRequests  # cordons and resets
    saved: SavedState  # what is known about the chips, for the next start
