import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from dra.hardware.backend import HardwareOptions
from dra.model.devices import MIB, Mode
from dra.model.readings import Process
from dra.util.errors import HardwareError, InputError, UnsupportedError
from dra.vendors.registry import hardware_client
from dra.vendors.simulated import presets
from dra.vendors.simulated.backend import SimulatedBackend
from tests.support import simulation

UID, CONTAINER = "0f3c9a52-7b1e-4d68-a2c4-5e8b9d01f7a3", "c0" * 32


def start(directory, preset=None, **scenario):
    simulate = preset or simulation.write_scenario(directory / "scenario.yaml", **scenario)
    backend = SimulatedBackend(HardwareOptions(simulate=simulate, state_dir=directory, host_root=directory))
    return backend, backend.connect([backend.describe(address) for address in backend.addresses()])


def add_container(directory, pid, nodes=(), environ="", stand_ins=None):
    """An entry of the host's /proc, as for a container that has the stand-ins mounted."""
    process = directory / "proc" / str(pid)
    (process / "root/dev").mkdir(parents=True)
    (process / "root/usr").symlink_to((stand_ins or directory) / "simulated/root/usr")
    for number in nodes:
        (process / f"root/dev/davinci{number}").touch()
    (process / "environ").write_text(environ)
    (process / "statm").write_text(f"99999 {64 * MIB // os.sysconf('SC_PAGE_SIZE')} 10 1 0 1 0\n")
    (process / "cgroup").write_text(f"0::/kubepods/pod{UID}/{CONTAINER}\n")


@pytest.mark.parametrize("model", presets.PRESETS)
def test_every_preset_has_distinct_chips_on_two_numa_nodes_and_one_meter_a_card(tmp_path, model):
    backend, devices = start(tmp_path, model)
    assert len({(each.card_id, each.chip_id) for each in devices}) == len({each.uuid for each in devices})
    assert {each.numa_node for each in devices} == {0, 1}
    assert all(each.name in each.reset_group and each.partitioning and not each.unusable for each in devices)
    metered = [each.card_id for each in devices if backend.read(each).card_power_watts is not None]
    assert metered == sorted({each.card_id for each in devices})


def test_ids_and_topology_follow_the_series(tmp_path):
    die = start(tmp_path, "910C:16")[1][5]
    assert (die.card_id, die.chip_id, die.sio_group, die.hccs_group) == (2, 1, 2, 0)
    assert die.reset_group == ("npu-4", "npu-5", "npu-6", "npu-7")
    assert [each.hccs_group for each in start(tmp_path, "910b4:16")[1]] == [0] * 8 + [1] * 8
    card = start(tmp_path, "310P3:4")[1][1]
    assert (card.physical_id, card.card_id, card.hccs_group, card.memory_kind) == (1, 5, None, "ddr")


def test_vnpus_use_up_cores_and_cpus_and_outlive_the_backend(tmp_path):
    backend, devices = start(tmp_path, "910B4:8")
    assert backend.create_vnpu(devices[1], "vir10_4c_16g_m") == 116
    with pytest.raises(HardwareError, match="10 AI cores and 3 AI CPUs are free"):
        backend.create_vnpu(devices[1], "vir10_4c_16g_m")
    assert backend.create_vnpu(devices[1], "vir10_3c_16g") == 117
    backend, _ = start(tmp_path, "910B4:8")
    backend.destroy_vnpu(devices[1], 116)
    assert simulation.vnpus(tmp_path) == {"npu-1": {117: "vir10_3c_16g"}}
    with pytest.raises(HardwareError, match="no vNPU 116"):
        backend.destroy_vnpu(devices[1], 116)
    simulation.reboot(tmp_path)
    assert backend.partitions(devices[1]).free_ai_cores == 20


def test_workers_that_slice_at_once_lose_nothing(tmp_path):
    workers = [start(tmp_path, "310P3:4") for _ in range(7)]
    with ThreadPoolExecutor(7) as threads:
        ids = list(threads.map(lambda each: each[0].create_vnpu(each[1][0], "vir01"), workers))
    assert sorted(ids) == list(simulation.vnpus(tmp_path)["npu-0"]) == list(range(100, 107))


def test_foreign_vnpus_take_room_and_their_loss_is_seen(tmp_path):
    backend, devices = start(tmp_path, chips={0: {"vnpus": [{"template": "vir05_1c_8g", "id": 100}]}})
    assert backend.create_vnpu(devices[0], "vir10_3c_16g") == 101
    assert backend.partitions(devices[0]).free_ai_cores == 5
    backend.destroy_vnpu(devices[0], 100)
    assert simulation.destroyed_foreign_vnpus(tmp_path) == {100}
    assert backend.partitions(devices[0]).free_ai_cores == 10


@pytest.mark.parametrize(("preset", "flagged"), [("910C", {"npu-2", "npu-3"}), ("910B4", {"npu-3"})])
def test_a_910c_s_share_flag_covers_both_dies(tmp_path, preset, flagged):
    backend, devices = start(tmp_path, preset)
    backend.set_shared(devices[3], True)
    assert simulation.shared(tmp_path) == flagged


@pytest.mark.parametrize(
    ("scenario", "cause"), [({"dieMode": "dual"}, "die"), ({"driverVersion": "25.2.0"}, "26.0")]
)
def test_a_910c_in_dual_die_mode_or_on_an_old_driver_cannot_be_sliced(tmp_path, scenario, cause):
    backend, devices = start(tmp_path, model="910C", **scenario)
    assert cause in str(devices[0].limit(Mode.HARD))
    with pytest.raises(UnsupportedError, match=cause):
        backend.create_vnpu(devices[0], "vir06_1c_16g")


