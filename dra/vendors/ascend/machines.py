"""Names the kind of machine as MindCluster's node label `accelerator-type` does."""

from collections.abc import Sequence

from dra.model.devices import Device
from dra.vendors.ascend import chips

LABEL = "accelerator-type"
_INFERENCE_CARDS = (0x28, 0x29)  # Atlas 300I A2
_SERVER_BOARDS = range(0x30, 0x44)
# The same 910C module sits in several machines, which only their mainboards tell apart.
_BY_MAINBOARD = {
    "0x14": "module-a3-16",
    "0x18": "module-a3-16-super-pod",
    "0x19": "module-a3-16-super-pod",
    "0x1c": "module-a3-8-super-pod",
    "0x1d": "module-a3-8-super-pod",
}


def accelerator_type(devices: Sequence[Device]) -> str | None:
    """Returns None where the chips do not settle it. MindCluster has no value for a 310P."""
    device = devices[0]
    if device.series == "910C":
        return _BY_MAINBOARD.get(dict(device.details).get("mainboard_id", ""))
    if device.series != "910B":
        return None
    board = chips.board_id(device)
    if board in _INFERENCE_CARDS:
        return "card-910b-infer"
    is_linked = all(each.hccs_group is not None for each in devices)
    if len(devices) == 16 and is_linked:
        return "module-910b-16"
    is_server = is_linked if board is None else board in _SERVER_BOARDS
    return "module-910b-8" if len(devices) == 8 and is_server else None
