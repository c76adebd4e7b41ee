"""The runbook's own commands, pasted as they stand, against the chart's daemon with TLS and a token."""

import json
import re
import sys
from pathlib import Path

import pytest
import yaml

from tests.e2e.test_chart import TOKEN, secrets
from tests.support import chart, tools
from tests.support.cluster import NODE
from tests.support.manifests import pod, whole
from tests.support.real_node import until
from tests.support.release import NAMESPACE
from tests.support.scrapes import Page

HEALTHY = {"model": "910B4", "count": 2}
FAILING = {"health": "critical", "faultCodes": ["80E01801"], "resetCures": True}
DOCTOR_FAILS = "npu-observe doctor"  # its status is 1 when it finds a fault


def blocks(title):
    text = (tools.REPOSITORY / "docs/runbook.md").read_text()
    section = text.partition(f"\n## {title}\n")[2].partition("\n## ")[0]
    return re.findall(r"^```sh\n(.*?)^```$", section, re.MULTILINE | re.DOTALL)


def paste(cluster, chip, *commands):
    """Return what the commands print. None may fail, but for `doctor`."""
    note_failures = """set -o pipefail; trap 'echo "FAILED: $BASH_COMMAND"' ERR"""
    script = "\n".join((note_failures, "exec 2>&1", f"NODE={NODE} CHIP={chip}", *commands))
    path = f"{Path(sys.executable).parent}:{cluster.environment['PATH']}"
    output = cluster.run("bash", "-c", script, env={"PATH": path}, check=False, timeout=200).stdout
    print(output)
    assert [line for line in re.findall("FAILED: (.*)", output) if not line.endswith(DOCTOR_FAILS)] == []
    return output


def job(name):
    *claims, template = pod(name, whole())
    spec = {"template": {"spec": template["spec"] | {"restartPolicy": "Never"}}}
    return [*claims, {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}]


def running_pod(cluster):
    def find():
        pods = (each for each in cluster.list("Pod", "default") if each["status"]["phase"] == "Running")
        return next((p["metadata"]["name"] for p in pods if "deletionTimestamp" not in p["metadata"]), None)

    return until(find, "a pod of the Job to run")


@pytest.mark.timeout(500)
def test_the_steps_for_a_failed_chip_work_also_when_the_daemon_keeps_crashing(bare_cluster, release):
    cluster = bare_cluster
    variables, look, *repair = blocks("A failed chip")
    assert variables == "NODE=node-a CHIP=npu-3\n"

    def simulate(scenario, **values):
        release.set("helm", simulation={"nodes": [NODE], "scenario": yaml.safe_dump(scenario)}, **values)

    def history(chip):
        entries = json.loads(cluster.cli("history", chip, "--node", NODE, "--json").stdout)["entries"]
        return [(each["reason"], [pod["name"] for pod in each["pods"]]) for each in reversed(entries)]

    cluster.apply(
        [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}, *secrets(cluster)]
    )
    simulate(HEALTHY, interval=0.5, http={"tlsSecret": "tls", "tokenSecret": "token"})
    release.daemon()
    cluster.apply(job("train"))
    victim = running_pod(cluster)
    [chip] = cluster.devices_of(victim)
    until(lambda: "npu.container.start" in cluster.cli("trace", victim).stdout, "the pod's start-up")
    simulate(HEALTHY | {"chips": {chip: FAILING}})
    until(lambda: history(chip) == [("DeviceUnhealthy", [victim])], "the fault", period=1)

    broken = release.values | {"extraEnv": [{"name": "NPU_OBSERVE_TOKEN_FILE", "value": "/missing"}]}
    release.helm("helm", "upgrade", "npu-observe", chart.DIRECTORY, "--values=-", input=json.dumps(broken))
    until(lambda: "CrashLoopBackOff" in json.dumps(cluster.list("Pod", NAMESPACE)), "the daemon to crash")
    assert "is not running" in cluster.cli("history", "--node", NODE, check=False).stderr
    output = paste(cluster, chip, look, *blocks("A daemon that keeps crashing"))
    assert "/missing: cannot read it" in output
    assert re.search(r"^FAIL .*80E01801", output, re.MULTILINE)
    assert re.search(rf'"reason":"DeviceUnhealthy".*"name":"{victim}"', output)

    output = paste(cluster, chip, look, *repair)
    assert re.search(rf"{chip} +DeviceUnhealthy +default/{victim} .*80E01801", output)
    until(lambda: not any(each.get("taints") for each in cluster.published().values()), "the chips to return")
    assert running_pod(cluster) != victim
    recorded = history(chip)
    assert recorded[:4] == [
        ("DeviceUnhealthy", [victim]),
        ("DeviceCordoned", [victim]),
        ("PodEvicted", [victim]),
        ("DeviceReset", []),
    ]
    assert sorted(reason for reason, _ in recorded[4:]) == ["DeviceRecovered", "DeviceUncordoned"]

    trace = cluster.cli("trace", victim).stdout  # the pod is gone, and it started two daemons ago
    assert trace.startswith(f"default/{victim}  released")
    assert "npu.container.start" in trace
    headers = {"Authorization": f"Bearer {TOKEN}"}
    page = Page(cluster.http("https://127.0.0.1:9482/metrics", headers=headers)[1])
    assert page.value("npu_pod_evicted_timestamp_seconds", namespace="default", pod=victim, owner="Job/train")
    assert page.value("npu_device_last_reset_timestamp_seconds", device=chip, outcome="success")
    assert any(event.startswith("PodEvicted") for event in cluster.events("train"))

    successor = running_pod(cluster)
    [idle] = set(cluster.published()) - set(cluster.devices_of(successor))
    simulate(HEALTHY | {"chips": {idle: {"health": "critical", "faultCodes": ["80E18402"]}}})
    until(lambda: "useless" in json.dumps(cluster.list("NpuNode")), "the fault that no reset cures", period=1)
    before = len(history(idle))
    assert f"A reset will not help {idle}" in paste(cluster, idle, look, *repair)
    assert [reason for reason, _ in history(idle)[before:]] == ["DeviceCordoned"]
    assert running_pod(cluster) == successor
    cluster.delete("Job", "train")
