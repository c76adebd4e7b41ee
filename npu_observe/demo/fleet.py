"""Plays the scheduler, the kubelets and the Job controller of a made-up fleet."""

import asyncio
import itertools
import random
import time
from collections.abc import Callable

from aiohttp import web
from aiohttp.typedefs import Handler

from dra.kube.client import Json
from dra.kube.objects.meta import time_text
from dra.model import groups
from dra.model.node_status import Availability, DeviceHolder
from npu_observe.cluster.scheduling import node_filters
from npu_observe.demo import objects
from npu_observe.demo.api_rules import merge_patch
from npu_observe.demo.fake_apiserver import FakeApiServer
from npu_observe.demo.made_up_node import CHIPS, MadeUpNode

NAMESPACE, JOB = "research", "pretrain"
FAULT = "the chip's health is critical, with fault codes 80E01801 (HBM: uncorrectable error)"
_CLASS = f"full.{objects.DRIVER}"
_TENANTS = (("search", "ranker"), ("chat", "assistant"), ("speech", "transcriber"), ("vision", "detector"))
_LARGEST_GROUP = 4


class DemoFleet:
    """A training group loses a chip about once a minute, among tenants that stay."""

    def __init__(self, size: int, second: float = 1.0) -> None:
        """`second` is how long one second of the story takes."""
        self.api = FakeApiServer([self._evict_slowly])
        self._second = second
        self._random = random.Random(size)
        self._numbers = itertools.count(1)
        names = [f"node-{number:0{len(str(size))}}" for number in range(1, size + 1)]
        self.nodes = {name: MadeUpNode(self.api, name, number) for number, name in enumerate(names)}
        # One node is spare, so that the group can move. A smaller fleet has spare chips instead.
        self._pods, self._chips = (min(_LARGEST_GROUP, max(2, size // 3)), CHIPS) if size > 2 else (2, 2)

    def build(self) -> None:
        selector = (
            f'device.driver == "{objects.DRIVER}" && device.attributes["{objects.DRIVER}"].vnpuMode == "full"'
        )
        self.api.put(
            "deviceclasses",
            {"metadata": {"name": _CLASS}, "spec": {"selectors": [{"cel": {"expression": selector}}]}},
        )
        others = list(self.nodes.values())[self._pods + 1 :]
        for position, node in enumerate(others):
            if position % 97 == 0:
                node.set_state(
                    "npu-5",
                    Availability.CORDONED,
                    "cordoned by ops: its optics are to be replaced",
                    26 * 3600,
                )
            if position % 61 == 2:
                node.driver_version = "25.2.0"
            for _ in range(self._random.randint(1, 3)):
                namespace, name = self._random.choice(_TENANTS)
                if (count := self._random.choice((1, 2, 2, 4))) <= len(node.free):
                    age = self._random.uniform(600, 9000)
                    self._run(self._bind(self._new_pod(namespace, name, count, age), node, age))
            node.is_up = position % 211 != 4
        for node in self.nodes.values():
            node.join()
        self._new_pod("vision", "finetune", 2 * CHIPS, 540)
        template = {"metadata": {"labels": {groups.GROUP_LABEL: JOB}}}
        ignored = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
        spec = {
            "completions": self._pods,
            "parallelism": self._pods,
            "completionMode": "Indexed",
            "backoffLimitPerIndex": 0,
        }
        spec |= {"podFailurePolicy": ignored, "template": template}
        self.api.put("jobs", {"metadata": {"namespace": NAMESPACE, "name": JOB}, "spec": spec})

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._fail_now_and_then())
            for index in range(self._pods):
                tasks.create_task(self._keep_member(index))

    async def _sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds * self._second)

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._sleep(0.2)

    def _stored(self, resource: str, found: Json) -> Json:
        return self.api.objects[resource][found["metadata"]["namespace"], found["metadata"]["name"]]

    def _change(self, resource: str, found: Json, change: Json) -> Json:
        return self.api.put(resource, merge_patch(self._stored(resource, found), change))

    async def _fail_now_and_then(self) -> None:
        def group() -> Json:
            status: Json = self.api.objects["npugroups"].get((NAMESPACE, JOB), {}).get("status", {})
            return status

        while True:
            await self._until(lambda: group().get("phase") == "Running")
            await self._sleep(10)
            member = self._random.choice(group()["members"])
            node, chip = self.nodes[member["node"]], self._random.choice(member["devices"])["name"]
            for state, reason, seconds in ((Availability.UNHEALTHY, FAULT, 35), (Availability.FREE, "", 15)):
                node.set_state(chip, state, reason)
                node.publish()
                await self._sleep(seconds)

    async def _keep_member(self, index: int) -> None:
        while True:
            await self._member(index)
            await self._sleep(2)

    async def _member(self, index: int) -> None:
        """The life of one pod of the Job, until it has been evicted."""
        owner = {key: self.api.objects["jobs"][NAMESPACE, JOB]["metadata"][key] for key in ("name", "uid")}
        metadata = {
            "labels": {groups.GROUP_LABEL: JOB, groups.JOB_INDEX_LABEL: str(index)},
            "annotations": {groups.MAX_RESTARTS_ANNOTATION: "1000"},
            "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "controller": True, **owner}],
        }
        gated = {"metadata": metadata, "spec": {"schedulingGates": [{"name": groups.PLACEMENT_GATE}]}}
        pod = self._new_pod(NAMESPACE, f"{JOB}-{index}", self._chips, more=gated)

        def is_evicted() -> bool:
            return "deletionTimestamp" in self._stored("pods", pod)["metadata"]

        await self._until(lambda: is_evicted() or self._node_for(self._stored("pods", pod)))
        if node := self._node_for(self._stored("pods", pod)):
            pod = self._bind(pod, node)
            node.publish()
            await self._sleep(2)
            self._run(pod)
        await self._until(is_evicted)
        await self._sleep(4)
        name = pod["metadata"]["name"]
        self.api.delete("pods", name, NAMESPACE)
        self.api.delete("resourceclaims", name, NAMESPACE)
        if node:
            for chip in [each for each in node.chips.values() if any(h.pod == name for h in each.holders)]:
                node.set_holder(chip.name, None)
            node.publish()

    def _node_for(self, pod: Json) -> MadeUpNode | None:
        nodes = () if pod["spec"].get("schedulingGates") else self.nodes.values()
        roomy = (each for each in nodes if len(each.free) >= self._chips)
        stored = self.api.objects["nodes"]
        return next(
            (each for each in roomy if not node_filters.node_obstacle(pod, stored["", each.name])), None
        )

    def _new_pod(
        self, namespace: str, prefix: str, chips: int, age: float = 0, more: Json | None = None
    ) -> Json:
        name = f"{prefix}-{next(self._numbers)}"
        pod = merge_patch(objects.pod("", namespace, name, {"main": [name]}, age), more or {})
        unbound = {"spec": {"nodeName": None, "restartPolicy": "Never"}, "status": {"conditions": None}}
        request = {"name": "npu", "exactly": {"deviceClassName": _CLASS, "count": chips}}
        claim = objects.claim(name, [pod], ()) | {"spec": {"devices": {"requests": [request]}}, "status": {}}
        self.api.put("resourceclaims", claim)
        return self.api.put("pods", merge_patch(pod, unbound))

    def _bind(self, pod: Json, node: MadeUpNode, age: float = 0) -> Json:
        namespace, name, uid = (pod["metadata"][key] for key in ("namespace", "name", "uid"))
        chips = node.free[
            : self._stored("resourceclaims", pod)["spec"]["devices"]["requests"][0]["exactly"]["count"]
        ]
        allocated = objects.claim(name, [pod], [objects.result(node.name, each) for each in chips])
        self._change("resourceclaims", pod, {"status": allocated["status"]})
        for chip in chips:
            node.set_holder(chip, DeviceHolder(namespace, name, name, uid), age)
        number = next(self._numbers)
        addresses = {"hostIP": node.address, "podIP": f"10.200.{number // 250 % 250}.{number % 250 + 1}"}
        return self._change("pods", pod, {"spec": {"nodeName": node.name}, "status": addresses})

    def _run(self, pod: Json) -> None:
        self.api.put("pods", objects.running(self._stored("pods", pod)))

    @web.middleware
    async def _evict_slowly(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """An evicted pod stays until its kubelet has ended it."""
        *_, name, last = request.path.split("/")
        if last != "eviction" or (pod := self.api.objects["pods"].get((NAMESPACE, name))) is None:
            return await handler(request)
        conditions = [{"type": "DisruptionTarget", "status": "True"}]
        deletion = {"deletionTimestamp": time_text(time.time() + 30)}
        self._change("pods", pod, {"metadata": deletion, "status": {"conditions": conditions}})
        return web.json_response({}, status=201)
