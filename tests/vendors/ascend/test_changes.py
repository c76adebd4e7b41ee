"""The driver's habits when it changes a chip: files, refusals, and changes that stop half way."""

import os
import threading
import types

import pytest

from dra.hardware.workers.pool import Limits
from dra.util.errors import BusyError, HardwareError, NotAttemptedError
from dra.vendors.ascend import flag_change, resets, smi_reset
from dra.vendors.ascend.dcmi import DcmiBackend
from dra.vendors.registry import hardware_client
from tests.support import dcmi, hosts, npu_smi
from tests.vendors.ascend import test_npu_smi
from tests.vendors.ascend.test_dcmi import discover

TEMPLATE = "vir05_1c_8g"


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(flag_change, "_RETRY_PAUSES", (0, 0, 0))


@pytest.fixture
def host(tmp_path):
    return dcmi.Host(tmp_path, "910B4", 2)


@pytest.mark.parametrize("recover", [None, "enable"])
def test_under_a_read_only_root_vnpus_need_a_config_that_disables_recovery(host, recover):
    backend, (device, _) = discover(host)
    made = backend.create_vnpu(device, TEMPLATE)
    config = host.container_root / "etc/vnpu.cfg"
    assert f"0:{made}:" in config.read_text()
    if recover is None:
        config.unlink()
    host.node.read_only_root = 1
    with pytest.raises(HardwareError, match=r"-8014.*/etc/vnpu.cfg.*vnpu_config_recover:disable"):
        backend.create_vnpu(device, TEMPLATE)
    with pytest.raises(HardwareError, match=r"-8014.*/etc/vnpu.cfg"):
        backend.destroy_vnpu(device, made)
    assert list(host.vnpus(0)) == [made]
    config.write_text("vnpu_config_recover:disable\n[vnpu-config start]\n[vnpu-config end]\n")
    second = backend.create_vnpu(device, TEMPLATE)
    backend.destroy_vnpu(device, made)
    assert list(host.vnpus(0)) == [second]


async def test_a_reset_stopped_by_the_hosts_read_only_file_was_not_attempted(host):
    hosts.write(host.container_root, "host/etc/custom_process.cfg")
    host.node.read_only_root = 1
    hardware = hardware_client(host.options)
    try:
        device, _ = (await hardware.discover()).devices
        with pytest.raises(NotAttemptedError, match=r"-8014.*link /host-etc/custom_process.cfg to /dev/null"):
            await hardware.reset(device)
        assert host.chips[0].resets == 0
        (host.container_root / "host-etc").mkdir()
        (host.container_root / "host-etc/custom_process.cfg").symlink_to("/dev/null")
        await hardware.reset(device)
        assert host.chips[0].resets == 1
    finally:
        await hardware.close()


@pytest.mark.parametrize(
    ("function", "code", "attempted"),
    [
        *(("set_device_reset", code, False) for code in (-8002, -8013, -8020, -8255, 7)),
        *(("set_device_reset", code, True) for code in (-8005, -8006, -8015)),
        *(("get_device_resource_info", code, False) for code in (-8005, -8006, -8013)),
        ("get_card_list", -8005, False),
    ],
)
def test_a_reset_says_whether_it_reached_the_chip(host, function, code, attempted):
    backend, (device, _) = discover(host)
    host.fail(function, code, chip=1 if function == "get_device_resource_info" else None)
    with pytest.raises(HardwareError, match=str(code)) as caught:
        backend.reset(device)
    assert isinstance(caught.value, NotAttemptedError) is not attempted


def test_a_reset_without_the_partner_card_was_not_attempted(tmp_path):
    host = dcmi.Host(tmp_path, "910C", 16)
    device = discover(host)[1][2]
    for die in (10, 11):
        host.set(die, dead=1)
    with pytest.raises(NotAttemptedError, match="partner card 5"):
        DcmiBackend(host.options).reset(device)


def test_a_reset_that_cannot_find_the_partner_card_was_not_attempted(tmp_path):
    host = dcmi.Host(tmp_path, "910C", 4)
    backend, devices = discover(host)
    host.fail("get_netdev_brother_device", -8009)
    with pytest.raises(NotAttemptedError, match="partner card cannot be found"):
        backend.reset(devices[0])


@pytest.mark.parametrize("has_file", [True, False])
def test_an_older_driver_is_known_to_list_processes_by_its_file(host, has_file):
    host.node.driver_version = b"25.5.0"
    if not has_file:
        (host.root / "etc/custom_process.cfg").unlink()
    backend, (device, _) = discover(host)
    host.fail("get_device_resource_info", chip=1)
    with pytest.raises(HardwareError, match="-8005") as caught:
        backend.reset(device)
    assert isinstance(caught.value, NotAttemptedError) is has_file


