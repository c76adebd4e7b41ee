import asyncio
import inspect
import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from dra.hardware.backend import HardwareOptions
from dra.hardware.workers.client import HardwareClient
from dra.hardware.workers.pool import Limits
from dra.hardware.workers.process import WorkerProcess
from dra.util.errors import HardwareError, InputError, NoAnswerError, NotAttemptedError, UnsupportedError
from dra.vendors import registry
from dra.vendors.registry import hardware_client
from tests.support import odd_backends, simulation

QUICK = Limits(patience=0.05, probe_pause=0.05, idle=0.2)
SHORT_DEADLINE = replace(QUICK, call=1.0)
ODD = [odd_backends.source("odd", "Odd")]


def children(pid=None):
    found = set()
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, parent = stat.read_text().rpartition(")")[2].split()[:2]
        except OSError:
            continue
        if int(parent) == (pid or os.getpid()) and state != "Z":
            found.add(int(stat.parent.name))
    return found


async def until(check):
    async with asyncio.timeout(30):
        while not (result := await check() if inspect.iscoroutinefunction(check) else check()):
            await asyncio.sleep(0.02)
    return result


class Node:
    def __init__(self, directory):
        self.directory = directory
        self.others = children()
        self.hardware = None

    def scenario(self, chips=None, **more):
        return simulation.write_scenario(self.directory / "scenario.yaml", chips=chips or {}, **more)

    async def start(self, limits=QUICK, sources=(), **scenario):
        options = HardwareOptions(simulate=self.scenario(**scenario), state_dir=self.directory)
        self.hardware = (
            HardwareClient(options, sources, limits) if sources else hardware_client(options, limits)
        )
        self.inventory = await self.hardware.discover()
        return self.hardware, self.inventory.devices

    def workers(self):
        return children() - self.others

    async def recovered(self, device):
        async def answers():
            try:
                return await self.hardware.read(device)
            except HardwareError:
                return None

        return await until(answers)


@pytest.fixture
async def node(tmp_path):
    node = Node(tmp_path)
    yield node
    if node.hardware:
        await node.hardware.close()
    assert not node.workers()
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_one_worker_serves_all_chips(node):
    hardware, devices = await node.start(Limits(patience=30, backlog=30), model="910C")
    readings = await asyncio.gather(*map(hardware.read, devices))
    assert [each.health for each in readings] == ["ok"] * 16
    assert len(node.workers()) == 1


@pytest.mark.parametrize("name", ["dcmi", "npu-smi"])
def test_a_real_backend_s_worker_imports_nothing_heavy(name):
    module = registry.backend_choices()[name][0].factory.partition(":")[0]
    program = f"import sys, dra.hardware.workers.main, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"asyncio", "grpc", "yaml", "ssl", "aiohttp"} & set(loaded)


async def test_a_library_s_printing_and_a_backend_s_bug_leave_the_channel_whole(node, capfd):
    hardware, devices = await node.start(sources=ODD)
    with pytest.raises(HardwareError, match=r"unexpected ZeroDivisionError at odd_backends.py:\d+"):
        await hardware.is_shared(devices[0])
    with pytest.raises(UnsupportedError):
        await hardware.create_group(devices[:1])
    assert (await hardware.read(devices[0])).health == "ok"
    assert capfd.readouterr().out == ""


async def test_other_chips_are_read_and_prepared_while_one_hangs(node):
    hardware, devices = await node.start(replace(QUICK, call=100), chips={0: {"calls": {"read": "hang"}}})
    hung = asyncio.create_task(hardware.read(devices[0]))
    await asyncio.sleep(0)
    assert len(await asyncio.gather(*map(hardware.read, devices[1:]))) == 7
    assert await hardware.create_vnpu(devices[1], "vir05_1c_8g") == 116
    assert not hung.done()
    node.scenario()
    await hung
    await until(lambda: len(node.workers()) == 1)


async def test_a_stuck_chip_fails_fast_until_it_recovers(node):
    hardware, devices = await node.start(SHORT_DEADLINE, chips={0: {"calls": {"read": "hang"}}})
    hung, queued = await asyncio.gather(
        hardware.read(devices[0]), hardware.read(devices[0]), return_exceptions=True
    )
    assert isinstance(hung, NoAnswerError)
    assert str(hung) == "npu-0: read gave no answer in 1 s"
    assert type(queued) is NotAttemptedError
    with pytest.raises(HardwareError, match="has not answered since"):
        await hardware.create_vnpu(devices[0], "vir05_1c_8g")
    assert simulation.vnpus(node.directory) == {}
    node.scenario()
    await node.recovered(devices[0])


async def test_a_stuck_chip_can_be_reset(node):
    chips = {0: {"calls": {"read": "hang"}, "resetCures": True}}
    hardware, devices = await node.start(replace(SHORT_DEADLINE, probe_pause=100), chips=chips)
    with pytest.raises(NoAnswerError):
        await hardware.read(devices[0])
    await hardware.reset(devices[0])
    assert (await hardware.read(devices[0])).health == "ok"


