"""From a workload's first pod to its rank table, through the API server."""

import pytest

from dra.kube.objects import npugroup
from dra.model.groups import GROUP_LABEL, JOB_INDEX_LABEL, JOBSET_JOB_LABEL, LWS_REPLICA_LABEL, PLACEMENT_GATE
from dra.policy.rank_table import rank_table
from npu_observe.controller.cached import pods as cached_pods
from npu_observe.controller.groups.capacity import Capacity
from npu_observe.tracing.ids import root_span_id
from tests.support import fake_api
from tests.support.fleet import claim_spec


def ranks(fleet, group, namespace="default"):
    return [member["pod"] for member in fleet.status(group, namespace)["members"]]


@pytest.mark.parametrize("plugin", [False, True], ids=["dra", "device-plugin"])
async def test_a_job_is_placed_in_the_tightest_domain_and_gets_its_table(fleet, spans, plugin):
    for rack, names in {"one": "a", "two": "bc", "three": "def"}.items():
        fleet.add_nodes(*names, labels={"rack": rack}, plugin=plugin)
    fleet.add_job("train", 2, topology="rack", plugin=plugin)
    await fleet.settle()
    assert fleet.nodes_of("train") == ["b", "c"]
    assert not fleet.status("train")["rankTableComplete"]

    await fleet.run("train")
    found = fleet.get("npugroups", "train")
    assert (found["status"]["phase"], found["status"]["domains"]) == ("Running", ["rack=two"])
    assert found["metadata"]["ownerReferences"][0]["uid"] == fleet.get("jobs", "train")["metadata"]["uid"]
    membership = npugroup.parse_membership(found)
    last = rank_table(membership.members, 2)["server_list"][1]["device"][7]
    assert membership.complete
    assert last == {"device_id": "7", "device_ip": "10.0.3.8", "rank_id": "15"}
    assert [reason for reason, _ in fleet.events("Job")] == ["GroupPlaced", "GroupRunning"]

    holders = fleet.api.objects["pods" if plugin else "resourceclaims"].values()
    traces = {each["metadata"]["uid"].replace("-", "") for each in holders}
    (root,) = (each for each in spans if each.parent_id is None)
    assert (root.name, root.trace_id) == ("npu.group.start", found["status"]["traceID"])
    assert {link[:2] for link in root.links} == {(each, root_span_id(each)) for each in traces}
    assert len({each.span_id for each in spans}) == len(spans)
    assert 'group="train",rank="1",pod="train-1-8",node="c",device="npu-7"} 1' in fleet.page()


async def test_nothing_is_written_while_nothing_changes_and_nothing_stays_of_a_deleted_group(fleet, spans):
    fleet.add_nodes("a", "b")
    fleet.add_job("train", 2)
    await fleet.run("train")
    fleet.add_job("waits", 2)
    await fleet.skip()
    written = len(fleet.writes())
    await fleet.skip(1000)
    await fleet.restart()
    await fleet.skip(1000)
    assert len(fleet.writes()) == written

    fleet.delete_job("waits")
    await fleet.settle()
    fleet.delete_job("train")
    await fleet.skip(20)
    caches, groups = fleet.controller.caches, fleet.controller.reconcilers[0]
    assert not fleet.api.objects["npugroups"]
    assert "group=" not in fleet.page()
    assert not any([groups._groups, groups._rechecks, groups._waiting, groups._touched])
    assert not any(
        [caches.pods_of, caches.pods_on, caches.pods_using, caches.claim, caches.owner, caches.group]
    )
    failures = {each.identity["npu.group.name"]: each.failure.type for each in spans if each.failure}
    assert failures["waits"] == "NoRoom"


async def test_no_pod_is_released_until_all_are_there_and_all_fit(fleet):
    fleet.add_nodes("a", "b")
    fleet.add_nodes("small", cpu="2")
    fleet.add_job("train", 3, requests={"cpu": "2500m"})
    fleet.remove(fleet.pods("train")[1])
    await fleet.skip()
    assert fleet.status("train")["message"] == "there is no pod for rank 1"
    fleet.make_pods("train")
    await fleet.skip()
    assert fleet.status("train")["message"] == "there is room for 2 of 3 pods; the pods lack cpu on 1 node"
    assert fleet.nodes_of("train") == [None] * 3
    fleet.add_nodes("c")
    await fleet.settle()
    assert fleet.nodes_of("train") == ["a", "b", "c"]


