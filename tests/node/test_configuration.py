import pytest

from dra.util.errors import InputError
from tests.support.node_env import soft
from tests.support.node_harness import eventually


def label(core, **labels):
    named = {key.replace("_", "-"): value for key, value in labels.items()}
    core.api.put("nodes", {"metadata": {"name": "node-1", "labels": named}})


async def test_a_restart_with_a_broken_file_runs_the_last_good_configuration(start):
    core = await start({0: "soft"})
    await core.stop()
    core.configure({0: "hard"})
    templates = core.root / "templates"
    templates.write_text("chips: [{chipNmae: 910B4}]")
    await core.start(templates=templates)
    assert (core.mode(0), core.node.state().config_ok) == ("soft", False)
    assert "did you mean chipName?; the last good" in core.notices("ConfigInvalid")[0]
    templates.write_text("chips: []")
    await eventually(lambda: core.mode(0) == "hard" and core.node.state().config_ok)


@pytest.mark.parametrize("saved", [None, b"", b"[]", b'{"files": {"config": 7}}', b'{"files": 7}'])
async def test_a_broken_file_stops_start_up_if_no_good_one_is_saved(site, saved):
    core = await site()
    if saved is not None:
        core.state_dir.mkdir()
        (core.state_dir / "last-good-config.json").write_bytes(saved)
    core.config.write_text("ndoes: {}")
    with pytest.raises(InputError, match="did you mean nodes"):
        await core.start()


async def test_a_restart_with_a_mistyped_label_keeps_the_modes(site):
    core = await site()
    label(core, vnpu_mode="soft")
    await core.start()
    label(core, vnpu_mode="sfot")
    await eventually(lambda: core.notices("ConfigInvalid"))
    await core.stop()
    await core.start()
    assert [core.mode(n) for n in range(8)] == ["soft"] * 8
    assert "the last good configuration stays" in core.notices("ConfigInvalid")[0]


async def test_a_mistyped_first_label_promises_no_earlier_one(site):
    core = await site()
    label(core, vnpu_mode="sfot")
    await core.start()
    assert core.mode(0) == "full"
    assert "both labels are ignored" in core.notices("ConfigInvalid")[0]


async def test_an_entry_for_a_node_that_does_not_exist_is_reported(site):
    core = await site()
    core.api.put("nodes", {"metadata": {"name": "node-2"}})
    core.configure({}, nodes={"node1": [], "node-2": [], **{f"worker-{n}": [] for n in range(50)}})
    await core.start()
    assert await eventually(lambda: core.notices("ConfigNamesNoNode")) == [
        "the config has an entry for node1, but the cluster has no such node; this node is node-1"
    ]
    assert not any("worker" in path for _, path, _ in core.requests)


async def test_a_busy_chip_empties_for_its_new_mode_and_says_so(start):
    core = await start({0: "soft"})
    first = await core.hold("a", 0, **soft(10))
    core.configure({0: "full"})
    await eventually(lambda: core.taint(0) == "mode-change")
    assert core.chip(0).withheld_reason == "it changes to full mode once these claims end: default/a"
    scheduled_before_the_taint = await core.hold("b", 0, **soft(10))
    await core.kubelet.unprepare(first, scheduled_before_the_taint)
    await eventually(lambda: (core.mode(0), core.taint(0)) == ("full", None))
    assert len(core.notices("ModeChangeWaiting")) == 1


async def test_a_pod_scheduled_before_several_quick_changes_still_starts(start):
    core = await start()
    for mode in ("soft", "hard"):
        core.configure({0: mode})
        await eventually(lambda mode=mode: core.mode(0) == mode)
    claim = await core.hold("a", 0)
    await eventually(lambda: core.mode(0) == "full")
    await core.unprepare(claim)
    await eventually(lambda: core.mode(0) == "hard")
    core.clock.skip(601)
    await core.sampled(3)
    assert "its mode changed after the pod was scheduled, or" in await core.refusal("b", 0)
