"""`status` judges one node of each kind. It must find what `explain` finds by judging them all."""

import random
from collections import Counter

import pytest

from dra.model.allocations import SharingMode
from dra.model.devices import Mode
from npu_observe.cluster.access import Access
from npu_observe.explain.workload import explain
from npu_observe.fleet.alike import AlikeNodes
from npu_observe.fleet.reading import read_objects
from npu_observe.fleet.view import fleet_view
from tests.support.listed_cluster import SOFT, Api
from tests.support.manifests import request, share, whole

FULL = SharingMode(Mode.FULL)
RING = [{"matchAttribute": "npu.huawei.com/numaNode"}]
MISSPELT = [{"cel": {"expression": 'device.attributes["npu.huawei.com"].numa == 0'}}]


def random_cluster(chance):
    api = Api()
    api.version = chance.choice(("v1.34.3", "v1.35.2"))
    for number in range(14):
        name, modes = f"node-{number:02}", chance.choice(([FULL] * 4, [SOFT] * 2, [FULL, SOFT, SOFT]))
        taints = [{"key": "gone", "effect": "NoSchedule"}] * (chance.random() < 0.1)
        spec = api.node(name, *modes, spec={"taints": taints})
        if chance.random() < 0.3:
            spec["devices"] = spec["devices"][-len(modes) :]  # a daemon without placeholders
        for chip, mode in enumerate(modes):
            used = {
                "coreCapacity": str(chance.choice((30, 60, 90))),
                "memCapacity": "20Gi",
                "shareCount": "1",
            }
            more = {"shareID": "s", "consumedCapacity": used} if mode is SOFT else {}
            if (draw := chance.random()) < 0.65:
                api.held(f"{name}-{chip}", name, f"npu-{chip}", **more)
            elif draw < 0.75:
                api.withhold(name, f"npu-{chip}")
    pods = [
        *([whole(count=count)] for count in (1, 2, 3, 5)),
        *([share(cores, memory)] for cores in (20, 50, 80) for memory in ("4Gi", "16Gi")),
        [share(35), share(35)],
        [share(20, count=3)],
        [whole(), share(50)],
        [[whole(count=4), share(95)]],
        [whole(chip=3)],
        [whole(selectors=MISSPELT)],
        [request("full", allocationMode="All")],
        [request("hard")],
    ]
    for number, requests in enumerate(pods):
        api.pod(f"pod-{number}", *requests)
    api.pod("ring", whole(count=2), constraints=RING)
    api.pod("tied", claims=[api.objects["resourceclaims"][0]["metadata"]["name"]])
    return api


@pytest.mark.parametrize("seed", range(6))
async def test_verdicts_and_causes_are_those_of_explain(seed):
    await compare(random_cluster(random.Random(seed)))


def by_constraint(api, name, chip):
    api.node(name, *[FULL] * 8)
    api.held(name, name, *(f"npu-{each}" for each in range(1, 8) if each != (1, 7)[chip]))
    api.pod(f"for-{name}", whole(count=2), constraints=RING)


def by_selector_error(api, name, chip):
    api.node(name, FULL, FULL)["devices"][chip - 2]["attributes"]["numa"] = {"int": 0}
    api.pod(f"for-{name}", whole(selectors=MISSPELT))


def by_scheduler_bug(api, name, chip):
    api.version = "v1.34.3"
    del api.node(name, SOFT, SOFT)["devices"][:-2]
    api.held(name, name, f"npu-{chip}", shareID="s", consumedCapacity={"coreCapacity": "90"})
    api.pod(f"for-{name}", share(50))


@pytest.mark.parametrize("differ", [by_constraint, by_selector_error, by_scheduler_bug])
async def test_nodes_with_the_same_number_of_free_devices_may_still_differ(differ):
    api = Api()
    for chip, name in enumerate("ab"):
        differ(api, name, chip)
    assert [list(pod.causes.values()) for pod in await compare(api)] == [[1], [1]]


async def compare(api):
    api.namespace = "default"
    for claim in api.objects["resourceclaims"]:
        claim["metadata"]["uid"] = claim["metadata"]["name"]
    waiting = fleet_view(await read_objects(Access(api), None), 0).waiting_pods
    assert len(waiting) == len(api.objects["pods"])
    for pod in waiting:
        explanation = await explain(api, "pod", "default", pod.name)
        causes = Counter(
            cause for node in explanation.nodes for cause in {each.cause for each in node.findings}
        )
        assert (pod.name, pod.verdict, pod.causes) == (pod.name, explanation.verdict, causes)
    return waiting


async def test_pods_that_differ_only_in_their_claims_names_are_judged_once(monkeypatch):
    api, judged, judge = Api(), [], AlikeNodes.judge
    api.namespace = "default"
    api.node("a", FULL)
    for name in "xyz":
        api.pod(name, whole(count=2))
        api.objects["resourceclaims"][-1]["metadata"]["uid"] = name
    monkeypatch.setattr(AlikeNodes, "judge", lambda *given: judged.append(given) or judge(*given))
    waiting = fleet_view(await read_objects(Access(api), None), 0).waiting_pods
    assert ([each.cause for each in waiting], len(judged)) == (["count"] * 3, 1)
