"""The modes that a driver or a backend rules out."""

import pytest

from dra.model.devices import LimitCause, Mode
from dra.util.errors import UnsupportedError
from tests.support import dcmi, npu_smi
from tests.vendors.ascend import test_npu_smi
from tests.vendors.ascend.test_dcmi import discover


def causes(device):
    return {limit.mode: limit.cause for limit in device.unusable}


@pytest.mark.parametrize("tool", ["absent", "in a container", "on the host"])
@pytest.mark.parametrize("supported", [True, False])
def test_hard_mode_on_a_910c_follows_what_its_driver_can_do(tmp_path, tool, supported):
    host = dcmi.Host(tmp_path, "910C", 2)
    host.node.vnpus_on_910c = supported
    if tool != "absent":
        with npu_smi.Host(tmp_path, "910C", (0, 1), in_container=tool == "in a container").edit() as node:
            node["templates"] = node["templates"] if supported else {}
    backend, (device, _) = discover(host)
    if supported:
        assert (causes(device), backend.create_vnpu(device, "vir05_1c_16g")) == ({}, 100)
    else:
        assert causes(device) == {Mode.HARD: LimitCause.TEMPLATES}
        assert causes(device.with_listed_templates(None)) == causes(device)
        assert causes(device.with_listed_templates(device.partitioning)) == {}
        with pytest.raises(UnsupportedError):
            backend.create_vnpu(device, "vir05_1c_16g")


@pytest.mark.parametrize("model", ["910B4", "910C", "310P3"])
def test_npu_smi_in_a_container_offers_no_hard_mode(tmp_path, model):
    backend, (device,) = test_npu_smi.discover(npu_smi.Host(tmp_path, model, (0,), in_container=True))
    assert causes(device) == {Mode.HARD: LimitCause.BACKEND}
    assert backend.read(device).failed_calls == ()
    with pytest.raises(UnsupportedError, match="container"):
        backend.destroy_vnpu(device, 100)


@pytest.mark.parametrize(
    ("model", "driver", "works"),
    [("300I-Duo", "26.0.rc1", False), ("300I-Duo", "26.1.0", True), ("310P3", "25.5.0", True)],
)
def test_soft_mode_on_a_300i_duo_needs_a_newer_driver(tmp_path, model, driver, works):
    host = dcmi.Host(tmp_path, model, 2)
    host.node.driver_version = driver.encode()
    expected = {} if works else {Mode.SOFT: LimitCause.DRIVER_VERSION}
    assert [causes(device) for device in discover(host)[1]] == [expected] * 2


def test_the_advice_on_die_mode_turns_recovery_on_before_it_sets_the_policy(tmp_path):
    host = dcmi.Host(tmp_path, "910C", 2)
    host.node.die_policy = 0
    fix = discover(host)[1][0].limit(Mode.FULL).fix
    assert fix.index("multi-die-policy-cfg-recover -d 1") < fix.index("multi-die-policy -d 1")
