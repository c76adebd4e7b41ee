"""Chooses the driver by `--driver`."""

from dra.hardware.vendor import Host
from dra.kube.client import Client
from dra.model.options import DriverMode
from dra.node.context import NodeContext
from dra.node.drivers.base import Driver
from dra.node.drivers.device_plugin import DevicePluginDriver
from dra.node.drivers.dra import DraDriver
from dra.vendors.spec import VendorSpec

_DRIVERS: dict[DriverMode, type[Driver]] = {
    DriverMode.DRA: DraDriver,
    DriverMode.DEVICE_PLUGIN: DevicePluginDriver,
    DriverMode.OBSERVE_ONLY: Driver,
}


def build_driver(node: NodeContext, spec: VendorSpec, host: Host, client: Client | None) -> Driver:
    if node.options.driver == DriverMode.CONTAINERS:
        # A node of Kubernetes has no use for the runtimes' clients, and would pay for them in memory.
        from dra.node.drivers.containers import ContainersDriver

        return ContainersDriver(node, spec, host, client)
    return _DRIVERS[node.options.driver](node, spec, host, client)
