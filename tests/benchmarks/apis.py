"""The API server, real or stood in for, with the objects that a scheduler and kubelet would put there."""

import asyncio
import json
import ssl
from dataclasses import dataclass

import aiohttp
import yaml

from dra.kube.client import RESOURCE_API
from dra.kube.objects import npugroup
from npu_observe.demo import objects
from npu_observe.demo.fake_apiserver import FakeApiServer
from tests.benchmarks.figures import check

NAMESPACES = ("research", "serving", "speech", "vision")
SHARE = {"coreCapacity": 1, "memCapacity": "512Mi", "shareCount": 1}  # 63 of them fit on a chip
_PREFIXES = {
    **dict.fromkeys(("resourceclaims", "resourceslices", "deviceclasses"), RESOURCE_API),
    **dict.fromkeys(("npunodes", "npugroups"), npugroup.API),
    "jobs": "/apis/batch/v1",
}


def session(kubeconfig, **options):
    """A bare aiohttp session with that server."""
    config = yaml.safe_load(kubeconfig.read_text())
    server, token = config["clusters"][0]["cluster"], config["users"][0]["user"].get("token")
    authority = server.get("certificate-authority")
    tls = ssl.create_default_context(cafile=kubeconfig.parent / authority) if authority else True
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return aiohttp.ClientSession(
        server["server"], connector=aiohttp.TCPConnector(ssl=tls), headers=headers, **options
    )


def path(resource, item=None, *, named=True):
    prefix = _PREFIXES.get(resource, "/api/v1")
    metadata = item["metadata"] if item else {}
    scope = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
    return f"{prefix}{scope}/{resource}" + (f"/{metadata['name']}" if item and named else "")


class RealApi:
    def __init__(self, kubeconfig):
        self.kubeconfig = kubeconfig

    async def start(self):
        self._session = session(self.kubeconfig)
        for name in NAMESPACES:
            await self.create("namespaces", {"metadata": {"name": name}})
            await self.create("serviceaccounts", {"metadata": {"namespace": name, "name": "default"}})

    async def stop(self):
        await self._session.close()

    async def call(self, method, url, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        data = body and json.dumps(body)
        async with self._session.request(method, url, data=data, headers={"Content-Type": kind}) as response:
            answer = await response.json()
        check(response.ok, f"{method} {url}: {answer.get('message')}")
        return answer

    async def create(self, resource, item):
        created = await self.call("POST", path(resource, item, named=False), item)
        if resource in ("resourceclaims", "npunodes") and "status" in item:
            return await self.set_status(resource, item)
        return created

    async def set_status(self, resource, item):
        return await self.call("PATCH", f"{path(resource, item)}/status", {"status": item["status"]})

    async def bind(self, pod):
        binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": pod["spec"]["nodeName"]}}
        await self.call("POST", f"{path('pods', pod)}/binding", binding)

    async def read(self, resource, item):
        return await self.call("GET", path(resource, item))

    async def items(self, resource):
        return (await self.call("GET", path(resource)))["items"]

    async def delete(self, resource, item):
        await self.call("DELETE", path(resource, item), {"gracePeriodSeconds": 0})


class StandInApi:
    """The fake API server, in the benchmark's own process."""

    def __init__(self, kubeconfig):
        self.kubeconfig = kubeconfig
        self._api = FakeApiServer()

    async def start(self):
        await self._api.start(self.kubeconfig)

    async def stop(self):
        await self._api.stop()

    async def create(self, resource, item):
        return self._api.put(resource, item)

    set_status = create

    async def bind(self, pod):
        self._api.put("pods", pod)

    async def read(self, resource, item):
        await asyncio.sleep(0)

    async def items(self, resource):
        return list(self._api.objects[resource].values())

    async def delete(self, resource, item):
        self._api.delete(resource, item["metadata"]["name"], item["metadata"]["namespace"])


@dataclass
class Tenant:
    api: RealApi | StandInApi
    pod: dict
    claim: dict
    chip: int

    @classmethod
    async def schedule(cls, api, node, number, chip, soft, bind=True, named=False):
        """A pending pod and the claim from its template, in the order of Kubernetes' own controllers."""
        name = f"{node}-finetune-{number:05}"
        wanted = training_pod(node, NAMESPACES[number % len(NAMESPACES)], name)
        wanted = wanted if named else objects.with_templates(wanted)
        del wanted["spec"]["nodeName"]
        pod = await api.create("pods", wanted)
        result = objects.result(node, f"npu-{chip}", **(SHARE if soft else {}))
        claim = objects.claim(name, [pod], [result], "elastic" if soft else "full")
        claim["metadata"]["ownerReferences"][0]["apiVersion"] = "v1"
        claim = await api.create("resourceclaims", claim)
        pod = await api.set_status("pods", pod | {"status": wanted["status"]})
        tenant = cls(api, pod | {"spec": pod["spec"] | {"nodeName": node}}, claim, chip)
        if bind:
            await tenant.bind()
        return tenant

    async def bind(self):
        await self.api.bind(self.pod)

    async def run(self):
        await self.api.set_status("pods", objects.running(self.pod))

    async def end(self):
        await self.api.delete("pods", self.pod)
        await self.api.delete("resourceclaims", self.claim)


def training_pod(node, namespace, name):
    """About as large as a training job's: the daemon has to parse all of it."""
    pod = objects.pod(node, namespace, name, {"main": [name]})
    pod["metadata"]["labels"] = {f"example.com/label-{n}": f"value-{n}" for n in range(8)}
    pod["metadata"]["annotations"] = {f"example.com/note-{n}": "text " * 20 for n in range(4)}
    volumes = ("data", "models", "checkpoints", "scratch")
    pod["spec"]["volumes"] = [{"name": volume, "emptyDir": {}} for volume in volumes]
    container = pod["spec"]["containers"][0]
    container["resources"]["limits"] = {"cpu": "8", "memory": "32Gi"}
    container |= {
        "image": "localhost/training/finetune:2.1",
        "command": ["python", "train.py", *(f"--option-{n}=value" for n in range(10))],
        "env": [{"name": f"SETTING_{n}", "value": f"/data/{name}/{n}"} for n in range(20)],
        "volumeMounts": [{"name": volume, "mountPath": f"/{volume}"} for volume in volumes],
    }
    return pod
