"""Works out which chips a plain container holds. The daemon and `doctor` share this rule."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from dra.allocation import admission
from dra.allocation.node_spec import cdi_devices
from dra.hardware.vendor import Vendor
from dra.model.allocations import AllocationResult
from dra.model.claims import Share
from dra.model.containers import ContainerRef, RunningContainer
from dra.model.devices import Device
from dra.model.holders import UnknownCause, UnknownHolder
from dra.model.readings import Reading, Vnpu
from dra.node.drivers.device_plugin_ids import REQUEST
from dra.policy.holders import is_busy


def _share(device: Device, template: str | None = None, vnpu_id: int | None = None) -> Share:
    """A vNPU that the container runtime makes has a template, but no id that we know."""
    sliced = 0 if template and vnpu_id is None else vnpu_id
    result = AllocationResult(request=REQUEST, device=device.name, template=template, vnpu_id=sliced)
    return dataclasses.replace(admission.describe(result, device), vnpu_id=vnpu_id)


class ContainerShares:
    """Translates a container's CDI devices, device nodes and variables into shares."""

    def __init__(
        self, vendor: Vendor, devices: Mapping[str, Device], vnpus: Callable[[str], Sequence[Vnpu]]
    ) -> None:
        self._vendor = vendor
        self._devices = devices
        self._by_cdi = cdi_devices(vendor, list(devices.values()))
        self._by_node: dict[str, Share] = {}
        self._by_vnpu: dict[int, Share] = {}
        for name, device in devices.items():
            sliced = {vnpu.id: _share(device, vnpu.template, vnpu.id) for vnpu in vnpus(name)}
            self._by_vnpu |= sliced
            for share in (_share(device), *sliced.values()):
                for node in vendor.device_edits(device, share.vnpu_id).nodes:
                    self._by_node[node.path] = share
                    if not vendor.host.simulated:  # there, every node is /dev/null
                        self._by_node[node.host_path] = share

    def named(self, container: RunningContainer) -> tuple[Share, ...]:
        """The variables count last: without the vendor's runtime they give a container nothing."""
        by_cdi = (_share(chip) for name in container.cdi_devices for chip in self._by_cdi.get(name, ()))
        by_node = (self._by_node.get(n.host_path) or self._by_node.get(n.path) for n in container.nodes)
        shares = [*by_cdi, *filter(None, by_node)] or self._by_variables(container)
        return tuple(sorted(set(shares), key=lambda s: (self._devices[s.device].physical_id, s.vnpu_id or 0)))

    def _by_variables(self, container: RunningContainer) -> list[Share]:
        named = self._vendor.named_devices(container.env)
        chips = (device for device in self._devices.values() if device.physical_id in named.physical_ids)
        vnpus = (self._by_vnpu[number] for number in named.vnpu_ids if number in self._by_vnpu)
        return [*(_share(device, named.template) for device in chips), *vnpus]

    def held(
        self, container: RunningContainer, readings: Mapping[str, Reading | None], before: Sequence[Share]
    ) -> tuple[Share, ...]:
        """Add the chips on which it has a process. That is all that shows a privileged container's chips."""
        shares = list(self.named(container))
        for name, device in self._devices.items():
            reading = readings.get(name)
            if reading is None or reading.processes is None:  # a failing chip must not lose its holder
                is_used = any(share.device == name for share in before)
            else:
                is_used = any(map(container.ref.owns, reading.processes))
            if is_used and all(share.device != name for share in shares):
                shares.append(_share(device))
        return tuple(shares)


def kubernetes_holder(ref: ContainerRef, shares: Iterable[Share]) -> UnknownHolder:
    names = tuple(dict.fromkeys(share.device for share in shares))
    message = f"{', '.join(names)} is held by a container of Kubernetes ({ref.id[:12]})"
    return UnknownHolder(UnknownCause.KUBERNETES, message, names)


def unexplained_use(readings: Mapping[str, Reading | None], held: Iterable[str]) -> Iterator[UnknownHolder]:
    """Find the chips that no container holds, but that something uses, such as a program of the host."""
    for name in sorted(readings.keys() - set(held)):
        if (reading := readings[name]) and (reading.processes or is_busy(reading)):
            yield UnknownHolder(
                UnknownCause.PROCESSES, f"{name} is in use, but no container holds it", (name,)
            )
