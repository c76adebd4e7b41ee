import dataclasses
import fcntl
from concurrent.futures import ThreadPoolExecutor

import pytest

from dra.hardware import vendor
from dra.model.container_edits import DeviceNode
from dra.model.devices import MIB, Mode
from dra.model.health import FaultTable
from dra.model.readings import Health, Process, Reading
from dra.policy.config import HealthRules
from dra.policy.faults import level_of
from dra.util.errors import HardwareError, UnsupportedError
from dra.vendors.rebellions.backend import RblnBackend
from dra.vendors.rebellions.groups import Groups
from dra.vendors.rebellions.vendor import Rebellions
from tests.support import hosts, rebellions


def discover(host):
    backend = RblnBackend(host.options)
    return backend, backend.connect([backend.describe(address) for address in backend.addresses()])


@pytest.fixture
def host(tmp_path):
    with rebellions.Host(tmp_path, 4, chips_per_card=2) as host:
        yield host


def test_chips_are_described_and_power_is_counted_once_a_card(host):
    backend, devices = discover(host)
    found = [(each.name, each.card_id, each.chip_id, backend.read(each).card_power_watts) for each in devices]
    assert found == [
        ("rbln0", 0, 0, 17.5),
        ("rbln1", 0, 1, None),
        ("rbln2", 2, 0, 17.5),
        ("rbln3", 2, 1, None),
    ]
    device = devices[2]
    assert (device.vendor, device.model, device.series) == ("rebellions", "RBLN-CA22", "ATOM")
    assert (device.pci_bus_id, device.numa_node, device.pcie_root) == ("0000:2c:00.0", 1, "pci0000:21")
    assert [limit.mode for limit in device.unusable] == [Mode.HARD, Mode.SOFT]


def test_readings_are_joined_by_uuid_and_never_served_twice(host):
    backend, devices = discover(host)
    assert backend.read(devices[2]).utilization_ratio == 0
    host.measured["rbln2"].update(percent=75, celsius=61.5, watts=80)
    host.set_processes([("rbln2", 9, "512MiB"), ("rbln2", 9, "1.5GiB"), ("rbln0", 8, "0B")])
    with host.edit() as node:
        node["devices"][2]["memory"]["used"] = str(2048 * MIB + 1)
    assert backend.read(devices[2]) == Reading(
        health=Health.OK,
        utilization_ratio=0.75,
        temperature_celsius=61.5,
        card_power_watts=80,
        memory_used_bytes=2048 * MIB + 1,
        memory_total_bytes=rebellions.MEMORY_BYTES,
        processes=(Process(9, 2048 * MIB),),
    )
    host.set_processes([("rbln2", 9, "N/A")])
    assert backend.read(devices[2]).processes is None


@pytest.mark.parametrize(
    ("status", "daemon_status", "health"),
    [
        (0, 0, "ok"),
        (0, 1, "warning"),
        (1, 0, "warning"),
        (3, 0, "critical"),
        (5, 0, "alarm"),
        ("", 0, "ok"),
        ("", 1, "alarm"),
    ],
)
def test_the_kernel_driver_decides_health(host, status, daemon_status, health):
    backend, devices = discover(host)
    host.set_status("rbln1", status)
    host.measured["rbln1"]["status"] = daemon_status
    reading = backend.read(devices[1])
    assert (reading.health, reading.temperature_celsius) == (health, None if daemon_status else 35.5)


@pytest.mark.parametrize(
    ("status", "driver", "word", "level"),
    [
        *((status, "3.0.0", "normal", "cordon") for status in (1, 2)),
        *((status, "3.0.0", "normal", "fail") for status in (3, 4)),
        *((status, "3.7.0", "init", "cordon") for status in (1, 2, 3)),
        (3, None, "init", "cordon"),
        (3, "3.7.0", "Fault", "fail"),
        (4, "3.7.0", "normal", "fail"),
    ],
)
def test_a_busy_or_starting_chip_is_withheld_but_never_evicts(host, status, driver, word, level):
    backend, (device, *_) = discover(host)
    with host.edit() as node:
        node["devices"][0]["status"] = word
    host.set_status("rbln0", status)
    host.measured["rbln0"]["status"] = 1
    reading = backend.read(dataclasses.replace(device, driver_version=driver))
    assert level_of(reading, HealthRules(), FaultTable()) == level


def test_each_source_costs_only_its_own_values(host):
    backend, (device, *_) = discover(host)
    host.daemon_fails = True
    with pytest.warns(UserWarning, match="give --rbln-daemon"):
        reading = backend.read(device)
    assert (reading.health, reading.utilization_ratio, reading.memory_used_bytes) == (Health.OK, None, 0)
    assert reading.failed_calls == ("daemon",)
    host.daemon_fails = False
    host.measured["rbln0"]["used_gib"] = 1.5
    host.reply("-j", "driver not loaded", 1)
    with pytest.warns(UserWarning, match="driver not loaded"):
        reading = backend.read(device)
    assert (reading.memory_used_bytes, reading.processes, reading.failed_calls) == (
        1536 * MIB,
        None,
        ("rbln_smi",),
    )
    host.daemon_fails = True
    host.set_status("rbln0", "")
    with pytest.warns(UserWarning, match="rbln"), pytest.raises(HardwareError, match="nothing could be read"):
        backend.read(device)


