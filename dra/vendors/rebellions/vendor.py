"""Gives Rebellions' names in Kubernetes, and the edits that its containers need."""

import os
import re
from collections.abc import Mapping, Sequence

from dra.hardware.vendor import Vendor
from dra.model.container_edits import ContainerEdits
from dra.model.devices import Device
from dra.vendors.rebellions.names import NAMES

_PREFIX = NAMES.resource_domain
# Rebellions' container toolkit writes the specs of these two.
_RUNTIME = f"{_PREFIX}/npu=runtime"
_DIRECT_STORAGE = f"{_PREFIX}/rds=all"


class Rebellions(Vendor):
    """Follows the conventions of Rebellions' own DRA driver and device plugin."""

    driver_name = NAMES.driver
    resource_domain = _PREFIX

    def attributes(self, device: Device) -> Mapping[str, str | int]:
        details = dict(device.details)
        attributes = {
            "type": "npu",
            NAMES.model_attribute: device.model,
            "family": device.series.lower(),
            "sid": details.get("serial_number"),
            "uuid": device.uuid,
            "pciDeviceID": details.get("pci_device_id"),
            "pciLinkSpeed": details.get("pci_link_speed"),
            "pciLinkWidth": details.get("pci_link_width"),
            "firmwareVersion": details.get("firmware_version"),
            "driverVersion": device.driver_version,
            "resource.kubernetes.io/numaNode": device.numa_node,
            "resource.kubernetes.io/pciBusID": device.pci_bus_id,
            "resource.kubernetes.io/pcieRoot": device.pcie_root,
        }
        return {name: value for name, value in attributes.items() if isinstance(value, str | int)}

    def capacity(self, device: Device) -> Mapping[str, int]:
        return {"memory": device.memory_total_bytes} if device.memory_total_bytes else {}

    def node_labels(self, devices: Sequence[Device]) -> Mapping[str, str]:
        device = devices[0]
        labels = {
            "npu.present": "true",
            "npu.count": str(len(devices)),
            "npu.family": device.series.lower(),
            "npu.product": device.model,
            # A version such as 1.2.0~rc1 is no valid label value.
            "driver-version.full": re.sub(r"[^-.\w]", "-", device.driver_version or "")[:63].strip("-._"),
        }
        return {f"{_PREFIX}/{name}": value for name, value in labels.items() if value}

    def common_edits(self) -> ContainerEdits:
        try:
            has_storage = any(name.startswith("rblnfs") for name in os.listdir(self.host.seen_at("/dev")))
        except OSError:
            has_storage = False
        return ContainerEdits(cdi_devices=(_RUNTIME, _DIRECT_STORAGE) if has_storage else (_RUNTIME,))

    def set_edits(
        self, devices: Sequence[Device], vnpu_ids: Sequence[int], group_id: int | None
    ) -> ContainerEdits:
        if group_id is None:
            return ContainerEdits()
        return ContainerEdits(nodes=(self.host.node(f"/dev/rsd{group_id}", "/dev/rsd0"),))
