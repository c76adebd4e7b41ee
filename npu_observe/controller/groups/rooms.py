"""Counts how many pods of one shape a node has room for, by the scheduler's rules."""

import dataclasses
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dra.kube.client import Json
from dra.kube.objects.resourceslice import SliceDevice
from npu_observe.cluster.scheduling import cel, extended_resources, node_filters
from npu_observe.cluster.scheduling.allocator import TooHardError, allocate
from npu_observe.cluster.scheduling.findings import Cause
from npu_observe.cluster.scheduling.needs import Demand
from npu_observe.cluster.scheduling.requests import DeviceRequest, Refusal, judge
from npu_observe.controller.cached.devices import Amounts, CachedDevice
from npu_observe.controller.cached.nodes import CachedNode
from npu_observe.controller.cached.pods import EXCLUSIVE

Devices = tuple[CachedDevice, ...]
Picks = list[tuple[int, Amounts | None]]  # positions among the devices, with what is taken of each


class DeviceFitter:
    """Allocates one pod's device requests again and again.

    It sees only the attributes that the requests read, so the chips of a fleet look alike to it and each
    selector is evaluated a few times, not once for each chip.
    """

    def __init__(self, demand: Demand) -> None:
        self._demand = demand
        self._requests = [request for alternatives in demand.requests for request in alternatives]
        selectors = (
            each.get("cel", {}).get("expression", "")
            for request in self._requests
            for holder in (request.spec, request.device_class.get("spec", {}))
            for each in holder.get("selectors", ())
        )
        read = [cel.attributes_read(each) for each in selectors]
        read.append(frozenset(each.attribute.rpartition("/")[2] for each in demand.constraints))
        self._names = None if None in read else {name for each in read for name in each or ()}
        self._verdicts: dict[tuple[DeviceRequest, CachedDevice], Mapping[str, int] | Refusal] = {}
        self._picks: dict[Devices, Picks | None] = {}
        self._is_read: dict[str, bool] = {}
        self.doubt = ""  # why a request could not be judged

    def count(self, devices: Devices, most: int) -> int:
        if not self._requests:
            return most
        seen = tuple(sorted(map(self._as_seen, devices)))
        for count in range(most):
            if (picks := self._pick(seen)) is None:
                return count
            seen = tuple(sorted(_charged(seen, picks)))
        return most

    def take(self, devices: Devices) -> Devices:
        """Returns the devices after one more pod. They are unchanged if it does not fit."""
        if not self._requests:
            return devices
        pairs = sorted((self._as_seen(each), each) for each in devices)
        picks = self._pick(tuple(seen for seen, _ in pairs))
        return _charged([each for _, each in pairs], picks or [])

    def _as_seen(self, device: CachedDevice) -> CachedDevice:
        if self._names is None:
            return device
        is_read = self._is_read
        try:
            attributes = tuple([each for each in device.attributes if is_read[each[0]]])
        except KeyError:
            is_read |= {name: name.rpartition("/")[2] in self._names for name, _ in device.attributes}
            return self._as_seen(device)
        return CachedDevice(device.driver, attributes, device.rest, device.taken, device.used)

    def _pick(self, devices: Devices) -> Picks | None:
        if devices not in self._picks:
            self._picks[devices] = self._allocate(devices)
        return self._picks[devices]

    def _allocate(self, devices: Devices) -> Picks | None:
        entries = [
            SliceDevice(each.as_json, {"driver": each.driver}, [], each.taken, Counter(dict(each.used)))
            for each in devices
        ]
        judged = {
            request: {
                entry: self._judge(request, each, entry) for each, entry in zip(devices, entries, strict=True)
            }
            for request in self._requests
        }
        try:
            picks = allocate(self._demand.requests, judged, self._demand.constraints, repeat=False)
        except TooHardError:
            self.doubt = "there are too many combinations of devices to try"
            return None
        if picks is None:
            return None
        return [
            (entries.index(entry), tuple(taken.items()) if entry.shareable else None)
            for request, entry in picks
            if not request.admin and not isinstance(taken := judged[request][entry], Refusal)
        ]

    def _judge(
        self, request: DeviceRequest, device: CachedDevice, entry: SliceDevice
    ) -> Mapping[str, int] | Refusal:
        if (request, device) not in self._verdicts:
            verdict = self._verdicts[request, device] = judge(request, entry)
            if isinstance(verdict, Refusal) and verdict.cause is Cause.UNKNOWN:
                self.doubt = verdict.detail
            elif isinstance(verdict, Refusal) and verdict.cause is Cause.SELECTOR_ERROR:
                self.doubt = f"a selector reads {verdict.detail}, which some devices lack"
        return self._verdicts[request, device]