@pytest.mark.parametrize(
    "text", ["", "[]", "{}", '{"devices": [3]}', '{"devices": [{"npu": 0, "device": "../x"}]}']
)
def test_other_output_is_no_list_of_chips(host, text):
    host.reply("-j", text)
    with pytest.raises(HardwareError, match="printed no list of devices"):
        discover(host)


def test_an_unknown_product_is_not_offered(tmp_path):
    with (
        rebellions.Host(tmp_path, 1, product="RBLN-XX01") as host,
        pytest.raises(UnsupportedError, match="XX01"),
    ):
        discover(host)


def test_groups_take_the_lowest_free_id_and_rbln_smis_own_numbers(host):
    with host.edit() as node:
        for device in node["devices"]:
            device["npu"] = 10 - device["npu"]
        node["devices"][3]["group_id"] = "2"
    backend, devices = discover(host)
    assert [backend.create_group(devices[:2]), backend.create_group(devices[2:3])] == [1, 3]
    assert backend.groups() == host.groups() == {1: ("rbln0", "rbln1"), 2: ("rbln3",), 3: ("rbln2",)}
    backend.destroy_group(1)
    backend.destroy_group(1)
    assert set(host.groups()) == {2, 3}


def test_another_group_and_the_default_group_are_never_touched(host):
    backend, devices = discover(host)
    backend.create_group(devices[:2])
    with pytest.raises(HardwareError, match="rbln1 is already in RSD group 1"):
        backend.create_group(devices[1:3])
    with pytest.raises(HardwareError, match="not one that can be destroyed"):
        backend.destroy_group(0)
    assert [command for command in host.commands() if "group" in command] == ["group -c 1 -a 0,1"]


def test_concurrent_workers_get_different_groups(host, monkeypatch):
    monkeypatch.setattr(Groups, "wait_seconds", 60)
    devices = discover(host)[1]
    with ThreadPoolExecutor(4) as workers:
        ids = workers.map(lambda device: RblnBackend(host.options).create_group([device]), devices)
    assert sorted(ids) == [1, 2, 3, 4]


def test_the_vendors_lock_is_respected_and_observing_needs_none(host, monkeypatch):
    monkeypatch.setattr(Groups, "wait_seconds", 0.05)
    backend, devices = discover(host)
    assert (backend.groups(), list((host.root / "run").iterdir())) == ({}, [])
    with open(host.root / "run/rbln-rsd-group.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(HardwareError, match="another program has held"):
            backend.create_group(devices)
    assert host.groups() == {}


def test_a_group_is_confirmed_and_removed_if_its_node_does_not_appear(host, monkeypatch):
    monkeypatch.setattr(Groups, "wait_seconds", 0.05)
    backend, devices = discover(host)
    with host.edit() as node:
        node["node_directories"] = []
    with pytest.raises(HardwareError, match="rsd1 did not appear"):
        backend.create_group(devices)
    assert host.groups() == {}
    host.reply("group", "done")
    with pytest.raises(HardwareError, match="put nothing into RSD group 1"):
        backend.create_group(devices)


def test_a_container_gets_its_chips_its_group_as_rsd0_and_the_toolkit(host):
    conventions, devices = Rebellions(vendor.Host(host.root)), discover(host)[1]
    edits = (
        conventions.common_edits()
        + conventions.device_edits(devices[3])
        + conventions.set_edits(devices, (), 2)
    )
    assert edits.nodes == (DeviceNode("/dev/rbln3", "/dev/rbln3"), DeviceNode("/dev/rsd0", "/dev/rsd2"))
    assert edits.cdi_devices == ("rebellions.ai/npu=runtime",)
    hosts.write(host.root, "dev/rblnfs0")
    assert conventions.common_edits().cdi_devices[1] == "rebellions.ai/rds=all"


def test_kubernetes_names_are_the_vendors(host):
    conventions, devices = Rebellions(vendor.Host(host.root)), discover(host)[1]
    assert (conventions.resource_name(devices[1]), conventions.plugin_id(devices[1])) == (
        "rebellions.ai/npu",
        "rbln1",
    )
    assert conventions.node_labels(devices)["rebellions.ai/npu.family"] == "atom"
    expected = {"productName": "RBLN-CA22", "pciLinkWidth": "16", "resource.kubernetes.io/numaNode": 0}
    assert expected.items() <= conventions.attributes(devices[1]).items()
