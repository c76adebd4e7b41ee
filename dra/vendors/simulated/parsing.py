"""Parses and validates scenario files."""

import ipaddress
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from yaml import ScalarNode

from dra.model.devices import MIB
from dra.model.readings import Health
from dra.util.yaml_schema import Value, parse_document
from dra.vendors.simulated import fake_files, network, presets, statistics
from dra.vendors.simulated.scenario import (
    CHIP_CALLS,
    NODE_CALLS,
    OUTCOMES,
    CallFault,
    DeclaredProcess,
    ForeignVnpu,
    Overrides,
    Phase,
    Scenario,
)

MAX_SECONDS = 366 * 86400
MAX_COUNTER = 2**32 - 1
_UNITS = {"ki": 1 / 1024, "mi": 1, "gi": 1024}


def parse_scenario(text: str, source: str) -> Scenario:
    top = parse_document(text, source).fields(
        *("model", "count", "driverVersion", "dieMode", "vnpuSupport", "missingFiles"),
        *("calls", "chips", "phases", "repeat", "superPodID", "serverIndex"),
    )
    preset = presets.PRESETS["910B4" if top["model"].absent else top["model"].choice(presets.PRESETS)]
    node = Scenario(
        preset=preset,
        count=preset.usual_count if top["count"].absent else top["count"].integer(0, presets.MAX_CHIPS),
        driver_version=_matching(
            top["driverVersion"], r"\d{1,9}\.\d{1,9}[\w.]{0,40}", "a version such as 25.5.0"
        )
        or preset.driver_version,
        single_die=top["dieMode"].absent or top["dieMode"].choice(("single", "dual")) == "single",
        vnpu_support=top["vnpuSupport"].absent or _910c_flag(top["vnpuSupport"], preset),
        super_pod_id=_910c_number(top["superPodID"], preset, MAX_COUNTER - 1),
        server_index=_910c_number(top["serverIndex"], preset, network.SERVERS_PER_SUPER_POD - 1),
        missing_files=tuple(map(_stand_in, top["missingFiles"].items())),
        calls=_calls(top["calls"], NODE_CALLS),
        repeat=None if top["repeat"].absent else _seconds(top["repeat"], least=0.1),
    )
    phases: dict[float, Phase] = {}
    for entry in top["phases"].items():
        phase = entry.fields("after", "chips")
        after = _seconds(phase["after"])
        if after in phases:
            phase["after"].fail("another phase starts at this time; merge them")
        if node.repeat and after >= node.repeat:
            phase["after"].fail("this phase would never start; raise `repeat`")
        phases[after] = Phase(after, _chips(phase["chips"], node))
    return replace(
        node, chips=_chips(top["chips"], node), phases=tuple(map(phases.__getitem__, sorted(phases)))
    )


def _on_910c(value: Value, preset: presets.Preset) -> Value:
    if preset.series != "910C":
        value.fail("only a 910C has this; remove it, or set `model: 910C`")
    return value


def _910c_flag(value: Value, preset: presets.Preset) -> bool:
    return _on_910c(value, preset).flag()


def _910c_number(value: Value, preset: presets.Preset, most: int) -> int | None:
    return None if value.absent else _on_910c(value, preset).integer(0, most)


def _device_ip(value: Value) -> str:
    if value.text().lower() == "none":
        return ""
    try:
        return str(ipaddress.ip_address(value.text().replace("%", " ")))
    except ValueError:
        value.fail(f"{value.text()[:40]!r} is not an IP address, or `none`")


def _switch_id(value: Value) -> str | None:
    return _matching(value, r"[a-z0-9]([-\w.]{0,61}[a-z0-9])?", "a label's value, such as leaf-1")


def _matching(value: Value, pattern: str, expected: str) -> str | None:
    if value.absent:
        return None
    if not re.fullmatch(pattern, value.text(), re.ASCII | re.IGNORECASE):
        value.fail(f"{value.text()[:40]!r} is not {expected}")
    return value.text()


