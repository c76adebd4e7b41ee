"""Changes RSD groups under the lock that Rebellions' own plugins take."""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from pathlib import Path

from dra.hardware.host import paths
from dra.model.devices import Device
from dra.util.errors import HardwareError, NoAnswerError
from dra.vendors.rebellions.smi import DEFAULT_GROUP, Listing, RblnSmi

_LOCK = "/var/run/rbln-rsd-group.lock"


class Groups:
    """Lists, creates and destroys RSD groups through rbln-smi."""

    wait_seconds = 5.0  # for the lock, and for a new group's device node

    def __init__(self, tool: RblnSmi, host_root: Path) -> None:
        self._tool = tool
        self._host_root = host_root

    def members(self) -> dict[int, tuple[str, ...]]:
        # Without the lock, which would create a file: only observing must change nothing.
        return _members(self._tool.listing(groups=True))

    def create(self, devices: Sequence[Device]) -> int:
        if not devices:
            raise HardwareError("an RSD group needs a device")
        with self._locked():
            listing = self._tool.listing(groups=True)
            groups = _members(listing)
            chips = [listing.find(device.name) for device in devices]
            for chip, device in zip(chips, devices, strict=True):
                if chip.bus_id != device.pci_bus_id:
                    raise HardwareError(f"{chip.name} has moved from {device.pci_bus_id} to {chip.bus_id}")
                if chip.group_id != DEFAULT_GROUP:
                    raise HardwareError(f"{chip.name} is already in RSD group {chip.group_id}")
            group_id = next(each for each in count(1) if each not in groups)
            self._tool.group(
                "-c", group_id, "-a", ",".join(map(str, sorted({chip.number for chip in chips})))
            )
            self._confirm(group_id, {chip.name for chip in chips})
        return group_id

    def _confirm(self, group_id: int, wanted: set[str]) -> None:
        """From here on a failure may leave the group behind, which NoAnswerError tells the caller."""
        node = paths.under_root(self._host_root, "/dev") / f"rsd{group_id}"
        try:
            made = set(self.members().get(group_id, ()))
            if made == wanted and self._wait(lambda: os.path.lexists(node)):
                return
            if made and made <= wanted:
                self._tool.group("-d", group_id)
        except HardwareError as error:
            raise NoAnswerError(f"RSD group {group_id} may have been created: {error}") from error
        if made == wanted:
            raise HardwareError(
                f"{node} did not appear within {self.wait_seconds:g} s; the group was removed"
            )
        found = ", ".join(sorted(made)) or "nothing"
        raise HardwareError(
            f"rbln-smi put {found} into RSD group {group_id}, not {', '.join(sorted(wanted))}"
        )

    def destroy(self, group_id: int) -> None:
        """A group that is already gone is no error."""
        if group_id <= DEFAULT_GROUP:
            raise HardwareError(f"RSD group {group_id} is not one that can be destroyed")
        with self._locked():
            if group_id in self.members():
                self._tool.group("-d", group_id)
                if group_id in self.members():
                    raise HardwareError(f"rbln-smi left RSD group {group_id} in place")

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        path = paths.under_root(self._host_root, _LOCK)
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o644)
        except OSError as error:
            raise HardwareError(
                f"cannot open {path}: {error.strerror}; mount the host's /run writable"
            ) from error
        try:
            if not self._wait(lambda: _try_lock(descriptor)):
                raise HardwareError(f"another program has held {path} for {self.wait_seconds:g} s")
            yield
        finally:
            os.close(descriptor)

    def _wait(self, is_done: Callable[[], bool]) -> bool:
        deadline = time.monotonic() + self.wait_seconds
        while not is_done():
            if time.monotonic() > deadline:
                return False
            time.sleep(0.02)
        return True


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _members(listing: Listing) -> dict[int, tuple[str, ...]]:
    groups: dict[int, tuple[str, ...]] = {}
    for chip in listing.chips:
        if chip.group_id is None:
            raise HardwareError(f"`rbln-smi -g -j` gives {chip.name} no group_id")
        if chip.group_id != DEFAULT_GROUP:
            groups[chip.group_id] = (*groups.get(chip.group_id, ()), chip.name)
    return groups
