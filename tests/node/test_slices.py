import asyncio
import re

import pytest

from tests.support.node_env import soft
from tests.support.node_harness import eventually


async def test_chips_carry_the_guides_attributes_and_capacities(start):
    core = await start({1: "soft/fixed-share", 2: "hard"}, share_count=8)
    whole, shared, sliced = (core.published()[f"npu-{n}"] for n in range(3))
    prefixed = {f"resource.kubernetes.io/{name}" for name in ("pciBusID", "pcieRoot", "numaNode")}
    names = {
        "vnpuMode",
        "physicalID",
        "cardID",
        "chipID",
        "chipName",
        "type",
        "memoryTotal",
        "vdieID",
        "numaNode",
    }
    assert set(whole) == {"name", "attributes"}
    assert set(whole["attributes"]) == {*names, *prefixed, "topoHccsRingID", "deviceIP"}
    assert whole["attributes"]["memoryTotal"] == {"int": 32768}
    assert shared["attributes"]["schedulingPolicy"] == {"string": "fixed-share"}
    assert shared["capacity"] == {
        "coreCapacity": {
            "value": "100",
            "requestPolicy": {"default": "100", "validRange": {"min": "1", "max": "100", "step": "1"}},
        },
        "memCapacity": {
            "value": "32768Mi",
            "requestPolicy": {
                "default": "32768Mi",
                "validRange": {"min": "1Mi", "max": "32768Mi", "step": "1Mi"},
            },
        },
        "shareCount": {"value": "8", "requestPolicy": {"default": "1", "validValues": ["1"]}},
    }
    assert sliced["capacity"] == {
        "aiCore": {"value": "20", "requestPolicy": {"default": "5", "validValues": ["5", "10"]}},
        "aiCPU": {"value": "7", "requestPolicy": {"default": "1", "validValues": ["1", "3", "4"]}},
    }
    assert shared["allowMultipleAllocations"] is sliced["allowMultipleAllocations"] is True


@pytest.mark.parametrize(
    ("minor", "modes", "option", "expected"),
    [
        ("34+", {7: "soft"}, "auto", 32),
        ("34", {}, "auto", 0),
        ("35", {7: "soft"}, "auto", 0),
        ("35", {7: "hard"}, "on", 32),
        ("34", {7: "soft"}, "off", 0),
    ],
)
async def test_placeholders_lead_the_slice_only_where_the_scheduler_needs_them(
    site, minor, modes, option, expected
):
    core = await site(modes)
    core.api.version["minor"] = minor
    await core.start(placeholders=option)
    devices = list(core.published(placeholders=True).values())
    assert [device["name"] for device in devices[expected:]] == [f"npu-{n}" for n in range(8)]
    assert len(core.node.state().devices) == 8
    for placeholder in devices[:expected]:
        assert "allowMultipleAllocations" not in placeholder
        assert placeholder["attributes"].keys() == devices[-1]["attributes"].keys()
        assert all(value in ({"int": -1}, {"string": "none"}) for value in placeholder["attributes"].values())
        assert placeholder["capacity"] == {name: {"value": "1Ei"} for name in devices[-1]["capacity"]}


async def test_a_deleted_edited_or_doubled_slice_is_repaired(start):
    core = await start()
    wanted, slices = core.published(), core.api.objects["resourceslices"]
    core.api.delete("resourceslices", next(iter(slices))[1])
    await eventually(lambda: core.published() == wanted)
    (stored,) = slices.values()
    core.api.put("resourceslices", {**stored, "spec": {**stored["spec"], "devices": []}})
    await eventually(lambda: core.published() == wanted)
    core.api.put("resourceslices", {**stored, "metadata": {"name": "second"}})
    await eventually(lambda: len(slices) == 1)
    assert core.published() == wanted


async def test_an_idle_node_and_a_restart_write_nothing_and_ask_only_about_this_node(start):
    core = await start({0: "soft"})
    await eventually(lambda: core.npu_node().get("status"))
    await core.stop()
    core.requests.clear()
    await core.start()
    await eventually(lambda: sum("watch" in query for _, _, query in core.requests) == 5)
    await asyncio.sleep(0.5)
    assert [request for request in core.requests if request[0] != "GET" and "dryRun" not in request[2]] == []
    lists = [
        (path, query) for _, path, query in core.requests if path.endswith("s") and "dryRun" not in query
    ]
    unselected = {path for path, query in lists if "node-1" not in query.get("fieldSelector", "")}
    assert unselected == {
        "/apis/resource.k8s.io/v1/devicetaintrules"
    }  # the server cannot select those by node
    core.requests.clear()
    await asyncio.sleep(0.5)
    assert core.requests == []


