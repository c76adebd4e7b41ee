"""A fleet as objects on the API server. Its slices and NpuNodes are copies of a real daemon's.

Each node has 8 chips. Of every four switches, one has empty nodes, two have nodes whose chips are held
whole, and one has nodes whose chips have three shares each. That makes ten claims for each node.
"""

import copy
import json

from dra.model.groups import GROUP_LABEL, JOB_INDEX_LABEL, PLACEMENT_GATE, TOPOLOGY_ANNOTATION
from npu_observe.demo import objects
from tests.benchmarks import apis
from tests.benchmarks.figures import each, eventually
from tests.benchmarks.node import Node
from tests.support import chart
from tests.support.fleet import IGNORE_EVICTIONS, claim_spec

CHIPS = 8
NODES_PER_SWITCH, NODES_PER_RACK = 5, 100
TOPOLOGY = "switch=4,rack=16"
NAMESPACE = apis.NAMESPACES[0]
_CLAIMS_PER_CHIP = (0, 1, 1, 3)  # by switch


def _node(name, number):
    labels = {f"example.com/label-{n}": f"value-{n}" for n in range(20)} | {"kubernetes.io/hostname": name}
    labels |= {"switch": f"s{number // NODES_PER_SWITCH}", "rack": f"r{number // NODES_PER_RACK}"}
    amounts = {"cpu": "256", "memory": "2Ti", "pods": "110"}
    images = [{"names": [f"localhost/image-{n}@sha256:{n:064}"], "sizeBytes": 10**9} for n in range(25)]
    conditions = [{"type": "Ready", "status": "True"}]
    status = {"capacity": amounts, "allocatable": amounts, "conditions": conditions, "images": images}
    return {"metadata": {"name": name, "labels": labels}, "status": status}


class FleetObjects:
    def __init__(self, api):
        self.api, self.count = api, 0
        self._samples = {}  # a slice's spec and an NpuNode's status, by whether the chips are shared
        (daemon_set,) = chart.of_kind(chart.render(), "DaemonSet").values()
        self._daemon = daemon_set["spec"]["template"]

    async def take_samples(self, lab):
        for shared in (False, True):
            source = await lab.stand_in_api()
            await Node.start(lab, claims=0, soft=range(CHIPS) if shared else (), api=source)
            (npu_node,) = await eventually(lambda api=source: _with_devices(api), "an NpuNode")
            (spec, *_) = (found["spec"] for found in await source.items("resourceslices"))
            self._samples[shared] = spec, npu_node["status"]

    async def grow(self, count):
        await each(self._add_node, range(self.count, count))
        self.count = count

    async def _add_node(self, number):
        name, claims = f"node-{number:04}", _CLAIMS_PER_CHIP[number // NODES_PER_SWITCH % 4]
        node = await self.api.create("nodes", _node(name, number))
        await self.api.call("PATCH", apis.path("nodes", node), {"spec": {"taints": None}})
        spec, status = copy.deepcopy(self._samples[claims > 1])
        spec |= {"nodeName": name, "pool": {"name": name, "generation": 1, "resourceSliceCount": 1}}
        spec["devices"], status["devices"] = spec["devices"][:CHIPS], status["devices"][:CHIPS]
        for chip, (device, listed) in enumerate(zip(spec["devices"], status["devices"], strict=True)):
            listed["deviceIP"] = f"10.{number // 250}.{number % 250}.{chip + 1}"
            device["attributes"]["deviceIP"] = {"string": listed["deviceIP"]}
            listed["holders"] = [await self._add_tenant(name, chip, n, claims > 1) for n in range(claims)]
        await self.api.create("resourceslices", {"metadata": {"name": name}, "spec": spec})
        about = {"apiVersion": "npu-observe.io/v1alpha1", "kind": "NpuNode", "metadata": {"name": name}}
        await self.api.create("npunodes", about | {"status": status})
        await self._add_daemon(name)

    async def _add_tenant(self, node, chip, number, shared):
        namespace, name = apis.NAMESPACES[chip % len(apis.NAMESPACES)], f"{node}-finetune-{chip}-{number}"
        pod = await self.api.create("pods", apis.training_pod(node, namespace, name))
        await self.api.set_status("pods", objects.running(pod))
        result = objects.result(node, f"npu-{chip}", **(apis.SHARE if shared else {}))
        claim = objects.claim(name, [pod], [result], "elastic" if shared else "full")
        claim["metadata"]["ownerReferences"][0]["apiVersion"] = "v1"
        await self.api.create("resourceclaims", claim)
        uid = pod["metadata"]["uid"]
        return {"namespace": namespace, "pod": name, "podUID": uid, "traceID": uid.replace("-", "")}

    async def _add_daemon(self, node):
        pod = json.loads(json.dumps(self._daemon))
        pod["metadata"] |= {"name": f"npu-observe-{node}", "namespace": apis.NAMESPACES[-1]}
        pod["spec"] |= {"nodeName": node, "serviceAccountName": "default", "priorityClassName": None}
        running = objects.running(await self.api.create("pods", pod))
        running["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
        running["status"]["containerStatuses"][0]["ready"] = True
        await self.api.set_status("pods", running)

    async def add_job(self, name, size):
        template = self._member(name, 0, None)
        template = {"metadata": {"labels": template["metadata"]["labels"]}, "spec": template["spec"]}
        spec = {"completionMode": "Indexed", "completions": size, "parallelism": size, "template": template}
        spec |= {"podFailurePolicy": IGNORE_EVICTIONS, "backoffLimitPerIndex": 0}
        return await self.api.create(
            "jobs", {"metadata": {"name": name, "namespace": NAMESPACE}, "spec": spec}
        )

    async def add_member(self, name, rank, job=None):
        """A gated pod and its claim. Without a Job, the pod is in no group."""
        pod = self._member(name, rank, job)
        if job is None:
            del pod["metadata"]["labels"][GROUP_LABEL]
        about = {"name": pod["metadata"]["name"], "namespace": NAMESPACE}
        await self.api.create("resourceclaims", {"metadata": about, "spec": claim_spec(CHIPS)})
        return await self.api.create("pods", pod)

    async def remove(self, pods):
        for resource in ("pods", "resourceclaims"):
            await each(lambda pod, resource=resource: self.api.delete(resource, pod), pods)

    async def add_pod_that_fits_nowhere(self, name):
        pod = apis.training_pod("", NAMESPACE, name)
        about = {"name": name, "namespace": NAMESPACE}
        await self.api.create("resourceclaims", {"metadata": about, "spec": claim_spec(CHIPS + 1)})
        refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
        pod = await self.api.create("pods", pod)
        await self.api.set_status("pods", pod | {"status": {"conditions": [refused]}})

    def _member(self, name, rank, job):
        pod = apis.training_pod("", NAMESPACE, f"{name}-{rank}")
        pod["metadata"]["labels"] |= {GROUP_LABEL: name, JOB_INDEX_LABEL: str(rank), "timed": "true"}
        pod["metadata"]["annotations"][TOPOLOGY_ANNOTATION] = TOPOLOGY
        pod["spec"] |= {"schedulingGates": [{"name": PLACEMENT_GATE}], "restartPolicy": "Never"}
        if job:
            owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job["metadata"]["uid"]}
            pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
        return pod


async def _with_devices(api):
    return [each for each in await api.items("npunodes") if each.get("status", {}).get("devices")]
