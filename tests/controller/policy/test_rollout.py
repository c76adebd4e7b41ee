"""A rollout from the policy to the nodes' disks, with the real controller and the installer's real steps."""

import pytest

from dra.model.upgrades import UpgradeState
from tests.support import chart
from tests.support.fake_api import refusal
from tests.support.upgrading import NEW, OLD

SKIP = "npu-observe.io/skip-upgrade"


def order(rig):
    return sorted(rig.hosts, key=lambda name: rig.upgrade(name)["steps"][0]["at"])


async def test_nodes_go_one_at_a_time_idle_ones_first_and_each_is_a_trace(rig, spans):
    rig.add("a", "b", "c")
    rig.add_holder("serve-1", "a")
    rig.set_policy(driver=rig.package(), upgrade={"evictAfterSeconds": 0})
    await rig.finish()

    assert (order(rig), rig.most_withheld, rig.withheld) == (["b", "c", "a"], 1, [])
    assert [host.runs for host in rig.hosts.values()] == [[f"driver {NEW} --upgrade --quiet"]] * 3
    assert [each["pod"] for each in rig.npu_node("a")["spec"]["evictions"].values()] == ["serve-1"]
    assert (rig.status["nodes"], rig.component("driver")["versions"]) == ({"UpToDate": 3}, {NEW: 3})
    assert rig.component("driver")["prevState"]["type"] == "deploying"
    root, *steps = (each for each in spans if each.trace_id == rig.upgrade("a")["traceID"])
    assert (root.name, root.failure, root.identity) == ("npu.node.upgrade", None, {"k8s.node.name": "a"})
    assert (root.attributes["npu.upgrade.driver.from"], root.attributes["npu.upgrade.driver.to"]) == (
        OLD,
        NEW,
    )
    names = ["check", "withhold", "drain", "release_driver", "install", "verify", "offer"]
    assert [each.name.rpartition(".")[2] for each in steps] == names
    assert sum(each.end_ns - each.start_ns for each in steps) == root.end_ns - root.start_ns
    await rig.settle()
    assert not rig.api.objects["pods"]
    assert (
        sorted(reason for reason, _ in rig.fleet.events("Node"))
        == ["UpgradeDone"] * 3 + ["UpgradeStarted"] * 3
    )
    assert f'npu_node_version_info{{node="a",component="driver",version="{NEW}"}} 1' in rig.fleet.page()


async def test_canaries_go_first_and_the_rest_wait_and_then_fill_the_budget(rig):
    rig.add("a", "b", "c")
    rig.add("z", labels={"canary": "yes"})
    rules = {
        "canarySelector": {"matchLabels": {"canary": "yes"}},
        "canarySeconds": 600,
        "maxUnavailable": "60%",
    }
    rig.set_policy(driver=rig.package(), upgrade=rules)
    await rig.until(lambda: rig.waits("a") == ("Pending", "CanaryPeriod"))
    await rig.settle(590)
    assert rig.runs == [0, 0, 0, 1]
    rig.stuck = {"a", "b", "c"}
    await rig.settle(11)
    assert (rig.states, rig.waits("c")[1]) == (["Checking", "Checking", "Pending", "Done"], "Budget")


async def test_without_canaries_the_first_node_goes_alone(rig):
    rig.add("a", "b", "c")
    rig.stuck = {"a", "b", "c"}
    rig.set_policy(
        driver=rig.package(), upgrade={"maxUnavailable": 3, "canarySelector": {"matchLabels": {"no": "node"}}}
    )
    await rig.settle()
    assert (rig.states, rig.waits("b")[1]) == (["Checking", "Pending", "Pending"], "Canary")
    rig.stuck = {"b", "c"}
    await rig.until(lambda: rig.states == ["Done", "Checking", "Checking"])


