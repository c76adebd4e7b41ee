"""Finds the least that must change on one node for a pod to fit: chips that return, holders that end."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from dra.kube.client import Json
from dra.kube.features import repeats_shared_devices
from dra.kube.objects.resourceslice import SliceDevice
from dra.model.node_status import DeviceStatus
from npu_observe.cluster.scheduling import extended_resources, node_filters
from npu_observe.cluster.scheduling.allocator import Judged, Pick, TooHardError, allocate
from npu_observe.cluster.scheduling.needs import Demand, Needs, on_node, tied_elsewhere
from npu_observe.cluster.scheduling.requests import DeviceRequest, Refusal, blocking_rules, judge
from npu_observe.cluster.snapshot import ClusterSnapshot

Amounts = Mapping[str, int]


class Obstacle(IntEnum):
    """What a change removes."""

    NODE_TAINT = auto()
    WITHHELD = auto()  # the chip is missing from what the node offers
    TAINT = auto()
    TAINT_RULE = auto()
    HOLDER = auto()


class Change(NamedTuple):
    """One thing that must happen."""

    node: str
    obstacle: Obstacle
    subject: str  # the taint, rule or holder; the number of a device plugin's unhealthy chip
    chips: tuple[str, ...] = ()  # an empty name is a chip that the API server does not name


def size(changes: Sequence[Change]) -> tuple[int, int]:
    """The chips that are affected; among equals, the holders that must end."""
    return sum(len(each.chips) or 1 for each in changes), sum(
        each.obstacle is Obstacle.HOLDER for each in changes
    )


def for_each_pod(name: str, pod: Json, needs: Needs, cluster: ClusterSnapshot) -> Iterator[list[Change]]:
    """Yields the changes that make room for one such pod, then for a second, and so on while any would.

    A pod that fits already needs none.
    """
    node = cluster.nodes[name]
    if node is None or name in cluster.devices.incomplete:
        return
    if node_filters.label_obstacle(pod, node) or tied_elsewhere(node, needs):
        return
    changes = [Change(name, Obstacle.NODE_TAINT, taint) for taint in node_filters.blocking_taints(pod, node)]
    demand, counted = on_node(needs, node, cluster.classes)
    parts = [_for_resource(node, resource, count, cluster) for resource, count in counted.items()]
    if demand.requests:
        parts.append(_Devices(name, demand, cluster).for_each_pod())
    for found in zip(*parts, strict=False):
        yield list(dict.fromkeys(sum(found, changes)))
        changes = []


def _fewest(options: Mapping[Change, Amounts], lacking: Amounts) -> list[Change] | None:
    """Chooses changes that together free what is lacking, none of which could be left out."""

    def left(chosen: Sequence[Change]) -> float:
        shares = (1 - sum(options[each].get(name, 0) for each in chosen) / n for name, n in lacking.items())
        return sum(max(0, share) for share in shares)

    chosen: list[Change] = []
    rest = sorted(options, key=lambda each: (size([each]), sum(options[each].values())))
    while left(chosen):
        if not rest:
            return None
        chosen.append(min(rest, key=lambda each: left([*chosen, each])))
        rest.remove(chosen[-1])
    for each in list(chosen):
        if not left([other for other in chosen if other != each]):
            chosen.remove(each)
    return chosen


def _for_resource(node: Json, resource: str, count: int, cluster: ClusterSnapshot) -> Iterator[list[Change]]:
    """A device plugin's devices are only counted."""
    name = node["metadata"]["name"]
    healthy = extended_resources.allocatable(node, resource)
    missing = extended_resources.capacity(node, resource) - healthy
    named = sorted(cluster.withheld.get(name, ()))
    chips = named if len(named) == missing else [""] * min(missing, 256)
    sick = {Change(name, Obstacle.WITHHELD, str(n), (chip,)): {resource: 1} for n, chip in enumerate(chips)}
    held = extended_resources.holders(resource, cluster.pods.get(name, ()))
    options = sick | {
        Change(name, Obstacle.HOLDER, holder, ("",) * min(n, 256)): {resource: n}
        for holder, n in held.items()
    }
    free = healthy - sum(held.values())
    while True:
        lacking = {resource: count - free} if count > free else {}
        repairs = _fewest({each: options[each] for each in options if each in sick}, lacking)
        found = [each for each in (repairs, _fewest(options, lacking)) if each is not None]
        if not found:
            return
        changes = min(found, key=size)
        free += sum(options.pop(each)[resource] for each in changes) - count
        yield changes


def _absent(devices: Sequence[SliceDevice], chip: DeviceStatus) -> SliceDevice | None:
    """Without device taints a withheld chip leaves its slice. It is taken to be like its neighbour."""
    alike = (each for each in devices if chip.mode in ("", each.text("vnpuMode")))
    numbered = {int(text): each for each in alike if (text := each.text("physicalID") or "").isdecimal()}
    physical_id = chip.physical_id
    if physical_id is None or not numbered:
        return None
    like = numbered[min(numbered, key=lambda number: number ^ physical_id)]
    spec = {key: value for key, value in like.spec.items() if key != "taints"}
    attributes = spec["attributes"] | {"physicalID": {"int": physical_id}}
    return SliceDevice(spec | {"name": chip.name, "attributes": attributes}, like.slice, [])


def _emptied(device: SliceDevice) -> SliceDevice:
    spec = {**device.spec, "taints": ()} if "taints" in device.spec else device.spec
    return SliceDevice(spec, device.slice, [])