def _measure(value: Value, units: dict[str, float], high: float, expected: str, low: float = 0) -> float:
    match = re.fullmatch(r"(\d++\.?\d*+|\.\d++) *+(\D*)", value.text().lower(), re.ASCII)
    scale = units.get(match[2]) if match else None
    if not match or scale is None or not low <= float(match[1]) * scale <= high:
        value.fail(f"{value.text()[:40]!r} is not {expected}")
    return float(match[1]) * scale


def _seconds(value: Value, least: float = 0) -> float:
    units = {"": 1, "s": 1, "ms": 0.001, "m": 60, "h": 3600}
    return _measure(value, units, MAX_SECONDS, f"a time from {least:g} s to a year, such as 30 or 2m", least)


def _ratio(value: Value) -> float:
    return _measure(value, {"": 1, "%": 0.01}, 1, "a fraction from 0 to 1, or a percentage such as 80%")


def _bytes(value: Value, node: Scenario) -> int:
    units = {"": 1.0} | _UNITS | {f"{unit}b": scale for unit, scale in _UNITS.items()}
    most = node.preset.memory_mib
    return round(
        _measure(value, units, most, f"a size up to the chip's {most}Mi, such as 512Mi or 4Gi") * MIB
    )


def _stand_in(value: Value) -> str:
    names = [path for path in fake_files.FILES if f"/{path}".endswith("/" + value.text().lstrip("/"))]
    return (
        value.text().lstrip("/") if names else value.choice(path.split("/")[-1] for path in fake_files.FILES)
    )


def _fault_code(value: Value) -> int:
    return int(_matching(value, r"(0x)?[0-9a-f]{1,8}", "a hex code such as 80E18402") or value.text(), 16)


def _calls(value: Value, names: tuple[str, ...]) -> dict[str, CallFault]:
    given = {name: _call_fault(each) for name, each in value.fields("all", *names).items() if not each.absent}
    return dict.fromkeys(names, given.pop("all")) | given if "all" in given else given


def _call_fault(value: Value) -> CallFault:
    if isinstance(value.node, ScalarNode):
        return CallFault(value.choice(OUTCOMES))
    fields = value.fields("outcome", "delay", "afterEffect")
    return CallFault(
        "ok" if fields["outcome"].absent else fields["outcome"].choice(OUTCOMES),
        0 if fields["delay"].absent else _seconds(fields["delay"]),
        not fields["afterEffect"].absent and fields["afterEffect"].flag(),
    )


def _process(value: Value, node: Scenario) -> DeclaredProcess:
    fields = value.fields("pid", "memory", "podUid", "containerId", "load", "vnpu", "slot")
    container = _matching(
        fields["containerId"], r"([\w-]+://)?[0-9a-f]{64}", "a container id of 64 hex digits"
    )
    return DeclaredProcess(
        fields["pid"].integer(1, 2**31 - 1),
        _bytes(fields["memory"], node),
        None if fields["podUid"].absent else fields["podUid"].text(),
        container and container[-64:].lower(),
        None if fields["load"].absent else _ratio(fields["load"]),
        None if fields["vnpu"].absent else fields["vnpu"].integer(presets.FIRST_VNPU_ID, 1123),
        None if fields["slot"].absent else fields["slot"].integer(0, statistics.SLOTS - 1),
    )