async def test_without_the_sharing_gate_shared_chips_are_not_offered_and_the_gate_is_named(site):
    core = await site({0: "soft", 1: "hard"})
    core.stripped = {"allowMultipleAllocations"}
    await core.start()
    assert sorted(core.published(placeholders=True)) == [f"npu-{n}" for n in range(2, 8)]
    assert "DRAConsumableCapacity is off" in core.notices("FeatureGateOff")[0]
    await eventually(lambda: core.chip(0).schedulable is False)
    core.stripped = set()
    core.api.tell_watchers(b'{"type": "ERROR", "object": {"code": 410, "message": "too old"}}\n')
    await eventually(lambda: core.mode(0) == "soft" and core.chip(0).schedulable)


async def test_the_config_file_beats_node_labels_which_beat_full(site):
    core = await site({0: "full", 1: "soft", 2: "soft/elastic"})
    labels = {"vnpu-mode": "Soft", "schedulingPolicy": "best-effort"}
    core.api.put("nodes", {"metadata": {"name": "node-1", "labels": labels}})
    await core.start()
    settings = [(core.chip(n).mode, core.chip(n).policy) for n in range(4)]
    assert settings == [("full", None), ("soft", "best-effort"), ("soft", "elastic"), ("soft", "best-effort")]
    core.api.put("nodes", {"metadata": {"name": "node-1", "labels": {"vnpu-mode": "sfot"}}})
    assert "did you mean soft?" in (await eventually(lambda: core.notices("ConfigInvalid")))[0]
    assert core.chip(3).mode == "soft"
    core.api.put("nodes", {"metadata": {"name": "node-1"}})
    await eventually(lambda: core.mode(3) == "full" and core.node.state().config_ok)


async def test_one_share_a_chip_is_full_mode(start):
    assert (await start({0: "soft"}, share_count=1)).mode(0) == "full"


async def test_a_change_reaches_an_idle_chip_at_once_and_a_busy_one_on_release(start):
    core = await start({0: "soft", 1: "soft"})
    claim = await core.hold("a", 0, **soft())
    core.configure({0: "hard", 1: "hard"})
    await eventually(lambda: core.mode(1) == "hard")
    assert core.mode(0) == "soft"
    await core.unprepare(claim)
    await eventually(lambda: core.mode(0) == "hard")


async def test_a_pod_scheduled_just_before_a_change_still_starts(start):
    core = await start({0: "soft/fixed-share"})
    claim = core.tenant("a", 0, device_class="fixed", **soft())
    core.configure({0: "soft/elastic"})
    await eventually(lambda: core.notices("ModeChanged"))
    assert core.quota(await core.prepare(claim))["scheduling-policy"] == "1"
    assert core.chip(0).policy == "fixed-share"


async def test_a_broken_edit_keeps_the_last_good_config_and_is_reported(start):
    core = await start({0: "soft"})
    core.config.write_text("nodes:\n  node-1:\n  - {physicalId: 0, vnpuMdoe: hard}\n")
    (event,) = await eventually(lambda: core.events("ConfigInvalid"))
    assert (
        f"{core.config}:3: nodes.node-1[0].vnpuMdoe: unknown key; did you mean vnpuMode?" in event["message"]
    )
    assert (core.mode(0), core.node.state().config_ok) == ("soft", False)
    core.configure({0: "hard", 40: "hard"})
    await eventually(lambda: core.mode(0) == "hard" and core.node.state().config_ok)
    assert "physicalId 40" in core.notices("ConfigNamesNoChip")[0]


async def test_the_node_is_labelled_on_request(start):
    core = await start(label_node=True)
    labels = await eventually(lambda: core.api.objects["nodes"]["", "node-1"]["metadata"].get("labels"))
    assert (labels["accelerator"], labels["accelerator-type"]) == ("huawei-Ascend910", "module-910b-8")
    assert (labels["node.kubernetes.io/npu.chip.name"], labels["mind-cluster/npu-chip-memory"]) == (
        "910B4",
        "32G",
    )


async def test_the_api_server_is_reached_through_the_environments_proxy(site, monkeypatch):
    core = await site()
    proxy = re.search(r"http://127\.0\.0\.1:\d+", core.kubeconfig.read_text())[0]
    core.kubeconfig.write_text(core.kubeconfig.read_text().replace(proxy, "http://api.invalid"))
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", proxy)
    await core.start()
    assert len(core.published()) == 8
