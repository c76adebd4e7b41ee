"""The controller, `status` and `explain` in a large fleet, and in one of a tenth the size."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from statistics import median

from dra.kube.client import Client
from dra.kube.informer import Informer
from dra.kube.objects import npugroup, npugroup_status
from tests.benchmarks import apis, machine
from tests.benchmarks.controller import Controller
from tests.benchmarks.figures import Figure, check, each, eventually, in_turns
from tests.benchmarks.fleet_objects import NAMESPACE, NODES_PER_RACK, FleetObjects
from tests.benchmarks.lab import Lab
from tests.support import chart, cluster, tools
from tests.support.daemon import clean_environment

_SMALL, _PODS_PER_RACK, _LARGEST_GROUP = NODES_PER_RACK, 16, 128
_PATCHES_AT_ONCE = 16
_COMMANDS = {"status": ["--json"], "explain": ["pod", "too-large", "-n", NAMESPACE, "--json"]}
_KINDS = "nodes,npunodes,resourceclaims,resourceslices"  # both also read some pods, which kubectl is spared


class Placements:
    """Times the release of a group's pods, as a watch sees it."""

    def __init__(self, objects, client):
        self._objects, self._count = objects, 0
        self._seen = {}  # when each group was first placed, and each pod first had no gate
        pods = f"/api/v1/namespaces/{NAMESPACE}/pods"
        self.watches = (
            Informer(client, pods, self._note_pod, lambda *_: None, label_selector="timed"),
            Informer(client, npugroup.collection_path(), self._note_group, lambda *_: None),
        )
        self._patch = None  # as the controller wrote it

    def _note_pod(self, pod):
        if not pod["spec"].get("schedulingGates"):
            self._seen.setdefault(pod["metadata"]["name"], time.time())
            self._patch = {"spec": {"schedulingGates": None, "affinity": pod["spec"]["affinity"]}}
        return True

    def _note_group(self, group):
        if placed_at := npugroup_status.parse(group).status.placed_at:
            self._seen.setdefault(group["metadata"]["name"], placed_at)
        return True

    async def _released(self, pods):
        async def last():
            times = [self._seen.get(pod["metadata"]["name"]) for pod in pods]
            return all(times) and max(times)

        return await eventually(last, "the pods' release")

    async def by_controller(self, size):
        """Seconds from before the last pod's creation to the decision, and from that to the last release."""
        name, self._count = f"group{self._count}", self._count + 1
        job = await self._objects.add_job(name, size)
        pods = await each(lambda rank: self._objects.add_member(name, rank, job), range(size - 1))
        await asyncio.sleep(3)
        complete = time.time()
        pods.append(await self._objects.add_member(name, size - 1, job))
        released = await self._released(pods)
        await self._objects.api.call("DELETE", apis.path("jobs", job), {"propagationPolicy": "Background"})
        await self._objects.remove(pods)
        return self._seen[name] - complete, released - self._seen[name]

    async def by_bare_patches(self, size):
        name, self._count = f"bare{self._count}", self._count + 1
        pods = await each(lambda rank: self._objects.add_member(name, rank), range(size))
        await asyncio.sleep(3)
        began, call = time.time(), self._objects.api.call
        await each(lambda pod: call("PATCH", apis.path("pods", pod), self._patch), pods, _PATCHES_AT_ONCE)
        elapsed = await self._released(pods) - began
        await self._objects.remove(pods)
        return elapsed


async def _controller(lab, objects, group_sizes):
    sizes, kubeconfig, found = lab.sizes, objects.api.kubeconfig, {}
    async with Lab(sizes, lab.root) as own, await Client.connect(kubeconfig) as client:
        controller = await Controller.start(own, kubeconfig)
        found["start"] = machine.cpu_seconds(controller.pid)
        check(
            await controller.total('npu_controller_cached_objects{cache="resourceclaims"}')
            >= 10 * objects.count,
            "the controller lacks claims",
        )
        await asyncio.sleep(10)

        async def writes():
            check(await controller.scraper.series("npu_controller_writes_total"), "writes are not counted")
            events = await objects.api.items("events")
            return await controller.total("npu_controller_writes_total") + len(events)

        before, spent = await writes(), machine.cpu_seconds(controller.pid)
        for _ in range(4):
            await asyncio.sleep(sizes.idle_seconds / 4)
            found["writes"] = await writes() - before
        found["idle"] = 100 * (machine.cpu_seconds(controller.pid) - spent) / sizes.idle_seconds
        placements = Placements(objects, client)
        for watch in placements.watches:
            own.callback(asyncio.create_task(watch.run()).cancel)
        for size in group_sizes:
            await placements.by_controller(size)
            ours, bare = await in_turns(
                sizes.placements,
                lambda size=size: placements.by_controller(size),
                lambda size=size: placements.by_bare_patches(size),
            )
            found[size] = *map(median, zip(*ours, strict=True)), median(bare)
        found["memory"] = machine.peak_rss(controller.pid)
    return found


