import ctypes
import dataclasses
import re
import subprocess
import sys

import pytest

from dra.hardware.backend import HardwareOptions
from dra.model.devices import MIB, LimitCause, Mode
from dra.model.readings import Ecc, Health, Process
from dra.util.errors import HardwareError, UnsupportedError
from dra.vendors.ascend import abi
from dra.vendors.ascend.dcmi import DcmiBackend
from tests.support import dcmi, hosts
from tests.support.dcmi import discover
from tests.support.tools import REPOSITORY

GIB = 1024 * MIB


@pytest.fixture
def host(tmp_path):
    return dcmi.Host(tmp_path, "910B4", physical_ids=(5, 2))


def test_structures_have_the_sizes_of_the_vendors_header():
    sizes = {
        "ChipInfo": 132,
        "BoardInfo": 16,
        "PcieInfo": 64,
        "DieId": 20,
        "Label": 1280,
        "HbmInfo": 32,
        "DdrInfo": 112,
        "EccInfo": 28,
        "ProcessInfo": 16,
        "Utilization": 48,
        "Computing": 96,
        "VnpuQuery": 264,
        "TotalResources": 360,
        "FreeResources": 224,
        "VnpuRequest": 104,
        "VnpuCreated": 52,
        "HccsCounters32": 512,
        "HccsCounters64": 1024,
        "HccsBandwidth": 280,
        "PcieBandwidth": 88,
        "SioErrors": 12,
    }
    assert {name: ctypes.sizeof(getattr(abi, name)) for name in sizes} == sizes


def test_card_chip_logic_and_physical_ids_are_kept_apart(tmp_path):
    host = dcmi.Host(tmp_path, "300I-Duo", physical_ids=(6, 7, 2, 3))
    for physical_id in host.chips:
        host.set(physical_id, temperature=50 + physical_id, power=100 * physical_id)
    backend, devices = discover(host)
    found = [(each.name, each.card_id, each.chip_id, backend.read(each)) for each in devices]
    assert [(*ids, read.temperature_celsius, read.card_power_watts) for *ids, read in found] == [
        ("npu-2", 32512, 0, 52, 20),
        ("npu-3", 32512, 1, 53, None),
        ("npu-6", 32768, 0, 56, 60),
        ("npu-7", 32768, 1, 57, None),
    ]
    assert [device.reset_group for device in devices[1:3]] == [("npu-2", "npu-3"), ("npu-6", "npu-7")]
    assert [template.memory_bytes for template in devices[0].partitioning.templates[:2]] == [
        6 * GIB,
        12 * GIB,
    ]


def test_a_chip_is_described_with_its_place_in_the_host(tmp_path):
    device = discover(dcmi.Host(tmp_path, "910B4", 8))[1][5]
    assert (device.model, device.series, device.memory_kind) == ("910B4", "910B", "hbm")
    assert (device.pci_bus_id, device.numa_node, device.pcie_root) == ("0000:86:00.0", 1, "pci0000:10")
    assert (device.memory_total_bytes, device.driver_version, device.unusable) == (32 * GIB, "26.0.rc1", ())
    assert device.uuid == "A0000500-A0000501-A0000502-A0000503-A0000504"
    assert dict(device.details)["serial_number"] == "SERIAL5"


def test_an_unknown_numa_node_is_absent(host):
    hosts.write(host.root, "sys/bus/pci/devices/0000:81:00.0/numa_node", "-1\n")
    assert [device.numa_node for device in discover(host)[1]] == [0, None]


