import dataclasses

import pytest

from dra.model.devices import MIB, Mode
from dra.model.readings import Health, Process, Vnpu
from dra.util.errors import HardwareError, NoAnswerError, UnsupportedError
from dra.vendors.ascend.smi import SmiBackend
from tests.support import captures, hosts, npu_smi


def discover(host):
    backend = SmiBackend(host.options)
    return backend, backend.connect([backend.describe(address) for address in backend.addresses()])


@pytest.fixture
def host(tmp_path):
    return npu_smi.Host(tmp_path)


@pytest.fixture
def lone(tmp_path):
    host = npu_smi.Host(tmp_path, physical_ids=(4,))
    backend, (device,) = discover(host)
    return host, backend, device


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("910B4", [("npu-4", 29, 0, 0, None, 92.5), ("npu-5", 30, 0, 0, None, 92.5)]),
        ("310P3", [("npu-4", 29, 0, None, None, None), ("npu-5", 30, 0, None, None, None)]),
        ("910C", [("npu-4", 30, 1, None, 0, None), ("npu-5", 30, 0, None, 0, 92.5)]),
    ],
)
def test_card_chip_logic_and_physical_ids_are_kept_apart(tmp_path, model, expected):
    backend, devices = discover(npu_smi.Host(tmp_path, model, (5, 4)))
    readings = [backend.read(device) for device in devices]
    assert [
        (each.name, each.card_id, each.chip_id, each.hccs_group, each.sio_group, reading.card_power_watts)
        for each, reading in zip(devices, readings, strict=True)
    ] == expected
    assert [reading.temperature_celsius for reading in readings] == [44, 45]
    first = devices[0]
    assert (first.pci_bus_id, first.numa_node, first.uuid[:17]) == ("0000:c2:00.0", 1, "A0000400-A0000401")
    assert (first.driver_version, first.unusable) == ("26.0.rc1", ())


def test_physical_ids_are_asked_for_even_without_device_nodes(host):
    for node in (host.root / "dev").iterdir():
        node.unlink()
    assert [address.name for address in SmiBackend(host.options).addresses()] == ["npu-4", "npu-6"]


def test_a_physical_id_that_nothing_tells_is_not_guessed(host):
    host.reply("npu-smi info -t phyid-remap", "Error parameter of -t", 215)
    with pytest.raises(HardwareError, match="tells the chip's physical id"):
        discover(host)


def test_a_real_table_is_enough_where_device_nodes_confirm_the_ids(tmp_path):
    host = npu_smi.Host(tmp_path, "310P3", (0, 1))
    host.reply("npu-smi info$", captures.read("info_310p3_25.5.1_2cards"))
    host.reply("npu-smi info -m", "NPU ID  Chip ID  Chip Logic ID  Chip Name\n4 0 0 310P3\n5 0 1 310P3")
    host.reply("npu-smi info -t", "Error parameter of -t", 215)
    backend, (_, device) = discover(host)
    assert (device.name, device.card_id, backend.read(device).memory_used_bytes) == ("npu-1", 5, 1849 * MIB)


def test_the_tool_is_found_through_an_absolute_link_in_the_hosts_root(host, tmp_path):
    host.program.rename(hosts.write(tmp_path, "opt/vendor/npu-smi"))
    host.program.symlink_to("/opt/vendor/npu-smi")
    assert len(SmiBackend(host.options).addresses()) == 2
    assert (
        len(
            SmiBackend(
                dataclasses.replace(host.options, vendor_flags={"npu-smi": str(host.program)})
            ).addresses()
        )
        == 2
    )
    host.program.unlink()
    host.program.symlink_to("/usr/local/sbin/npu-smi")
    with pytest.raises(HardwareError, match="--npu-smi: there is no file"):
        SmiBackend(dataclasses.replace(host.options, vendor_flags={"npu-smi": str(host.program)}))


