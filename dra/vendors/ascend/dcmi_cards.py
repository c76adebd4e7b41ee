"""Reads libdcmi's table of cards, which can differ from one worker to the next."""

from collections.abc import Sequence
from ctypes import byref, c_int32
from functools import partial

from dra.hardware.partial_reads import optional
from dra.model.devices import Address, Device
from dra.util.errors import HardwareError, UnsupportedError
from dra.vendors.ascend import chips, dies
from dra.vendors.ascend.libdcmi import Chip, DcmiError, Library

_MAX_CARDS = 64
_ABSENT = -1  # as a health code
_NO_SUCH_DEVICE = -8008


class Cards:
    """Finds the slot that leads to a chip in this process's table."""

    def __init__(self, library: Library) -> None:
        self._library = library

    def ids(self) -> list[int]:
        count, cards = c_int32(), (c_int32 * _MAX_CARDS)()
        self._library.call("get_card_list", byref(count), cards, len(cards))
        return cards[: max(count.value, 0)]

    def addresses(self) -> tuple[Address, ...]:
        found: list[Address] = []
        for card in self.ids():
            slots = self.slots(card)
            if (dead := self.dead_in_the_table(card)) is None:
                found += (chips.address(physical_id, card, chip) for chip, physical_id in enumerate(slots))
            else:
                found += dies.addresses(card, dead, list_dead=self._sees_every_die(card))
        return tuple(sorted(found, key=lambda place: place.physical_id))

    def names_by_logic_id(self) -> dict[int, str]:
        ask = partial(optional, self._library.number, "get_device_phyid_from_logicid")
        slots = ((card, chip) for card in self.ids() for chip in range(len(self.slots(card))))
        logic_ids = {optional(self._logic_id, *slot) for slot in slots}
        names = {place.physical_id: place.name for place in self.addresses()}
        found = {logic: ask(logic) for logic in logic_ids if logic is not None}
        return {logic: names[physical] for logic, physical in found.items() if physical in names}

    def slots(self, card: int) -> list[int | None]:
        """Return the physical id that each chip id of the card leads to."""
        count = optional(self._chip_count, card) or 1
        return [optional(self.physical_id, card, chip) for chip in range(count)]

    def dead_die(self, card: int) -> int | None:
        """Return the physical id of the card's dead die. It may ask a die, and so hang with it."""
        return self.physical_id(card, 0) if self._first_die_is_absent(card) else self.dead_in_the_table(card)

    def dead_dies(self, described: Sequence[Device]) -> set[int]:
        """A first die that could not be described may hang, so it is not asked."""
        answering = {each.card_id for each in described if each.series == "910C" and each.chip_id == 0}
        found = (
            self.dead_die(card) if card in answering else self.dead_in_the_table(card) for card in self.ids()
        )
        return {each for each in found if each is not None}

    def dead_in_the_table(self, card: int) -> int | None:
        dead = dies.dead_die(self.slots(card))
        return dead if dead is not None and self._has_dies() else None

    def chip(self, device: Device) -> Chip:
        if device.series != "910C":
            return Chip(self._library, device.card_id, device.chip_id)
        self._check_first_die(device)
        return Chip(self._library, device.card_id, dies.slot(device, self.slots(device.card_id)))

    def slot(self, address: Address) -> int:
        """Return the chip id that reaches this address, whatever its series."""
        self._check_first_die(address)
        if self.dead_in_the_table(address.card_id) is None:
            return address.chip_id
        return dies.slot(address, self.slots(address.card_id))

    def _check_first_die(self, die: Address | Device) -> None:
        if die.chip_id == 0 and self._first_die_is_absent(die.card_id):
            raise dies.DeadDieError(die.name)

    def _first_die_is_absent(self, card: int) -> bool:
        """Tell whether the die with logic id 0 is dead, which the table cannot show."""
        logic_ids = [optional(self._logic_id, card, chip) for chip in (0, 1)]
        if logic_ids != [0, 1] or not self._has_dies():
            return False
        try:
            is_absent = Chip(self._library, card, 0).number("get_device_health") == _ABSENT
        except HardwareError as error:
            is_absent = isinstance(error, DcmiError) and error.code == _NO_SUCH_DEVICE
        # While the driver restarts, or the card is reset, both dies are absent.
        sibling = Chip(self._library, card, 1)
        return is_absent and optional(sibling.number, "get_device_health") not in (None, _ABSENT)

    def physical_id(self, card: int, chip: int) -> int:
        physical = self._library.number("get_device_phyid_from_logicid", self._logic_id(card, chip))
        if physical < 0:
            raise HardwareError("the driver gives the chip no physical id")
        return physical

    def _logic_id(self, card: int, chip: int) -> int:
        if card < 0:
            raise HardwareError("the driver could not set this card up")
        logic = c_int32(-1)
        self._library.call("get_device_logic_id", byref(logic), card, chip)
        return logic.value

    def _chip_count(self, card: int) -> int:
        try:
            count = c_int32()
            self._library.call(
                "get_device_id_in_card", card, byref(count), byref(c_int32()), byref(c_int32())
            )
            return max(0, min(count.value, 16))
        except UnsupportedError:
            return max(0, min(self._library.number("get_device_num_in_card", card), 16))

    def _has_dies(self) -> bool:
        return self._is_supported("get_multi_die_policy")

    def _sees_every_die(self, card: int) -> bool:
        """In an unprivileged container, a die that was not mounted looks dead. This call is refused there."""
        return self._is_supported("get_netdev_brother_device", card, 1)

    def _is_supported(self, name: str, *arguments: int) -> bool:
        try:
            self._library.number(name, *arguments)
        except HardwareError as error:
            return not isinstance(error, UnsupportedError)
        return True
