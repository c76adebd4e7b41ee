"""A node's surroundings for tests that need no cluster: directories, the API stand-in and tenants."""

import inspect
import json
import shutil
import tempfile
from pathlib import Path

from aiohttp import web

from dra.util import tmpfs
from dra.util.files import write_atomically
from npu_observe.demo import api_rules, objects
from npu_observe.demo.fake_apiserver import FakeApiServer, refusal
from tests.support import simulation


def soft(cores=50, memory="4Gi"):
    return {"coreCapacity": cores, "memCapacity": memory, "shareCount": 1}


def hard(cores=5, cpus=1):
    return {"aiCore": cores, "aiCPU": cpus}


class Site:
    def __init__(self, name="node-1", modes=None, **scenario):
        self.name = name
        self.root = Path(tempfile.mkdtemp(prefix="npu-", dir="/tmp"))  # socket paths must stay short
        self.state_dir, self.cdi_dir, self.kubelet_dir = (self.root / each for each in ("state", "cdi", "k"))
        self.config, self.scenario, self.kubeconfig = (
            self.root / each for each in ("config", "chips", "kube")
        )
        self.api = FakeApiServer([self._intercept])
        self.api_down = False
        self.failing_path = None
        self.stripped = set()  # device fields that the server drops, as when their gate is off
        self.requests = []
        self.intercept = lambda request: None  # may answer in the server's place
        self._chips = scenario
        self.api.put("nodes", {"metadata": {"name": name}})
        self.configure(modes or {})
        self.simulate()

    @web.middleware
    async def _intercept(self, request, handler):
        self.requests.append((request.method, request.path, dict(request.query)))
        if self.api_down or request.path == self.failing_path:
            return refusal(503, "the server is away")
        if (answer := self.intercept(request)) is not None:
            return await answer if inspect.iscoroutine(answer) else answer
        if self.stripped and "resourceslices" in request.path and request.method in ("POST", "PUT"):
            body = await request.json()
            for device in body["spec"]["devices"]:
                for field in self.stripped:
                    device.pop(field, None)
            return web.json_response(
                body if "dryRun" in request.query else self.api.put("resourceslices", body)
            )
        return await handler(request)

    def remove(self):
        for directory in self.state_dir.glob("tmpfs/*"):
            tmpfs.unmount(directory)
        shutil.rmtree(self.root, ignore_errors=True)

    def configure(self, modes, **more):
        """From physical id to "full", "hard", "soft" or "soft/POLICY"."""
        keys = ("vnpuMode", "schedulingPolicy")
        chips = [
            {"physicalId": n, **dict(zip(keys, mode.split("/"), strict=False))} for n, mode in modes.items()
        ]
        write_atomically(self.config, json.dumps({"nodes": {self.name: chips}, **more}).encode())

    def simulate(self, **changes):
        """Change top-level keys of the scenario."""
        self._chips |= changes
        simulation.write_scenario(self.scenario, **self._chips)

    def result(self, chip, request="npu", **consumed):
        return objects.result(self.name, f"npu-{chip}", request, **consumed)

    def pod(self, name, uses, namespace="default"):
        return self.api.put("pods", objects.pod(self.name, namespace, name, uses))

    def claim(self, name, pods, results, device_class="full"):
        return self.api.put("resourceclaims", objects.claim(name, pods, results, device_class))

    def tenant(self, name, *chips, namespace="default", device_class="full", **consumed):
        """A pod, with container "main", and its allocated claim of the same name, which is returned."""
        pod = self.pod(name, {"main": [name]}, namespace)
        return self.claim(name, [pod], [self.result(chip, **consumed) for chip in chips], device_class)

    def pod_of(self, claim):
        return self.api.objects["pods"][
            claim["metadata"]["namespace"], claim["status"]["reservedFor"][0]["name"]
        ]

    def run(self, claim):
        return self.api.put("pods", objects.running(self.pod_of(claim)))

    def process(self, claim, memory_mib, **more):
        """An entry for a chip's `processes` in the scenario."""
        pod = self.pod_of(claim)
        owner = {"podUid": pod["metadata"]["uid"], "containerId": objects.container_id(pod, "main")}
        return {"pid": int(pod["metadata"]["uid"][:4], 16) + 2, "memory": memory_mib, **owner, **more}

    def end(self, claim):
        metadata = claim["metadata"]
        for user in claim["status"]["reservedFor"]:
            self.api.delete("pods", user["name"], metadata["namespace"])
        self.api.delete("resourceclaims", metadata["name"], metadata["namespace"])

    def published(self, placeholders=False):
        devices = [d for each in self.api.objects["resourceslices"].values() for d in each["spec"]["devices"]]
        return {d["name"]: d for d in devices if placeholders or not d["name"].startswith("placeholder-")}

    def npu_node(self):
        return self.api.objects["npunodes"].get(("", self.name), {})

    def ask(self, **spec):
        """Patch the NpuNode's spec."""
        self.api.put("npunodes", api_rules.merge_patch(self.npu_node(), {"spec": spec}))

    def events(self, reason):
        return [event for event in self.api.objects["events"].values() if event["reason"] == reason]

    def container(self, *cdi_ids):
        """What a runtime would make of these ids: env by name, and host paths by container path."""
        specs = [json.loads(path.read_text()) for path in self.cdi_dir.glob("*.json")]
        known = {
            f"{spec['kind']}={device['name']}": (spec, device) for spec in specs for device in spec["devices"]
        }
        merged = {"env": {}, "nodes": {}, "mounts": {}}
        for edits in (part["containerEdits"] for cdi_id in cdi_ids for part in known[cdi_id]):
            merged["env"].update(entry.split("=", 1) for entry in edits.get("env", ()))
            merged["nodes"].update((node["path"], node["hostPath"]) for node in edits.get("deviceNodes", ()))
            merged["mounts"].update(
                (mount["containerPath"], mount["hostPath"])
                for mount in edits.get("mounts", ())
                if mount.get("type") != "tmpfs"
            )
        return merged

    def given(self, answer, request=None):
        assert not answer.error, answer.error
        devices = [device for device in answer.devices if request in (None, *device.request_names)]
        return self.container(*(cdi_id for device in devices for cdi_id in device.cdi_device_ids))

    def quota(self, answer, request=None):
        text = Path(self.given(answer, request)["mounts"]["/etc/enpu/vcann-rt/npu_info.config"]).read_text()
        return dict(line.split("=") for line in text.splitlines())

    def traces_left(self):
        """Everything that claims have left on the node."""
        places = [
            self.cdi_dir,
            *(self.state_dir / each for each in ("checkpoint", "claims", "groups", "shm", "tmpfs")),
        ]
        files = [str(path.relative_to(self.root)) for place in places for path in place.glob("*")]
        return [*files, *simulation.vnpus(self.state_dir).items(), *simulation.shared(self.state_dir)]
