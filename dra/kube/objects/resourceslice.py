"""Writes allocatable devices as the entries of ResourceSlices, and reads such entries back."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Protocol

from dra.kube.client import RESOURCE_API, Json
from dra.kube.objects.devicetaintrule import DeviceTaintRule
from dra.kube.quantity import quantity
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
from dra.model.devices import MIB, Device, Mode

PATH = f"{RESOURCE_API}/resourceslices"
# The 1.34 scheduler checks a request's k-th device against the slice's k-th entry, and a claim
# holds at most 32 devices. Entries that always have room make that check pass.
PLACEHOLDERS = 32
DEVICES_PER_SLICE = 64  # the limit from 1.35 once any device has a taint; placeholders count too
_LONGEST_TEXT = 64
# A newer server may give defaults to fields that we do not know, so only these are compared.
_DEVICE_FIELDS = (
    "name",
    "attributes",
    "allowMultipleAllocations",
    "consumesCounters",
    "bindingConditions",
    "bindsToNode",
)


class DeviceDescriber(Protocol):
    """The part of a vendor that describes its devices in a slice."""

    @property
    def driver_name(self) -> str: ...

    def attributes(self, device: Device) -> Mapping[str, str | int]: ...

    def capacity(self, device: Device) -> Mapping[str, object]: ...


@dataclass(eq=False)
class SliceDevice:
    """One entry of a ResourceSlice, with what allocated claims take of it."""

    spec: Json
    slice: Json  # the slice's spec
    siblings: list["SliceDevice"]  # the slice's entries, in order
    taken: bool = False  # held whole
    used: Counter[str] = field(default_factory=Counter)
    holders: list[str] = field(default_factory=list)
    rules: list[DeviceTaintRule] = field(default_factory=list)  # those that may keep pods off it
    # What each of `holders` takes; None is the whole device.
    consumed: list[Mapping[str, int] | None] = field(default_factory=list)

    @property
    def name(self) -> str:
        return str(self.spec["name"])

    @property
    def driver(self) -> str:
        return str(self.slice["driver"])

    @property
    def shareable(self) -> bool:
        return bool(self.spec.get("allowMultipleAllocations"))

    @cached_property
    def is_placeholder(self) -> bool:
        return self.name.startswith(PLACEHOLDER_PREFIX) and self.text("vnpuMode") == "none"

    @cached_property
    def totals(self) -> dict[str, int]:
        return {name: quantity(each["value"]) for name, each in self.spec.get("capacity", {}).items()}

    def free(self, capacity: str) -> int:
        return max(0, self.totals.get(capacity, 0) - self.used[capacity])

    def attribute(self, name: str) -> tuple[str, str] | None:
        """Its type and value. A bare name belongs to the driver's domain."""
        attributes, bare = self.spec.get("attributes", {}), name.removeprefix(f"{self.driver}/")
        value = attributes.get(bare) or attributes.get(f"{self.driver}/{bare}")
        return next(((kind, str(each)) for kind, each in value.items()), None) if value else None

    def text(self, name: str) -> str | None:
        attribute = self.attribute(name)
        return attribute[1] if attribute else None

    @property
    def templates(self) -> list[tuple[str, int, int]]:
        """Name, AI cores and AI CPUs."""
        texts = (
            self.text(name) or ""
            for name in self.spec.get("attributes", {})
            if name.startswith("vnpuTemplate")
        )
        rows = (text.split(":") for text in texts)
        return [
            (row[0], int(row[1]), int(row[2]))
            for row in rows
            if len(row) == 3 and row[1].isdecimal() and row[2].isdecimal()
        ]


def selector(driver: str, node: str) -> str:
    return f"spec.driver={driver},spec.nodeName={node}"


def body(driver: str, node: str, devices: list[Json], generation: int = 1, count: int = 1) -> Json:
    pool = {"name": node, "generation": generation, "resourceSliceCount": count}
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {"generateName": f"{node[:180].rstrip('.-')}-{driver}-"},
        "spec": {"driver": driver, "nodeName": node, "pool": pool, "devices": devices},
    }


def taint_key(driver: str) -> str:
    return f"{driver}/unavailable"


def slices(
    offers: Sequence[AllocatableDevice], vendor: DeviceDescriber, *, taints: bool, placeholders: bool
) -> list[list[Json]]:
    """With no chip to offer, one empty slice shows that the driver is alive."""
    usable = [(offer, _device(offer, vendor)) for offer in offers if offer.taint is not TaintReason.UNUSABLE]
    listed = [device for offer, device in usable if taints or not offer.taint]
    is_shared = any(offer.sharing.mode is not Mode.FULL for offer, _ in usable)
    lead = _placeholders([device for _, device in usable]) if placeholders and is_shared else []
    room = DEVICES_PER_SLICE - len(lead)
    starts = range(0, len(listed), room)
    return [_renumbered(lead, part) + listed[start : start + room] for part, start in enumerate(starts)] or [
        []
    ]


def _device(offer: AllocatableDevice, vendor: DeviceDescriber) -> Json:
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


class Difference(StrEnum):
    """How a stored device differs from what it should be."""

    MISSING = "missing"
    EXTRA = "extra"
    TAINTS = "taints"
    DESCRIPTION = "description"  # its attributes or capacities


def newest_generation(specs: Sequence[Json]) -> tuple[list[Json], bool]:
    """Returns those of a pool's slice specs that the scheduler uses, and whether they are all there."""
    newest = max((spec["pool"].get("generation", 0) for spec in specs), default=0)
    current = [spec for spec in specs if spec["pool"].get("generation", 0) == newest]
    return current, {spec["pool"].get("resourceSliceCount") for spec in current} == {len(current)}


def differences(wanted: Iterable[Json], stored: Iterable[Json]) -> dict[str, Difference]:
    """Compares two lists of devices by name, and leaves out the placeholders."""
    ours, theirs = (
        {
            each["name"]: comparable(each)
            for each in devices
            if not each["name"].startswith(PLACEHOLDER_PREFIX)
        }
        for devices in (wanted, stored)
    )
    found = {}
    for name, device in ours.items():
        if name not in theirs:
            found[name] = Difference.MISSING
        elif device["taints"] != theirs[name]["taints"]:
            found[name] = Difference.TAINTS
        elif device != theirs[name]:
            found[name] = Difference.DESCRIPTION
    return found | {name: Difference.EXTRA for name in theirs if name not in ours}


def comparable(device: Json) -> Json:
    """Leaves out what the server changes: it rewrites quantities, and stamps taints with a time."""
    capacities = {
        name: [each.get("value", 0), *_policy(each.get("requestPolicy", {}))]
        for name, each in device.get("capacity", {}).items()
    }
    return {key: device.get(key) or None for key in _DEVICE_FIELDS} | {
        "capacity": _by_value(capacities),
        "taints": [(each["key"], each.get("value"), each.get("effect")) for each in device.get("taints", ())],
    }


def _policy(policy: Json) -> list[object]:
    limits = {
        key: each for key, each in policy.get("validRange", {}).items() if key in ("min", "max", "step")
    }
    return [policy.get("default", []), policy.get("validValues", []), limits]


def _by_value(part: object) -> object:
    if isinstance(part, dict):
        return {name: _by_value(value) for name, value in part.items()}
    return [_by_value(value) for value in part] if isinstance(part, list) else quantity(str(part))