async def _run(kubeconfig, *command):
    """Its seconds, its peak RSS in MiB, and the start of its output."""
    with tempfile.TemporaryFile() as output:
        began, environment = time.monotonic(), clean_environment() | {"KUBECONFIG": str(kubeconfig)}
        process = subprocess.Popen(command, stdout=output, cwd=tools.REPOSITORY, env=environment)
        peak = 0
        while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            peak = max(peak, machine.peak_rss(process.pid))
            await asyncio.sleep(0.01)
        elapsed = time.monotonic() - began
        process.wait()
        output.seek(0)
        return elapsed, peak, output.read(1 << 23)


async def _commands(lab, objects):
    kubeconfig, found = objects.api.kubeconfig, {}
    for name in _COMMANDS:
        ours, theirs = await in_turns(
            lab.sizes.commands,
            lambda name=name: _run(kubeconfig, sys.executable, "-m", "npu_observe", name, *_COMMANDS[name]),
            lambda: _run(kubeconfig, tools.require("kubectl"), "get", _KINDS, "-A", "-o", "json"),
        )
        check(len(json.loads(ours[0][2])["nodes"]) == objects.count, f"{name} did not cover every node")
        check(all(b"too-large" in run[2] for run in ours), f"{name} did not see the waiting pod")
        check(all(b'"kind": "Node"' in run[2] for run in theirs), "kubectl listed nothing")
        found[name] = (
            median(run[0] for run in ours),
            max(run[1] for run in ours),
            median(run[0] for run in theirs),
        )
    return found


async def fleet(lab):
    """The controller, status and explain at 1,000 nodes, against 100"""
    nodes = lab.sizes.nodes
    group = min(_LARGEST_GROUP, nodes // NODES_PER_RACK * _PODS_PER_RACK)
    real = lab.enter_context(cluster.running(api_only=True))
    rendered = chart.render({"controller": {"enabled": True}})
    real.apply([each for each in rendered if each["kind"] in ("CustomResourceDefinition", "DeviceClass")])
    lab.enter_context(real.network())
    objects = FleetObjects(apis.RealApi(real.kubeconfig))
    await objects.api.start()
    lab.push_async_callback(objects.api.stop)
    async with Lab(lab.sizes, lab.root.parent) as own:
        await objects.take_samples(own)
    await objects.add_pod_that_fits_nowhere("too-large")
    await objects.grow(_SMALL)
    small = await _controller(lab, objects, [_PODS_PER_RACK]) | await _commands(lab, objects)
    await objects.grow(half := (_SMALL + nodes) // 40 * 20)  # the pattern of claims repeats every 20 nodes
    middle = await _controller(lab, objects, [_PODS_PER_RACK]) | await _commands(lab, objects)
    await objects.grow(nodes)
    large = await _controller(lab, objects, [_PODS_PER_RACK, group]) | await _commands(lab, objects)

    decided, released, bare = large[group]
    there = f"{nodes:,} nodes, {8 * nodes:,} chips and {10 * nodes:,} claims with their pods"
    growth = (
        ("Controller's memory", "MiB", lambda found: found["memory"]),
        ("Controller's CPU to start", "s", lambda found: found["start"]),
        (f"Deciding on {_PODS_PER_RACK} pods", "s", lambda found: found[_PODS_PER_RACK][0]),
        *((name, "s", lambda found, name=name: found[name][0]) for name in _COMMANDS),
    )
    return [
        Figure("Controller's memory (RSS), peak", large["memory"], "MiB", at_most=250, note=there),
        Figure(
            "Controller's CPU, idle", large["idle"], "%", at_most=2, note="of one core, with four scrapes"
        ),
        Figure("Controller's writes, idle", large["writes"], at_most=0, note="besides its Lease"),
        Figure(f"{group} pods at two levels, decided", decided, "s", at_most=0.5),
        Figure(f"{group} pods, released", released, "s", bare, "bare patches", max_ratio=1.5),
        *(
            Figure(name, large[name][0], "s", large[name][2], "kubectl get", max_ratio=1.5)
            for name in _COMMANDS
        ),
        *(Figure(f"{name}: memory (RSS), peak", large[name][1], "MiB", at_most=200) for name in _COMMANDS),
        *(
            Figure(
                f"{what}, {nodes:,} nodes",
                of(large),
                unit,
                of(small),
                f"{_SMALL} nodes",
                max_ratio=nodes / _SMALL,
                note=f"{of(middle):.3g} {unit} half-way, at {half} nodes",  # a fixed cost can hide a curve
            )
            for what, unit, of in growth
        ),
    ]
