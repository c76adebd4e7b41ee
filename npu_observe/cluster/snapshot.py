"""Reads the cluster's nodes and devices, and works out what allocated claims take of them."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from dra.kube import features
from dra.kube.client import CORE_API, RESOURCE_API, ApiError, Json
from dra.kube.objects import devicetaintrule, npunode, resourceslice
from dra.kube.objects.devicetaintrule import DeviceTaintRule
from dra.kube.objects.resourceclaim import allocation_results, holder_name
from dra.kube.objects.resourceslice import SliceDevice, newest_generation
from dra.kube.quantity import quantity
from dra.model.node_status import DeviceStatus
from npu_observe.cluster import compact
from npu_observe.cluster.access import Access

_ACTIVE = "status.phase!=Succeeded,status.phase!=Failed"
_SLICES_PER_PAGE = 50  # one with placeholders decodes to half a megabyte


@dataclass(slots=True)
class DeviceIndex:
    """The devices of each pool's newest generation, by node."""

    by_node: dict[str | None, list[SliceDevice]]  # None: devices that are not tied to one node
    drivers: dict[str | None, set[str]]  # those that publish a slice, even an empty one
    incomplete: set[str | None]  # nodes with a pool that is being rewritten
    # Holders of devices that no slice lists now, by driver, pool and device.
    unlisted: dict[tuple[str, str, str], list[tuple[str, Json]]] = field(default_factory=dict)

    def with_its_holders(self, device: SliceDevice) -> SliceDevice:
        """Charges a device that stands for an unlisted one."""
        for holder, result in self.unlisted.get(
            (device.driver, device.slice["pool"]["name"], device.name), ()
        ):
            _charge(device, holder, result)
        return device


def index_devices(
    slices: Iterable[Json], claims: Iterable[Json], rules: Sequence[DeviceTaintRule] = ()
) -> DeviceIndex:
    pools: dict[tuple[str, str], list[Json]] = defaultdict(list)
    for each in slices:
        pools[each["spec"]["driver"], each["spec"]["pool"]["name"]].append(each["spec"])
    devices = DeviceIndex(defaultdict(list), defaultdict(set), set())
    by_id: dict[tuple[str, str, str], SliceDevice] = {}
    for (driver, pool), specs in pools.items():
        current, is_complete = newest_generation(specs)
        for spec in current:
            node = spec.get("nodeName")
            entries: list[SliceDevice] = []
            entries += [SliceDevice(device, spec, entries) for device in spec.get("devices") or ()]
            by_id |= {(driver, pool, entry.name): entry for entry in entries}
            devices.by_node[node] += entries
            devices.drivers[node].add(driver)
            if not is_complete:
                devices.incomplete.add(node)
    for key, entry in by_id.items() if rules else ():
        entry.rules = [rule for rule in rules if rule.may_block(*key)]
    for claim in claims:
        holder = holder_name(claim)
        for result in allocation_results(claim):
            key = result["driver"], result["pool"], result["device"]
            if key in by_id:
                _charge(by_id[key], holder, result)
            else:
                devices.unlisted.setdefault(key, []).append((holder, result))
    return devices


def _charge(device: SliceDevice, holder: str, result: Json) -> None:
    if result.get("adminAccess"):
        return
    consumed = {name: quantity(each) for name, each in result.get("consumedCapacity", {}).items()}
    device.holders.append(holder)
    device.consumed.append(consumed if result.get("shareID") else None)
    device.taken |= not result.get("shareID")
    if consumed:
        device.used.update(consumed)


@dataclass(slots=True)
class ClusterSnapshot:
    """What the scheduler would know about the cluster at one moment."""

    minor: int
    classes: dict[str, Json]
    devices: DeviceIndex
    nodes: dict[str, Json | None]  # None without the right to read nodes
    pods: Mapping[str, list[Json]] = field(default_factory=dict)  # by node; read only for extended resources
    partial: bool = False  # something that could block the pod could not be read
    # The chips that each node's daemon keeps from new pods. A node without an NpuNode is absent.
    withheld: Mapping[str, Mapping[str, DeviceStatus]] = field(default_factory=dict)


async def read_classes(access: Access) -> dict[str, Json] | None:
    """Returns the DeviceClasses by name, or None if the server has no DRA."""
    try:
        return {
            each["metadata"]["name"]: each
            for each in await access.client.items(f"{RESOURCE_API}/deviceclasses")
        }
    except ApiError as error:
        if error.status != 404:
            raise
        return None


async def read_taint_rules(access: Access) -> list[DeviceTaintRule]:
    """Returns none if the server has no such resource, or if the user may not list it."""
    for path in devicetaintrule.PATHS:
        try:
            found = await access.items_if_allowed(path, "DeviceTaintRules")
        except ApiError as error:
            if error.status != 404:
                raise
        else:
            return [devicetaintrule.parse(path, each) for each in found or ()]
    return []


def _withheld_chips(found: Json) -> tuple[str, dict[str, DeviceStatus]] | None:
    chips = [each for each in found.get("status", {}).get("devices", ()) if each.get("schedulable") is False]
    try:
        node = npunode.parse({"metadata": found["metadata"], "status": {"devices": chips}})
    except ApiError:  # it only adds detail
        return None
    return node.name, {each.name: each for each in node.status.devices}


async def _read_withheld(access: Access) -> dict[str, dict[str, DeviceStatus]]:
    """Only the details of a fix depend on NpuNodes, so a missing CRD or right is no fault."""
    try:
        return dict(await access.reduced(npunode.PATH, _withheld_chips, 100))
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return {}


async def _read_devices(access: Access, namespace: str) -> tuple[DeviceIndex, bool]:
    """Also returns whether every claim could be read. If not, those of `namespace` are used."""
    slices, claims = await asyncio.gather(
        access.reduced(resourceslice.PATH, compact.resource_slice, _SLICES_PER_PAGE),
        access.reduced_if_allowed(
            f"{RESOURCE_API}/resourceclaims", "all namespaces' claims", compact.allocated_claim
        ),
    )
    is_whole = claims is not None
    if claims is None:
        claims = await access.client.items(f"{RESOURCE_API}/namespaces/{namespace}/resourceclaims")
    return index_devices(slices, claims, await read_taint_rules(access)), is_whole


async def read_snapshot(
    access: Access, namespace: str, classes: dict[str, Json], *, with_devices: bool, with_pods: bool
) -> ClusterSnapshot:
    """Reads what the user may."""
    devices, is_whole = (
        await _read_devices(access, namespace) if with_devices else (index_devices((), ()), True)
    )
    nodes, withheld = await asyncio.gather(
        access.reduced_if_allowed(f"{CORE_API}/nodes", "nodes", compact.node), _read_withheld(access)
    )
    pods: list[Json] | None = []
    if with_pods:
        pods = await access.reduced_if_allowed(
            f"{CORE_API}/pods",
            "all namespaces' pods",
            compact.pod_with_extended_resources,
            fieldSelector=_ACTIVE,
        )
    partial = not is_whole or nodes is None or pods is None
    if nodes is None and (with_pods or not devices.drivers):
        raise ApiError("cannot tell without the right to list nodes", 403)
    by_node = defaultdict(list)
    for each in pods or ():
        by_node[each["spec"].get("nodeName")].append(each)
    known: dict[str, Json | None] = {each["metadata"]["name"]: each for each in nodes or ()}
    if nodes is None:
        known = dict.fromkeys(filter(None, devices.drivers))
    minor = await features.minor_version(access.client)
    return ClusterSnapshot(minor, classes, devices, known, by_node, partial, withheld)
