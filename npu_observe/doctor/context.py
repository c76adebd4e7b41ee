"""What `doctor` knows of the node when it runs its checks."""

from dataclasses import dataclass

from dra.model.devices import Mode
from dra.policy.health import HealthTracker
from dra.vendors.spec import NodeFacts, VendorSpec
from npu_observe.settings import Settings


@dataclass(frozen=True, slots=True, kw_only=True)
class CheckContext(NodeFacts):
    """The node's facts, with what only the checks of the daemon's own surroundings need."""

    settings: Settings
    spec: VendorSpec
    health: dict[str, HealthTracker]

    @property
    def modes(self) -> dict[str, Mode]:
        return {name: each.sharing.mode for name, each in self.allocatable.items()}
