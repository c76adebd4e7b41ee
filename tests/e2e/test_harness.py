"""The harness itself: a test that stops a service must really have stopped it."""

import pytest

from tests.support.manifests import GLIBC, IDLE, whole
from tests.support.real_node import until


def test_a_pod_outlives_kubelet_and_the_api_server(bare_cluster):
    cluster = bare_cluster
    before = cluster.start_pod("plain", image=GLIBC)
    kubelet = (cluster.directory / "kubelet.pid").read_text()

    cluster.stop("apiserver")
    with pytest.raises(ConnectionRefusedError):
        cluster.list("Pod")
    cluster.start("apiserver")
    cluster.restart("kubelet")

    assert (cluster.directory / "kubelet.pid").read_text() != kubelet
    after = cluster.wait_running("plain")
    assert (
        after["status"]["containerStatuses"][0]["containerID"]
        == (before["status"]["containerStatuses"][0]["containerID"])
    )


def test_joined_nodes_run_pods_that_reach_each_other_and_a_lost_node_boots_again(cluster):
    cluster.add_nodes("node-2", "node-3")
    for name in ("node-2", "node-3"):
        cluster.serve("--simulate=910B4:1", node=name)
        script = f"hostname >/tmp/index.html; httpd -p 8000 -h /tmp; {IDLE}"
        cluster.start_pod(name, whole(), script=script, nodeSelector={"kubernetes.io/hostname": name})

    assert until(lambda: cluster.exec("node-2", "wget -qO- 192.0.2.3:8000"), "an answer") == "node-3\n"
    assert cluster.http("http://192.0.2.2:8000/") == (200, "node-2\n")
    assert [len(list(node.path("/run/cdi").glob("*"))) for node in cluster.nodes.values()] == [0, 1, 1]

    cluster.lose_node("node-3")
    assert cluster.exec("node-2", "timeout 1 wget -qO- 192.0.2.3:8000 || echo silent") == "silent\n"
    until(lambda: cluster.get("Node", "node-3")["spec"].get("taints"), "Kubernetes to notice")

    cluster.add_nodes("node-3")
    cluster.serve("--simulate=910B4:1", node="node-3")
    until(lambda: cluster.http("http://192.0.2.3:8000/") == (200, "node-3\n"), "the pod to run again")
