"""`status`, against the fake API server."""

import asyncio
import json
import time

import pytest

from dra.kube.objects.meta import time_text
from dra.model.node_status import Availability, StatusConditionType
from npu_observe.cli.main import main
from npu_observe.demo.made_up_node import MadeUpNode
from tests.support import fake_api
from tests.support.fleet import RESOURCE, Fleet, claim_spec

ESCAPES = "a\x1b[2J\u202eb"


class Rig(Fleet):
    """Three nodes of eight free chips, and no controller."""

    def __init__(self, api, capsys):
        super().__init__(api, None)
        self._capsys = capsys
        self.nodes = {name: MadeUpNode(api, name, number) for number, name in enumerate("abc")}
        for node in self.nodes.values():
            node.join()

    def set_state(self, node, chip, *state, **more):
        self.nodes[node].set_state(chip, *state, **more)
        self.nodes[node].publish()

    def forbid(self, *endings):
        self.api.refuse(403, times=1000, when=lambda request: request.path.endswith(endings))

    async def text(self, *flags, status=0):
        assert (
            await asyncio.to_thread(main, ["status", "--kubeconfig", str(self.api.kubeconfig), *flags])
            == status
        )
        return "".join(self._capsys.readouterr())

    async def view(self, *flags):
        return json.loads(await self.text("--json", *flags))


