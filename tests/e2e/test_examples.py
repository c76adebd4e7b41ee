"""The manifests in examples/, changed only in image and network."""

import pytest

from tests.support.manifests import GLIBC
from tests.support.real_node import until


def chips_in(cluster, pod):
    return sorted(
        int(path.removeprefix("/dev/davinci")) for path in cluster.exec(pod, "ls /dev/davinci[0-9]*").split()
    )


def quota_in(cluster, pod):
    return dict(
        line.split("=") for line in cluster.exec(pod, "cat /etc/enpu/vcann-rt/npu_info.config").split()
    )


def attribute(cluster, device, name):
    [value] = cluster.published()[device]["attributes"][name].values()
    return value


def test_whole_cards_by_count_numa_and_ring(cluster):
    cluster.serve("--simulate=910B4:16")
    # The first ring is left with seven free chips, so that the ring's claim has a wrong choice to avoid.
    cluster.example("whole-card")
    cluster.wait_running("whole-card")
    cluster.example("hccs-ring")
    cluster.wait_running("hccs-ring")

    [whole], ring = cluster.devices_of("whole-card"), cluster.devices_of("hccs-ring")
    assert chips_in(cluster, "whole-card") == [attribute(cluster, whole, "physicalID")]
    assert "/dev/davinci_manager" in cluster.exec("whole-card", "ls /dev/*")
    assert chips_in(cluster, "hccs-ring") == sorted(
        attribute(cluster, chip, "physicalID") for chip in set(ring)
    )
    assert len(set(ring)) == 8
    [ring_id] = {attribute(cluster, chip, "topoHccsRingID") for chip in ring}
    assert ring_id != attribute(cluster, whole, "topoHccsRingID")

    cluster.delete("Pod", "hccs-ring")
    cluster.example("numa")
    cluster.wait_running("numa")
    [chip] = chips_in(cluster, "numa")
    assert attribute(cluster, f"npu-{chip}", "numaNode") == 1


def test_a_soft_share_and_a_vnpu_are_seen_in_prometheus_and_in_traces(cluster, receiver):
    driver = cluster.serve("--simulate=910B4:4", modes={2: "soft", 3: "hard"}, env=receiver.environment)
    prometheus = cluster.prometheus()
    cluster.example("soft-share", GLIBC)
    cluster.example("hard-vnpu")
    cluster.wait_running("soft-share")
    cluster.wait_running("hard-vnpu")

    assert chips_in(cluster, "soft-share") == [2]
    assert quota_in(cluster, "soft-share") == {
        "physical-npu-id": "2",
        "virtual-npu-id": "0",
        "aicore-quota": "30",
        "memory-quota": "4096",
        "shm-id": attribute(cluster, "npu-2", "vdieID"),
        "scheduling-policy": "2",
    }
    assert "libvruntime.so" in cluster.exec("soft-share", "/usr/bin/cat /proc/self/maps")
    assert chips_in(cluster, "hard-vnpu") == [100 + 16 * 3]
    assert len(driver.samples("npu_claim_info", device="npu-3", template="vir05_1c_8g")) == 1

    # A simulated chip reports a container's resident memory as its use of the chip.
    cluster.exec("soft-share", "(dd if=/dev/zero bs=64M | sleep 600) >/dev/null 2>&1 &")
    of_the_pod = 'on (node, namespace, claim, device) npu_claim_pod_info{pod="soft-share"}'

    def share_of_quota():
        found = prometheus.query(
            f"npu_claim_memory_used_bytes / npu_claim_memory_quota_bytes and {of_the_pod}"
        )
        return [value for _, value in found if value >= 64 / 4096]

    assert until(share_of_quota, "the pod's memory in Prometheus") == [pytest.approx(68 / 4096, abs=4 / 4096)]
    [(labels, _)] = prometheus.query('npu_container_memory_used_bytes{pod="soft-share"} > 0')
    assert (labels["namespace"], labels["container"], labels["device"]) == ("default", "main", "npu-2")

    [claim] = cluster.claims_of("soft-share")
    trace_id = claim["metadata"]["uid"].replace("-", "")
    root = receiver.wait_for("npu.allocation", {"k8s.pod.name": "soft-share"}, trace_id=trace_id)
    prepare = receiver.wait_for("npu.prepare", trace_id=trace_id)
    assert (prepare.parent_id, prepare.error) == (root.span_id, None)
    children = {span.name for span in receiver.find(trace_id=trace_id) if span.parent_id == prepare.span_id}
    assert children == {"npu.claim.fetch", "npu.device.allocate", "npu.cdi.write", "npu.checkpoint.write"}

    cluster.delete("Pod", "soft-share")
    release = receiver.wait_for("npu.unprepare", {"k8s.pod.name": "soft-share"})
    assert trace_id in [link["trace_id"] for link in release.links]
    until(lambda: not prometheus.query('npu_claim_info{device="npu-2"}'), "the claim's series to end")


def test_16_of_17_half_card_pods_run(cluster):
    driver = cluster.serve("--simulate=910B4:8", modes=dict.fromkeys(range(8), "soft"))
    cluster.example("half-cards")

    def pods(wanted):
        return [found["metadata"]["name"] for found in cluster.list("Pod") if wanted(found)]

    def unschedulable(pod):
        return any(
            "cannot allocate all claims" in found.get("message", "")
            for found in pod["status"].get("conditions", [])
        )

    # One at a time: in a burst, the 1.34.3 scheduler can over-commit a chip.
    for count in range(2, 17):
        cluster.patch("Deployment", "half-cards", {"spec": {"replicas": count}})
        until(
            lambda count=count: len(pods(lambda pod: pod["spec"].get("nodeName"))) == count,
            f"{count} pods placed",
        )
    cluster.patch("Deployment", "half-cards", {"spec": {"replicas": 17}})
    until(lambda: len(pods(lambda pod: pod["status"]["phase"] == "Running")) == 16, "16 pods to run", 90)
    until(
        lambda: pods(lambda pod: unschedulable(pod) and not pod["spec"].get("nodeName")),
        "the 17th to be refused",
    )

    quotas = [quota_in(cluster, name) for name in pods(lambda pod: pod["status"]["phase"] == "Running")]
    assert sorted((quota["physical-npu-id"], quota["virtual-npu-id"]) for quota in quotas) == [
        (str(chip), str(slot)) for chip in range(8) for slot in range(2)
    ]
    assert {(quota["aicore-quota"], quota["memory-quota"]) for quota in quotas} == {("50", "16384")}
    assert [sample.value for sample in driver.samples("npu_device_allocated_ratio", resource="core")] == [
        1
    ] * 8
    assert "placeholder" not in driver.http("/metrics")[1]
