"""`--driver containers` on a real containerd, with the daemon killed at each step of a recovery."""

import json
import os

import pytest

from tests.support import container_node, otlp
from tests.support.cluster import Process
from tests.support.container_node import CURABLE, IMAGE, INCURABLE, SCRIPT
from tests.support.real_node import until

RESTART = "containerd.io/restart.status"
ONCE, STOPPED, TWICE = ["start"], ["start", "term"], ["start", "term", "start"]


@pytest.fixture
def node():
    with container_node.running("containerd") as running:
        yield running


def run_with_cdi(node, name, device, gate):
    """Apply our CDI spec as nerdctl and ctr 2 do; ctr 1.7 cannot. A start waits while `gate` exists."""
    cdi = json.loads(node.path("/etc/cdi/npu.huawei.com-npu.json").read_text())
    spec = json.loads(node.ctr("oci", "spec"))
    spec["root"] = {"path": str(node.directory / "image/root")}
    spec["process"] |= {"args": ["sh", "-c", SCRIPT.format(name=name)], "env": ["PATH=/bin"]}
    spec["linux"] |= {"cgroupsPath": f"/default/{name}", "devices": []}
    spec["mounts"].append({"destination": "/notes", "source": str(node.notes_dir), "options": ["bind"]})
    wait = f"while [ -e {gate} ]; do touch {gate}.reached; sleep 0.05; done"
    spec["hooks"] = {"createRuntime": [{"path": "/bin/sh", "args": ["sh", "-c", wait]}]}
    [own] = [each["containerEdits"] for each in cdi["devices"] if each["name"] == device]
    for edits in (cdi["containerEdits"], own):
        for each in edits["deviceNodes"]:
            number = os.stat(each["hostPath"]).st_rdev
            numbers = {"major": os.major(number), "minor": os.minor(number)}
            spec["linux"]["devices"].append({"path": each["path"], "type": "c", **numbers})
        for each in edits.get("mounts", ()):
            paths = {"destination": each["containerPath"], "source": each["hostPath"]}
            spec["mounts"].append(paths | {"options": each["options"]})
    (path := node.scratch("config.json")).write_text(json.dumps(spec))
    node.ctr("run", "--detach", f"--config={path}", name)
    node.wait_for_notes(name, "start")


def label(node, name):
    return json.loads(node.ctr("containers", "info", name))["Labels"].get(RESTART)


