"""`kubectl npu` and the fleet page, on the chart with TLS and a token."""

import json
import sys
import tomllib

import pytest

from tests.support import tools
from tests.support.cluster import NODE
from tests.support.manifests import pod, whole
from tests.support.real_node import until
from tests.support.release import NAMESPACE, TOKEN, secrets


def plugin_directory(cluster):
    """The programs that pip would install."""
    (directory := cluster.scratch("bin")).mkdir()
    scripts = tomllib.loads((tools.REPOSITORY / "pyproject.toml").read_text())["project"]["scripts"]
    for name, target in scripts.items():
        module, function = target.split(":")
        (directory / name).write_text(f"#!{sys.executable}\nimport {module} as it\nexit(it.{function}())\n")
        (directory / name).chmod(0o755)
    return directory


@pytest.mark.timeout(400)
def test_one_view_through_kubectl_until_the_daemon_is_gone(bare_cluster, release):
    cluster = bare_cluster
    path = {"PATH": f"{plugin_directory(cluster)}:{cluster.environment['PATH']}"}

    def kubectl(*words, status=0):
        done = cluster.run("kubectl", *words, env=path, check=False)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    def page():
        headers = {"Authorization": f"Bearer {TOKEN}"}
        status, text = cluster.http("https://127.0.0.1:9483/api/v1/fleet", headers=headers)
        assert status == 200, text
        return json.loads(text)

    def states(view):
        return [each["state"] for node in view["nodes"] for each in node["devices"]]

    cluster.apply(
        [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}, secrets(cluster)]
    )
    release.set(
        "helm",
        simulation={"nodes": [NODE], "chips": "910B4:3"},
        http={"tlsSecret": "tls", "tokenSecret": "token"},
        controller={"enabled": True, "hostNetwork": True},
    )
    viewer = {
        "apiGroup": "rbac.authorization.k8s.io",
        "kind": "ClusterRole",
        "name": "npu-observe-fleet-viewer",
    }
    binding = {"metadata": {"name": "sre"}, "roleRef": viewer, "subjects": [{"kind": "Group", "name": "sre"}]}
    cluster.apply({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", **binding})
    cluster.start_pod("tenant", whole())
    kubectl("npu", "cordon", NODE, "npu-2", "--reason=a test")
    cluster.apply(pod("next", whole(count=4)))
    until(lambda: [each["cause"] for each in page()["waiting_pods"]] == ["count"], "the pod's cause")

    view = json.loads(kubectl("npu", "--as=ann", "--as-group=sre", "status", "-o", "json"))
    assert (states(view), view["forbidden"]) == (["held", "free", "cordoned"], [])
    assert page() | {"time": 0} == view | {"time": 0}
    assert "may not" not in kubectl("npu", "--as=ann", "--as-group=sre", "explain", "pod", "default/next")
    assert cluster.http("https://127.0.0.1:9483/")[0] == 401
    assert "ask for the role" in kubectl("npu", "status", "--as=ann", status=1)
    assert "is not a label selector" in kubectl("npu", "status", "-l", "a b", status=2)

    assert "default/tenant" in kubectl("npu", "top", "--node", NODE)
    assert "npu.prepare" in kubectl("npu", "trace", "tenant", "--node", NODE)
    assert "DeviceCordoned" in kubectl("npu", "history", "--node", NODE)
    checks = {each["check"]: each for each in json.loads(kubectl("npu", "doctor", "--node", NODE, "--json"))}
    assert checks["daemon"]["status"] == "ok"
    assert "pods/exec" in kubectl("npu", "doctor", "--node", NODE, "--as=ann", "--as-group=sre", status=1)
    assert kubectl("__complete", "npu", "cordon", NODE, "").split() == ["npu-0", "npu-1", "npu-2", ":4"]

    cluster.delete_pods("default")
    until(lambda: not cluster.list("Pod", "default"), "the daemon to release the tenant's claim")
    for found in cluster.list("DaemonSet", NAMESPACE):
        cluster.delete("DaemonSet", found["metadata"]["name"], NAMESPACE)
    until(
        lambda: page()["nodes"][0]["unknown_reason"] == "the daemon's pod is gone", "the node to be unknown"
    )
    assert states(json.loads(kubectl("npu", "status", "--json"))) == ["unknown"] * 3