async def test_other_pods_and_sick_chips_and_taints_take_room(fleet):
    fleet.add_nodes(*"abcdef", chips=2)
    fleet.bind(fleet.add_pod("memory", chips=0, requests={"memory": "500Gi"}), "a")
    fleet.bind(fleet.add_pod("chip", chips=1), "b")
    fleet.change_chip("c", "npu-1", healthy=False)
    fleet.patch("nodes", "d", {"spec": {"taints": [{"key": "k", "effect": "NoSchedule"}]}}, "")
    await fleet.settle()
    fleet.add_job("train", 2, chips=2, requests={"memory": "16Gi"})
    await fleet.settle()
    assert fleet.nodes_of("train") == ["e", "f"]


async def test_a_claims_constraint_and_selector_are_kept(fleet):
    fleet.add_nodes("a", "b")
    fleet.bind(fleet.add_pod("other", chips=3), "a")
    fleet.change_chip("a", "npu-7", schedulable=False)  # four are free, in two rings
    await fleet.settle()
    ring = claim_spec(4, constraints=[{"matchAttribute": "npu.huawei.com/topoHccsRingID"}])
    fleet.add_job("ring", 1, claim=ring)
    odd = claim_spec(1)
    odd["devices"]["requests"][0]["exactly"]["selectors"] = [
        {"cel": {"expression": 'device.attributes["npu.huawei.com"].colour == "red"'}}
    ]
    fleet.add_job("odd", 1, claim=odd)
    await fleet.skip()
    assert fleet.nodes_of("ring") == ["b"]
    assert "a selector reads colour" in fleet.status("odd")["message"]


async def test_pods_share_a_shape_if_only_the_names_of_their_claims_differ(fleet):
    for name, chips in {"a": 8, "b": 8, "c": 4}.items():
        own = {"resourceClaims": [{"name": f"chips-of-{name}", "resourceClaimName": name}]}
        fleet.add_pod(name, group="train", chips=chips, spec=own)
    await fleet.settle()
    caches = fleet.controller.caches
    capacity = Capacity(caches, {})
    shapes = {pod.name: capacity.shape(pod) for pod in caches.group_pods.values()}
    assert shapes["a"] is shapes["b"] is not shapes["c"]


async def test_a_group_waits_for_its_claims_and_no_room_is_counted_meanwhile(fleet, monkeypatch):
    fleet.add_nodes("a")
    counted, rooms = [], Capacity.rooms
    monkeypatch.setattr(Capacity, "rooms", lambda *given, **more: counted.append(1) or rooms(*given, **more))
    fleet.add_job(
        "train", 1, chips=0, spec={"resourceClaims": [{"name": "npu", "resourceClaimName": "late"}]}
    )
    await fleet.skip()
    assert (fleet.status("train")["reason"], counted) == ("WaitingForClaims", [])
    about = {"name": "late", "namespace": "default"}
    fleet.api.put("resourceclaims", {"metadata": about, "spec": claim_spec(8)})
    await fleet.skip()
    assert (fleet.nodes_of("train"), bool(counted)) == (["a"], True)


SHUN = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {GROUP_LABEL: "train"}}}
PORT = {"name": "main", "resources": {"requests": {}}, "ports": [{"hostPort": 29500}]}


@pytest.mark.parametrize(
    ("spec", "nodes"),
    [
        ({}, ["a", "a"]),
        ({"containers": [PORT]}, ["a", "b"]),
        (
            {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [SHUN]}}},
            ["a", "b"],
        ),
    ],
)
async def test_pods_share_a_node_unless_a_host_port_or_anti_affinity_forbids_it(fleet, spec, nodes):
    fleet.add_nodes("a", "b")
    fleet.add_job("train", 2, chips=1, spec=spec)
    await fleet.settle()
    assert fleet.nodes_of("train") == nodes


async def test_released_pods_that_are_not_bound_yet_keep_their_room_across_a_restart(fleet):
    fleet.add_nodes("a", "b", "c")
    fleet.add_job("first", 2)
    await fleet.skip()
    await fleet.restart()
    fleet.add_job("second", 2)
    await fleet.skip()
    assert (fleet.nodes_of("first"), fleet.nodes_of("second")) == (["a", "b"], [None, None])
    fleet.delete_job("first")
    await fleet.skip()
    assert all(fleet.nodes_of("second"))


async def test_a_release_that_was_cut_short_is_finished_by_the_next_leader(fleet):
    fleet.add_nodes("a", "b")
    fleet.api.intercept = lambda r: fake_api.refusal(403, "denied") if "/pods/train-1" in r.path else None
    fleet.add_job("train", 2)
    await fleet.skip()
    assert fleet.nodes_of("train") == ["a", None]
    assert "403 denied" in dict(fleet.events())["RequestRefused"]
    await fleet.stop()
    fleet.api.intercept = lambda _: None
    fleet.clock.skip(3600)
    await fleet.start()
    assert fleet.nodes_of("train") == ["a", "b"]


