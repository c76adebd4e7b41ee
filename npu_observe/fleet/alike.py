"""Judges a pod on a whole fleet, by asking `explain` about one node of each kind.

Two nodes are of one kind to a pod if each of their devices would give it the same answer.
"""

import dataclasses
import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

from dra.kube.client import Json
from dra.kube.features import has_scheduler_bugs
from dra.kube.objects.devicetaintrule import DeviceTaintRule
from dra.kube.objects.resourceslice import SliceDevice
from dra.model.allocations import PLACEHOLDER_PREFIX
from dra.vendors.names import vendor_names
from npu_observe.cluster import snapshot
from npu_observe.cluster.scheduling import cel, extended_resources, node_filters
from npu_observe.cluster.scheduling.findings import Cause
from npu_observe.cluster.scheduling.needs import Needs, tied_elsewhere
from npu_observe.cluster.scheduling.requests import DeviceRequest, Refusal, judge
from npu_observe.controller.cached.devices import CachedDevice, CachedSlice
from npu_observe.explain.pending import judge_node, shape
from npu_observe.explain.result import NodeVerdict
from npu_observe.fleet.objects import FleetObjects

_Item = TypeVar("_Item")
_MOST_EXAMPLES = 8000  # devices that are kept for the next pod


class _Device(NamedTuple):
    """A device with what claims take of it, and the rules that taint it."""

    entry: CachedDevice
    rules: tuple[DeviceTaintRule, ...]

    def charge(self, device: SliceDevice) -> SliceDevice:
        device.taken, device.used, device.rules = (
            self.entry.taken,
            Counter(dict(self.entry.used)),
            list(self.rules),
        )
        return device


class _Outcome(NamedTuple):
    """What one device answers to each of a pod's requests."""

    driver: str
    refusals: tuple[Cause | None, ...]
    constrained: tuple[object, ...]
    shareable: bool
    room: object  # only where the pod could take several shares of it


class _Kind(NamedTuple):
    """Nodes that give a demand the same answer have equal kinds."""

    number: int
    usable: int  # devices that could serve one of the requests


