"""`explain` against the real scheduler."""

import json
import re

from npu_observe.explain import render
from tests.support import kueue
from tests.support.cluster import NODE
from tests.support.explaining import explained
from tests.support.manifests import claim, pod, request, share, vnpu, whole
from tests.support.real_node import until

ATTRIBUTES = 'device.attributes["npu.huawei.com"]'
CLAIM_NOT_SEEN = "ResourceClaim not created yet|could not find ResourceClaim|resourceclaim.* not found"
MEMORY = 'device.capacity["npu.huawei.com"].memCapacity'


def where(expression):
    return {"selectors": [{"cel": {"expression": expression}}]}


def case(*requests, same=None, **spec):
    def manifests(name):
        template, made = pod(name, *requests, **spec)
        if same:
            template["spec"]["spec"]["devices"]["constraints"] = [{"matchAttribute": same}]
        return [template, made]

    return manifests


def causes(explanation):
    findings = explanation.findings + [each for node in explanation.nodes for each in node.findings]
    return {str(finding.cause) for finding in findings}


def is_scheduled(cluster, name):
    def decision():
        conditions = cluster.get("Pod", name)["status"].get("conditions", [])
        found = next((each for each in conditions if each["type"] == "PodScheduled"), {})
        return not re.search(CLAIM_NOT_SEEN, found.get("message", "")) and found.get("status")

    return until(decision, f"the scheduler to judge {name}", period=0.05) == "True"


def create(cluster, manifests):
    for each in manifests:
        if each["kind"] == "Pod":
            each["spec"]["hostNetwork"] = True
        cluster.api("POST", cluster.url(each["kind"]), each)


def has_claim(cluster, name):
    return until(
        lambda: cluster.get("Pod", name)["status"].get("resourceClaimStatuses"), "its claim", period=0.05
    )


def compare(cluster, table):
    """For each case: a pod that no scheduler serves is explained, then the same pod is really scheduled."""
    explanations = {}
    cluster.apply([manifests(name)[0] for name, (manifests, _) in table.items()])
    for name, (manifests, _) in table.items():
        idle = manifests(name)[1]
        idle["metadata"]["name"] += "-idle"
        idle["spec"]["schedulerName"] = "nobody"
        create(cluster, [idle])
    for name, (manifests, expected) in table.items():
        has_claim(cluster, f"{name}-idle")
        explanation = explanations[name] = explained(cluster, f"{name}-idle")
        text = render.as_text(explanation)
        assert (explanation.verdict, causes(explanation)) == ("blocked" if expected else "fits", expected), (
            text
        )
        create(cluster, manifests(name)[1:])
        if not expected:
            until(
                lambda name=name: cluster.get("Pod", name)["spec"].get("nodeName"),
                f"{name} to be scheduled",
                20,
            )
        else:
            has_claim(cluster, name)
            assert not is_scheduled(cluster, name), text
    placed = {each["metadata"]["name"] for each in cluster.list("Pod") if each["spec"].get("nodeName")}
    assert placed & table.keys() == {name for name, (_, expected) in table.items() if not expected}
    return explanations


