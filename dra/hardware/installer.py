"""The interface for what a vendor's install packages need, take and leave behind."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

from dra.hardware.host.open_files import OpenDevice, open_devices
from dra.model.upgrades import Component, Installation, Package


class VendorInstaller(ABC):
    """Reads the host's files under `root`. It runs nothing and changes nothing."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @abstractmethod
    def installation(self) -> Installation: ...

    @abstractmethod
    def missing(self, component: Component, package: Package) -> Iterator[str]:
        """Yield what the package needs and the host lacks."""

    @abstractmethod
    def arguments(self, component: Component) -> list[str]:
        """Return the arguments with which the package installs itself and asks no question."""

    @abstractmethod
    def needs_reboot(self, component: Component, exit_status: int) -> bool | None:
        """None means that the installer has failed."""

    @abstractmethod
    def is_device_node(self, name: str) -> bool:
        """Tell whether a process that has this file of /dev open keeps the driver loaded."""

    def killable(self) -> set[tuple[str, int]]:
        """Return the name and id of each process that the installer may end by itself."""
        return set()

    def users(self) -> list[OpenDevice]:
        """Return the processes that would make the installer refuse."""
        allowed = self.killable()
        found = open_devices(self.root, self.is_device_node)
        return [each for each in found if (each.name, each.pid) not in allowed]
