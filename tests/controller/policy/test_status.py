"""The components' states, and the recovery budget."""

import pytest

from npu_observe.demo.made_up_node import MadeUpNode
from tests.support.upgrading import OLD

CRASHING = {"containerStatuses": [{"name": "main", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}
ON_Z = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["z"]}]}
UNSCHEDULED = {
    "spec": {
        "nodeName": None,
        "affinity": {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [ON_Z]}}
        },
    },
    "status": {"phase": "Pending", "containerStatuses": []},
}


def states(rig):
    return {each["name"]: each["state"]["type"] for each in rig.status.get("componentStatuses", ())}


async def test_an_empty_policy_reports_each_component_and_is_written_only_on_a_change(rig):
    await rig.until(lambda: rig.component("daemon"))
    assert (rig.status["phase"], rig.component("daemon")["state"]["reason"]) == ("NotReady", "NoNodes")
    rig.add("a", "b")
    await rig.until(lambda: rig.component("daemon")["readyNodes"] == 2)
    assert (rig.status["phase"], rig.component("driver")["versions"]) == ("Ready", {OLD.lower(): 2})
    assert states(rig) == dict.fromkeys(("driver", "firmware", "vcann-rt", "cdi"), "unmanaged") | {
        "daemon": "running"
    }
    await rig.settle()
    writes = len(rig.fleet.writes())
    await rig.settle(3600)
    assert len(rig.fleet.writes()) == writes

    rig.silent = {"a"}
    conditions = [
        {"type": "Ready", "status": "True"},
        {"type": "CDIEnabled", "status": "False", "message": "containerd has CDI off"},
        {"type": "SoftShareRuntimeInstalled", "status": "True"},
    ]
    rig.fleet.patch("npunodes", "a", {"status": {"conditions": conditions, "versions": {"daemon": "2"}}}, "")
    await rig.until(lambda: states(rig)["cdi"] == "pending")
    assert rig.component("cdi")["state"]["message"] == "a: containerd has CDI off"
    assert (states(rig)["vcann-rt"], states(rig)["daemon"]) == ("running", "deploying")
    assert (rig.status["phase"], rig.condition("Ready")["message"]) == ("NotReady", "daemon, cdi")


async def test_a_node_whose_daemon_is_gone_is_not_believed_and_not_upgraded(rig):
    rig.add("a", "b")
    rig.silent = {"a"}
    rig.fleet.patch("npunodes", "a", {"status": {"inPod": True}}, "")
    await rig.settle()
    rig.set_policy(driver=rig.package())
    await rig.until(lambda: rig.states == ["Pending", "Done"])
    assert rig.component("daemon")["state"]["message"] == "a: no daemon runs on the node"
    shown = [f'npu_node_version_info{{node="{name}"' in rig.fleet.page() for name in "ab"]
    assert shown == [False, True]


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"status": CRASHING}, "CrashLoopBackOff"),
        ({"status": {"conditions": []}}, "its pod is not ready"),  # between two crashes
        (UNSCHEDULED, "Pending"),
    ],
)
async def test_a_daemon_that_has_never_reported_keeps_the_policy_from_being_ready(rig, change, why):
    rig.add("a")
    for name in ("z", "no-chips", "lost"):
        MadeUpNode(rig.api, name, 9).join()
        rig.api.delete("npunodes", name)
    rig.fleet.set_ready("lost", "Unknown")
    rig.fleet.patch("pods", "npu-observe-lost", {"status": {"conditions": []}}, "npu-observe")
    rig.fleet.patch("pods", "npu-observe-z", change, "npu-observe")
    rig.set_policy(driver=rig.package())
    await rig.until(lambda: rig.states == ["Done"])
    await rig.settle()
    assert (rig.status["phase"], rig.status["nodes"]) == ("NotReady", {"UpToDate": 1, "Pending": 1})
    assert rig.component("daemon")["state"]["message"] == f"z: its daemon has never reported: {why}"
    assert rig.condition("Progressing")["reason"] == "NodeUnavailable"
    assert not [each for each in rig.fleet.writes() if "/npunodes/z" in each.path]
    rig.set_label("z", **{"npu-observe.io/skip-upgrade": "true"})
    await rig.finish()


async def test_the_recovery_budget_overrides_the_controllers_option(fleet):
    policy = {"metadata": {"name": "cluster"}, "spec": {"recovery": {"maxRestarts": 0}}}
    fleet.api.put("npuclusterpolicies", policy)
    fleet.add_nodes("a", "b", "c")
    fleet.add_job("train", 2)
    await fleet.run("train")
    fleet.fail_chip(fleet.nodes_of("train")[0])
    await fleet.until(lambda: fleet.status("train").get("reason") == "BreakerOpen")
    fleet.patch("npuclusterpolicies", "cluster", {"spec": {"recovery": {"maxRestarts": 1}}}, "")
    await fleet.skip(6)
    await fleet.until(lambda: len(fleet.terminating("train")) == 2)
