"""Defines the demo's node, and the workloads that start and end on it."""

import asyncio
import itertools
import json
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dra.kube.client import Json
from dra.model.node import NodeState
from dra.util.files import write_atomically
from npu_observe.demo import objects
from npu_observe.demo.fake_apiserver import FakeApiServer
from npu_observe.demo.fake_kubelet import FakeKubelet

NODE = "demo-node"
_MODES = ("full", "full", "full", "soft elastic", "soft fixed-share", "soft best-effort", "hard", "hard")
CONFIG = {
    "nodes": {
        NODE: [
            {"physicalId": number, **dict(zip(("vnpuMode", "schedulingPolicy"), words.split(), strict=False))}
            for number, words in enumerate(_MODES)
        ]
    },
    "health": {"flapping": {"enabled": False}},  # the failing chip must come back each time
}
_FAILING_CHIP = 2


@dataclass(frozen=True, slots=True)
class Workload:
    """A kind of pod that the demo starts again and again."""

    namespace: str
    name: str
    device_class: str
    chips: tuple[int, ...]
    memory_mib: int  # what it really uses, at most
    load: float
    seconds: float  # its usual lifetime
    capacity: Mapping[str, str | int] = field(default_factory=dict)
    kind: str = "Deployment"


def _share(cores: int, memory_gib: int) -> dict[str, str | int]:
    return {"coreCapacity": cores, "memCapacity": f"{memory_gib}Gi", "shareCount": 1}


_EMBEDDER = Workload(
    "recommendation-prod", "embedding-server-bge-large", "elastic", (3,), 4_500, 0.2, 45, _share(25, 8)
)
WORKLOADS = (
    Workload("research", "llm-pretrain-14b", "full", (0, 1), 27_000, 0.92, 300, kind="Job"),
    _EMBEDDER,
    _EMBEDDER,
    Workload("support-chat", "vllm-qwen2-7b-instruct", "elastic", (3,), 14_200, 0.35, 90, _share(40, 14)),
    Workload("speech", "whisper-transcriber", "fixed", (4,), 12_000, 0.45, 120, _share(50, 16)),
    Workload("research", "jupyter-notebook", "best-effort", (5,), 600, 0.0, 200, _share(10, 16)),
    Workload("vision", "defect-detector", "hard", (6,), 9_000, 0.4, 75, {"aiCore": 10, "aiCPU": 3}),
    Workload("vision", "invoice-ocr", "hard", (6,), 4_000, 0.15, 30, {"aiCore": 5, "aiCPU": 1}, "Job"),
    # No template has this size, so that there is a failed prepare to look at.
    Workload("vision", "face-blur-canary", "hard", (7,), 0, 0.0, 120, {"aiCore": 5, "aiCPU": 3}),
)


def _suffix(length: int, seed: str | None = None) -> str:
    """Kubernetes makes its suffixes of these characters."""
    return "".join(random.Random(seed).choices("bcdfghjklmnpqrstvwxz2456789", k=length))


def _new_pod(workload: Workload) -> tuple[Json, str]:
    """Return a pod that is named and owned as its controller would have it, and the name of its claim."""
    revision = _suffix(10, workload.name) if workload.kind == "Deployment" else ""
    owner = f"{workload.name}-{revision}" if revision else workload.name
    name = f"{owner}-{_suffix(5)}"
    claim = f"{name}-npu-{_suffix(5)}"
    pod = objects.pod(NODE, workload.namespace, name, {"main": [claim]}, waited=random.uniform(0, 3))
    version, kind = ("apps/v1", "ReplicaSet") if revision else ("batch/v1", workload.kind)
    reference = {"apiVersion": version, "kind": kind, "name": owner, "uid": owner, "controller": True}
    labels = {"pod-template-hash": revision} if revision else {}
    pod["metadata"] |= {"ownerReferences": [reference], "labels": labels}
    return pod, claim


class ScenarioFile:
    """The simulated chips' scenario file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.processes: dict[str, list[tuple[int, Json]]] = {}  # chip and process, by pod UID
        self.is_failing = True
        self.write()

    def write(self) -> None:
        chips: dict[str, Json] = {"all": {"wobble": 0.15}}
        for chip, process in itertools.chain.from_iterable(self.processes.values()):
            chips.setdefault(str(chip), {"processes": []})["processes"].append(process)
        if self.is_failing:
            chips[str(_FAILING_CHIP)] = {"health": "critical", "faultCodes": ["80E01801"], "temperature": 91}
        write_atomically(
            self.path, json.dumps({"model": "910B4", "count": len(_MODES), "chips": chips}).encode()
        )


class Tenants:
    """Starts and ends the demo's pods, and lets the failed chip recover now and then."""

    def __init__(
        self, api: FakeApiServer, kubelet: FakeKubelet, scenario: ScenarioFile, state: Callable[[], NodeState]
    ) -> None:
        self._api = api
        self._kubelet = kubelet
        self._scenario = scenario
        self._state = state
        self._numbers = itertools.count(1)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._fail_now_and_then())
            for workload in WORKLOADS:
                group.create_task(self._come_and_go(workload))

    async def _fail_now_and_then(self) -> None:
        for is_failing, after in itertools.cycle(((False, 180), (True, 30))):
            await asyncio.sleep(after)
            self._scenario.is_failing = is_failing
            self._scenario.write()

    async def _come_and_go(self, workload: Workload) -> None:
        while True:
            pod, claim_name = _new_pod(workload)
            results = [
                objects.result(NODE, f"npu-{chip}", "npu", **workload.capacity) for chip in workload.chips
            ]
            claim = self._api.put(
                "resourceclaims", objects.claim(claim_name, [pod], results, workload.device_class)
            )
            self._api.put("pods", pod)
            await asyncio.sleep(random.uniform(0.1, 0.9))
            (answer,) = await self._kubelet.prepare(claim)
            if not answer.error:
                await asyncio.sleep(random.uniform(0.5, 1.5))
                self._start(workload, pod, claim)
            await asyncio.sleep(workload.seconds * random.uniform(0.6, 1.2))
            self._scenario.processes.pop(pod["metadata"]["uid"], None)
            self._scenario.write()
            await self._kubelet.unprepare(claim)
            self._api.delete("pods", pod["metadata"]["name"], workload.namespace)
            self._api.delete("resourceclaims", claim_name, workload.namespace)
            await asyncio.sleep(random.uniform(2, 8))

    def _start(self, workload: Workload, pod: Json, claim: Json) -> None:
        self._api.put("pods", objects.running(pod))
        held = next(each for each in self._state().claims if each.ref.uid == claim["metadata"]["uid"])
        process = {
            "pid": 4000 + next(self._numbers),
            "memory": round(workload.memory_mib * random.uniform(0.92, 1)),
            "load": workload.load,
            "podUid": pod["metadata"]["uid"],
            "containerId": objects.container_id(pod, "main"),
            "vnpu": held.shares[0].vnpu_id,
            "slot": held.shares[0].slot,
        }
        self._scenario.processes[pod["metadata"]["uid"]] = [(chip, process) for chip in workload.chips]
        self._scenario.write()