@pytest.mark.parametrize("reason", ["ChecksumMismatch", "PrerequisitesMissing"])
async def test_a_failed_check_touches_no_pod_and_a_retry_goes_on(rig, reason):
    rig.add("a", "b")
    for name in rig.hosts:
        rig.add_holder(f"serve-{name}", name)
    good, compiler = rig.package(), rig.hosts["a"].root / "usr/bin/gcc"
    if reason == "PrerequisitesMissing":
        compiler.unlink()
    wrong = {"sha256": "0" * 64} if reason == "ChecksumMismatch" else {}
    rig.set_policy(driver=good | wrong, upgrade={"evictAfterSeconds": 0})
    await rig.until(lambda: rig.waits("b") == ("Pending", "Halted"))
    await rig.settle(3600)
    assert (rig.waits("a"), rig.most_withheld, rig.runs) == (("Failed", reason), 0, [0, 0])
    assert not [each for each in rig.fleet.writes() if each.path.endswith("/eviction")]
    assert (rig.condition("Error")["status"], rig.component("driver")["state"]["type"]) == (
        "True",
        "terminated",
    )

    compiler.touch()
    rig.set_policy(driver=good, upgrade={"retry": 1})
    await rig.finish()


@pytest.mark.parametrize(("behaviour", "reason"), [("fail", "InstallerFailed"), ("corrupt", "WrongVersion")])
async def test_a_bad_package_stops_at_one_node_and_the_old_version_goes_back(rig, spans, behaviour, reason):
    rig.add("a", "b")
    rig.set_policy(
        driver=rig.package(behaviour=behaviour), upgrade={"maxUnavailable": 2, "allowReboot": True}
    )
    await rig.until(lambda: rig.waits("b") == ("Pending", "Halted"))
    await rig.settle(3600)
    assert (rig.waits("a"), rig.withheld, rig.runs) == (("Failed", reason), ["a"], [1, 0])
    assert [each.name for each in spans if each.failure] == ["npu.node.upgrade", "npu.node.upgrade.install"]
    assert len(rig.fleet.pods("npu-upgrade")) == 1  # for its log

    rig.set_policy(driver=rig.package(OLD))
    await rig.until(lambda: rig.states == ["Done", None])
    assert (rig.hosts["a"].loaded, rig.withheld, rig.runs, rig.hosts["a"].reboots_asked) == (
        OLD,
        [],
        [2, 0],
        0,
    )


async def test_a_pause_or_a_failure_elsewhere_gives_back_a_node_that_is_still_draining(rig):
    rig.add("a", "b", "c")
    rig.add_holder("train-b", "b")
    rig.add_holder("train-c", "c")
    rig.set_policy(driver=rig.package(), upgrade={"maxUnavailable": 2})
    await rig.until(lambda: rig.states == ["Done", "Draining", "Draining"])
    rig.set_policy(upgrade={"paused": True})
    await rig.until(lambda: not rig.withheld and rig.condition("Progressing")["reason"] == "Paused")
    assert rig.waits("b") == ("Pending", "Paused")

    rig.set_policy(upgrade={"paused": False})
    await rig.until(lambda: rig.states == ["Done", "Draining", "Draining"])
    rig.sick.add(("b", "npu-1", NEW))
    rig.api.delete("pods", "train-b", "default")
    await rig.until(lambda: rig.waits("b") == ("Verifying", "DevicesUnhealthy"))
    await rig.settle(601)
    assert (rig.states, rig.withheld, rig.runs) == (["Done", "Failed", "Pending"], ["b"], [1, 1, 0])

    rig.set_label("b", **{SKIP: "true"})
    await rig.until(lambda: rig.withheld == ["c"] and rig.status["nodes"].get("Skipped") == 1)


