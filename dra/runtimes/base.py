"""The interface of a container runtime's client."""

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import ClassVar

from dra.hardware.host import cgroups
from dra.model.containers import ContainerState, RunningContainer, RuntimeName, StoppedContainer
from dra.util.errors import UserError

CALL_SECONDS = 10.0
START_SECONDS = 120.0
GRACE_SECONDS = 10.0  # Docker's and nerdctl's default
KILL_SECONDS = 30.0  # a process that waits for a failed chip can be slow to die
LATE_SECONDS = 5.0  # an exit this long after the grace period is not the work of our stop
OPT_OUT_LABEL = "npu-observe.io/recover"
POD_LABEL = "io.kubernetes.pod.name"  # set by cri-dockerd and by containerd's CRI plugin


class RuntimeDownError(UserError):
    """The runtime gave no answer, so the call may or may not have taken effect."""


class RuntimeRefusedError(UserError):
    """The runtime answered with an error."""


class NotRestartableError(UserError):
    """A container must not be stopped, because it could not be given back as it is."""


class ContainerRuntime(ABC):
    """Calls one runtime. Each call dials anew, so a runtime's restart needs no care."""

    name: ClassVar[RuntimeName]

    def __init__(self, socket: Path, host_root: Path) -> None:
        self.socket = socket
        self._host_root = host_root
        self._proc = cgroups.proc_directory(host_root)

    @abstractmethod
    async def running(self) -> list[RunningContainer]:
        """List the containers that have a process, or that the runtime is restarting."""

    async def cdi_directories(self) -> list[str] | None:
        """Return where the runtime reads CDI specs: nowhere if CDI is off, None if its clients decide."""
        return None

    @abstractmethod
    async def plan_stop(self, container: RunningContainer) -> StoppedContainer:
        """Return what a later start needs, or raise NotRestartableError. It changes nothing."""

    @abstractmethod
    async def stop(self, container: StoppedContainer) -> bool:
        """Send the stop signal, and kill it after its grace period. Return False if it had already ended."""

    @abstractmethod
    async def state(self, container: StoppedContainer) -> ContainerState:
        """Tell what has become of the container."""

    @abstractmethod
    async def start(self, container: StoppedContainer) -> None:
        """Start the same container again. It is safe to repeat after a crash."""

    @abstractmethod
    async def release(self, container: StoppedContainer, *, running: bool) -> None:
        """Undo what `stop` did to the container's restart policy."""

    def _instance(self) -> str:
        """Return a text that changes when the runtime makes its socket anew, as after a reboot."""
        try:
            return str(os.stat(self.socket).st_mtime_ns)
        except OSError:
            return ""

    def _down(self, cause: str) -> RuntimeDownError:
        if not os.path.exists(self.socket):
            cause = "the socket is missing"
        elif not os.access(self.socket, os.W_OK):
            cause = "this user may not use the socket"
        return RuntimeDownError(f"{self.name} does not answer at {self.socket}: {cause}")

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise RuntimeRefusedError(f"cannot understand {self.name} at {self.socket}: {error!r}") from error


def refuse_if_opted_out(labels: Mapping[str, str]) -> None:
    if labels.get(OPT_OUT_LABEL, "").strip().lower() in ("false", "no", "off", "0"):
        raise NotRestartableError(f"it has the label {OPT_OUT_LABEL}={labels[OPT_OUT_LABEL]}")


def variables(entries: list[str] | None) -> dict[str, str]:
    """The last value of a variable wins."""
    return {name: value for name, _, value in (each.partition("=") for each in entries or ())}
