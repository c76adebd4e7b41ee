"""Gives Ascend's names in Kubernetes, and the edits that its containers need."""

import re
from collections.abc import Iterator, Mapping, Sequence

from dra.hardware.vendor import HostFiles, Vendor
from dra.model.claims import Share
from dra.model.container_edits import ContainerEdits, Mount
from dra.model.devices import MIB, Device, LimitCause, Mode, ModeLimit
from dra.model.holders import HeldDevices, Holder, NamedDevices
from dra.model.pods import Pod
from dra.policy.network_labels import network_labels, super_pod
from dra.vendors.ascend import (
    driver_files,
    foreign_ids,
    machines,
    share_flag,
    vcannrt,
    vcannrt_memory,
    visible_devices,
)
from dra.vendors.ascend.names import NAMES

_TEMPLATE = re.compile(r"vir0*(\d+)(?:_(\d+)c)?(?:_(\d+g))?(?:_(\w+))?")
# No value can name both chips and vNPUs, so this one tells ascend-docker-runtime to add no device.
CHIPS_AND_VNPUS = ContainerEdits(env=(("ASCEND_VISIBLE_DEVICES", "void"),))
_MEDIA_SUFFIXES = {"m": "dvpp", "nm": "ndvpp"}


def _family(device: Device) -> str:
    return "Ascend310P" if device.series == "310P" else "Ascend910"


def _resource_suffix(template: str) -> str:
    match = _TEMPLATE.fullmatch(template)
    if not match:
        return template.replace("_", ".")
    cores, cpus, memory, media = match.groups()
    parts = (f"{cores}c", cpus and f"{cpus}cpu", memory, _MEDIA_SUFFIXES.get(media, media))
    return ".".join(filter(None, parts))


