"""Mounts small tmpfs file systems that the container runtime can see too."""

import ctypes
import os
from pathlib import Path

_NOSUID_NODEV_NOEXEC = 2 | 4 | 8
_DETACH = 2
_KEEP_SIZE = 1
_libc = ctypes.CDLL(None, use_errno=True)


def mount(directory: Path, size: int, inodes: int) -> None:
    """Mount a tmpfs that only root can enter, unless one is there. Raises OSError with the cause."""
    if os.path.ismount(directory):
        return
    directory.parent.mkdir(parents=True, exist_ok=True)
    if not _propagates(directory.parent):
        raise OSError(f"mounts under {directory.parent} do not propagate to the host")
    directory.mkdir(exist_ok=True)
    flags, options = ctypes.c_ulong(_NOSUID_NODEV_NOEXEC), f"size={size},nr_inodes={inodes},mode=0700"
    if _libc.mount(b"npu-observe", bytes(directory), b"tmpfs", flags, options.encode()):
        raise OSError(f"cannot mount a tmpfs at {directory}: {os.strerror(ctypes.get_errno())}")


def reserve(path: Path, size: int) -> None:
    """Allocate a file's first bytes without changing its size, so that they can be used on a full tmpfs."""
    with path.open("r+b") as file:
        if _libc.fallocate(file.fileno(), _KEEP_SIZE, ctypes.c_int64(0), ctypes.c_int64(size)):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))


def unmount(directory: Path) -> None:
    """Unmount the directory if that is possible. Its memory is freed when its last user ends."""
    if os.path.ismount(directory):
        _libc.umount2(bytes(directory), _DETACH)


def _propagates(directory: Path) -> bool:
    """Tell whether the directory's mount is shared. One that also has a master only receives the host's."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        details = Path(f"/proc/self/fdinfo/{descriptor}").read_bytes().split()
    finally:
        os.close(descriptor)
    mount_id = details[details.index(b"mnt_id:") + 1] if b"mnt_id:" in details else None
    for fields in map(bytes.split, Path("/proc/self/mountinfo").read_bytes().splitlines()):
        if fields[0] == mount_id:
            tags = {tag.partition(b":")[0] for tag in fields[6 : fields.index(b"-", 6)]}
            return b"shared" in tags and b"master" not in tags
    return False
