"""Describes the containers of Docker and containerd, and what a recovery remembers of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from dra.model.container_edits import DeviceNode
from dra.model.readings import Process


class RuntimeName(StrEnum):
    """A container runtime that we can talk to."""

    DOCKER = "docker"
    CONTAINERD = "containerd"


@dataclass(frozen=True, slots=True)
class ContainerRef:
    """Names a container that belongs to no pod."""

    runtime: RuntimeName
    namespace: str  # containerd's; "docker" for all of Docker's containers
    name: str
    id: str
    mount_namespace: int | None = field(default=None, compare=False)  # its inode, while the container runs

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    def owns(self, process: Process) -> bool:
        """A cgroup names only containers with generated ids, so the mount namespace is compared too."""
        is_inside = self.mount_namespace is not None and process.mount_namespace == self.mount_namespace
        return is_inside or process.container_id == self.id


@dataclass(frozen=True, slots=True, kw_only=True)
class RunningContainer:
    """A container as its runtime lists it, with all that may give it a chip."""

    ref: ContainerRef
    run: str  # changes at each start
    started_at: float | None = None  # Unix seconds
    cdi_devices: tuple[str, ...] = ()
    nodes: tuple[DeviceNode, ...] = ()  # without those that it sees only because it is privileged
    env: Mapping[str, str] = field(default_factory=dict)
    kubernetes: bool = False
    joins: frozenset[str] = frozenset()  # the ids of the containers whose namespaces it runs in

    def runs_in(self, other: ContainerRef) -> bool:
        return other.id in self.joins and other.namespace == self.ref.namespace


class StopPhase(StrEnum):
    """How far a recovery has come with one container. Each is on disk before the call that it names."""

    STOPPING = "stopping"
    STOPPED = "stopped"  # the stop has been carried out, though a stuck process may outlast it
    STARTING = "starting"


@dataclass(frozen=True, slots=True, kw_only=True)
class StoppedContainer:
    """All that is needed to start a container again, and to tell whether someone else has touched it."""

    ref: ContainerRef
    run: str
    grace_seconds: float
    details: Mapping[str, str] = field(default_factory=dict)  # only its runtime's client reads these
    phase: StopPhase = StopPhase.STOPPING
    signalled_at: float = 0.0  # Unix seconds of our last stop
    stops: int = 0  # more than one if the daemon ended in between
    # We sent that stop and have run ever since, so however late it takes effect, it is ours. Not stored.
    is_followed: bool = False
    devices: tuple[str, ...] = ()  # the chips that it holds
    awaits: tuple[str, ...] = ()  # those that must work before it starts
    trace_id: str = ""  # of its allocation
    start_error: str = ""  # the runtime's last refusal, once we have given up starting it

    @property
    def outlook(self) -> str:
        """Say what it waits for, to end the sentence "a recovery has stopped it"."""
        if self.start_error:
            return f"and could not start it again ({self.start_error}); start or remove it by hand"
        return f"until {', '.join(self.awaits or self.devices)} works"


class ContainerState(StrEnum):
    """What has become of a container that a recovery stops."""

    NOT_STOPPED = "not-stopped"  # the same run goes on
    STOPPED = "stopped"  # by us, so it is ours to start
    STARTED = "started"  # a new run is under way
    STOPPED_BY_OTHER = "stopped-by-other"
    REMOVED = "removed"
