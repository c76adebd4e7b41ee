import os
import re
import subprocess
import sys

import pytest

from npu_observe.cli.main import main
from tests.support import simulation
from tests.support.daemon import Daemon, clean_environment
from tests.support.node_env import hard, soft
from tests.support.otlp import Receiver
from tests.support.real_node import until


def test_a_share_shows_in_metrics_and_traces_from_prepare_to_unprepare_across_a_kill():
    with (
        Receiver() as receiver,
        Daemon(
            "--otlp-endpoint",
            receiver.grpc_endpoint,
            modes={0: "soft", 1: "hard"},
            env={"OTEL_BSP_SCHEDULE_DELAY": "100"},
        ) as node,
    ):
        share, vnpu = (
            node.site.tenant("a", 0, namespace="team", **soft(25, "4Gi")),
            node.site.tenant("b", 1, **hard()),
        )
        assert not node.prepare(share).error
        assert not node.prepare(vnpu).error
        node.site.run(share)
        trace_id = share["metadata"]["uid"].replace("-", "")
        receiver.wait_for("npu.prepare", {"k8s.pod.name": "a"}, trace_id=trace_id)
        node.site.simulate(chips={"0": {"processes": [node.site.process(share, 1024)]}})
        node.kill()
        node.start()
        until(lambda: node.page().value("npu_claim_memory_used_bytes", claim="a") == 1024**3, "its memory")
        assert (
            node.page().value("npu_claim_memory_quota_bytes", namespace="team", device="npu-0") == 4 * 1024**3
        )
        assert simulation.vnpus(node.site.state_dir) == {"npu-1": {116: "vir05_1c_8g"}}
        assert (node.unprepare(share), node.unprepare(vnpu)) == ("", "")
        assert not node.page().series("npu_claim_info")
        assert node.stop() == 0
        assert node.site.traces_left() == []
        assert len(receiver.find("npu.unprepare")) == 2
        assert "Traceback" not in node.log


def test_with_no_chips_it_says_what_it_tried_and_stays_up_not_ready(tmp_path):
    with Daemon("--driver", "none", "--host-root", tmp_path, simulated=False) as node:
        until(lambda: "no NPU was found" in node.log, "the search to end")
        status, text = node.get("/readyz")
        assert (status, node.get("/healthz")[0]) == (503, 200)
        assert "libdcmi" in text
        assert "npu-smi" in text


def test_the_demo_runs_through_the_real_sockets_and_leaves_nothing():
    command = [sys.executable, "-m", "npu_observe", "demo", "--duration", "3", "--listen", "127.0.0.1:0"]
    before = set(os.listdir("/tmp"))
    done = subprocess.run(
        command, env=clean_environment() | {"TMPDIR": "/tmp"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert set(re.findall(r" prepared .* mode=(\w+)", done.stderr)) == {"full", "soft", "hard"}
    assert "Traceback" not in done.stderr
    assert not [name for name in set(os.listdir("/tmp")) - before if name.startswith("npu-demo-")]


@pytest.mark.parametrize(
    ("flags", "env", "message"),
    [
        (["--share-count", "64"], {}, "--share-count: '64' is not a whole number from 1 to 63"),
        (["--interval", "nan"], {}, "--interval: 'nan' is not a number of seconds"),
        (["--listen", "localhost"], {}, "write :9482 or 127.0.0.1:9482"),
        (["--drivr", "none"], {}, "unrecognized arguments: --drivr"),
        ([], {"NPU_OBSERVE_DRIVER": "dar"}, "NPU_OBSERVE_DRIVER: 'dar' is not valid; use one of dra,"),
        ([], {}, "give --node-name or NODE_NAME"),
        ([], {"NODE_NAME": "a,b=c"}, "NODE_NAME: 'a,b=c' is not a node name"),
        (["--driver", "None", "--reset-failed"], {}, "which --driver none never does"),
        (["--simulate", "910B4:8", "--backend", "dcmi"], {}, "--simulate contradicts --backend dcmi"),
        (["--driver", "none", "--simulate", "H100:8"], {}, "H100"),
        (["--driver", "none", "--config", "/no/such"], {}, "/no/such: cannot read it: No such file"),
        (["--node-name", "n", "--kubeconfig", "/no/such"], {}, "/no/such: cannot read it"),
        (["--node-name", "n", "--kubeconfig", __file__], {}, "not a usable kubeconfig"),
        (["--node-name", "n"], {}, "not in a cluster"),
        (["--node-name", "n", "--state-dir", "/dev/null/state"], {}, "--state-dir: cannot write in"),
    ],
)
def test_a_bad_option_stops_start_up_with_one_line(tmp_path, flags, env, message):
    command = [
        sys.executable,
        "-m",
        "npu_observe",
        "serve",
        "--listen",
        "127.0.0.1:0",
        "--state-dir",
        str(tmp_path),
        *flags,
    ]
    done = subprocess.run(command, env=clean_environment() | env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    assert message in line


@pytest.mark.parametrize(
    "command", ["serve", "demo", "devices", "top", "trace", "explain", "doctor", "usage"]
)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit) as stop:
        main([command, "--help"])
    assert stop.value.code == 0
    assert f"usage: npu-observe {command}" in capsys.readouterr().out