def _vnpus(value: Value, node: Scenario, physical_id: int) -> tuple[ForeignVnpu, ...]:
    limits = presets.device(node.preset, node.count, physical_id, node.driver_version).partitioning
    assert limits is not None
    templates = {template.name: template for template in limits.templates}
    ids = presets.vnpu_ids(physical_id)
    vnpus: list[ForeignVnpu] = []
    for entry in value.items():
        if isinstance(entry.node, ScalarNode):
            vnpus.append(ForeignVnpu(entry.choice(templates)))
            continue
        fields = entry.fields("template", "id", "inUse")
        vnpu_id = None if fields["id"].absent else fields["id"].integer(ids[0], ids[-1])
        if vnpu_id and any(other.id == vnpu_id for other in vnpus):
            fields["id"].fail("appears twice; keep one")
        in_use = not fields["inUse"].absent and fields["inUse"].flag()
        vnpus.append(ForeignVnpu(fields["template"].choice(templates), vnpu_id, in_use))
    sizes = [templates[vnpu.template] for vnpu in vnpus]
    if sum(t.ai_cores for t in sizes) > limits.ai_cores or sum(t.ai_cpus for t in sizes) > limits.ai_cpus:
        value.fail(f"these need more than the chip's {limits.ai_cores} AI cores or {limits.ai_cpus} AI CPUs")
    # From the top of the range, away from the ids that the chip hands out.
    spare = (each for each in reversed(ids) if all(vnpu.id != each for vnpu in vnpus))
    return tuple(replace(vnpu, id=vnpu.id or next(spare)) for vnpu in vnpus)


def _counter(value: Value) -> int:
    return value.integer(0, MAX_COUNTER)


def _behaviour(value: Value, node: Scenario, physical_id: int) -> dict[str, Any]:
    readers: dict[str, tuple[str, Callable[[Value], object]]] = {
        "load": ("load", _ratio),
        "wobble": ("wobble", _ratio),
        "clockMHz": ("core_megahertz", lambda each: each.number(1, 10_000)),
        "temperature": ("temperature", lambda each: each.number(-40, 150)),
        "memoryUsed": ("memory_used_bytes", lambda each: _bytes(each, node)),
        "health": ("health", lambda each: each.choice(Health)),
        "faultCodes": ("fault_codes", lambda each: tuple(map(_fault_code, each.items()))),
        "singleBitErrors": ("single_bit_errors", _counter),
        "doubleBitErrors": ("double_bit_errors", _counter),
        "oldDoubleBitErrors": ("old_double_bit_errors", _counter),
        "isolatedPages": ("isolated_pages", _counter),
        "roce": ("roce_up", lambda each: each.choice(("up", "down")) == "up"),
        "deviceIP": ("device_ip", _device_ip),
        "switchID": ("switch_id", _switch_id),
        "crcErrors": ("crc_errors", _counter),
        "processes": ("processes", lambda each: tuple(_process(item, node) for item in each.items())),
        "vnpus": ("vnpus", lambda each: _vnpus(each, node, physical_id)),
        "calls": ("calls", lambda each: _calls(each, CHIP_CALLS)),
        "resetCures": ("reset_cures", Value.flag),
        "dead": ("dead", lambda each: _910c_flag(each, node.preset)),
    }
    given = {key: each for key, each in value.fields(*readers).items() if not each.absent}
    return {readers[key][0]: readers[key][1](each) for key, each in given.items()}


def _selected(key: str, value: Value, count: int) -> set[int]:
    if key.lower() == "all":
        return set(range(count))
    ids: set[int] = set()
    for part in key.lower().split(","):
        match = re.fullmatch(r"\s*+(?:npu-)?(\d{1,4})(?:\s*+-\s*+(\d{1,4}))?\s*+", part, re.ASCII)
        if not match or int(match[1]) > int(match[2] or match[1]):
            value.fail("name chips as `all`, `3`, `npu-3`, `0-3` or `0,2`")
        if int(match[2] or match[1]) >= count:
            value.fail(f"no such chip; this node has {count}, numbered from 0")
        ids.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return ids


def _chips(value: Value, node: Scenario) -> Overrides:
    entries = [(_selected(key, each, node.count), key, each) for key, each in value.entries().items()]
    chips: dict[int, dict[str, Any]] = {}
    # The narrower selection wins, wherever it is written.
    for ids, _, each in sorted(entries, key=lambda entry: (entry[1].lower() != "all", -len(entry[0]))):
        for physical_id in ids:
            chips.setdefault(physical_id, {}).update(_behaviour(each, node, physical_id))
    return chips