async def test_hung_reads_on_many_chips_leave_a_worker_for_prepare(node):
    limits = replace(QUICK, call=100, queue=100, workers=3)
    hardware, devices = await node.start(limits, chips={"0-6": {"calls": {"read": "hang"}}})
    reads = [asyncio.create_task(hardware.read(device)) for device in devices[:7]]
    await until(lambda: len(node.workers()) >= 2)
    await asyncio.sleep(0.5)
    assert await hardware.is_shared(devices[7]) is False
    assert len(node.workers()) <= 3
    await hardware.close()
    outcomes = await asyncio.gather(*reads, return_exceptions=True)
    assert all(isinstance(outcome, HardwareError) for outcome in outcomes)


async def test_hung_reads_are_cut_short_when_a_healthy_chip_waits_for_their_workers(node):
    limits = replace(QUICK, call=4, workers=2)
    hardware, devices = await node.start(limits, count=2, chips={0: {"calls": {"read": "hang"}}})
    hung, healthy = await asyncio.gather(*map(hardware.read, devices), return_exceptions=True)
    assert str(hung) in ("npu-0: read gave no answer in 2 s", "npu-0: read gave no answer in 3 s")
    assert healthy.health == "ok"


async def test_a_call_that_finds_no_worker_fails_without_acting(node):
    limits = replace(QUICK, call=100, queue=2)
    hardware, devices = await node.start(limits, chips={0: {"calls": {"is_shared": "hang"}}})
    hung = asyncio.create_task(hardware.is_shared(devices[0]))
    await asyncio.sleep(0)
    with pytest.raises(HardwareError, match="npu-0: set_shared not tried"):
        await hardware.set_shared(devices[0], True)
    node.scenario()
    assert await hung is False
    assert await hardware.is_shared(devices[0]) is False


async def test_one_crash_costs_one_call_and_a_second_quarantines_the_chip(node):
    chips = {0: {"calls": {"create_vnpu": {"outcome": "crash", "afterEffect": True}, "read": "crash"}}}
    hardware, devices = await node.start(chips=chips)
    with pytest.raises(NoAnswerError, match="npu-0: create_vnpu crashed: its worker died: Killed"):
        await hardware.create_vnpu(devices[0], "vir05_1c_8g")
    assert [vnpu.id for vnpu in (await hardware.partitions(devices[0])).vnpus] == [100]
    for _ in range(2):
        with pytest.raises(NoAnswerError):
            await hardware.read(devices[0])
    with pytest.raises(HardwareError, match="has not answered since"):
        await hardware.partitions(devices[0])
    assert (await hardware.read(devices[1])).health == "ok"
    node.scenario()
    await node.recovered(devices[0])


async def test_a_worker_killed_while_idle_costs_no_call(node):
    hardware, devices = await node.start(Limits(patience=30, backlog=30))
    os.kill(node.workers().pop(), signal.SIGKILL)
    await until(lambda: not node.workers())
    assert (await hardware.read(devices[0])).health == "ok"


async def test_link_calls_hold_up_nothing(node):
    limits = Limits(patience=100, backlog=100, links=100)
    hardware, devices = await node.start(limits, chips={0: {"calls": {"read_links": "hang"}}})
    links = asyncio.create_task(hardware.read_links(devices[0]))
    await asyncio.sleep(0.3)
    await hardware.read(devices[0])
    assert not links.done()
    node.scenario()
    assert (await links).roce_up


async def test_link_calls_never_make_a_chip_stuck(node):
    limits = Limits(patience=100, backlog=100, links=3.0)
    hardware, devices = await node.start(limits, chips={0: {"calls": {"read_links": "hang"}}})
    with pytest.raises(NoAnswerError):
        await hardware.read_links(devices[0])
    await hardware.set_shared(devices[0], True)
    assert (await hardware.read_links(devices[1])).roce_up


async def test_a_cancelled_call_finishes_before_the_chip_s_next_and_a_waiting_one_never_runs(node):
    limits = Limits(patience=30, backlog=30)
    hardware, devices = await node.start(limits, chips={0: {"calls": {"create_vnpu": {"delay": 0.2}}}})
    calls = [asyncio.create_task(hardware.create_vnpu(devices[0], "vir05_1c_8g")) for _ in range(2)]
    await asyncio.sleep(0)
    for call in calls:
        call.cancel()
    assert len((await hardware.partitions(devices[0])).vnpus) == 1