def test_one_recovery_outlives_the_daemon_at_every_step(node):
    with node.network():
        receiver = otlp.Receiver()
    with receiver:
        env = {"NPU_OBSERVE_OTLP_ENDPOINT": receiver.grpc_endpoint, "OTEL_BSP_SCHEDULE_DELAY": "100"}
        daemon = node.serve("--recover-containers", "--recover-reset-group", runtimes=["containerd"], env=env)
        gate, slow, log = node.scratch("gate"), node.notes_dir / "slow", node.scratch("web.log")
        run_with_cdi(node, "cdi", "0", gate)
        policy = (f"--label={RESTART}=running", "--label=containerd.io/restart.policy=always")
        node.ctr(
            "containers", "create", *node.ctr_arguments("web", "1", *policy)[1:]
        )  # the monitor starts it
        node.wait_for_notes("web", "start")
        node.ctr_run("logged", "0-1", f"--log-uri=file://{log}")
        node.ctr_run("removed", "Ascend910-0")
        node.ctr_run("deleted", "1", *policy[1:])
        node.ctr_run("ended", "0")
        node.ctr_run("other", "2", "--privileged")
        node.ctr("tasks", "kill", "ended")
        expected = {"cdi": {0}, "web": {1}, "logged": {0, 1}, "removed": {0}, "deleted": {1}, "other": {2}}
        expected = {name: {f"npu-{number}" for number in chips} for name, chips in expected.items()}
        until(lambda: daemon.holders() == expected, "the holders")
        until(lambda: daemon.value("npu_container_memory_used_bytes", container="cdi"), "its memory")
        assert daemon.value("npu_device_allocated_ratio", device="npu-0", resource="core") == 1
        assert daemon.value("npu_node_free_devices") == 5

        # While the containers take their time to stop.
        slow.touch()
        daemon.simulate({0: CURABLE})
        for name in ("cdi", "web", "logged", "removed", "deleted"):
            node.wait_for_notes(name, *STOPPED)
        daemon.kill()
        assert daemon.phase() == "stop"
        slow.unlink()
        until(lambda: list(node.tasks().values()).count("RUNNING") == 1, "all but one to stop")
        node.ctr("containers", "delete", "removed")
        node.ctr("tasks", "delete", "deleted")

        # After the stop, while a process of the host delays the reset.
        daemon.simulate({0: CURABLE, 1: {"processes": [{"pid": 1, "memory": 1}]}})
        daemon.start()
        until(lambda: daemon.phase() == "reset", "the stop to end", period=0.02)
        daemon.kill()

        # Inside the reset, before it takes effect.
        daemon.simulate({0: CURABLE | {"calls": {"reset": {"outcome": "ok", "delay": 30}}}})
        daemon.start()
        until(lambda: daemon.phase() == "wait", "the reset to begin", period=0.02)
        assert daemon.value("npu_container_stopped_timestamp_seconds", container="web", device="npu-1")
        daemon.kill()
        assert not daemon.resets(0)

        # After the second try, before the chip counts as healthy.
        daemon.simulate({0: CURABLE})
        daemon.start()
        daemon.wait_for_log("for npu-0 is done")
        daemon.kill()
        assert (daemon.phase(), daemon.resets(0)) == ("wait", 1)
        assert node.notes("web") == STOPPED, "the restart policy must not start it during the reset"

        # Inside the first start. A restart of containerd also drops the stopped tasks.
        node.restart("containerd")
        gate.touch()
        daemon.start()
        until(gate.with_name(f"{gate.name}.reached").exists, "the start to begin")
        daemon.kill()
        assert daemon.phase() == "start"
        gate.unlink()

        daemon.start()
        root = receiver.wait_for("npu.container.recovery", timeout=40)
        for name in ("cdi", "web", "logged"):
            node.wait_for_notes(name, *TWICE)
        assert [node.notes(name) for name in ("deleted", "ended", "other")] == [STOPPED, STOPPED, ONCE]
        assert (daemon.resets(0), label(node, "web")) == (1, "running")
        assert daemon.journal() == {"version": 1, "recovery": None, "containers": []}
        until(lambda: log.read_text().split() == ["output", "output"], "both runs in the same log")

        assert (root.error, root.attributes["npu.recovery.restarts"], len(root.links)) == (None, 5, 5)
        steps = receiver.find(trace_id=root.trace_id)
        assert len(receiver.find("npu.container.recovery")) == 1
        assert not [span for span in receiver.find("npu.reset") if span.trace_id != root.trace_id]
        assert [span.error for span in steps if span.name == "npu.reset"] == [
            "the daemon ended during this step",
            None,
        ]
        started = [each for each in steps if each.name == "npu.container.start" and not each.error]
        assert [span.attributes["container.name"] for span in started] == ["cdi", "web", "logged"]

    history = daemon.command_output("history")
    assert "CONTAINERS" in history
    assert "default/removed is not started again: it was removed" in history
    assert "default/deleted is not started again: someone else has stopped it" in history
    assert "default/web" in daemon.command_output("top")
    assert "npu.container.stop cdi" in daemon.command_output("trace", "cdi")


def test_what_is_never_stopped_and_a_reboot_half_way(node):
    daemon = node.serve("--recover-containers", runtimes=["containerd"])
    node.ctr_run("incurable", "0")
    attached = Process(node, ["ctr", *node.ctr_arguments("attached", "2", "--rm")]).launch()
    node.ctr("-n", "k8s.io", "images", "import", node.directory / "busybox.image.tar")
    node.ctr("-n", "k8s.io", "run", "-d", "--env=ASCEND_VISIBLE_DEVICES=5", IMAGE, "pod", "sleep", "999")
    node.ctr_run("beside", "4")
    node.ctr_run("stubborn", "6")
    until(lambda: daemon.holders().keys() == {"incurable", "attached", "beside", "stubborn"}, "the holders")
    assert daemon.value("npu_node_unknown_holders", cause="kubernetes") == 1

    daemon.simulate({0: INCURABLE, 2: CURABLE, 4: CURABLE, 6: CURABLE | {"resetCures": False}})
    daemon.wait_for_log("for npu-0: no reset cures its fault")
    daemon.wait_for_log("default/attached is left running, because ctr (pid")
    daemon.wait_for_log("for npu-4: npu-5 is held by a container of Kubernetes")
    daemon.wait_for_log("npu-6 still fails after 3 resets in a day")
    assert "still stopped until the chips work: default/stubborn" in daemon.log
    assert [node.notes(name) for name in ("incurable", "attached", "beside")] == [ONCE] * 3
    assert [daemon.resets(number) for number in (0, 2, 4, 6)] == [0, 0, 0, 3]
    assert node.notes("stubborn") == STOPPED
    assert "a recovery has stopped default/stubborn, until npu-6 works" in daemon.command_output("doctor")

    # The reboot cures the chip and takes the task's FIFOs away. Recovery need not be on any more.
    node.boot("reboot")
    attached.wait()
    daemon.wait()
    daemon.simulate({})
    daemon.flags.remove("--recover-containers")
    daemon.start()
    node.wait_for_notes("stubborn", *TWICE)
    assert node.tasks() == {"stubborn": "RUNNING"}
