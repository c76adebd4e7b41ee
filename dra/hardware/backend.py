"""What every source of chips provides. Backends block, and run only in worker processes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from dra.model.devices import Address, Device
from dra.model.readings import Links, Partitions, Reading
from dra.util.errors import UnsupportedError


@dataclass(frozen=True, slots=True, kw_only=True)
class HardwareOptions:
    backend: str = "auto"  # or "ascend", "dcmi", "npu-smi", "rbln", "simulated"
    simulate: str | None = None  # MODEL:COUNT or a scenario file
    dcmi_library: Path | None = None
    npu_smi: Path | None = None
    rbln_smi: Path | None = None
    rbln_daemon: str | None = None  # HOST:PORT
    host_root: Path = Path("/")
    state_dir: Path = Path("/var/lib/npu-observe")

    @property
    def stand_in_root(self) -> Path:
        """The simulation's stand-ins for vendor files, laid out as on a host."""
        return self.state_dir / "simulated" / "root"


class Backend(ABC):
    """Built from HardwareOptions. Every failure, also of the constructor, is a HardwareError.

    Several workers may each hold one, and any of them may be new: no call relies on an earlier one.
    """

    name: str

    @abstractmethod
    def addresses(self) -> tuple[Address, ...]:
        """List the chips without asking any of them, where the source allows."""

    @abstractmethod
    def describe(self, address: Address) -> Device: ...

    def connect(self, devices: Sequence[Device]) -> tuple[Device, ...]:
        """Return the devices with their HCCS, SIO and reset groups filled in."""
        return tuple(devices)

    @abstractmethod
    def read(self, device: Device) -> Reading:
        """Return what could be read; fail only if nothing could."""

    def read_links(self, device: Device) -> Links:
        return Links()

    def partitions(self, device: Device) -> Partitions:
        """Ask the chip now: never a cached or partial list."""
        raise self._unsupported("list vNPUs")

    def create_vnpu(self, device: Device, template: str) -> int:
        raise self._unsupported("create vNPUs")

    def destroy_vnpu(self, device: Device, vnpu_id: int) -> None:
        raise self._unsupported("destroy vNPUs")

    def is_shared(self, device: Device) -> bool:
        raise self._unsupported("read the share flag")

    def set_shared(self, device: Device, shared: bool) -> None:
        raise self._unsupported("set the share flag")

    def reset(self, device: Device) -> None:
        """Reset the device's whole reset group, and return once it has booted."""
        raise self._unsupported("reset chips")

    def groups(self) -> Mapping[int, tuple[str, ...]]:
        """Device names by RSD group, without the default group."""
        raise self._unsupported("list device groups")

    def create_group(self, devices: Sequence[Device]) -> int:
        """Put devices that are in no group into a new one."""
        raise self._unsupported("create device groups")

    def destroy_group(self, group_id: int) -> None:
        raise self._unsupported("destroy device groups")

    def _unsupported(self, action: str) -> UnsupportedError:
        return UnsupportedError(f"the {self.name} backend cannot {action}")
