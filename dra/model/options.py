"""The options of the node agent."""

import shlex
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from dra.model.claims import Api


class DriverMode(StrEnum):
    """The value of `--driver`: the API through which the daemon hands out chips."""

    DRA = "dra"
    DEVICE_PLUGIN = "device-plugin"
    CONTAINERS = "containers"
    OBSERVE_ONLY = "none"


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeOptions:
    """Each field is the command-line option of the same name."""

    node_name: str
    driver: DriverMode = DriverMode.DRA
    use_api: bool = True  # derived, not a flag: False when no API server is to be contacted
    kubeconfig: Path | None = None
    config: Path | None = None
    templates: Path | None = None
    share_count: int = 16
    kubelet_dir: Path = Path("/var/lib/kubelet")
    cdi_dir: Path = Path("/var/run/cdi")
    state_dir: Path = Path("/var/lib/npu-observe")
    interval: float = 5.0
    link_interval: float = 60.0  # 0 turns link readings off
    placeholders: str = "auto"  # or "on", "off"
    vnpu_creator: str = "driver"  # or "runtime"
    evict_from_failed: bool = False
    reset_failed: bool = False
    label_node: bool = False
    annotate_pods: bool = False
    resource_names: tuple[tuple[str, str], ...] = ()  # a model or a usual name, and the name to use for it
    host_root: Path = Path("/")
    docker_socket: Path | None = None
    containerd_socket: Path | None = None
    recover_containers: bool = False
    recover_reset_group: bool = False

    @property
    def devices_file(self) -> Path | None:
        """The file in which a driver remembers why chips are withheld."""
        return None if self.driver == DriverMode.OBSERVE_ONLY else self.state_dir / "devices.json"

    @property
    def api(self) -> Api:
        return Api.DEVICE_PLUGIN if self.driver == DriverMode.DEVICE_PLUGIN else Api.DRA

    @property
    def runtime_vnpus(self) -> bool:
        """Whether the container runtime makes hard vNPUs instead of the driver."""
        return self.vnpu_creator == "runtime" and self.driver == DriverMode.DRA

    def release_file(self, device: str) -> Path:
        return self.state_dir / f"release-{device}"

    def release_command(self, device: str) -> str:
        """Return how a person releases a chip that is kept out for its past faults."""
        if self.driver == DriverMode.CONTAINERS:
            return f"touch {shlex.quote(str(self.release_file(device)))}"
        return "npu-observe uncordon"
