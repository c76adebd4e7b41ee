"""Defines the dashboard of namespaces: their use against quota, and their chargeback."""

from collections.abc import Sequence

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.panels import BYTES, COUNT, RATIO, Column, Panel, board, choice, graph, listing, number
from dashboards.queries import ACCOUNT, CLAIM, HOLDING, increase, one

_NAMESPACE = 'namespace=~"$namespace"'
_HOLDER = "{{namespace}}/{{claim}} {{device}}"


def claims_table(matchers: str) -> Panel:
    def held(metric: str, further: str = "") -> str:
        return one(HOLDING + further, metric, matchers)

    info, plain = (
        held("npu_claim_info", ", mode, policy, template"),
        held("npu_container_info", ", container"),
    )
    identity = f"{info} * on ({HOLDING}) group_left (container) {plain} or on ({HOLDING}) {info}"
    return listing(
        "Claims: use against quota",
        "A row for each claim and chip; cores are fractions of the chip. An empty cell is unknown, not idle.",
        "namespace, claim, container, node, device, mode, policy, template, source",
        [
            Column("Identity", identity, None),
            Column("Source", held("npu_claim_core_source_info", ", source"), None),
            Column("Cores used", held("npu_claim_core_used_ratio"), RATIO),
            Column("Core quota", held("npu_claim_core_quota_ratio"), RATIO),
            Column("Memory used", held("npu_claim_memory_used_bytes"), BYTES),
            Column("Memory quota", held("npu_claim_memory_quota_bytes"), BYTES),
        ],
        largest_first="Core quota",
    ).no_value("-")


def _held(metric: str) -> str:
    return one(HOLDING, metric, _NAMESPACE)


def _hours(kind: str, by: str = "") -> str:
    seconds = increase(ACCOUNT, f"npu_{kind}_device_seconds_total", _NAMESPACE)
    return f"sum by ({by}) ({seconds}) / 3600" if by else f"sum({seconds}) / 3600"


def build() -> Dashboard:
    quota, used = _held("npu_claim_core_quota_ratio"), _held("npu_claim_core_used_ratio")
    containers = one(f"{HOLDING}, pod, container", "npu_container_memory_used_bytes", _NAMESPACE)
    memory_quota = _held("npu_claim_memory_quota_bytes")
    headline = [
        number(
            "Claims",
            "Each once, however many chips it holds.",
            f"count({one(CLAIM, 'npu_claim_info', _NAMESPACE)})",
        ),
        number("Core quota", "In chips.", f"sum({quota})"),
        number("Cores used", "In chips, of the claims whose use is known.", f"sum({used})"),
        number("Memory quota", "Of all claims.", f"sum({memory_quota})", BYTES),
        number("Memory used", "Where it is known.", f"sum({_held('npu_claim_memory_used_bytes')})", BYTES),
        number(
            "Device-hours, estimated",
            "Allocated in the selected time range. `npu-observe usage` gives the exact bill.",
            _hours("allocated"),
        ),
    ]
    against_quota = [
        graph(
            "Core quota by namespace",
            "In chips; the ten largest.",
            COUNT,
            {"{{namespace}}": f"topk(10, sum by (namespace) ({quota}))"},
        ),
        graph(
            "Cores against quota",
            "The ten highest. Elastic and best-effort shares may pass 100%.",
            RATIO,
            {_HOLDER: f"topk(10, {used} / {quota})"},
        ),
        graph(
            "Container memory against quota",
            "The ten highest. Each container of a soft claim has the whole quota.",
            RATIO,
            {
                "{{namespace}} {{pod}} {{container}} {{device}}": (
                    f"topk(10, {containers} / on ({HOLDING}) group_left () {memory_quota})"
                )
            },
        ),
    ]
    chargeback = listing(
        "Chargeback, estimated (bill from npu-observe usage)",
        "Estimated device-hours in the selected time range; `npu-observe usage` gives the exact bill. "
        "Unmeasured is the allocated time whose use is unknown.",
        "namespace, model",
        [
            Column(kind.capitalize(), _hours(kind, "namespace, model"))
            for kind in ("allocated", "used", "unmeasured")
        ],
        largest_first="Allocated",
    )
    variables = [choice("namespace", "npu_allocated_device_seconds_total")]
    lines: list[Sequence[Panel]] = [headline, against_quota, [claims_table(_NAMESPACE)], [chargeback]]
    return board("tenants", "Tenants", "Use against quota, and chargeback.", variables, lines)
