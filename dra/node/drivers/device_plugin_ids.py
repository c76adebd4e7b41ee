"""Lists chips and ready-made vNPUs by their ids in the device plugin API."""

from dataclasses import dataclass

from dra.model.allocations import AllocationResult
from dra.model.devices import Device
from dra.node.devices import NodeDevices

REQUEST = "npu"  # the one request of a device plugin's claim


@dataclass(frozen=True, slots=True)
class Entry:
    """What one id stands for."""

    resource: str
    device: Device
    result: AllocationResult


def entries(devices: NodeDevices) -> dict[str, Entry]:
    """Return the entries by id. A sliced chip is listed too, though only its vNPUs can be used."""
    found = {}
    for name, device in devices.by_name.items():
        for template, vnpu_id in [(None, None), *((vnpu.template, vnpu.id) for vnpu in devices.vnpus(name))]:
            result = AllocationResult(
                request=REQUEST, device=name, tolerant=True, template=template, vnpu_id=vnpu_id
            )
            resource = devices.vendor.resource_name(device, template)
            found[devices.vendor.plugin_id(device, template, vnpu_id)] = Entry(resource, device, result)
    return found