async def test_an_upgrade_writes_the_firmware_first_and_waits_for_a_person_to_reboot(rig):
    rig.add("a", firmware="7.7")
    rig.set_policy(driver=rig.package(), firmware=rig.package("7.8", component="firmware"))
    await rig.until(lambda: rig.waits("a") == ("WaitingForReboot", "RebootNeeded"))
    await rig.settle(3600)
    assert [run.split()[0] for run in rig.hosts["a"].runs] == ["firmware", "driver"]
    assert (rig.hosts["a"].reboots_asked, rig.withheld) == (0, ["a"])
    rig.boot("a")
    await rig.finish()


async def test_a_new_node_gets_its_driver_and_a_reboot_before_its_firmware(rig):
    rig.add("a", driver=None)
    host, firmware = rig.hosts["a"], rig.package("7.8", component="firmware")
    rig.set_policy(driver=rig.package(behaviour="reboot"), firmware=firmware, upgrade={"allowReboot": True})
    for number, installed in ((1, ["driver"]), (2, ["driver", "firmware"])):
        await rig.until(lambda: rig.waits("a") == ("Rebooting", "WaitingForNode"))
        assert (host.reboots_asked, [run.split()[0] for run in host.runs]) == (number, installed)
        rig.boot("a")
        await rig.until(lambda: rig.waits("a") != ("Rebooting", "WaitingForNode"))
    await rig.finish()


async def test_a_driver_that_was_installed_by_hand_needs_only_its_reboot(rig):
    rig.add("a", driver=NEW)
    (rig.hosts["a"].root / "usr/local/stand-in/loaded").write_text(OLD)
    await rig.play()
    rig.set_policy(driver=rig.package())
    await rig.until(lambda: rig.states == ["WaitingForReboot"])
    rig.boot("a")
    await rig.finish()
    assert rig.runs == [0]


async def test_a_chip_that_was_unwell_before_stops_nothing(rig):
    rig.sick = {("a", "npu-1", OLD), ("a", "npu-1", NEW)}
    rig.add("a")
    rig.set_policy(driver=rig.package())
    await rig.finish()


async def test_a_controller_that_dies_after_any_write_repeats_no_install(rig):
    """Each controller gets one write through. Every later request of it is lost, as if it had been killed."""
    rig.add("a", firmware="7.7")
    rig.add_holder("serve-1", "a")
    fleet, plain, written, seen = rig.fleet, rig.api.intercept, [], set()

    def intercept(request):
        if request.method == "GET" or not ("/npunodes/" in request.path or "/pods" in request.path):
            return None
        if written:
            return refusal(409, "the controller is dead")
        written.append(request)
        return plain(request)

    rig.api.intercept = intercept
    firmware = rig.package("7.8", component="firmware")
    rig.set_policy(driver=rig.package(), firmware=firmware, upgrade={"evictAfterSeconds": 0})
    while rig.states != ["Done"]:
        await rig.until(lambda: written)
        await fleet.stop()
        seen.update(rig.states)
        await rig.play()
        if rig.states == ["WaitingForReboot"]:
            rig.set_policy(upgrade={"allowReboot": True})
        if rig.hosts["a"].reboots_asked == rig.hosts["a"].boots:
            rig.boot("a")
        written.clear()
        await fleet.start()
    assert {state for state in UpgradeState if state.is_active} <= seen
    assert (rig.runs, rig.hosts["a"].reboots_asked, rig.withheld) == ([2], 1, [])


async def test_a_policy_that_changes_under_a_running_installer_waits_for_its_end(rig):
    rig.add("a")
    rig.set_policy(driver=rig.package())
    await rig.until(lambda: rig.states == ["Installing"])
    rig.stuck = {"a"}
    await rig.settle()
    rig.set_policy(driver=rig.package(OLD))
    await rig.settle(3600)
    assert (rig.states, rig.npu_node("a")["spec"]["releaseDriver"]) == (["Installing"], True)
    rig.stuck = set()
    await rig.until(lambda: rig.runs == [2] and rig.states == ["Done"])
    assert rig.hosts["a"].loaded == OLD


