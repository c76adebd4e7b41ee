"""Lists chips and ready-made vNPUs by their ids in the device plugin API."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from dra.allocation import admission
from dra.hardware.vendor import Vendor
from dra.model.allocations import AllocationResult
from dra.model.devices import Device
from dra.model.holders import HeldDevices, Holder, UnknownCause, UnknownHolder
from dra.model.pods import Pod
from dra.model.readings import Vnpu
from dra.node.devices import NodeDevices

REQUEST = "npu"  # the one request of a device plugin's claim


@dataclass(frozen=True, slots=True)
class Entry:
    """Says which chip or vNPU one id stands for."""

    resource: str
    device: Device
    result: AllocationResult


def entries(devices: NodeDevices) -> dict[str, Entry]:
    """Return the entries by id. A sliced chip is listed too, though only its vNPUs can be used."""
    return _entries(devices.vendor, devices.by_name, devices.vnpus, devices.resource_name)


def _entries(
    vendor: Vendor,
    devices: Mapping[str, Device],
    vnpus: Callable[[str], Sequence[Vnpu]],
    resource_name: Callable[[Device, str | None], str],
) -> dict[str, Entry]:
    found = {}
    for name, device in devices.items():
        for template, vnpu_id in [(None, None), *((vnpu.template, vnpu.id) for vnpu in vnpus(name))]:
            result = AllocationResult(
                request=REQUEST, device=name, tolerant=True, template=template, vnpu_id=vnpu_id
            )
            resource = resource_name(device, template)
            found[vendor.plugin_id(device, template, vnpu_id)] = Entry(resource, device, result)
    return found


class ForeignIds:
    """Translates the ids that kubelet lists for another plugin's containers into shares."""

    def __init__(
        self, vendor: Vendor, devices: Mapping[str, Device], vnpus: Callable[[str], Sequence[Vnpu]]
    ) -> None:
        self._vendor = vendor
        self._devices = devices
        self._known = {
            name: admission.describe(entry.result, entry.device)
            for name, entry in _entries(vendor, devices, vnpus, vendor.resource_name).items()
        }

    def resolve(self, holder: Holder, pod: Pod | None) -> tuple[HeldDevices, UnknownHolder | None]:
        held = self._vendor.held_devices(holder, pod, self._known, self._devices)
        if not held.problem:
            return held, None
        message = f"pod {holder.namespace}/{holder.pod} holds {holder.resource_name}, but {held.problem}"
        return held, UnknownHolder(UnknownCause.DEVICE_IDS, message, held.candidates)
