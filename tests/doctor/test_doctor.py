import json
import os
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from dra.hardware.backend import HardwareOptions
from dra.model.options import NodeOptions
from dra.vendors.simulated.backend import SimulatedBackend
from npu_observe.cli.main import main
from npu_observe.doctor import host_checks
from npu_observe.doctor import run as examination
from npu_observe.settings import Settings
from tests.support import dcmi, simulation
from tests.support.daemon import Daemon, wait
from tests.support.fake_docker import FakeDocker
from tests.support.node_env import hard, soft
from tests.support.real_node import until

NO_PORT = "skip: its port is chosen when it starts"
CRI = '[plugins."io.containerd.grpc.v1.cri"]\n'


@pytest.fixture
def doctor(tmp_path, monkeypatch, capsys):
    """Returns the exit status and what is not ok. Nothing outside tmp_path is looked at."""
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "OTEL_EXPORTER_OTLP_ENDPOINT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(examination, "SETTLE_SECONDS", 0)
    (tmp_path / "proc/1").mkdir(parents=True)

    def run(*flags, modes=None, **scenario):
        chips = [{"physicalId": number, "vnpuMode": mode} for number, mode in (modes or {}).items()]
        (tmp_path / "config").write_text(json.dumps({"nodes": {"n": chips}}))
        places = [f"--{name}={tmp_path}" for name in ("host-root", "state-dir", "kubelet-dir", "cdi-dir")]
        simulate = simulation.write_scenario(tmp_path / "scenario", **scenario)
        usual = [
            "--json",
            "--listen=127.0.0.1:0",
            "--node-name=n",
            f"--config={tmp_path}/config",
            f"--simulate={simulate}",
        ]
        status = main(["doctor", *usual, *places, *flags])
        checks = json.loads(capsys.readouterr().out)
        assert all(check["fix"] for check in checks if check["status"] in ("warn", "fail"))
        return status, {c["check"]: f"{c['status']}: {c['message']}" for c in checks if c["status"] != "ok"}

    return run


def test_warnings_fail_only_a_strict_run(doctor):
    assert doctor("--driver=none") == (0, {"chips": "warn: they are simulated", "daemon": NO_PORT})
    assert doctor("--driver=none", "--strict")[0] == 1


def test_it_names_each_fault_of_a_node(doctor, tmp_path):
    (tmp_path / "checkpoint").mkdir()
    (tmp_path / "checkpoint/abc.json").write_text("{")
    (tmp_path / "k8s.npu.huawei.com-npu_def.json").write_text("{}")
    backend = SimulatedBackend(HardwareOptions(simulate="910B4:8", state_dir=tmp_path))
    backend.set_shared(backend.describe(backend.addresses()[5]), True)
    status, problems = doctor(
        modes={0: "soft", 9: "hard"},
        driverVersion="24.1.0",
        missingFiles=["libvruntime.so", "davinci_manager"],
        chips={2: {"health": "critical", "faultCodes": ["80E18402"]}, 3: {"vnpus": ["vir05_1c_8g"]}},
    )
    assert status == 1
    expected = {
        "health": "fail: npu-2 reports critical, fault 80E18402",
        "driver-version": "fail: npu-0 in soft mode: driver 24.1.0 is too old",
        "device-nodes": "fail: the host lacks /dev/davinci_manager",
        "vcann-rt": "fail: the host lacks /opt/xpu/lib/libvruntime.so",
        "modes": "warn: the config names physicalId 9",
        "kubelet": "fail: there is no",
        "checkpoint": f"fail: {tmp_path}/checkpoint/abc.json is damaged",
        "cdi-files": f"warn: {tmp_path}/k8s.npu.huawei.com-npu_def.json is not in the checkpoint",
        "vnpus": "warn: npu-3 has vNPUs that no claim explains",
        "share-flag": "warn: it is on for npu-5",
        "api-server": "skip",
        "cdi": "skip",
    }
    assert {name: problems.get(name, "")[: len(text)] for name, text in expected.items()} == expected


def test_the_fix_for_a_running_claims_lost_files_works(monkeypatch, capsys):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(examination, "SETTLE_SECONDS", 0)

    def fixes():
        main(["doctor", "--json", f"--host-root={node.site.root}", *map(str, node.flags)])
        failed = (check for check in json.loads(capsys.readouterr().out) if check["status"] == "fail")
        topics = ("cdi-files", "vnpus", "share-flag")
        return {
            check["check"]: check["fix"].partition(",")[0] for check in failed if check["check"] in topics
        }

    with Daemon(modes={0: "soft", 1: "hard"}, count=2) as node:
        (node.site.root / "proc/1").mkdir(parents=True)
        for claim in (node.site.tenant("a", 0, **soft()), node.site.tenant("b", 1, **hard())):
            assert not node.prepare(claim).error
            node.site.run(claim)
        node.stop()  # or it would mend the vNPU before doctor looks
        simulation.reboot(node.site.state_dir)
        lost_flag = {"share-flag": "delete the claim's pods"}
        assert fixes() == {"vnpus": "wait for the running daemon to make it again", **lost_flag}
        node.start()
        until(lambda: simulation.vnpus(node.site.state_dir) and fixes() == lost_flag, "the vNPU")
        shutil.rmtree(node.site.cdi_dir)
        assert fixes() == dict.fromkeys(("cdi-files", "share-flag"), "restart the daemon")
        node.stop()
        node.start()
        until(lambda: len(list(node.site.cdi_dir.glob("*.json"))) == 2, "the CDI files")
        assert fixes() == {}


