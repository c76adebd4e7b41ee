"""Groups chips by HCCS, by SIO, and by what one reset hits."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

from dra.model.devices import Address, Device
from dra.vendors.ascend import chips, dies, limits

HCCS = "HCCS"
SIO = "SIO"
_BOARDS_WITHOUT_HCCS = (0x10, 0x11, 0x12, 0x13, 0x28, 0x29, 0x33, 0x3C)


def may_have_hccs(device: Device) -> bool:
    return device.series == "910C" or (
        device.series == "910B" and chips.board_id(device) not in _BOARDS_WITHOUT_HCCS
    )


def connect(
    devices: Sequence[Device],
    everyone: Sequence[Address],
    link: Callable[[Device, Device], str | None],
    partner_cards: Callable[[Device], set[int] | None],
    dead_dies: Collection[int] = (),
) -> tuple[Device, ...]:
    """`everyone` includes the chips that could not be described: a reset hits those too.

    `partner_cards` gives the other cards that a 910C's reset hits, or None for all of them.
    A card with one of the `dead_dies` loses every reset that would hit it. It loses soft mode here too,
    because describing a die never asks its sibling, and so misses a dead first die.
    """
    damaged = {*dead_dies, *map(dies.sibling, dead_dies)}
    devices = [
        limits.on_a_card_with_a_dead_die(each) if each.physical_id in damaged else each for each in devices
    ]
    ordered = sorted(devices, key=lambda device: device.physical_id)
    links = {
        (one.name, other.name): link(one, other)
        for one, other in combinations(ordered, 2)
        if one.series == other.series != "310P"
    }
    hccs, sio = _components(ordered, links, HCCS), _components(ordered, links, SIO)

    def reset_group(device: Device) -> tuple[str, ...]:
        others: set[int] | None = set()
        if device.series == "910C":
            others = partner_cards(device)
        elif may_have_hccs(device):
            others = None  # its ring at least, and every ring on some boards
        hit = [place for place in everyone if others is None or place.card_id in {device.card_id, *others}]
        if not all(map(chips.has_physical_id, hit)):
            return ()  # nobody could check that the nameless chip is idle
        if any(place.physical_id in dead_dies for place in hit):
            return ()  # the driver may reset another chip in the dead die's place
        return tuple(place.name for place in sorted(hit, key=lambda place: place.physical_id))

    return tuple(
        replace(
            each, hccs_group=hccs.get(each.name), sio_group=sio.get(each.name), reset_group=reset_group(each)
        )
        for each in devices
    )


def _components(
    ordered: Sequence[Device], links: Mapping[tuple[str, str], str | None], kind: str
) -> dict[str, int]:
    """Number the connected sets from 0 by least physical id, as openFuyao does. A lone chip is in none."""
    members = {device.name: {device.name} for device in ordered}
    for (one, other), found in links.items():
        if found == kind:
            joined = members[one] | members[other]
            members.update(dict.fromkeys(joined, joined))
    groups = dict.fromkeys(frozenset(group) for group in members.values() if len(group) > 1)
    return {name: number for number, group in enumerate(groups) for name in group}
