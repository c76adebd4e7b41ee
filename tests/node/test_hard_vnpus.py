import asyncio

import pytest

from tests.support import simulation
from tests.support.node_env import hard
from tests.support.node_harness import eventually

TEMPLATES = {  # name, AI cores, AI CPUs, and the first template with these two, then with the cores alone
    "910B4": [
        ("vir05_1c_8g", 5, 1, "vir05_1c_8g", "vir05_1c_8g"),
        ("vir10_3c_16g", 10, 3, "vir10_3c_16g", "vir10_3c_16g"),
        ("vir10_4c_16g_m", 10, 4, "vir10_4c_16g_m", "vir10_3c_16g"),
        ("vir10_3c_16g_nm", 10, 3, "vir10_3c_16g", "vir10_3c_16g"),
    ],
    "910B3": [("vir05_1c_16g", 5, 1, *["vir05_1c_16g"] * 2), ("vir10_3c_32g", 10, 3, *["vir10_3c_32g"] * 2)],
    "910C": [("vir06_1c_16g", 6, 1, *["vir06_1c_16g"] * 2), ("vir12_3c_32g", 12, 3, *["vir12_3c_32g"] * 2)],
    "310P3": [
        ("vir01", 1, 1, "vir01", "vir01"),
        ("vir02", 2, 2, "vir02", "vir02"),
        ("vir02_1c", 2, 1, "vir02_1c", "vir02"),
        ("vir04", 4, 4, "vir04", "vir04"),
        ("vir04_3c", 4, 3, "vir04_3c", "vir04"),
        ("vir04_3c_ndvpp", 4, 3, "vir04_3c", "vir04"),
        ("vir04_4c_dvpp", 4, 4, "vir04", "vir04"),
    ],
}


def asking(core, name, cores, cpus, parameters=None):
    """As the scheduler allocates it: an omitted or zero aiCPU consumes the published default."""
    default = core.published()["npu-0"]["capacity"]["aiCPU"]["requestPolicy"]["default"]
    claim = core.tenant(name, 0, device_class="hard", **hard(cores, cpus or default))
    requests = {"aiCore": str(cores), **({} if cpus is None else {"aiCPU": str(cpus)})}
    claim["spec"]["devices"]["requests"][0]["exactly"]["capacity"] = {"requests": requests}
    if parameters:
        opaque = {"driver": "npu.huawei.com", "parameters": parameters}
        claim["status"]["allocation"]["devices"]["config"] = [{"source": "FromClaim", "opaque": opaque}]
    return claim


def made(core):
    return list(simulation.vnpus(core.state_dir).get("npu-0", {}).values())


@pytest.mark.parametrize("model", TEMPLATES)
async def test_every_template_by_both_sizes_by_cores_alone_and_by_name(start, model):
    core = await start({0: "hard"}, {"model": model, "count": 2})
    assert [t.name for t in core.chip(0).device.partitioning.templates] == [
        row[0] for row in TEMPLATES[model]
    ]
    for name, cores, cpus, by_both, by_cores in TEMPLATES[model]:
        ways = [
            (cpus, None, by_both),
            (None, None, by_cores),
            (0, None, by_cores),
            (cpus, {"template": name}, name),
        ]
        for asked_cpus, parameters, expected in ways:
            claim = asking(core, "a", cores, asked_cpus, parameters)
            assert not (await core.prepare(claim)).error
            assert made(core) == [expected]
            assert await core.unprepare(claim) == ""
    assert core.traces_left() == []


async def test_a_container_gets_the_vnpu_and_not_the_chip(start):
    core = await start({2: "hard"})
    claim = core.tenant("a", 2, 2, **hard())
    given = core.given(await core.prepare(claim))
    assert {"/dev/davinci132", "/dev/davinci133"} <= set(given["nodes"])
    assert "/dev/davinci2" not in given["nodes"]
    assert given["env"] == {"ASCEND_VISIBLE_DEVICES": "132,133", "ASCEND_RUNTIME_OPTIONS": "VIRTUAL"}
    assert core.given(await core.prepare(claim)) == given
    assert len(simulation.vnpus(core.state_dir)["npu-2"]) == 2


