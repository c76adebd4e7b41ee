"""A vendor's conventions: its names in Kubernetes, and what its containers need. No vendor calls."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from dra.model.container_edits import ContainerEdits, DeviceNode, Mount
from dra.model.devices import Device


@dataclass(frozen=True, slots=True)
class Host:
    """The host's files: where we see them, and what the container runtime calls them."""

    root: Path
    simulated: bool = False  # `root` then holds stand-ins, at the same path for us and the runtime

    def seen_at(self, path: str) -> Path:
        return self.root / path.lstrip("/")

    def has(self, path: str) -> bool:
        # An absolute link points into the host's root, not ours, so it cannot be followed from here.
        seen = self.seen_at(path)
        return os.path.exists(seen) or (self.root != Path("/") and os.path.islink(seen))

    def mount(self, host_path: str, path: str | None = None) -> Mount:
        return Mount(path or host_path, str(self.seen_at(host_path)) if self.simulated else host_path)

    def node(self, host_path: str, path: str | None = None) -> DeviceNode:
        return DeviceNode(path or host_path, "/dev/null" if self.simulated else host_path)


class Vendor(Protocol):
    """Built from a Host."""

    driver_name: str
    groups_devices: bool  # a claim's chips go into one group, through Backend.create_group

    def attributes(self, device: Device) -> Mapping[str, str | int]:
        """Slice attributes, less those of the mode. Unknown ones are left out."""

    def capacity(self, device: Device) -> Mapping[str, int]:
        """Slice capacities of a whole chip."""

    def node_labels(self, devices: Sequence[Device]) -> Mapping[str, str]: ...

    def resource_name(self, device: Device, template: str | None = None) -> str:
        """The extended resource of a chip, or of a ready-made vNPU on it."""

    def plugin_id(self, device: Device, template: str | None = None, vnpu_id: int | None = None) -> str:
        """Its id under the device plugin API."""

    def common_edits(self) -> ContainerEdits:
        """What every container with any of these chips needs. Looks at the host's files."""

    def device_edits(self, device: Device, vnpu_id: int | None = None) -> ContainerEdits: ...

    def set_edits(
        self, devices: Sequence[Device], vnpu_ids: Sequence[int], group_id: int | None
    ) -> ContainerEdits:
        """What depends on all the chips or vNPUs that a container gets together."""