@pytest.mark.parametrize("rig", [None], indirect=True)
async def test_upgrades_are_off_by_default_and_the_policy_says_so(rig):
    rig.add("a")
    rig.set_policy(driver=rig.package())
    await rig.until(lambda: rig.condition("Progressing").get("reason") == "UpgradesDisabled")
    assert {each.path.split("/")[-3] for each in rig.fleet.writes()} == {"npuclusterpolicies"}
    assert rig.status["nodes"] == {"Pending": 1}


async def test_skipping_a_node_that_was_lost_during_its_install_lets_the_others_go_on(rig):
    rig.add("a", "b")
    rig.set_policy(driver=rig.package())
    await rig.until(lambda: rig.states[0] == "Installing")
    rig.stuck = {"a"}
    await rig.settle()
    rig.set_label("a", **{SKIP: "true"})
    await rig.settle()
    assert rig.states == ["Installing", "Pending"]  # its installer may run, and it is not down

    rig.fleet.set_ready("a", "Unknown")
    await rig.until(lambda: rig.states == ["Installing", "Done"])
    assert rig.withheld == ["a"]


async def test_firmware_alone_waits_for_a_nodes_driver_and_stops_no_other_node(rig):
    rig.add("a", driver=None)
    rig.add("b")
    rig.set_policy(firmware=rig.package("7.8", component="firmware"))
    await rig.until(lambda: rig.states[1] == "WaitingForReboot")
    assert (rig.waits("a"), rig.runs) == (("Pending", "NoDriver"), [0, 1])


async def test_a_persons_maintenance_that_begins_during_the_check_is_left_alone(rig):
    rig.add("a")
    rig.stuck = {"a"}
    rig.set_policy(driver=rig.package())
    await rig.until(lambda: rig.states == ["Checking"])
    spec = {"maintenance": {"by": "alice", "at": rig.fleet.stamp()}, "releaseDriver": True}
    rig.fleet.patch("npunodes", "a", {"spec": spec}, "")
    rig.stuck = set()
    await rig.until(lambda: rig.waits("a") == ("Pending", "OtherMaintenance") or rig.runs == [1])
    assert (rig.runs, rig.npu_node("a")["spec"]) == ([0], spec)
    rig.fleet.patch("npunodes", "a", {"spec": dict.fromkeys(spec)}, "")
    await rig.finish()


async def test_a_node_that_has_moved_to_a_pool_with_no_driver_of_ours_is_left_alone(rig):
    rig.add("a", "b")
    rig.silent = {"a"}  # such a daemon writes no NpuNode, so the old one stays
    container = {"name": "serve", "args": ["serve"], "env": [{"name": "NPU_OBSERVE_DRIVER", "value": "none"}]}
    metadata = {"name": "daemon", "namespace": "default", "labels": {"app.kubernetes.io/name": "npu-observe"}}
    spec = {"nodeName": "a", "hostPID": True, "containers": [container]}
    rig.api.put("pods", {"metadata": metadata, "spec": spec, "status": {"phase": "Running"}})
    await rig.settle()
    rig.set_policy(driver=rig.package())
    await rig.until(lambda: rig.states == [None, "Done"])
    assert (rig.runs, rig.withheld) == ([0, 1], [])


async def test_an_installer_whose_npunode_was_deleted_keeps_its_place_in_the_budget(rig):
    rig.add("a", "b")
    rig.set_policy(driver=rig.package())
    await rig.until(lambda: rig.states[0] == "Installing")
    rig.stuck = {"a"}
    await rig.settle()
    (name,) = (each["metadata"]["name"] for each in rig.fleet.pods("npu-upgrade") if "status" not in each)
    rig.fleet.patch("pods", name, {"status": {"containerStatuses": [{"state": {"running": {}}}]}})
    status, host = rig.npu_node("a")["status"], rig.hosts.pop("a")
    await rig.settle()
    rig.api.delete("npunodes", "a")
    await rig.settle()
    assert rig.states == ["Pending"]

    del status["upgrade"]
    rig.api.put("npunodes", {"metadata": {"name": "a"}, "status": status})
    rig.hosts["a"] = host
    await rig.settle()
    assert (rig.waits("a"), rig.withheld, rig.runs) == (("Pending", "WaitingForInstaller"), ["a"], [0, 0])
    assert rig.npu_node("a")["spec"]["releaseDriver"]
    rig.end_pod(name, "")
    rig.stuck = set()
    await rig.finish()


