"""Every query against a real Prometheus that scrapes a controller and two daemons, one of them replaced."""

import asyncio
import contextlib
import functools
import json
import math
import re
import threading
import time
from types import SimpleNamespace

import pytest
import yaml

from dra.util.files import write_atomically
from tests.support import fleet as made_up
from tests.support import grafana, prometheus_server
from tests.support.daemon import Daemon
from tests.support.node_env import hard, soft
from tests.support.real_node import until
from tests.support.tools import REPOSITORY, require

GIB = 1024**3
DIRECTORY = REPOSITORY / "dashboards"
BOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(DIRECTORY.glob("grafana/*.json"))}
VARIABLES = {
    "node": "node-a",
    "device": ".*",
    "namespace": ".*",
    "group": ".*",
    "__rate_interval": "5m",
    "__range": "10m",
}
SCRAPE_SECONDS = 0.5
RATES = {"research": 2, "serving": 0.5 + 0.25 + 0.25}  # devices charged


def shipped_settings(directory):
    """Only discovery and the intervals differ."""
    config = yaml.safe_load((DIRECTORY / "scrape-config.yaml").read_text())
    for job in config["scrape_configs"]:
        del job["kubernetes_sd_configs"]
        targets = directory / f"{job['job_name']}.json"
        job["file_sd_configs"] = [{"files": [str(targets)], "refresh_interval": "1s"}]
        job["scrape_interval"] = f"{SCRAPE_SECONDS * 1000:.0f}ms"
    return config | {
        "global": {"evaluation_interval": "500ms"},
        "rule_files": [str(DIRECTORY / "rules.yaml")],
    }


def discover(directory, *daemons):
    """With the labels of Kubernetes discovery, and those that the operator derives from them."""
    groups = []
    for daemon in daemons:
        pod = f"npu-observe-{daemon.process.pid}"
        meta = {
            "namespace": "npu-system",
            "pod_name": pod,
            "pod_node_name": daemon.site.name,
            "pod_container_port_name": "http",
        }
        labels = {f"__meta_kubernetes_{name}": value for name, value in meta.items()}
        labels |= {"namespace": "npu-system", "pod": pod, "container": "npu-observe"}
        groups.append({"targets": [daemon.address], "labels": labels})
    write_atomically(directory / "npu-observe.json", json.dumps(groups).encode())


@contextlib.contextmanager
def controller(directory):
    """A real controller, with a group on node-b's chips and another that waits."""
    (directory / "api").mkdir()
    loop, stack = asyncio.new_event_loop(), contextlib.AsyncExitStack()

    async def start():
        cluster = await stack.enter_async_context(made_up.running(directory / "api"))
        cluster.add_nodes("node-b", chips=4)
        for name in ("tune", "waits"):
            cluster.add_job(name, 4, chips=1, namespace="research")
            await cluster.run(name, "research")
        package = {"version": "2", "path": "/a.run", "sha256": "0" * 64}
        cluster.api.put("npuclusterpolicies", {"metadata": {"name": "cluster"}, "spec": {"driver": package}})
        status = {
            "installation": {"driver": "1"},
            "versions": dict.fromkeys(("driver", "firmware", "daemon"), "1"),
            "upgrade": {"state": "Draining", "reason": "WaitingForPods", "since": cluster.stamp()},
        }
        cluster.patch("npunodes", "node-b", {"status": status}, "")
        return cluster.controller.web.port

    port = loop.run_until_complete(start())
    labels = {"__meta_kubernetes_pod_name": "controller", "__meta_kubernetes_pod_container_port_name": "http"}
    targets = [{"targets": [f"127.0.0.1:{port}"], "labels": labels}]
    (directory / "npu-observe-controller.json").write_text(json.dumps(targets))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield
    finally:
        asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def start(daemon, name, *chips, namespace, **consumed):
    claim = daemon.site.tenant(name, *chips, namespace=namespace, **consumed)
    assert not daemon.prepare(claim).error
    daemon.site.run(claim)
    return claim


