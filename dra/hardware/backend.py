"""The interface that reads and changes chips. Backends block, so they run only in worker processes."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from dra.model.devices import Address, Device
from dra.model.health import FaultEvent
from dra.model.readings import Links, Partitions, Reading
from dra.util.errors import UnsupportedError


@dataclass(frozen=True, slots=True, kw_only=True)
class HardwareOptions:
    """The command-line options that say how to reach the chips."""

    backend: str = "auto"  # or the name of a vendor or of one backend
    simulate: str | None = None  # MODEL:COUNT or a scenario file
    vendor_flags: Mapping[str, str] = field(default_factory=dict)  # those given, by name without dashes
    host_root: Path = Path("/")
    state_dir: Path = Path("/var/lib/npu-observe")
    host_name: str = ""  # derived, not a flag: the addresses of simulated chips follow from it

    def path(self, flag: str) -> Path | None:
        return Path(self.vendor_flags[flag]) if flag in self.vendor_flags else None

    @property
    def stand_in_root(self) -> Path:
        """The simulation's stand-ins for vendor files, laid out as on a host."""
        return self.state_dir / "simulated" / "root"


class Backend(ABC):
    """Reads and changes one vendor's chips. Its constructor takes the HardwareOptions.

    Every failure, also of the constructor, is a HardwareError.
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

    def watch_faults(self, send: Callable[[FaultEvent], None]) -> None:
        """Return at once, and from then on call `send` from any thread. A process calls this only once."""
        raise self._unsupported("send fault events")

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


@dataclass(frozen=True, slots=True)
class BackendSpec:
    """Names a backend without importing it. Only the workers that run it import it."""

    name: str
    factory: str  # module:class
    slowness: float = 1.0  # scales time limits: a command-line tool takes seconds when all is well
    # Variables that a worker must start with, because the dynamic loader reads its search path only once.
    environment: Callable[[HardwareOptions], Mapping[str, str]] | None = None
    # Opens descriptors that all workers inherit, and names a variable for each.
    descriptors: Callable[[HardwareOptions], AbstractContextManager[Mapping[str, int]]] | None = None

    def build(self, options: HardwareOptions) -> Backend:
        module, name = self.factory.split(":")
        backend: Backend = getattr(importlib.import_module(module), name)(options)
        return backend
