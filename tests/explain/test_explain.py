"""What the one real node cannot show: many nodes, other versions, device plugins, odd objects."""

import pytest

from dra.kube import features
from dra.kube.objects import resourceslice
from dra.model.allocations import SharingMode, TaintReason
from npu_observe.cli.main import main
from npu_observe.cluster.scheduling import extended_resources
from npu_observe.explain import render
from tests.support import manifests
from tests.support.listed_cluster import CHIPS, SOFT, Api, causes
from tests.support.manifests import share, whole

pytest.importorskip("cel_expr_python")


@pytest.fixture
def api():
    return Api()


def where(expression):
    return {"selectors": [{"cel": {"expression": expression}}]}


async def test_nodes_are_grouped_by_what_blocks_them(api):
    for number in range(5):
        api.node(f"busy-{number}", SOFT)
        api.held(
            f"tenant-{number}",
            f"busy-{number}",
            "npu-0",
            shareID="s",
            consumedCapacity={"coreCapacity": 60 + number},
        )
    api.node("cpu-0")
    api.node("cpu-1")
    api.node("whole", SharingMode())
    api.node("drained", SOFT, spec={"unschedulable": True})
    explanation = await api.explain(share(cores=50))
    text = render.as_text(explanation)
    assert text.startswith("Pod default/pod-0 is Pending: blocked on 9 of 9 nodes.\n")
    assert text.split("\n\n")[2].startswith("5 nodes: blocked (cores)\n")
    assert "2 nodes: blocked (missing-slice)\n  cpu-0, cpu-1\n" in text
    assert "needs a chip in mode soft/elastic; the node offers 1 full" in text
    assert "cordoned" in text
    assert "and 2 more nodes" in text
    assert "claim default/tenant-4 (npu-0)" in render.as_text(explanation, everything=True)


async def test_only_a_pool_s_newest_generation_counts_and_an_incomplete_one_is_not_judged(api):
    old, new = api.node("a", SharingMode()), api.node("a", SOFT)
    new["pool"] = old["pool"] | {"generation": 2}
    assert causes(await api.explain(whole())) == {"a": ["mode"]}
    new["pool"]["resourceSliceCount"] = 2
    assert (await api.explain(whole())).verdict == "cannot-tell"


async def test_admin_access_neither_holds_nor_waits(api):
    api.node("a", SharingMode())
    api.held("monitor", "a", "npu-0", adminAccess=True)
    assert (await api.explain(whole())).verdict == "fits"
    api.held("tenant", "a", "npu-0")
    assert (await api.explain(whole())).verdict == "blocked"
    assert (await api.explain(whole(adminAccess=True))).verdict == "fits"


async def test_a_toleration_opens_a_tainted_chip(api):
    api.node("a", SharingMode())["devices"][0]["taints"] = [
        {"key": "k", "value": "v", "effect": "NoSchedule"}
    ]
    assert causes(await api.explain(whole(tolerations=[{"key": "k", "value": "w"}]))) == {"a": ["taint"]}
    assert (await api.explain(whole(tolerations=[{"operator": "Exists"}]))).verdict == "fits"


async def test_a_device_taint_rule_is_named_unless_it_is_tolerated_or_cannot_be_evaluated(api):
    api.node("a", SharingMode())
    spec = {"deviceSelector": {"pool": "a"}, "taint": {"key": "k", "effect": "NoSchedule"}}
    api.objects["devicetaintrules"] = [{"metadata": {"name": "repair"}, "spec": spec}]
    blocked = await api.explain(whole())
    assert (blocked.verdict, "DeviceTaintRule repair" in blocked.nodes[0].findings[0].message) == (
        "blocked",
        True,
    )
    assert (await api.explain(whole(tolerations=[{"key": "k", "operator": "Exists"}]))).verdict == "fits"
    spec["deviceSelector"]["deviceClassName"] = "any"
    assert (await api.explain(whole())).verdict == "cannot-tell"


@pytest.mark.parametrize(
    ("hold", "advice"),
    [
        (TaintReason.UNHEALTHY, "names the fault"),
        (TaintReason.SILENT, "long been unknown"),
        (TaintReason.RESETTING, "wait for the reset"),
        (TaintReason.FOREIGN_CLAIMS, "another driver"),
    ],
)
async def test_each_of_the_drivers_taints_has_its_own_advice(api, hold, advice):
    taint = {"key": resourceslice.taint_key("npu.huawei.com"), "value": hold.value, "effect": "NoSchedule"}
    api.node("a", SharingMode())["devices"][0]["taints"] = [taint]
    (finding,) = (await api.explain(whole())).nodes[0].findings
    assert advice in finding.fix


async def test_a_claim_that_is_allocated_ties_the_pod_to_its_node(api):
    api.node("a", SharingMode())
    api.node("b", SharingMode())
    api.held("shared", "b", "npu-0")
    assert causes(await api.explain(claims=["shared"])) == {"a": ["claim"], "b": []}
    assert "ResourceClaim gone does not exist" in (await api.explain(claims=["gone"])).findings[0].message


