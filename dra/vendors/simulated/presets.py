"""Lists the machines that can be simulated, and gives their chips an identity."""

import hashlib
from dataclasses import dataclass

from dra.model.devices import MIB, Address, Device
from dra.vendors.ascend import templates

MAX_CHIPS = 16
FIRST_VNPU_ID = 100
VNPU_IDS_PER_CHIP = 16
RING_SIZE = 8


@dataclass(frozen=True, slots=True)
class Preset:
    """A preset holds the fixed figures of one model of chip."""

    model: str
    series: str
    usual_count: int
    ai_cores: int
    memory_mib: int
    idle_mib: int  # what the firmware holds
    watts: tuple[float, float]  # a card's, idle and busy
    core_megahertz: int
    chips_per_card: int = 1
    first_card: int = 0
    driver_version: str = "25.5.0"


PRESETS = {
    "910B1": Preset("910B1", "910B", 8, 24, 65536, 3400, (95, 390), 1850),
    "910B2": Preset("910B2", "910B", 8, 24, 65536, 3400, (92, 370), 1800),
    "910B3": Preset("910B3", "910B", 8, 20, 65536, 3350, (90, 350), 1800),
    "910B4": Preset("910B4", "910B", 8, 20, 32768, 2850, (85, 310), 1650),
    "910C": Preset("Ascend910C", "910C", 16, 24, 65536, 3100, (165, 720), 1850, 2, 0, "26.0.0"),
    "310P3": Preset("310P3", "310P", 4, 8, 21525, 1850, (18, 68), 1080, 1, 4, "26.1.0"),
    "300I-Duo": Preset("310P3", "310P", 4, 8, 44280, 1500, (42, 145), 1080, 2, 4, "26.1.0"),
}


def vnpu_ids(physical_id: int) -> range:
    first = FIRST_VNPU_ID + VNPU_IDS_PER_CHIP * physical_id
    return range(first, first + VNPU_IDS_PER_CHIP)


def address(preset: Preset, physical_id: int) -> Address:
    card, chip = divmod(physical_id, preset.chips_per_card)
    return Address(f"npu-{physical_id}", physical_id, preset.first_card + card, chip)


def device(preset: Preset, count: int, physical_id: int, driver_version: str) -> Device:
    """Without topology. The lower half of the cards is on NUMA node 0, the rest on node 1."""
    place = address(preset, physical_id)
    card, cards = place.card_id - preset.first_card, -(-count // preset.chips_per_card)
    numa_node = int(card >= (cards + 1) // 2)
    root_bus = 0x80 * numa_node + 0x08 * (card % 8)
    # Both chips of a 300I Duo have one address; each die of a 910C has its own.
    bus = root_bus + 1 + (2 * place.chip_id if preset.series == "910C" else 0)
    digits = hashlib.sha1(f"simulated {preset.model} {physical_id}".encode()).hexdigest().upper()
    return Device(
        name=place.name,
        physical_id=physical_id,
        card_id=place.card_id,
        chip_id=place.chip_id,
        vendor="huawei",
        model=preset.model,
        series=preset.series,
        memory_kind="ddr" if preset.series == "310P" else "hbm",
        memory_total_bytes=preset.memory_mib * MIB,
        pci_bus_id=f"0000:{bus:02x}:00.0",
        uuid="-".join(digits[start : start + 8] for start in range(0, 40, 8)),
        driver_version=driver_version,
        numa_node=numa_node,
        pcie_root=f"pci0000:{root_bus:02x}",
        partitioning=templates.built_in(preset.series, preset.ai_cores, preset.memory_mib * MIB),
        details=(("serial_number", f"SIMULATED{place.card_id:04}"),),
    )


def hccs_group(preset: Preset, count: int, physical_id: int) -> int | None:
    """910B boards make rings of eight; a switch joins all 910C cards."""
    if preset.series == "910C":
        return 0 if count > preset.chips_per_card else None
    ring = physical_id // RING_SIZE
    return ring if preset.series == "910B" and count > ring * RING_SIZE + 1 else None


def reset_group(preset: Preset, count: int, physical_id: int) -> range:
    size = {"910B": RING_SIZE, "910C": 4}.get(preset.series, preset.chips_per_card)
    first = physical_id - physical_id % size
    return range(first, min(first + size, count))
