"""Defines the dashboard of one node and its chips."""

from collections.abc import Sequence

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.panels import (
    BYTES,
    COUNT,
    RATIO,
    SECONDS,
    Column,
    Panel,
    board,
    choice,
    graph,
    listing,
    number,
)
from dashboards.queries import one, rate
from dashboards.tenants import claims_table

_NODE = 'node="$node"'
_CHIPS = f'{_NODE}, device=~"$device"'


def _chips(metric: str, matcher: str = "") -> str:
    return one("device", metric, _CHIPS, matcher)


def _lines(title: str, description: str, unit: str, metric: str, matcher: str = "") -> Panel:
    return graph(title, description, unit, {"{{device}}": _chips(metric, matcher)})


def _summed(metric: str, parts: str) -> str:
    return f"sum by (device) ({one(f'device, {parts}', metric, _CHIPS)})"


def _errors(metric: str, parts: str) -> str:
    return f"sum by (device) ({rate(f'device, {parts}', metric, _CHIPS)})"


def build() -> Dashboard:
    allocated = _chips("npu_device_allocated_ratio", 'resource=~"core|memory"')
    power = one("card", "npu_card_power_watts", _NODE)
    headline = [
        number("Chips", "Those selected above.", f"count({_chips('npu_device_info')})"),
        number("Unhealthy", "By our verdict.", f"sum(1 - {_chips('npu_device_healthy')})", bad_from=1),
        number(
            "Allocated",
            "The larger of each chip's cores and memory, averaged where known.",
            f"avg({allocated})",
            RATIO,
        ),
        number("Used", "Mean AI core utilisation.", f"avg({_chips('npu_device_utilization_ratio')})", RATIO),
        number("Power", "Of all the node's cards.", f"sum({power})", "watt"),
        number(
            "Oldest reading",
            "Time since the quietest chip answered; it includes the wait for a scrape.",
            f"time() - min({_chips('npu_device_last_sample_timestamp_seconds')})",
            SECONDS,
            bad_from=120,
        ),
    ]
    identity = "device, model, mode, policy, pci_bus_id, driver_version, backend"
    chips = listing(
        "Chips now",
        "An empty cell is unknown.",
        identity,
        [
            Column("Identity", one(identity, "npu_device_info", _CHIPS), None),
            Column("Healthy", _chips("npu_device_healthy"), "bool_yes_no"),
            Column("Schedulable", _chips("npu_device_schedulable"), "bool_yes_no"),
            Column("Fault codes", _chips("npu_device_faults")),
            Column("Allocated", allocated, RATIO),
            Column("Memory", _chips("npu_device_memory_total_bytes"), BYTES),
        ],
    )
    load = [
        _lines("AI core utilisation", "Of the whole chip.", RATIO, "npu_device_utilization_ratio"),
        _lines("Memory used", "Includes the driver's reserve.", BYTES, "npu_device_memory_used_bytes"),
        _lines(
            "Memory that no claim explains",
            "A steady few GiB are the driver's reserve; more is a stray process or a leak.",
            BYTES,
            "npu_device_memory_unattributed_bytes",
        ),
    ]
    physical = [
        _lines("Temperature", "Of the chip.", "celsius", "npu_device_temperature_celsius"),
        graph("Power by card", "Two chips can share a card.", "watt", {"card {{card}}": power}),
        _lines(
            "AI core clock",
            "A drop under load is throttling.",
            "hertz",
            "npu_device_clock_hertz",
            'clock="ai_core"',
        ),
    ]
    faults = [
        _lines("Healthy", "Our verdict; a gap is unknown.", "bool_yes_no", "npu_device_healthy"),
        graph(
            "Memory errors",
            "Since the chip started. Double-bit errors are not corrected.",
            COUNT,
            {"{{device}} {{bits}}-bit": one("device, bits", "npu_device_ecc_errors_total", _CHIPS)},
        ),
        listing(
            "Active fault codes",
            "The vendor's codes, in hexadecimal.",
            "device, code",
            [Column("Active", one("device, code", "npu_device_fault_info", _CHIPS), None)],
        ).no_value("None"),
    ]
    links = [
        graph(
            "Link traffic",
            "Both directions, during a short probe at each link reading.",
            "Bps",
            {
                "{{device}} HCCS": _summed("npu_hccs_bytes_per_second", "link, direction"),
                "{{device}} RoCE": _summed("npu_roce_bytes_per_second", "direction"),
            },
        ).no_value("No link readings"),
        graph(
            "Link errors",
            "CRC errors on HCCS; bad, retried and misordered packets on RoCE.",
            "cps",
            {
                "{{device}} HCCS": _errors("npu_hccs_crc_errors_total", "link"),
                "{{device}} RoCE": _errors("npu_roce_errors_total", "kind"),
            },
        ).no_value("No link readings"),
    ]
    variables = [
        choice("node", "npu_device_info", several=False),
        choice("device", f"npu_device_info{{{_NODE}}}"),
    ]
    lines: list[Sequence[Panel]] = [headline, [chips], load, [claims_table(_CHIPS)], physical, faults, links]
    return board("node", "Node and chip", "One node's chips and their tenants.", variables, lines)
