"""`--driver containers` against a stand-in for Docker. Sockets are sought only under the test's own root."""

import asyncio
import json

import pytest

from dra.hardware.workers.client import HardwareClient
from dra.model.holders import NamedDevices
from dra.model.options import DriverMode
from dra.node import recovery_journal
from dra.node.controllers import stopped_containers
from dra.runtimes import base
from dra.vendors.ascend.visible_devices import named_devices
from tests.support import simulation
from tests.support.container_node import CURABLE, INCURABLE
from tests.support.fake_containerd import FakeContainerd
from tests.support.fake_docker import FakeDocker
from tests.support.node_harness import eventually
from tests.support.snapshots import digest

RECOVER = {"recover_containers": True}


@pytest.fixture
async def core(site):
    """Each two chips are one reset group."""
    core = await site(model="300I-Duo", count=4)
    core.docker = await FakeDocker(core.root / "run/docker.sock").start()
    yield core
    await core.stop()
    await core.docker.stop()


async def serve(core, **options):
    usual = {"kubeconfig": None, "use_api": False, "host_root": core.root, "interval": 0.05}
    await core.start(driver=DriverMode.CONTAINERS, **usual | options)


def holders(core):
    return {name: [share.device for share in claim.shares] for name, claim in core.held().items()}


async def told(core, reason):
    return (await eventually(lambda: core.notices(reason)))[0]


@pytest.mark.parametrize(
    ("value", "more", "expected"),
    [
        ("0,2-4", {}, NamedDevices(physical_ids=(0, 2, 3, 4))),
        ("Ascend910-1, Ascend910-3", {}, NamedDevices(physical_ids=(1, 3))),
        ("1", {"ASCEND_VNPU_SPECS": "vir02"}, NamedDevices(physical_ids=(1,), template="vir02")),
        ("100", {"ASCEND_RUNTIME_OPTIONS": "VIRTUAL"}, NamedDevices(vnpu_ids=(100,))),
        *((bad, {}, NamedDevices()) for bad in ("", "all", "0,x", "-1", "0-99999999", "\u0663")),
    ],
)
def test_the_variable_is_read_as_the_vendors_runtime_reads_it(value, more, expected):
    assert named_devices({"ASCEND_VISIBLE_DEVICES": value, **more}) == expected


async def test_the_spec_gives_what_a_pod_gets_and_comes_back_when_deleted(core):
    await core.start()
    for_pod = core.given(await core.prepare(claim := core.tenant("pod", 2, 3)))
    await core.unprepare(claim)
    await core.stop()
    await serve(core)
    given = core.container("npu.huawei.com/npu=2-3")
    assert given["nodes"] == for_pod["nodes"]
    assert given["env"].items() <= for_pod["env"].items()
    assert given["env"]["ASCEND_VISIBLE_DEVICES"] == "2,3"
    assert core.container("npu.huawei.com/npu=all")["env"]["ASCEND_VISIBLE_DEVICES"] == "0,1,2,3"
    (spec,) = core.cdi_dir.iterdir()
    spec.unlink()
    core.clock.skip(3600)
    await eventually(spec.exists)


async def test_chips_are_attributed_in_each_way_and_pods_are_left_alone(core):
    core.docker.run("cdi", 0)
    core.docker.run("node", nodes=["/dev/davinci1", "/dev/davinci_manager"], env=["ASCEND_VISIBLE_DEVICES=3"])
    core.docker.run("variable", env=["ASCEND_VISIBLE_DEVICES=3", "ASCEND_VISIBLE_DEVICES=1,2,9"])
    core.docker.run("pod", 3, labels={"io.kubernetes.pod.name": "a"})
    core.docker.run("none")
    await serve(core)
    assert holders(core) == {"cdi": ["npu-0"], "node": ["npu-1"], "variable": ["npu-1", "npu-2"]}
    assert [(each.cause, each.devices) for each in core.node.state().unknown_holders] == [
        ("kubernetes", ("npu-3",))
    ]
    core.docker.end("cdi")
    await eventually(lambda: "cdi" not in holders(core))


