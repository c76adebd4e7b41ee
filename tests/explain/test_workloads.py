"""Workloads, pods that do not end, Kueue's states, and names that nobody serves."""

from datetime import UTC, datetime, timedelta

import pytest

from dra.model.allocations import SharingMode
from npu_observe.explain import kinds, render
from npu_observe.explain.workload import explain
from tests.support.listed_cluster import CHIPS, Api
from tests.support.manifests import whole

pytest.importorskip("cel_expr_python")

RUNNING = {"phase": "Running", "containerStatuses": [{"name": "main", "state": {"running": {}}}]}


@pytest.fixture
def api():
    return Api()


def add(api, resource, name, spec=None, status=None, **metadata):
    metadata = {"name": name, "namespace": "default", "uid": name, **metadata}
    api.objects.setdefault(resource, []).append(
        {"metadata": metadata, "spec": spec or {}, "status": status or {}}
    )
    return api.objects[resource][-1]


def owned_by(kind, name):
    return {"ownerReferences": [{"kind": kind, "name": name, "uid": name, "controller": True}]}


def last_pod(api, **metadata):
    api.objects["pods"][-1]["metadata"] |= metadata


def limits(**amounts):
    return {"resources": {"limits": {f"huawei.com/{name}": each for name, each in amounts.items()}}}


def test_kinds_are_written_as_for_kubectl():
    written = ("Jobs", "sts", "deployment.apps", "lws", "group", "po", "nonsense")
    expected = ["job", "statefulset", "deployment", "leaderworkerset", "npugroup", "pod", "nonsense"]
    assert list(map(kinds.canonical, written)) == expected


@pytest.mark.parametrize(("kind", "owner"), [("job", "web"), ("statefulset", "web"), ("deployment", "web-1")])
async def test_a_workload_is_as_bad_as_its_worst_pod(api, kind, owner):
    api.node("a", SharingMode())
    api.held("first", "a", "npu-0")
    add(api, f"{kind}s", "web", {"selector": {"matchLabels": {"app": "web"}}})
    ours = {"labels": {"app": "web", "pod-template-hash": "1"}, **owned_by("ReplicaSet", owner)}
    api.pod("web-a", nodeName="a", status=RUNNING)
    last_pod(api, **ours)
    api.pod("web-b", nodeName="a")
    last_pod(api, **ours)
    api.pod("stranger", whole(count=9))
    last_pod(api, labels=ours["labels"], **owned_by("ReplicaSet", "other-1"))
    explanation = await explain(api, kind, "default", "web")
    assert (explanation.verdict, explanation.pod.name) == ("starting", "web-b")
    api.pod("web-c", whole())
    last_pod(api, **ours)
    explanation = await explain(api, kind, "default", "web")
    assert (explanation.verdict, explanation.pod.name) == ("blocked", "web-c")
    assert explanation.summary == "has 3 active pods, 2 of them waiting"
    failure = {"type": "Warning", "reason": "FailedPrepareDynamicResources", "message": "no template"}
    api.objects["events"].append({**failure, "involvedObject": {"uid": "web-b"}})
    assert (await explain(api, kind, "default", "web")).pod.name == "web-b"


async def test_a_resource_quota_that_refuses_a_pod_or_its_claim_is_named_in_the_fix(api):
    refusal = {"message": "is forbidden: exceeded quota: npus, requested: 5"}
    failure = {"type": "ReplicaFailure", "status": "True", **refusal}
    add(api, "deployments", "web", {"selector": {}}, {"conditions": [failure]})
    add(api, "resourceclaimtemplates", "five", {})
    api.pod("over", resourceClaims=[{"name": "npu", "resourceClaimTemplateName": "five"}])
    about = {"reason": "FailedResourceClaimCreation", "involvedObject": {"uid": "over"}}
    api.objects["events"].append(about | refusal)
    for kind, name in (("deployment", "web"), ("pod", "over")):
        (finding,) = (await explain(api, kind, "default", name)).findings
        assert finding.fix.endswith("raise the ResourceQuota npus")


