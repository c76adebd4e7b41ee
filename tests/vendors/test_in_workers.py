"""The real backends behind the worker pool, and the `devices` command on top."""

import asyncio
import contextlib
import dataclasses
import io
import json
import os

import pytest

from dra.hardware.workers.pool import Limits
from dra.model.devices import MIB
from dra.model.readings import Health
from dra.util.errors import HardwareError, NoAnswerError
from dra.vendors.registry import hardware_client
from npu_observe.cli.main import main
from tests.support import captures, dcmi, npu_smi, rebellions

QUICK = Limits(call=2, patience=0.1, probe_pause=0.1)


@contextlib.asynccontextmanager
async def pool(options, limits=QUICK):
    hardware = hardware_client(options, limits)
    try:
        yield hardware
    finally:
        await hardware.close()


async def test_the_librarys_own_dependencies_are_found_under_the_hosts_root(tmp_path, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    host = dcmi.Host(tmp_path, "910B4", 2, with_dependency=True)
    async with pool(host.options, Limits()) as hardware:
        inventory = await hardware.discover()
        assert (len(inventory.devices), inventory.problems) == (2, ())
        (tmp_path / dcmi.LIBRARY_DIR / "common/libdrvdsmi_host.so").unlink()
        assert "libdrvdsmi_host.so: cannot open" in (await hardware.discover()).problems[0]


@pytest.mark.parametrize("trouble", ["hang", "crash"])
async def test_a_chip_that_hangs_or_crashes_costs_only_its_own_readings(tmp_path, trouble):
    host = dcmi.Host(tmp_path, "910C", 16)
    host.node.vnpus_on_910c = 1
    async with pool(host.options) as hardware:
        devices = (await hardware.discover()).devices
        getattr(host, trouble)(chip=3)
        results = await asyncio.gather(*map(hardware.read, devices), return_exceptions=True)
        assert isinstance(results.pop(3), NoAnswerError)
        assert [reading.health for reading in results] == [Health.OK] * 15
        assert {await hardware.create_vnpu(devices[4], "vir05_1c_16g")} == set(host.vnpus(4))
        host.recover()
        host.set(3, temperature=77)
        reading = None
        while reading is None:
            await asyncio.sleep(0.05)
            with contextlib.suppress(HardwareError):
                reading = await hardware.read(devices[3])
        assert reading.temperature_celsius == 77


async def test_a_vnpu_made_just_before_a_crash_is_seen_by_the_next_worker(tmp_path):
    host = dcmi.Host(tmp_path, "910B4", 1)
    async with pool(host.options, Limits()) as hardware:
        (device,) = (await hardware.discover()).devices
        host.crash("after_create")
        with pytest.raises(NoAnswerError):
            await hardware.create_vnpu(device, "vir05_1c_8g")
        assert [vnpu.id for vnpu in (await hardware.partitions(device)).vnpus] == [100]


async def test_auto_falls_back_to_npu_smi_and_says_why(tmp_path):
    host = npu_smi.Host(tmp_path)
    dcmi.Host(tmp_path, "910B4", 1).fail("init", -8005)
    async with pool(dataclasses.replace(host.options, backend="auto"), Limits()) as hardware:
        inventory = await hardware.discover()
    assert (inventory.backend, [device.name for device in inventory.devices]) == (
        "npu-smi",
        ["npu-4", "npu-6"],
    )
    assert inventory.problems == ("dcmi: dcmi_init returned -8005: internal error",)


@pytest.fixture
def devices(capsys, monkeypatch):
    for name in [name for name in os.environ if name.startswith("NPU_OBSERVE_")]:
        monkeypatch.delenv(name)

    def run(*arguments, stdin=b""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        return (main(["devices", *map(str, arguments)]), *capsys.readouterr())

    return run


def test_devices_lists_a_chip_that_cannot_be_read_with_nulls(tmp_path, devices):
    host = dcmi.Host(tmp_path, "310P3", physical_ids=(3,))
    host.set(3, ai_core=25)
    status, output, errors = devices("--json", *host.arguments)
    assert (status, errors) == (0, "")
    assert json.loads(output) == [
        {
            "name": "npu-3",
            "physical_id": 3,
            "card_id": 32768,
            "chip_id": 0,
            "model": "310P3",
            "series": "310P",
            "pci_bus_id": "0000:81:00.0",
            "health": "ok",
            "utilization_ratio": 0.25,
            "temperature_celsius": 41,
            "power_watts": 92.5,
            "memory_used_bytes": 3000 * MIB,
            "memory_total_bytes": 21525 * MIB,
        }
    ]
    host.crash("get_device_health")
    status, output, errors = devices(*host.arguments)
    assert output.splitlines()[1].split()[5:] == ["unknown", "-", "-", "-", "-", "/", "21525"]
    assert (status, "npu-3: read crashed" in errors) == (0, True)


def test_devices_says_why_it_found_no_chip(tmp_path, devices):
    status, output, errors = devices(*dcmi.Host(tmp_path, "910A", 1).arguments)
    assert (status, output) == (1, "")
    assert "found no chips: dcmi: npu-0: '910B' is a chip of the 910A generation" in errors


def test_devices_lists_rebellions_chips(tmp_path, devices):
    with rebellions.Host(tmp_path, 2) as host:
        status, output, errors = devices("--json", *host.arguments)
    found = [(chip["name"], chip["series"], chip["power_watts"]) for chip in json.loads(output)]
    assert (status, errors, found) == (0, "", [("rbln0", "ATOM", 17.5), ("rbln1", "ATOM", 17.5)])


def test_devices_never_simulates_silently(tmp_path, devices):
    status, output, errors = devices(
        "--simulate", "910B4:2", "--host-root", tmp_path, "--state-dir", tmp_path / "s"
    )
    assert (status, len(output.splitlines()), "simulated" in errors) == (0, 3, True)


def test_devices_leaves_null_what_text_does_not_tell(devices):
    text = captures.read("info_310p3_25.5.1_2cards")
    status, output, errors = devices("--json", "--from-text", "-", stdin=text.encode("utf-16"))
    found = [
        (chip["name"], chip["physical_id"], chip["card_id"], chip["power_watts"])
        for chip in json.loads(output)
    ]
    assert (status, errors, found) == (0, "", [(None, None, 4, None), (None, None, 5, None)])


def test_devices_names_910b_chips_only_on_a_whole_server(devices):
    whole = captures.read("info_910b3_24.1.rc1.b030_8cards")
    in_slots = whole.replace("| 0     910B3", "| 8     910B3")
    for text, ids in (
        (whole, list(range(8))),
        (in_slots, [None] * 8),
        (captures.read("info_910b2c_23.0.2.1_procs"), [None] * 2),
    ):
        listed = json.loads(devices("--json", "--from-text", "-", stdin=text.encode())[1])
        assert [chip["physical_id"] for chip in listed] == ids
        assert [chip["name"] for chip in listed] == [None if n is None else f"npu-{n}" for n in ids]
        assert ("does not tell" in devices("--from-text", "-", stdin=text.encode())[2]) == (None in ids)


def test_devices_warns_of_a_generation_that_it_would_not_offer(devices):
    status, output, errors = devices("--from-text", captures.path("info_910a_22.0.3.1"))
    assert (status, len(output.splitlines()), errors.count("of the 910A generation")) == (0, 9, 1)


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"\x1b[2Jhello\x07", "starts with 'hello\\x07'"), (b"\0\1", "not text"), (b" " * (MIB + 1), "1 MiB")],
    ids=["words", "binary", "large"],
)
def test_devices_refuses_other_input_in_one_line(devices, data, message):
    status, output, errors = devices("--from-text", "-", stdin=data)
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert errors.startswith("npu-observe: standard input: ")
    assert message in errors
