"""The daemon's part in an upgrade, with real workers that have the stand-in for libdcmi loaded."""

import asyncio
import os
import shutil

import pytest

from dra.hardware.workers.client import HardwareClient
from dra.node.controllers import maintenance, npunode
from dra.node.kube import own_npunode
from tests.support import dcmi, hosts
from tests.support.node_env import hard
from tests.support.node_harness import eventually
from tests.support.packages import HostRoot

ASKED = {"maintenance": {"by": "test"}, "releaseDriver": True}


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(own_npunode, "WRITE_PAUSE_SECONDS", 0.02)
    monkeypatch.setattr(npunode, "STARTUP_SECONDS", 0.5)
    monkeypatch.setattr(maintenance, "LOOK_AGAIN_SECONDS", 0.02)


def hardware(root):
    return {"backend": "dcmi", "host_root": root}


def status(core):
    return core.npu_node().get("status", {})


async def answer(core, use):
    def found():
        is_observed = status(core)["observedGeneration"] == core.npu_node()["metadata"]["generation"]
        return is_observed and status(core).get("maintenance", {}).get("driver") == use

    await eventually(found)
    return status(core)["maintenance"]


@pytest.fixture
async def node(site, tmp_path):
    disk, host = HostRoot(tmp_path, "26.0.rc1", "7.7"), dcmi.Host(tmp_path, "910B4", 2)
    core = await (await site({1: "hard"})).start(hardware=hardware(tmp_path))
    await eventually(lambda: status(core))
    return core, host, disk


async def test_the_workers_end_also_across_a_restart_and_the_new_driver_is_judged_afresh(node):
    core, host, disk = node
    assert status(core)["installation"] == {"driver": "26.0.rc1", "firmware": "7.7", "pciDevices": 2}
    workers = core.node.context.hardware.worker_pids
    core.ask(**ASKED)
    await answer(core, "Released")
    await core.sampled(3)
    assert (bool(workers), [pid for pid in workers if os.path.exists(f"/proc/{pid}")]) == (True, [])
    assert (core.node.context.hardware.worker_pids, dict(core.node.state().errors)) == ([], {})

    await core.stop()
    shutil.rmtree(core.kubelet_dir / "plugins_registry")  # or the test would wait for the plugin's socket
    await core.start(hardware=hardware(disk.root), ready=False)
    await core.sampled(3)
    assert (core.node.context.hardware.worker_pids, core.node.state().searched) == ([], False)

    host.node.driver_version = b"27.0.0"
    host.set(1, health=3)
    core.ask(releaseDriver=None)
    await answer(core, "Loaded")
    assert status(core)["versions"]["driver"] == "27.0.0"
    assert [chip["healthy"] for chip in status(core)["devices"]] == [True, False]


async def test_loaded_waits_for_the_reads_that_a_regular_round_has_begun(node, monkeypatch):
    core, host, _ = node
    read, discover = HardwareClient.read, HardwareClient.discover
    is_reading, is_found = asyncio.Event(), asyncio.Event()

    async def slow_read(client, device):
        is_reading.set()
        await is_found.wait()
        await asyncio.sleep(0.5)
        return await read(client, device)

    async def late_discover(client):
        await is_reading.wait()
        found = await discover(client)
        is_found.set()
        return found

    core.ask(**ASKED)
    await answer(core, "Released")
    monkeypatch.setattr(HardwareClient, "read", slow_read)
    monkeypatch.setattr(HardwareClient, "discover", late_discover)
    host.set(1, health=3)
    core.ask(releaseDriver=None)
    await answer(core, "Loaded")
    assert [chip.get("healthy") for chip in status(core)["devices"]] == [True, False]


async def test_a_chip_that_the_new_driver_does_not_find_shows_no_old_health_or_version(node):
    core, host, _ = node
    core.ask(**ASKED)
    await answer(core, "Released")
    host.node.driver_version = b"27.0.0"
    host.set(1, dead=1)
    core.ask(releaseDriver=None)
    await answer(core, "Loaded")
    assert status(core)["versions"]["driver"] == "27.0.0"
    assert [chip.get("healthy") for chip in status(core)["devices"]] == [True, None]


async def test_idle_and_admin_claims_and_undeclared_users_are_named(node):
    core, _, disk = node
    idle, monitor = await core.hold("idle", 0), core.pod("monitor", {"main": ["monitor"]})
    admin = core.claim("monitor", [monitor], [core.result(0) | {"adminAccess": True}])
    assert not (await core.prepare(admin)).error
    exporter = core.pod("exporter", {"main": []}, "monitoring")["metadata"]["uid"]
    disk.add_process(77, "npu-exporter", "/host/dev/davinci_manager", f"0::/kubepods/pod{exporter}/x\n")
    disk.add_process(78, "agent", "/dev/davinci0")
    disk.add_process(79, "editor", "/home/dev/notes")
    hosts.write(disk.root, "etc/custom_process.cfg", "AllowKilledWhenResetNPU:agent:78\n")
    core.ask(**ASKED)
    assert [each["pod"] for each in (await answer(core, "Releasing"))["holders"]] == ["idle", "monitor"]
    assert core.chip(0).reading  # a running claim keeps its measurements

    assert [await core.unprepare(each) for each in (idle, admin)] == ["", ""]
    named = "process 77 (npu-exporter) has /dev/davinci_manager open, in pod monitoring/exporter"
    await eventually(lambda: status(core)["maintenance"].get("message") == named)
    shutil.rmtree(disk.root / "proc/77")
    await answer(core, "Released")


async def test_claims_are_unprepared_with_no_vendor_driver(node):
    core, _, disk = node
    claims = [await core.hold("whole", 0), await core.hold("sliced", 1, **hard())]
    await core.stop()
    shutil.rmtree(disk.root / "usr/local/Ascend")
    core.ask(**ASKED)
    await core.start(hardware=hardware(disk.root), ready=False)
    assert len((await answer(core, "Releasing"))["holders"]) == 2
    assert [await core.unprepare(each) for each in claims] == ["", ""]
    await answer(core, "Released")


@pytest.mark.parametrize(("device", "expected"), [(0xD802, {"pciDevices": 1}), (0xA222, None)])
async def test_a_node_with_no_driver_is_known_by_its_pci_bus(site, tmp_path, device, expected):
    hosts.add_pci_device(
        tmp_path, "0000:81:00.0", vendor=0x19E5, device=device, numa_node=0, pcie_root="pci0000:00"
    )
    core = await (await site()).start(hardware=hardware(tmp_path), ready=False)
    await (eventually(lambda: status(core)) if expected else core.sampled(5))
    assert (status(core).get("installation"), bool(core.npu_node())) == (expected, bool(expected))


async def test_the_runtimes_cdi_and_the_soft_share_runtime_are_conditions(site, tmp_path):
    HostRoot(tmp_path), dcmi.Host(tmp_path, "910B4", 1)
    hosts.write(tmp_path, "etc/containerd/config.toml", "version = 2\n")
    core = await site({0: "soft"})
    runtime = {"nodeInfo": {"containerRuntimeVersion": "containerd://1.7.20"}}
    core.api.put("nodes", {"metadata": {"name": core.name}, "status": runtime})
    await core.start(hardware=hardware(tmp_path))
    found = {each["type"]: each for each in (await eventually(lambda: status(core)))["conditions"]}
    assert [found[kind]["status"] for kind in ("CDIEnabled", "SoftShareRuntimeInstalled")] == ["False"] * 2
    assert "enable_cdi = true" in found["CDIEnabled"]["message"]
    assert "libvruntime.so" in found["SoftShareRuntimeInstalled"]["message"]
