"""`--driver containers` on a real Docker engine."""

import json
import subprocess

import pytest

from tests.support import container_node
from tests.support.container_node import CURABLE, IMAGE
from tests.support.real_node import until

CDI = "--device=npu.huawei.com/npu="
ONCE, STOPPED, TWICE = ["start"], ["start", "term"], ["start", "term", "start"]


@pytest.fixture
def node():
    with container_node.running("docker") as running:
        yield running


def test_cdi_attribution_and_recovery(node):
    daemon = node.serve("--recover-containers")
    look = "echo $ASCEND_VISIBLE_DEVICES /dev/davinci*; ls /usr/local/bin/npu-smi /usr/lib/libdcmi.so"
    for name, numbers in (("3", [3]), ("2-3", [2, 3]), ("all", range(8))):
        seen = node.docker("run", "--rm", "--network=none", CDI + name, IMAGE, "sh", "-c", look).split()
        nodes = [f"/dev/davinci{number}" for number in (*numbers, "_manager")]
        assert seen == [",".join(map(str, numbers)), *nodes, "/usr/lib/libdcmi.so", "/usr/local/bin/npu-smi"]

    node.docker_run("always", CDI + "0", "--restart=always")
    node.docker_run("by-node", "--device=/dev/null:/dev/davinci0", "--env=ASCEND_VISIBLE_DEVICES=7")
    node.docker_run("by-hand", "--env=ASCEND_VISIBLE_DEVICES=0")
    node.docker_run("removed", CDI + "0")
    node.docker_run("neighbour", CDI + "1")
    node.docker_run("vanishes", CDI + "2", "--rm")
    node.docker_run("pod", CDI + "4", "--label=io.kubernetes.pod.name=a")
    node.docker_run("sees-all", "--privileged")
    expected = dict.fromkeys(("always", "by-node", "by-hand", "removed"), frozenset({"npu-0"}))
    expected |= {"neighbour": {"npu-1"}, "vanishes": {"npu-2"}}
    until(lambda: daemon.holders() == expected, "the holders, each once though containerd runs them too")
    until(lambda: daemon.value("npu_container_memory_used_bytes", container="always"), "its memory")

    # Only a process on a chip shows that a privileged container uses it.
    privileged = node.docker("inspect", "--format={{.Id}}", "sees-all")
    daemon.simulate({6: {"processes": [{"pid": 1, "memory": 64, "containerId": privileged}]}})
    until(lambda: daemon.holders().get("sees-all") == {"npu-6"}, "the privileged container's chip")

    checks = {
        (c["check"], c["status"], c["message"]) for c in json.loads(daemon.command_output("doctor", "--json"))
    }
    assert ("cdi", "ok", "docker has CDI on, for /etc/cdi") in checks
    assert ("containers", "ok", "docker/always holds npu-0") in checks
    assert [message for check, _, message in checks if check == "recovery" and "--rm" in message]
    assert not [each for each in checks if each[1] == "fail"]

    daemon.simulate({0: CURABLE, 2: CURABLE})
    daemon.wait_for_log("held by container docker/neighbour; --recover-reset-group would stop those too")
    daemon.wait_for_log("docker/vanishes is left running, because it was run with --rm")
    assert [node.notes(name) for name in ("always", "neighbour", "vanishes")] == [ONCE] * 3

    # A person stops one container during our stop, and removes another while the daemon is dead.
    (slow := node.notes_dir / "slow").touch()
    daemon.stop()
    daemon.flags.append("--recover-reset-group")
    daemon.start()
    for name in ("always", "by-node", "by-hand", "removed", "neighbour"):
        node.wait_for_notes(name, *STOPPED)
    daemon.kill()
    with subprocess.Popen(node.command("docker", "stop", "by-hand"), env=node.environment):
        node.wait_for_notes("by-hand", *STOPPED, "term")
        slow.unlink()
    node.docker("rm", "--force", "removed")
    daemon.start()
    for name in ("always", "by-node", "neighbour"):
        node.wait_for_notes(name, *TWICE)
    daemon.wait_for_log("docker/by-hand is not started again: someone else has stopped it")
    daemon.wait_for_log("docker/removed is not started again: it was removed")
    until(
        lambda: daemon.value("npu_driver_operations_total", operation="recover", outcome="success"), "its end"
    )
    assert (daemon.resets(0), daemon.resets(2), node.notes("by-hand")) == (1, 0, [*STOPPED, "term"])
    assert node.docker("inspect", "--format={{.RestartCount}}", "always") == "0"

    # While Docker is down, its containers are not forgotten, and no chip is called free.
    node.stop("dockerd")
    until(lambda: daemon.value("npu_node_unknown_holders", cause="container-runtime") == 1, "the outage")
    assert "always" in daemon.holders()
    assert daemon.value("npu_device_allocated_ratio", device="npu-5", resource="core") is None
    assert "docker does not answer at /run/docker.sock" in daemon.http("/readyz")[1]


def test_a_reboot_half_way_with_docker_starting_first(node):
    daemon = node.serve("--recover-containers", runtimes=["docker"])
    node.docker_run("unless", CDI + "0", "--restart=unless-stopped")
    # Not by CDI: Docker 26 loads its CDI driver only after it has restarted its containers.
    node.docker_run("always", "--device=/dev/null:/dev/davinci0", "--restart=always")
    node.docker_run("elsewhere", CDI + "2")
    daemon.simulate({0: CURABLE | {"calls": {"reset": {"outcome": "ok", "delay": 30}}}})
    until(lambda: daemon.phase() == "wait", "the reset to begin")

    node.boot("reboot")
    daemon.wait()
    node.docker("start", "elsewhere")  # with no daemon, by the spec that has lasted
    node.wait_for_notes("elsewhere", "start", "start")
    node.wait_for_notes("always", *TWICE)
    assert node.notes("unless") == STOPPED

    node.stop("dockerd")
    daemon.simulate({})
    daemon.start(ready=False)
    until(lambda: daemon.phase() == "start", "the chip to count as healthy")
    node.start("dockerd")
    node.wait_for_notes("unless", *TWICE)
    daemon.wait_for_log("docker/always is not started again: someone else has started it")
