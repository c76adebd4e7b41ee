"""Rank tables in real containers. The test writes the NpuGroup, so no controller runs."""

import json

import pytest

from dra.model.groups import GROUP_LABEL, MemberDevice
from tests.support.groups import group, member
from tests.support.manifests import IDLE, pod, whole
from tests.support.real_node import until

DIRECTORY = "/run/npu-observe/group"
TABLE = f"{DIRECTORY}/hccl.json"
DEFINITION = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: npugroups.npu-observe.io}
spec:
  group: npu-observe.io
  scope: Namespaced
  names: {kind: NpuGroup, plural: npugroups}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


@pytest.fixture
def without_definition(cluster):
    remove = ("delete", "--ignore-not-found", "crd", "npugroups.npu-observe.io")
    cluster.kubectl(*remove)
    yield
    cluster.kubectl(*remove)


def rank(name, node, *requests, **container):
    command = [f"{DIRECTORY}/run", "sh", "-c", f"env; {IDLE}"]
    selector = {"kubernetes.io/hostname": node}
    objects = pod(name, *requests, container={"command": command, **container}, nodeSelector=selector)
    objects[-1]["metadata"]["labels"] = {GROUP_LABEL: "train"}
    return objects


def environment(cluster, name):
    return dict(line.split("=", 1) for line in cluster.kubectl("logs", name).splitlines() if "=" in line)


@pytest.mark.usefixtures("without_definition")
@pytest.mark.timeout(240)
def test_pods_under_dra_and_the_device_plugin_get_the_same_table(cluster):
    cluster.add_nodes("node-2")
    cluster.serve("--simulate=910B4:1")
    plugin = cluster.serve("--simulate=910B4:1", "--driver=device-plugin", node="node-2")
    limits = {"limits": {"huawei.com/Ascend910": 1}}
    cluster.apply(rank("rank-0", "node-1", whole()))
    cluster.apply(rank("rank-1", "node-2", resources=limits, securityContext={"runAsUser": 1001}))
    pods = [cluster.wait_running(name) for name in ("rank-0", "rank-1")]
    assert json.loads(cluster.exec("rank-1", f"cat {TABLE}"))["status"] == "initializing"
    assert environment(cluster, "rank-0") == {}

    plugin.kill()
    cluster.apply(DEFINITION)
    cluster.kubectl("wait", "--for=condition=Established", "crd", "npugroups.npu-observe.io")
    members = [
        member(n, found, pod_ip=f"192.0.2.{n + 1}", devices=(MemberDevice("npu-0", 0, f"10.1.0.{n + 1}"),))
        for n, found in enumerate(pods)
    ]
    cluster.api("POST", cluster.url("NpuGroup"), group("train", *members))
    plugin.start()
    first, second = (until(lambda n=n: environment(cluster, f"rank-{n}"), "the command") for n in (0, 1))

    names = ("MASTER_ADDR", "PET_NODE_RANK", "GLOO_SOCKET_IFNAME", "HCCL_IF_IP")
    assert [first[name] for name in names] == ["192.0.2.1", "0", "eth0", "192.0.2.1"]
    assert [second[name] for name in names] == ["192.0.2.1", "1", "eth0", "192.0.2.2"]
    table = cluster.exec("rank-1", f"cat {second['RANK_TABLE_FILE']}")
    assert table == cluster.exec("rank-0", "cat /user/serverid/devindex/config/hccl.json")
    assert json.loads(table)["server_count"] == "2"
    owners = [cluster.exec(name, f"stat -c '%F %u %a' {TABLE}") for name in ("rank-0", "rank-1")]
    assert owners == ["regular file 0 640\n", "regular file 1001 640\n"]
    assert "Read-only file system" in cluster.exec("rank-0", f"touch {DIRECTORY}/mine 2>&1 || true")

    for name, node in zip(("rank-0", "rank-1"), cluster.nodes.values(), strict=True):
        cluster.delete("Pod", name)
        until(
            lambda node=node: not list(node.path("/var/lib/npu-observe/groups").iterdir()), "its table to go"
        )