def delete_node(rig, name, *resources):
    for resource in resources:
        rig.api.delete(resource, name)
    del rig.hosts[name]


@pytest.mark.parametrize("state", ["Failed", "WaitingForReboot"])
async def test_deleting_a_failed_or_unverified_node_keeps_the_rollout_stopped(rig, state):
    rig.add("a", "b")
    rig.set_policy(driver=rig.package(behaviour="fail" if state == "Failed" else "reboot"))
    await rig.until(lambda: rig.states[0] == state)
    await rig.settle()
    await rig.fleet.stop()
    delete_node(rig, "a", "nodes", "npunodes")
    await rig.fleet.start()
    await rig.settle(3600)
    assert (rig.waits("b"), rig.runs) == (("Pending", "FailedNodeDeleted"), [0])
    assert rig.condition("Error")["message"].startswith("a: it was deleted")
    assert 'npu_rollout_status{reason="FailedNodeDeleted"} 1' in rig.fleet.page()
    assert list(chart.undefined({"status": rig.status}, chart.schema_of("npuclusterpolicies"))) == []

    rig.set_policy(upgrade={"retry": 1})
    await rig.until(lambda: rig.runs == [1])


async def test_a_failed_node_that_has_lost_its_npunode_stops_the_rollout_until_it_is_skipped(rig):
    rig.add("a", "b")
    (rig.hosts["a"].root / "usr/bin/gcc").unlink()
    rig.set_policy(driver=rig.package())
    await rig.until(lambda: rig.waits("b") == ("Pending", "Halted"))
    delete_node(rig, "a", "npunodes")
    await rig.settle(3600)
    assert (rig.waits("b"), rig.runs) == (("Pending", "FailedNodeDeleted"), [0])
    rig.set_label("a", **{SKIP: "true"})
    await rig.finish()
    await rig.until(lambda: "rollout" not in rig.status)


@pytest.mark.parametrize("selector", [{}, {"canarySelector": {"matchLabels": {"canary": "yes"}}}])
async def test_another_file_of_the_same_version_needs_its_own_canary(rig, selector):
    rig.add("a", labels={"canary": "yes"})
    rig.add("b", "c")
    rig.set_policy(driver=rig.package(), upgrade={"maxUnavailable": 2, "canarySeconds": 60, **selector})
    await rig.until(lambda: rig.waits("b")[1] == "CanaryPeriod")
    rig.set_policy(upgrade={"retry": 1})  # the same file keeps its canary, and its period
    await rig.settle()
    assert rig.waits("b") == ("Pending", "CanaryPeriod")

    rig.set_policy(driver=rig.package(behaviour="fail"))
    await rig.settle()
    rig.stuck = {"b", "c"}
    await rig.settle(61)
    assert (rig.states, rig.waits("c")[1]) == (["Done", "Checking", "Pending"], "Canary")


async def test_a_canary_that_needed_only_the_driver_has_not_tried_the_firmware(rig):
    rig.add("a", firmware="7.8")
    rig.add("b", "c", firmware="7.7")
    rig.stuck = {"b", "c"}
    firmware = rig.package("7.8", component="firmware")
    rig.set_policy(driver=rig.package(), firmware=firmware, upgrade={"maxUnavailable": 2})
    await rig.until(lambda: rig.states[0] == "Done")
    await rig.settle()
    assert (rig.states, rig.waits("c")[1]) == (["Done", "Checking", "Pending"], "Canary")