def test_the_tool_gets_the_drivers_libraries(host, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", "/own")
    common = hosts.write(host.root, "usr/local/Ascend/driver/lib64/common/libc_sec.so").parent
    host.program.write_text('#!/bin/sh\necho "$LD_LIBRARY_PATH"; exit 1\n')
    with pytest.raises(HardwareError, match=f"status 1: {common}:.*:/own$"):
        SmiBackend(host.options).addresses()


def test_one_run_serves_a_round_and_no_row_is_served_twice(host):
    backend, devices = discover(host)
    backend.table_lifetime = backend.unsliced_lifetime = 600
    for device in devices:
        backend.read(device)
    before = len(host.commands())
    assert [backend.read(device).utilization_ratio for device in devices] == [0, 0]
    assert host.commands()[before:] == ["npu-smi info"]
    host.set(4, percent=70)
    assert backend.read(devices[0]).utilization_ratio == 0.7
    host.set(6, percent=20)
    backend.table_lifetime = 0
    assert backend.read(devices[1]).utilization_ratio == 0.2


def test_faults_and_processes_are_read(lone):
    host, backend, device = lone
    processes = [(77, "python", 1024), (78, "a|b | 9", 5), (79, "does not support", 1)]
    host.set(4, health="Alarm", codes=["80E18402", "8C084E00"], processes=processes)
    reading = backend.read(device)
    assert (reading.health, reading.fault_codes) == (Health.ALARM, (0x80E18402, 0x8C084E00))
    assert reading.processes == (Process(77, 1024 * MIB), Process(78, 5 * MIB), Process(79, MIB))


def test_a_stuck_chip_does_not_cost_the_others_their_health(host):
    backend, (stuck, other) = discover(host)
    backend.table_seconds = 0.3
    host.set(4, hung=True)
    host.set(6, percent=40)
    reading = backend.read(other)
    assert (reading.health, reading.utilization_ratio, reading.failed_calls) == (Health.OK, 0.4, ("info",))
    backend._tool.query_seconds = 0.3
    with pytest.raises(NoAnswerError, match="health -i 30 -c 0` gave no answer"):
        backend.read(stuck)


def test_chips_are_described_one_by_one_when_the_table_fails(host):
    expected = discover(host)[1]
    host.reply("npu-smi info$", "internal error", 1)
    assert discover(host)[1] == expected


def test_dual_die_mode_rules_a_910c_out(tmp_path):
    host = npu_smi.Host(tmp_path, "910C", (0,))
    with host.edit() as node:
        node["die_policy"] = "UNION_POLICY"
    assert "dual-die mode is on" in discover(host)[1][0].limit(Mode.FULL).message


def test_a_new_vnpus_id_is_found_by_comparing_lists(lone):
    host, backend, device = lone
    host.set(4, vnpus={"165": "vir05_1c_8g"})
    with host.edit() as node:
        node["rivals"] = ["vir10_3c_16g"]
    assert backend.create_vnpu(device, "vir05_1c_8g") == 164
    backend.destroy_vnpu(device, 166)
    found = backend.partitions(device)
    assert found.vnpus[1] == Vnpu(id=164, template="vir05_1c_8g", in_use=False, ai_cores=5, ai_cpus=1)
    assert (len(found.vnpus), found.free_ai_cores, found.free_ai_cpus) == (2, 10, 5)
    with pytest.raises(HardwareError, match="not the id of one vNPU"):
        backend.destroy_vnpu(device, 65535)
    assert discover(host)[1] == (device,)


def test_readings_show_vnpus_whoever_made_them(lone):
    host, backend, device = lone
    assert backend.read(device).partitions.vnpus == ()
    ours = backend.create_vnpu(device, "vir05_1c_8g")
    assert [vnpu.id for vnpu in backend.read(device).partitions.vnpus] == [ours]
    host.set(4, vnpus={})
    assert backend.read(device).partitions.vnpus == ()
    host.set(4, vnpus={"170": "vir10_3c_16g"})
    backend.unsliced_lifetime = 0
    assert [vnpu.id for vnpu in backend.read(device).partitions.vnpus] == [170]


def test_a_twin_made_at_the_same_time_is_not_taken_for_ours(lone):
    host, backend, device = lone
    with host.edit() as node:
        node["rivals"] = ["vir05_1c_8g"]
    with pytest.raises(NoAnswerError, match="its id is unknown"):
        backend.create_vnpu(device, "vir05_1c_8g")


def test_a_refusal_with_status_zero_is_a_failure(lone):
    host, backend, device = lone
    host.reply("npu-smi set -t destroy-vnpu", "Failed to get vnpu mode.")
    host.reply("npu-smi info -t info-vnpu", "This command cannot be executed on a VM or container.")
    with pytest.raises(HardwareError, match="did not succeed: Failed to get vnpu mode"):
        backend.destroy_vnpu(device, 164)
    with pytest.raises(UnsupportedError, match="on a VM"):
        backend.partitions(device)
    assert discover(host)[1][0].partitioning == device.partitioning


def test_the_tools_questions_are_answered(host):
    backend, (device, other) = discover(host)
    backend.set_shared(device, True)
    assert (backend.is_shared(device), backend.is_shared(other)) == (True, False)
    with pytest.raises(HardwareError, match="User aborts"):  # it would hit more than we were told
        backend.reset(dataclasses.replace(device, reset_group=(device.name,)))
    backend.reset(device)
    assert (host.chip(4)["resets"], host.chip(6)["resets"]) == (1, 1)
