"""The chart's rights and admission policies, as the real API server applies them."""

import pytest

from tests.support import chart
from tests.support.cluster import NODE
from tests.support.manifests import claim, pod, request, share, vnpu, whole
from tests.support.real_node import ApiError, until

NAMESPACE = "npu-observe"
OTHER_NODE = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node-2"}}


def refusal(cluster, method, url, body=None, token=None):
    """Why the API server would refuse a request, or "" if it would not. Nothing is stored."""
    try:
        cluster.api(method, f"{url}?dryRun=All", body, token)
    except ApiError as error:
        return str(error)
    return ""


def resource_slice(node, driver="npu.huawei.com", name="made-by-test"):
    place = {"nodeName": node} if node else {"allNodes": True}
    spec = {"driver": driver, "pool": {"name": "pool", "generation": 1, "resourceSliceCount": 1}, **place}
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {"name": name},
        "spec": spec,
    }


@pytest.fixture
def installed(bare_cluster):
    """The chart, but for its daemons and the kinds that Prometheus Operator defines."""
    parts = {part: {"enabled": True} for part in ("runtimeClass", "dashboards", "networkPolicy")}
    objects = chart.render({"labelNodes": True, "vendors": ["ascend", "rebellions"], **parts})
    bare_cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    bare_cluster.apply([found for found in objects if found["kind"] != "DaemonSet"])
    return bare_cluster


def test_shared_classes_refuse_all_and_counts_above_one(installed):
    def verdict(*requests, template=False):
        found = claim("wanted", *requests, template=template)
        return refusal(installed, "POST", installed.url(found["kind"]), found)

    until(lambda: verdict(share(count=2)), "the policy to take effect")
    for template in (False, True):
        for device_class in ("elastic", "fixed", "best-effort", "hard"):
            assert "a count above 1" in verdict(request(device_class, count=2), template=template)
            assert "allocationMode All" in verdict(
                request(device_class, allocationMode="All"), template=template
            )
        assert "a count above 1" in verdict(whole(), [whole(), share(count=9)], template=template)
        assert verdict(share(), vnpu(count=1), [whole(count=2), share()], template=template) == ""
        assert verdict(whole(count=8), whole(allocationMode="All"), template=template) == ""
        assert verdict(request("gpu.example.com", count=4), template=template) == ""
        assert verdict(template=template) == ""


def test_a_daemon_writes_only_its_own_nodes_slices_and_labels(installed):
    cluster = installed
    cluster.apply([OTHER_NODE, resource_slice("node-2", name="theirs")])
    cluster.apply(pod("daemon", namespace=NAMESPACE, serviceAccountName="npu-observe", nodeName=NODE))
    create_token = ["create", "token", "npu-observe", f"--namespace={NAMESPACE}"]
    bound = cluster.kubectl(*create_token, "--bound-object-kind=Pod", "--bound-object-name=daemon").strip()
    unbound = cluster.kubectl(*create_token).strip()

    def verdict(method, kind, name=None, body=None, token=bound):
        return refusal(cluster, method, cluster.url(kind, name), body, token)

    def changes_ours():
        """Kubelet deletes a node's slices a while after it starts, and after a driver has left."""
        cluster.apply(resource_slice(NODE, name="ours"))
        assert verdict("PUT", "ResourceSlice", "ours", cluster.get("ResourceSlice", "ours")) == ""
        assert verdict("DELETE", "ResourceSlice", "ours") == ""
        return True

    confined = f"npu-observe on {NODE} may change only what belongs to that node"
    label = {"metadata": {"labels": {"accelerator": "huawei-Ascend910"}}}
    until(lambda: confined in verdict("POST", "ResourceSlice", body=resource_slice("node-2")), "the policy")

    assert verdict("POST", "ResourceSlice", body=resource_slice(NODE)) == ""
    until(changes_ours, "the daemon to be allowed its own slice")
    assert verdict("PATCH", "Node", NODE, label) == ""

    assert confined in verdict("POST", "ResourceSlice", body=resource_slice(None))
    assert confined in verdict("PUT", "ResourceSlice", "theirs", cluster.get("ResourceSlice", "theirs"))
    assert confined in verdict("DELETE", "ResourceSlice", "theirs")
    assert confined in verdict("PATCH", "Node", "node-2", label)
    assert "another driver" in verdict("POST", "ResourceSlice", body=resource_slice(NODE, "gpu.example.com"))
    assert "only the labels" in verdict("PATCH", "Node", NODE, {"spec": {"unschedulable": True}})
    assert "bound to a node" in verdict("POST", "ResourceSlice", body=resource_slice(NODE), token=unbound)
    for kind in ("Secret", "ResourceClaim"):
        assert "cannot list" in verdict("GET", kind)
    assert verdict("POST", "ResourceSlice", body=resource_slice("node-2"), token=None) == ""
    for policy in cluster.list("ValidatingAdmissionPolicy"):
        assert not policy["status"].get("typeChecking", {}).get("expressionWarnings")