def populate(a, b):
    train = start(a, "train", 0, namespace="research")
    chat = start(a, "chat", 1, namespace="serving", **soft(50, "8Gi"))
    start(a, "forgotten", 1, namespace="serving", **soft(25, "4Gi"))
    start(a, "sliced", 2, namespace="serving", **hard(5, 1))
    tune = start(b, "tune", 0, namespace="research")
    assert b.prepare(b.site.tenant("clash", 0, namespace="research")).error
    a.site.simulate(
        chips={
            "0": {"load": 0.8, "processes": [a.site.process(train, 10240)]},
            "1": {"load": 0.4, "processes": [a.site.process(chat, 6144)]},
            "2": {"load": 0},
            "3": {"load": 0, "health": "critical", "faultCodes": ["80E18402"]},
        }
    )
    b.site.simulate(chips={"all": {"load": 0}, "0": {"load": 0.5, "processes": [b.site.process(tune, 2048)]}})


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    require("prometheus")
    directory = tmp_path_factory.mktemp("fleet")
    with contextlib.ExitStack() as stack:
        a = stack.enter_context(Daemon(name="node-a", modes={1: "soft", 2: "hard"}, model="910B4", count=4))
        b = stack.enter_context(Daemon(name="node-b", model="910C", count=4))
        discover(directory, a, b)
        stack.enter_context(controller(directory))
        server = stack.enter_context(prometheus_server.running(directory, shipped_settings(directory)))

        def scraped(expr, what):
            until(lambda: server.query(expr), what)

        scraped("count(count_over_time(npu_node_devices[1m]) > 1) == 2", "both nodes")
        began = time.time()
        populate(a, b)
        scraped("count(npu_allocated_device_seconds_total > 0) == 4", "chargeback")
        a.kill()
        replaced = time.time()
        a.start()
        discover(directory, a, b)
        scraped(f'npu_device_last_sample_timestamp_seconds{{node="node-a"}} > {replaced + 1}', "the new pod")
        yield SimpleNamespace(server=server, daemons=(a, b), began=began)


def eventually(probe, expected):
    def matches():
        assert probe() == expected
        return True

    until(matches, expected)


def filled(expr):
    return re.sub(r"\$(\w+)", lambda name: VARIABLES[name[1]], expr)


def panel(board, title):
    (found,) = (each for each in BOARDS[board]["panels"] if each["title"] == title)
    return found


def answer(fleet, board, title, target=0):
    expr = panel(board, title)["targets"][target]["expr"]
    return fleet.server.query(filled(expr.replace('node=~"$node"', 'node=~".*"')))


@pytest.mark.parametrize("board", BOARDS)
def test_every_panel_query_returns_data(fleet, board):
    def has_data(target):
        if target["instant"]:
            return any(math.isfinite(value) for _, value in fleet.server.query(expr))
        lines = fleet.server.api("query_range", query=expr, start=fleet.began, end=time.time(), step=1)[
            "result"
        ]
        legend = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
        assert all(legend <= line["metric"].keys() for line in lines)
        return any(value != "NaN" for line in lines for _, value in line["values"])

    for each in BOARDS[board]["panels"]:
        for target in each["targets"]:
            expr = filled(target["expr"] if board == "node" else target["expr"].replace("$node", ".*"))
            until(lambda target=target: has_data(target), f"{each['title']}: {expr}")


def test_grafana_makes_one_sorted_table_of_each_panels_answers(fleet):
    def answers(board, table):
        """Grafana asks all of a panel's queries at one moment. The series come in the worst order."""
        at, found = time.time(), {}
        for target in table["targets"]:
            expr = filled(target["expr"] if board == "node" else target["expr"].replace("$node", ".*"))
            series = fleet.server.api("query", query=expr, time=at)["result"]
            assert series, expr
            found[target["refId"]] = sorted(series, key=lambda s: sorted(s["metric"].items()), reverse=True)
        return found

    panels = [
        (each, until(functools.partial(answers, board, each), each["title"]))
        for board in BOARDS
        for each in BOARDS[board]["panels"]
        if each["type"] == "table"
    ]
    tables, units = grafana.shown(panels)
    for (each, found), frames in zip(panels, tables, strict=True):
        (table,) = frames
        organized = each["transformations"][1]["options"]
        present = {name for series in found.values() for one in series for name in one["metric"]}
        fields = list((present | organized["renameByName"].keys()) - organized["excludeByName"].keys())
        assert set(fields) <= organized["indexByName"].keys(), each["title"]
        fields.sort(key=organized["indexByName"].get)
        assert table["columns"] == [organized["renameByName"].get(name, name) for name in fields], each[
            "title"
        ]
        named = [override["matcher"]["options"] for override in each["fieldConfig"]["overrides"]]
        assert {*named, each["options"]["sortBy"][0]["displayName"]} <= set(table["columns"]), each["title"]
        labels = sum(name not in organized["renameByName"] for name in fields)
        keys = [tuple((not cell, (cell or "").lower()) for cell in row[:labels]) for row in table["rows"]]
        assert keys == sorted(set(keys)), each["title"]
    (chips,) = (
        frames[0] for (each, _), frames in zip(panels, tables, strict=True) if each["title"] == "Chips now"
    )
    assert [row[0] for row in chips["rows"]] == [f"npu-{n}" for n in range(4)]
    used = set(re.findall(r'(?:"unit": |"id": "unit", "value": )"(.+?)"', json.dumps(BOARDS)))
    assert "percentunit" in used
    assert used <= units