def test_its_verdict_agrees_with_the_scheduler_s(cluster):
    scenario = cluster.scratch("scenario.yaml")
    scenario.write_text("chips: {7: {health: critical}}")
    modes = {0: "soft/elastic", 1: "soft/best-effort", 2: "hard"}
    cluster.serve("--simulate", scenario, "--share-count", "2", modes=modes)
    until(lambda: cluster.published()["npu-7"].get("taints"), "the sick chip's taint")
    numa = "resource.kubernetes.io/numaNode"
    # In order: what fits stays, and takes room from later cases. Chip 3 is on NUMA node 0, 4 to 6 on node 1.
    table = {
        "no-class": (case(request("nonesuch")), {"class"}),
        "no-mode": (case(share(device_class="fixed")), {"mode", "withheld"}),
        "no-such-chip": (case(whole(chip=11)), {"selector"}),
        "text-for-number": (case(whole(**where(f'{ATTRIBUTES}.physicalID == "3"'))), {"selector"}),
        "misspelt-attribute": (case(whole(**where(f"{ATTRIBUTES}.numa == 0"))), {"selector-error"}),
        "misspelt-capacity": (case(request("elastic", capacity={"memcapacity": "1Gi"})), {"capacity"}),
        "beyond-a-chip": (case(share(memory="33Gi")), {"memory"}),
        "beyond-templates": (case(vnpu(cores=11)), {"template"}),
        "sick-chip": (case(whole(chip=7)), {"taint", "withheld"}),
        "six-chips": (case(whole(count=6)), {"count", "taint", "withheld"}),
        "every-chip": (case(whole(allocationMode="All")), {"taint", "withheld"}),
        "four-on-one-socket": (case(whole(count=4), same=numa), {"topology", "taint", "withheld"}),
        "other-node": (case(whole(), nodeSelector={"zone": "b"}), {"node"}),
        "two-large-shares": (case(share(cores=60), share(cores=60)), {"combination"}),
        "share": (case(share(60, "20Gi", **where(f'{MEMORY}.compareTo(quantity("30Gi")) > 0'))), set()),
        "cores-gone": (case(share(cores=41)), {"cores"}),
        "memory-gone": (case(share(cores=40, memory="13Gi")), {"memory"}),
        "memory-by-default": (case(request("elastic", capacity={"coreCapacity": 1})), {"memory"}),
        "last-slot": (case(share(cores=1, memory="1Gi")), set()),
        "slots-gone": (case(share(cores=1, memory="1Gi")), {"share-slots"}),
        "no-template": (case(vnpu(cores=5, cpus=4)), set()),
        "vnpu": (case(vnpu(cores=10, cpus=3)), set()),
        "ai-cpus-gone": (case(vnpu(cores=5)), {"cores"}),
        "second-choice": (case([share(cores=90), whole(count=3)], same=numa), set()),
        "chips-gone": (case(whole(count=2)), {"in-use", "taint", "withheld"}),
        "unknown-domain": (case(whole(**where('!has(device.attributes["other.example"].x)'))), set()),
    }
    explanations = compare(cluster, table)
    (node,) = explanations["cores-gone"].nodes
    assert node.findings[0].holders == ("pod default/share (npu-0)",)
    assert node.largest_fit == {"npu/r0": "coreCapacity 40, memCapacity 12Gi on npu-0"}
    assert explanations["four-on-one-socket"].nodes[0].largest_fit == {
        "npu/r0": f"3 whole devices with one {numa}"
    }

    until(lambda: explained(cluster, "no-template").verdict == "cannot-start", "the prepare error")
    printed = cluster.cli("explain", "pod", "no-template").stdout
    assert "no hard vNPU template matches aiCore=5 aiCPU=4" in printed
    cluster.wait_running("share")
    assert json.loads(cluster.cli("explain", "pod", "share", "--json").stdout)["verdict"] == "running"
    missing = cluster.cli("explain", "pod", "nonesuch", check=False)
    assert (missing.returncode, missing.stdout, missing.stderr.count("\n")) == (1, "", 1)


def test_it_knows_a_missing_slice_and_the_1_34_scheduler_s_flaw(cluster):
    compare(cluster, {"no-driver": (case(whole(chip=9)), {"missing-slice"})})
    cluster.serve("--simulate", "910B4:8", "--placeholders", "off", modes={0: "soft", 1: "soft", 2: "hard"})
    compare(
        cluster,
        {
            "other-mode": (case(vnpu()), {"scheduler-bug"}),
            "first-chip": (case(share(cores=60)), set()),
            "second-chip": (case(share(cores=60)), {"scheduler-bug"}),
            "whole-chip": (case(whole()), {"scheduler-bug"}),
        },
    )


