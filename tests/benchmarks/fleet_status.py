"""Measures `status` and the fleet page on a real API server with 1,000 nodes, 8,000 chips and 10,000 claims.

Run it as root: python -m tests.benchmarks.fleet_status
"""

import http.client
import json
import os
import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dra.hardware.vendor import Host
from dra.kube.objects import npunode, resourceslice
from dra.model.allocations import AllocatableDevice, SharingMode
from dra.model.devices import Mode, Policy
from dra.model.node_status import Availability, DeviceHolder, DeviceStatus, NpuNodeStatus
from dra.vendors.ascend.vendor import Ascend
from dra.vendors.simulated import presets
from npu_observe.demo.objects import DRIVER, result
from tests.support import chart, manifests, tools
from tests.support.cluster import running
from tests.support.real_node import until

NODES, WAITING = 1000, 200
_KUBECTL = (
    "kubectl get nodes,npunodes,resourceslices,deviceclasses,resourceclaims,npugroups -A -o json;"
    "kubectl get pods -A -l app.kubernetes.io/name=npu-observe -o json;"
    "kubectl get pods -A --field-selector status.phase=Pending -o json"
)


class Loader:
    """Writes objects over one connection for each thread."""

    def __init__(self, cluster):
        self._cluster, self._local = cluster, threading.local()
        objects = chart.render({"controller": {"enabled": True}})
        cluster.apply(
            [each for each in objects if each["kind"] in ("CustomResourceDefinition", "DeviceClass")]
        )
        until(
            lambda: cluster.url("NpuNode") if "npunodes" in cluster.kubectl("api-resources") else None, "CRDs"
        )
        cluster.kubectl("create", "serviceaccount", "default")
        [daemon_set] = chart.of_kind(objects, "DaemonSet").values()
        self._daemon = daemon_set["spec"]["template"]

    def _send(self, method, path, body):
        if not hasattr(self._local, "connection"):
            self._local.connection = http.client.HTTPSConnection("127.0.0.1", context=self._cluster.tls)
            with self._cluster.network():
                self._local.connection.connect()
        headers = {"Authorization": f"Bearer {self._cluster._token}", "Content-Type": "application/json"}
        self._local.connection.request(method, path, json.dumps(body), headers)
        response = self._local.connection.getresponse()
        answer = json.load(response)
        assert response.status < 300, answer
        return answer

    def create(self, found, status=None):
        made = self._send("POST", self._cluster.url(found["kind"]), found)
        if status:
            path = self._cluster.url(found["kind"], f"{made['metadata']['name']}/status")
            self._send("PUT", path, made | {"status": status})
        return made

    def tenant(self, name, request, node=None, results=()):
        (pod,) = manifests.pod(name, claims=[name], **({"nodeName": node} if node else {}))
        uid = self.create(pod, node and {"phase": "Running"})["metadata"]["uid"]
        status = {
            "allocation": {"devices": {"results": results}},
            "reservedFor": [{"resource": "pods", "name": name, "uid": uid}],
        }
        self.create(manifests.claim(name, request), node and status)
        return DeviceHolder("default", name, name, uid, uid.replace("-", ""))

    def node(self, number):
        """One node in four is shared, with placeholders and 19 or 20 claims. The others have 6 or 7."""
        name, is_shared = f"node-{number:04}", number % 4 == 0
        amounts = {"cpu": "192", "memory": "1536Gi", "pods": "110"}
        images = [
            {"names": [f"registry.example/image-{n}@sha256:{n:064}"], "sizeBytes": 10**9} for n in range(25)
        ]
        status = {
            "capacity": amounts,
            "allocatable": amounts,
            "images": images,
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        node = self.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status})
        self._send("PUT", self._cluster.url("Node", name), node | {"spec": {}})  # without the not-ready taint
        chips = [presets.device(presets.PRESETS["910B4"], 8, each, "25.5.0") for each in range(8)]
        mode = SharingMode(Mode.SOFT, Policy.ELASTIC) if is_shared else SharingMode(Mode.FULL)
        offers = [AllocatableDevice(device=each, sharing=mode, share_count=16) for each in chips]
        (devices,) = resourceslice.slices(
            offers, Ascend(Host(tools.REPOSITORY)), taints=True, placeholders=True
        )
        for each in devices[-8:]:
            each["attributes"]["vdieID"] = {"string": f"{name}-{each['name']}"}
        self.create(resourceslice.body(DRIVER, name, devices))
        holders = [[] for _ in chips]
        for index in range(19 + (number % 20 == 0) if is_shared else 6 + (number % 3 > 0)):
            cores, memory = 10 + (number + 7 * index) % 23, f"{1 + (number // 4 + index) % 8}Gi"
            share = {"coreCapacity": cores, "memCapacity": memory, "shareCount": 1} if is_shared else {}
            request = manifests.share(cores, memory) if is_shared else manifests.whole()
            results = [result(name, f"npu-{index % 8}", "r0", **share)]
            holders[index % 8].append(self.tenant(f"{name}-{index}", request, name, results))
        listed = (
            DeviceStatus(
                name=chip.name,
                model=chip.model,
                mode=mode.mode.value,
                state=Availability.HELD if held else Availability.FREE,
                since=time.time(),
                healthy=True,
                schedulable=True,
                physical_id=chip.physical_id,
                holders=tuple(held),
                holders_known=True,
            )
            for chip, held in zip(chips, holders, strict=True)
        )
        status = NpuNodeStatus(driver="dra", driver_name=DRIVER, in_pod=True, devices=tuple(listed))
        found = {"apiVersion": npunode.API_VERSION, "kind": "NpuNode", "metadata": {"name": name}}
        self.create(found, npunode.status_json(status))
        spec = self._daemon["spec"] | {"nodeName": name, "serviceAccountName": "default"}
        metadata = self._daemon["metadata"] | {"name": f"daemon-{name}"}
        running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        self.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}, running)

    def load(self):
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(self.node, range(NODES)))
        for number in range(WAITING):  # of 20 kinds
            kind = number % 20
            request = manifests.whole(count=3 + kind // 2) if kind % 2 else manifests.share(81 + kind, "30Gi")
            self.tenant(f"waiting-{number}", request)


def _timed(cluster, *command):
    """Returns the seconds, the processor's seconds and the peak in MiB."""
    began = time.monotonic()
    process = subprocess.Popen(cluster.command(*command), env=cluster.environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def measure_status(cluster):
    commands = {
        "status": (sys.executable, "-m", "npu_observe", "status", "--json"),
        "kubectl": ("sh", "-ec", _KUBECTL),
    }
    rounds = [{name: _timed(cluster, *command) for name, command in commands.items()} for _ in range(3)]
    for name in commands:
        wall, processor, peak = map(statistics.median, zip(*(each[name] for each in rounds), strict=True))
        print(f"{name}: {wall:.1f} s, {processor:.1f} s of processor time, {peak:.0f} MiB", flush=True)


def measure_controller(cluster):
    controller = cluster.spawn(sys.executable, "-m", "npu_observe", "controller", "--listen=127.0.0.1:9483")
    until(lambda: cluster.http("http://127.0.0.1:9483/readyz")[0] == 200, "the controller", 300)
    process = Path(f"/proc/{controller.pid}")

    def used():
        return sum(map(int, (process / "stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")

    time.sleep(5)
    for name in ("idle", "with its page open"):
        began, before = time.monotonic(), used()
        while time.monotonic() < began + 30:
            assert name == "idle" or cluster.http("http://127.0.0.1:9483/api/v1/fleet")[0] == 200
            time.sleep(2)
        peak = int((process / "status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
        share = (used() - before) / (time.monotonic() - began)
        print(f"controller {name}: {share:.1%} of a core, {peak:.0f} MiB", flush=True)
    controller.stop()


if __name__ == "__main__":
    with running(api_only=True) as started:
        Loader(started).load()
        measure_status(started)
        measure_controller(started)