@pytest.fixture
async def rig(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    async with fake_api.serving(tmp_path) as api:
        yield Rig(api, capsys)


def states(view):
    return {node["name"]: " ".join(sorted({d["state"] for d in node["devices"]})) for node in view["nodes"]}


def attention(view):
    return [(" ".join(each["nodes"] + each["devices"]), each["message"]) for each in view["attention"]]


def causes(view):
    return {pod["name"]: pod["cause"] or pod["verdict"] for pod in view["waiting_pods"]}


async def test_it_leads_with_what_needs_attention_and_counts_what_would_fit(rig):
    assert (await rig.text()).startswith(
        "3 NPU nodes, 24 chips, 0 waiting pods. No node or chip needs attention."
    )
    rig.set_state("a", "npu-1", Availability.CORDONED, f"cordoned by ann: {ESCAPES}", ago=3 * 86400)
    rig.set_state("b", "npu-2", Availability.UNHEALTHY, "fault 80E01801", ago=600)
    rig.bind(rig.add_pod("train", chips=5), "c")  # allocated, but the daemon has not prepared it yet
    rig.add_pod("next", chips=8)
    lines = [" ".join(line.split()) for line in (await rig.text()).splitlines()]
    assert lines[:6] == [
        "3 NPU nodes, 24 chips, 1 waiting pod.",
        "",
        "Needs attention (2)",
        "WHERE FOR WHAT",
        "b npu-2 10m unhealthy: fault 80E01801",
        r"a npu-1 3d cordoned by ann: a\x1b[2J\u202eb",
    ]
    assert "910B4 24 17 5 1 1 0 0 2 pods of 7 chips, or 2 of 4, or 7 of 2, or 17 of 1" in lines
    sick = (await rig.view())["nodes"][1]["devices"][2]
    assert (sick["name"], sick["state"], sick["reason"]) == ("npu-2", "unhealthy", "fault 80E01801")
    assert sick["since"] == pytest.approx(time.time() - 600, abs=60)


def daemon(change):
    return lambda rig: rig.patch("pods", "npu-observe-b", change, "npu-observe")


def as_a_device_plugin(rig):
    rig.patch("npunodes", "b", {"status": {"driver": "device-plugin"}}, "")
    rig.patch("nodes", "b", {"status": {"capacity": {RESOURCE: "8"}, "allocatable": {RESOURCE: "0"}}}, "")


WAITING = {"containerStatuses": [{"name": "main", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda rig: rig.set_ready("b", "Unknown"), "the Node is not ready"),
        (lambda rig: rig.api.delete("nodes", "b"), "the Node has been deleted"),
        (lambda rig: rig.api.delete("pods", "npu-observe-b", "npu-observe"), "the daemon's pod is gone"),
        (daemon({"spec": {"hostPID": False}}), "the daemon's pod is gone"),  # any tenant can copy the label
        (daemon({"status": WAITING}), "the daemon is not running: CrashLoopBackOff"),
        (daemon({"status": {"conditions": []}}), "the daemon's pod is not ready"),
        (lambda rig: rig.api.delete("resourceslices", "b"), "the node has no ResourceSlice"),
        (as_a_device_plugin, "kubelet offers none of its chips"),
    ],
)
async def test_a_node_whose_daemon_is_gone_shows_nothing_that_it_last_wrote(rig, change, why):
    rig.set_state("b", "npu-2", Availability.UNHEALTHY, "fault 80E01801")
    change(rig)
    view = await rig.view()
    assert states(view) == {"a": "free", "b": "unknown", "c": "free"}
    ((where, message),) = attention(view)
    assert (where, message.startswith(why), view["nodes"][1]["versions"]) == ("b", True, {})
    assert view["models"][0]["fits"][0] == {"chips_per_pod": 8, "pods": 2}


async def test_a_daemon_that_runs_in_no_pod_is_believed(rig):
    rig.api.delete("pods", "npu-observe-b", "npu-observe")
    rig.patch("npunodes", "b", {"status": {"inPod": None}}, "")
    assert states(await rig.view())["b"] == "free"


async def test_versions_checks_upgrades_and_cordoned_nodes_stand_out(rig):
    MadeUpNode(rig.api, "d", 4, "310P3").join()
    rig.patch("npunodes", "d", {"status": {"versions": {"driver": "24.1.0", "daemon": "0.0.9"}}}, "")
    broken = {"type": "ConfigValid", "status": "False", "reason": "ConfigInvalid", "message": "line 3"}
    for name in "ab":
        rig.patch("npunodes", name, {"status": {"conditions": [broken]}}, "")
    upgrade = {"state": "Failed", "since": time_text(time.time()), "message": "the checksum is wrong"}
    rig.patch("npunodes", "c", {"status": {"versions": {"driver": "25.2.0"}, "upgrade": upgrade}}, "")
    rig.patch("nodes", "a", {"spec": {"unschedulable": True}}, "")
    view = await rig.view()
    usual = view["nodes"][0]["versions"]["daemon"]
    assert attention(view) == [
        ("c", "upgrade Failed: the checksum is wrong"),
        ("a b", "the configuration is not valid: line 3"),
        ("a", "the whole Node is cordoned; `kubectl uncordon` lifts it"),
        ("d", f"daemon version 0.0.9, while 3 nodes have {usual}"),
        ("c", "driver version 25.2.0, while 2 nodes with 910B4 have 25.5.0"),
    ]
    assert (states(view)["a"], view["nodes"][2]["upgrade"]["state"]) == ("cordoned", "Failed")
    assert [(each["model"], each["counts"]["free"]) for each in view["models"]] == [
        ("910B4", 16),
        ("310P3", 8),
    ]


@pytest.mark.parametrize("kind", [each.value for each in StatusConditionType if each != "DevicesHealthy"])
async def test_every_check_that_fails_needs_attention(rig, kind):
    """An unhealthy chip has a line of its own."""
    failed = {"type": kind, "status": "False", "message": "the cause"}
    rig.patch("npunodes", "a", {"status": {"conditions": [failed]}}, "")
    ((where, message),) = attention(await rig.view())
    assert (where, message.endswith(": the cause")) == ("a", True)


async def test_a_group_that_waits_for_a_person_needs_attention(rig):
    for reason in ("DuplicateDeviceIP", "NoPodIP", "RankCompleted"):
        metadata = {"name": reason.lower(), "namespace": "default"}
        rig.api.put("npugroups", {"metadata": metadata, "status": {"phase": "Running", "reason": reason}})
    listed = [each["group"] for each in (await rig.view())["attention"]]
    assert listed == ["default/duplicatedeviceip", "default/rankcompleted"]


async def test_each_waiting_npu_pod_has_its_cause_and_other_pods_are_left_out(rig):
    rig.add_nodes("plugin", plugin=True)
    rig.bind(rig.add_pod("holder", chips=6, plugin=True), "plugin")
    rig.add_pod("plugin-full", chips=4, plugin=True)
    rig.add_pod("wrong-name", chips=0, requests={"huawei.com/Ascend910B": "1"})
    rig.add_pod("too-big", chips=9)
    rig.add_pod("fits", chips=1)
    rig.add_pod("elsewhere", chips=1, spec={"nodeSelector": {"pool": "none"}})
    rig.add_pod("gated", group="train")
    rig.add_pod("no-claim", chips=0, spec={"resourceClaims": [{"name": "n", "resourceClaimName": "absent"}]})
    stuck = rig.add_pod("stuck", spec={"nodeName": "a"})
    rig.patch("pods", "stuck", {"metadata": {"creationTimestamp": rig.stamp(-60)}})
    about = {"involvedObject": {"uid": stuck["metadata"]["uid"]}, "metadata": {"namespace": "default"}}
    rig.api.put(
        "events", about | {"type": "Warning", "reason": "FailedPrepareDynamicResources", "message": "no"}
    )

    selectors = [{"cel": {"expression": 'device.driver == "gpu.example.com"'}}]
    rig.api.put("deviceclasses", {"metadata": {"name": "gpu"}, "spec": {"selectors": selectors}})
    rig.add_pod(
        "gpu", claim={"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": "gpu"}}]}}
    )
    rig.add_pod("other-resource", chips=0, requests={"example.com/fpga": "1"})
    rig.add_pod("plain", chips=0)
    assert causes(await rig.view()) == {
        "stuck": "prepare",
        "plugin-full": "in-use",
        "wrong-name": "resource",
        "too-big": "count",
        "fits": "fits",
        "elsewhere": "node",
        "gated": "group",
        "no-claim": "claim",
    }


