"""Kubelet's side of the device plugin API."""

from dra.kubelet import sockets
from dra.kubelet.protos import device_plugin_pb2 as pb
from dra.kubelet.protos import pod_resources_pb2
from npu_observe.demo import objects

WHOLE = "huawei.com/Ascend910"


def ids(*numbers):
    return [f"Ascend910-{number}" for number in numbers]


class Kubelet:
    """Its two servers. What the real one does with our answers is checked in tests/e2e."""

    def __init__(self, core):
        self.core, self.registered, self.holders = core, [], {}
        self.resources = {}  # by pod
        self.directory = core.kubelet_dir / "device-plugins"
        registration = pb.DESCRIPTOR.services_by_name["Registration"], {"Register": self._register}
        lister = pod_resources_pb2.DESCRIPTOR.services_by_name["PodResourcesLister"], {"List": self._list}
        self.listeners = [
            sockets.SocketServer(self.directory / "kubelet.sock", [registration]),
            sockets.SocketServer(core.kubelet_dir / "pod-resources/kubelet.sock", [lister]),
        ]

    async def start(self):
        for path in self.directory.glob("*.sock"):
            path.unlink()
        for listener in self.listeners:
            await listener.listen()

    async def _register(self, request, context):
        self.registered.append(request)
        return pb.Empty()

    async def _list(self, request, context):
        response = pod_resources_pb2.ListResponse()
        for name, ids in self.holders.items():
            container = response.pod_resources.add(name=name, namespace="default").containers.add(name="main")
            for each in ids:
                container.devices.add(resource_name=self.resources.get(name, WHOLE), device_ids=[each])
        return response

    async def call(self, method, request, resource=WHOLE):
        endpoint = next(each.endpoint for each in self.registered if each.resource_name == resource)
        async with sockets.dial(self.directory / endpoint) as channel:
            call = sockets.caller(channel, pb.DESCRIPTOR.services_by_name["DevicePlugin"], method)(request)
            return await (call.read() if method == "ListAndWatch" else call)

    async def listed(self, resource=WHOLE):
        return {
            each.id: each.health for each in (await self.call("ListAndWatch", pb.Empty(), resource)).devices
        }

    async def allocate(self, *ids, resource=WHOLE):
        response = await self.call(
            "Allocate", pb.AllocateRequest(containers=[pb.DeviceIds(ids=ids)]), resource
        )
        return [each.name for each in response.containers[0].cdi_devices]

    def run(self, name, *ids, resource=WHOLE, **annotations):
        pod = objects.running(objects.pod(self.core.name, "default", name, {"main": []}))
        pod["metadata"]["annotations"] = annotations
        pod["spec"]["containers"][0]["resources"]["limits"] = {resource: str(len(ids))}
        self.holders[name], self.resources[name] = ids, resource
        return self.core.api.put("pods", pod)
