"""A cluster of made-up nodes on the fake API server, with a controller. A test plays its other parts.

async with running(tmp_path) as fleet:
    fleet.add_nodes("a", "b", chips=8)
    fleet.add_job("train", 2, chips=8)
    await fleet.run("train")
"""

import asyncio
import contextlib
import itertools
from datetime import UTC, datetime

from aiohttp import web

from dra.model.groups import GROUP_LABEL, JOB_INDEX_LABEL, PLACEMENT_GATE
from npu_observe.controller import main
from npu_observe.controller.options import ControllerOptions, GroupOptions
from npu_observe.demo.api_rules import merge_patch
from npu_observe.metrics.exposition import Form
from npu_observe.web_options import WebOptions
from tests.support import fake_api
from tests.support.clocks import SkippingClock

DRIVER, CLASS, RESOURCE = "npu.huawei.com", "full.npu.huawei.com", "huawei.com/Ascend910"
DEVICE_CLASS = {
    "metadata": {"name": CLASS},
    "spec": {"selectors": [{"cel": {"expression": f'device.attributes["{DRIVER}"].vnpuMode == "full"'}}]},
}
IGNORE_EVICTIONS = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}


def node_objects(name, number, chips=8, labels=None, cpu="64", plugin=False):
    """Yields a Node, its NpuNode, and under DRA its slice, each with the name of its resource."""
    amounts = {"cpu": cpu, "memory": "512Gi", "pods": "110"} | ({RESOURCE: str(chips)} if plugin else {})
    status = {
        "capacity": amounts,
        "allocatable": amounts,
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    yield "nodes", {"metadata": {"name": name, "labels": labels or {}}, "spec": {}, "status": status}
    addresses = [f"10.{number // 250}.{number % 250}.{n + 1}" for n in range(chips)]
    listed = [{"name": f"npu-{n}", "physicalID": n, "deviceIP": ip} for n, ip in enumerate(addresses)]
    status = {"driver": "device-plugin" if plugin else "dra", "devices": listed}
    yield "npunodes", {"metadata": {"name": name}, "status": status}
    devices = [
        {
            "name": f"npu-{n}",
            "attributes": {
                "vnpuMode": {"string": "full"},
                "physicalID": {"int": n},
                "deviceIP": {"string": ip},
                "topoHccsRingID": {"int": n // 4},
            },
        }
        for n, ip in enumerate(addresses)
    ]
    pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": name, "pool": pool, "devices": devices}
    if not plugin:
        yield "resourceslices", {"metadata": {"name": name}, "spec": spec}


def claim_spec(chips, **more):
    return {
        "devices": {
            "requests": [{"name": "r", "exactly": {"deviceClassName": CLASS, "count": chips}}],
            **more,
        }
    }


def pinned_to(pod):
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", [{}])
    return next((each["values"][0] for each in terms[0].get("matchFields", ())), None)


class Fleet:
    def __init__(self, api, options):
        self.api, self.options, self.clock = api, options, SkippingClock()
        self.controller, self.spans = None, []
        self.blocked_evictions = False
        self._stack = contextlib.AsyncExitStack()
        self._numbers = itertools.count(1)
        self._templates = {}
        api.intercept = self._evict_gracefully
        api.put("deviceclasses", DEVICE_CLASS)

    async def start(self):
        self.controller = await self._stack.enter_async_context(main.running(self.options, self.clock))
        await self.until(lambda: self.controller.election.is_leader)
        await self.settle()

    async def stop(self):
        await self._stack.aclose()

    async def restart(self):
        await self.stop()
        await self.start()

    async def until(self, condition):
        async with asyncio.timeout(20):
            while not (found := condition()):
                await asyncio.sleep(0.005)
        return found

    async def settle(self):
        """Waits until the controller has seen every object, and has nothing to do at once."""
        quiet = 0
        async with asyncio.timeout(20):
            while quiet < 5:
                seen = len(self.api.requests)
                await asyncio.sleep(0.004)
                groups = self.controller.reconcilers[0]
                is_busy = groups.is_busy or any(not queue.empty() for queue in self.api._watchers)
                quiet = 0 if is_busy or seen != len(self.api.requests) else quiet + 1

    async def skip(self, seconds=2.1):
        """That much time passes. By default, enough for the status to show mere progress."""
        await self.settle()
        self.clock.skip(seconds)
        self.controller.reconcilers[0].changed()
        await self.settle()

    def stamp(self, later=0):
        return datetime.fromtimestamp(self.clock.time() + later, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    def get(self, resource, name, namespace="default"):
        return self.api.objects[resource].get((namespace, name))

    def patch(self, resource, name, change, namespace="default"):
        return self.api.put(resource, merge_patch(self.get(resource, name, namespace), change))

    def status(self, group, namespace="default"):
        return (self.get("npugroups", group, namespace) or {}).get("status", {})

    def events(self, kind="NpuGroup"):
        found = self.api.objects["events"].values()
        return [(each["reason"], each["message"]) for each in found if each["involvedObject"]["kind"] == kind]

    def writes(self):
        return [each for each in self.api.requests if each.method != "GET" and "leases" not in each.path]

    def page(self):
        return self.controller.metrics.scrape(Form()).decode()

    def add_nodes(self, *names, **options):
        for name in names:
            for resource, found in node_objects(name, next(self._numbers), **options):
                self.api.put(resource, found)

    def set_ready(self, node, status):
        conditions = [{"type": "Ready", "status": status, "lastTransitionTime": self.stamp()}]
        self.patch("nodes", node, {"status": {"conditions": conditions}}, "")

    def change_chip(self, node, name, **fields):
        chips = self.get("npunodes", node, "")["status"]["devices"]
        chips = [each | fields if each["name"] == name else each for each in chips]
        self.patch("npunodes", node, {"status": {"devices": chips}}, "")

    def fail_chip(self, node, name="npu-0"):
        self.change_chip(node, name, healthy=False, failed=True, schedulable=False, reason="fault 80E01801")

    def add_job(self, name, size, *, namespace="default", group=None, job=None, **pod):
        """Keywords that are in no signature become annotations: `min_size="1"`."""
        template = {"metadata": {"labels": {GROUP_LABEL: group or name}}}
        spec = {"completions": size, "parallelism": size, "podFailurePolicy": IGNORE_EVICTIONS}
        spec["backoffLimitPerIndex"] = 0
        metadata = {"name": name, "namespace": namespace}
        self.api.put("jobs", {"metadata": metadata, "spec": spec | {"template": template} | (job or {})})
        self._templates[namespace, name] = {"group": group or name, **pod}
        self.make_pods(name, namespace)

    def make_pods(self, job, namespace="default"):
        """As the Job controller: makes the missing pods, and deletes those beyond the size."""
        found, taken = self.get("jobs", job, namespace), set()
        for pod in self.pods(job, namespace):
            taken.add(index := int(pod["metadata"]["labels"][JOB_INDEX_LABEL]))
            if index >= found["spec"]["completions"]:
                self.remove(pod)
        for index in sorted(set(range(found["spec"]["completions"])) - taken):
            name, labels = f"{job}-{index}-{next(self._numbers)}", {JOB_INDEX_LABEL: str(index)}
            self.add_pod(name, labels, ("Job", found), namespace=namespace, **self._templates[namespace, job])

    def add_pod(
        self,
        name,
        labels=None,
        owner=None,
        *,
        group=None,
        namespace="default",
        chips=8,
        claim=None,
        plugin=False,
        gated=True,
        requests=None,
        spec=None,
        annotations=None,
        **ours,
    ):
        annotations = (annotations or {}) | {
            f"npu-observe.io/{k.replace('_', '-')}": v for k, v in ours.items()
        }
        metadata = {"name": name, "namespace": namespace, "annotations": annotations}
        metadata["labels"] = (labels or {}) | ({GROUP_LABEL: group} if group else {})
        metadata["creationTimestamp"] = self.stamp()
        if owner:
            reference = {key: owner[1]["metadata"][key] for key in ("name", "uid")}
            metadata["ownerReferences"] = [
                {"apiVersion": "v1", "kind": owner[0], "controller": True, **reference}
            ]
        resources = {"requests": (requests or {}) | ({RESOURCE: str(chips)} if plugin else {})}
        usual = {"restartPolicy": "Never", "containers": [{"name": "main", "resources": resources}]}
        usual |= {"schedulingGates": [{"name": PLACEMENT_GATE}]} if gated and group else {}
        if chips and not plugin:
            usual["resourceClaims"] = [{"name": "npu", "resourceClaimName": name}]
            about = {"name": name, "namespace": namespace, "ownerReferences": [{"kind": "Pod"}]}
            self.api.put("resourceclaims", {"metadata": about, "spec": claim or claim_spec(chips)})
        pod = {"metadata": metadata, "spec": usual | (spec or {}), "status": {"phase": "Pending"}}
        return self.api.put("pods", pod)

    def pods(self, prefix, namespace="default"):
        found = sorted(self.api.objects["pods"].items())
        return [pod for (space, name), pod in found if space == namespace and name.startswith(f"{prefix}-")]

    def nodes_of(self, prefix, namespace="default"):
        """The node to which each pod is bound or released; None for one that is neither."""
        return [pod["spec"].get("nodeName") or pinned_to(pod) for pod in self.pods(prefix, namespace)]

    def terminating(self, prefix, namespace="default"):
        return [pod for pod in self.pods(prefix, namespace) if "deletionTimestamp" in pod["metadata"]]

    def free_chips(self, node):
        claims = (each.get("status", {}) for each in self.api.objects["resourceclaims"].values())
        results = (
            r for each in claims for r in each.get("allocation", {}).get("devices", {}).get("results", ())
        )
        taken = {each["device"] for each in results if each["pool"] == node}
        chips = self.get("npunodes", node, "")["status"]["devices"]
        return [
            c["name"]
            for c in chips
            if c["name"] not in taken and not c.get("holders") and not c.get("failed")
        ]

    def bind(self, pod, node=None):
        """As the scheduler, kubelet and the daemon: gives the pod its chips and runs it, if they are free."""
        name, namespace, uid = (pod["metadata"][key] for key in ("name", "namespace", "uid"))
        node, claim = node or pinned_to(pod), self.get("resourceclaims", name, namespace)
        count = int(pod["spec"]["containers"][0]["resources"]["requests"].get(RESOURCE, 0))
        count = claim["spec"]["devices"]["requests"][0]["exactly"]["count"] if claim else count
        if len(chips := self.free_chips(node)[:count]) < count:
            refused = {
                "type": "PodScheduled",
                "status": "False",
                "reason": "Unschedulable",
                "message": "no chips",
            }
            self.patch("pods", name, {"status": {"conditions": [refused]}}, namespace)
            return
        if claim:
            results = [{"request": "r", "driver": DRIVER, "pool": node, "device": each} for each in chips]
            reserved = [{"resource": "pods", "name": name, "uid": uid}]
            status = {"allocation": {"devices": {"results": results}}, "reservedFor": reserved}
            self.patch("resourceclaims", name, {"status": status}, namespace)
        for chip in () if claim else chips:
            holder = {"namespace": namespace, "pod": name, "podUID": uid, "traceID": uid.replace("-", "")}
            self.change_chip(node, chip, holders=[holder])
        number = next(self._numbers)
        status = {"phase": "Running", "podIP": f"10.200.{number // 250}.{number % 250 + 1}", "conditions": []}
        self.patch("pods", name, {"spec": {"nodeName": node}, "status": status}, namespace)

    async def run(self, prefix, namespace="default"):
        """Binds the released pods, and lets the controller see it."""
        await self.settle()
        for pod in self.pods(prefix, namespace):
            if pinned_to(pod) and "nodeName" not in pod["spec"]:
                self.bind(pod)
        await self.skip()

    def remove(self, *pods):
        for pod in pods:
            name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
            self.api.delete("pods", name, namespace)
            self.api.delete("resourceclaims", name, namespace)
            npu_node = self.get("npunodes", pod["spec"].get("nodeName"), "")
            for chip in npu_node["status"]["devices"] if npu_node else ():
                if any(each["pod"] == name for each in chip.get("holders", ())):
                    self.change_chip(pod["spec"]["nodeName"], chip["name"], holders=[])

    async def replace_evicted(self, job, namespace="default"):
        await self.settle()
        self.remove(*self.terminating(job, namespace))
        await self.settle()
        self.make_pods(job, namespace)
        await self.run(job, namespace)

    def delete_job(self, name, namespace="default"):
        self.api.delete("jobs", name, namespace)
        self.remove(*self.pods(name, namespace))

    def _evict_gracefully(self, request):
        """An evicted pod stays until its kubelet has ended it, and the Job's finalizer keeps a forced one."""
        if not request.path.endswith("/eviction"):
            return None
        if self.blocked_evictions:
            return fake_api.refusal(429, "Cannot evict pod as it would violate the pod's disruption budget.")
        *_, namespace, _, name, _ = request.path.split("/")
        if self.get("pods", name, namespace) is None:
            return fake_api.refusal(404, "not found")
        conditions = [{"type": "DisruptionTarget", "status": "True"}]
        change = {"metadata": {"deletionTimestamp": self.stamp(300)}, "status": {"conditions": conditions}}
        self.patch("pods", name, change, namespace)
        return web.json_response({}, status=201)


@contextlib.asynccontextmanager
async def running(directory, start=True, **limits):
    async with fake_api.serving(directory) as api:
        options = ControllerOptions(
            kubeconfig=api.kubeconfig,
            lease_duration=10**6,  # tests skip time
            web=WebOptions(listen=("127.0.0.1", 0)),
            groups=GroupOptions(**limits),
        )
        fleet = Fleet(api, options)
        try:
            if start:
                await fleet.start()
            yield fleet
        finally:
            await fleet.stop()