async def test_a_large_group_keeps_later_ones_off_its_nodes_but_yields_to_a_higher_priority(fleet):
    fleet.add_nodes("a", "b")
    fleet.add_job("running", 1)
    await fleet.run("running")
    fleet.add_job("large", 2, namespace="secret")
    await fleet.skip()
    fleet.add_job("small", 1, chips=4)
    await fleet.skip()
    assert fleet.status("large", "secret")["reservedNodes"] == ["a", "b"]
    assert fleet.status("small")["reason"] == "Queued"
    assert "secret" not in str(fleet.status("small"))
    fleet.add_job("urgent", 1, chips=4, spec={"priority": 10})
    await fleet.skip()
    assert fleet.nodes_of("urgent") == ["b"]


async def test_a_group_does_not_reserve_nodes_against_pods_that_never_end(fleet):
    fleet.add_nodes("a", "b")
    fleet.bind(fleet.add_pod("server", chips=1, spec={"restartPolicy": "Always"}), "a")
    await fleet.settle()
    fleet.add_job("large", 2)
    await fleet.skip()
    fleet.add_job("small", 1)
    await fleet.skip()
    assert fleet.nodes_of("small") == ["b"]


@pytest.mark.parametrize(
    ("scheduler", "annotated", "placer"),
    [("batch", True, "Volcano"), ("batch", False, ""), ("default-scheduler", True, "")],
)
def test_volcano_is_recognised_under_another_name(scheduler, annotated, placer):
    annotations = {"scheduling.k8s.io/group-name": "train"} if annotated else {}
    pod = {"metadata": {"annotations": annotations}, "spec": {"schedulerName": scheduler}}
    assert cached_pods._placed_by(pod, ()) == placer


async def test_kueue_and_volcano_keep_their_pods_and_other_gates_are_waited_for(fleet):
    fleet.add_nodes("a")
    gates = {
        name: [{"name": PLACEMENT_GATE}, {"name": f"kueue.x-k8s.io/{name}"}]
        for name in ("topology", "admission")
    }
    fleet.add_job("tas", 1, spec={"schedulingGates": gates["topology"]}, topology="rack")
    fleet.add_job("volcano", 1, spec={"schedulerName": "volcano"})
    fleet.add_job("quota", 1, spec={"schedulingGates": gates["admission"]})
    await fleet.skip()
    assert fleet.pods("tas")[0]["spec"]["schedulingGates"] == gates["topology"][1:]
    assert "because Kueue places these pods" in fleet.status("tas")["warnings"][0]
    assert "schedulingGates" not in fleet.pods("volcano")[0]["spec"]
    assert [fleet.nodes_of(name) for name in ("tas", "volcano", "quota")] == [[None]] * 3
    assert fleet.status("quota")["reason"] == "WaitingForGates"
    admitted = {"spec": {"schedulingGates": gates["admission"][:1]}}
    fleet.patch("pods", fleet.pods("quota")[0]["metadata"]["name"], admitted)
    await fleet.skip()
    assert fleet.nodes_of("quota") == ["a"]


async def test_a_group_without_the_gate_gets_its_table_wherever_it_runs(fleet):
    fleet.add_nodes("a", "b")
    fleet.add_job("train", 2, gated=False)
    for pod, node in zip(fleet.pods("train"), "ba", strict=True):
        fleet.bind(pod, node)
    await fleet.skip()
    assert [member["node"] for member in fleet.status("train")["members"]] == ["b", "a"]
    assert fleet.status("train")["rankTableComplete"]


async def test_a_table_that_hccl_would_refuse_is_not_complete_and_has_an_event(fleet):
    fleet.add_nodes("a", "b", plugin=True)
    fleet.change_chip("b", "npu-0", deviceIP="10.0.1.1")
    fleet.add_job("train", 2, plugin=True)
    await fleet.run("train")
    assert not fleet.status("train")["rankTableComplete"]
    assert "npu-0 on a has too" in dict(fleet.events())["DuplicateDeviceIP"]
    assert fleet.status("train")["phase"] == "Running"  # its program may read no table
    assert 'npu_group_reason{namespace="default",group="train",reason="DuplicateDeviceIP"} 1' in fleet.page()
    fleet.change_chip("b", "npu-0", deviceIP="10.0.2.1")
    await fleet.settle()
    assert fleet.status("train")["rankTableComplete"]
    assert "npu_group_reason{" not in fleet.page()


