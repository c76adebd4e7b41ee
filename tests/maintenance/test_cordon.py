import shutil

import pytest

from dra.model.reports import Event
from dra.util.errors import InputError, UserError
from npu_observe.api.node import node_document
from npu_observe.attribution.snapshot import SnapshotCache
from npu_observe.cli.main import main
from npu_observe.demo.fake_apiserver import refusal
from npu_observe.maintenance.cordon import cordon, uncordon
from tests.maintenance.conftest import NO_RIGHT
from tests.support.node_harness import eventually

TWO = {"count": 2}
FAILED = {"health": "critical", "faultCodes": ["80E18402"]}


def taints(core):
    return [core.taint(number) for number in range(len(core.published()))]


async def test_a_cordon_is_recorded_announced_once_and_outlasts_a_restart_during_an_outage(start, ask):
    core = await start(scenario=TWO)
    core.run(await core.hold("train", 1))
    await eventually(lambda: core.node.state().pods)
    assert await ask(core, cordon, "1", reason="loose cable") == ["node-1/npu-1 cordoned"]
    assert taints(core) == [None, "cordoned"]
    (event,) = (each for each in core.reports if isinstance(each, Event))
    assert (event.reason, event.message, event.device, [pod.name for pod in event.pods]) == (
        "DeviceCordoned",
        "npu-1 was cordoned by demo: loose cable",
        "npu-1",
        ["train"],
    )
    assert await ask(core, cordon, "NPU-1") == ["node-1/npu-1 was already cordoned by demo: loose cable"]

    await core.stop()
    core.api_down = True
    await core.start(ready=False)
    assert (core.chip(1).schedulable, core.chip(1).withheld_reason) == (
        False,
        "cordoned by demo: loose cable",
    )
    core.api_down = False
    await ask(core, uncordon, "npu-1", reason="plugged in")
    await eventually(lambda: taints(core) == [None, None])
    assert core.notices("DeviceCordoned") == []
    assert core.notices("DeviceUncordoned") == ["npu-1 was uncordoned by demo: plugged in"]


async def test_a_cordon_for_a_stopped_daemon_is_in_force_before_any_chip_is_offered(start, ask):
    core = await start(scenario=TWO)
    await eventually(lambda: core.npu_node().get("status"))
    await core.stop()
    with pytest.raises(UserError, match=r"saved, but not yet in force.*the daemon on node-1 to answer"):
        await ask(core, cordon, timeout=0.2)
    shutil.rmtree(core.state_dir)
    await core.start(ready=False)
    assert [core.chip(n).schedulable for n in range(2)] == [False, False]
    await eventually(lambda: len(core.notices("DeviceCordoned")) == 2)


async def test_one_chip_of_a_cordoned_node_comes_back_and_maintenance_is_no_cordon(start, ask):
    core = await start(scenario={"count": 3})
    await ask(core, cordon)
    await ask(core, uncordon, "npu-1")
    await eventually(lambda: taints(core) == ["cordoned", None, "cordoned"])
    assert len(core.notices("DeviceCordoned")) == 3

    core.ask(maintenance={"by": "controller", "reason": "driver upgrade"})
    await eventually(lambda: taints(core) == ["maintenance"] * 3)
    core.ask(maintenance=None)
    await eventually(lambda: taints(core) == ["cordoned", None, "cordoned"])
    core.ask(maintenance={"by": "controller", "reason": "driver upgrade"})
    lines = await ask(core, uncordon)
    assert "node-1/npu-2 is still withheld: maintenance by controller: driver upgrade" in lines
    assert [each.split()[0] for each in core.notices("DeviceUncordoned")] == ["npu-1", "npu-0", "npu-2"]


async def test_every_uncordon_releases_the_chip_also_without_a_cordon(start, ask, monkeypatch):
    core, released = await start(scenario=TWO), []
    monkeypatch.setattr(core.node.context.health, "release", released.append)
    await ask(core, uncordon, "npu-1")
    await ask(core, uncordon, "npu-1")
    await ask(core, cordon, "npu-0")
    core.ask(cordons=None)  # as with `kubectl edit`
    await eventually(lambda: len(released) == 3)
    await ask(core, uncordon)
    assert released == ["npu-1", "npu-1", "npu-0", "npu-0", "npu-1"]


async def test_a_pod_that_was_scheduled_before_the_cordon_starts_unless_the_chip_is_unhealthy(start, ask):
    core = await start(scenario={"count": 2, "chips": {"1": FAILED}})
    await ask(core, cordon)
    await core.hold("on-its-way", 0)
    assert "takes no new claims" in await core.refusal("too-late", 1)
    chip = node_document(SnapshotCache().of_round(core.node.state()))["chips"][1]
    assert (chip["healthy"], chip["cordon"]["by"], chip["cordon"]["reason"]) == (False, "demo", "repair")
    assert core.npu_node()["status"]["counts"] == {"total": 2, "free": 0, "unhealthy": 1, "cordoned": 2}


async def test_a_deleted_object_comes_back_with_its_cordons(start, ask):
    core = await start(scenario=TWO)
    await ask(core, cordon, "npu-0")
    before = core.npu_node()
    core.api.delete("npunodes", core.name)
    await eventually(lambda: core.npu_node().get("status"))
    assert core.npu_node()["metadata"]["uid"] != before["metadata"]["uid"]
    assert (core.npu_node()["spec"], taints(core)) == (before["spec"], ["cordoned", None])


async def test_mistakes_and_dry_runs_change_nothing(start, ask):
    core = await start(scenario=TWO)
    assert await ask(core, cordon, dry_run=True) == ["every chip of node-1 cordoned (dry run)"]
    for wrong in ("npu-7", "all", ""):
        with pytest.raises(InputError, match=f"no chip '{wrong}'; its daemon lists npu-0, npu-1"):
            await ask(core, cordon, "npu-0", wrong)
    core.intercept = lambda request: refusal(403, NO_RIGHT) if request.method == "PATCH" else None
    with pytest.raises(UserError, match=r"403 .* cannot .*; ask .* npu-observe-maintainer"):
        await ask(core, cordon)
    assert core.npu_node()["spec"] == {}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["cordon", "node-1"], "required: --reason"),
        (["cordon", "node-1", "--reason", " \n"], "give 1 to 512 characters, not 0"),
        (["drain", "node-1", "--reason", "x" * 513], "not 513"),
        (["drain", "node-1", "--timeout", "5 days"], "write 90s, 5m or 1h30m"),
        (["reset", "../nodes/a"], "is not a node name"),
    ],
)
def test_bad_usage_names_its_cause(arguments, words, capsys):
    assert main(arguments) == 2
    assert words in capsys.readouterr().err


async def test_an_uncordon_of_the_node_names_each_chip_that_it_releases(start, ask):
    core = await start(scenario={"count": 3, "chips": {"1": {"doubleBitErrors": 2}, "2": FAILED}})
    await ask(core, cordon)
    released = "node-1/npu-1 released, although its memory has 2 new double-bit errors"
    assert (await ask(core, uncordon, dry_run=True))[1:] == [f"{released} (dry run)"]
    assert [each for each in await ask(core, uncordon) if "released" in each] == [released]
    await eventually(lambda: taints(core) == [None, None, "unhealthy"])
