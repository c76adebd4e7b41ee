"""What is charged for the daemon's downtime, from what a real kubelet reports meanwhile."""

import time
from datetime import datetime

import pytest

from tests.support.manifests import whole
from tests.support.real_node import until


def test_a_pod_that_ends_while_the_daemon_is_down_is_charged_until_its_end(cluster):
    driver = cluster.serve("--simulate=910B4:2", "--interval=0.2")
    cluster.start_pod("train", whole())

    def charged():
        return driver.value("npu_allocated_device_seconds_total", namespace="default")

    before, read_at = until(charged, "the counter"), time.time()
    driver.kill()
    time.sleep(5)  # downtime in which the pod runs
    cluster.delete("Pod", "train", wait=False)

    def terminated():
        return cluster.get("Pod", "train")["status"]["containerStatuses"][0]["state"].get("terminated")

    finished_at = datetime.fromisoformat(until(terminated, "the container to end")["finishedAt"]).timestamp()
    time.sleep(10)  # downtime after its end
    driver.start()
    until(lambda: not cluster.list("ResourceClaim"), "the claim to go", timeout=120)
    until(lambda: charged() > before + 2, "the downtime to be charged")
    assert charged() - before == pytest.approx(finished_at - read_at, abs=2)