def _charged(devices: Sequence[CachedDevice], picks: Picks) -> Devices:
    charged = list(devices)
    for position, consumed in picks:
        charged[position] = charged[position].charged(consumed)
    return tuple(charged)


class Shape:
    """All that decides where a pod fits. Pods that are alike share one."""

    def __init__(
        self,
        requests: Amounts,
        node_rules: str = "{}",
        demand: Demand | None = None,
        claim_selectors: Sequence[str] = (),
        classes: Sequence[Json] = (),
    ) -> None:
        self._requests = requests
        self._pod = {"spec": json.loads(node_rules)}
        self._demand = demand or Demand()
        self._claim_selectors = [json.loads(each) for each in claim_selectors]
        self._classes = {
            name: found for name, _ in requests if (found := extended_resources.class_for(name, classes))
        }
        self._fitters: dict[tuple[str, ...], tuple[Amounts, DeviceFitter]] = {}

    @property
    def doubt(self) -> str:
        return next((fitter.doubt for _, fitter in self._fitters.values() if fitter.doubt), "")

    def allows(self, node: CachedNode) -> bool:
        found = node.as_json
        return not node_filters.node_obstacle(self._pod, found) and all(
            node_filters.selects_node(each, found) for each in self._claim_selectors
        )

    def on(self, node: CachedNode) -> tuple[Amounts, DeviceFitter]:
        """An extended resource that no device plugin offers on the node is served by its DeviceClass."""
        mapped = tuple(name for name in self._classes if not node.allocatable.get(name))
        if mapped not in self._fitters:
            more = [
                [DeviceRequest("limits", name, {"count": count}, self._classes[name])]
                for name, count in self._requests
                if name in mapped
            ]
            fitter = DeviceFitter(Demand(self._demand.requests + more, self._demand.constraints))
            self._fitters[mapped] = tuple(each for each in self._requests if each[0] not in mapped), fitter
        return self._fitters[mapped]


@dataclass(frozen=True, slots=True, eq=False)
class Room:
    """What is free on one node."""

    node: CachedNode
    free: Mapping[str, int]
    devices: Devices = ()
    _slots: dict[Shape, int] = field(default_factory=dict, init=False)

    def _free(self, resource: str) -> int:
        return self.free.get(resource, int(resource.startswith(EXCLUSIVE)))

    def slots(self, shape: Shape) -> int:
        """Returns how many such pods fit."""
        if shape not in self._slots:
            requests, fitter = shape.on(self.node)
            most = min(self._free(name) // amount for name, amount in requests)
            self._slots[shape] = (
                fitter.count(self.devices, most) if most > 0 and shape.allows(self.node) else 0
            )
        return self._slots[shape]

    def lack(self, shape: Shape) -> str:
        """Names what keeps one more such pod off."""
        if not shape.allows(self.node):
            return "a label or toleration"
        requests, fitter = shape.on(self.node)
        short = (name for name, amount in requests if self._free(name) < amount)
        return next(short, "") if fitter.count(self.devices, 1) else "free, healthy chips"

    def take(self, shape: Shape) -> "Room":
        requests, fitter = shape.on(self.node)
        free = {**self.free, **{name: self._free(name) - amount for name, amount in requests}}
        return dataclasses.replace(self, free=free, devices=fitter.take(self.devices))