async def test_a_node_that_failed_its_verification_gets_another_file_of_the_same_version(rig):
    rig.add("a")
    rig.sick = {("a", "npu-0", NEW)}
    rig.set_policy(driver=rig.package())
    await rig.until(lambda: rig.waits("a") == ("Verifying", "DevicesUnhealthy"))
    await rig.settle(601)
    rig.sick = set()
    rig.set_policy(driver=rig.package(behaviour="rebuilt"))
    await rig.finish()
    assert rig.runs == [2]


async def test_a_driver_that_does_not_load_is_installed_again_and_a_slow_one_is_not(rig):
    rig.add("a", "slow", driver=NEW)
    for host in rig.hosts.values():
        (host.root / "usr/local/stand-in/loaded").write_text("")
    await rig.play()
    rig.set_policy(driver=rig.package())
    await rig.settle()
    await rig.settle(590)
    assert (rig.status["nodes"], rig.condition("Progressing")["reason"]) == (
        {"Pending": 2},
        "DriverNotLoaded",
    )
    rig.boot("slow")
    await rig.settle()
    await rig.settle(11)
    await rig.until(lambda: rig.states == ["Done", None] and rig.status["phase"] == "Ready")
    assert rig.runs == [1, 0]


async def test_firmware_is_not_written_through_a_driver_that_is_not_loaded(rig):
    rig.add("a")
    (rig.hosts["a"].root / "usr/local/stand-in/loaded").write_text("")
    await rig.play()
    rig.set_policy(firmware=rig.package("7.8", component="firmware"))
    await rig.settle()
    assert (rig.waits("a"), rig.runs) == (("Pending", "NoDriver"), [0])


async def unloaded_driver(rig):
    rig.add("a", driver=NEW)
    (rig.hosts["a"].root / "usr/local/stand-in/loaded").write_text("")
    await rig.play()
    rig.set_policy(driver=rig.package(), upgrade={"evictAfterSeconds": 0})
    await rig.until(lambda: rig.waits("a") == ("Pending", "DriverNotLoaded"))


async def test_the_time_of_a_reboot_does_not_count_as_time_to_load_the_driver(rig):
    await unloaded_driver(rig)
    rig.fleet.set_ready("a", "Unknown")
    await rig.until(lambda: rig.waits("a") == ("Pending", "NodeUnavailable"))
    await rig.settle(900)
    rig.fleet.set_ready("a", "True")
    await rig.until(lambda: rig.waits("a") != ("Pending", "NodeUnavailable"))
    await rig.settle(590)
    assert (rig.waits("a"), rig.runs) == (("Pending", "DriverNotLoaded"), [0])
    await rig.settle(11)
    await rig.finish()


async def test_a_driver_that_loads_while_its_package_is_fetched_costs_no_pod(rig):
    await unloaded_driver(rig)
    rig.stuck = {"a"}
    await rig.settle(601)
    await rig.until(lambda: rig.states == ["Checking"])
    rig.boot("a")
    rig.add_holder("serve-1", "a")
    await rig.settle()
    rig.stuck = set()
    await rig.until(lambda: rig.states[0] in (None, "Done"))
    assert (rig.runs, rig.most_withheld) == ([0], 0)
    assert "deletionTimestamp" not in rig.fleet.get("pods", "serve-1")["metadata"]


async def test_a_rollout_goes_on_after_a_canary_that_recorded_no_checksum(rig):
    rig.add("a", "b", "c")
    rig.set_policy(driver=rig.package(), upgrade={"canarySeconds": 60})
    await rig.until(lambda: rig.waits("b")[1] == "CanaryPeriod")
    rig.fleet.patch("npunodes", "a", {"status": {"upgrade": {"checksums": None}}}, "")
    await rig.settle(61)
    await rig.until(lambda: rig.states == ["Done", "Done", "Pending"])
    await rig.settle(61)
    await rig.finish()
    assert rig.runs == [1, 1, 1]
