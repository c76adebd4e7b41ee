import asyncio
import dataclasses
import json
import sys

import pytest

import dra.vendors
from dra.hardware.backend import HardwareOptions
from dra.util.errors import InputError
from dra.vendors import registry
from dra.vendors.names import vendor_names
from npu_observe.billing.prices import parse_prices
from npu_observe.cli.main import main
from npu_observe.demo import objects
from tests.support import hosts, snapshots
from tests.support.node_harness import Core, eventually
from tests.support.tiny_vendor import TINY


@pytest.fixture
def chips(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "VENDORS", [*registry.VENDORS, TINY])  # the one line that a vendor adds
    for name in ("tiny0", "tiny1"):
        (tmp_path / name).touch()
    return tmp_path


@pytest.fixture
def folder(chips, tmp_path_factory, monkeypatch):
    """As if dra/vendors/tiny/names.py existed."""
    parent = tmp_path_factory.mktemp("vendors")
    hosts.write(parent, "tiny/__init__.py", "")
    hosts.write(parent, "tiny/names.py", "from tests.support.tiny_vendor import NAMES\n")
    monkeypatch.setattr(dra.vendors, "__path__", [*dra.vendors.__path__, str(parent)])
    vendor_names.cache_clear()
    yield
    vendor_names.cache_clear()
    for name in ("dra.vendors.tiny", "dra.vendors.tiny.names"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("name", ["gpu-0", "npu-x", "rbln0a", "tiny0", ""])
def test_an_unknown_device_is_nobodys(name):
    assert registry.for_device(name) is None


def test_every_vendor_is_found_by_its_names(folder):
    found = {each.driver: each for each in vendor_names()}
    vendors = [each.conventions(registry.host(HardwareOptions())) for each in registry.VENDORS]
    assert found.keys() == {each.driver_name for each in vendors}
    for vendor in vendors:
        names, chip = found[vendor.driver_name], dataclasses.replace(snapshots.device(0), model="M")
        assert vendor.resource_name(chip).startswith(f"{names.resource_domain}/")
        assert vendor.attributes(chip)[names.model_attribute] == "M"


def test_a_new_vendors_models_are_priced_with_or_without_its_brand(folder):
    with pytest.raises(InputError, match="given twice"):
        parse_prices(["T1=1", "Tiny-T1=2"])


async def test_a_new_vendors_chips_are_offered_prepared_and_judged(chips, folder, monkeypatch, capsys):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("tests.support.node_harness.DRIVER", "npu.tiny.example")
    monkeypatch.setattr(objects, "DRIVER", "npu.tiny.example")
    core = Core()
    await core.api.start(core.kubeconfig)
    try:
        await core.start(hardware={"backend": "tiny", "vendor_flags": {"tiny-dir": str(chips)}})
        assert core.published()["tiny1"]["attributes"]["model"] == {"string": "T1"}
        claim = core.claim("a", [core.pod("a", {"main": ["a"]})], [objects.result("node-1", "tiny1", "npu")])
        given = core.given(await core.prepare(claim))
        assert (given["env"], list(given["nodes"])) == ({"TINY_CHIP": "tiny1"}, ["/dev/tiny1"])
        assert await core.unprepare(claim) == ""
        (chips / "tiny0").write_text("7")
        await eventually(lambda: core.published()["tiny0"].get("taints"))
        core.configure({1: "soft"})
        await eventually(lambda: "handed out whole" in core.chip(1).withheld_reason)
        await core.stop()
        core.api.objects["npunodes"].clear()  # so that `status` has only the slice to go by
        await asyncio.to_thread(main, ["status", "--json", f"--kubeconfig={core.kubeconfig}"])
        assert [each["model"] for each in json.loads(capsys.readouterr().out)["models"]] == ["T1"]
    finally:
        await core.stop()
        await core.api.stop()
        core.remove()


def test_a_new_vendor_has_its_flags_and_checks(chips, capsys):
    main(
        ["doctor", "--json", "--driver=none", "--listen=127.0.0.1:0", "--backend=tiny", f"--tiny-dir={chips}"]
    )
    checks = {check["check"]: check["message"] for check in json.loads(capsys.readouterr().out)}
    assert (checks["chips"], checks["tiny"]) == ("2 of T1, through the tiny backend", "2 tiny chips")