async def test_many_pods_with_one_cause_share_a_row(rig):
    for number in range(30):
        rig.add_pod(f"pod-{number:02}", chips=9)
    assert "default/pod-00 and 29 more" in await rig.text()
    assert (await rig.text("--all")).count("default/pod-") == 30


@pytest.mark.parametrize("limit", ["ALL_PODS_SECONDS", "ONE_SHAPE_SECONDS"])
async def test_a_pod_that_there_is_no_time_for_gets_the_schedulers_words(rig, monkeypatch, limit):
    monkeypatch.setattr(f"npu_observe.fleet.waiting.{limit}", 0)
    rig.bind(rig.add_pod("large", chips=9), "a")
    (pod,) = (await rig.view())["waiting_pods"]
    assert (pod["verdict"], pod["message"]) == (
        "cannot-tell",
        "judging it would take too long; the scheduler said: no chips",
    )


async def test_a_claim_that_cannot_be_judged_costs_only_its_own_pod(rig):
    rig.add_pod("odd", claim=claim_spec("many"))
    rig.add_pod("usual")
    assert causes(await rig.view()) == {"odd": "unknown", "usual": "fits"}


async def test_it_filters_by_node_selector_and_by_namespace(rig):
    rig.patch("nodes", "a", {"metadata": {"labels": {"pool": "x"}}}, "")
    rig.bind(rig.add_pod("held", chips=8, namespace="lab"), "a")
    rig.add_pod("anywhere", namespace="lab")
    rig.add_pod("only-b", spec={"nodeSelector": {"kubernetes.io/hostname": "b"}})
    view = await rig.view("-l", "pool in (x,y)")
    assert (states(view), view["counts"]["total"]) == ({"a": "held"}, 8)
    assert causes(view) == {"anywhere": "fits"}  # on a node that is not shown
    view = await rig.view("-n", "default")
    assert (list(causes(view)), states(view)["a"], view["nodes"][0]["devices"][0]["holders"]) == (
        ["only-b"],
        "held",
        [],
    )
    assert "No node with NPUs has the labels pool=z." in await rig.text("-l", "pool=z")


async def test_a_namespace_that_does_not_exist_is_not_taken_for_an_empty_one(rig):
    rig.api.put("namespaces", {"metadata": {"name": "lab"}})
    assert "no namespace" not in await rig.text("-n", "lab")
    assert "There is no namespace lba." in await rig.text("-n", "lba")
    rig.forbid("/namespaces/lba")
    view = await rig.view("-n", "lba")
    assert (view["forbidden"], "no namespace" in str(view["notes"])) == (["get the namespace lba"], False)


