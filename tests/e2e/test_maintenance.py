"""NpuNode, cordon, drain and reset on the real node, under the chart's rights and admission policy."""

import json
import sys

import pytest

from tests.support import chart, simulation
from tests.support.cluster import NODE
from tests.support.manifests import pod, whole
from tests.support.real_node import ApiError, until
from tests.support.release import NAMESPACE, Release

CARDS = "--simulate=300I-Duo:4"  # a reset hits a card's two chips
SRE = "system:serviceaccount:default:sre"
BUDGET = """
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: keep-one}
spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}
"""
PEOPLE = """
{apiVersion: v1, kind: ServiceAccount, metadata: {name: sre}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: guest}}
""" + "".join(
    f"""---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{name: {name}}}
roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: npu-observe-{role}}}
subjects: [{{kind: ServiceAccount, name: {name}, namespace: default}}]
"""
    for name, role in (("sre", "maintainer"), ("guest", "viewer"))
)
RULE = """
apiVersion: resource.k8s.io/v1alpha3
kind: DeviceTaintRule
metadata: {name: repair}
spec:
  deviceSelector: {driver: npu.huawei.com, pool: node-1, device: CHIP}
  taint: {key: sre/repair, effect: NoSchedule}
"""


def deployment(*requests, **options):
    *template, made = pod("web", *requests, **options)
    labels = {"app": "web"}
    spec = {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": made["spec"]},
    }
    return [
        *template,
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec},
    ]


def npu_node(cluster):
    return json.loads(cluster.kubectl("get", "npunode", NODE, "--output=json"))


def holders(cluster):
    devices = npu_node(cluster).get("status", {}).get("devices", ())
    return {device["name"]: each.get("pod") for device in devices for each in device.get("holders", ())}


def running_on(cluster):
    ((chip, name),) = until(lambda: all((found := holders(cluster)).values()) and found, "a holder").items()
    cluster.wait_running(name)
    return chip, name


@pytest.fixture
def helm(bare_cluster):
    """The chart without its own daemon's pod, so that no image is needed."""
    release = Release(bare_cluster)
    release.values["nodeSelector"] = {"no": "node"}
    yield release
    release.helm("helm", "uninstall", "npu-observe", "--ignore-not-found")


@pytest.mark.timeout(400)
def test_a_chip_is_cordoned_drained_reset_and_given_back(bare_cluster, helm):
    cluster = bare_cluster
    install = ["install", "npu-observe", chart.released(), "--create-namespace", "--values=-"]
    helm.helm("helm", *install, input=json.dumps(helm.values))
    cluster.apply(pod("daemon", namespace=NAMESPACE, serviceAccountName="npu-observe", nodeName=NODE))
    bound = ["--bound-object-kind=Pod", "--bound-object-name=daemon"]
    token, as_daemon = cluster.credentials("npu-observe", f"--namespace={NAMESPACE}", *bound)
    driver = cluster.serve(CARDS, as_daemon)
    assert "no NpuNode definition" in cluster.cli("drain", NODE, check=False).stderr

    helm.helm("helm", "upgrade", "npu-observe", chart.DIRECTORY, "--reuse-values")
    cluster.apply([PEOPLE, BUDGET, deployment(whole())])
    as_sre, as_guest = (cluster.credentials(name)[1] for name in ("sre", "guest"))
    chip, name = running_on(cluster)
    sibling = f"npu-{int(chip[-1]) ^ 1}"
    columns, row = (line.split() for line in cluster.kubectl("get", "npunodes").splitlines())
    assert columns[:7] == ["NAME", "READY", "MODEL", "CHIPS", "FREE", "UNHEALTHY", "CORDONED"]
    assert row[:7] == [NODE, "True", "310P3", "4", "3", "0", "0"]
    assert (
        npu_node(cluster)["metadata"]["ownerReferences"][0]["uid"]
        == cluster.get("Node", NODE)["metadata"]["uid"]
    )
    check_the_daemons_rights(cluster, token)

    assert "npu-observe-maintainer" in cluster.cli("cordon", NODE, "--reason=x", as_guest, check=False).stderr
    assert "keep-one" in cluster.cli("drain", NODE, chip, "--dry-run", as_sre).stdout
    refused = cluster.cli("reset", NODE, sibling, as_sre, check=False)
    assert (refused.returncode, f"also hits {chip}" in refused.stdout) == (1, True)
    assert f"{chip} is held by pod default/{name}" in refused.stderr
    assert npu_node(cluster)["spec"] == {}

    draining = cluster.spawn(
        sys.executable, "-m", "npu_observe", "drain", NODE, chip, sibling, "--reason=ECC", as_sre
    )
    until(lambda: "The disruption budget keep-one needs 1" in draining.log, "the budget to be named")
    assert cluster.published()[chip]["taints"][0]["value"] == "cordoned"
    cluster.delete("PodDisruptionBudget", "keep-one")
    assert (draining.wait(60), "1 pod evicted" in draining.log) == (0, True)
    assert running_on(cluster)[0] not in (chip, sibling)
    # After the outage below, the control plane's watches can take long to come back.
    cluster.apply([RULE.replace("CHIP", chip), pod("wanting", whole(chip=int(chip[-1])))])
    assert "were reset" in cluster.cli("reset", NODE, chip, "--reason=ECC", as_sre).stdout

    driver.kill()
    cluster.stop("apiserver")
    driver.start(ready=False)
    until(lambda: driver.value("npu_device_cordoned", device=chip) == 1, "the cordon, without the server")
    cluster.start("apiserver")
    cluster.cli("uncordon", NODE, chip, "--reason=repaired", as_sre)
    until(lambda: "taints" not in cluster.published()[chip], "the chip to be offered")
    assert simulation.resets(cluster.path("/var/lib/npu-observe")) == {chip: 1, sibling: 1}
    told = [each for each in cluster.events(NODE) if f" by {SRE}: " in each and f" {chip}" in each]
    assert {each.split(":")[0] for each in told} >= {"DeviceCordoned", "PodEvicted", "DeviceReset"}
    history = cluster.cli("history", chip).stdout
    assert all(words in history for words in (name, f"{SRE}: ECC", f"{SRE}: repaired")), history

    until(lambda: driver.value("npu_device_schedulable", device=chip) == 0, "the rule to show")
    assert f"{chip}: DeviceTaintRule repair" in cluster.cli("top", "--once").stdout
    assert "DeviceTaintRule repair" in cluster.cli("explain", "pod", "wanting").stdout
    assert cluster.http(f"http://{driver.address}/api/v1/node", "POST")[0] == 405

    cluster.remove_workloads()
    helm.helm("helm", "uninstall", "npu-observe")
    helm.set("helm4")
    assert list(npu_node(cluster)["spec"]["cordons"]) == [sibling]


