"""Keeps the two files that all soft shares of a chip map: vCANN-RT's scheduler and its statistics.

Their names are in `<state-dir>/shm/<chip>`. Each is a link into a small tmpfs of the chip's own, so that
the kernel limits what tenants write. Where no tmpfs can be mounted, or the first release made the files,
they are plain files, and only `restore` limits them. The first release can also use and remove the links,
but it could not remove a mount point, so the tmpfs is mounted elsewhere.
"""

import asyncio
import contextlib
import hashlib
import os
import shutil
import stat
from pathlib import Path

from dra.model.container_edits import Mount
from dra.model.devices import MIB, Device
from dra.model.reports import Event, Reporter
from dra.util import tmpfs
from dra.util.files import boot_id, write_atomically
from dra.vendors.ascend import vcannrt_stats

FILE_LIMIT = MIB  # five times what the largest known build maps
CHIP_LIMIT = 4 * MIB
_INODES = 16
_SCHEDULER_RESERVE = 64 * 1024
_MODE = 0o666  # tenants run as different users
_STATS = "_stats"
_MARKER = "boot-id"
_WRITABLE = ("rw", "rbind", "nosuid", "nodev", "noexec")


def die_id(device: Device) -> str:
    """Return the VDIE id, or a stable stand-in of the same shape where the chip gives none."""
    if device.uuid:
        return device.uuid
    digits = hashlib.sha1(f"{device.pci_bus_id}/{device.name}".encode()).hexdigest().upper()
    return "-".join(digits[start : start + 8] for start in range(0, 40, 8))


class SharedMemory:
    """Makes, restores and removes each chip's shared files. They outlive the daemon, but not a boot."""

    def __init__(self, state_dir: Path, report: Reporter, *, simulated: bool) -> None:
        self._directory = state_dir / "shm"
        self._tmpfs = state_dir / "tmpfs"
        self._report = report
        self._stats_files: dict[str, Path] = {}
        self._should_warn = not simulated  # a simulation usually runs without privileges
        self._truncated: set[str] = set()  # reported once, until the chip's last share ends

    def name(self, device: Device) -> str:
        """Return vCANN-RT's `shm-id`."""
        return self.stats_file(device).name.removesuffix(_STATS)

    def stats_file(self, device: Device) -> Path:
        """The name in use outlives a change in what the chip reports: all its tenants must agree on it."""
        if device.name not in self._stats_files:
            directory = self._directory / device.name
            path = next(directory.glob(f"*{_STATS}"), directory / f"{die_id(device)}{_STATS}")
            self._stats_files[device.name] = path.resolve()
        return self._stats_files[device.name]

    def ensure(self, device: Device) -> tuple[Mount, ...]:
        """Make the files that are missing. Those that exist stay, because running tenants map them."""
        directory = self._directory / device.name
        boot, marker = boot_id().encode(), directory / _MARKER
        if marker.exists() and marker.read_bytes() != boot:  # its locks may be held by the last boot
            self.remove(device.name)
        if not marker.exists():
            write_atomically(marker, boot)
        name = self.name(device)
        # Every build sizes the scheduler's file. One build refuses statistics that exist with another size.
        sizes = {directory / name: 0, directory / f"{name}{_STATS}": vcannrt_stats.SIZE}
        if missing := [path for path in sizes if not path.exists()]:
            home = self._mount(device.name) or directory
            for path in missing:
                path.unlink(missing_ok=True)  # a link whose tmpfs is gone
                if not (home / path.name).exists():
                    write_atomically(home / path.name, bytes(sizes[path]), mode=_MODE)
                if home != directory:
                    tmpfs.reserve(home / path.name, _SCHEDULER_RESERVE)
                    path.symlink_to(os.path.relpath(home / path.name, directory))
            del self._stats_files[device.name]
        return tuple(Mount(f"/dev/shm/{path.name}", str(path), _WRITABLE) for path in sizes)

    def _mount(self, device_name: str) -> Path | None:
        try:
            tmpfs.mount(self._tmpfs / device_name, CHIP_LIMIT, _INODES)
        except OSError as error:
            if self._should_warn:
                self._should_warn = False
                message = (
                    f"soft shares' shared memory is on the state directory's disk, where only a periodic "
                    f"check limits its size ({error}); run privileged, and mount the state directory "
                    "with Bidirectional propagation"
                )
                self._report(Event("SharedMemoryOnDisk", message))
            return None
        return self._tmpfs / device_name

    def has(self, device_name: str) -> bool:
        return any(path.exists() for path in (self._directory / device_name).glob(f"*{_STATS}"))

    def devices(self) -> set[str]:
        """Return the names of the chips that have files or a tmpfs."""
        return {path.name for place in (self._directory, self._tmpfs) for path in place.glob("*")}

    async def restore(self, device_name: str = "*") -> None:
        """Undo tenants' changes to the sizes and modes of one chip's files, or of all."""
        # It runs in a thread, because a tenant's long write to a file makes it wait.
        for name in sorted(await asyncio.to_thread(self._restore_chips, device_name) - self._truncated):
            self._truncated.add(name)
            message = f"a soft share of {name} grew the chip's shared memory past its limit; it was cut back"
            self._report(Event("SharedMemoryTruncated", message, device=name))

    def _restore_chips(self, device_name: str) -> set[str]:
        oversized = set()
        for stats in self._directory.glob(f"{device_name}/*{_STATS}"):
            for path in (stats.with_name(stats.name.removesuffix(_STATS)), stats):
                with contextlib.suppress(OSError):  # the chip's last tenant has just left
                    if _restore(path, is_stats=path is stats):
                        oversized.add(path.parent.name)
        return oversized

    def remove(self, device_name: str) -> None:
        self._stats_files.pop(device_name, None)
        self._truncated.discard(device_name)
        tmpfs.unmount(self._tmpfs / device_name)
        shutil.rmtree(self._tmpfs / device_name, ignore_errors=True)  # a mount that stays is at least empty
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(self._directory / device_name)


def _restore(path: Path, *, is_stats: bool) -> bool:
    """Restore one file, and tell whether it was over the limit."""
    status = path.stat()
    if stat.S_IMODE(status.st_mode) != _MODE:
        path.chmod(_MODE)
    # Blocks can be allocated past a file's end. File systems add some of their own, hence the margin.
    is_oversized = status.st_size > FILE_LIMIT or status.st_blocks * 512 > 2 * FILE_LIMIT
    if not is_oversized and (not is_stats or status.st_size == vcannrt_stats.SIZE):
        return False
    descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    try:
        if not is_stats:
            os.ftruncate(descriptor, min(status.st_size, FILE_LIMIT))
        elif status.st_size < vcannrt_stats.SIZE or vcannrt_stats.is_known(descriptor):
            os.ftruncate(descriptor, vcannrt_stats.SIZE)
        elif is_oversized:  # within the limit, it may be a newer build's, which a cut would crash
            os.ftruncate(descriptor, vcannrt_stats.SIZE)
            os.pwrite(descriptor, bytes(vcannrt_stats.SIZE), 0)  # vCANN-RT refuses a foreign header
    finally:
        os.close(descriptor)
    return is_oversized
