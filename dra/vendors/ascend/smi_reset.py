"""Resets chips through npu-smi, and tells a refused reset from one that failed."""

from collections.abc import Sequence
from pathlib import Path

from dra.hardware.host.commands import ToolError
from dra.hardware.partial_reads import before_the_chip
from dra.model.devices import Address, Device
from dra.util.errors import BusyError, HardwareError, NotAttemptedError, UnsupportedError
from dra.vendors.ascend import resets
from dra.vendors.ascend.libdcmi import RESET_FILE_FIX
from dra.vendors.ascend.smi_tool import BAD_PARAMETER, NpuSmi

SECONDS = resets.BOOT_SECONDS + 140  # the tool's wait for the boot starts when the driver's call returns
_IN_BAND = ("-m", 1)
_REFUSALS = {  # by exit status
    BAD_PARAMETER: "the driver rejects an argument",
    209: "the driver rejects the chip's id",
    202: RESET_FILE_FIX,
    196: "a chip is in use",
    195: "an upgrade is in progress",
}
_KERNEL_CODES = range(1, 128)  # only the step that reads the HCCS state passes these on


def reset(tool: NpuSmi, device: Device, everyone: Sequence[Address], host_root: Path) -> None:
    """The tool waits for the boot. Its second question means that other chips will be hit too."""
    refusals = dict(_REFUSALS)
    with before_the_chip():
        for place in everyone:
            if place.name in device.reset_group:
                _check_idle(tool, place)
        if resets.checks_the_node_first(device, host_root):
            refusals |= dict.fromkeys(_KERNEL_CODES, "the HCCS state cannot be read")
            refusals |= _unlisted(tool, [each for each in everyone if each.name not in device.reset_group])
    chip_id = 0 if device.series == "310P" else device.chip_id
    questions = min(len(device.reset_group), 2)
    try:
        tool.change("reset", device.card_id, chip_id, *_IN_BAND, seconds=SECONDS, confirmations=questions)
    except ToolError as error:
        if error.status in refusals:
            raise NotAttemptedError(f"{error}, because {refusals[error.status]}") from error
        raise


def _check_idle(tool: NpuSmi, place: Address) -> None:
    """`npu-smi info` also says "No running processes" for a chip whose processes it could not list."""
    try:
        output = tool.query("proc-mem", place.card_id, place.chip_id)
    except UnsupportedError:
        return
    except HardwareError as error:
        if isinstance(error, ToolError) and error.status == BAD_PARAMETER:  # a tool without this query
            return
        raise NotAttemptedError(f"the processes of {place.name} cannot be listed: {error}") from error
    if "Process id:" in output:
        raise BusyError(f"{place.name} runs a process")


def _unlisted(tool: NpuSmi, places: Sequence[Address]) -> dict[int, str]:
    """Find the chips that will stop the reset of another, by the exit status that it will then have."""
    found: dict[int, str] = {}
    for place in places:
        try:
            tool.query("proc-mem", place.card_id, place.chip_id)
        except HardwareError as error:
            if isinstance(error, ToolError):
                found.setdefault(error.status, f"the processes of {place.name} cannot be listed")
    return found