def test_readings_are_in_base_units(host):
    host.set(2, health=2, ai_core=80, vector=20, cube=70, overall=90, ai_cpu=5, control_cpu=6)
    host.set(2, memory_bandwidth=35, ecc=[1, 2, 3, 4, 5, 6])
    host.set_faults(2, [0x80E18402, 0x81078603])
    host.set_processes(2, [(1000 + index, 5 * GIB + index) for index in range(64)])
    backend, (device, _) = discover(host)
    reading = backend.read(device)
    assert (reading.health, reading.fault_codes) == (Health.ALARM, (0x80E18402, 0x81078603))
    assert reading.utilization_ratio == 0.8
    assert reading.engine_ratios == {
        "vector": 0.2,
        "cube": 0.7,
        "overall": 0.9,
        "ai_cpu": 0.05,
        "control_cpu": 0.06,
    }
    assert (reading.temperature_celsius, reading.card_power_watts, reading.voltage_volts) == (41, 92.5, 0.85)
    assert reading.clock_hertz == {
        "ai_core": 8e8,
        "ai_core_rated": 1.8e9,
        "control_cpu": 2e9,
        "memory": 1.6e9,
    }
    assert (reading.memory_used_bytes, reading.memory_total_bytes) == (3000 * MIB, 32 * GIB)
    assert (reading.memory_temperature_celsius, reading.memory_bandwidth_ratio) == (38, 0.35)
    assert dataclasses.astuple(reading.ecc) == (True, 1, 2, 3, 4, 5, 6)
    assert (len(reading.processes), reading.processes[-1]) == (64, Process(1063, 5 * GIB + 63))
    assert reading.failed_calls == ()


def test_what_a_310p_does_not_support_is_absent_and_no_failure(tmp_path):
    host = dcmi.Host(tmp_path, "310P3", 1)
    host.set(0, ai_core=30, memory_used=1848)
    backend, (device,) = discover(host)
    reading = backend.read(device)
    assert (reading.utilization_ratio, reading.memory_used_bytes) == (0.3, 1848 * MIB)
    assert (reading.card_power_watts, reading.memory_bandwidth_ratio, reading.failed_calls) == (
        92.5,
        None,
        (),
    )
    assert isinstance(reading.ecc, Ecc)
    assert (device.memory_kind, device.hccs_group, device.reset_group) == ("ddr", None, ("npu-0",))


@pytest.mark.parametrize("sentinel", [0x7FFD, 0x7FFF, 0xFFFFFFFF])
def test_sentinels_are_unknown(host, sentinel):
    sensors = ("temperature", "power", "voltage", "ai_core", "vector", "frequency", "memory_temperature")
    host.set(2, **dict.fromkeys((*sensors, "memory_bandwidth", "health"), sentinel))
    host.set(2, memory_used=40000, ecc=[0xFFFFFFFF])
    backend, (device, _) = discover(host)
    reading = backend.read(device)
    known = {name for name, value in dataclasses.asdict(reading).items() if value not in (None, ())}
    assert known == {
        "health",
        "engine_ratios",
        "clock_hertz",
        "memory_total_bytes",
        "partitions",
        "failed_calls",
    }
    assert (reading.health, reading.failed_calls) == (Health.UNKNOWN, ("health",))
    assert "vector" not in reading.engine_ratios
    assert "ai_core" not in reading.clock_hertz


def test_zeros_from_firmware_without_the_combined_call_are_not_believed(host):
    host.node.blank_combined_rates = 1
    host.set(2, ai_core=80, vector=20)
    backend, (device, _) = discover(host)
    reading = backend.read(device)
    assert (reading.utilization_ratio, reading.engine_ratios["vector"]) == (0.8, 0.2)


@pytest.mark.parametrize(
    ("function", "field", "label"),
    [
        ("get_device_temperature", "temperature_celsius", "temperature"),
        ("get_device_hbm_info", "memory_used_bytes", "memory"),
        ("get_device_resource_info", "processes", "processes"),
        ("get_device_errorcode_v2", "fault_codes", "fault_codes"),
        ("info_52_1", "partitions", "vnpus"),
    ],
)
def test_a_failed_call_costs_only_its_own_values(host, function, field, label):
    backend, (device, other) = discover(host)
    host.fail(function, chip=2)
    reading = backend.read(device)
    assert (getattr(reading, field), reading.failed_calls, reading.health) == (None, (label,), Health.OK)
    assert backend.read(other).failed_calls == ()


@pytest.mark.parametrize("count", [-1, 5000])
def test_an_impossible_count_is_a_failure(host, count):
    host.set(2, process_count=count, fault_count=count)
    backend, (device, _) = discover(host)
    assert backend.read(device).failed_calls == ("fault_codes", "processes")


