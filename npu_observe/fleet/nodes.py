"""Works out the state of each node's chips, and whether its daemon's word can be trusted."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from dra.kube.objects.npunode import NpuNode
from dra.kube.objects.resourceslice import taint_key
from dra.model.allocations import TaintReason
from dra.model.node_status import Availability, DeviceStatus, StatusConditionType
from dra.model.options import DriverMode
from dra.model.upgrades import UpgradeState
from dra.vendors.names import vendor_names
from npu_observe.controller.cached.daemons import CachedDaemon
from npu_observe.controller.cached.devices import CachedSlice
from npu_observe.controller.cached.nodes import CachedNode
from npu_observe.fleet.model import DeviceView, Holder, NodeView, Problem, ProblemKind, Severity, UpgradeView
from npu_observe.fleet.objects import FleetObjects, is_npu_resource

NODE_CORDONED = "the whole Node is cordoned; `kubectl uncordon` lifts it"
_OF_TAINT: dict[str, Availability] = {
    TaintReason.UNHEALTHY: Availability.UNHEALTHY,
    TaintReason.CORDONED: Availability.CORDONED,
}


@dataclass(frozen=True, slots=True)
class NodeObjects:
    """All that the API server holds about one node."""

    name: str
    node: CachedNode | None
    npu_node: NpuNode | None
    daemon: CachedDaemon | None
    slices: list[CachedSlice]  # of NPU drivers

    @property
    def plugin_resources(self) -> dict[str, int]:
        capacity = self.node.capacity if self.node else {}
        return {name: count for name, count in capacity.items() if count and is_npu_resource(name)}


def npu_nodes(objects: FleetObjects) -> Iterator[NodeObjects]:
    """The daemon also runs on nodes that have no chips. Those count only while it is down."""
    drivers, nodes, ours = (
        {each.driver for each in vendor_names()},
        objects.nodes or {},
        objects.npu_nodes or {},
    )
    # During a rollout a node may have two pods, and the better one speaks for it.
    daemons = {
        each.node: each for each in sorted(objects.daemons or (), key=lambda d: (not d.down_reason, d.ready))
    }
    for name in sorted(filter(None, {*nodes, *ours, *objects.slices_on})):
        slices = [each for each in objects.slices_on.get(name, ()) if each.driver in drivers]
        found = NodeObjects(name, nodes.get(name), ours.get(name), daemons.get(name), slices)
        if found.npu_node or slices or found.plugin_resources or (found.daemon and found.daemon.down_reason):
            yield found


def why_unknown(found: NodeObjects, objects: FleetObjects) -> Problem | None:
    """An NpuNode has no heartbeat, so other objects must show whether its writer is still there."""
    node, daemon, status = found.node, found.daemon, found.npu_node.status if found.npu_node else None

    def problem(kind: ProblemKind, message: str, since: float | None = None) -> Problem:
        return Problem(severity=Severity.ERROR, kind=kind, message=message, nodes=[found.name], since=since)

    if node is None and objects.nodes is not None:
        return problem(ProblemKind.NODE, "the Node has been deleted")
    if node and node.not_ready_since is not None:
        return problem(ProblemKind.NODE, "the Node is not ready", node.not_ready_since or None)
    if daemon and daemon.down_reason:
        return problem(ProblemKind.DAEMON, f"the daemon is not running: {daemon.down_reason}", daemon.since)
    if status is None:
        return None
    if daemon is None and status.in_pod and objects.daemons is not None:
        return problem(ProblemKind.DAEMON, "the daemon's pod is gone")
    ready = status.condition(StatusConditionType.READY)
    if ready and ready.holds is False:  # it has said so itself, and why
        return None
    if daemon and not daemon.ready:
        return problem(ProblemKind.DAEMON, "the daemon's pod is not ready", daemon.since)
    # Kubelet withdraws the devices of a driver that has gone, which shows a daemon that runs in no pod.
    if status.driver == DriverMode.DRA and status.devices and objects.slices is not None and not found.slices:
        return problem(
            ProblemKind.DAEMON, "the node has no ResourceSlice, so its daemon is gone or cannot publish"
        )
    is_offering = node is None or any(node.allocatable.get(each) for each in found.plugin_resources)
    if (
        status.driver == DriverMode.DEVICE_PLUGIN
        and not is_offering
        and any(d.schedulable for d in status.devices)
    ):
        return problem(
            ProblemKind.DAEMON, "kubelet offers none of its chips, so its daemon is gone or not registered"
        )
    return None


def node_view(found: NodeObjects, objects: FleetObjects, unknown: Problem | None) -> NodeView:
    status = found.npu_node.status if found.npu_node else None
    if status and status.devices:
        devices = [_reported(each) for each in status.devices]
    else:
        devices = list(_published(found.slices, objects.has_all_claims))
    pools = {(each.driver, each.pool["name"]) for each in found.slices}
    pools |= {(status.driver_name, found.name)} if status else set()
    for device in devices:
        if unknown:
            device.state, device.reason, device.since = Availability.UNKNOWN, unknown.message, unknown.since
            device.holders = []
        named = {(each.namespace, each.claim) for each in device.holders}
        claims = {
            (c.namespace, c.name) for pool in pools for c, _ in objects.uses.get((*pool, device.name), ())
        }
        device.holders += [Holder(*each, None) for each in sorted(claims - named)]
        if device.state is Availability.FREE and device.holders:  # allocated, and not prepared yet
            device.state, device.since = Availability.HELD, None
        elif device.state is Availability.FREE and found.node and found.node.spec.get("unschedulable"):
            device.state, device.reason, device.since = Availability.CORDONED, NODE_CORDONED, None
    versions = (
        {
            "daemon": status.daemon_version,
            "driver": status.driver_version,
            "firmware": status.firmware_version,
        }
        if status and not unknown
        else {}
    )
    upgrade = found.npu_node.upgrade if found.npu_node else None
    return NodeView(
        name=found.name,
        unknown_reason=unknown.message if unknown else None,
        simulated=bool(status and status.backend == "simulated"),
        versions={key: value for key, value in versions.items() if value},
        upgrade=UpgradeView(upgrade.state, upgrade.reason or None, upgrade.message or None, upgrade.since)
        if upgrade and upgrade.state is not UpgradeState.DONE
        else None,
        devices=devices,
    )


def _reported(chip: DeviceStatus) -> DeviceView:
    return DeviceView(
        name=chip.name,
        model=chip.model or None,
        mode=chip.mode or None,
        state=chip.state,
        reason=chip.reason or None,
        since=chip.since,
        holders=[Holder(each.namespace, each.claim or None, each.pod or None) for each in chip.holders],
    )


def _published(slices: list[CachedSlice], has_all_claims: bool) -> Iterator[DeviceView]:
    """Without an NpuNode, the slices tell what the scheduler knows."""
    models = {each.driver: each.model_attribute for each in vendor_names()}
    for each in slices:
        for name, device in each.devices.items():
            state, reason = Availability.FREE, None
            taints = json.loads(device.rest).get("taints", ())
            if taint := next((t for t in taints if t.get("effect") in ("NoSchedule", "NoExecute")), None):
                is_ours = taint["key"] == taint_key(each.driver)
                state = _OF_TAINT.get(taint.get("value", "") if is_ours else "", Availability.WITHHELD)
                reason = f"it has the taint {taint['key']}={taint.get('value', '')}"
            elif not has_all_claims:
                state, reason = Availability.UNKNOWN, "this user has no right to read its holders"
            model, mode = device.attribute(models[each.driver]), device.attribute("vnpuMode")
            yield DeviceView(
                name=name, model=model and str(model), mode=mode and str(mode), state=state, reason=reason
            )
