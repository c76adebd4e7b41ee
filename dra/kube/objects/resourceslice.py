"""Offers as the devices of a ResourceSlice."""

from collections.abc import Iterable, Sequence

from dra.hardware.vendor import Vendor
from dra.kube.client import Json
from dra.kube.formats import quantity
from dra.model.allocations import (
    AI_CORE_CAPACITY,
    AI_CPU_CAPACITY,
    CORE_CAPACITY,
    MEMORY_CAPACITY,
    PLACEHOLDER_PREFIX,
    SHARE_CAPACITY,
    AllocatableDevice,
    TaintReason,
)
from dra.model.devices import MIB, Mode

# The 1.34 scheduler checks a request's k-th device against the slice's k-th entry, and a claim
# holds at most 32 devices. Entries that always have room make that check pass.
PLACEHOLDERS = 32
CHIPS_PER_SLICE = 64
_LONGEST_TEXT = 64


def taint_key(driver: str) -> str:
    return f"{driver}/unavailable"


def slices(
    offers: Sequence[AllocatableDevice], vendor: Vendor, *, taints: bool, placeholders: bool
) -> list[list[Json]]:
    """With no chip to offer, one empty slice shows that the driver is alive."""
    usable = [(offer, _device(offer, vendor)) for offer in offers if offer.taint is not TaintReason.UNUSABLE]
    listed = [device for offer, device in usable if taints or not offer.taint]
    is_shared = any(offer.sharing.mode is not Mode.FULL for offer, _ in usable)
    lead = _placeholders([device for _, device in usable]) if placeholders and is_shared else []
    starts = range(0, len(listed), CHIPS_PER_SLICE)
    return [
        _renumbered(lead, part) + listed[start : start + CHIPS_PER_SLICE] for part, start in enumerate(starts)
    ] or [[]]


def _device(offer: AllocatableDevice, vendor: Vendor) -> Json:
    mode, chip = offer.sharing.mode, offer.room
    attributes = {"vnpuMode": mode.value, **vendor.attributes(offer.device)}
    device: Json = {"name": offer.device.name}
    if mode is Mode.SOFT and offer.sharing.policy:
        attributes["schedulingPolicy"] = offer.sharing.policy.value
        capacity = {
            CORE_CAPACITY: _range("100", "1"),
            MEMORY_CAPACITY: _range(f"{(offer.device.memory_total_bytes or 0) // MIB}Mi", "1Mi"),
            SHARE_CAPACITY: _choices(offer.share_count, [1]),
        }
        device |= {"allowMultipleAllocations": True, "capacity": capacity}
    elif mode is Mode.HARD and chip:
        for index, template in enumerate(chip.templates):
            attributes[f"vnpuTemplate{index}"] = f"{template.name}:{template.ai_cores}:{template.ai_cpus}"
        capacity = {
            AI_CORE_CAPACITY: _choices(chip.ai_cores, (template.ai_cores for template in chip.templates)),
            AI_CPU_CAPACITY: _choices(chip.ai_cpus, (template.ai_cpus for template in chip.templates)),
        }
        device |= {"allowMultipleAllocations": True, "capacity": capacity}
    elif whole := vendor.capacity(offer.device):
        device["capacity"] = {name: {"value": str(amount)} for name, amount in whole.items()}
    device["attributes"] = {name: _attribute(value) for name, value in attributes.items()}
    if offer.taint:
        device["taints"] = [
            {"key": taint_key(vendor.driver_name), "value": offer.taint.value, "effect": "NoSchedule"}
        ]
    return device


def _attribute(value: str | int) -> Json:
    if isinstance(value, int):
        return {"int": value}
    return {"string": value.encode()[:_LONGEST_TEXT].decode(errors="ignore")}


def _range(total: str, step: str) -> Json:
    policy = {"default": total, "validRange": {"min": step, "max": total, "step": step}}
    return {"value": total, "requestPolicy": policy}


def _choices(total: int, values: Iterable[int]) -> Json:
    valid = [str(value) for value in sorted(set(values))]
    return {"value": str(total), "requestPolicy": {"default": valid[0], "validValues": valid}}


def _placeholders(devices: Sequence[Json]) -> list[Json]:
    """They carry every attribute, or a selector that names one would fail on them."""
    attributes = {
        name: {"int": -1} if "int" in value else {"string": "none"}
        for device in devices
        for name, value in device["attributes"].items()
    }
    capacity = {name: {"value": "1Ei"} for device in devices for name in device.get("capacity", ())}
    return [{"attributes": attributes, "capacity": capacity}] * PLACEHOLDERS


def _renumbered(placeholders: Sequence[Json], part: int) -> list[Json]:
    numbered = enumerate(placeholders, part * PLACEHOLDERS)
    return [{"name": f"{PLACEHOLDER_PREFIX}{number:02}", **entry} for number, entry in numbered]


def comparable(devices: Sequence[Json]) -> list[Json]:
    """The server rewrites quantities and stamps taints."""
    return [
        {
            **device,
            "capacity": _by_value(device.get("capacity", {})),
            "taints": [(t["key"], t.get("value"), t["effect"]) for t in device.get("taints", ())],
        }
        for device in devices
    ]


def _by_value(part: object) -> object:
    if isinstance(part, dict):
        return {name: _by_value(value) for name, value in part.items()}
    return [_by_value(value) for value in part] if isinstance(part, list) else quantity(str(part))
