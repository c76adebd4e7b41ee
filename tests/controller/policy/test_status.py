"""The components' states, and the recovery budget."""

from tests.support.upgrading import OLD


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
