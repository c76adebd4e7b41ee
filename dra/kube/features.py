"""Finds out what an API server supports: its version, and the feature gates of DRA."""

import re
from collections.abc import Container, Iterable

from dra.kube.client import Client, Json
from dra.kube.objects import resourceslice
from dra.model.allocations import AllocatableDevice
from dra.model.devices import Mode

SHARING_GATE = "DRAConsumableCapacity"
TAINT_GATE = "DRADeviceTaints"
GATED_FIELDS = {SHARING_GATE: "allowMultipleAllocations", TAINT_GATE: "taints"}


async def minor_version(client: Client) -> int:
    """An emulated version counts, and clouds write "34+"."""
    version = await client.get("/version")
    return int(re.sub(r"\D", "", version.get("emulationMinor") or version.get("minor", "")) or 0)


def has_scheduler_bugs(minor: int) -> bool:
    """The 1.34 scheduler checks the wrong entry of a slice, and ignores distinctAttribute."""
    return minor < 35


def repeats_shared_devices(minor: int) -> bool:
    """Until 1.36 the scheduler may give one request several shares of one device."""
    return minor < 36


def accepts_qualified_capacities(minor: int) -> bool:
    """From 1.38 a request may write the driver's name before a capacity's."""
    return minor >= 38


async def disabled_gates(client: Client, driver: str, node: str) -> set[str]:
    """A dry run shows which fields the server drops, without offering any device."""
    taint = {"key": resourceslice.taint_key(driver), "effect": "NoSchedule"}
    probe = resourceslice.body(
        driver, node, [{"name": "probe", "allowMultipleAllocations": True, "taints": [taint]}]
    )
    return dropped_gates(
        probe, await client.request("POST", resourceslice.PATH, probe, query={"dryRun": "All"})
    )


def dropped_gates(sent: Json, stored: Json) -> set[str]:
    def has(item: Json, field: str) -> bool:
        return any(device.get(field) for device in item["spec"].get("devices", ()))

    return {gate for gate, field in GATED_FIELDS.items() if has(sent, field) and not has(stored, field)}


def supported(devices: Iterable[AllocatableDevice], disabled: Container[str]) -> list[AllocatableDevice]:
    """Without the sharing gate a shared chip would be handed out whole, so it is left out."""
    return [each for each in devices if SHARING_GATE not in disabled or each.sharing.mode is Mode.FULL]