async def test_it_says_what_it_may_not_read_and_calls_nothing_free_that_may_be_held(rig):
    rig.set_state("a", "npu-0", Availability.UNHEALTHY, "fault")
    rig.bind(rig.add_pod("held", chips=8, namespace="lab"), "b")
    rig.add_pod("mine")
    rig.forbid("/npunodes")
    view = await rig.view()
    assert (states(view), view["forbidden"]) == (
        {"a": "free unhealthy", "b": "held", "c": "free"},
        ["list npunodes"],
    )
    assert view["models"][0]["model"] == "910B4"

    rig.forbid("/npunodes", "v1/nodes", "v1/resourceclaims", "v1/pods")
    view = await rig.view()
    assert states(view) == {"a": "unhealthy unknown", "b": "unknown", "c": "unknown"}
    assert causes(view) == {"mine": "unknown"}
    assert view["nodes"][1]["devices"][0]["reason"] == "this user has no right to read its holders"
    assert "You may not list nodes, or list npunodes, or list pods in all namespaces" in await rig.text()
    assert "--selector needs the right to list nodes" in await rig.text("-l", "a=b", status=1)

    rig.forbid("/pods", "/npugroups")
    view = await rig.view()
    assert (view["waiting_pods"], view["groups"]) == (None, None)
    rig.forbid("s")
    assert "ask for the role" in await rig.text(status=1)


async def test_chips_that_cannot_be_seen_are_not_counted_as_none(rig):
    rig.patch("nodes", "b", {"status": {"capacity": {RESOURCE: "8"}}}, "")
    rig.api.delete("resourceslices", "b")
    rig.forbid("/npunodes")
    assert "The chips of 1 node with a device plugin and no NpuNode are not counted." in await rig.text()
    rig.forbid("/npunodes", "/resourceslices")
    assert (await rig.text()).startswith("1 NPU node with unknown chips, 0 waiting pods.\n")
    rig.forbid("/npunodes", "/resourceslices", "v1/nodes")
    assert (await rig.text()).startswith("Unknown nodes and chips, 0 waiting pods.\n")
    assert (await rig.view())["counts"] is None


async def test_a_pod_gets_the_cause_of_the_node_that_lacks_the_fewest_chips(rig):
    for node in "ac":
        rig.bind(rig.add_pod(f"on-{node}", chips=4), node)
    rig.set_state("b", "npu-3", Availability.UNHEALTHY, "fault")
    rig.add_pod("whole-node", chips=8)
    (pod,) = (await rig.view())["waiting_pods"]
    assert (pod["cause"], pod["message"].endswith("(on b)")) == ("taint", True)


async def test_a_node_that_is_too_small_is_never_the_nearest(rig):
    for name, chips in (("large", "8"), ("few", "4")):
        rig.add_nodes(name, plugin=True)
        sizes = {"capacity": {RESOURCE: chips}, "allocatable": {RESOURCE: chips}}
        rig.patch("nodes", name, {"status": sizes}, "")
    rig.bind(rig.add_pod("holder", chips=8, plugin=True), "large")
    rig.add_pod("next", chips=8, plugin=True)
    assert causes(await rig.view()) == {"next": "in-use"}


async def test_a_cluster_without_our_definitions_or_with_a_broken_object_still_shows(rig):
    rig.api.put(
        "resourceclaims", {"metadata": {"namespace": "x", "name": "odd"}, "status": {"allocation": 7}}
    )
    rig.add_pod("next", claim=claim_spec(2))
    rig.api.refuse(404, times=9, when=lambda request: "npu-observe.io" in request.path)
    view = await rig.view()
    assert (view["counts"]["free"], causes(view), view["groups"]) == (24, {"next": "fits"}, [])
    assert [where for where, message in attention(view) if "no NpuNode" in message] == ["a b c"]
    assert view["notes"][0].startswith("Left out: cannot read the resourceclaim odd")
