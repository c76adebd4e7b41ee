"""The smallest change: that it is small, and that the pod fits once it is made."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dra.model.allocations import SharingMode
from npu_observe.cluster.scheduling import allocator
from npu_observe.explain import render
from tests.support.listed_cluster import CHIPS, SOFT, Api, causes
from tests.support.manifests import share, whole

pytest.importorskip("cel_expr_python")

EIGHT = [SharingMode()] * 8
ONE_SOCKET = [{"matchAttribute": "resource.kubernetes.io/numaNode"}]  # chips 0 to 3, or 4 to 7


@pytest.fixture
def api():
    return Api()


def steps(explanation):
    return [f"{step.node}: {step.message}" for step in explanation.smallest_change]


async def test_one_failed_chip_is_named_rather_than_the_tenants_of_the_other_socket(api):
    api.node("a", *EIGHT)
    api.held("tenant", "a", "npu-0")
    api.withhold("a", "npu-5")
    explanation = await api.explain(whole(count=4), constraints=ONE_SOCKET)
    taint = "npu.huawei.com/unavailable=unhealthy:NoSchedule"
    assert steps(explanation) == [f"a: npu-5 is tainted {taint} (fault 80E01801)"]
    assert "`npu-observe reset a npu-5`" in explanation.smallest_change[0].fix
    assert causes(explanation) == {"a": ["taint", "topology"]}
    assert "tenant" not in render.as_text(explanation)
    assert "ask for fewer" not in render.as_text(explanation)


async def test_a_chip_that_left_its_slice_is_named_as_an_estimate_and_keeps_its_holder(api):
    del api.node("a", *EIGHT)["devices"][5]
    api.held("tenant", "a", "npu-0", "npu-1", "npu-2")
    api.withhold("a", "npu-5", "cordoned", "cordoned by ann")
    explanation = await api.explain(whole(count=4), constraints=ONE_SOCKET)
    (step,) = explanation.smallest_change
    assert step.message.startswith("npu-5 is cordoned (cordoned by ann); the slice leaves it out")
    assert "`npu-observe uncordon a npu-5`" in step.fix
    api.held("old", "a", "npu-5")
    assert steps(await api.explain(whole(count=4), constraints=ONE_SOCKET))[1:] == [
        "a: claim default/old holds npu-5"
    ]


async def test_a_cordoned_node_that_is_also_full_needs_both_changes(api):
    api.node("a", SharingMode(), spec={"unschedulable": True})
    api.held("tenant", "a", "npu-0")
    explanation = await api.explain(whole())
    assert steps(explanation) == ["a: the node is cordoned", "a: claim default/tenant holds npu-0"]
    assert "`kubectl uncordon a`" in explanation.smallest_change[0].fix


async def test_the_node_with_the_smallest_holder_wins_and_no_holder_is_named_in_vain(api):
    api.node("a", *EIGHT)
    api.held("large", "a", *(f"npu-{n}" for n in range(8)))
    api.node("b", *EIGHT[:6])
    api.held("one", "b", "npu-0")
    api.held("five", "b", *(f"npu-{n}" for n in range(1, 6)))
    assert steps(await api.explain(whole())) == ["b: claim default/one holds npu-0"]
    assert [each.holder for each in (await api.explain(whole(count=4))).smallest_change] == [
        "claim default/five"
    ]


async def test_of_a_chips_shares_only_those_that_are_in_the_way_must_end(api):
    api.node("a", SOFT)
    for name, cores in {"small": 10, "middle": 35, "large": 55}.items():
        api.held(name, "a", "npu-0", shareID=name, consumedCapacity={"coreCapacity": cores})
    for cores, names in {30: ["middle"], 60: ["large", "small"], 100: ["large", "middle", "small"]}.items():
        found = (await api.explain(share(cores=cores))).smallest_change
        assert [each.holder for each in found] == [f"claim default/{name}" for name in names]


async def test_a_request_that_no_change_would_serve_gets_none(api):
    api.node("a", *EIGHT)
    api.held("tenant", "a", "npu-0")
    assert steps(await api.explain(whole(count=5), constraints=ONE_SOCKET)) == []
    assert steps(await api.explain(whole(), nodeSelector={"zone": "b"})) == []


async def test_under_the_device_plugin_the_unhealthy_chip_is_named(api):
    api.node("a", capacity={CHIPS: "8"}, allocatable={CHIPS: "7"})
    eight = {"resources": {"limits": {CHIPS: "8"}}}
    assert steps(await api.explain(container=eight)) == ["a: one chip is unhealthy"]
    api.withhold("a", "npu-3")
    api.pod("tenant", container={"resources": {"limits": {CHIPS: "2"}}}, nodeName="a")
    assert steps(await api.explain(container=eight)) == [
        "a: npu-3 is unhealthy (fault 80E01801)",
        "a: pod default/tenant holds 2 chips",
    ]


async def test_a_node_with_no_healthy_chip_points_to_its_device_plugin(api):
    api.node("a", capacity={CHIPS: "8"}, allocatable={CHIPS: "0"})
    explanation = await api.explain(container={"resources": {"limits": {CHIPS: "1"}}})
    for advice in (*explanation.smallest_change, *explanation.nodes[0].findings):
        assert "check that the device plugin runs" in advice.fix


async def test_an_event_about_a_chip_that_is_gone_is_left_out(api):
    api.node("a", SharingMode())
    api.withhold("a", "npu-0")
    for chip in ("npu-0", "npu-9"):
        event = {"type": "Warning", "reason": "DeviceUnhealthy", "message": f"{chip} is ill"}
        event["metadata"] = {"annotations": {"npu-observe.io/device": chip}}
        api.objects["events"].append({**event, "involvedObject": {"name": "a"}})
    text = render.as_text(await api.explain(whole()))
    assert ("npu-0 is ill" in text, "npu-9" in text) == (True, False)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(" !abc"), min_size=8, max_size=8), st.integers(1, 4), st.booleans())
async def test_the_change_is_enough_and_no_part_of_it_is(chips, count, on_one_socket):
    async def explained(without):
        api = Api()
        api.node("n", *EIGHT)
        for holder in set("abc") - without:
            if held := [f"npu-{n}" for n, each in enumerate(chips) if each == holder]:
                api.held(holder, "n", *held)
        for number, each in enumerate(chips):
            if each == "!" and f"npu-{number}" not in without:
                api.withhold("n", f"npu-{number}")
        return await api.explain(whole(count=count), constraints=ONE_SOCKET * on_one_socket)

    found = (await explained(set())).smallest_change
    changes = {each.holder[-1] if each.holder else each.message.split()[0] for each in found}
    assert (await explained(changes)).verdict == "fits"
    for fewer in itertools.combinations(changes, len(changes) - 1) if changes else ():
        assert (await explained(set(fewer))).verdict == "blocked"


async def test_a_near_miss_within_one_ring_is_decided_without_trying_every_order(api, monkeypatch):
    monkeypatch.setattr(allocator, "MAX_STEPS", 50)
    api.node("a", *EIGHT * 2)
    api.objects["resourceslices"][0]["spec"]["devices"] = [
        each | {"attributes": each["attributes"] | {"ring": {"int": number // 8}}}
        for number, each in enumerate(api.objects["resourceslices"][0]["spec"]["devices"])
    ]
    explanation = await api.explain(whole(count=9), constraints=[{"matchAttribute": "npu.huawei.com/ring"}])
    assert causes(explanation) == {"a": ["topology"]}


@pytest.mark.parametrize("by_plugin", [False, True])
@pytest.mark.parametrize(
    ("cause", "reset", "advice"),
    [
        ("fault-code", "useless", "repaired or replaced"),
        ("fault-code", "needed", "run `npu-observe reset a npu-0`"),
        ("chip-state", "may-help", "if it stays, run `npu-observe reset a npu-0`"),
        ("double-bit-errors", "may-help", "`npu-observe reset a npu-0`, or accept"),
        ("flapping", "", "`npu-observe uncordon a npu-0`"),
        ("link-down", "useless", "check the cable"),
        ("not-ready", "", "wait for the chip"),
        ("from-a-newer-daemon", "", "`kubectl describe node a`"),
    ],
)
async def test_an_unhealthy_chips_fix_follows_its_cause(api, by_plugin, cause, reset, advice):
    if by_plugin:
        api.node("a", capacity={CHIPS: "1"}, allocatable={CHIPS: "0"})
    else:
        api.node("a", SharingMode())
    api.withhold("a", "npu-0", healthCause=cause, resetAdvice=reset)
    limits = {"resources": {"limits": {CHIPS: 1}}}
    explanation = await (api.explain(container=limits) if by_plugin else api.explain(whole()))
    (step,) = explanation.smallest_change
    assert advice in step.fix
    assert ("npu-observe reset" in render.as_text(explanation)) == ("npu-observe reset" in advice)
    assert by_plugin or explanation.nodes[0].findings[0].fix == step.fix


async def test_a_nodes_own_fix_names_the_node_and_each_chip(api):
    api.node("a", *EIGHT[:3])
    api.withhold("a", "npu-0", healthCause="fault-code", resetAdvice="useless")
    for chip in ("npu-1", "npu-2"):
        api.withhold("a", chip, healthCause="fault-code", resetAdvice="needed")
    api.node("b", SharingMode(), spec={"unschedulable": True})
    first, second = (node.findings[0].fix for node in (await api.explain(whole())).nodes)
    assert first.startswith("for npu-0: a reset will not help")
    assert first.endswith("for npu-1, npu-2: run `npu-observe reset a npu-1 npu-2`")
    assert "`kubectl uncordon b`" in second
