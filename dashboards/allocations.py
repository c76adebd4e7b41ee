"""Defines the dashboard of the driver's operations, which leads from a claim to its trace."""

import json
from collections.abc import Sequence
from urllib.parse import quote

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.panels import (
    SECONDS,
    Column,
    DataLink,
    Panel,
    Variable,
    board,
    choice,
    graph,
    listing,
    number,
    source,
    text_box,
)
from dashboards.queries import CLAIM, duration_quantile, increase, one, rate

_NODES = 'node=~"$node"'
_NAMESPACE = 'namespace=~"$namespace"'
_PREPARES = f'{_NODES}, operation=~"prepare|allocate"'
_COUNTER = "npu_driver_operations_total"
_SERIES = "node, operation, mode, outcome"
_FAILED = 'outcome="error"'


def _trace_links() -> list[DataLink]:
    query = {"refId": "A", "queryType": "traceql", "query": "TRACE"}
    panes = quote(json.dumps({"a": {"datasource": "SOURCE", "queries": [query]}}, separators=(",", ":")))
    panes = panes.replace("SOURCE", "${traces}").replace("TRACE", "${__value.raw}")
    return [
        DataLink("Trace in Tempo", f"/explore?schemaVersion=1&panes={panes}"),
        DataLink("Trace at the trace URL", "${trace_url:raw}${__value.raw}"),
    ]


def _in_range(matchers: str) -> str:
    return increase(_SERIES, _COUNTER, matchers)


def build() -> Dashboard:
    quantiles = {"median": 0.5, "99th percentile": 0.99}
    headline = [
        number("Prepares", "Attempts in the selected time range.", f"round(sum({_in_range(_PREPARES)}))"),
        number(
            "Failed prepares",
            "Kubelet tries again, so one stuck pod counts many times.",
            f"round(sum({_in_range(f'{_PREPARES}, {_FAILED}')}))",
            bad_from=1,
        ),
        *(
            number(
                f"Prepare time, {name}",
                "In the selected time range, to the precision of the histogram's buckets.",
                f"max({duration_quantile(quantile, 'operation', _PREPARES, '$__range')} >= 0)",
                SECONDS,
            )
            for name, quantile in quantiles.items()
        ),
    ]
    history = [
        graph(
            "Operations",
            "Successful and failed.",
            "ops",
            {"{{operation}}": f"sum by (operation) ({rate(_SERIES, _COUNTER, _NODES)})"},
        ),
        graph(
            "Prepare time",
            "By mode. Dots are exemplars, which lead to traces.",
            SECONDS,
            {
                f"{{{{mode}}}} {name}": duration_quantile(q, "mode", _PREPARES)
                for name, q in quantiles.items()
            },
            exemplars=True,
        ),
        graph(
            "Errors",
            "Failed operations.",
            "ops",
            {"{{operation}}": f"sum by (operation) ({rate(_SERIES, _COUNTER, f'{_NODES}, {_FAILED}')})"},
        ),
    ]
    failures = listing(
        "Failures by node",
        "The 50 most frequent in the selected time range. The pod's events give the cause and the trace id.",
        "node, operation, mode",
        [
            Column(
                "Failures",
                f"topk(50, round(sum without (outcome) ({_in_range(f'{_NODES}, {_FAILED}')})) > 0)",
            )
        ],
        largest_first="Failures",
    ).no_value("None")
    traces = listing(
        "Claims and their traces",
        "Claims held now. Follow a trace id to see where the pod's start-up time went.",
        "namespace, claim, node, api, trace_id",
        [Column("Held", one(f"{CLAIM}, api, trace_id", "npu_claim_info", _NODES, _NAMESPACE), None)],
        links={"trace_id": _trace_links(), "claim": []},
    )
    variables: list[Variable] = [
        choice("node", "npu_device_info"),
        choice("namespace", "npu_claim_info"),
        source("traces", "Tempo", "tempo"),
        text_box("trace_url", "Trace URL", "http://localhost:16686/trace/"),
    ]
    lines: list[Sequence[Panel]] = [headline, history, [traces], [failures]]
    return board("allocations", "Allocations", "Rate, latency and errors of prepares.", variables, lines)
