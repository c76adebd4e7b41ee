"""A chip whose holder cannot be seen is never free, and the metrics, the API, the log and `doctor` agree."""

import json

import pytest

from dra.hardware.backend import HardwareOptions
from npu_observe.api.node import node_document
from npu_observe.attribution.snapshot import SnapshotCache
from npu_observe.demo import objects
from npu_observe.doctor import run as doctor
from npu_observe.settings import Settings
from tests.support.node_env import soft
from tests.support.node_harness import eventually
from tests.support.plugin_kubelet import Kubelet, ids
from tests.support.scrapes import Rig

PODS = "/api/v1/pods"
HAMI = "huawei.com/Ascend910B4-1"
ALL = [f"npu-{number}" for number in range(8)]


@pytest.fixture
async def node(site, monkeypatch):
    monkeypatch.setattr(doctor, "SETTLE_SECONDS", 0)
    monkeypatch.setattr("dra.node.controllers.foreign_claims.STARTUP_PATIENCE", 0.3)
    monkeypatch.delenv("OTEL_EXPORTER_OTLP_ENDPOINT", raising=False)
    core = await site()
    core.lister = Kubelet(core)
    yield core
    for listener in core.lister.listeners:
        await listener.stop()


async def settles_on(core, *causes):
    await eventually(lambda: {each.cause for each in core.node.state().unknown_holders} == set(causes))


async def figures(core):
    """Returns the number of free chips, and the chips whose allocation is unknown."""
    state = core.node.state()
    samples = (await Rig(state, core.root / "metrics").start()).page().samples
    shown = {each.labels["device"] for each in samples if each.name == "npu_device_allocated_ratio"}
    unknown = [name for name in ALL if name not in shown]
    document = node_document(SnapshotCache().between_rounds(state))
    assert [chip["name"] for chip in document["chips"] if chip["core_allocated_ratio"] is None] == unknown
    assert bool(document["unknown_holders"]) == bool(unknown) == (document["claim_count"] is None)
    assert any(each.value for each in samples if each.name == "npu_node_unknown_holders") == bool(unknown)
    return next((each.value for each in samples if each.name == "npu_node_free_devices"), None), unknown


async def diagnosis(core):
    hardware = HardwareOptions(state_dir=core.state_dir, simulate=str(core.scenario), host_root=core.root)
    checks = await doctor.examine(Settings(node=core.options, hardware=hardware))
    return "\n".join(f"{each.status}: {each.message}" for each in checks if each.check == "holders")


async def test_an_observer_whose_pod_list_fails_is_not_ready_and_calls_no_chip_free(node):
    node.run(node.tenant("theirs", *range(8)))
    node.failing_path = PODS
    await node.start(driver="none", ready=False)
    await settles_on(node, "pod-list")
    assert await figures(node) == (None, ALL)
    assert "503" in node.node.state().not_ready[0]
    assert "503" in await diagnosis(node)
    node.failing_path = None
    await settles_on(node)
    assert await figures(node) == (0, [])
    assert not node.node.state().not_ready
    assert (await diagnosis(node)).startswith("ok")


@pytest.mark.parametrize(("driver", "unknown"), [("none", ALL), ("dra", ["npu-2"])])
async def test_a_pod_list_that_goes_stale_hides_what_could_have_changed(node, driver, unknown):
    node.run(node.tenant("theirs", 2))
    await node.start(driver=driver)
    await settles_on(node)
    node.failing_path = PODS
    expired = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old"}}

    def is_stale():
        node.api.tell_watchers(json.dumps(expired).encode() + b"\n", "pods")
        return node.node.state().unknown_holders

    await eventually(is_stale)
    assert await figures(node) == (None, unknown)
    assert bool(node.node.state().not_ready) == (driver == "none")


async def test_our_driver_serves_without_a_pod_list_but_calls_no_chip_free(node):
    node.failing_path = PODS
    await node.start()
    await node.hold("ours", 0)
    assert await figures(node) == (None, ALL)


async def test_one_unreadable_claim_hides_the_free_chips_but_not_the_other_claims(node):
    for number in range(4):
        node.run(node.tenant(f"c{number}", number))
    node.failing_path = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims/c1"
    await node.start(driver="none")
    await settles_on(node, "claim")
    assert sorted(node.held()) == ["c0", "c2", "c3"]
    assert await figures(node) == (None, ALL)
    node.failing_path = None
    await settles_on(node)
    assert await figures(node) == (4, [])


