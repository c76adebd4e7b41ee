"""Builds the CDI spec through which Docker, nerdctl and ctr give chips to plain containers."""

import json
from collections.abc import Sequence
from pathlib import Path

from dra.allocation.cdi import CDI_VERSION, edits_json
from dra.hardware.vendor import Vendor
from dra.model.container_edits import ContainerEdits
from dra.model.devices import Device


def spec_path(directory: Path, vendor: Vendor) -> Path:
    return directory / f"{vendor.driver_name}-npu.json"


def cdi_devices(vendor: Vendor, devices: Sequence[Device]) -> dict[str, tuple[Device, ...]]:
    """Return the chips of each CDI id. Of several ids the last one's variables win, hence the ranges."""
    chips = sorted(devices, key=lambda device: device.physical_id)
    named = {str(chip.physical_id): (chip,) for chip in chips} | {"all": tuple(chips)}
    ranges = {
        f"{first.physical_id}-{last.physical_id}": tuple(chips[low : high + 1])
        for low, first in enumerate(chips)
        for high, last in enumerate(chips)
        if last.physical_id - first.physical_id == high - low > 0
    }
    return {f"{vendor.driver_name}/npu={name}": each for name, each in (named | ranges).items()}


def node_spec(vendor: Vendor, devices: Sequence[Device]) -> bytes | None:
    """Return None if there is no chip, or if containers need the specs of the vendor's own toolkit."""
    common = vendor.common_edits()
    if not devices or common.cdi_devices:
        return None
    entries = []
    for cdi_id, chips in cdi_devices(vendor, devices).items():
        edits = sum(map(vendor.device_edits, chips), ContainerEdits()) + vendor.set_edits(chips, (), None)
        entries.append({"name": cdi_id.partition("=")[2], "containerEdits": edits_json(edits)})
    spec = {
        "cdiVersion": CDI_VERSION,
        "kind": f"{vendor.driver_name}/npu",
        "devices": entries,
        "containerEdits": edits_json(common),
    }
    return json.dumps(spec, ensure_ascii=False).encode()
