"""What users have reported of NVIDIA's GPU Operator, which does the same job. The numbers are its issues'.

The daemon's side of 2166, 2570, 416 and k8s-driver-manager's 217 is in tests/node/test_driver_release.py.
"""

import pytest

from tests.support.upgrading import NEW

ALICE = {"by": "alice", "reason": "a bad cable"}


async def test_304_an_administrators_cordons_survive(rig):
    rig.add("a")
    rig.fleet.patch("nodes", "a", {"spec": {"unschedulable": True}}, "")
    rig.fleet.patch("npunodes", "a", {"spec": {"cordons": {"npu-0": ALICE}}}, "")
    rig.set_policy(driver=rig.package())
    await rig.until(lambda: rig.withheld)
    rig.fleet.patch("npunodes", "a", {"spec": {"cordons": {"npu-1": ALICE}}}, "")
    await rig.finish()
    assert rig.npu_node("a")["spec"] == {"cordons": {"npu-0": ALICE, "npu-1": ALICE}}
    assert not [each for each in rig.fleet.writes() if "/nodes/" in each.path]


async def test_2166_an_installer_pod_that_is_lost_with_its_result_installs_nothing_again(rig):
    rig.add("a")
    rig.set_policy(driver=rig.package())
    await rig.until(lambda: rig.states == ["Installing"])
    rig.stuck = {"a"}
    await rig.settle()
    await rig.fleet.stop()
    rig.stuck = set()
    await rig.until(lambda: rig.runs == [1])
    rig.fleet.remove(*rig.fleet.pods("npu-upgrade"))
    await rig.fleet.start()
    await rig.finish()
    assert rig.runs == [1]


async def test_2509_every_wait_names_its_blocker_and_has_the_series_that_alert(rig):
    async def expect(state, reason, words):
        await rig.until(lambda: rig.waits("a") == (state, reason) and words in rig.upgrade("a")["message"])
        await rig.settle()
        page = rig.fleet.page()
        assert f'npu_node_upgrade_reason{{node="a",reason="{reason}"}} 1' in page
        assert f'npu_node_upgrade_state_seconds{{node="a",state="{state}"}}' in page
        assert words in rig.condition("Progressing")["message"]

    fleet = rig.fleet
    rig.add("a")
    rig.add_holder("train", "a", owned=False)
    fleet.set_ready("a", "Unknown")
    fleet.patch("npunodes", "a", {"spec": {"maintenance": ALICE}}, "")
    await rig.settle()
    rig.set_policy(driver=rig.package())
    await expect("Pending", "NodeUnavailable", "not ready")
    fleet.set_ready("a", "True")
    await expect("Pending", "OtherMaintenance", "by alice")

    template = fleet.get("podtemplates", "installer")
    rig.api.delete("podtemplates", "installer", "default")
    fleet.patch("npunodes", "a", {"spec": {"maintenance": None}}, "")
    await expect("Checking", "RequestRefused", "podtemplates")
    rig.stuck = rig.silent = {"a"}
    rig.api.put("podtemplates", template)
    await rig.settle(6)
    name = fleet.pods("npu-upgrade")[0]["metadata"]["name"]
    waiting = {"state": {"waiting": {"reason": "ImagePullBackOff"}}}
    fleet.patch("pods", name, {"status": {"containerStatuses": [waiting]}})
    await expect("Checking", "WaitingForInstaller", f"{name}: ImagePullBackOff")
    rig.end_pod(name, "Traceback")
    await expect("Checking", "InstallerPodFailing", "Traceback")
    rig.stuck = set()
    await rig.settle(16)
    await expect("Withholding", "WaitingForDaemon", "withhold the chips")

    rig.silent = set()
    await expect("Draining", "WaitingForPods", "pod default/train must end; upgrade.evictAfterSeconds")
    rig.set_policy(upgrade={"evictAfterSeconds": 60})
    await expect("Draining", "WaitingForPods", "may run until")
    await rig.settle(61)
    await expect("Draining", "EvictionBlocked", "evictUnownedPods")
    fleet.blocked_evictions = True
    rig.set_policy(upgrade={"evictUnownedPods": True})
    await rig.settle()
    await rig.settle(6)
    await expect("Draining", "EvictionBlocked", "disruption budget")
    fleet.blocked_evictions = False
    await rig.settle(6)
    await rig.finish()


@pytest.mark.parametrize("cause", ["WrongVersion", "DevicesUnhealthy", "WaitingForDaemon"])
async def test_2549_done_needs_the_verified_version_and_failed_stays_failed(rig, cause):
    rig.add("a")
    loaded = rig.hosts["a"].root / "usr/local/stand-in/loaded"
    rig.set_policy(driver=rig.package())
    await rig.until(lambda: rig.runs == [1])
    if cause == "WrongVersion":
        loaded.write_text("25.0")
    rig.sick = {("a", "npu-0", NEW)} if cause == "DevicesUnhealthy" else set()
    rig.silent = {"a"} if cause == "WaitingForDaemon" else set()
    await rig.until(lambda: rig.waits("a") == ("Verifying", cause))
    await rig.settle(601)
    assert rig.waits("a") == ("Failed", cause)

    loaded.write_text(NEW)
    rig.sick = rig.silent = set()
    await rig.fleet.restart()
    await rig.settle(3600)
    assert (rig.states, rig.withheld, rig.status["phase"]) == (["Failed"], ["a"], "NotReady")
    rig.set_policy(upgrade={"retry": 1})
    await rig.finish()
    assert rig.runs == [1]


async def test_2570_an_undeclared_user_is_named_before_the_installer_starts(rig):
    rig.add("a")
    rig.hosts["a"].add_process(77, "npu-exporter", "/dev/davinci_manager")
    rig.set_policy(driver=rig.package())
    await rig.until(lambda: rig.waits("a")[1] == "DriverInUse")
    await rig.settle()
    assert (rig.upgrade("a")["message"], rig.runs) == (
        "process 77 (npu-exporter) has /dev/davinci_manager open",
        [0],
    )
    (rig.hosts["a"].root / "proc/77/fd/3").unlink()
    await rig.settle(16)
    await rig.finish()


async def test_416_an_idle_holder_leaves_before_the_install_and_other_pods_stay(rig):
    rig.add("a")
    rig.add_holder("idle-notebook", "a")
    rig.fleet.add_pod("web-1", chips=0, spec={"nodeName": "a"})
    rig.set_policy(driver=rig.package(), upgrade={"evictAfterSeconds": 0})
    await rig.until(lambda: rig.states == ["Installing"])
    assert (rig.fleet.pods("idle"), len(rig.fleet.pods("web")), rig.fleet.terminating("web")) == ([], 1, [])


async def test_782_labels_that_flap_start_nothing_and_interrupt_nothing(rig, spans):
    async def flap():
        for value in (None, "true") * 2:
            rig.set_label("a", npu=value)
            await rig.settle()

    rig.add("a", labels={"npu": "true"})
    rig.add_holder("train", "a")
    rig.set_policy(driver=rig.package(), upgrade={"nodeSelector": {"matchLabels": {"npu": "true"}}})
    await rig.until(lambda: rig.states == ["Draining"])
    await flap()
    rig.api.delete("pods", "train", "default")
    await rig.finish()
    done = rig.upgrade("a")
    await flap()
    assert (rig.upgrade("a"), rig.runs, len({each.trace_id for each in spans})) == (done, [1], 1)