def check_the_daemons_rights(cluster, token):
    def refusal(method, name, body):
        try:
            cluster.api(method, cluster.url("NpuNode", name) + "?dryRun=All", body, token)
        except ApiError as error:
            return str(error)
        return ""

    other = {"apiVersion": "npu-observe.io/v1alpha1", "kind": "NpuNode", "metadata": {"name": "node-2"}}
    confined = f"npu-observe on {NODE} may change only what belongs to that node"
    until(lambda: confined in refusal("POST", None, other), "the policy to take effect")
    assert confined in refusal("PUT", "node-2/status", cluster.api("POST", cluster.url("NpuNode"), other))
    until(lambda: refusal("PUT", f"{NODE}/status", npu_node(cluster)) == "", "its own status to be allowed")
    assert "cannot patch" in refusal("PATCH", NODE, {"spec": {"cordons": None}})
    assert "only the status" in refusal(
        "POST", None, other | {"metadata": {"name": NODE}, "spec": {"maintenance": {}}}
    )
    assert "already exists" in refusal(
        "POST", None, other | {"metadata": {"name": NODE}, "spec": {"cordons": {"all": {}}}}
    )
    cluster.delete("NpuNode", "node-2")


def test_the_same_under_the_device_plugin(bare_cluster):
    cluster, resource = bare_cluster, "huawei.com/Ascend310P"

    def allocatable():
        return cluster.get("Node", NODE)["status"]["allocatable"].get(resource)

    cluster.apply(list(chart.of_kind(chart.render(), "CustomResourceDefinition").values()))
    cluster.serve(CARDS, "--driver=device-plugin")
    cluster.apply(deployment(container={"resources": {"limits": {resource: 1}}}))
    chip, name = running_on(cluster)
    assert "is held by" in cluster.cli("reset", NODE, check=False).stderr
    assert f"evicted pod default/{name} on {chip}" in cluster.cli("drain", NODE, "--reason=reboot").stdout
    assert allocatable() == "0"
    assert "Failed" not in [each["status"]["phase"] for each in cluster.list("Pod", "default")]
    assert "npu-0, npu-1, npu-2, npu-3 were reset" in cluster.cli("reset", NODE).stdout
    cluster.cli("uncordon", NODE, "npu-2")
    until(lambda: allocatable() == "1", "one chip to be allocatable")
    assert running_on(cluster)[0] == "npu-2"
