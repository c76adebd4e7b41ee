import asyncio
import shutil

import grpc
import pytest

from dra.kubelet import sockets
from dra.kubelet.protos import device_plugin_pb2 as pb
from dra.model.options import DriverMode
from dra.node.controllers import pod_resources
from dra.node.kube import node_allocatable, own_npunode
from dra.util.errors import UserError
from tests.support import simulation
from tests.support.node_harness import eventually
from tests.support.plugin_kubelet import WHOLE, Kubelet, ids


@pytest.fixture
async def plugin(site):
    started = []

    async def plugin(driver="device-plugin", options=None, **scenario):
        core = await site(**scenario)
        started.append(kubelet := Kubelet(core))
        await kubelet.start()
        return await core.start(driver=DriverMode(driver), **options or {}), kubelet

    yield plugin
    for listener in (each for kubelet in started for each in kubelet.listeners):
        await listener.stop()


async def test_an_allocation_is_injected_bound_to_its_pod_and_released_after_it(plugin):
    core, kubelet = await plugin(chips={"7": {"health": "critical"}})
    assert await kubelet.listed() == dict.fromkeys(ids(*range(7)), "Healthy") | {"Ascend910-7": "Unhealthy"}
    pod = kubelet.run("train")
    given = core.container(*await kubelet.allocate(*ids(3, 1)))
    assert given["env"]["ASCEND_VISIBLE_DEVICES"] == "1,3"
    assert {"/dev/davinci1", "/dev/davinci3"} <= set(given["nodes"])
    kubelet.holders["train"] = ids(1, 3)
    (bind,) = await eventually(lambda: core.operations("bind"))
    assert (str(bind.ref), bind.claim.pods[0].uid) == ("default/train/main", pod["metadata"]["uid"])
    assert bind.claim.trace_id == core.operations("allocate")[0].claim.trace_id
    core.api.delete("pods", "train", "default")
    kubelet.holders.clear()
    await eventually(lambda: not core.held())
    assert (core.traces_left(), core.published()) == ([], {})


async def test_without_an_api_server_a_brief_absence_releases_nothing(plugin, monkeypatch):
    core, kubelet = await plugin(options={"use_api": False})
    await kubelet.allocate(*ids(0))
    kubelet.holders["a"] = ids(0)
    await eventually(lambda: "a/main" in core.held())
    kubelet.holders = {"witness": ids(5)}
    await eventually(lambda: "witness/main" in core.held())
    assert "a/main" in core.held()
    monkeypatch.setattr(pod_resources, "ABSENCE_SECONDS", 0)
    await eventually(lambda: "a/main" not in core.held())
    assert core.requests == []


async def test_it_registers_again_after_a_kubelet_restart(plugin):
    _, kubelet = await plugin(model="310P3")
    await kubelet.start()
    await eventually(lambda: len(kubelet.registered) == 2)
    assert list(await kubelet.listed("huawei.com/Ascend310P")) == [f"Ascend310P-{n}" for n in range(4)]


async def test_ready_made_vnpus_replace_their_chip_and_are_never_destroyed(plugin):
    core, kubelet = await plugin(
        count=2, chips={"1": {"vnpus": [{"template": "vir10_3c_16g_nm", "id": 116}]}}
    )
    resource = "huawei.com/Ascend910-10c.3cpu.16g.ndvpp"
    assert list(await kubelet.listed()) == ids(0)
    (vnpu,) = await kubelet.listed(resource)
    assert vnpu == "Ascend910-10c.3cpu.16g.ndvpp-116-1"
    for _ in range(2):  # the second allocation releases the first
        given = core.container(*await kubelet.allocate(vnpu, resource=resource))
    assert given["env"] == {"ASCEND_VISIBLE_DEVICES": "116", "ASCEND_RUNTIME_OPTIONS": "VIRTUAL"}
    assert [claim.shares[0].core_ratio for claim in core.node.state().claims] == [0.5]
    assert not simulation.destroyed_foreign_vnpus(core.state_dir)


async def test_an_unknown_id_is_an_invalid_argument(plugin):
    core, kubelet = await plugin()
    with pytest.raises(
        grpc.aio.AioRpcError, match=r"has no huawei\.com/Ascend910 with id Ascend910-9"
    ) as error:
        await kubelet.allocate(*ids(0, 9))
    assert error.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert core.traces_left() == []


