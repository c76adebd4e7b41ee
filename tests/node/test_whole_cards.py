import asyncio
import json

import pytest

from tests.support import simulation
from tests.support.node_env import soft
from tests.support.node_harness import eventually


async def test_a_container_gets_its_chips_and_the_drivers_files(start):
    core = await start()
    answer = await core.prepare(core.tenant("a", 5, 2))
    given = core.given(answer)
    assert [(d.pool_name, d.device_name, list(d.request_names)) for d in answer.devices] == [
        ("node-1", "npu-5", ["npu"]),
        ("node-1", "npu-2", ["npu"]),
    ]
    shared_nodes = {"/dev/davinci_manager", "/dev/devmm_svm", "/dev/hisi_hdc"}
    assert set(given["nodes"]) == {"/dev/davinci2", "/dev/davinci5", *shared_nodes}
    assert given["env"] == {"ASCEND_VISIBLE_DEVICES": "2,5"}
    assert {"/usr/local/bin/npu-smi", "/usr/lib/libdcmi.so", "/usr/lib64/libascend_hal.so"} <= set(
        given["mounts"]
    )
    assert "/etc/ld.so.preload" not in given["mounts"]


async def test_device_nodes_follow_the_physical_id_not_the_card_id(start):
    core = await start(scenario={"model": "310P3", "count": 2})
    assert core.chip(1).device.card_id == 5
    assert "/dev/davinci1" in core.given(await core.prepare(core.tenant("a", 1)))["nodes"]


async def test_prepare_repeats_its_answer_and_unprepare_leaves_nothing(start):
    core = await start()
    claim = core.tenant("a", 0)
    first, again = await asyncio.gather(core.prepare(claim), core.prepare(claim))
    since = core.held()["a"].prepared_at
    assert first == again == await core.prepare(claim)
    assert core.held()["a"].prepared_at == since
    assert [await core.unprepare(claim), await core.unprepare(claim)] == ["", ""]
    assert not core.held()
    assert core.traces_left() == []


async def test_a_held_card_is_refused_naming_its_holder_until_released(start):
    core = await start()
    holder = await core.hold("first", 3, namespace="team")
    late = core.tenant("late", 4, 3)
    assert "npu-3 is already held by team/first" in (await core.prepare(late)).error
    await core.hold("beside", 4)
    await core.unprepare(holder)
    assert "npu-4 is already held by default/beside" in (await core.prepare(late)).error
    await core.hold("next", 3)


async def test_of_a_burst_for_one_card_exactly_one_wins(start):
    core = await start()
    answers = await asyncio.gather(*(core.prepare(core.tenant(f"c{n}", 0)) for n in range(12)))
    assert sum(not answer.error for answer in answers) == len(core.held()) == 1


async def test_each_claim_of_a_call_gets_its_own_answer(start):
    core = await start()
    good, gone, replaced, unallocated = (core.tenant(name, n) for n, name in enumerate("abcd"))
    core.end(gone)
    core.tenant("c", 2)
    core.api.put("resourceclaims", {**unallocated, "status": {}})
    elsewhere = core.tenant("e", 4)
    elsewhere["status"]["allocation"]["devices"]["results"][0]["pool"] = "node-2"
    answers = await core.kubelet.prepare(good, gone, replaced, unallocated, elsewhere, core.tenant("f", 99))
    assert not answers[0].error
    causes = ("was not found", "was replaced", "is not allocated", "a device of node-2", "has no chip npu-99")
    for answer, cause in zip(answers[1:], causes, strict=True):
        assert cause in answer.error
    assert list(core.held()) == ["a"]


async def test_an_error_names_the_claims_trace(start):
    core = await start()
    claim = core.tenant("a", 99)
    assert f"(trace {claim['metadata']['uid'].replace('-', '')})" in (await core.prepare(claim)).error


async def test_a_placeholder_is_refused_with_the_fix(start):
    core = await start()
    claim = core.tenant("a", 0)
    claim["status"]["allocation"]["devices"]["results"][0]["device"] = "placeholder-00"
    assert (
        "is a placeholder, not a chip: use one of the driver's DeviceClasses"
        in (await core.prepare(claim)).error
    )