def test_unknown_health_is_told_as_the_daemon_treats_it(doctor, tmp_path):
    chips = {1: {"health": "unknown"}}
    assert doctor(chips=chips)[1]["health"] == (
        "warn: npu-1 reports unknown, which withholds it after 60 s if other chips know their health"
    )
    (tmp_path / "devices.json").write_text(json.dumps({"health.v1": {"npu-1": {"long_unknown": True}}}))
    assert doctor(chips=chips)[1]["health"].startswith("fail: npu-1 is withheld because its health has long")
    assert "health" not in doctor()[1]


def test_dual_die_mode_and_a_silent_chip_are_named(doctor):
    _, problems = doctor(model="910C", count=2, dieMode="dual", chips={1: {"calls": {"read": "error"}}})
    assert "dual-die mode is on" in problems["die-mode"]
    assert problems["health"].startswith("fail: cannot read npu-1")


def test_headers_that_would_travel_in_the_clear_are_a_warning(doctor, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "api-key=secret")
    with socket.create_server(("127.0.0.1", 0)) as collector:
        endpoint = f"127.0.0.1:{collector.getsockname()[1]}"
        found = doctor("--driver=none", f"--otlp-endpoint={endpoint}", count=1)[1]["otlp"]
    assert found == f"warn: the OTLP headers travel in the clear to http://{endpoint}"


def test_an_unknown_sampler_is_a_warning(doctor, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "xray")
    with socket.create_server(("127.0.0.1", 0)) as collector:
        flag = f"--otlp-endpoint=127.0.0.1:{collector.getsockname()[1]}"
        assert doctor("--driver=none", flag, count=1)[1]["otlp"].startswith("warn: OTEL_TRACES_SAMPLER is")


def test_the_collector_must_accept_a_connection(doctor):
    with socket.socket() as collector:
        collector.bind(("127.0.0.1", 0))
        flags = ("--driver=none", f"--otlp-endpoint=127.0.0.1:{collector.getsockname()[1]}")
        assert doctor(*flags, count=1)[1]["otlp"].startswith("fail: cannot reach")
        collector.listen()
        assert "otlp" not in doctor(*flags, count=1)[1]


@pytest.mark.parametrize(
    ("runtime", "files", "status"),
    [
        ("containerd://1.7.20", {"config.toml": "version = 2"}, "fail"),
        ("containerd://2.0.4", {"config.toml": "version = 2"}, "ok"),
        ("containerd://1.7.1", {"config.toml": CRI + "enable_cdi = true"}, "fail"),
        ("containerd://2.1.0", {"config.toml": CRI + "enable_cdi = false"}, "fail"),
        ("containerd://2.1.0", {"config.toml": CRI + 'cdi_spec_dirs = ["/etc/cdi"]'}, "fail"),
        ("containerd://2.1.0", {"config.toml": CRI + 'cdi_spec_dirs = ["/run/cdi/"]'}, "ok"),
        (
            "containerd://1.7.20-k3s1",
            {"config.toml": 'imports = ["*.d"]', "a.d": CRI + "enable_cdi = true"},
            "ok",
        ),
        ("containerd://2.1.0", {"config.toml": "[oops"}, "skip"),
        (None, {"config.toml": "version = 2"}, "warn"),
        (None, {"config.toml": "version = 3"}, "ok"),
        ("cri-o://1.34.0", {}, "skip"),
    ],
)
def test_cdi_is_judged_by_containerd_s_version_and_config(tmp_path, runtime, files, status):
    (tmp_path / "proc/1").mkdir(parents=True)
    (tmp_path / "etc/containerd").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / "etc/containerd" / name).write_text(text)
    options = NodeOptions(node_name="n", cdi_dir=Path("/var/run/cdi"))
    settings = Settings(node=options, hardware=HardwareOptions(host_root=tmp_path))
    assert [check.status for check in host_checks.check_cdi(settings, runtime)] == [status]


def test_dcmi_passes_when_it_answers_and_its_error_shows_when_it_does_not(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)
    host = dcmi.Host(tmp_path / "host", "910B4", 2)

    def run():
        status = main(
            ["doctor", "--json", "--driver=none", "--listen=127.0.0.1:0", *map(str, host.arguments)]
        )
        return status, {check["check"]: check for check in json.loads(capsys.readouterr().out)}

    status, checks = run()
    assert (status, checks["dcmi"]["status"], checks["health"]["status"]) == (0, "ok", "ok")
    next(host.options.host_root.rglob("libdcmi.so")).unlink()
    status, checks = run()
    assert status == 1
    assert "dcmi: libdcmi.so is not at" in checks["chips"]["message"]