class Ascend(Vendor):
    """Follows the conventions of openFuyao's DRA driver and of Huawei's device plugin."""

    driver_name = NAMES.driver
    resource_domain = NAMES.resource_domain
    rank_table_directory = "/user/serverid/devindex/config"
    device_annotations = (foreign_ids.REAL_DEVICES, "huawei.com/kltDev")
    default_labels = (machines.LABEL,)

    def attributes(self, device: Device) -> Mapping[str, str | int]:
        attributes = {
            "physicalID": device.physical_id,
            "cardID": device.card_id,
            "chipID": device.chip_id,
            NAMES.model_attribute: device.model,
            "type": device.series,
            "memoryTotal": device.memory_total_bytes and device.memory_total_bytes // MIB,
            "vdieID": vcannrt_memory.die_id(device),
            "numaNode": device.numa_node,
            "topoHccsRingID": device.hccs_group,
            "topoSioID": device.sio_group,
            "deviceIP": device.device_ip,
            "superPodID": device.super_pod_id,
            "superDeviceID": device.super_device_id,
            "switchID": device.switch_id,
            "resource.kubernetes.io/numaNode": device.numa_node,
            "resource.kubernetes.io/pciBusID": device.pci_bus_id,
            "resource.kubernetes.io/pcieRoot": device.pcie_root,
        }
        return {name: value for name, value in attributes.items() if isinstance(value, str | int)}

    def node_labels(self, devices: Sequence[Device]) -> Mapping[str, str]:
        device = devices[0]
        memory = device.memory_total_bytes and f"{round(device.memory_total_bytes / 1024 / MIB)}G"
        server_type = device.partitioning and f"{_family(device)}-{device.partitioning.ai_cores}"
        is_duo = device.series == "310P" and any(other.chip_id for other in devices)
        labels = {
            "accelerator": f"huawei-{_family(device)}",
            machines.LABEL: machines.accelerator_type(devices),
            "servertype": server_type,
            "node.kubernetes.io/npu.chip.name": device.model,
            "mind-cluster/npu-chip-memory": memory,
            "huawei.com/driver.version": device.driver_version,
            "huawei.com/npu.chip.name": device.model,
            "huawei.com/npu.chip.memory": memory,
            "huawei.com/npu.server.type": server_type,
            "infer-card-type": is_duo and "card-300i-duo",
            "huawei.com/topotree.superpodid": super_pod(devices),
            **network_labels(devices),
        }
        return {name: value for name, value in labels.items() if isinstance(value, str)}

    def resource_name(self, device: Device, template: str | None = None) -> str:
        suffix = f"-{_resource_suffix(template)}" if template else ""
        return f"huawei.com/{_family(device)}{suffix}"

    def plugin_id(self, device: Device, template: str | None = None, vnpu_id: int | None = None) -> str:
        kind = self.resource_name(device, template).partition("/")[2]
        return f"{kind}-{device.physical_id}" if vnpu_id is None else f"{kind}-{vnpu_id}-{device.physical_id}"

    def held_devices(
        self, holder: Holder, pod: Pod | None, known: Mapping[str, Share], devices: Mapping[str, Device]
    ) -> HeldDevices:
        return foreign_ids.held_devices(holder, pod, known, devices)

    def named_devices(self, env: Mapping[str, str]) -> NamedDevices:
        return visible_devices.named_devices(env)

    def mode_limits(self, device: Device) -> Iterator[ModeLimit]:
        if device.physical_id > vcannrt.LAST_PHYSICAL_ID:
            message = f"vCANN-RT takes physical ids up to {vcannrt.LAST_PHYSICAL_ID}"
            yield ModeLimit(Mode.SOFT, LimitCause.CHIP, message, "use another mode")

    def card_limits(self, device: Device, unshared: Sequence[Device]) -> Iterator[ModeLimit]:
        for other in share_flag.scope(device, unshared):
            if other.name != device.name:
                message = (
                    f"{other.name} on the same card is held whole, so the card's share flag cannot be set"
                )
                yield ModeLimit(Mode.SOFT, LimitCause.CARD_IN_USE, message, "wait for that claim to end")

    def host_files(self, soft_mounts: Sequence[Mount], runtime_vnpus: bool) -> HostFiles:
        soft, missing = vcannrt.runtime_files(self.host, soft_mounts)
        limits = []
        if missing:
            message, fix = f"the host lacks {', '.join(missing)}", "install vCANN-RT, or set softShareMounts"
            limits.append(ModeLimit(Mode.SOFT, LimitCause.HOST_FILES, message, fix))
        if runtime_vnpus and not (self.host.simulated or driver_files.container_runtime(self.host)):
            message, fix = (
                "ascend-docker-runtime is not installed",
                "install it, or use --vnpu-creator driver",
            )
            limits.append(ModeLimit(Mode.HARD, LimitCause.HOST_FILES, message, fix))
        return HostFiles(self.common_edits(), soft, tuple(limits))

    def common_edits(self) -> ContainerEdits:
        return driver_files.container_edits(self.host)

    def device_edits(self, device: Device, vnpu_id: int | None = None) -> ContainerEdits:
        if vnpu_id is None:
            return ContainerEdits(nodes=(self.host.node(f"/dev/davinci{device.physical_id}"),))
        return ContainerEdits(nodes=(self.host.node(f"/dev/vdavinci{vnpu_id}", f"/dev/davinci{vnpu_id}"),))

    def set_edits(
        self, devices: Sequence[Device], vnpu_ids: Sequence[int], group_id: int | None
    ) -> ContainerEdits:
        if devices and vnpu_ids:
            return CHIPS_AND_VNPUS
        ids = sorted(set(vnpu_ids) or {device.physical_id for device in devices})
        visible = ("ASCEND_VISIBLE_DEVICES", ",".join(map(str, ids)))
        return ContainerEdits(
            env=(visible, ("ASCEND_RUNTIME_OPTIONS", "VIRTUAL")) if vnpu_ids else (visible,)
        )
