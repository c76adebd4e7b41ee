"""The real daemon on each real backend."""

from tests.support import dcmi, npu_smi, rebellions
from tests.support.daemon import Daemon
from tests.support.node_env import hard
from tests.support.real_node import until


def shows(node, metric, value, **labels):
    return until(lambda: node.page().by(metric, "device", **labels).get(labels["device"]) == value, metric)


def test_a_claim_gets_and_returns_a_vnpu_through_dcmi(tmp_path):
    host = dcmi.Host(tmp_path, "910B4", 2, with_dependency=True)
    host.set(1, crc_errors=3)
    with Daemon(*host.arguments, "--link-interval", "0.2", modes={1: "hard"}, simulated=False) as node:
        claim = node.site.tenant("a", 1, device_class="hard", **hard(10, 4))
        assert not node.prepare(claim).error
        assert host.vnpus(1) == {116: "vir10_4c_16g_m"}
        shows(node, "npu_hccs_crc_errors_total", 3, device="npu-1", link="7")
        assert node.unprepare(claim) == ""
        assert host.vnpus(1) == {}


def test_a_claim_gets_and_returns_a_vnpu_through_npu_smi(tmp_path):
    host = npu_smi.Host(tmp_path, physical_ids=(4,))
    flags = ("--backend", "npu-smi", "--host-root", tmp_path, "--link-interval", "0", "--interval", "2")
    with Daemon(*flags, modes={4: "hard"}, simulated=False) as node:
        claim = node.site.tenant("a", 4, device_class="hard", **hard())
        assert not node.prepare(claim).error
        assert host.chip(4)["vnpus"] == {"164": "vir05_1c_8g"}
        assert node.unprepare(claim) == ""
        assert host.chip(4)["vnpus"] == {}


def test_a_rebellions_chip_fails_and_recovers_in_the_metrics(tmp_path):
    with (
        rebellions.Host(tmp_path, 2) as host,
        Daemon(*host.arguments, "--driver", "none", simulated=False) as node,
    ):
        shows(node, "npu_device_temperature_celsius", 35.5, device="rbln1")
        for status, healthy in ((3, 0), (0, 1)):
            host.set_status("rbln1", status)
            shows(node, "npu_device_healthy", healthy, device="rbln1")
    assert not any("group" in command for command in host.commands())
