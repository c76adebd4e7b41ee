"""The harness itself: a test that stops a service must really have stopped it."""

import pytest

from tests.support.manifests import GLIBC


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
