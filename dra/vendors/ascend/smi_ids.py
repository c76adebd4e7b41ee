"""Finds the chips' physical ids, which npu-smi lists only for a 910C."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from dra.hardware.host import paths
from dra.hardware.host.commands import ToolError
from dra.hardware.partial_reads import optional
from dra.model.devices import Address
from dra.util.errors import HardwareError, NoAnswerError
from dra.vendors.ascend import chips, dies, smi_text
from dra.vendors.ascend.smi_tool import NpuSmi

_MAX_CHIPS = 64
_NO_SUCH_DEVICE = 208  # as an exit status


def listing(tool: NpuSmi) -> tuple[smi_text.Mapped, ...]:
    return smi_text.mapping(tool.run("info", "-m"))


def die_slots(listed: Sequence[smi_text.Mapped]) -> dict[int, list[int | None]]:
    """Return, for each card of a 910C, the physical ids that its chip ids lead to."""
    slots: dict[int, list[int | None]] = {}
    for each in sorted(listed, key=lambda each: each.chip_id):
        if each.physical_id is not None:
            slots.setdefault(each.card_id, []).append(each.physical_id)
    return slots


def dead_dies(tool: NpuSmi, listed: Sequence[smi_text.Mapped], ask: Collection[int]) -> dict[int, int]:
    """Return each card's dead die. A die can hang, so only the cards in `ask` are asked."""
    found = {}
    for card, slots in die_slots(listed).items():
        logic_ids = sorted(each.logic_id for each in listed if each.card_id == card)
        is_absent = card in ask and logic_ids == [0, 1] and _first_die_is_absent(tool, card)
        if (dead := slots[0] if is_absent else dies.dead_die(slots)) is not None:
            found[card] = dead
    return found


def _first_die_is_absent(tool: NpuSmi, card: int) -> bool:
    try:
        tool.query("health", card, 0)
    except NoAnswerError:
        raise
    except HardwareError as error:
        is_absent = isinstance(error, ToolError) and error.status == _NO_SUCH_DEVICE
        # While the driver restarts, or the card is reset, both dies are absent.
        return is_absent and optional(tool.query, "health", card, 1) is not None
    return False


def addresses(tool: NpuSmi, listed: Sequence[smi_text.Mapped], host_root: Path) -> tuple[Address, ...]:
    physical = {(each.card_id, each.chip_id): each.physical_id for each in listed}
    if None in physical.values():
        nodes = _device_nodes(host_root)
        found = _ask(tool, nodes or range(_MAX_CHIPS), len(listed))
        if not found and nodes == list(range(len(listed))) == sorted(each.logic_id for each in listed):
            # The driver numbers the chips that we see in order, and we see all, without a gap.
            found = {(each.card_id, each.chip_id): each.logic_id for each in listed}
        physical = {ids: found.get(ids) for ids in physical}
    places = [chips.address(physical_id, *ids) for ids, physical_id in physical.items()]
    for card, slots in die_slots(listed).items():
        if (dead := dies.dead_die(slots)) is not None:
            # A die that was not mounted into this container looks dead too, but has no device node.
            places = [place for place in places if place.card_id != card]
            places += dies.addresses(card, dead, list_dead=dead in _device_nodes(host_root))
    return tuple(
        sorted({place.name: place for place in places}.values(), key=lambda place: place.physical_id)
    )


def _device_nodes(host_root: Path) -> list[int]:
    try:
        names = os.listdir(paths.under_root(host_root, "/dev"))
    except OSError:
        return []
    return sorted(int(match[1]) for name in names if (match := re.fullmatch(r"davinci(\d+)", name)))


def _ask(tool: NpuSmi, candidates: Sequence[int], wanted: int) -> dict[tuple[int, int], int]:
    """Physical ids by card and chip."""
    found: dict[tuple[int, int], int] = {}
    for physical_id in candidates:
        try:
            answer = smi_text.fields(tool.run("info", "-t", "phyid-remap", "-p", physical_id))
            found[int(answer["NPU ID"]), int(answer["Chip ID"])] = physical_id
        except NoAnswerError:
            raise
        except (HardwareError, KeyError, ValueError):
            continue
        if len(found) == wanted:
            break
    return found
