"""What can befall a node, with pods running in all three modes."""

import json
import sys

import pytest

from tests.support import simulation
from tests.support.cluster import NODE
from tests.support.manifests import claim, pod, share, vnpu, whole
from tests.support.real_node import until

MODES = {2: "soft", 3: "hard"}
REQUESTS = {"whole": whole(), "share": share(30), "vnpu": vnpu(5)}
STATE = "/var/lib/npu-observe"


class Tenants:
    def __init__(self, cluster):
        self.cluster = cluster
        self.driver = cluster.serve("--simulate=910B4:4", modes=MODES)
        self.start("old")
        self.containers = self._containers()
        self.published = cluster.published()

    def start(self, generation):
        self.cluster.apply([pod(f"{generation}-{name}", request) for name, request in REQUESTS.items()])
        for name in REQUESTS:
            self.cluster.wait_running(f"{generation}-{name}")

    def _containers(self):
        pods = (self.cluster.get("Pod", f"old-{name}") for name in REQUESTS)
        return [each["status"]["containerStatuses"][0]["containerID"] for each in pods]

    def check(self, generation):
        """The old pods are untouched and exported, and new ones come and go without a leak."""
        cluster = self.cluster
        until(lambda: cluster.published() == self.published, "the slice")
        self.start(generation)
        assert self._containers() == self.containers
        assert "aicore-quota=30" in cluster.exec("old-share", "cat /etc/enpu/vcann-rt/npu_info.config")
        for name in REQUESTS:
            cluster.delete("Pod", f"{generation}-{name}", wait=False)
        old = {f"old-{name}" for name in REQUESTS}
        until(lambda: {s.labels["pod"] for s in self.driver.samples("npu_claim_pod_info")} == old, "release")
        until(lambda: len(cluster.list("ResourceClaim")) == len(old), "the claims to go")
        assert simulation.vnpus(cluster.path(STATE)) == {"npu-3": {148: "vir05_1c_8g"}}
        assert self.driver.http("/healthz")[0] == self.driver.http("/readyz")[0] == 200


def test_pods_in_every_mode_outlive_each_outage(cluster):
    tenants = Tenants(cluster)
    driver = tenants.driver

    before = cluster.list("ResourceSlice")[0]["metadata"]["uid"]
    cluster.restart("kubelet")
    until(
        lambda: [each["metadata"]["uid"] != before for each in cluster.list("ResourceSlice")] == [True],
        "repair",
    )
    tenants.check("kubelet")

    cluster.delete("ResourceSlice", cluster.list("ResourceSlice")[0]["metadata"]["name"], wait=False)
    tenants.check("slice")

    driver.kill()
    driver.start()
    second = cluster.cli(
        "serve", "--simulate=910B4:4", f"--node-name={NODE}", "--listen=127.0.0.1:0", check=False
    )
    assert (second.returncode, "another npu-observe is using" in second.stderr) == (1, True)
    tenants.check("driver")

    cluster.stop("apiserver")
    until(lambda: "cannot reach the API server" in driver.log, "the outage to be noticed")
    assert (len(driver.samples("npu_claim_info")), driver.http("/healthz")[0]) == (3, 200)
    cluster.start("apiserver")
    tenants.check("api")

    cluster.remove_workloads()
    assert not simulation.vnpus(cluster.path(STATE))
    assert not simulation.shared(cluster.path(STATE))
    assert not list(cluster.path("/run/cdi").iterdir())
    assert not list(cluster.path(f"{STATE}/checkpoint").iterdir())


# Runs the daemon with its first watches set to resume from long ago, so that the real server expires them.
EXPIRING = """
import sys
from dra.kube.informer import Informer
from npu_observe.cli.main import main

follow, expired = Informer._follow, set()

async def from_long_ago(self, backoff):
    if self in expired:
        return await follow(self, backoff)
    expired.add(self)
    self._version = "1"
    try:
        await follow(self, backoff)
    except Exception as error:
        print(self._path, "ended with", error.status, flush=True)
        raise

Informer._follow = from_long_ago
sys.exit(main(sys.argv[1:]))
"""


