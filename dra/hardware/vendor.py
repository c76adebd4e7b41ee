"""The interface for a vendor's conventions, and the view of the host that they need."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from dra.model.claims import Share
from dra.model.container_edits import ContainerEdits, DeviceNode, Mount
from dra.model.devices import Device, LimitCause, Mode, ModeLimit
from dra.model.holders import HeldDevices, Holder, NamedDevices
from dra.model.pods import Pod
from dra.util.wording import some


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


@dataclass(frozen=True, slots=True)
class HostFiles:
    """The vendor's files on the host that containers need."""

    common: ContainerEdits = field(default_factory=ContainerEdits)  # for every container
    soft: ContainerEdits = field(default_factory=ContainerEdits)  # for a container with a soft share
    limits: tuple[ModeLimit, ...] = ()  # the modes whose files are missing


def listed_devices(ids: Sequence[str], known: Mapping[str, Share]) -> HeldDevices:
    """Take each device id at its word."""
    unknown = [each for each in ids if each not in known]
    problem = f"we do not understand the id {some(unknown, 2)}" if unknown else ""
    return HeldDevices(tuple(ids), tuple(known[each] for each in ids if each in known), problem)


class Vendor(ABC):
    """A vendor's names in Kubernetes, and what its containers need. It makes no vendor calls."""

    driver_name: ClassVar[str]
    resource_domain: ClassVar[str]  # of its extended resources
    # Where the vendor's own tools mount a group's rank table. Without one, its pods get no table.
    rank_table_directory: ClassVar[str | None] = None
    # The pod annotations in which the vendor's device plugin lists a pod's device ids.
    device_annotations: ClassVar[tuple[str, ...]] = ()
    # Node labels that administrators also set by hand. A value that is there already stays.
    default_labels: ClassVar[tuple[str, ...]] = ()

    def __init__(self, host: Host) -> None:
        self.host = host

    @abstractmethod
    def attributes(self, device: Device) -> Mapping[str, str | int]:
        """Return the slice attributes, less those of the mode. Unknown ones are left out."""

    def capacity(self, device: Device) -> Mapping[str, int]:
        """Return the slice capacities of a whole chip."""
        return {}

    def node_labels(self, devices: Sequence[Device]) -> Mapping[str, str]:
        return {}

    def resource_name(self, device: Device, template: str | None = None) -> str:
        """Return the extended resource of a chip, or of a ready-made vNPU on it."""
        return f"{self.resource_domain}/npu"

    def plugin_id(self, device: Device, template: str | None = None, vnpu_id: int | None = None) -> str:
        """Return the id of a chip or vNPU under the device plugin API."""
        return device.name

    def held_devices(
        self, holder: Holder, pod: Pod | None, known: Mapping[str, Share], devices: Mapping[str, Device]
    ) -> HeldDevices:
        """Return what another device plugin gave a container. `known` has the share for each `plugin_id`."""
        return listed_devices(sorted(holder.device_ids), known)

    def named_devices(self, env: Mapping[str, str]) -> NamedDevices:
        """Return what the vendor's container runtime gives a container with these variables."""
        return NamedDevices()

    def mode_limits(self, device: Device) -> Iterator[ModeLimit]:
        """Yield the modes that the vendor's software rules out for this chip."""
        for mode in (Mode.HARD, Mode.SOFT):
            yield ModeLimit(mode, LimitCause.CHIP, "these chips are handed out whole", "use mode full")

    def card_limits(self, device: Device, unshared: Sequence[Device]) -> Iterator[ModeLimit]:
        """Yield the modes that are ruled out while the `unshared` chips are held without a share flag."""
        return iter(())

    def host_files(self, soft_mounts: Sequence[Mount], runtime_vnpus: bool) -> HostFiles:
        return HostFiles(self.common_edits())

    def common_edits(self) -> ContainerEdits:
        """Return what every container with any of these chips needs. It may look at the host's files."""
        return ContainerEdits()

    def device_edits(self, device: Device, vnpu_id: int | None = None) -> ContainerEdits:
        return ContainerEdits(nodes=(self.host.node(f"/dev/{device.name}"),))

    def set_edits(
        self, devices: Sequence[Device], vnpu_ids: Sequence[int], group_id: int | None
    ) -> ContainerEdits:
        """Return what depends on all the chips or vNPUs that a container gets together."""
        return ContainerEdits()
