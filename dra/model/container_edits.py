"""Defines the device nodes, mounts and variables that CDI adds to a container."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class DeviceNode:
    """A device file that a container may open."""

    path: str
    host_path: str


@dataclass(frozen=True, slots=True)
class Mount:
    """A file or directory of the host, or a new file system, at a path in the container."""

    path: str
    host_path: str
    options: tuple[str, ...] = ("ro", "rbind", "nosuid", "nodev")
    type: str | None = None  # None: a bind mount

    @classmethod
    def tmpfs(cls, path: str, size: int) -> "Mount":
        """Return a directory that any user can write. It uses the container's memory, and ends with it."""
        return cls(path, "tmpfs", ("rw", "nosuid", "nodev", "noexec", "mode=0777", f"size={size}"), "tmpfs")


@dataclass(frozen=True, slots=True)
class ContainerEdits:
    """All that CDI adds to a container for one device."""

    env: tuple[tuple[str, str], ...] = ()
    nodes: tuple[DeviceNode, ...] = ()
    mounts: tuple[Mount, ...] = ()
    cdi_devices: tuple[str, ...] = ()  # ids from specs that the vendor's own tools write

    def __add__(self, other: "ContainerEdits") -> "ContainerEdits":
        return ContainerEdits(
            self.env + other.env,
            self.nodes + other.nodes,
            self.mounts + other.mounts,
            self.cdi_devices + other.cdi_devices,
        )
