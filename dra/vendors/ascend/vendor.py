"""Ascend's names in Kubernetes, and what its containers need."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence

from dra.hardware.vendor import Host
from dra.model.container_edits import ContainerEdits, Mount
from dra.model.devices import MIB, Device
from dra.vendors.ascend.install import DRIVER_DIR, LIBRARY_DIRS, NPU_SMI

_MOUNTED = (f"{DRIVER_DIR}/lib64", f"{DRIVER_DIR}/include", f"{DRIVER_DIR}/version.info", "/usr/local/dcmi")
_OPTIONAL_NODES = ("/dev/devmm_svm", "/dev/hisi_hdc", "/dev/dvpp_cmdlist")
# Where glibc and musl look last: Debian's and Alpine's, then openEuler's and RHEL's.
_DEFAULT_LIBRARY_DIRS = ("/usr/lib", "/usr/lib64")
# The driver's copies of these must not cover the image's own.
_SYSTEM_LIBRARY = re.compile(r"lib(c|m|z|ssl|crypto|stdc\+\+|gcc_s|protobuf|pthread|dl|rt)[.-]")
_TEMPLATE = re.compile(r"vir0*(\d+)(?:_(\d+)c)?(?:_(\d+g))?(?:_(\w+))?")
_MEDIA_SUFFIXES = {"m": "dvpp", "nm": "ndvpp"}


def die_id(device: Device) -> str:
    """The VDIE id, or a stable stand-in of the same shape where the chip gives none."""
    if device.uuid:
        return device.uuid
    digits = hashlib.sha1(f"{device.pci_bus_id}/{device.name}".encode()).hexdigest().upper()
    return "-".join(digits[start : start + 8] for start in range(0, 40, 8))


def _family(device: Device) -> str:
    return "Ascend310P" if device.series == "310P" else "Ascend910"


def _resource_suffix(template: str) -> str:
    match = _TEMPLATE.fullmatch(template)
    if not match:
        return template.replace("_", ".")
    cores, cpus, memory, media = match.groups()
    parts = (f"{cores}c", cpus and f"{cpus}cpu", memory, _MEDIA_SUFFIXES.get(media, media))
    return ".".join(filter(None, parts))


class Ascend:
    driver_name = "npu.huawei.com"
    groups_devices = False

    def __init__(self, host: Host) -> None:
        self._host = host

    def attributes(self, device: Device) -> Mapping[str, str | int]:
        attributes = {
            "physicalID": device.physical_id,
            "cardID": device.card_id,
            "chipID": device.chip_id,
            "chipName": device.model,
            "type": device.series,
            "memoryTotal": device.memory_total_bytes and device.memory_total_bytes // MIB,
            "vdieID": die_id(device),
            "numaNode": device.numa_node,
            "topoHccsRingID": device.hccs_group,
            "topoSioID": device.sio_group,
            "resource.kubernetes.io/numaNode": device.numa_node,
            "resource.kubernetes.io/pciBusID": device.pci_bus_id,
            "resource.kubernetes.io/pcieRoot": device.pcie_root,
        }
        return {name: value for name, value in attributes.items() if isinstance(value, str | int)}

    def capacity(self, device: Device) -> Mapping[str, int]:
        return {}

    def node_labels(self, devices: Sequence[Device]) -> Mapping[str, str]:
        device = devices[0]
        memory = device.memory_total_bytes and f"{round(device.memory_total_bytes / 1024 / MIB)}G"
        server_type = device.partitioning and f"{_family(device)}-{device.partitioning.ai_cores}"
        is_duo = device.series == "310P" and any(other.chip_id for other in devices)
        labels = {
            "accelerator": f"huawei-{_family(device)}",
            "servertype": server_type,
            "node.kubernetes.io/npu.chip.name": device.model,
            "mind-cluster/npu-chip-memory": memory,
            "huawei.com/driver.version": device.driver_version,
            "huawei.com/npu.chip.name": device.model,
            "huawei.com/npu.chip.memory": memory,
            "huawei.com/npu.server.type": server_type,
            "infer-card-type": is_duo and "card-300i-duo",
        }
        return {name: value for name, value in labels.items() if isinstance(value, str)}

    def resource_name(self, device: Device, template: str | None = None) -> str:
        suffix = f"-{_resource_suffix(template)}" if template else ""
        return f"huawei.com/{_family(device)}{suffix}"

    def plugin_id(self, device: Device, template: str | None = None, vnpu_id: int | None = None) -> str:
        kind = self.resource_name(device, template).partition("/")[2]
        return f"{kind}-{device.physical_id}" if vnpu_id is None else f"{kind}-{vnpu_id}-{device.physical_id}"

    def common_edits(self) -> ContainerEdits:
        host = self._host
        nodes = ["/dev/davinci_manager", *filter(host.has, _OPTIONAL_NODES)]
        mounts = [host.mount(path) for path in _MOUNTED if host.has(path)]
        if host.has("/var/queue_schedule") and not host.simulated:
            mounts.append(Mount("/var/queue_schedule", "/var/queue_schedule"))
        if npu_smi := next(filter(host.has, NPU_SMI), None):
            mounts.append(host.mount(npu_smi, NPU_SMI[0]))
        return ContainerEdits(nodes=tuple(map(host.node, nodes)), mounts=(*mounts, *self._libraries()))

    def _libraries(self) -> Iterator[Mount]:
        """Put each library on the default search path: a CDI variable would replace the image's own."""
        found: dict[str, str] = {}
        for directory in LIBRARY_DIRS:
            try:
                names = sorted(os.listdir(self._host.seen_at(directory)))
            except OSError:
                continue
            for name in names:
                is_library = re.fullmatch(r"lib.+\.so(\.\d+)*", name) and not _SYSTEM_LIBRARY.match(name)
                if is_library and self._host.has(f"{directory}/{name}"):
                    found.setdefault(name, f"{directory}/{name}")
        for path in found.values():
            yield from self.by_name(path)

    def by_name(self, library: str) -> Iterator[Mount]:
        for directory in _DEFAULT_LIBRARY_DIRS:
            yield self._host.mount(library, f"{directory}/{os.path.basename(library)}")

    def device_edits(self, device: Device, vnpu_id: int | None = None) -> ContainerEdits:
        if vnpu_id is None:
            return ContainerEdits(nodes=(self._host.node(f"/dev/davinci{device.physical_id}"),))
        return ContainerEdits(nodes=(self._host.node(f"/dev/vdavinci{vnpu_id}", f"/dev/davinci{vnpu_id}"),))

    def set_edits(
        self, devices: Sequence[Device], vnpu_ids: Sequence[int], group_id: int | None
    ) -> ContainerEdits:
        if devices and vnpu_ids:  # no value can name both kinds, so tell ascend-docker-runtime to add none
            return ContainerEdits(env=(("ASCEND_VISIBLE_DEVICES", "void"), ("ASCEND_RUNTIME_OPTIONS", "")))
        ids = sorted(set(vnpu_ids) or {device.physical_id for device in devices})
        visible = ("ASCEND_VISIBLE_DEVICES", ",".join(map(str, ids)))
        return ContainerEdits(env=(visible, ("ASCEND_RUNTIME_OPTIONS", "VIRTUAL" if vnpu_ids else "")))