async def test_a_runtime_that_starts_later_is_found(core):
    await core.docker.stop()
    core.docker.socket.unlink(missing_ok=True)
    await serve(core, ready=False)
    await eventually(lambda: "there is no socket of Docker or containerd" in str(core.node.state().not_ready))
    core.docker.run("late", 0)
    await core.docker.start()
    await eventually(lambda: holders(core) == {"late": ["npu-0"]} and not core.node.state().not_ready)


async def test_the_command_that_the_event_names_releases_a_flapping_chip(core):
    core.configure({}, health={"flapping": {"faults": 1}})
    core.simulate(chips={"0": CURABLE, "1": CURABLE})
    await serve(core)
    await eventually(lambda: len(core.notices("DeviceFlapping")) == 2)
    core.simulate(chips={})
    await eventually(lambda: [core.chip(n).health_cause for n in (0, 1)] == ["flapping"] * 2)
    (core.state_dir / "release-npu-1").mkdir()  # it cannot be removed
    assert f"`touch {core.state_dir}/release-npu-0`" in min(core.notices("DeviceFlapping"))
    (request := core.state_dir / "release-npu-0").touch()
    await eventually(lambda: core.chip(0).healthy)
    await core.sampled(10)
    assert (request.exists(), len(core.notices("DeviceUncordoned")), core.chip(1).flapping) == (
        False,
        1,
        True,
    )


async def test_nothing_is_stopped_by_default(core):
    core.docker.run("chat", 0)
    core.simulate(chips={"0": CURABLE})
    await serve(core)
    await eventually(lambda: core.chip(0).healthy is False)
    await core.sampled(10)
    assert (core.docker.calls, simulation.resets(core.state_dir)) == ([], {})


@pytest.mark.parametrize(
    ("fault", "second", "cause"),
    [
        (INCURABLE, {}, "no reset cures its fault"),
        ({"faultCodes": ["8118043C"]}, {}, "no reset cures its fault"),  # of level `cordon`
        (CURABLE, {"labels": {"npu-observe.io/recover": "False"}}, "it has the label"),
        (CURABLE, {"AutoRemove": True}, "--rm"),
        (CURABLE, {"labels": {"com.docker.swarm.task.id": "a"}}, "a task of Swarm"),
        (CURABLE, {"labels": {"io.kubernetes.pod.name": "a"}}, "a container of Kubernetes"),
        (CURABLE | {"processes": [{"pid": 1, "memory": 1, "containerId": "f" * 64}]}, {}, "process"),
    ],
)
async def test_no_container_is_stopped_unless_all_can_be_and_a_reset_can_follow(core, fault, second, cause):
    core.docker.run("first", 0)
    core.docker.run("second", 0, **second)
    core.simulate(chips={"0": fault})
    await serve(core, **RECOVER)
    assert cause in await told(core, "ContainerRecoveryBlocked")
    await core.sampled(5)
    assert (core.docker.calls, len(core.notices("ContainerRecoveryBlocked"))) == ([], 1)


@pytest.mark.parametrize(("code", "waits"), [("8C084E00", False), ("80CB8009", True)])
async def test_a_curable_fault_of_level_cordon_is_recovered_too(core, code, waits):
    core.docker.run("chat", 0)
    core.simulate(chips={"0": CURABLE | {"faultCodes": [code]}})
    await serve(core, **RECOVER)
    if waits:
        await core.sampled(10)
        assert core.docker.calls == []
        core.clock.skip(60)
    await told(core, "ContainerStarted")
    assert core.docker.calls == ["stop chat", "start chat"]
    assert simulation.resets(core.state_dir) == {"npu-0": 1, "npu-1": 1}


async def test_an_incurable_chip_does_not_hold_up_its_neighbours_recovery(core):
    core.docker.run("chat", 1)
    core.simulate(chips={"0": INCURABLE, "1": CURABLE})
    await serve(core, **RECOVER)
    await told(core, "ContainerStarted")


@pytest.mark.parametrize("mode", ["NetworkMode", "PidMode", "IpcMode"])
async def test_a_container_is_not_stopped_under_a_sidecar_that_has_no_chip(core, mode):
    core.docker.run("chat", 0)
    core.docker.run("sidecar", **{mode: f"container:{digest('chat')}"})
    core.simulate(chips={"0": CURABLE})
    await serve(core, **RECOVER)
    assert "in its namespaces: docker/sidecar" in await told(core, "ContainerRecoveryBlocked")
    assert core.docker.calls == []