@pytest.mark.parametrize("change", [{"device": "ascend910-3"}, {"pool": "another-name"}])
async def test_another_dra_driver_of_our_name_may_call_the_chips_something_else(node, change):
    claim = node.claim("theirs", [node.pod("theirs", {"main": ["theirs"]})], [node.result(3) | change])
    node.run(claim)
    await node.start(driver="none")
    await settles_on(node, "device-ids")
    assert await figures(node) == (None, ALL)
    assert next(iter(change.values())) in await diagnosis(node)
    node.end(claim)
    await settles_on(node)
    assert await figures(node) == (8, [])


@pytest.mark.parametrize("driver", ["none", "dra"])
async def test_kubelets_list_is_needed_only_while_a_pod_asks_for_the_vendors_resources(node, driver):
    await node.start(driver=driver)
    node.lister.run("gpu", "a", resource="example.com/gpu")
    await eventually(lambda: node.node.state().pods)
    assert await figures(node) == (8, [])
    node.lister.run("theirs", *ids(1))
    await settles_on(node, "pod-resources")
    assert await figures(node) == (None, ALL)
    assert "kubelet.sock is missing" in await diagnosis(node)

    node.lister.holders.clear()  # as when kubelet has just started
    await node.lister.start()
    await eventually(lambda: "lists no device" in node.node.state().unknown_holders[0].message)
    node.lister.holders["theirs"] = ids(1)
    await settles_on(node)
    assert await figures(node) == (7, [])

    await node.lister.listeners[1].stop()
    await settles_on(node, "pod-resources")
    node.api.delete("pods", "theirs", "default")
    await settles_on(node)
    assert not node.held()


async def test_an_extended_resource_that_dra_serves_needs_no_list_from_kubelet(node):
    pod = objects.running(objects.pod(node.name, "default", "p", {"main": []}))
    pod["spec"]["containers"][0]["resources"]["limits"] = {"huawei.com/Ascend910": "1"}
    mapping = {"containerName": "main", "resourceName": "huawei.com/Ascend910", "requestName": "npu"}
    pod["status"]["extendedResourceClaimStatus"] = {"resourceClaimName": "c", "requestMappings": [mapping]}
    node.claim("c", [node.api.put("pods", pod)], [node.result(0)])
    await node.start(driver="none")
    await settles_on(node)
    assert await figures(node) == (7, [])


async def test_ids_that_we_do_not_understand_are_logged_once(node, caplog):
    await node.lister.start()
    node.lister.run("theirs", "npu-core-7", resource="huawei.com/npu-core")
    await node.start(driver="none")
    await settles_on(node, "device-ids")
    assert await figures(node) == (None, ALL)
    await eventually(lambda: "npu-core-7" in caplog.text)
    assert "default/theirs holds huawei.com/npu-core" in await diagnosis(node)
    for _ in range(3):
        await node.node.driver._unknown_holders.log_changes()
    assert caplog.text.count("npu-core-7") == 1


async def test_a_hami_pod_is_named_on_the_chip_of_its_annotation(node):
    await node.lister.start()
    await node.start(driver="none")
    record = json.dumps([{"UUID": node.chip(5).device.uuid, "temp": "vir05_1c_8g"}])
    node.lister.run("theirs", f"{node.chip(0).device.uuid}-2", resource=HAMI, **{HAMI: record})
    (share,) = (await eventually(node.held))["theirs/main"].shares
    assert (share.device, share.template, share.core_ratio) == ("npu-5", "vir05_1c_8g", 0.25)
    await settles_on(node)
    assert await figures(node) == (7, [])
    assert (await diagnosis(node)).startswith("ok")


async def test_a_chip_in_use_without_a_claim_is_unknown_and_the_others_are_not(node):
    whole, shared = node.tenant("whole", 0), node.tenant("shared", 1, **soft(30, "2Gi"))
    for claim in (whole, shared):
        node.run(claim)
    stranger = {"pid": 77, "memory": 100, "podUid": "another-pod"}
    chips = {
        0: {"processes": [stranger]},
        1: {"processes": [node.process(shared, 100)]},
        2: {"processes": [{"pid": 78, "memory": 100}]},
        3: {"load": 0.9},
    }
    node.simulate(chips=chips)
    await node.start(driver="none")
    await settles_on(node, "processes")
    assert await figures(node) == (None, ["npu-2", "npu-3"])
    assert "npu-2 runs a process that no claim explains" in await diagnosis(node)
    node.simulate(chips={1: {"processes": [node.process(shared, 100), stranger]}})
    await eventually(lambda: [each.devices for each in node.node.state().unknown_holders] == [("npu-1",)])


async def test_without_an_api_server_an_observer_relies_on_kubelet_once_it_lists_a_holder(node):
    await node.lister.start()
    await node.start(driver="none", use_api=False)
    await settles_on(node, "no-api-server")
    assert await figures(node) == (None, ALL)
    node.lister.run("theirs", *ids(1))
    await settles_on(node)
    assert await figures(node) == (7, [])
