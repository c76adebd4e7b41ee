"""Judges whether a node works after an install."""

from dra.model.node_status import DriverUse, StatusConditionType
from dra.model.upgrades import Component, UpgradeStatus, same_version
from dra.util.wording import counted, some
from npu_observe.controller.policy.fleet_node import FleetNode
from npu_observe.controller.policy.rollout import Wait


def unverified(node: FleetNode, upgrade: UpgradeStatus) -> Wait | None:
    """Only a status that answers the end of the driver's release counts, so none from before the install."""
    status = node.npu.status
    is_loaded = status.maintenance is not None and status.maintenance.driver is DriverUse.LOADED
    if node.absence or node.npu.spec.release_driver or not node.npu.is_observed or not is_loaded:
        return Wait("WaitingForDaemon", node.absence or "the daemon has not yet loaded the driver")
    ready = status.condition(StatusConditionType.READY)
    if not ready or not ready.holds:
        return Wait("DaemonNotReady", f"the daemon is not ready: {ready.message if ready else 'no answer'}")
    found = {Component.DRIVER: status.driver_version, Component.FIRMWARE: node.installed.firmware}
    for component, version in found.items():
        if (wanted := upgrade.target.version(component)) and not same_version(version, wanted):
            return Wait("WrongVersion", f"the {component} has {version or 'no version'}, not {wanted}")
    # A chip that was unwell before is not the package's fault. Without a driver, all were unwell.
    names = upgrade.healthy_devices or tuple(chip.name for chip in status.devices)
    unwell = [
        f"{name} ({chip.reason if chip.healthy is False else 'no answer'})" if chip else f"{name} (gone)"
        for name in names
        if not (chip := status.device(name)) or not chip.healthy
    ]
    if unwell:
        return Wait("DevicesUnhealthy", f"not healthy: {some(unwell, 4)}")
    on_bus = (status.installation and status.installation.pci_devices) or 1
    if not upgrade.healthy_devices and len(names) < on_bus:
        return Wait(
            "DevicesMissing", f"the driver shows {counted(len(names), 'chip')}, and the PCI bus {on_bus}"
        )
    return None
