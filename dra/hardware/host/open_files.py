"""Finds the processes, in any container, that have a device node open."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from dra.hardware.host import cgroups
from dra.model.readings import Process


@dataclass(frozen=True, slots=True)
class OpenDevice:
    """A process, and one of the device nodes that it has open."""

    pid: int
    name: str
    device: str
    pod_uid: str | None = None

    def __str__(self) -> str:
        return f"process {self.pid} ({self.name}) has {self.device} open"


def open_devices(host_root: Path, is_wanted: Callable[[str], bool]) -> Iterator[OpenDevice]:
    proc = cgroups.proc_directory(host_root)
    for pid in sorted(int(name) for name in os.listdir(proc) if name.isdecimal()):
        with contextlib.suppress(OSError):  # it has ended
            # A pod can mount the host's /dev at any path, so only the last two parts count.
            paths = (path for path in _open_paths(proc / str(pid)) if path.parent.name == "dev")
            if device := next((path.name for path in paths if is_wanted(path.name)), None):
                name = (proc / str(pid) / "comm").read_text(errors="replace").strip()
                yield OpenDevice(
                    pid, name, f"/dev/{device}", cgroups.attribute(Process(pid, 0), proc).pod_uid
                )


def _open_paths(process: Path) -> Iterator[Path]:
    for name in os.listdir(process / "fd"):
        with contextlib.suppress(OSError):
            if "/dev/" in (target := os.readlink(f"{process}/fd/{name}")):
                yield Path(target.removesuffix(" (deleted)"))
