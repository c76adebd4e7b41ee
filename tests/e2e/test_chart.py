"""Our Dockerfile and chart on the real node, under the chart's own service account."""

import pytest

from tests.support import chart
from tests.support.cluster import NODE, Endpoint
from tests.support.manifests import whole
from tests.support.real_node import until
from tests.support.release import NAMESPACE, TOKEN, install_vendor_driver, secrets

EXAMPLES = ("whole-card", "soft-share", "hard-vnpu")


def modes(cluster):
    return {name: device["attributes"]["vnpuMode"]["string"] for name, device in cluster.published().items()}


def containers(cluster):
    statuses = (cluster.wait_running(name)["status"]["containerStatuses"][0] for name in EXAMPLES)
    return [(status["containerID"], status["restartCount"]) for status in statuses]


@pytest.mark.timeout(400)
def test_install_run_all_modes_upgrade_and_uninstall(bare_cluster, release):
    cluster = bare_cluster
    chips = [{"physicalId": 1, "vnpuMode": "soft"}, {"physicalId": 2, "vnpuMode": "hard"}]
    notes = release.set("helm", simulation={"nodes": [NODE], "chips": "910B4:4"}, nodes={NODE: chips})
    first = release.daemon()
    for name in EXAMPLES:
        cluster.example(name)
    before = containers(cluster)

    assert "SIMULATED" in notes
    assert [cluster.devices_of(name) for name in EXAMPLES] == [["npu-0"], ["npu-1"], ["npu-2"]]
    until(lambda: len(Endpoint(cluster).samples("npu_container_memory_used_bytes")) >= 2, "tenants' memory")
    assert "forbidden" not in release.log().lower()
    checks = cluster.kubectl("exec", f"--namespace={NAMESPACE}", first, "--", "npu-observe", "doctor")
    assert " 0 fail" in checks
    assert "not installed" not in checks

    release.set("helm", nodes={NODE: [*chips, {"physicalId": 3, "vnpuMode": "soft"}]})
    until(lambda: modes(cluster).get("npu-3") == "soft", "the new mode")
    assert release.daemon() == first

    cluster.apply(secrets(cluster))
    release.set("helm4", http={"tlsSecret": "tls", "tokenSecret": "token"}, labelNodes=True)
    release.daemon(unlike=first)
    status, metrics = cluster.http(
        "https://127.0.0.1:9482/metrics", headers={"Authorization": f"Bearer {TOKEN}"}
    )

    assert containers(cluster) == before
    assert "aicore-quota=30" in cluster.exec("soft-share", "cat /etc/enpu/vcann-rt/npu_info.config")
    assert (status, metrics.count("\nnpu_claim_info{")) == (200, 3)
    assert cluster.http("https://127.0.0.1:9482/metrics")[0] == 401
    until(lambda: cluster.get("Node", NODE)["metadata"]["labels"].get("accelerator"), "the node's label")

    for name in EXAMPLES:
        cluster.delete("Pod", name, wait=False)
    until(lambda: not cluster.list("Pod", "default"), "the new daemon to release the old one's claims")
    release.helm("helm4", "uninstall", "npu-observe", "--wait")
    until(lambda: not cluster.list("Pod"), "the daemon to end")

    assert cluster.get("NpuNode", NODE)
    kinds = {found["kind"] for found in chart.render(release.values)} - {"CustomResourceDefinition"}
    labelled = (found["metadata"].get("labels", {}) for kind in kinds for found in cluster.list(kind))
    assert [labels for labels in labelled if labels.get("app.kubernetes.io/name") == "npu-observe"] == []
    leftovers = "find /run/cdi /var/lib/kubelet/plugins* /var/lib/npu-observe -type s -o -name '*-*-*-*-*'"
    assert cluster.run("sh", "-c", leftovers).stdout == ""
    until(lambda: not cluster.list("ResourceSlice"), "kubelet to drop the slices")


@pytest.mark.timeout(400)
def test_the_pod_idles_without_chips_follows_the_vendors_driver_and_runs_every_driver(
    bare_cluster, release, tmp_path
):
    cluster, daemon = bare_cluster, Endpoint(bare_cluster)

    def chips(version):
        return len(daemon.samples("npu_device_info", backend="dcmi", driver_version=version))

    release.set("helm4", vendors=["ascend", "rebellions"], interval=0.5)
    name = release.daemon()
    assert daemon.http("/readyz")[0] == 503

    old = install_vendor_driver(cluster, tmp_path / "old", "25.5.0", chips=2)
    until(lambda: modes(cluster) == {"npu-0": "full", "npu-1": "full"}, "the chips to be published")
    until(lambda: chips("25.5.0") == 2, "the chips' metrics")
    install_vendor_driver(cluster, tmp_path / "new", "26.0.0", chips=2)
    old.fail()
    until(lambda: chips("26.0.0") == 2, "the new library to be loaded")
    assert release.daemon() == name
    assert cluster.get("Pod", name, NAMESPACE)["status"]["containerStatuses"][0]["restartCount"] == 0

    for driver in ("device-plugin", "none"):
        release.set("helm4", driver=driver)
        name = release.daemon(unlike=name)
        assert (daemon.http("/readyz")[0], chips("26.0.0")) == (200, 2)
        assert "forbidden" not in release.log().lower()
        assert ("kubelet registered huawei.com/Ascend910" in release.log()) == (driver == "device-plugin")


def test_a_daemon_that_finds_no_chips_on_a_node_with_claims_fails_the_charts_probe(cluster):
    [daemon_set] = chart.of_kind(chart.render(), "DaemonSet").values()
    probe = daemon_set["spec"]["template"]["spec"]["containers"][0]["readinessProbe"]["httpGet"]["path"]
    scenario = cluster.scratch("scenario.yaml")
    scenario.write_text("count: 2")
    driver = cluster.serve(f"--simulate={scenario}")
    cluster.start_pod("tenant", whole())
    driver.stop()

    scenario.write_text("count: 0")
    driver.start(ready=False)
    until(lambda: driver.log.count("still looking") and driver.http("/healthz"), "the search to end")
    try:
        assert driver.http(probe)[0] == 503
    finally:
        driver.stop()
        scenario.write_text("count: 2")
