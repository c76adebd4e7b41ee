"""Reads what the kernel knows about a PCI device and its host."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from dra.hardware.host.paths import under_root

_BUS_ID = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_ROOT = re.compile(r"pci[0-9a-f]{4,8}:[0-9a-f]{2}")
_HYPERVISOR = re.compile(r"[xX]en|VMware|OpenStack|KVM|QEMU|qemu")  # the names that libdcmi looks for


@dataclass(frozen=True, slots=True)
class PciDevice:
    """This is what sysfs tells about one PCI device."""

    device_id: int | None = None
    numa_node: int | None = None
    pcie_root: str | None = None
    in_virtual_machine: bool = False


def bus_id(text: str) -> str | None:
    """The address as sysfs spells it, if it is one."""
    text = text.strip().lower()
    return text if _BUS_ID.fullmatch(text) else None


def read(root: Path, path: str) -> str:
    """Empty if it cannot be read."""
    try:
        return under_root(_with_sysfs(root), path).read_text(errors="replace").strip()
    except OSError:
        return ""


def pci_device(root: Path, address: str | None) -> PciDevice:
    if address is None:
        return PciDevice()
    path = f"/sys/bus/pci/devices/{address}"
    directory = under_root(_with_sysfs(root), path)
    if not os.path.isdir(directory):
        return PciDevice()
    device, numa = read(root, f"{path}/device"), read(root, f"{path}/numa_node")
    maker = " ".join(read(root, f"/sys/class/dmi/id/{name}") for name in ("sys_vendor", "product_name"))
    return PciDevice(
        device_id=int(device, 16) if re.fullmatch("0x[0-9a-f]{4}", device) else None,
        numa_node=int(numa) if numa.isdecimal() else None,  # -1 is unknown
        pcie_root=next(filter(_ROOT.fullmatch, directory.parts), None),
        in_virtual_machine=bool(_HYPERVISOR.search(maker)),
    )


def count_pci_devices(root: Path, vendor_id: int, device_ids: Collection[int]) -> int | None:
    """This needs no driver. Virtual functions are left out."""
    directory, wanted = (
        under_root(_with_sysfs(root), "/sys/bus/pci/devices"),
        {f"{e:#06x}" for e in device_ids},
    )
    try:
        return sum(
            (each / "vendor").read_text().strip() == f"{vendor_id:#06x}"
            and (each / "device").read_text().strip() in wanted
            and not os.path.lexists(each / "physfn")
            for each in directory.iterdir()
        )
    except OSError:
        return None


def _with_sysfs(root: Path) -> Path:
    """A container's own /sys shows the same devices, and the host's is not always mounted under its root."""
    mounted = any(os.path.isdir(root / "sys" / name) for name in ("bus", "class"))
    return root if mounted else Path("/")