async def test_a_rank_that_asks_for_no_chip_is_told_the_fix(fleet):
    fleet.add_nodes("a")
    fleet.add_job("train", 1, chips=0, gated=False)
    fleet.bind(fleet.pods("train")[0], "a")
    await fleet.skip()
    assert (fleet.status("train")["phase"], fleet.status("train")["reason"]) == ("Running", "InvalidWorkload")
    assert "asks for no chip" in dict(fleet.events())["InvalidWorkload"]


async def test_namespaces_share_nothing(fleet):
    fleet.add_nodes("a", "b")
    fleet.add_job("train", 1, namespace="ours")
    await fleet.run("train", "ours")
    # A pod that names the other tenant's Job as its owner, and asks to shrink it.
    theirs = ("Job", fleet.get("jobs", "train", "ours"))
    for index in "012":
        fleet.add_pod(
            f"train-{index}", {JOB_INDEX_LABEL: index}, theirs, group="train", group_size="3", min_size="1"
        )
    before = len(fleet.writes())
    await fleet.skip(100)
    assert ranks(fleet, "train", "ours") == ["train-0-3"]
    assert fleet.status("train")["size"] == 3
    assert [each.path for each in fleet.writes()[before:] if "/ours/" in each.path] == []


async def test_a_second_workload_with_the_same_label_waits_for_the_first_and_starts_afresh(fleet):
    fleet.add_nodes("a", "b")
    fleet.add_job("one", 1, group="train")
    await fleet.run("one")
    fleet.add_job("two", 1, group="train")
    await fleet.skip()
    assert (fleet.status("train")["phase"], fleet.nodes_of("two")) == ("Running", [None])
    assert (
        "Job/two has the same npu-observe.io/group label" in dict(fleet.events("Pod"))["GroupMisconfigured"]
    )
    fleet.patch("pods", "one-0-3", {"status": {"phase": "Succeeded"}})
    await fleet.run("two")
    assert [fleet.status("train")[key] for key in ("workload", "phase", "attempt")] == [
        "Job/two",
        "Running",
        1,
    ]


def template(group):
    return {"metadata": {"labels": {GROUP_LABEL: group} if group else {}}}


def add_stateful_set(fleet, name, replicas, **spec):
    spec = {"replicas": replicas, "podManagementPolicy": "Parallel", "template": template(name), **spec}
    return "StatefulSet", fleet.api.put(
        "statefulsets", {"metadata": {"name": name, "namespace": "default"}, "spec": spec}
    )


async def test_a_stateful_sets_ranks_begin_at_its_first_ordinal(fleet):
    fleet.add_nodes("a", "b")
    owner = add_stateful_set(fleet, "serve", 2, ordinals={"start": 9})
    for index in ("9", "10"):
        fleet.add_pod(f"serve-{index}", {"apps.kubernetes.io/pod-index": index}, owner, group="serve")
    await fleet.run("serve")
    assert ranks(fleet, "serve") == ["serve-9", "serve-10"]
    assert fleet.status("serve")["rankTableComplete"]
    add_stateful_set(fleet, "slow", 2, podManagementPolicy="OrderedReady")
    fleet.add_pod(
        "slow-0",
        {"apps.kubernetes.io/pod-index": "0"},
        ("StatefulSet", fleet.get("statefulsets", "slow")),
        group="slow",
    )
    await fleet.skip()
    assert "set podManagementPolicy: Parallel" in dict(fleet.events("StatefulSet"))["InvalidWorkload"]


async def test_each_replica_of_a_leader_worker_set_is_a_group(fleet):
    fleet.add_nodes(*"abcd")
    leaders, prefix = add_stateful_set(fleet, "llm", 2), "leaderworkerset.sigs.k8s.io"
    for replica in "01":
        workers = add_stateful_set(fleet, f"llm-{replica}", 1, template=template("llm"))
        for index, owner in (("0", leaders), ("1", workers)):
            labels = {f"{prefix}/name": "llm", LWS_REPLICA_LABEL: replica, f"{prefix}/worker-index": index}
            labels["apps.kubernetes.io/pod-index"] = replica if owner is leaders else index
            fleet.add_pod(
                f"llm-{replica}-{index}", labels, owner, group="llm", annotations={f"{prefix}/size": "2"}
            )
    await fleet.run("llm")
    assert [ranks(fleet, f"llm.{n}") for n in "01"] == [["llm-0-0", "llm-0-1"], ["llm-1-0", "llm-1-1"]]
    assert fleet.status("llm.1")["rankTableComplete"]
    fleet.patch("statefulsets", "llm", {"spec": {"replicas": 1}})
    fleet.remove(*fleet.pods("llm-1"))
    await fleet.settle()
    assert list(fleet.api.objects["npugroups"]) == [("default", "llm.0")]