async def test_each_container_start_finds_its_cdi_file_after_an_init_container_or_a_reboot(plugin):
    core, kubelet = await plugin()
    init, main = await kubelet.allocate(*ids(0, 1)), await kubelet.allocate(*ids(0))
    for names, devices, visible in ((init, ids(0, 1), "0,1"), (main, ids(0), "0"), (main, ids(0), "0")):
        await kubelet.call("PreStartContainer", pb.DeviceIds(ids=devices))
        assert core.container(*names)["env"]["ASCEND_VISIBLE_DEVICES"] == visible
        shutil.rmtree(core.cdi_dir)


@pytest.mark.parametrize(
    ("model", "available", "required", "size", "expected"),
    [
        ("910B4", range(16), [], 8, range(8)),
        (
            "910B4",
            [0, 1, 2, 3, 4, 5, 9, 12],
            [],
            2,
            [9, 12],
        ),  # the small ring's rest keeps the large one whole
        ("910B4", [0, 1, 8, 9, 10], [9], 2, [8, 9]),
        ("910B4", [0, 8, 9, 10], [], 4, [0, 8, 9, 10]),
        ("910C", [1, 2, 3, 4], [], 2, [2, 3]),
        ("910C", [0, 1, 3], [], 1, [3]),
    ],
)
async def test_the_preferred_chips_are_the_closest(plugin, model, available, required, size, expected):
    _, kubelet = await plugin(model=model, count=16)
    choice = pb.Choice(available=ids(*available), required=ids(*required), size=size)
    response = await kubelet.call("GetPreferredAllocation", pb.PreferenceRequest(containers=[choice]))
    assert sorted(response.containers[0].ids) == sorted(ids(*expected))


async def test_beside_the_vendors_plugin_holders_follow_kubelet_and_volcano(plugin):
    core, kubelet = await plugin("none")
    kubelet.run("plain", *ids(0, 1))
    kubelet.run("volcano", *ids(2), **{"huawei.com/AscendReal": "Ascend910-6"})
    kubelet.run("shared", *(f"Ascend910-4-{n}" for n in range(30)))
    await eventually(lambda: len(core.held()) == 3)
    held = {name: [(s.device, s.core_ratio) for s in claim.shares] for name, claim in core.held().items()}
    assert held == {
        "plain/main": [("npu-0", 1), ("npu-1", 1)],
        "volcano/main": [("npu-6", 1)],
        "shared/main": [("npu-4", 0.3)],
    }
    del kubelet.holders["plain"]
    await eventually(lambda: len(core.held()) == 2)
    assert not kubelet.registered


async def test_a_chip_is_never_offered_through_both_apis(plugin):
    core, kubelet = await plugin("dra")
    claim = await core.hold("old", 0)
    await core.stop()
    with pytest.raises(UserError, match=r"DRA claims remain \(default/old\); run --driver dra"):
        await core.start(driver="device-plugin")
    await core.stop()
    await core.start()
    await core.unprepare(claim)
    await core.stop()
    await core.start(driver="device-plugin")
    await eventually(lambda: not core.published())
    kubelet.run("new", *ids(1))
    await kubelet.allocate(*ids(1))
    await eventually(lambda: "new/main" in core.held())
    await core.stop()
    await core.start()
    await eventually(lambda: (core.taint(0), core.taint(1)) == (None, "foreign-claims"))


async def test_every_chip_is_withheld_while_a_vendors_plugin_that_came_later_answers(plugin):
    core, kubelet = await plugin("dra")
    rival = sockets.SocketServer(kubelet.directory / "Ascend910.sock", [])
    await rival.listen()
    await eventually(lambda: all(map(core.taint, range(8))))
    assert "Ascend910.sock" in await core.refusal("a", 0)
    assert "Ascend910.sock" in core.node.state().not_ready[0]
    await rival.stop()
    await eventually(lambda: not any(map(core.taint, range(8))))


@pytest.mark.parametrize("driver", ["dra", "device-plugin"])
async def test_chips_that_the_vendors_plugin_handed_out_are_held_until_their_pod_ends(plugin, driver):
    core, kubelet = await plugin("none")
    await core.stop()
    kubelet.run("theirs", *ids(2))
    await core.start(driver=driver)
    assert (await eventually(core.held))["theirs/main"].foreign
    assert core.chip(2).schedulable is (driver == "device-plugin")  # there, kubelet knows of it
    kubelet.holders.clear()
    await eventually(lambda: not core.held() and core.chip(2).schedulable)