async def test_a_deployment_that_cannot_make_pods_or_wants_none(api):
    failure = {"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"}
    add(api, "deployments", "web", {"selector": {}}, {"conditions": [failure]})
    add(api, "deployments", "idle", {"selector": {}, "replicas": 0})
    explanation = await explain(api, "deployment", "default", "web")
    assert (explanation.verdict, explanation.findings[0].message) == ("cannot-start", "exceeded quota")
    assert (await explain(api, "deployment", "default", "idle")).summary == "is scaled to zero"


def deleted(seconds_ago, **more):
    at = datetime.now(UTC) - timedelta(seconds=seconds_ago)
    return {"deletionTimestamp": at.strftime("%Y-%m-%dT%H:%M:%SZ"), "deletionGracePeriodSeconds": 30, **more}


@pytest.mark.parametrize(
    ("metadata", "ready", "words"),
    [
        (deleted(-3600), "True", "its grace period ends at"),
        (deleted(60), "True", "a has no ResourceSlice, so no driver runs there"),
        (deleted(60), "Unknown", "the node a is not ready"),
        (deleted(60, deletionGracePeriodSeconds=0, finalizers=["x/y"]), "True", "the finalizer x/y remains"),
    ],
)
async def test_a_deleted_pod_says_what_holds_it(api, metadata, ready, words):
    api.node("a", conditions=[{"type": "Ready", "status": ready}])
    api.pod("old", whole(), nodeName="a", status=RUNNING)
    last_pod(api, **metadata)
    explanation = await explain(api, "pod", "default", "old")
    assert explanation.verdict == "terminating"
    assert words in render.as_text(explanation)


async def test_nobody_is_told_to_wait_for_a_holder_that_is_stuck(api):
    api.node("a", capacity={CHIPS: "1"}, allocatable={CHIPS: "1"})
    api.pod("old", container=limits(Ascend910=1), nodeName="a", status=RUNNING)
    last_pod(api, **deleted(60))
    (step,) = (await api.explain(container=limits(Ascend910=1))).smallest_change
    assert ("is stuck Terminating" in step.message, "read kubelet's log" in step.fix) == (True, True)


async def test_a_pod_that_kubelet_failed_after_a_reboot_must_be_made_again(api):
    message = "Allocate failed due to no healthy devices present; cannot allocate unhealthy devices"
    status = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": message}
    (finding,) = (await api.explain(nodeName="a", status=status)).findings
    assert "kubelet starts before the device plugin" in finding.message
    assert finding.fix == "kubelet has failed the pod for good; delete it and create it again"


def queued(api, status, owner="train"):
    add(api, "workloads", "w", {"queueName": "team"}, status, **owned_by("Job", owner))
    api.objects.setdefault("localqueues", [])


async def messages(api, name="train"):
    return [each.message for each in (await explain(api, "job", "default", name)).findings]


async def test_kueues_eviction_is_told_once_with_the_next_try(api):
    add(api, "jobs", "train", {"suspend": True})
    states = {"Evicted": "True", "QuotaReserved": "False", "Requeued": "False"}
    conditions = [{"type": kind, "status": each, "message": "timeout"} for kind, each in states.items()]
    queued(api, {"conditions": conditions, "requeueState": {"requeueAt": "2026-01-01T00:01:00Z"}})
    assert await messages(api) == ["Workload w was evicted: timeout; its next try is at 2026-01-01T00:01:00Z"]


@pytest.mark.parametrize(
    ("message", "fix"),
    [
        ("DeviceClass full.npu.huawei.com is not mapped in DRA configuration", "deviceClassMappings"),
        ("resource npu.huawei.com/chips unavailable in ClusterQueue", "give that name a quota"),
        ("KueueDRAIntegration feature does not support use of resource claims", "ResourceClaimTemplate"),
    ],
)
async def test_a_workload_that_kueue_will_never_admit_gets_a_fix(api, message, fix):
    add(api, "jobs", "train", {"suspend": True})
    queued(api, {"conditions": [{"type": "QuotaReserved", "status": "False", "message": message}]})
    assert fix in (await explain(api, "job", "default", "train")).findings[0].fix


