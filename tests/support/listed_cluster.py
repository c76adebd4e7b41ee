"""A cluster that is only lists of objects, for `explain` to read."""

import copy

from dra.hardware.vendor import Host
from dra.kube.client import ApiError, Client
from dra.kube.objects import resourceslice
from dra.model.allocations import AllocatableDevice, SharingMode
from dra.model.devices import Mode, Policy
from dra.vendors.ascend.vendor import Ascend
from dra.vendors.simulated import presets
from npu_observe.explain.workload import explain
from tests.support import manifests, tools

SOFT = SharingMode(Mode.SOFT, Policy.ELASTIC)
CHIPS = "huawei.com/Ascend910"


class Api(Client):
    """Lists by resource, two items a page."""

    def __init__(self):
        self.version = "v1.35.2-eks"
        classes = manifests.documents(tools.REPOSITORY / "examples/device-classes.yaml")
        self.objects = {"deviceclasses": classes}
        self.objects |= {name: [] for name in ("nodes", "pods", "events", "resourceclaims", "resourceslices")}

    async def get(self, path, query=None):
        *_, before, last = path.split("/")
        if path == "/version":
            return {"major": "1", "minor": self.version.split(".")[1] + "+", "gitVersion": self.version}
        if last in self.objects:
            start = int(query.get("continue", 0))
            more = {"continue": str(start + 2)} if len(self.objects[last]) > start + 2 else {}
            return {"items": copy.deepcopy(self.objects[last][start : start + 2]), "metadata": more}
        for found in self.objects.get(before, ()):
            if found["metadata"]["name"] == last:
                return found
        raise ApiError("not found", 404)

    def node(self, name, *settings, spec=None, **status):
        self.objects["nodes"].append({"metadata": {"name": name}, "spec": spec or {}, "status": status})
        if not settings:
            return None
        chips = (presets.device(presets.PRESETS["910B4"], 8, number, "25.5.0") for number in range(16))
        offers = [
            AllocatableDevice(device=c, sharing=s, share_count=16)
            for c, s in zip(chips, settings, strict=False)
        ]
        vendor = Ascend(Host(tools.REPOSITORY))
        (devices,) = resourceslice.slices(offers, vendor, taints=True, placeholders="1.34" in self.version)
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": vendor.driver_name, "nodeName": name, "pool": pool, "devices": devices}
        self.objects["resourceslices"].append({"spec": spec})
        return spec

    def withhold(self, node, device, state="unhealthy", reason="fault 80E01801", **codes):
        """Taints the chip if it is in a slice, and reports it in the NpuNode."""
        specs = (each["spec"] for each in self.objects["resourceslices"] if each["spec"]["nodeName"] == node)
        for entry in (entry for spec in specs for entry in spec["devices"] if entry["name"] == device):
            entry["taints"] = [{"key": "npu.huawei.com/unavailable", "value": state, "effect": "NoSchedule"}]
        chip = {"name": device, "physicalID": int(device[4:]), "schedulable": False}
        if state == "unhealthy":
            chip |= codes or {"healthCause": "fault-code", "resetAdvice": "may-help"}
        listed = self.objects.setdefault("npunodes", [])
        if not (found := next((each for each in listed if each["metadata"]["name"] == node), None)):
            listed.append(found := {"metadata": {"name": node}, "status": {"devices": []}})
        found["status"]["devices"].append(chip | {"state": state, "reason": reason})

    def held(self, name, node, *devices, **more):
        results = [{"driver": "npu.huawei.com", "pool": node, "device": each, **more} for each in devices]
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        allocation = {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [term]}}
        self.objects["resourceclaims"].append({**manifests.claim(name), "status": {"allocation": allocation}})

    def pod(self, name, *requests, status=None, constraints=(), claims=(), **options):
        if requests:
            claim = manifests.claim(name, *requests)
            claim["spec"]["devices"]["constraints"] = constraints
            self.objects["resourceclaims"].append(claim)
        (pod,) = manifests.pod(name, claims=[name] if requests else claims, **options)
        pod["metadata"]["uid"] = name
        self.objects["pods"].append({**pod, "status": status or {"phase": "Pending"}})

    async def explain(self, *requests, **options):
        name = f"pod-{len(self.objects['pods'])}"
        self.pod(name, *requests, **options)
        return await explain(self, "pod", "default", name)


def causes(explanation):
    return {node.node: [str(finding.cause) for finding in node.findings] for node in explanation.nodes}
