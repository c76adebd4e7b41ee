"""Chooses the driver by `--driver`."""

from dra.hardware.vendor import Host
from dra.kube.client import Client
from dra.model.options import DriverMode
from dra.node.context import NodeContext
from dra.node.drivers.base import Driver
from dra.vendors.spec import VendorSpec


def build_driver(node: NodeContext, spec: VendorSpec, host: Host, client: Client | None) -> Driver:
    return _driver_class(node.options.driver)(node, spec, host, client)


def _driver_class(mode: DriverMode) -> type[Driver]:
    """Only the chosen driver is imported, because a node would pay for the others in memory."""
    match mode:
        case DriverMode.DRA:
            from dra.node.drivers.dra import DraDriver

            return DraDriver
        case DriverMode.DEVICE_PLUGIN:
            from dra.node.drivers.device_plugin import DevicePluginDriver

            return DevicePluginDriver
        case DriverMode.CONTAINERS:
            from dra.node.drivers.containers import ContainersDriver

            return ContainersDriver
        case DriverMode.OBSERVE_ONLY:
            return Driver