@pytest.mark.parametrize("kind", ["ClusterQueue", "LocalQueue"])
async def test_a_workload_that_a_stopped_queue_evicted_gets_a_fix_until_the_queue_restarts(api, kind):
    add(api, "jobs", "train", {"suspend": True})
    evicted = {"type": "Evicted", "status": "True", "reason": f"{kind}Stopped", "message": "stopped"}
    queued(api, {"conditions": [evicted, requeued := {"type": "Requeued", "status": "False"}]})
    (finding,) = (await explain(api, "job", "default", "train")).findings
    assert finding.fix == f"set the {kind}'s spec.stopPolicy to None"
    requeued["status"] = "True"
    assert (await explain(api, "job", "default", "train")).findings[0].fix is None


async def test_a_missing_or_stopped_queue_is_the_only_cause_given(api):
    add(api, "jobs", "train", {"suspend": True})
    queued(api, {})
    assert await messages(api) == ["there is no LocalQueue team in default"]
    add(api, "localqueues", "team", {"clusterQueue": "npus"})
    cluster_queue = add(api, "clusterqueues", "npus", {"stopPolicy": "Hold"})
    assert await messages(api) == ["ClusterQueue npus has the stopPolicy Hold"]
    cluster_queue["spec"] = {}
    assert await messages(api) == ["Workload w has not been considered yet; others may be ahead of it"]


async def test_a_jobsets_job_waits_for_its_parent(api):
    add(api, "jobs", "train", {"suspend": True}, **owned_by("JobSet", "parent"))
    summary = (await explain(api, "job", "default", "train")).summary
    assert summary == "is suspended by its JobSet parent; resume that to run it"
    queued(api, {}, owner="parent")
    assert await messages(api) == ["there is no LocalQueue team in default"]


async def test_a_name_that_nobody_serves_gets_the_names_of_this_cluster(api):
    api.node("a", capacity={CHIPS: "8"}, allocatable={CHIPS: "8"})
    (finding,) = (await api.explain(container=limits(**{"ascend-1980": 8}))).findings
    assert finding.message.endswith("this cluster calls its chips huawei.com/Ascend910 (on 1 node)")
    assert "`resourceNames: {huawei.com/Ascend910: huawei.com/ascend-1980}`" in finding.fix
    api.node("b", SharingMode(), SharingMode())
    (finding,) = (await api.explain(container=limits(Ascend910B4=1))).findings
    assert finding.message.endswith("its ResourceSlices offer 2 of the model 910B4")
    assert "`resourceNames: {910B4: huawei.com/Ascend910B4}`" in finding.fix


@pytest.mark.parametrize(
    ("models", "name", "advice"),
    [
        (["310P3", "910B4"], "Ascend910", "{910B4: huawei.com/Ascend910}"),
        (["910B4", "310P3"], "Ascend310P", "{310P3: huawei.com/Ascend310P}"),
        (["910B3", "910B4"], "Ascend910B4", "{910B4: huawei.com/Ascend910B4}"),
        (
            ["910B3", "310P3", "910B4"],
            "Ascend910",
            "{910B3: huawei.com/Ascend910, 910B4: huawei.com/Ascend910}",
        ),
        (["310P3", "910B4"], "ascend-1980", "with one of 310P3, 910B4 as CHIPS"),
        (["310P3"], "Ascend910", "offers no chip of that family"),
    ],
)
async def test_a_name_is_advised_only_for_chips_of_its_family(api, models, name, advice):
    for number, model in enumerate(models):
        (device,) = api.node(f"node-{number}", SharingMode())["devices"]
        device["attributes"]["chipName"] = {"string": model}
    (finding,) = (await api.explain(container=limits(**{name: 1}))).findings
    assert advice in finding.fix


async def test_nor_is_the_device_plugins_name_for_another_family_advised(api):
    for node, name in (("a", "huawei.com/Ascend310P"), ("b", CHIPS)):
        api.node(node, capacity={name: "8"}, allocatable={name: "8"})
    (finding,) = (await api.explain(container=limits(Ascend910B4=1))).findings
    assert finding.fix.startswith(f"ask for {CHIPS}; or set the chart's `resourceNames: {{{CHIPS}: ")


async def test_hamis_memory_is_explained_as_a_share(api):
    api.node("a", capacity={CHIPS: "8"}, allocatable={CHIPS: "8"})
    (finding,) = (await api.explain(container=limits(**{"Ascend910": 1, "Ascend910-memory": "2k"}))).findings
    assert "a share of one huawei.com/Ascend910" in finding.message
    assert finding.fix.endswith("a soft share that has memCapacity: 2000Mi")