@pytest.mark.parametrize(
    ("health", "code", "status"),
    [("alarm", "81078605", "warn"), ("warning", "80E18402", "fail"), ("alarm", "12345678", "fail")],
)
def test_a_fault_fails_exactly_when_the_daemon_withholds_the_chip(doctor, health, code, status):
    _, problems = doctor("--driver=none", count=1, chips={0: {"health": health, "faultCodes": [code]}})
    assert problems["health"].startswith(f"{status}: npu-0 reports {health}, fault {code}")


def test_a_hard_chip_without_templates_fails(doctor, tmp_path):
    chips = [{"chipName": "910B4", "totalAiCore": 20, "totalAiCpu": 7, "templates": []}]
    (tmp_path / "templates").write_text(json.dumps({"chips": chips}))
    _, problems = doctor(f"--templates={tmp_path}/templates", count=1, modes={0: "hard"})
    assert problems["modes"] == "fail: npu-0 in hard mode: no vNPU templates are known for 910B4"


def test_it_sees_what_the_running_daemon_withholds_and_why(monkeypatch, capsys):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(examination, "SETTLE_SECONDS", 0)

    def findings():
        flags = (*node.flags, f"--host-root={node.site.root}", f"--listen={node.address}")
        main(["doctor", "--json", *map(str, flags)])
        return [f"{c['check']} {c['status']}: {c['message']}" for c in json.loads(capsys.readouterr().out)]

    refusing = {"1": {"calls": {"set_shared": "error"}}}
    with Daemon(modes={0: "soft", 1: "soft"}, count=2, chips=refusing) as node:
        (node.site.root / "proc/1").mkdir(parents=True)
        assert not node.prepare(node.site.tenant("a", 0, **soft())).error
        claim = node.site.tenant("b", 1, **soft())
        assert all(node.prepare(claim).error for _ in range(2))
        node.site.configure({}, nodes={"node-1": [{"physicalId": 1, "vnpuMode": "soft"}], "node2": []})
        until(lambda: (node.site.state_dir / "devices.json").exists(), "the saved failures")
        found = "\n".join(findings())
        assert "daemon ok" in found
        assert "prepares fail: npu-1 is withheld: its prepares keep failing" in found
        assert "modes warn: npu-0 takes no new pods: it changes to full mode once these claims end" in found
        assert "config warn: the config has an entry for node2, but the cluster has no such node" in found


def test_a_dead_loop_fails(doctor):
    class Dead(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(503)
            self.end_headers()
            self.wfile.write(b"stopped publishing slices\n")

    with HTTPServer(("127.0.0.1", 0), Dead) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        status, problems = doctor("--driver=none", f"--listen=127.0.0.1:{server.server_port}", count=1)
    assert (status, problems["daemon"]) == (1, "fail: /healthz fails: stopped publishing slices")


def test_a_chip_that_its_past_keeps_out_fails_with_the_daemons_reason(doctor, tmp_path):
    _, problems = doctor("--driver=none", count=1, chips={0: {"doubleBitErrors": 2}})
    assert problems["health"] == "fail: npu-0 is unhealthy: its memory has 2 new double-bit errors"
    saved = {"health.v1": {"npu-0": {"double_bit_accepted": 2, "link_reason": "its RoCE link is down"}}}
    (tmp_path / "devices.json").write_text(json.dumps(saved))
    _, problems = doctor(count=1, chips={0: {"doubleBitErrors": 2}})
    assert problems["health"] == "fail: npu-0 is unhealthy: its RoCE link is down"


def test_it_names_what_a_node_of_plain_containers_lacks(doctor, tmp_path):
    status, problems = doctor("--driver=containers")
    assert status == 1
    assert problems["runtime"].startswith("fail: there is no socket of Docker or containerd")
    assert problems["cdi-spec"].startswith("fail: cannot read")

    docker = wait(FakeDocker(tmp_path / "run/docker.sock").start())
    docker.run("chat", 0, AutoRemove=True)
    _, problems = doctor("--driver=containers", "--recover-containers")
    wait(docker.stop())
    assert "runtime" not in problems
    assert "has CDI off" in problems["cdi"]
    assert "docker/chat would keep its reset group from a recovery" in problems["recovery"]


def test_a_hot_chip_gets_a_warning_and_a_cordon_code_is_not_called_ok(doctor):
    _, problems = doctor("--driver=none", chips={"1": {"temperature": 104}})
    assert problems["health"] == "warn: npu-1 runs hot: it is at 104 °C, above 85 °C"
    _, problems = doctor("--driver=none", chips={"1": {"faultCodes": ["8118043C"]}})
    assert problems["health"].startswith("fail: npu-1 reports fault 8118043C")