def test_a_reading_fails_only_if_nothing_answers(host):
    backend, (device, _) = discover(host)
    host.fail(code=-8009, chip=2)
    with pytest.raises(HardwareError, match=r"nothing could be read.*-8009: an ioctl failed"):
        backend.read(device)


def test_an_old_library_is_used_as_far_as_it_goes(tmp_path):
    newer = ("get_device_chip_info_v2", "get_device_multi_utilization_rate", "get_device_id_in_card")
    optional = ("get_device_die_v2", "get_topo_info_by_device_id", "get_device_voltage", "create_vdevice")
    host = dcmi.Host(tmp_path, "910B4", 2, without=(*newer, *optional))
    host.set(0, ai_core=55)
    backend, (device, _) = discover(host)
    reading = backend.read(device)
    assert (device.model, device.uuid, device.hccs_group) == ("910B4", None, None)
    assert (reading.utilization_ratio, reading.voltage_volts, reading.failed_calls) == (0.55, None, ())
    with pytest.raises(UnsupportedError, match="has no dcmi_create_vdevice"):
        backend.create_vnpu(device, "vir05_1c_8g")


@pytest.mark.parametrize(
    ("code", "message"), [(-8020, "a container holds the chip"), (-8255, "only 910B, 910C")]
)
def test_a_failed_start_names_its_cause(host, code, message):
    host.fail("init", code)
    with pytest.raises(HardwareError, match=message):
        DcmiBackend(host.options)


def test_the_library_option_is_honoured_and_never_silently_replaced(host, tmp_path):
    other = dcmi.Host(tmp_path / "other", "310P3", 3)
    for path in (other.library, f"/other/{dcmi.LIBRARY_DIR}/driver/libdcmi.so"):  # our view, the host's view
        options = dataclasses.replace(
            host.options, vendor_flags={"dcmi-library": str(tmp_path.joinpath(path))}
        )
        assert len(DcmiBackend(options).addresses()) == 3
    with pytest.raises(HardwareError, match="--dcmi-library: there is no file"):
        DcmiBackend(
            dataclasses.replace(host.options, vendor_flags={"dcmi-library": str(tmp_path / "absent.so")})
        )
    with pytest.raises(HardwareError, match=r"cannot load .*text\.so"):
        DcmiBackend(
            HardwareOptions(
                host_root=tmp_path, vendor_flags={"dcmi-library": str(hosts.write(tmp_path, "text.so", "no"))}
            )
        )


def test_an_older_generation_is_refused_by_its_pci_id_whatever_its_name(tmp_path):
    host = dcmi.Host(tmp_path, "910A", 1)
    host.set(0, name="910B3")
    with pytest.raises(UnsupportedError, match="of the 910A generation; only 910B"):
        discover(host)


def test_two_rings_are_two_groups_but_one_reset_group(tmp_path):
    devices = discover(dcmi.Host(tmp_path, "910B2", physical_ids=range(15, -1, -1)))[1]
    assert [(device.hccs_group, device.sio_group) for device in devices] == [(0, None)] * 8 + [(1, None)] * 8
    assert len(devices[0].reset_group) == 16


def test_910b_cards_without_hccs_are_in_no_group_and_reset_alone(host):
    for chip in host.chips:
        host.set(chip, ring=-1, board=0x28)
    found = [(each.hccs_group, each.sio_group, each.reset_group) for each in discover(host)[1]]
    assert found == [(None, None, ("npu-2",)), (None, None, ("npu-5",))]


