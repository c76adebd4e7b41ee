"""examples/kueue on the real API server, scheduler and kubelet. Kueue's own controller does not run."""

import pytest

from tests.support import chart, kueue, manifests
from tests.support.explaining import explained
from tests.support.manifests import whole
from tests.support.real_node import until


@pytest.fixture
def queues(cluster):
    kueue.define(cluster)
    cluster.apply([kueue.EXAMPLES / "queue.yaml", kueue.EXAMPLES / "class-queue.yaml"])


@pytest.mark.usefixtures("queues")
@pytest.mark.parametrize(("api", "span"), [("device-plugin", "npu.pod.bind"), ("dra", "npu.prepare")])
def test_a_job_gets_two_chips_by_resource_name_with_metrics_and_a_trace(cluster, receiver, api, span):
    if api == "dra":
        mapped = chart.render({"deviceClass": {"extendedResources": ["huawei.com/Ascend910"]}})
        cluster.apply(chart.of_kind(mapped, "DeviceClass")["ascend910.npu.huawei.com"])
    driver = cluster.serve("--simulate=910B4:8", f"--driver={api}", "--label-node", env=receiver.environment)
    cluster.apply(kueue.EXAMPLES / "job.yaml")

    pod = kueue.admit(cluster, "train")

    ids = cluster.exec(pod, "echo $ASCEND_VISIBLE_DEVICES").strip().split(",")
    assert len(ids) == 2
    assert cluster.exec(pod, "ls /dev/davinci[0-9]*").split() == [f"/dev/davinci{id}" for id in ids]
    held = until(lambda: driver.samples("npu_claim_pod_info", pod=pod), "the pod in the metrics")
    assert {sample.labels["device"] for sample in held} == {f"npu-{id}" for id in ids}
    assert {sample.labels["api"] for sample in driver.samples("npu_claim_info")} == {api}
    assert driver.value("npu_resource_healthy_devices", resource="huawei.com/Ascend910") == 8
    receiver.wait_for(span, {"k8s.pod.name": pod})


@pytest.mark.usefixtures("queues")
def test_one_quota_for_both_ways_a_charge_by_share_and_a_plain_resource_quota(cluster):
    mapped = chart.render({"deviceClass": {"extendedResources": ["huawei.com/Ascend910"]}})
    cluster.apply(chart.of_kind(mapped, "DeviceClass")["ascend910.npu.huawei.com"])
    cluster.serve("--simulate=910B4:8", modes={0: "soft"})
    cluster.example("resource-quota")
    until(lambda: cluster.get("ResourceQuota", "npus")["status"].get("used"), "the quota to be counted")
    files = ("one-quota/queue.yaml", "one-quota/jobs.yaml", "class-job.yaml")
    cluster.apply([kueue.EXAMPLES / each for each in files])

    for job in ("by-name", "by-class"):
        assert len(cluster.devices_of(kueue.admit(cluster, job, "one-quota/mappings.yaml"))) == 2
    kueue.flavor_with_quota(cluster, "infer")
    cluster.apply(kueue.EXAMPLES / "by-share/queue.yaml")
    pod = kueue.admit(cluster, "infer", "by-share/mappings.yaml")
    quota = cluster.exec(pod, "cat /etc/enpu/vcann-rt/npu_info.config").split()
    assert {"aicore-quota=25", "memory-quota=8192"} <= set(quota)

    cluster.apply(manifests.pod("three-more", whole(count=3)))
    until(
        lambda: "exceeded quota: npus" in explained(cluster, "three-more").findings[0].message, "the refusal"
    )
    with pytest.raises(AssertionError, match=r"exceeded quota: npus, requested: requests\.huawei"):
        cluster.apply(
            manifests.pod("by-name", container={"resources": {"limits": {"huawei.com/Ascend910": 1}}})
        )