def test_a_user_without_cluster_wide_rights_is_told_what_cannot_be_seen(cluster):
    def role(*resources):
        rules = [{"apiGroups": ["", "resource.k8s.io"], "resources": resources, "verbs": ["get", "list"]}]
        return {"rules": rules}

    def grant(kind, *resources):
        common = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "tenant"}}
        subjects = [{"kind": "ServiceAccount", "name": "tenant", "namespace": "default"}]
        reference = {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": "tenant"}
        binding = {**common, "kind": f"{kind}Binding", "subjects": subjects, "roleRef": reference}
        cluster.apply([{**common, "kind": kind, **role(*resources)}, binding])

    cluster.serve("--simulate", "910B4:8")
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "tenant"}}
    cluster.apply([account, claim("one", whole()), *pod("a", claims=["one"], schedulerName="nobody")])
    grant("Role", "pods", "resourceclaims")
    config = json.loads(cluster.kubectl("config", "view", "--raw", "-o", "json"))
    config["users"][0]["user"] = {"token": cluster.kubectl("create", "token", "tenant").strip()}
    kubeconfig = cluster.scratch("kubeconfig")
    kubeconfig.write_text(json.dumps(config))

    refused = cluster.cli("explain", "pod", "a", "--kubeconfig", kubeconfig, check=False)
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert 'cannot list resource "deviceclasses"' in refused.stderr
    grant("ClusterRole", "deviceclasses", "resourceslices")
    partial = cluster.cli("explain", "pod", "a", "--kubeconfig", kubeconfig, check=False)
    assert partial.returncode == 3, partial.stderr
    assert NODE in partial.stdout
    assert (
        "You may not list all namespaces' claims, or list DeviceTaintRules, or list nodes" in partial.stdout
    )


def test_a_job_in_kueue_s_objects_is_told_its_quota_and_who_holds_it(cluster):
    """Kueue's controller is not there: the test writes what it would."""
    resource, api = "huawei.com/Ascend910", "kueue.x-k8s.io/v1beta2"
    kueue.define(cluster)
    limits = {"resources": {"limits": {resource: 2}}}
    template = {"spec": pod("job", container=limits, restartPolicy="Never")[0]["spec"]}
    metadata = {"name": "train", "labels": {"kueue.x-k8s.io/queue-name": "team"}}
    spec = {"suspend": True, "template": template}
    cluster.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})
    owner = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "name": "train",
        "uid": cluster.get("Job", "train")["metadata"]["uid"],
    }
    waiting = {
        "type": "QuotaReserved",
        "status": "False",
        "message": "insufficient unused quota, 1 more needed",
    }
    assignment = {"flavors": {resource: "a2"}, "resourceUsage": {resource: "3"}}
    flavors = [{"name": "a2", "resources": [{"name": resource, "nominalQuota": 4}]}]
    objects = [
        ("ClusterQueue", {"name": "npus"}, {"resourceGroups": [{"flavors": flavors}]}, {}),
        ("LocalQueue", {"name": "team"}, {"clusterQueue": "npus"}, {}),
        (
            "Workload",
            {"name": "first"},
            {},
            {"admission": {"clusterQueue": "npus", "podSetAssignments": [assignment]}},
        ),
        (
            "Workload",
            {"name": "job-train", "ownerReferences": [owner]},
            {"queueName": "team", "podSets": [{"count": 1, "template": template}]},
            {"conditions": [waiting]},
        ),
    ]
    fields = ("kind", "metadata", "spec", "status")
    cluster.apply([{"apiVersion": api, **dict(zip(fields, each, strict=True))} for each in objects])

    explanation = explained(cluster, "train", "job")
    assert (explanation.verdict, causes(explanation)) == ("queued", {"quota"})
    theirs, ours = explanation.findings
    assert "1 more needed" in theirs.message
    assert (
        "needs 2; ClusterQueue npus has a quota of 4 in flavor a2, with 3 reserved and 1 unused"
        in ours.message
    )
    assert ours.holders == ("workload default/first (3)",)

    cluster.patch("Job", "train", {"spec": {"suspend": False}})
    admitted = until(lambda: explained(cluster, "train", "job").pod, "the Job's pod")
    assert not is_scheduled(cluster, admitted.name)
    assert admitted.verdict == "blocked"