async def test_unkillable_workers_do_not_pile_up(node, monkeypatch):
    limits = replace(SHORT_DEADLINE, reap=0.05)
    hardware, devices = await node.start(limits, count=2, chips={0: {"calls": {"read": "hang"}}})
    kill, victims = WorkerProcess.kill, []

    def spare_the_hung(process):
        if not victims and process.pid == hung_pid:
            victims.append(process)
        if process not in victims:
            kill(process)

    await until(lambda: len(node.workers()) == 1)
    (hung_pid,) = node.workers()
    monkeypatch.setattr(WorkerProcess, "kill", spare_the_hung)
    with pytest.raises(NoAnswerError):
        await hardware.read(devices[0])
    await asyncio.sleep(0.5)
    assert node.workers() == {victims[0].pid}
    inventory = await hardware.discover()
    assert [device.name for device in inventory.devices] == ["npu-1"]
    assert f"process {victims[0].pid} still hangs" in inventory.problems[0]
    node.scenario(count=2)
    kill(victims[0])
    await node.recovered(devices[0])


async def test_discovery_says_what_it_passed_over(node):
    sources = [odd_backends.source("first", "absent"), odd_backends.source("second", "Empty"), *ODD]
    await node.start(sources=sources)
    assert node.inventory.backend == "odd"
    assert node.inventory.problems == ("first: libdcmi.so: not found", "second: found no chips")
    assert node.inventory.complete
    await until(lambda: len(node.workers()) == 1)


async def test_auto_tries_every_real_backend_and_never_simulates(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    hardware = hardware_client(HardwareOptions(host_root=tmp_path, state_dir=tmp_path))
    inventory = await hardware.discover()
    await hardware.close()
    assert (inventory.backend, inventory.devices) == (None, ())
    assert [problem.partition(":")[0] for problem in inventory.problems] == ["dcmi", "npu-smi", "rbln"]


async def test_one_stuck_chip_does_not_hide_the_rest(node):
    _, devices = await node.start(SHORT_DEADLINE, count=3, chips={0: {"calls": {"all": "hang"}}})
    assert [device.name for device in devices] == ["npu-1", "npu-2"]
    assert node.inventory.problems == ("simulated: npu-0: describe gave no answer in 1 s",)
    assert not node.inventory.complete


@pytest.mark.parametrize(
    ("outcome", "seconds", "problem"), [("crash", 30, "start-up crashed"), ("hang", 2, "start-up gave no")]
)
async def test_a_library_that_fails_to_start_is_reported_and_tried_again(node, outcome, seconds, problem):
    hardware, devices = await node.start(limits := replace(QUICK, start=seconds), calls={"start": outcome})
    assert devices == ()
    assert problem in node.inventory.problems[0]
    node.scenario()
    object.__setattr__(limits, "start", QUICK.start)  # a busy machine can need longer for a good start
    assert len((await hardware.discover()).devices) == 8


async def test_discovery_outlasts_a_slow_start_and_a_long_queue(node):
    slow = {"all": {"calls": {"describe": {"delay": 0.05}}}}
    await node.start(replace(QUICK, queue=0.01), calls={"start": {"delay": 0.2}}, chips=slow)
    assert (len(node.inventory.devices), node.inventory.problems) == (8, ())


async def test_discovery_uses_fresh_workers_and_disturbs_no_call(node):
    hardware, devices = await node.start(sources=ODD, chips={0: {"calls": {"read": {"delay": 0.3}}}})
    before = node.workers()
    await asyncio.gather(hardware.read(devices[0]), hardware.discover())
    assert not before & set(await hardware.groups())


def test_simulation_and_a_real_backend_exclude_each_other():
    with pytest.raises(InputError, match="--backend dcmi"):
        hardware_client(HardwareOptions(backend="dcmi", simulate="910B4:8"))


def has_ended(pid):
    """An orphan stays a zombie where process 1 does not reap."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


async def test_a_worker_and_its_tool_die_with_a_killed_daemon():
    program = """if True:
        import asyncio
        from dra.hardware.backend import HardwareOptions
        from dra.hardware.workers.client import HardwareClient
        from tests.support.odd_backends import source
        async def main():
            await HardwareClient(HardwareOptions(), sources=[source("odd", "Odd")]).destroy_group(1)
        asyncio.run(main())
    """
    with subprocess.Popen([sys.executable, "-c", program], cwd=Path(__file__).parents[3]) as daemon:
        try:
            (worker,) = await until(lambda: children(daemon.pid))
            (tool,) = await until(lambda: children(worker))
        finally:
            daemon.kill()
    await until(lambda: has_ended(worker) and has_ended(tool))


async def test_the_one_healthy_chip_of_sixteen_is_read_before_any_hung_call_ends(node):
    hardware, devices = await node.start(replace(QUICK, call=1000, queue=1000, preempt=0.2), model="910C")
    for device in devices:
        await hardware.read(device)
    node.scenario({"0-14": {"calls": {"read": "hang"}}}, model="910C")
    hung = [asyncio.create_task(hardware.read(device)) for device in devices[:15]]
    await asyncio.sleep(0)
    for _ in range(2):
        assert (await hardware.read(devices[15])).health == "ok"
    assert not any(read.done() for read in hung)
    assert len(node.workers()) <= QUICK.processes
    node.scenario(model="910C")
    assert [each.health for each in await asyncio.gather(*hung)] == ["ok"] * 15  # none was taken for stuck
