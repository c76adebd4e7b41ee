"""Defines the cluster's dashboard. Its graphs have a line for each model, never for each node."""

from collections.abc import Sequence

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.panels import BYTES, COUNT, NEEDS_RULES, RATIO, Column, Panel, board, graph, listing, number
from dashboards.queries import ALLOCATED, CHIP, CLAIM, HEALTHY, IDLE, USED, one

_CHIPS = one(CHIP, "npu_device_info")
_FREE = one("node", "npu_node_free_devices")
_GROUP = one("node", "npu_node_largest_free_hccs_group_devices")
_IDLE = "Claims whose use is known and stayed below 5% of their core quota for 5 minutes."


def build() -> Dashboard:
    allocation = [
        number(
            "Allocated", "Chips' worth held: the larger of each chip's cores and memory.", f"sum({ALLOCATED})"
        ),
        number(
            "Allocation unknown",
            "Chips that may have a holder we cannot see. They count as neither allocated nor free.",
            f"count({_CHIPS} unless {ALLOCATED}) or 0 * count({_CHIPS})",
            bad_from=1,
        ),
        number("Used", "AI core utilisation, summed over the chips that report it.", f"sum({USED})"),
        number(
            "Free whole chips",
            "Chips that a whole-card claim could get now, on the nodes whose holders are all known.",
            f"sum({_FREE})",
        ),
    ]
    health = [
        number("Chips", "Every chip once, however many claims share it.", f"count({_CHIPS})"),
        number("Unhealthy", "Chips that we judge unhealthy.", f"sum(1 - {HEALTHY})", bad_from=1),
        number(
            "Silent",
            "Chips without a recent reading.",
            f"sum(1 - {one(CHIP, 'npu_device_fresh')})",
            bad_from=1,
        ),
    ]
    history = [
        graph(
            "Allocated against used",
            "In chips. The gap between allocated and used is paid for and not computed on.",
            COUNT,
            {
                "{{model}} present": "model:npu_devices:count",
                "{{model}} allocated": "model:npu_allocated_devices:sum",
                "{{model}} used": "model:npu_used_devices:sum",
            },
        ),
        graph("Unhealthy chips", "By model.", COUNT, {"{{model}}": "model:npu_unhealthy_devices:count"}),
        graph("Power", "Of all cards, each once.", "watt", {"power": "fleet:npu_card_power_watts:sum"}),
    ]
    trouble = [
        listing(
            "Chips not taking pods",
            "Unhealthy, or withheld for another reason such as a reset.",
            "node, device",
            [Column("Withheld", one(CHIP, "npu_device_schedulable == 0 or npu_device_healthy == 0"), None)],
        ).no_value("None"),
        listing(
            "Idle allocations",
            f"The 50 largest. {_IDLE}",
            "namespace, claim, node",
            [Column("Chips held", f"topk(50, {one(CLAIM, IDLE)})")],
            largest_first="Chips held",
        ).no_value("None, or no recording rules"),
    ]
    fragmentation = [
        number(
            "Free in fragments",
            "Chips' worth left on partly held chips, which no whole-card claim can use.",
            f"sum((1 - {ALLOCATED}) * ({ALLOCATED} > bool 0) * ({ALLOCATED} < bool 1))",
        ),
        number(
            "Largest free HCCS group", "Most free whole chips in one group of any node.", f"max({_GROUP})"
        ),
        number(
            "Largest soft share: cores",
            "The most AI cores that one new soft share could get.",
            "max(npu_device_free_share_core_ratio)",
            RATIO,
        ),
        number(
            "Largest soft share: memory",
            "The most memory that one new soft share could get, maybe on another chip.",
            "max(npu_device_free_share_memory_bytes)",
            BYTES,
        ),
    ]
    room = [
        listing(
            "vNPUs that still fit",
            "Each count assumes that only this template is asked for.",
            "template",
            [Column("Fit", f"sum by (template) ({one(f'{CHIP}, template', 'npu_device_free_vnpus')})")],
        ).no_value("No hard-partitioned chips"),
        listing(
            "Capacity by resource name",
            "A queue's quota should not be above the healthy devices.",
            "resource",
            [
                Column(title, f"sum by (resource) ({one('node, resource', metric)})")
                for title, metric in (
                    ("Devices", "npu_resource_devices"),
                    ("Healthy", "npu_resource_healthy_devices"),
                )
            ],
        ),
    ]
    nodes = listing(
        "Nodes",
        "Follow a node's name for its chips.",
        "node",
        [
            Column("Chips", f"count by (node) ({_CHIPS})"),
            Column("Unhealthy", f"sum by (node) (1 - {HEALTHY})"),
            Column(
                "Allocated",
                f"avg by (node) ({ALLOCATED}) unless on (node) ({_CHIPS} unless {ALLOCATED})",
                RATIO,
            ),
            Column("Used", f"avg by (node) ({USED})", RATIO),
            Column("Free whole chips", _FREE),
            Column("Largest free group", _GROUP),
            Column("Hottest", one("node", "npu_device_temperature_celsius"), "celsius"),
        ],
        largest_first="Unhealthy",
    )
    lines: list[Sequence[Panel]] = [
        health,
        allocation,
        [panel.no_value(NEEDS_RULES) for panel in history],
        trouble,
        fragmentation,
        room,
        [nodes],
    ]
    return board("fleet", "Fleet", "Capacity, use, health and fragmentation of all NPUs.", [], lines)
