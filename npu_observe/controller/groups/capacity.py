"""Turns the caches into what placement works on: each node's room, and each waiting pod's shape."""

import functools
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from dra.kube.objects.resourceslice import newest_generation
from dra.model.options import DriverMode
from npu_observe.cluster.scheduling.needs import Needs, add_claim
from npu_observe.controller.cached.devices import CachedDevice, CachedSlice
from npu_observe.controller.cached.nodes import CachedNode
from npu_observe.controller.cached.pods import EXCLUSIVE, GroupPod
from npu_observe.controller.caches import ClusterCaches
from npu_observe.controller.groups.placement import Rooms
from npu_observe.controller.groups.rooms import Room, Shape

DeviceKey = tuple[str, str, str]  # driver, pool and name


class ClaimNotReadyError(Exception):
    """A pod's claim or its DeviceClass does not exist yet."""


def current_devices(slices: Iterable[CachedSlice]) -> dict[DeviceKey, CachedDevice]:
    """The scheduler uses a pool's newest generation, once all its slices are there."""
    pools: dict[tuple[str, str], list[dict[str, object]]] = defaultdict(list)
    for each in slices:
        pools[each.driver, each.pool["name"]].append({"pool": each.pool, "devices": each.devices})
    found: dict[DeviceKey, CachedDevice] = {}
    for (driver, pool), specs in pools.items():
        current, is_complete = newest_generation(specs)
        for spec in current if is_complete else ():
            found |= {(driver, pool, name): device for name, device in spec["devices"].items()}
    return found


class Capacity:
    """A copy of the caches at one moment, which another thread may read."""

    def __init__(self, caches: ClusterCaches, planned: Mapping[str, str]) -> None:
        """`planned` has the nodes that earlier decisions gave to pods, by UID."""
        self._planned = planned
        self.nodes = {each.name: each for each in caches.nodes.values()}
        self._npu_nodes = {each.name: each.status for each in caches.npu_nodes.values()}
        self._slices = list(caches.slices.values())
        self._claims = {(each.namespace, each.name): each for each in caches.claims.values()}
        self._classes = {each["metadata"]["name"]: each for each in caches.classes.values()}
        self._group_pods = [each for each in caches.group_pods.values() if not each.finished]
        self._loads = [*caches.other_pods.values(), *(each.load for each in self._group_pods)]
        self._shapes: dict[object, Shape] = {}
        self.eventual = functools.cache(lambda: self.rooms(only_permanent=True))

    def shape(self, pod: GroupPod) -> Shape:
        """Of a bound pod, only the claims whose allocation the cache has not seen yet."""
        specs, selectors = {}, set()
        for label, name in pod.claims:
            claim = self._claims.get((pod.namespace, name or ""))
            if claim is None:
                missing = f"ResourceClaim {name}" if name else f"a claim from its template for {label}"
                raise ClaimNotReadyError(f"pod {pod.name} waits for {missing}; check that it exists")
            if claim.spec is not None:
                specs[claim.uid] = label, claim.spec
            elif claim.node_selector and not pod.node:
                selectors.add(claim.node_selector)
        requests, rules = ((), "{}") if pod.node else (pod.load.requests, pod.node_rules)
        # What a pod calls its claims does not change where it fits.
        key = requests, rules, tuple(spec for _, spec in specs.values()), frozenset(selectors)
        if key not in self._shapes:
            needs = Needs()
            for label, spec in specs.values():
                add_claim(needs, label, {"spec": json.loads(spec)}, self._classes)
            if needs.findings:
                raise ClaimNotReadyError(
                    f"pod {pod.name}: {needs.findings[0].message}; {needs.findings[0].fix}"
                )
            classes = list(self._classes.values())
            self._shapes[key] = Shape(requests, rules, needs.demand, sorted(selectors), classes)
        return self._shapes[key]

    def rooms(self, *, only_permanent: bool = False) -> Rooms:
        """With `only_permanent`, the room that is left once all pods that can end have ended."""
        loads = [each for each in self._loads if each.permanent or not only_permanent]
        counted = {each.uid for each in loads}
        used: dict[str | None, Counter[str]] = defaultdict(Counter)
        for load in loads:
            for name, amount in load.requests:
                used[load.node][name] += amount
        devices = self._devices(counted if only_permanent else None)
        rooms = {
            name: Room(node, self._free(node, used[name]), tuple(devices.get(name, ())))
            for name, node in sorted(self.nodes.items())
            if node.not_ready_since is None
        }
        for pod in self._group_pods:
            node = pod.node or (self._planned.get(pod.uid) if pod.active else None)
            if node in rooms and pod.uid in counted:
                try:
                    rooms[node] = rooms[node].take(self.shape(pod))
                except ClaimNotReadyError:
                    continue
        return rooms

    def _withheld(self, node: str) -> set[str]:
        """The NpuNode can know of a fault some seconds before kubelet has told the scheduler."""
        chips = self._npu_nodes[node].devices if node in self._npu_nodes else ()
        return {each.name for each in chips if each.healthy is False or each.schedulable is False}

    def _free(self, node: CachedNode, used: Mapping[str, int]) -> dict[str, int]:
        free = dict(node.allocatable)
        status = self._npu_nodes.get(node.name)
        if status and status.driver == DriverMode.DEVICE_PLUGIN:
            for name, capacity in node.capacity.items():
                if capacity == len(status.devices):
                    free[name] = min(free.get(name, 0), capacity - len(self._withheld(node.name)))
        for name, amount in used.items():
            free[name] = free.get(name, int(name.startswith(EXCLUSIVE))) - amount
        return free

    def _devices(self, only_pods: set[str] | None) -> dict[str, Sequence[CachedDevice]]:
        slices: dict[str, list[CachedSlice]] = defaultdict(list)
        for each in self._slices:
            if each.node:
                slices[each.node].append(each)
        keys: dict[str, list[DeviceKey]] = {}
        devices: dict[DeviceKey, CachedDevice] = {}
        for node, own in slices.items():
            found, withheld = current_devices(own), self._withheld(node)
            keys[node] = list(found)
            devices |= {key: d.charged(None) if key[2] in withheld else d for key, d in found.items()}
        for claim in self._claims.values():
            if only_pods is None or not only_pods.isdisjoint(claim.pods):
                for use in claim.uses:
                    if (key := use[:3]) in devices:
                        devices[key] = devices[key].charged(use.consumed)
        return {node: [devices[key] for key in own] for node, own in keys.items()}