async def test_a_size_without_a_template_lists_those_that_exist(start):
    core = await start({0: "hard"})
    error = (await core.prepare(asking(core, "a", 10, 1))).error
    assert "no hard vNPU template matches aiCore=10 aiCPU=1" in error
    assert all(row[0] in error for row in TEMPLATES["910B4"])
    error = (await core.prepare(asking(core, "b", 5, None, {"template": "vir10_3c_16g"}))).error
    assert "no hard vNPU template matches aiCore=5 template=vir10_3c_16g" in error
    assert "did you mean template?" in (await core.prepare(asking(core, "c", 5, 1, {"tempalte": "x"}))).error


async def test_by_cores_alone_the_first_template_that_still_fits_is_taken(start):
    core = await start({0: "hard"}, {"model": "310P3"})
    for name in "ab":
        assert not (await core.prepare(asking(core, name, 4, None))).error
    assert made(core) == ["vir04", "vir04_3c"]


async def test_a_burst_fills_the_chip_and_no_more(start):
    core = await start({0: "hard"})
    answers = await asyncio.gather(*(core.prepare(core.tenant(f"c{n}", 0, **hard())) for n in range(6)))
    assert sum(not answer.error for answer in answers) == len(made(core)) == 4
    assert all("has no room for vir05_1c_8g" in answer.error for answer in answers if answer.error)


async def test_vnpus_that_are_not_ours_take_room_and_are_left_alone(start):
    theirs = [{"template": "vir10_3c_16g", "id": 100}, {"template": "vir05_1c_8g", "id": 101}]
    chips = {"0": {"vnpus": theirs}, "1": {"vnpus": [{"template": "vir05_1c_8g", "id": 116}]}}
    core = await start({0: "hard"}, {"chips": chips})
    assert "vNPUs that are not ours: 100, 101" in await core.refusal("big", 0, **hard(10, 3))
    assert {name: each["value"] for name, each in core.published()["npu-0"]["capacity"].items()} == {
        "aiCore": "5",
        "aiCPU": "3",
    }
    await core.unprepare(await core.hold("small", 0, **hard()))
    assert not simulation.destroyed_foreign_vnpus(core.state_dir)
    assert core.traces_left() == []
    assert core.mode(1) is None
    assert "vNPUs that are not ours (116)" in core.chip(1).withheld_reason


async def test_a_vnpu_whose_id_was_lost_with_its_worker_is_found_and_removed(start):
    calls = {"create_vnpu": {"outcome": "crash", "afterEffect": True}}
    core = await start({0: "hard"}, {"chips": {"0": {"calls": calls, "vnpus": ["vir05_1c_8g"]}}})
    await core.refusal("a", 0, **hard())
    await eventually(lambda: core.traces_left() == [])
    assert not simulation.destroyed_foreign_vnpus(core.state_dir)


async def test_a_chip_that_will_not_let_go_does_not_keep_the_pod(start):
    core = await start({0: "hard"})
    claim = await core.hold("a", 0, **hard())
    core.simulate(chips={"0": {"calls": {"destroy_vnpu": "error"}}})
    assert await core.unprepare(claim) == ""
    assert (core.held(), made(core)) == ({}, ["vir05_1c_8g"])
    assert len(core.notices("ReleaseDeferred")) == 1
    await core.stop()
    core.simulate(chips={})
    await core.start()
    await eventually(lambda: core.traces_left() == [])


