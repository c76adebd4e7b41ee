"""The groups in examples/, as the controller reads them. Their images, Kueue and Volcano do not run."""

import re

import pytest

from dra.model.groups import GROUP_LABEL, JOB_INDEX_LABEL
from dra.policy.network_labels import SUPER_POD_LABEL, SWITCH_LABEL
from tests.support import manifests, tools

EXAMPLES = tools.REPOSITORY / "examples"
LWS = "leaderworkerset.sigs.k8s.io"


def workload(file):
    (found,) = (e for e in manifests.documents(EXAMPLES / file) if e["kind"] in ("Job", "LeaderWorkerSet"))
    return found


def add_pods(fleet, found):
    """As the workload's own controller."""
    name, spec = found["metadata"]["name"], found["spec"]
    if found["kind"] == "Job":
        job = found | {"metadata": found["metadata"] | {"namespace": "default"}}
        owner = "Job", fleet.api.put("jobs", job | {"spec": spec | {"suspend": False}})
        template, annotations = spec["template"], {}
        labels = [{JOB_INDEX_LABEL: str(index)} for index in range(spec["completions"])]
    else:
        owner = "StatefulSet", {"metadata": {"name": name, "uid": "1"}}
        size, template = (spec["leaderWorkerTemplate"][key] for key in ("size", "workerTemplate"))
        annotations, replica = {f"{LWS}/size": str(size)}, {f"{LWS}/name": name, f"{LWS}/group-index": "0"}
        labels = [replica | {f"{LWS}/worker-index": str(index)} for index in range(size)]
    metadata = template["metadata"]
    for index, own in enumerate(labels):
        fleet.add_pod(
            f"{name}-{index}",
            metadata["labels"] | own,
            owner,
            chips=0,
            spec=template["spec"],
            annotations=metadata.get("annotations", {}) | annotations,
        )


GROUPS = [str(each.relative_to(EXAMPLES)) for each in sorted(EXAMPLES.glob("groups/*.yaml"))]


@pytest.mark.parametrize("file", [*GROUPS, "topology/kueue.yaml"])
async def test_an_example_is_a_group_with_no_mistake(fleet, file):
    add_pods(fleet, workload(file))
    await fleet.skip()
    (group,) = fleet.api.objects["npugroups"].values()
    status = group["status"]
    assert (status["size"], status.get("warnings")) == (2, None)
    assert status["reason"] not in ("InvalidAnnotation", "InvalidWorkload", "WaitingForPods")


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("topology/*.yaml")), ids=lambda each: each.name)
def test_a_topology_example_is_yaml_and_names_only_labels_that_we_write(file):
    known = {GROUP_LABEL, SUPER_POD_LABEL, SWITCH_LABEL}
    assert all(each["apiVersion"] and each["kind"] for each in manifests.documents(file))
    assert set(re.findall(r"npu-observe\.io/[\w-]+", file.read_text())) <= known