@pytest.mark.parametrize(
    ("requests", "constraints", "doubt"),
    [
        ([whole(**where('url("http://a").getHost() == "a"'))], [], "cannot be evaluated"),
        ([whole(count=7), whole(count=7), whole(count=2)], [], "too many combinations"),
    ],
)
async def test_it_says_so_when_it_cannot_tell(api, requests, constraints, doubt):
    api.node("a", SOFT, *[SharingMode()] * 15)
    explanation = await api.explain(*requests, constraints=constraints)
    assert explanation.verdict == "cannot-tell"
    assert doubt in explanation.nodes[0].findings[0].message


@pytest.mark.parametrize(("version", "verdict"), [("v1.34.3", "cannot-tell"), ("v1.35.0", "blocked")])
async def test_distinct_attribute_is_trusted_only_where_the_scheduler_enforces_it(api, version, verdict):
    api.version = version
    api.node("a", SharingMode(), SharingMode())
    constraints = [{"distinctAttribute": "npu.huawei.com/numaNode"}]
    assert (await api.explain(whole(count=2), constraints=constraints)).verdict == verdict


@pytest.mark.parametrize(
    ("version", "verdict"), [("v1.34.3", "fits"), ("v1.35.6", "fits"), ("v1.36.2", "blocked")]
)
async def test_one_request_gets_one_chip_twice_only_before_1_36(api, version, verdict):
    api.version = version
    api.node("a", SOFT)
    assert (await api.explain(share(cores=10, count=2))).verdict == verdict


@pytest.mark.parametrize(("version", "verdict"), [("v1.34.3", "cannot-tell"), ("v1.36.2", "blocked")])
async def test_all_beside_another_request_is_refused_only_from_1_36(api, version, verdict):
    api.version = version
    api.node("a", SOFT)
    assert (await api.explain(share(cores=60), share(cores=60, allocationMode="All"))).verdict == verdict


@pytest.mark.parametrize(("version", "cause"), [("v1.37.0", "capacity"), ("v1.38.0", "cores")])
async def test_a_capacity_may_have_its_drivers_name_from_1_38(api, version, cause):
    api.version = version
    api.node("a", SOFT)
    asked = manifests.request("elastic", capacity={"npu.huawei.com/coreCapacity": 101})
    assert causes(await api.explain(asked)) == {"a": [cause]}


async def test_a_selector_error_on_one_node_puts_a_fit_on_another_in_doubt(api):
    api.node("a", SharingMode())
    del api.node("b", SharingMode())["devices"][0]["attributes"]["numaNode"]
    explanation = await api.explain(whole(**where('device.attributes["npu.huawei.com"].numaNode == 0')))
    assert (explanation.verdict, causes(explanation)) == ("cannot-tell", {"a": [], "b": ["selector-error"]})


async def test_a_class_that_selects_placeholders_is_named_but_they_are_not_listed(api):
    api.version = "v1.34.3"
    api.node("a", SOFT)
    api.objects["deviceclasses"].append({"metadata": {"name": "any.example"}, "spec": {}})
    assert causes(await api.explain(manifests.request("any.example"))) == {"a": ["placeholder"]}
    assert "placeholder" not in render.as_text(await api.explain(whole()))


async def test_a_feature_gate_is_named_from_the_slice_the_driver_or_the_missing_api(api):
    del api.node("stripped", SOFT)["devices"][0]["allowMultipleAllocations"]
    api.node("withheld", SharingMode())
    event = {"type": "Warning", "reason": "FeatureGateOff", "message": "DRAConsumableCapacity is off"}
    api.objects["events"].append({**event, "involvedObject": {"name": "withheld"}})
    api.held("first", "stripped", "npu-0")
    expected = {"stripped": ["in-use", "feature-gate"], "withheld": ["mode", "feature-gate"]}
    assert causes(await api.explain(share())) == expected
    del api.objects["deviceclasses"]
    assert (await api.explain(share())).findings[0].cause == "feature-gate"


async def test_extended_resources_are_counted_on_device_plugin_nodes_and_mapped_on_dra_nodes(api):
    api.node("plugin", capacity={CHIPS: "8"}, allocatable={CHIPS: "7"})
    api.node("dra", SharingMode())
    api.pod("big", container={"resources": {"limits": {CHIPS: "6"}}}, nodeName="plugin")
    two = {"resources": {"limits": {CHIPS: "2"}}}
    explanation = await api.explain(container=two)
    assert causes(explanation) == {"dra": ["resource"], "plugin": ["in-use"]}
    (finding,) = explanation.nodes[1].findings
    assert (finding.message, finding.holders) == (
        "needs 2; the node has 8, 1 unhealthy, 1 free",
        ("pod default/big (6)",),
    )
    api.objects["deviceclasses"][0]["spec"]["extendedResourceName"] = CHIPS
    assert causes(await api.explain(container=two))["dra"] == ["count"]
    assert (await api.explain()).verdict == "no-npus"


