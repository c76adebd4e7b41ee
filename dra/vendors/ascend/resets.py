"""Holds what both Ascend backends know of the driver's in-band reset."""

from pathlib import Path

from dra.hardware.host import paths
from dra.model.devices import Device
from dra.vendors.ascend import chips

BOOT_SECONDS = 360.0  # npu-smi waits as long, and expects a reset to take 150 to 360 s
_CHECKS_SINCE = (26, 0)
_PROCESS_FILE = "/etc/custom_process.cfg"


def checks_the_node_first(device: Device, host_root: Path) -> bool:
    """Tell whether the driver reads the HCCS state and every chip's processes before it resets anything.

    An older driver shows this by the file that its installer makes for that step.
    """
    if device.series == "310P":
        return False
    is_older = chips.driver_is_older(device, _CHECKS_SINCE)
    return not is_older or paths.find_file(host_root, (_PROCESS_FILE,)) is not None