async def test_containers_that_name_a_request_see_only_its_chips(start):
    core = await start()
    results = [
        core.result(0, "x/big"),
        core.result(1, "y"),
        {**core.result(0, "gpu"), "driver": "other.example"},
    ]
    answer = await core.prepare(core.claim("c", [core.pod("p", {"one": ["c/x"], "two": ["c/y"]})], results))
    assert [list(device.request_names) for device in answer.devices] == [["x"], ["y"]]
    assert core.given(answer, "x")["env"]["ASCEND_VISIBLE_DEVICES"] == "0"
    assert "/dev/davinci0" not in core.given(answer, "y")["nodes"]


async def test_a_container_with_the_whole_claim_sees_every_request(start):
    core = await start()
    claim = core.claim("c", [core.pod("p", {"main": ["c"]})], [core.result(0, "x"), core.result(1, "y")])
    assert core.given(await core.prepare(claim))["env"]["ASCEND_VISIBLE_DEVICES"] == "0,1"


@pytest.mark.parametrize(("mode", "capacity"), [("full", {}), ("soft", soft(100, "32Gi"))])
async def test_admin_access_takes_no_room_and_gets_no_quota(start, mode, capacity):
    core = await start({0: mode})
    admin = core.claim(
        "admin", [core.pod("p", {"main": ["admin"]})], [{**core.result(0), "adminAccess": True}]
    )
    given = core.given(await core.prepare(admin))
    await core.hold("tenant", 0, **capacity)
    assert await core.unprepare(admin) == ""
    assert core.given(await core.prepare(admin)) == given
    assert "/dev/davinci0" in given["nodes"]
    assert "/etc/ld.so.preload" not in given["mounts"]


async def test_a_card_shared_by_pods_has_its_share_flag_on_meanwhile(start):
    core = await start()
    claim = core.claim("c", [core.pod(name, {"main": ["c"]}) for name in "pq"], [core.result(2)])
    await core.prepare(claim)
    await core.hold("alone", 3)
    assert simulation.shared(core.state_dir) == {"npu-2"}
    core.api.delete("pods", "p", "default")
    core.pod("r", {"main": ["c"]})
    await eventually(lambda: {pod.name for pod in core.held()["c"].pods} == {"q", "r"})
    await core.unprepare(claim)
    assert not simulation.shared(core.state_dir)


async def test_a_standalone_claim_allocated_anew_moves_to_its_new_chip(start):
    core = await start()
    claim = await core.hold("a", 0)
    claim["status"]["allocation"]["devices"]["results"] = [core.result(1)]
    assert "/dev/davinci1" in core.given(await core.prepare(claim))["nodes"]
    await core.hold("b", 0)


@pytest.mark.parametrize("uid", ["../../escape", "a/b", "", ".", "x" * 300])
async def test_a_uid_never_becomes_a_path(start, uid):
    core = await start()
    kept = await core.hold("kept", 1)
    before = core.traces_left()
    claim = core.tenant("a", 0)
    claim["metadata"]["uid"] = uid
    assert "is not a claim UID" in (await core.prepare(claim)).error
    assert await core.unprepare(claim) == ""
    assert core.traces_left() == before
    assert json.loads(next(core.cdi_dir.iterdir()).read_text())["devices"][0]["name"].startswith(
        kept["metadata"]["uid"]
    )


async def test_a_failing_observer_fails_no_allocation(start):
    class Broken:
        def observe(self, report):
            raise RuntimeError("broken")

    core = await start(observers=[Broken()])
    await core.hold("a", 0)
    await eventually(lambda: core.operations("prepare"))


async def test_a_prepare_reports_its_steps(start):
    core = await start()
    await core.hold("a", 0, 1)
    (operation,) = await eventually(lambda: core.operations("prepare"))
    names = sorted(step.name for step in operation.work.steps)
    assert names == ["cdi.write", "checkpoint.write", "claim.fetch", "device.allocate", "device.allocate"]
    assert operation.claim.pods[0].name == "a"