def test_init_containers_count_beside_earlier_sidecars_only():
    def container(count, **more):
        return {"resources": {"limits": {CHIPS: count}}, **more}

    spec = {
        "initContainers": [container(4), container(1, restartPolicy="Always")],
        "containers": [container(2)],
    }
    assert extended_resources.requested(spec) == {CHIPS: 4}
    spec["initContainers"].reverse()
    assert extended_resources.requested(spec) == {CHIPS: 5}


async def test_a_container_that_cannot_start_shows_its_error_as_plain_text(api):
    ended = {"reason": "StartError", "message": "\x1b[2Jlibboundscheck.so: no such file or directory"}
    status = {"phase": "Running", "containerStatuses": [{"name": "main", "state": {"terminated": ended}}]}
    explanation = await api.explain(nodeName="a", status=status)
    text = render.as_text(explanation)
    assert explanation.verdict == "cannot-start"
    assert "\\x1b[2Jlibboundscheck.so" in text
    assert "fix: install vCANN-RT" in text


async def test_a_chips_latest_event_is_found_by_its_annotation_and_not_by_its_words(api):
    api.node("a", SharingMode())
    reports = [("DeviceUnhealthy", "npu-1"), ("DeviceUnhealthy", "npu-2"), ("DeviceRecovered", "npu-1")]
    for second, (reason, device) in enumerate(reports):
        event = {
            "type": "Warning",
            "reason": reason,
            "message": f"chip {device}",
            "involvedObject": {"name": "a"},
        }
        event["metadata"] = {"annotations": {"npu-observe.io/device": device}}
        api.objects["events"].append({**event, "lastTimestamp": f"2026-01-01T00:00:0{second}Z"})
    findings = (await api.explain(whole(count=3))).nodes[0].findings
    assert [each.message for each in findings if each.cause == "withheld"] == [
        "the driver reported at 2026-01-01T00:00:01Z: chip npu-2"
    ]


async def test_every_chip_that_is_not_offered_keeps_its_latest_reason(api):
    api.node("a", SharingMode())
    reports = [
        ("npu-1", "npu-1: lost"),
        (None, "npu-3, npu-4: an old driver"),
        ("npu-1", "npu-1: silent"),
        ("npu-2", "npu-2: silent"),
        (None, "npu-3, npu-4: no library"),
        (None, "npu-5: its prepares fail"),
    ]
    for second, (device, words) in enumerate(reports):
        event = {"type": "Warning", "reason": "DeviceNotOffered", "message": f"not offering {words}"}
        event["metadata"] = {"annotations": {"npu-observe.io/device": device} if device else {}}
        event["lastTimestamp"] = f"2026-01-01T00:00:0{second}Z"
        api.objects["events"].append({**event, "involvedObject": {"name": "a"}})
    findings = (await api.explain(whole(count=3))).nodes[0].findings
    said = [each.message.partition("not offering ")[2] for each in findings if each.cause == "withheld"]
    assert sorted(said) == [words for _, words in reports[2:]]


async def test_a_huge_quantity_is_refused_in_the_users_own_words(api):
    api.node("a", SOFT)
    (finding,) = (await api.explain(share(memory="1e102"))).nodes[0].findings
    assert finding.message == "memCapacity 1e102 is more than one device gives (it has 32Gi)"


@pytest.mark.parametrize(
    ("asked", "constraints"),
    [(whole(allocationMode="Some"), []), (whole(selectors=[{"rego": {}}]), []), (whole(), [{"nearTo": "x"}])],
)
async def test_what_a_newer_release_added_to_a_claim_is_not_guessed_at(api, asked, constraints):
    api.node("a", SharingMode())
    explanation = await api.explain(asked, constraints=constraints)
    assert explanation.verdict == "cannot-tell"
    assert "this version does not know" in render.as_text(explanation)


async def test_a_slice_that_cannot_be_read_costs_only_its_node(api):
    api.node("a", SOFT)
    api.node("b", SOFT)["devices"][0]["capacity"]["coreCapacity"] = {"values": ["1", "2"]}
    explanation = await api.explain(share())
    assert [node.verdict for node in explanation.nodes] == ["fits", "cannot-tell"]


def test_an_unusable_kubeconfig_gets_one_line(tmp_path, capsys):
    (tmp_path / "config").write_text("[")
    assert main(["explain", "pod", "a", "--kubeconfig", str(tmp_path / "config")]) == 2
    assert capsys.readouterr().err.count("\n") == 1


async def test_an_emulated_version_counts_as_it_does_for_the_driver():
    class Emulating:
        async def get(self, path):
            return {"gitVersion": "v1.35.2", "minor": "35", "emulationMinor": "34"}

    assert await features.minor_version(Emulating()) == 34
