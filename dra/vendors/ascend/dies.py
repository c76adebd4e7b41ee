"""Recognises a dead die of a 910C in Huawei's table of cards.

libdcmi builds that table once for each process, and npu-smi on every run. A dead die keeps its slot, but
with logic id 0, and the slots of its card are then sorted by logic id. So the first slot leads to another
chip of the node, and the living die is always in the second. If the die with logic id 0 is the dead one, the
table looks healthy, and the backend has to ask that die.
"""

from collections.abc import Sequence
from dataclasses import replace

from dra.model.devices import Address, Device
from dra.util.errors import HardwareError, NotAttemptedError
from dra.vendors.ascend import chips


class DeadDieError(HardwareError):
    """The call was meant for a die that the driver could not set up."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is dead: the driver could not set it up")


def sibling(physical_id: int) -> int:
    return physical_id ^ 1


def dead_die(slots: Sequence[int | None]) -> int | None:
    """Return the physical id of a card's dead die, given the physical ids that its slots lead to."""
    if len(slots) != 2 or slots[0] is None or slots[1] is None or slots[0] == sibling(slots[1]):
        return None
    return sibling(slots[1])


def addresses(card_id: int, dead: int, *, list_dead: bool) -> list[Address]:
    """Give both dies the chip ids that they have on a healthy card."""
    listed = (dead, sibling(dead)) if list_dead else (sibling(dead),)
    return [chips.address(physical_id, card_id, physical_id % 2) for physical_id in listed]


def sibling_address(place: Address) -> Address:
    return chips.address(sibling(place.physical_id), place.card_id, 1 - place.chip_id)


def describe_dead(place: Address, living: Device) -> Device:
    """Describe a die that cannot answer with what it has in common with its sibling."""
    return replace(
        living,
        name=place.name,
        physical_id=place.physical_id,
        chip_id=place.chip_id,
        uuid=None,
        pci_bus_id=None,
        device_ip=None,
        super_device_id=None,
    )


def slot(place: Address | Device, slots: Sequence[int | None]) -> int:
    """Return the chip id that reaches this die in the table that `slots` came from."""
    if place.physical_id == dead_die(slots):
        raise DeadDieError(place.name)
    if place.physical_id not in slots:
        raise HardwareError(f"{place.name} is no longer on card {place.card_id}")
    return slots.index(place.physical_id)


def check_whole_card(dead: int | None, action: str) -> None:
    """Refuse a change that the driver applies to both slots of a card, if the card has a dead die."""
    if dead is not None:
        raise NotAttemptedError(
            f"{chips.name(dead)} is dead, so the driver cannot safely {action} its card; "
            "reboot the node, or have the card repaired"
        )