def test_910c_dies_pair_by_sio_and_reset_with_their_partner_card(tmp_path):
    host = dcmi.Host(tmp_path, "910C", 16)
    host.set(4, partner=-1)
    host.fail("get_netdev_brother_device", chip=6)
    devices = discover(host)[1]
    assert [(device.hccs_group, device.sio_group) for device in devices] == [(0, n // 2) for n in range(16)]
    assert dict(devices[0].details)["mainboard_id"] == "0x18"
    assert (devices[3].model, devices[3].reset_group) == (
        "Ascend910C",
        ("npu-2", "npu-3", "npu-10", "npu-11"),
    )
    assert (devices[4].reset_group, len(devices[6].reset_group)) == (("npu-4", "npu-5"), 16)


def test_a_reset_group_includes_a_chip_that_could_not_be_described(host):
    backend = DcmiBackend(host.options)
    (device,) = backend.connect([backend.describe(backend.addresses()[0])])
    assert device.reset_group == ("npu-2", "npu-5")


def test_a_chip_without_a_physical_id_is_reported_and_prevents_resets(host):
    host.fail("get_device_phyid_from_logicid", chip=5)
    backend = DcmiBackend(host.options)
    nameless, good = backend.addresses()
    with pytest.raises(HardwareError, match="phyid_from_logicid returned -8005"):
        backend.describe(nameless)
    (device,) = backend.connect([backend.describe(good)])
    with pytest.raises(UnsupportedError, match="unknown which chips"):
        backend.reset(device)
    assert host.chips[2].resets == 0


@pytest.mark.parametrize(
    ("model", "node", "modes", "reason"),
    [
        ("910C", {"die_policy": 0}, "full hard soft", "dual-die mode is on.*multi-die-policy -d 1"),
        ("910C", {"driver_version": b"25.5.1"}, "full hard soft", "25.5.1 cannot give.*26.0.RC1"),
        ("910B4", {"driver_version": b"25.3.rc1"}, "soft", "too old for soft slices; install 25.5.0"),
        ("910B4", {"driver_version": b"25.5.0"}, "", ""),
        ("910B4", {"driver_version": b"25.10.0"}, "", ""),
        ("310P3", {"vnpu_mode": 1}, "hard", "vnpu-mode -d 0"),
    ],
)
def test_modes_that_the_driver_rules_out_come_with_the_fix(tmp_path, model, node, modes, reason):
    host = dcmi.Host(tmp_path, model, 2)
    for name, value in node.items():
        setattr(host.node, name, value)
    unusable = {limit.mode: str(limit) for limit in discover(host)[1][0].unusable}
    assert " ".join(unusable) == modes
    assert all(re.search(reason, text) for text in unusable.values())


@pytest.mark.parametrize(("model", "modes"), [("910B4", [Mode.HARD, Mode.SOFT]), ("310P3", [Mode.SOFT])])
def test_a_virtual_machine_is_recognised(tmp_path, model, modes):
    host = dcmi.Host(tmp_path, model, 1)
    hosts.write(tmp_path, "sys/class/dmi/id/sys_vendor", "QEMU\n")
    backend, (device,) = discover(host)
    assert [limit.mode for limit in device.unusable if limit.cause is LimitCause.VIRTUAL_MACHINE] == modes
    assert backend.read(device).memory_bandwidth_ratio is None


def test_the_share_flag_is_set_on_one_chip(host):
    backend, devices = discover(host)
    backend.set_shared(devices[1], True)
    assert ([backend.is_shared(device) for device in devices], host.chips[5].shared) == ([False, True], 1)
    host.fail("set_device_share_enable", -8002)
    with pytest.raises(HardwareError, match="needs root in a privileged container"):
        backend.set_shared(devices[1], False)


@pytest.mark.parametrize("model", ["910B4", "300I-Duo"])
def test_a_reset_returns_once_its_whole_group_has_booted(tmp_path, model):
    host = dcmi.Host(tmp_path, model, 2)
    host.set(0, boot_polls=3)
    backend, (_, device) = discover(host)
    backend.reset(device)
    assert [(chip.resets, chip.booting) for chip in host.chips.values()] == [(1, 0), (1, 0)]
    backend.boot_seconds = 0.2
    host.fail("get_device_boot_status", chip=0)
    with pytest.raises(HardwareError, match=r"^npu-0.* did not boot"):
        backend.reset(device)


def test_backends_import_nothing_heavy():
    modules = "dra.vendors.ascend.dcmi, dra.vendors.ascend.smi, dra.vendors.rebellions.backend"
    program = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-S", "-c", program], cwd=REPOSITORY, text=True).split()
    assert not {"asyncio", "yaml", "logging", "grpc", "ssl", "hashlib"} & set(loaded)
