"""What Kueue, JobSet and LeaderWorkerSet do to a group's pods, and settings in the wrong place."""

import pytest

from dra.model.groups import GROUP_LABEL, JOB_INDEX_LABEL, JOBSET_JOB_LABEL, LWS_REPLICA_LABEL, PLACEMENT_GATE

LWS = "leaderworkerset.sigs.k8s.io"
EXCLUSIVE = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}


def gates(*names):
    return {"schedulingGates": [{"name": name} for name in names]}


def add_jobset(fleet, parts, made, spec=None, **pod):
    """Each part is a name, its group and the parts that it depends on. The first `made` get their Jobs."""
    listed = [
        {
            "name": name,
            "dependsOn": [{"name": each, "status": "Ready"} for each in awaited],
            "template": {
                "spec": {"template": {"metadata": {"labels": {GROUP_LABEL: group} if group else {}}}}
            },
        }
        for name, group, *awaited in parts
    ]
    metadata = {"name": "set", "namespace": "default"}
    found = fleet.api.put(
        "jobsets", {"metadata": metadata, "spec": {"replicatedJobs": listed, **(spec or {})}}
    )
    parent = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "name": "set", "controller": True}
    metadata = metadata | {"ownerReferences": [parent | {"uid": found["metadata"]["uid"]}]}
    for number, (name, group, *_) in enumerate(parts[:made]):
        about = metadata | {"name": f"set-{name}"}
        job = fleet.api.put("jobs", {"metadata": about, "spec": listed[number]["template"]["spec"]})
        labels = {
            "jobset.sigs.k8s.io/jobset-name": "set",
            JOBSET_JOB_LABEL: str(number),
            JOB_INDEX_LABEL: "0",
        }
        if group:
            fleet.add_pod(f"set-{name}-0", labels, ("Job", job), group=group, **pod)


@pytest.mark.parametrize(("kept", "node"), [([], "a"), (["kueue.x-k8s.io/topology"], None)])
async def test_kueues_topology_gate_counts_only_once_the_pod_is_admitted(fleet, kept, node):
    fleet.add_nodes("a")
    both = gates(PLACEMENT_GATE, "kueue.x-k8s.io/admission", "kueue.x-k8s.io/topology")
    fleet.add_job("serve", 1, spec=both)
    await fleet.skip()
    (pod,) = fleet.pods("serve")
    assert pod["spec"]["schedulingGates"] == both["schedulingGates"]
    fleet.patch("pods", pod["metadata"]["name"], {"spec": gates(PLACEMENT_GATE, *kept)})
    await fleet.skip()
    assert [each["name"] for each in fleet.pods("serve")[0]["spec"].get("schedulingGates", ())] == kept
    assert fleet.nodes_of("serve") == [node]


@pytest.mark.parametrize(
    ("parts", "spec", "pod", "fix"),
    [
        ([("a", "train"), ("b", "train", "a")], {}, {}, "remove dependsOn"),
        ([("a", "train"), ("x", None, "a"), ("b", "train", "x")], {}, {}, "remove dependsOn"),
        (
            [("a", "train"), ("b", "train")],
            {"startupPolicy": {"startupPolicyOrder": "InOrder"}},
            {},
            "InOrder",
        ),
        ([("a", "train"), ("b", "train")], {}, {"annotations": EXCLUSIVE}, "use npu-observe.io/topology"),
    ],
)
async def test_a_jobset_that_waits_for_a_gated_pod_is_told_the_fix(fleet, parts, spec, pod, fix):
    add_jobset(fleet, parts, 1, spec, **pod)
    await fleet.skip()
    assert fix in dict(fleet.events("JobSet"))["InvalidWorkload"]


async def test_a_jobsets_members_may_wait_for_a_job_outside_the_group(fleet):
    fleet.add_nodes("a", "b")
    by_selector = EXCLUSIVE | {"alpha.jobset.sigs.k8s.io/node-selector": "true"}
    add_jobset(fleet, [("x", None), ("a", "train", "x"), ("b", "train", "x")], 3, annotations=by_selector)
    await fleet.run("set")
    assert fleet.status("train")["phase"] == "Running"


@pytest.mark.parametrize(
    ("state", "phase"), [("Completed", "Succeeded"), ("Failed", "Failed"), ("", "Pending")]
)
async def test_a_group_ends_with_a_jobset_that_deletes_its_running_jobs(fleet, state, phase):
    fleet.add_nodes("a")
    add_jobset(fleet, [("driver", None), ("workers", "train")], 2)
    await fleet.run("set")
    fleet.patch("jobsets", "set", {"status": {"terminalState": state}})
    fleet.delete_job("set-workers")
    await fleet.skip()
    assert fleet.status("train")["phase"] == phase
    await fleet.restart()
    await fleet.skip(60)
    assert fleet.status("train")["phase"] == phase
    assert ("npu_group_waiting_seconds{" in fleet.page()) == (phase == "Pending")


