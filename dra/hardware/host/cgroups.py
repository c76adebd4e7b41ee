"""Finds the pod and the container that a host process belongs to."""

import contextlib
import functools
import os
import re
from collections.abc import Collection
from pathlib import Path

from dra.model.readings import Process

# systemd writes a UID's dashes as underscores. A static pod's UID is 32 hex digits.
_POD = re.compile(r"(?:^|[/-])pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|[0-9a-f]{32})(?=[./:]|$)")
_CONTAINER = re.compile(r"(?:^|[/:-])(?<!conmon-)([0-9a-f]{64})(?:\.scope)?(?=/|$)")

Owner = tuple[str | None, str | None]  # pod UID, container id


def parse_owner(text: str) -> Owner:
    """Read a /proc/PID/cgroup file. From another cgroup namespace, paths lack their common ancestors."""
    best: Owner = (None, None)
    for line in text.splitlines():
        path = line.split(":", 2)[-1]
        # The outermost match counts: whatever a container nests below itself is still its own.
        pod = _POD.search(path)
        container = _CONTAINER.search(path, pod.end() if pod else 0)
        owner = (pod[1].replace("_", "-") if pod else None, container[1] if container else None)
        if all(owner):
            return owner
        if owner[0] or not any(best):
            best = owner
    return best


def proc_directory(host_root: Path) -> Path:
    """The host's /proc. Where the host root has none, ours serves, given the host's PID namespace."""
    mounted = host_root / "proc"
    try:
        return mounted if next(mounted.iterdir(), None) else Path("/proc")
    except OSError:
        return Path("/proc")


def mount_namespace(pid: int, proc: Path) -> int | None:
    try:
        return os.stat(f"{proc}/{pid}/ns/mnt").st_ino
    except OSError:
        return None


def started_at(pid: int, proc: Path) -> float | None:
    """Return the Unix time at which a process began, to about a second."""
    try:
        ticks = int((proc / str(pid) / "stat").read_bytes().rpartition(b")")[2].split()[19])
        booted = int((proc / "stat").read_bytes().partition(b"\nbtime ")[2].split()[0])
    except (OSError, ValueError, IndexError):
        return None
    return booted + ticks / os.sysconf("SC_CLK_TCK")


def attribute(process: Process, proc: Path) -> Process:
    if process.pod_uid or process.container_id:
        return process
    try:
        pod_uid, container_id = _owner(_read(f"{proc}/{process.pid}/cgroup"))
    except OSError:  # it has ended
        return process
    inode = None if pod_uid else mount_namespace(process.pid, proc)
    return Process(process.pid, process.memory_bytes, pod_uid, container_id, inode)


def _read(path: str) -> bytes:
    """Each sample reads this for every process, and a file object would cost more than the read."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return b"".join(iter(lambda: os.read(descriptor, 4096), b""))
    finally:
        os.close(descriptor)


@functools.lru_cache(maxsize=512)
def _owner(data: bytes) -> Owner:
    return parse_owner(data.decode("ascii", errors="replace"))


def container_users(proc: Path, container_ids: Collection[str]) -> dict[str, tuple[int, int]]:
    """Return the user and group of each container's first process. One that is not found is left out."""
    found: dict[str, tuple[int, int]] = {}
    for pid in sorted(int(entry.name) for entry in proc.glob("[0-9]*") if entry.name.isdecimal()):
        container_id = attribute(Process(pid, 0), proc).container_id
        if container_id in container_ids and container_id and container_id not in found:
            with contextlib.suppress(OSError, ValueError):
                status = (proc / str(pid) / "status").read_text(errors="replace")
                user, group = re.findall(r"^[UG]id:\s+(\d+)", status, re.MULTILINE)
                found[container_id] = int(user), int(group)
    return found