class _Devices:
    """Allocates as if all of a node's devices were free and untainted, and lists what that would take."""

    def __init__(self, node: str, demand: Demand, cluster: ClusterSnapshot) -> None:
        self._node, self._demand = node, demand
        self._repeat = repeats_shared_devices(cluster.minor)
        self._requests = [request for alternatives in demand.requests for request in alternatives]
        real = [each for each in cluster.devices.by_node.get(node, ()) if not each.is_placeholder]
        self._actual = {_emptied(each): each for each in real}  # the keys are charged with our own pods only
        self._absent: set[SliceDevice] = set()
        listed = {each.name for each in real}
        for chip in cluster.withheld.get(node, {}).values():
            if chip.name not in listed and (made := _absent(real, chip)):
                made = cluster.devices.with_its_holders(made)
                self._actual[_emptied(made)] = made
                self._absent.add(made)
        chips: dict[str, dict[str, None]] = defaultdict(dict)
        for device in self._actual.values():
            for holder in device.holders:
                chips[holder][device.name] = None
        self._ends = {
            holder: Change(node, Obstacle.HOLDER, holder, tuple(each)) for holder, each in chips.items()
        }
        self._done: set[Change] = set()

    def for_each_pod(self) -> Iterator[list[Change]]:
        while True:
            judged = {r: {device: judge(r, device) for device in self._actual} for r in self._requests}
            try:
                best = min(self._options(judged), key=lambda option: size(option[0]), default=None)
            except TooHardError:
                return
            if best is None:
                return
            changes, picks = best
            self._done.update(changes)
            for request, device in picks:
                if not request.admin:
                    device.taken |= not device.shareable
                    device.used.update(_taken(judged, request, device))
            yield changes

    def _options(self, judged: Judged) -> Iterator[tuple[list[Change], list[Pick]]]:
        """The search stays with its first device's NUMA node or ring, so each of those gets to be first."""
        alone = {
            (request, device): self._changes([(request, device)], judged)
            for request in self._requests
            for device, verdict in judged[request].items()
            if not isinstance(verdict, Refusal)
        }
        same = [each.attribute for each in self._demand.constraints if not each.distinct]
        domains = {device: tuple(map(device.attribute, same)) for device in self._actual}
        for domain in dict.fromkeys(domains.values()):
            granted: set[Change] = set()
            for _ in range(2):
                cost = {
                    pick: (
                        domains[pick[1]] != domain,
                        size([c for c in changes if c not in granted]),
                        changes,
                    )
                    for pick, changes in alone.items()
                }
                if (picks := self._allocate(judged, cost)) is None:
                    return
                changes = self._changes(picks, judged)
                yield changes, picks
                # A holder that ends frees all of its chips, which may spare the other holders.
                granted = {each for each in changes if len(each.chips) > 1}
                if not granted or len(changes) == 1:
                    break

    def _allocate(
        self, judged: Judged, cost: Mapping[Pick, tuple[bool, tuple[int, int], list[Change]]]
    ) -> list[Pick] | None:
        last: tuple[bool, tuple[int, int], list[Change]] = (True, (0, 0), [])
        ordered = {
            request: dict(sorted(each.items(), key=lambda item: cost.get((request, item[0]), last)))
            for request, each in judged.items()
        }
        requests, constraints = self._demand.requests, self._demand.constraints
        picks = allocate(requests, ordered, constraints, repeat=False)
        if picks is None and self._repeat and any(each.shareable for each in self._actual):
            return allocate(requests, ordered, constraints, repeat=True)
        return picks

    def _changes(self, picks: Sequence[Pick], judged: Judged) -> list[Change]:
        found: dict[Change, None] = {}
        wanted: dict[SliceDevice, Counter[str]] = defaultdict(Counter)
        for request, device in picks:
            found |= dict.fromkeys(self._repairs(request, self._actual[device]))
            if self._actual[device].holders and not request.admin:
                wanted[device].update(_taken(judged, request, device))
        for device, amounts in wanted.items():
            found |= dict.fromkeys(self._holders(device, amounts, self._done | found.keys()))
        return [each for each in found if each not in self._done]

    def _repairs(self, request: DeviceRequest, actual: SliceDevice) -> Iterator[Change]:
        if actual in self._absent:
            yield Change(self._node, Obstacle.WITHHELD, "", (actual.name,))
        for each in actual.spec.get("taints", ()):
            if taint := node_filters.untolerated([each], request.spec.get("tolerations", ())):
                yield Change(self._node, Obstacle.TAINT, taint, (actual.name,))
        for rule in blocking_rules(request, actual):
            chips = tuple(each.name for each in self._actual.values() if rule in each.rules)
            yield Change(self._node, Obstacle.TAINT_RULE, rule.name, chips)

    def _holders(self, device: SliceDevice, wanted: Amounts, ended: set[Change]) -> list[Change]:
        actual = self._actual[device]
        whole: list[Change] = []
        shares: dict[Change, Counter[str]] = defaultdict(Counter)
        for holder, consumed in zip(actual.holders, actual.consumed, strict=True):
            if (end := self._ends[holder]) in ended:
                continue
            if consumed is None or not actual.shareable:
                whole.append(end)
            else:
                shares[end].update(consumed)
        lacking = {
            name: short
            for name, amount in wanted.items()
            if shares
            and (short := amount + sum(each[name] for each in shares.values()) - device.free(name)) > 0
        }
        return whole + (_fewest(shares, lacking) or [])


def _taken(judged: Judged, request: DeviceRequest, device: SliceDevice) -> Amounts:
    verdict = judged[request][device]
    return verdict if device.shareable and not isinstance(verdict, Refusal) else {}