async def test_the_runtime_can_be_left_to_create_it(start):
    core = await start({1: "hard"}, vnpu_creator="runtime")
    given = core.given(await core.prepare(core.tenant("a", 1, **hard(10, 3))))
    assert (given["env"]["ASCEND_VISIBLE_DEVICES"], given["env"]["ASCEND_VNPU_SPECS"]) == (
        "1",
        "vir10_3c_16g",
    )
    assert "/dev/davinci1" not in given["nodes"]
    assert not simulation.vnpus(core.state_dir)
    assert "a container with nothing else" in await core.refusal("b", 1, 1, **hard())
    await core.hold("c", 1, **hard(10, 3))
    assert "has no room" in await core.refusal("d", 1, **hard())


async def test_the_templates_file_beats_the_chip(site):
    core = await site({0: "hard"})
    templates = core.root / "capabilities.yaml"
    templates.write_text(
        "chips:\n- {chipName: 910B4, totalAiCore: 20, totalAiCpu: 6, totalMemoryMi: 32768, templates: "
        "[{name: vir10_3c_16g_nm, aiCore: 10, aiCpu: 3, memoryMi: 16384}]}"
    )
    await core.start(templates=templates)
    assert core.published()["npu-0"]["capacity"]["aiCore"]["requestPolicy"]["validValues"] == ["10"]
    await core.hold("a", 0, **hard(10, 3))
    assert made(core) == ["vir10_3c_16g_nm"]


@pytest.mark.parametrize(
    ("scenario", "cause"), [({"dieMode": "dual"}, "die"), ({"driverVersion": "25.2.0"}, "26.0")]
)
async def test_a_910c_that_pods_could_not_use_is_not_offered(start, scenario, cause):
    core = await start({0: "hard"}, {"model": "910C", "count": 2, **scenario})
    assert core.published() == {}
    assert cause in core.notices("DeviceNotOffered")[0]
    assert cause in await core.refusal("a", 1)


async def test_a_chip_filled_by_unreleased_vnpus_is_not_advertised_as_empty(start):
    core = await start({0: "hard"})
    claims = [await core.hold(name, 0, **hard(10, 3)) for name in "ab"]
    core.simulate(chips={"0": {"calls": {"destroy_vnpu": "error"}}})
    await core.kubelet.unprepare(*claims)
    await eventually(lambda: core.mode(0) is None)
    core.simulate(chips={})
    await eventually(
        lambda: core.mode(0) and core.published()["npu-0"]["capacity"]["aiCore"]["value"] == "20"
    )


async def test_our_own_vnpus_coming_and_going_never_change_the_slice(start):
    core = await start({0: "hard"}, interval=0.01)
    core.requests.clear()
    for _ in range(25):
        await core.unprepare(await core.hold("a", 0, **hard(10, 3)))
    assert not [
        request for request in core.requests if "resourceslices" in request[1] and request[0] != "GET"
    ]


async def test_a_refused_creation_does_not_take_a_vnpu_that_someone_made_meanwhile(start):
    calls = {"create_vnpu": {"outcome": "error", "delay": "1s"}}
    core = await start({0: "hard"}, {"chips": {"0": {"calls": calls}}})
    refusal = asyncio.create_task(core.refusal("a", 0, **hard()))
    await eventually(
        lambda: any(b"pending" in path.read_bytes() for path in core.state_dir.glob("checkpoint/*.json"))
    )
    core.simulate(chips={"0": {"calls": calls, "vnpus": ["vir05_1c_8g"]}})
    await refusal
    assert (simulation.destroyed_foreign_vnpus(core.state_dir), core.traces_left()) == (set(), [])


async def test_a_vnpu_that_vanishes_is_made_again_and_its_id_is_never_given_twice(start):
    core = await start({0: "hard"})
    first = core.tenant("a", 0, **hard())
    answer = await core.prepare(first)
    simulation.reboot(core.state_dir)
    assert "/dev/davinci100" in core.given(await core.prepare(core.tenant("b", 0, **hard())))["nodes"]
    assert len(list(core.cdi_dir.iterdir())) == 1
    core.run(first)
    await eventually(lambda: len(list(core.cdi_dir.glob("*.json"))) == 2)
    assert "/dev/davinci101" in core.given(answer)["nodes"]