@pytest.mark.parametrize("kubelet_writes", [True, False])
async def test_evictions_and_cordons_wait_until_the_scheduler_sees_fewer_chips(
    plugin, monkeypatch, kubelet_writes
):
    def allocatable(count):
        core.api.put("nodes", {"metadata": {"name": core.name}, "status": {"allocatable": {WHOLE: count}}})

    def applied():
        conditions = core.npu_node().get("status", {}).get("conditions", ())
        return next((each["status"] for each in conditions if each["type"] == "CordonsApplied"), None)

    monkeypatch.setattr(node_allocatable, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(node_allocatable, "LONGEST_SECONDS", 3600)
    monkeypatch.setattr(own_npunode, "WRITE_PAUSE_SECONDS", 0.02)
    core, kubelet = await plugin(count=3, options={"evict_from_failed": True})
    allocatable("3")
    kubelet.run("train")
    await kubelet.allocate(*ids(0))
    kubelet.holders["train"] = ids(0)
    await eventually(lambda: core.operations("bind") and applied())
    core.simulate(chips={"0": {"health": "critical"}})
    core.ask(cordons={"npu-1": {"by": "sre"}})
    await eventually(lambda: core.chip(0).failed and applied() == "False")
    await core.sampled(3)
    assert (core.operations("evict"), applied()) == ([], "False")
    if kubelet_writes:
        allocatable("1")
    else:
        core.clock.skip(3601)
    await eventually(lambda: core.operations("evict") and applied() == "True")


async def test_a_model_or_a_usual_name_is_served_under_another(plugin):
    names = ((WHOLE, "huawei.com/ascend-1980"), ("910B4", "huawei.com/Ascend910B4"))
    core, kubelet = await plugin(options={"resource_names": names})
    assert [each.resource_name for each in kubelet.registered] == ["huawei.com/Ascend910B4"]
    given = core.container(*await kubelet.allocate(*ids(2), resource="huawei.com/Ascend910B4"))
    assert given["env"]["ASCEND_VISIBLE_DEVICES"] == "2"
    assert core.node.state().devices[0].resource_name == "huawei.com/Ascend910B4"


async def test_a_chip_that_is_held_under_its_old_name_is_not_handed_out_under_the_new(plugin):
    core, kubelet = await plugin(count=2)
    await kubelet.allocate(*ids(0))
    kubelet.run("old", *ids(0))
    await eventually(lambda: "old/main" in core.held())
    await core.stop()
    new = "huawei.com/ascend-1980"
    await core.start(driver="device-plugin", resource_names=((WHOLE, new),))
    assert await kubelet.listed(new) == {"Ascend910-0": "Unhealthy", "Ascend910-1": "Healthy"}
    with pytest.raises(grpc.aio.AioRpcError, match="still held under another resource name"):
        await kubelet.allocate(*ids(0), resource=new)
    core.api.delete("pods", "old", "default")
    kubelet.holders.clear()
    await eventually(lambda: not core.held())
    async with asyncio.timeout(20):
        while "Unhealthy" in (await kubelet.listed(new)).values():
            await core.sampled(1)


def annotations(core, name):
    return core.api.objects["pods"]["default", name]["metadata"]["annotations"]


async def test_a_pod_is_annotated_and_one_that_reads_it_is_started_twice(plugin):
    core, kubelet = await plugin(options={"annotate_pods": True})
    for name, held in (("plain", ids(3, 1)), ("reader", ids(5))):
        await kubelet.allocate(*held)
        pod = kubelet.run(name, *held)
    field = {"fieldRef": {"fieldPath": "metadata.annotations['huawei.com/AscendReal']"}}
    pod["spec"]["containers"][0]["env"] = [{"name": "CHIPS", "valueFrom": field}]
    core.api.put("pods", pod | {"status": {"phase": "Pending"}})
    await eventually(lambda: annotations(core, "plain") and annotations(core, "reader"))
    both = "Ascend910-1,Ascend910-3"
    assert annotations(core, "plain") == {"huawei.com/AscendReal": both, "huawei.com/kltDev": both}
    await kubelet.call("PreStartContainer", pb.DeviceIds(ids=ids(3, 1)))
    with pytest.raises(grpc.aio.AioRpcError, match="expected once"):
        await kubelet.call("PreStartContainer", pb.DeviceIds(ids=ids(5)))
    await kubelet.call("PreStartContainer", pb.DeviceIds(ids=ids(5)))