def test_every_variable_offers_the_right_values(fleet):
    expected = {
        "node": ["node-a", "node-b"],
        "device": [f"npu-{n}" for n in range(4)],
        "namespace": sorted(RATES),
        "group": ["tune", "waits"],
    }
    queries = [
        v["query"] for board in BOARDS.values() for v in board["templating"]["list"] if v["type"] == "query"
    ]
    assert len(queries) == 7
    for query in queries:
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", filled(query)).groups()
        values = ["research"] if selector == "npu_group_info" else expected[label]
        assert fleet.server.api(f"label/{label}/values", **{"match[]": selector}) == values


@pytest.mark.parametrize(
    ("board", "title", "value"),
    [
        ("fleet", "Chips", 8),
        ("fleet", "Allocated", 3),
        ("fleet", "Used", 0.8 + 0.4 + 0.5),
        ("fleet", "Free whole chips", 3),
        ("fleet", "Unhealthy", 1),
        ("fleet", "Silent", 0),
        ("fleet", "Free in fragments", 0.25 + 0.75),
        ("fleet", "Largest free HCCS group", 3),
        ("fleet", "Largest soft share: cores", 0.25),
        ("fleet", "Largest soft share: memory", 20 * GIB),
        ("fleet", "Idle allocations", 0.25),
        ("node", "Chips", 4),
        ("node", "Unhealthy", 1),
        ("node", "Allocated", 0.5),
        ("node", "Used", 0.3),
        ("tenants", "Claims", 5),
        ("tenants", "Core quota", 3),
        ("tenants", "Cores used", 0.8 + 0.4 + 0.5),
        ("tenants", "Memory quota", (32 + 8 + 4 + 8 + 64) * GIB),
        ("tenants", "Memory used", 18 * GIB),
        ("training", "Running", 1),
        ("training", "Waiting", 1),
        ("training", "Chips", 4),
        ("training", "Stragglers", 1),
        ("rollout", "Upgrading", 1),
        ("rollout", "Up to date", 0),
        ("allocations", "Prepares", 6),
        ("allocations", "Failed prepares", 1),
    ],
)
def test_headline_panels_give_the_known_values(fleet, board, title, value):
    eventually(lambda: [found for _, found in answer(fleet, board, title)], [pytest.approx(value)])


def test_the_recording_rules_agree_with_the_headlines(fleet):
    def by_model(target):
        return {
            labels["model"]: value
            for labels, value in answer(fleet, "fleet", "Allocated against used", target)
        }

    expected = [
        {"910B4": 4, "Ascend910C": 4},
        {"910B4": 2, "Ascend910C": 1},
        {"910B4": 1.2, "Ascend910C": 0.5},
    ]
    eventually(lambda: [by_model(target) for target in range(3)], list(map(pytest.approx, expected)))


def test_chargeback_runs_on_across_the_replacement(fleet):
    def seconds():
        return sum(value for _, value in answer(fleet, "tenants", "Device-hours, estimated")) * 3600

    counted = sum(
        s.value for each in fleet.daemons for s in each.page().series("npu_allocated_device_seconds_total")
    )
    until(lambda: seconds() >= counted, "Prometheus to catch up")
    # The margin is for Prometheus's extrapolation beyond the last scrape.
    assert seconds() <= sum(RATES.values()) * (time.time() - fleet.began) * 1.1
    assert not fleet.server.query("resets(npu_allocated_device_seconds_total[10m]) > 0")
    assert not fleet.server.query("resets(npu_used_device_seconds_total[10m]) > 0")


def test_series_keep_the_tenants_labels_and_outlive_the_exporters_pod(fleet):
    chips = fleet.server.api("series", **{"match[]": "npu_device_temperature_celsius"})
    assert len(chips) == 8
    assert all(chip.keys() == {"__name__", "job", "instance", "node", "device"} for chip in chips)
    pods = set(fleet.server.api("label/pod/values", **{"match[]": '{job="npu-observe"}'}))
    assert pods == {"train", "chat", "forgotten", "sliced", "tune"}


def test_only_the_alerts_for_what_is_wrong_are_raised(fleet):
    def raised():
        return {alert["labels"]["alertname"] for alert in fleet.server.api("alerts")["alerts"]}

    expected = {"NpuDeviceUnhealthy", "NpuPreparesFailing", "NpuAllocationIdle", "NpuGroupStraggler"}
    eventually(raised, expected | {"NpuRolloutStalled"})  # the policy has a package, but upgrades are off


def test_a_prepares_exemplar_is_its_claims_trace(fleet):
    ((claim, _),) = fleet.server.query('last_over_time(npu_claim_info{claim="sliced"}[10m])')
    found = fleet.server.api(
        "query_exemplars", query='npu_driver_operation_duration_seconds_bucket{mode="hard"}'
    )
    assert {each["labels"]["trace_id"] for series in found for each in series["exemplars"]} == {
        claim["trace_id"]
    }
