"""The driver of a node that has Docker or containerd, and no Kubernetes."""

import logging

from dra.allocation.node_spec import node_spec, spec_path
from dra.hardware.vendor import Host
from dra.kube.client import Client
from dra.model.conditions import ConditionType
from dra.model.containers import StoppedContainer
from dra.model.holders import UnknownHolder
from dra.node.context import NodeContext
from dra.node.controllers.container_holders import ContainerHolders
from dra.node.controllers.container_recovery import ContainerRecovery
from dra.node.controllers.local_release import LocalRelease
from dra.node.drivers.base import Driver
from dra.runtimes.discovery import Runtimes
from dra.util.errors import InputError
from dra.util.files import write_atomically
from dra.vendors.spec import VendorSpec

log = logging.getLogger(__name__)
_LEAST_SECONDS = 0.25  # between two listings of the containers


class ContainersDriver(Driver):
    """Keeps the CDI spec and follows the containers. People choose their chips, so none is withheld."""

    def __init__(self, node: NodeContext, spec: VendorSpec, host: Host, client: Client | None) -> None:
        super().__init__(node, spec, host, None)
        runtimes = Runtimes(node.options, node.options.host_root)
        self._holders = ContainerHolders(node, self.devices, runtimes)
        self._recovery = ContainerRecovery(node, self.devices, self._holders, runtimes)

    def start(self) -> None:
        self.devices.refresh()
        self._write_spec()
        seconds = max(self.node.options.interval, _LEAST_SECONDS)
        self.node.tasks.repeat("following containers", self._holders.look, seconds)
        self.node.tasks.repeat("releasing chips", LocalRelease(self.node).sweep, seconds)
        self.node.tasks.keep_running("recovering containers", self._recovery.run())

    def refresh(self) -> None:
        super().refresh()
        with self.node.conditions.attempt(ConditionType.CDI_SPEC_WRITTEN):
            self._write_spec()

    def _write_spec(self) -> None:
        """The file stays when the daemon stops, because containers start without us."""
        vendor = self.devices.vendor
        path = spec_path(self.node.options.cdi_dir, vendor)
        wanted = node_spec(vendor, list(self.devices.by_name.values()))
        try:
            if wanted and not (path.is_file() and path.read_bytes() == wanted):
                write_atomically(path, wanted, durable=True)
                log.info("wrote the CDI spec %s", path)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}; check --cdi-dir") from error

    def problems(self) -> list[str]:
        spec_problem = self.node.conditions.of().get(ConditionType.CDI_SPEC_WRITTEN)
        return [*filter(None, [spec_problem]), *self._holders.not_ready()]

    def unknown_holders(self) -> tuple[UnknownHolder, ...]:
        return self._holders.unknown_holders()

    def stopped_containers(self) -> tuple[StoppedContainer, ...]:
        return self._recovery.stopped_containers()