async def test_a_jobsets_ranks_follow_its_jobs_and_wait_for_those_not_yet_made(fleet):
    fleet.add_nodes(*"abcde")
    parts = [("driver", 1, 1, None), ("leader", 1, 1, "train"), ("workers", 2, 2, "train")]
    specs = {
        name: {"completions": n, "parallelism": n, "template": template(group)} for name, _, n, group in parts
    }
    listed = [
        {"name": name, "replicas": count, "template": {"spec": specs[name]}} for name, count, *_ in parts
    ]
    metadata = {"name": "set", "namespace": "default"}
    uid = fleet.api.put("jobsets", {"metadata": metadata, "spec": {"replicatedJobs": listed}})["metadata"][
        "uid"
    ]
    parent = {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "name": "set",
        "uid": uid,
        "controller": True,
    }
    for number, name in ((1, "leader"), (3, "workers"), (2, "workers")):
        assert not any(fleet.nodes_of("set"))
        about = metadata | {"name": f"set-{number}", "ownerReferences": [parent]}
        job = fleet.api.put("jobs", {"metadata": about, "spec": specs[name]})
        for index in range(specs[name]["completions"]):
            labels = {
                "jobset.sigs.k8s.io/jobset-name": "set",
                JOBSET_JOB_LABEL: str(number),
                JOB_INDEX_LABEL: str(index),
            }
            fleet.add_pod(f"set-{number}-{index}", labels, ("Job", job), group="train")
        await fleet.run("set")
    assert ranks(fleet, "train") == ["set-1-0", "set-2-0", "set-2-1", "set-3-0", "set-3-1"]
    assert fleet.status("train")["rankTableComplete"]
    assert fleet.get("npugroups", "train")["metadata"]["ownerReferences"][0]["uid"] == uid


async def test_each_mistake_gets_one_event_that_names_the_fix_and_holds_only_its_group(fleet):
    mistakes = {
        "group_size": [("two", "write a whole number from 1"), ("3", "makes 4 pods; remove the annotation")],
        "max_restarts": [("-1", "write a whole number from 0"), ("²", "write a whole number from 0")],
        "min_size": [("0", "write a whole number from 1"), ("5", "the Job has 4 pods; use at most that")],
        "topology": [
            ("my rack", "is not a node label; write LABEL[=PODS]"),
            ("rack=r1", "to choose a value, use a nodeSelector"),
            ("rack=0", "write a number of pods"),
            ("rack=3", "3 does not divide the group's 4 pods"),
            ("rack,switch=2", "put the innermost level first"),
            ("rack=2,rack", "name each label once"),
        ],
    }
    cases = [(key, *each) for key, listed in mistakes.items() for each in listed]
    fleet.add_nodes("a", labels={"rack": "r1"})
    for number, (key, value, _) in enumerate(cases):
        fleet.add_job(f"bad{number}", 4, chips=1, **{key: value})
    fleet.add_job("good", 4, chips=1, topology=" rack = 2 , ", max_restarts=" 0 ")
    await fleet.skip()
    await fleet.restart()
    assert fleet.nodes_of("good") == ["a"] * 4
    for number, (key, _, fix) in enumerate(cases):
        about = {"kind": "Job", "name": f"bad{number}"}.items()
        (event,) = (e for e in fleet.api.objects["events"].values() if about <= e["involvedObject"].items())
        assert (event["reason"], event["type"]) == ("InvalidAnnotation", "Warning")
        assert event["message"].startswith(f"npu-observe.io/{key.replace('_', '-')}")
        assert fix in event["message"]
        assert not any(fleet.nodes_of(f"bad{number}"))


async def test_what_will_not_work_as_expected_is_a_warning(fleet):
    fleet.add_nodes("a")
    fleet.add_job("ungated", 1, gated=False, topology="rack")
    fleet.add_job("fragile", 1, job={"podFailurePolicy": {}, "backoffLimit": 0})
    fleet.add_job("slow", 3, job={"backoffLimitPerIndex": None})
    fleet.add_job("lost", 1, chips=0, topology="row")
    await fleet.skip()
    assert "add the scheduling gate" in fleet.status("ungated")["warnings"][0]
    assert "add a podFailurePolicy" in fleet.status("fragile")["warnings"][0]
    assert "set backoffLimitPerIndex" in fleet.status("slow")["warnings"][0]
    assert fleet.status("lost")["message"].startswith("no node has the label row")
