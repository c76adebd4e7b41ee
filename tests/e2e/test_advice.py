"""Does what `explain` advises, word for word, and checks that the pod then runs."""

import re
import shlex
import sys

import yaml

from dra.model.groups import GROUP_LABEL, PLACEMENT_GATE
from npu_observe.explain import render
from tests.support import chart, simulation
from tests.support.cluster import NODE
from tests.support.explaining import explained
from tests.support.manifests import pod, whole
from tests.support.real_node import until

RULE = """
apiVersion: resource.k8s.io/v1alpha3
kind: DeviceTaintRule
metadata: {name: repair}
spec:
  deviceSelector: {driver: npu.huawei.com, pool: node-1, device: npu-2}
  taint: {key: sre/repair, effect: NoSchedule}
"""


def two_ranks(chips):
    claim, made = pod(
        "train", whole(count=chips), restartPolicy="Never", schedulingGates=[{"name": PLACEMENT_GATE}]
    )
    template = {"metadata": {"labels": {GROUP_LABEL: "train"}}, "spec": made["spec"]}
    spec = {"completionMode": "Indexed", "completions": 2, "parallelism": 2, "template": template}
    return [claim, {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train"}, "spec": spec}]


def follow(cluster, explanation):
    """Runs every command of every step. The node comes last, so that the scheduler tries again at once."""
    for step in reversed(explanation.smallest_change):
        for command in re.findall("`(.+?)`", step.fix):
            program, *arguments = shlex.split(command)
            {"kubectl": cluster.kubectl, "npu-observe": cluster.cli}[program](*arguments)


def blocked(cluster, name, kind="pod", steps=1):
    def answer():
        explanation = explained(cluster, name, kind)
        found = (explanation.group or explanation.pod or explanation).smallest_change
        assert len(found) == steps, render.as_text(explanation)
        return explanation

    return until(answer, "the smallest change", 30)


def test_a_group_runs_once_every_step_of_the_smallest_change_is_followed(cluster):
    definitions = chart.of_kind(chart.render({"controller": {"enabled": True}}), "CustomResourceDefinition")
    cluster.apply(list(definitions.values()))
    cluster.kubectl("wait", "--for=condition=Established", "crd", *definitions)
    cluster.spawn(sys.executable, "-m", "npu_observe", "controller", "--lease-name=advice")
    sick = {"5": {"health": "critical", "resetCures": True}}
    scenario = simulation.write_scenario(cluster.scratch("scenario.json"), model="310P3", count=8, chips=sick)
    cluster.serve("--simulate", scenario, "--interval=0.2")
    cluster.start_pod("tenant", whole(chip=0))

    template, socket = pod("socket", whole(count=4), schedulerName="nobody")
    template["spec"]["spec"]["devices"]["constraints"] = [
        {"matchAttribute": "resource.kubernetes.io/numaNode"}
    ]
    cluster.apply([template, socket])
    assert blocked(cluster, "socket").smallest_change[0].message.startswith("npu-5 is tainted")

    cluster.cli("cordon", NODE, "npu-1", "--reason=cable")
    cluster.kubectl("cordon", NODE)
    try:
        cluster.apply([RULE, *pod("all", whole(count=8), schedulerName="nobody"), *two_ranks(chips=4)])
        explanation = blocked(cluster, "train", "job", steps=5).group
        assert explanation.smallest_change == blocked(cluster, "all", steps=5).smallest_change
        follow(cluster, explanation)
        until(lambda: explained(cluster, "train", "npugroup").verdict == "running", "the group to run")
    finally:
        cluster.kubectl("uncordon", NODE)


def test_a_name_is_served_as_advised_and_a_replica_waits_for_a_pod_that_is_stuck(cluster):
    driver = cluster.serve("--simulate=910B4:2")
    limits = {"resources": {"limits": {"huawei.com/ascend-1980": 2}}}
    labels = {"app": "web"}
    template = {"metadata": {"labels": labels}, "spec": pod("web", container=limits)[0]["spec"]}
    spec = {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
    cluster.apply({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec})
    (finding,) = until(lambda: explained(cluster, "web", "deployment").pod, "a pod").findings
    values = yaml.safe_load(re.search("`(.+)`", finding.fix)[1])
    cluster.apply(list(chart.of_kind(chart.render(values), "DeviceClass").values()))
    cluster.delete_pods()

    explanation = blocked(cluster, "web", "deployment")
    assert explanation.verdict == "blocked"
    holder = explanation.pod.smallest_change[0].holder.rpartition("/")[2]
    cluster.wait_running(holder)
    driver.stop()
    cluster.delete("Pod", holder, wait=False)
    (finding,) = until(lambda: explained(cluster, holder).findings, "the pod to count as stuck")
    assert explained(cluster, "web", "deployment").pod.summary.startswith("is stuck Terminating")
    assert "only after the driver has released its claims" in finding.message
    driver.start()
    until(lambda: cluster.get("Pod", holder) is None, "the pod to go")