async def test_nor_is_a_task_of_containerd(core, monkeypatch):
    containerd = FakeContainerd(monkeypatch)
    containerd.run("chat", "0")
    containerd.run("sidecar", namespaces=[{"path": f"/proc/{containerd.tasks['chat'].pid}/ns/net"}])
    core.simulate(chips={"0": CURABLE})
    await serve(core, containerd_socket=core.root / "containerd.sock", **RECOVER)
    assert "in its namespaces: default/sidecar" in await told(core, "ContainerRecoveryBlocked")
    assert containerd.calls == []


async def test_a_container_waits_for_the_one_whose_network_it_joins(core):
    core.docker.run("joined", 1, NetworkMode=f"container:{digest('owner')}")
    core.docker.run("owner", 0)  # as after a restart, it began last
    core.simulate(chips={"0": CURABLE | {"resetCures": False}})
    await serve(core, recover_reset_group=True, **RECOVER)
    assert "docker/owner, docker/joined" in await told(core, "ContainerRecoveryFailed")
    core.simulate(chips={})
    await eventually(lambda: len(core.notices("ContainerStarted")) == 2)
    assert core.docker.calls[2:] == ["start owner", "start joined"]


async def test_a_container_with_failed_chips_in_two_groups_starts_once_both_work(core):
    core.docker.run("wide", "all")
    core.simulate(chips={"0": CURABLE, "2": CURABLE | {"resetCures": False}})
    await serve(core, **RECOVER)
    assert "until the chips work: docker/wide" in await told(core, "ContainerRecoveryFailed")
    await core.sampled(30)
    assert core.docker.calls == ["stop wide"]
    core.simulate(chips={})
    await told(core, "ContainerStarted")
    assert core.docker.calls == ["stop wide", "start wide"]


async def test_it_does_not_wait_for_a_recovery_that_is_blocked(core):
    core.docker.run("wide", "0-2")
    core.docker.run("neighbour", 3)
    core.simulate(chips={"0": CURABLE, "2": CURABLE})
    await serve(core, **RECOVER)
    await told(core, "ContainerStarted")
    assert core.docker.calls == ["stop wide", "start wide"]