def test_watches_that_the_server_expires_start_over(cluster):
    tenants = Tenants(cluster)
    driver = tenants.driver
    driver.stop()
    cluster.restart("apiserver")  # the first server still has every change since version 1
    driver.arguments[:3] = [sys.executable, "-c", EXPIRING]
    driver.start()
    kinds = ("pods", "nodes", "resourceslices", "devicetaintrules")
    until(lambda: all(f"/{kind} ended with 410" in driver.log for kind in kinds), "each watch to expire")
    cluster.delete("ResourceSlice", cluster.list("ResourceSlice")[0]["metadata"]["name"], wait=False)
    tenants.check("watch")


def test_a_job_moves_off_a_failed_chip_which_later_returns(cluster):
    scenario = cluster.scratch("scenario.json")
    driver = cluster.serve("--simulate", simulation.write_scenario(scenario, count=2), "--evict-from-failed")
    template, worker = pod("train", whole(), restartPolicy="Never")
    ignore = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
    spec = {"backoffLimit": 0, "podFailurePolicy": {"rules": [ignore]}, "template": {"spec": worker["spec"]}}
    cluster.apply(
        [template, {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train"}, "spec": spec}]
    )

    def holders():
        return {s.labels["device"]: s.labels["pod"] for s in driver.samples("npu_claim_pod_info")}

    first = until(holders, "the first pod")["npu-0"]
    cluster.wait_running(first)
    simulation.write_scenario(scenario, count=2, chips={"0": {"health": "critical"}})
    until(lambda: cluster.published()["npu-0"].get("taints"), "the taint")
    cluster.wait_running(until(lambda: holders().get("npu-1"), "its replacement"))
    assert {"DeviceUnhealthy", "PodEvicted"} <= {event.partition(":")[0] for event in cluster.events(first)}
    assert driver.value("npu_driver_operations_total", operation="evict", mode="full", outcome="success") == 1
    assert driver.value("npu_device_healthy", device="npu-0") == 0
    simulation.write_scenario(scenario, count=2)
    cluster.start_pod("next", whole(chip=0))


def test_kubelet_shows_a_chips_health_on_its_pod(cluster):
    scenario = cluster.scratch("scenario.json")
    cluster.serve("--simulate", simulation.write_scenario(scenario, count=1))
    cluster.apply(claim("card", whole()))
    cluster.start_pod("a", claims=["card"])
    for state, shown in (("critical", "Unhealthy"), ("ok", "Healthy")):
        simulation.write_scenario(scenario, count=1, chips={"0": {"health": state}})
        until(lambda: f'"health": "{shown}"' in json.dumps(cluster.get("Pod", "a")["status"]), shown)  # noqa: B023


def test_a_later_pod_cannot_combine_two_prepared_shares_and_lose_a_quota(cluster):
    cluster.serve("--simulate=910B4:1", modes={0: "soft"})
    for name in "ab":
        cluster.apply(claim(name, share(20)))
        cluster.start_pod(name, claims=[name])
    cluster.apply(pod("both", claims=["a", "b"]))
    until(
        lambda: "only-one-soft-share-per-container" in " ".join(cluster.events("both")),
        "its container to fail",
    )
    assert "running" not in cluster.get("Pod", "both")["status"]["containerStatuses"][0]["state"]


@pytest.mark.parametrize(
    ("cores", "cpus", "template"),
    [(3, None, "vir05_1c_8g"), (10, 0, "vir10_3c_16g"), (10, 4, "vir10_4c_16g_m")],
)
def test_the_scheduler_rounds_a_vnpu_request_to_a_template(cluster, cores, cpus, template):
    driver = cluster.serve("--simulate=910B4:1", modes={0: "hard"})
    cluster.apply(pod("too-big", vnpu(11)))
    cluster.start_pod("a", vnpu(cores, cpus))
    assert [sample.labels["template"] for sample in driver.samples("npu_claim_info")] == [template]
    assert "nodeName" not in cluster.get("Pod", "too-big")["spec"]