def test_a_reset_may_take_the_six_minutes_that_npu_smi_announces(host, monkeypatch):
    slept = []
    clock = types.SimpleNamespace(sleep=slept.append, monotonic=lambda: sum(slept))
    monkeypatch.setattr("dra.vendors.ascend.dcmi.time", clock)
    host.set(1, boot_polls=355)
    backend, (device, _) = discover(host)
    backend.boot_poll_seconds = 1
    backend.reset(device)
    assert sum(slept) == 356
    assert resets.BOOT_SECONDS < smi_reset.SECONDS < Limits().reset


@pytest.mark.parametrize(
    ("node", "other_chip", "cause"),
    [
        ({"read_only_process_file": True}, {}, "link /host-etc/custom_process.cfg"),
        ({}, {"held": True}, "in use"),
        ({}, {"process_error": -5}, "processes of npu-6 cannot be listed"),
        ({"board": "0x33"}, {"process_error": -5}, "status 211.*processes of npu-6 cannot be listed"),
        ({}, {"processes": [(7, "train", 100)]}, "npu-6 runs a process"),
    ],
)
def test_a_reset_that_npu_smi_refuses_was_not_attempted(tmp_path, node, other_chip, cause):
    host = npu_smi.Host(tmp_path)
    with host.edit() as state:
        state.update(node)
    backend, (device, _) = test_npu_smi.discover(host)
    host.set(6, **other_chip)
    with pytest.raises(NotAttemptedError, match=cause):
        backend.reset(device)
    assert host.chip(4)["resets"] == 0


def test_npu_smi_resets_no_chip_that_only_looks_idle_in_its_table(tmp_path):
    host = npu_smi.Host(tmp_path, "310P3")
    backend, (device, _) = test_npu_smi.discover(host)
    host.set(4, processes=[(7, "serve", 100)], process_error=-5)
    assert backend.read(device).processes == ()
    with pytest.raises(NotAttemptedError, match="processes of npu-4 cannot be listed"):
        backend.reset(device)
    assert host.chip(4)["resets"] == 0


def test_npu_smis_exit_status_says_whether_a_reset_reached_the_chip(tmp_path):
    host = npu_smi.Host(tmp_path)
    backend, (device, _) = test_npu_smi.discover(host)
    host.reply("npu-smi info -t proc-mem", "Error parameter of -t", 215)
    for status, attempted in {211: True, 201: True, 214: False, 7: False}.items():
        host.reply("npu-smi set -t reset", "\tStatus : Fail\n\tMessage : Failed to reset server", status)
        with pytest.raises(HardwareError, match=f"status {status}") as caught:
            backend.reset(device)
        assert isinstance(caught.value, NotAttemptedError) is not attempted


def test_a_busy_chip_is_asked_again_and_counted_if_it_stays_busy(host):
    backend, (device, _) = discover(host)
    host.set(0, busy_calls=2)
    reading = backend.read(device)
    assert (reading.health, reading.failed_calls, host.chips[0].busy_calls) == ("ok", (), 0)
    host.fail("get_device_temperature", -8013)
    host.fail("get_device_voltage", -8255)
    assert backend.read(device).failed_calls == ("temperature",)


@pytest.mark.parametrize("function", ["get_multi_die_policy", "get_vdevice_mode"])
def test_a_busy_driver_rules_no_mode_out(tmp_path, function):
    host = dcmi.Host(tmp_path, "910C", 2)
    host.fail(function, -8013)
    with pytest.raises(BusyError):
        discover(host)


def test_the_share_flag_is_set_once_the_driver_forgets_an_ended_container(host):
    backend, (device, _) = discover(host)
    host.set(0, held=1)
    namespaces = host.root / "proc/uda/namespace_node"
    namespaces.parent.mkdir(parents=True)
    os.mkfifo(namespaces)

    def forget_when_read():
        with open(namespaces, "w"):
            host.set(0, held=0)

    threading.Thread(target=forget_when_read, daemon=True).start()
    backend.set_shared(device, True)
    assert backend.is_shared(device)


@pytest.mark.parametrize("source", ["dcmi", "npu-smi"])
@pytest.mark.parametrize("shared", [True, False])
def test_a_flag_that_the_second_die_refuses_is_undone_on_the_first(tmp_path, source, shared):
    host = dcmi.Host(tmp_path, "910C", 2) if source == "dcmi" else npu_smi.Host(tmp_path, "910C", (0, 1))
    backend, dies = discover(host) if source == "dcmi" else test_npu_smi.discover(host)
    host.set(0, shared=not shared)
    host.set(1, shared=not shared, held=True)
    with pytest.raises(BusyError):
        backend.set_shared(dies[0], shared)
    assert [backend.is_shared(die) for die in dies] == [not shared] * 2
    host.set(0, shared=shared)
    assert [backend.is_shared(die) for die in dies] == [shared, not shared]
    host.set(1, held=False)
    backend.set_shared(dies[1], shared)
    assert [backend.is_shared(die) for die in dies] == [shared] * 2