class AlikeNodes:
    """Sorts the nodes into kinds for each demand, and remembers the work that demands share."""

    def __init__(self, objects: FleetObjects, names: Sequence[str]) -> None:
        self._objects = objects
        self._names = names
        self._classes = dict(objects.classes or {})
        self._seen: dict[frozenset[str] | None, tuple[list[SliceDevice], dict[str, list[int]]]] = {}
        self._kinds: dict[Hashable, dict[str, _Kind]] = {}
        self._rules: dict[str, dict[str, Hashable]] = {}

    @cached_property
    def _nodes(self) -> dict[str, Json | None]:
        known = self._objects.nodes or {}
        return {
            name: node.as_json | {"status": {"allocatable": node.allocatable, "capacity": node.capacity}}
            if (node := known.get(name))
            else None
            for name in self._names
            if name in known or self._objects.nodes is None
        }

    @cached_property
    def _devices(self) -> dict[str | None, dict[tuple[str, str, str], _Device]]:
        found: dict[str | None, dict[tuple[str, str, str], _Device]] = defaultdict(dict)
        for node, slices in self._objects.slices_on.items():
            for each in slices:
                for name, entry in each.devices.items():
                    key = each.driver, each.pool["name"], name
                    for _, use in self._objects.uses.get(key, ()):
                        entry = entry.charged(use.consumed)
                    found[node][key] = _Device(
                        entry, tuple(r for r in self._objects.rules if r.may_block(*key))
                    )
        return found

    @cached_property
    def _used(self) -> dict[str | None, Counter[str]]:
        used: dict[str | None, Counter[str]] = defaultdict(Counter)
        for load in self._objects.loads or ():
            used[load.node].update({name: amount for name, amount in load.requests if "/" in name})
        return used

    @cached_property
    def outline(self) -> snapshot.ClusterSnapshot:
        """Every node and device, but of a device only its model."""
        index = snapshot.index_devices((), ())
        names = frozenset(each.model_attribute for each in vendor_names())
        examples, numbers = self._as_seen(names)
        index.by_node.update({node: [examples[each] for each in own] for node, own in numbers.items()})
        return snapshot.ClusterSnapshot(self._objects.minor, self._classes, index, self._nodes)

    def judge(self, pod: Json, needs: Needs, deadline: float) -> list[tuple[NodeVerdict, int]]:
        """Returns the verdict on the first node of each kind, with the number of such nodes.

        The nodes with the most room come first. Raises TimeoutError at the deadline, which is a thread time.
        """
        if (demand := shape({"spec": {}}, dataclasses.replace(needs, allocated=[]))) not in self._kinds:
            self._kinds[demand] = self._by_devices(needs, deadline)
        if (rules := shape(pod, Needs())) not in self._rules:
            self._rules[rules] = {
                n: node_filters.node_obstacle(pod, each) for n, each in self._nodes.items() if each
            }
        kinds, obstacles = self._kinds[demand], self._rules[rules]
        alike: dict[Hashable, list[str]] = defaultdict(list)
        for name, node in self._nodes.items():
            obstacle = obstacles.get(name) or (tied_elsewhere(node, needs) if node else None)
            alike[obstacle or kinds[name]].append(name)
        ordered = sorted(alike.values(), key=lambda names: (-kinds[names[0]].usable, -len(names)))
        return [
            (judge_node(each[0], pod, needs, self._alone(each[0], needs)), len(each))
            for each in _until(deadline, ordered)
        ]

    def _by_devices(self, needs: Needs, deadline: float) -> dict[str, _Kind]:
        requests = [each for alternatives in needs.demand.requests for each in alternatives]
        for resource, count in needs.extended.items():
            if mapped := extended_resources.class_for(resource, self._classes.values()):
                requests.append(DeviceRequest("limits", resource, {"count": count}, mapped))
        constrained = [each.attribute for each in needs.demand.constraints]
        examples, numbers = self._as_seen(_attributes_read(requests, constrained))
        takes_several = sum(each.count or 2 for each in requests) > 1
        known: dict[_Outcome, int] = {}
        outcomes = [
            known.setdefault(_outcome(each, requests, constrained, takes_several), len(known))
            for each in _until(deadline, examples)
        ]
        # The scheduler stops at a selector's first error, and in 1.34 it looks at a slice's first entries.
        erring = {number for each, number in known.items() if Cause.SELECTOR_ERROR in each.refusals}
        shared = {
            number
            for each, number in known.items()
            if each.shareable and has_scheduler_bugs(self._objects.minor)
        }
        kinds: dict[Hashable, _Kind] = {}
        serving = {number for each, number in known.items() if None in each.refusals}
        found = {}
        for name, node in self._nodes.items():
            own, slices = [outcomes[each] for each in numbers[name]], self._objects.slices_on.get(name, [])
            is_unguarded = not shared.isdisjoint(own) and not all(each.placeholders for each in slices)
            if is_unguarded:  # even an entry that the pod cannot use may then refuse it
                own = numbers[name]
            elif erring.isdisjoint(own):
                own.sort()
            pools = tuple(
                (s.driver, bool(s.placeholders), len(slices) - s.pool.get("resourceSliceCount", 0))
                for s in slices
            )
            counted = tuple(
                (node["status"]["capacity"].get(r), node["status"]["allocatable"].get(r), self._used[name][r])
                for r in needs.extended
                if node
            )
            if (key := (is_unguarded, tuple(own), pools, counted)) not in kinds:
                spare = sum(max(0, (offered or 0) - used) for _, offered, used in counted)
                kinds[key] = _Kind(
                    len(kinds), spare + sum(outcomes[each] in serving for each in numbers[name])
                )
            found[name] = kinds[key]
        return found

    def _as_seen(self, names: frozenset[str] | None) -> tuple[list[SliceDevice], dict[str, list[int]]]:
        """Returns the devices that differ in these attributes or in use, and which each node has."""
        if names not in self._seen:
            if sum(len(examples) for examples, _ in self._seen.values()) >= _MOST_EXAMPLES:
                self._seen.clear()
            known: dict[_Device, int] = {}
            numbers: dict[str, list[int]] = {name: [] for name in self._nodes}
            for node, own in numbers.items():
                for entry, rules in self._devices[node].values():
                    read = tuple(
                        each
                        for each in entry.attributes
                        if names is None or each[0].rpartition("/")[2] in names
                    )
                    own.append(known.setdefault(_Device(entry._replace(attributes=read), rules), len(known)))
            examples = [
                each.charge(SliceDevice(each.entry.as_json, {"driver": each.entry.driver}, []))
                for each in known
            ]
            self._seen[names] = examples, numbers
        return self._seen[names]

    def _alone(self, name: str, needs: Needs) -> snapshot.ClusterSnapshot:
        """A snapshot with one node, and the devices that belong to none."""
        objects = self._objects
        slices = [each for node in (name, None) for each in objects.slices_on.get(node, ())]
        index = snapshot.index_devices(map(_slice_json, slices), ())
        for node, devices in index.by_node.items():
            for device in devices:
                if found := self._devices[node].get(
                    (device.driver, device.slice["pool"]["name"], device.name)
                ):
                    found.charge(device)
        used = {resource: self._used[name][resource] for resource in needs.extended}
        others = {
            "metadata": {"namespace": "", "name": ""},
            "spec": {"containers": [{"resources": {"limits": used}}]},
        }
        is_partial = objects.nodes is None or (bool(needs.demand.requests) and not objects.has_all_claims)
        return snapshot.ClusterSnapshot(
            objects.minor, self._classes, index, {name: self._nodes[name]}, {name: [others]}, is_partial
        )


def _until(deadline: float, items: Iterable[_Item]) -> Iterator[_Item]:
    for each in items:
        if time.thread_time() >= deadline:
            raise TimeoutError
        yield each


def _attributes_read(requests: Sequence[DeviceRequest], constrained: Sequence[str]) -> frozenset[str] | None:
    names = {each.rpartition("/")[2] for each in constrained}
    for request in requests:
        for selector in (
            *request.device_class["spec"].get("selectors", ()),
            *request.spec.get("selectors", ()),
        ):
            if (read := cel.attributes_read(selector.get("cel", {}).get("expression", ""))) is None:
                return None
            names |= read
    return frozenset(names)


def _outcome(
    device: SliceDevice, requests: Sequence[DeviceRequest], constrained: Sequence[str], takes_several: bool
) -> _Outcome:
    answers = [judge(request, device) for request in requests]
    refusals = tuple(each.cause if isinstance(each, Refusal) else None for each in answers)
    if None not in refusals:
        return _Outcome(device.driver, refusals, (), device.shareable, None)
    room = tuple(map(device.free, device.totals)) if device.shareable and takes_several else None
    return _Outcome(
        device.driver, refusals, tuple(map(device.attribute, constrained)), device.shareable, room
    )


def _slice_json(found: CachedSlice) -> Json:
    spare = found.placeholder.as_json if found.placeholder else {}
    devices = [spare | {"name": f"{PLACEHOLDER_PREFIX}{number:02}"} for number in range(found.placeholders)]
    devices += [each.as_json | {"name": name} for name, each in found.devices.items()]
    return {"spec": {"driver": found.driver, "nodeName": found.node, "pool": found.pool, "devices": devices}}
