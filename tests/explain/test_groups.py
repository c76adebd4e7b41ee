"""Groups, with the real controller on the fake API server."""

import pytest

from dra.kube.client import Client
from dra.model.groups import GROUP_LABEL, LWS_REPLICA_LABEL, PLACEMENT_GATE
from npu_observe.explain import render
from npu_observe.explain.workload import explain
from tests.support.fleet import RESOURCE, running

pytest.importorskip("cel_expr_python")


@pytest.fixture
async def fleet(tmp_path):
    async with running(tmp_path) as made:
        yield made


async def explained(fleet, kind, name):
    await fleet.skip()
    async with await Client.connect(fleet.api.kubeconfig) as client:
        return await explain(client, kind, "default", name)


def add_job(fleet, name, size, **options):
    fleet.add_job(name, size, job={"selector": {"matchLabels": {GROUP_LABEL: name}}}, **options)


def fail_chip(fleet, node, name, plugin=False):
    fleet.change_chip(node, name, healthy=False, schedulable=False, state="unhealthy", reason="too hot")
    if plugin:
        fleet.patch("nodes", node, {"status": {"allocatable": {RESOURCE: "7"}}}, "")
        return
    devices = fleet.get("resourceslices", node, "")["spec"]["devices"]
    taint = {"key": "npu.huawei.com/unavailable", "value": "unhealthy", "effect": "NoSchedule"}
    devices = [each | {"taints": [taint]} if each["name"] == name else each for each in devices]
    fleet.patch("resourceslices", node, {"spec": {"devices": devices}}, "")


@pytest.mark.parametrize("plugin", [False, True], ids=["dra", "device-plugin"])
async def test_the_group_its_job_and_its_pod_all_name_the_domain_and_the_chip(fleet, plugin):
    for rack, names in {"one": "ab", "two": "cd"}.items():
        fleet.add_nodes(*names, labels={"rack": rack}, plugin=plugin)
    fleet.bind(fleet.add_pod("tenant", chips=4, plugin=plugin), "a")
    fail_chip(fleet, "d", "npu-3", plugin)
    add_job(fleet, "train", 2, topology="rack", plugin=plugin)
    pod = fleet.pods("train")[0]["metadata"]["name"]
    for kind, name in (("npugroup", "train"), ("job", "train"), ("pod", pod)):
        explanation = await explained(fleet, kind, name)
        (step,) = (explanation.group or explanation).smallest_change
        assert (explanation.verdict, step.node, step.message[:5]) == ("blocked", "d", "npu-3")
        text = render.as_text(explanation)
        assert "NoDomain: all 2 ranks need one rack" in text
        assert "It would then fit on c, d, in rack=two." in text


async def test_blocks_of_two_levels_and_several_pods_on_a_node_are_counted(fleet):
    for name, (switch, rack) in {"a": "1x", "b": "2x", "c": "3y", "d": "4y"}.items():
        fleet.add_nodes(name, labels={"switch": switch, "rack": rack})
    for node, chip in (("a", "npu-0"), ("a", "npu-1"), ("c", "npu-7")):
        fail_chip(fleet, node, chip)
    add_job(fleet, "train", 4, topology="switch=2,rack", chips=4)
    explanation = await explained(fleet, "npugroup", "train")
    assert [(each.node, each.message[:5]) for each in explanation.smallest_change] == [("c", "npu-7")]


async def test_a_group_that_can_never_fit_or_lacks_only_cpu_is_told_so(fleet):
    fleet.add_nodes("a", "b")
    add_job(fleet, "large", 3)
    add_job(fleet, "greedy", 2, requests={"cpu": "65"})
    assert "even if every chip were healthy and free" in render.as_text(
        await explained(fleet, "job", "large")
    )
    text = render.as_text(await explained(fleet, "job", "greedy"))
    assert "the pods lack cpu on 2 nodes" in text
    assert "Enough chips are free now" in text


async def test_a_missing_rank_is_named_with_the_reason_why_its_pod_is_not_made(fleet):
    fleet.add_nodes("a")
    add_job(fleet, "train", 3)
    fleet.remove(fleet.pods("train")[1])
    about = {"uid": fleet.get("jobs", "train")["metadata"]["uid"]}
    event = {"reason": "FailedCreate", "message": "exceeded quota: pods", "involvedObject": about}
    fleet.api.put("events", {"metadata": {"namespace": "default"}, **event})
    for kind in ("npugroup", "job"):
        explanation = await explained(fleet, kind, "train")
        assert explanation.verdict == "cannot-start"
        assert "there is no pod for rank 1" in render.as_text(explanation)
        assert "[pod-creation] exceeded quota: pods" in render.as_text(explanation)


async def test_a_running_group_and_then_its_failed_chip(fleet):
    fleet.add_nodes("a", "b")
    add_job(fleet, "train", 2, max_restarts="0")
    await fleet.run("train")
    explanation = await explained(fleet, "npugroup", "train")
    assert (explanation.verdict, explanation.summary) == ("running", "is Running, with 2 of 2 pods running")
    fleet.fail_chip("b", "npu-2")
    explanation = await explained(fleet, "job", "train")
    assert explanation.verdict == "cannot-start"
    assert "npu-2 on b, of rank 1, has failed" in render.as_text(explanation)


async def test_a_leader_worker_set_reports_its_worst_replica(fleet):
    fleet.add_nodes("a")
    fleet.api.put("leaderworkersets", {"metadata": {"name": "serve", "namespace": "default"}, "spec": {}})
    leaders = fleet.api.put(
        "statefulsets", {"metadata": {"name": "serve", "namespace": "default"}, "spec": {"replicas": 2}}
    )
    for replica in "01":
        labels = {
            f"leaderworkerset.sigs.k8s.io/{key}": v
            for key, v in {"name": "serve", "worker-index": "0"}.items()
        }
        labels[LWS_REPLICA_LABEL] = replica
        fleet.add_pod(f"serve-{replica}", labels, ("StatefulSet", leaders), group="serve", group_size="1")
        await fleet.run("serve")
    explanation = await explained(fleet, "leaderworkerset", "serve")
    assert (explanation.verdict, explanation.group.name, explanation.pod.name) == (
        "blocked",
        "serve.1",
        "serve-1",
    )
    assert explanation.group.smallest_change[0].holder == "pod default/serve-0"


async def test_a_gate_that_nobody_will_remove(fleet):
    await fleet.stop()
    fleet.add_pod("ranked", group="train")
    fleet.add_pod("unlabelled", spec={"schedulingGates": [{"name": PLACEMENT_GATE}]})
    async with await Client.connect(fleet.api.kubeconfig) as client:
        for name, fix in {"ranked": "controller.enabled=true", "unlabelled": "add the label"}.items():
            (finding,) = (await explain(client, "pod", "default", name)).findings
            assert fix in finding.fix