@pytest.mark.parametrize(("policy", "warnings"), [({}, 1), ({"maxRestarts": 3}, 0)])
async def test_a_jobset_that_evictions_would_fail_is_warned(fleet, policy, warnings):
    add_jobset(fleet, [("a", "train")], 1, {"failurePolicy": policy}, max_restarts="7")
    await fleet.skip()
    assert sum("add a podFailurePolicy" in message for _, message in fleet.events("JobSet")) == warnings


async def test_a_jobset_has_not_given_up_while_a_failing_jobs_pods_still_save(fleet):
    fleet.add_nodes("a", "b")
    add_jobset(fleet, [("a", "train"), ("b", "train")], 2)
    await fleet.run("set")
    for kind, phase in (("FailureTarget", "Running"), ("Failed", "Failed")):
        conditions = [{"type": kind, "status": "True", "lastTransitionTime": fleet.stamp()}]
        fleet.patch("jobs", "set-a", {"status": {"conditions": conditions}})
        await fleet.skip(200)
        assert fleet.status("train")["phase"] == phase


@pytest.mark.parametrize(
    ("annotations", "fix"),
    [
        ({}, "startupPolicy: LeaderCreated"),
        ({f"{LWS}/exclusive-topology": "rack"}, "use npu-observe.io/topology"),
    ],
)
async def test_a_gated_leader_without_workers_names_the_fix(fleet, annotations, fix):
    leaders = fleet.api.put("statefulsets", {"metadata": {"name": "llm", "namespace": "default"}, "spec": {}})
    labels = {f"{LWS}/name": "llm", LWS_REPLICA_LABEL: "0", f"{LWS}/worker-index": "0"}
    annotations = annotations | {f"{LWS}/size": "2"}
    fleet.add_pod("llm-0", labels, ("StatefulSet", leaders), group="llm", annotations=annotations)
    await fleet.skip()
    assert fix in fleet.status("llm.0")["message"]


async def test_a_setting_that_would_do_nothing_gets_an_event(fleet):
    fleet.add_nodes("a")
    fleet.add_job("typo", 1, chips=1, topolgy="rack")
    fleet.add_job("gate", 1, chips=1, spec=gates("npu-observe.io/placment"))
    fleet.add_job("label", 1, chips=1)
    fleet.add_job("outside", 1, chips=1)
    fleet.add_job("both", 1, chips=1, max_restarts="0")
    setting = {"npu-observe.io/max-restarts": "0"}
    fleet.patch("pods", fleet.pods("label")[0]["metadata"]["name"], {"metadata": {"labels": setting}})
    for job in ("outside", "both"):
        fleet.patch("jobs", job, {"metadata": {"annotations": setting}})
    await fleet.skip()
    assert sorted(message for reason, message in fleet.events("Job") if reason == "GroupMisconfigured") == [
        "nothing removes the scheduling gate npu-observe.io/placment; write npu-observe.io/placement",
        "npu-observe.io/max-restarts has no effect as a label; make it an annotation",
        "npu-observe.io/max-restarts has no effect on Job/outside itself; move it to the pod template",
        "the annotation npu-observe.io/topolgy is unknown; did you mean npu-observe.io/topology?",
    ]
    assert fleet.status("gate")["reason"] == "WaitingForGates"


@pytest.mark.parametrize(("resource", "kind"), [("jobs", "Job"), ("statefulsets", "StatefulSet")])
async def test_a_workload_with_the_gate_and_no_label_is_told_once_by_each_leader(fleet, resource, kind):
    metadata = {"name": "train", "namespace": "default", "labels": {GROUP_LABEL: "train"}}
    fleet.api.put(resource, {"metadata": metadata, "spec": {"template": {"spec": gates(PLACEMENT_GATE)}}})
    await fleet.settle()
    fleet.patch(resource, "train", {"status": {"active": 1}})
    await fleet.skip()
    ((_, message),) = fleet.events(kind)
    assert message.endswith("give the pod template the label npu-observe.io/group")
    await fleet.restart()
    assert len(fleet.events(kind)) == 2
    fleet.api.delete(resource, "train", "default")
    await fleet.settle()
    assert not fleet.controller.reconcilers[0]._unlabelled


async def test_a_label_that_no_node_has_is_named_even_in_a_full_cluster(fleet):
    fleet.add_nodes("a")
    fleet.add_job("train", 2, topology="rakc")
    await fleet.skip()
    assert fleet.status("train")["message"].startswith("no node has the label rakc")