async def test_nothing_is_stopped_until_the_journal_is_on_disk(core, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    core.docker.run("chat", 0)
    core.simulate(chips={"0": CURABLE})
    with monkeypatch.context() as patch:
        patch.setattr(recovery_journal, "write_atomically", full)
        await serve(core, **RECOVER)
        assert "No space left" in await told(core, "ContainerRecoveryBlocked")
        assert core.docker.calls == []
    await told(core, "ContainerStarted")
    assert core.docker.calls == ["stop chat", "start chat"]


async def test_a_persons_stop_that_is_still_under_way_after_a_crash_is_respected(core):
    core.docker.run("ours", 0)
    core.docker.run("theirs", 0)
    core.docker.may_end.clear()
    core.simulate(chips={"0": CURABLE})
    await serve(core, **RECOVER)
    await eventually(lambda: len(core.docker.calls) == 2)
    await core.stop()
    core.docker.signal("theirs")
    await serve(core, **RECOVER)
    await eventually(lambda: core.docker.calls.count("stop ours") == 2)
    await core.sampled(3)
    core.docker.may_end.set()
    (recovery,) = await eventually(lambda: core.operations("recover"))
    assert recovery.work.error is None
    assert [each for each in core.docker.calls if each.startswith("start")] == ["start ours"]
    assert "theirs is not started again: someone else has stopped it" in await told(
        core, "ContainerLeftAlone"
    )


async def test_a_stop_that_a_busy_engine_carries_out_late_is_still_ours(core, monkeypatch):
    def a_person_comes_first(name):
        if name == "theirs":
            core.docker.signal(name)
            core.docker.end(name)

    monkeypatch.setattr(base, "LATE_SECONDS", -3600)  # every signal is late
    core.docker.before_stop = a_person_comes_first
    core.docker.run("ours", 0)
    core.docker.run("theirs", 0)
    core.simulate(chips={"0": CURABLE})
    await serve(core, **RECOVER)
    await eventually(lambda: core.operations("recover"))
    assert [each for each in core.docker.calls if each.startswith("start")] == ["start ours"]


async def test_a_task_that_is_slow_to_die_of_our_kill_is_started_again(core, monkeypatch):
    containerd = FakeContainerd(monkeypatch, seconds_to_die=20)
    containerd.run("chat", "0")
    core.simulate(chips={"0": CURABLE})
    await serve(core, containerd_socket=core.root / "containerd.sock", **RECOVER)
    await eventually(lambda: core.operations("recover"))
    assert containerd.calls == ["Kill chat", "Kill chat", "Delete chat", "Create chat", "Start chat"]


@pytest.mark.parametrize("after", ["ContainerStopped", "DeviceReset"])
async def test_late_samples_neither_fail_a_recovery_nor_reset_a_cured_chip_again(core, monkeypatch, after):
    read, may_read = HardwareClient.read, asyncio.Event()

    async def slow_read(client, device):
        if core.notices(after):
            await may_read.wait()
        return await read(client, device)

    monkeypatch.setattr(HardwareClient, "read", slow_read)
    core.docker.run("chat", 0)
    process = {"pid": 1, "memory": 1, "containerId": digest("chat")}
    core.simulate(chips={"0": CURABLE | {"processes": [process]}})
    await serve(core, **RECOVER)
    await told(core, "ContainerStopped")
    core.simulate(chips={"0": CURABLE})
    await told(core, after)
    await asyncio.sleep(1.5)  # as long as 30 samples should take
    may_read.set()
    (recovery,) = await eventually(lambda: core.operations("recover"))
    assert recovery.work.error is None
    assert simulation.resets(core.state_dir) == {"npu-0": 1, "npu-1": 1}
    assert core.docker.calls == ["stop chat", "start chat"]


@pytest.mark.parametrize(("refusals", "reason"), [(2, "ContainerStarted"), (3, "ContainerStartFailed")])
async def test_a_refused_start_is_tried_again_a_few_times(core, monkeypatch, refusals, reason):
    monkeypatch.setattr(stopped_containers, "START_PAUSES", (0.01, 0.01))
    core.docker.refused_starts = refusals
    core.docker.run("chat", 0)
    core.simulate(chips={"0": CURABLE})
    await serve(core, **RECOVER)
    (recovery,) = await eventually(lambda: core.operations("recover"))
    assert core.notices(reason)
    assert bool(recovery.work.error) == (reason == "ContainerStartFailed")
    assert core.docker.calls == ["stop chat", *["start chat"] * 3]
    assert bool(core.node.state().stopped_containers) == (reason == "ContainerStartFailed")


@pytest.mark.parametrize(("deed", "outcome"), [("begin", "someone else has started"), ("remove", "removed")])
async def test_a_container_that_would_not_start_is_listed_until_a_person_acts(
    core, monkeypatch, deed, outcome
):
    monkeypatch.setattr(stopped_containers, "START_PAUSES", (0.01,))
    core.docker.refused_starts = 99
    core.docker.run("chat", 0)
    core.simulate(chips={"0": CURABLE})
    await serve(core, **RECOVER)
    assert "until the chips work" not in await told(core, "ContainerRecoveryFailed")
    await core.sampled(5)
    await core.stop()
    await serve(core, **RECOVER)
    core.docker.begin("chat")  # a start that fails at once
    core.docker.end("chat")
    await core.sampled(10)
    (stopped,) = core.node.state().stopped_containers
    assert "port is already allocated" in stopped.outlook
    assert core.docker.calls == ["stop chat", "start chat", "start chat"]
    getattr(core.docker, deed)("chat")
    assert outcome in await told(core, "ContainerLeftAlone")
    assert not core.node.state().stopped_containers


async def test_a_journal_that_cannot_be_read_is_kept_and_reported(core):
    core.state_dir.mkdir(exist_ok=True)
    (core.state_dir / recovery_journal.FILE_NAME).write_text(text := json.dumps({"version": 2}))
    await serve(core, **RECOVER)
    assert "it has version 2" in await told(core, "ContainerRecoveryFailed")
    assert [path.read_text() for path in core.state_dir.glob("*.unreadable")] == [text]