def test_a_reset_hits_its_group_and_cures_only_what_the_scenario_says(tmp_path):
    chips = {0: {"health": "critical", "resetCures": True}, 1: {"health": "alarm"}}
    backend, devices = start(tmp_path, model="910C", chips=chips)
    backend.set_shared(devices[2], True)
    backend.reset(devices[0])
    assert [backend.read(device).health for device in devices[:2]] == ["ok", "alarm"]
    assert simulation.resets(tmp_path) == {f"npu-{number}": 1 for number in range(4)}
    assert simulation.shared(tmp_path) == set()
    for later, health in (({}, "ok"), (chips, "critical")):
        simulation.write_scenario(tmp_path / "scenario.yaml", model="910C", chips=later)
        assert backend.read(devices[0]).health == health


async def test_a_container_appears_on_its_own_simulation_s_chip_with_its_pod(tmp_path):
    start(tmp_path, "910B4:8")
    (tmp_path / "other").mkdir()
    start(tmp_path / "other", "910B4:8")
    add_container(tmp_path, 41, nodes=[2])
    add_container(tmp_path, 42, environ="A=b\0ASCEND_VISIBLE_DEVICES=2,3\0")
    add_container(tmp_path, 43, nodes=[2], stand_ins=tmp_path / "other")
    hardware = hardware_client(HardwareOptions(simulate="910B4:8", state_dir=tmp_path, host_root=tmp_path))
    devices = (await hardware.discover()).devices
    idle, busy = await hardware.read(devices[0]), await hardware.read(devices[2])
    await hardware.close()
    assert busy.processes == tuple(Process(pid, 64 * MIB, UID, CONTAINER) for pid in (41, 42))
    assert busy.memory_used_bytes - idle.memory_used_bytes == 128 * MIB
    assert idle.utilization_ratio == 0 < busy.utilization_ratio < 1


@pytest.mark.parametrize(
    ("model", "template", "used"), [("310P3", "vir02", 64 * MIB), ("910B4", "vir05_1c_8g", None)]
)
def test_a_held_vnpu_stays_and_only_a_310p_measures_it(tmp_path, model, template, used):
    add_container(tmp_path, 41, nodes=[100])
    backend, devices = start(tmp_path, model)
    backend.create_vnpu(devices[0], template)
    reading = backend.read(devices[0])
    (vnpu,) = reading.partitions.vnpus
    assert (vnpu.in_use, vnpu.memory_used_bytes, len(reading.processes)) == (True, used, int(bool(used)))
    with pytest.raises(HardwareError, match="process 41 holds vNPU 100"):
        backend.destroy_vnpu(devices[0], 100)
    with pytest.raises(HardwareError, match="npu-0 runs a process"):
        backend.reset(devices[0])


@pytest.mark.skipif(sys.platform != "linux", reason="the stand-ins are ELF")
def test_stand_in_libraries_can_be_preloaded_and_tools_run(tmp_path):
    start(tmp_path, missingFiles=["enpu-monitor"])
    root = tmp_path / "simulated/root"
    libraries = sorted(map(str, root.rglob("*.so")))
    ran = subprocess.run(
        ["cat", "/proc/self/maps"],
        env=os.environ | {"LD_PRELOAD": ":".join(libraries)},
        capture_output=True,
        text=True,
    )
    assert (ran.returncode, ran.stderr) == (0, ""), platform.machine()
    assert [path for path in libraries if path in ran.stdout] == libraries != []
    assert b"stand-in" in subprocess.check_output([root / "usr/local/bin/npu-smi", "info"])
    assert not (root / "opt/xpu/bin/enpu-monitor").exists()


def test_a_restart_leaves_mounted_stand_ins_in_place(tmp_path):
    def inodes():
        return {path: path.stat().st_ino for path in (tmp_path / "simulated/root").rglob("*")}

    start(tmp_path, "910B4:8")
    before = inodes()
    start(tmp_path, "910B4:8")
    assert inodes() == before


async def test_watching_needs_no_state_directory_and_makes_none(tmp_path):
    hardware = hardware_client(HardwareOptions(simulate="310P3:4", state_dir=tmp_path / "state"))
    reading = await hardware.read((await hardware.discover()).devices[3])
    await hardware.close()
    assert reading.memory_total_bytes == 21525 * MIB
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("files", "refused"),
    [
        ({"dev/davinci0": ""}, True),
        ({"dev/rbln0": ""}, True),
        ({"sys/bus/pci/devices/a/vendor": "0x19e5\n", "sys/bus/pci/devices/a/device": "0xd802\n"}, True),
        ({"sys/bus/pci/devices/a/vendor": "0x19e5\n", "sys/bus/pci/devices/a/device": "0xa222\n"}, False),
    ],
)
async def test_a_node_with_real_npus_is_refused_but_a_huawei_nic_is_no_npu(tmp_path, files, refused):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    options = HardwareOptions(simulate="910B4:8", host_root=tmp_path, state_dir=tmp_path)
    if refused:
        with pytest.raises(InputError, match="has real NPUs"):
            hardware_client(options)
    else:
        assert len(SimulatedBackend(options).addresses()) == 8
