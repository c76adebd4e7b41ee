"""Builds the immutable view of the node that observers get."""

import dataclasses
from collections.abc import Sequence

from dra.kube.objects.devicetaintrule import DeviceTaintRule
from dra.model.allocations import AllocatableDevice
from dra.model.claims import Claim, PodRef
from dra.model.conditions import ConditionType
from dra.model.devices import Device, Mode
from dra.model.holders import UnknownCause, UnknownHolder
from dra.model.node import DeviceState, NodeState
from dra.node.context import NodeContext
from dra.node.drivers.base import Driver

_NO_DRIVER = UnknownHolder(UnknownCause.STARTING, "claims are read once a chip has answered")


def node_state(node: NodeContext, driver: Driver | None) -> NodeState:
    """There is no driver until a chip has been found."""
    devices = driver.devices.by_name if driver else node.sampler.devices
    return NodeState(
        name=node.options.node_name,
        taken_at=node.clock.time(),
        interval=node.options.interval,
        driver=node.options.driver,
        backend=node.sampler.backend,
        searched=node.sampler.inventory is not None,
        devices=tuple(_device_state(node, driver, device) for device in devices.values()),
        claims=tuple(_with_current_pods(driver, claim) for claim in node.store.claims()),
        unknown_holders=driver.unknown_holders() if driver else (_NO_DRIVER,),
        pods=dict(driver.informers.pods.by_uid) if driver and driver.informers else {},
        stopped_containers=driver.stopped_containers() if driver else (),
        errors=dict(node.sampler.errors),
        config_ok=not node.config.problems,
        not_ready=tuple(why_not_ready(node, driver)),
        not_alive=tuple(why_not_alive(node)),
    )


def _with_current_pods(driver: Driver | None, claim: Claim) -> Claim:
    pods = [(pod.name, pod.uid) for pod in driver.pods_of(claim)] if driver else []
    if not pods or pods == [(pod.name, pod.uid) for pod in claim.pods]:
        return claim
    return dataclasses.replace(claim, pods=tuple(PodRef(*pod) for pod in pods))


def _device_state(node: NodeContext, driver: Driver | None, device: Device) -> DeviceState:
    name, sampler = device.name, node.sampler
    sample, health = sampler.samples.get(name), node.health.of(name)
    reading = sampler.reading(name)
    offer = driver.allocatable(name) if driver else None
    sharing = offer.sharing if offer else next((share for _, share in node.store.holders(name)), None)
    schedulable, withheld_reason = _schedulable(offer, driver.taint_rules(name) if driver else ())
    return DeviceState(
        device=device,
        mode=sharing.mode if sharing else None,
        policy=sharing.policy if sharing else None,
        share_count=node.options.share_count,
        reading=reading,
        sampled_at=sample.at if sample else None,
        sample_seconds=sample.seconds if sample else None,
        links=sampler.links(name),
        mean_use=sampler.recent.mean_use[name] if reading else None,
        highest_clock_hertz=sampler.recent.highest_clock[name] if reading else None,
        healthy=health.healthy(fresh=reading is not None),
        failed=health.failure_confirmed and reading is not None,
        health_reason=health.reason,
        health_cause=health.cause,
        reset_advice=health.advice,
        unhealthy_since=health.since,
        flapping=bool(health.counts.reason),
        fault_count=health.counts.total,
        schedulable=schedulable,
        withheld_reason=withheld_reason,
        cordon=node.requests.spec.cordon_of(name),
        resource_name=driver.devices.resource_name(device) if driver else "",
        stats_file=driver.stats_file(device) if driver and sharing and sharing.mode is Mode.SOFT else None,
    )


def _schedulable(
    offer: AllocatableDevice | None, rules: Sequence[DeviceTaintRule]
) -> tuple[bool | None, str]:
    if offer is None:
        return None, ""
    if offer.taint or not rules:
        return offer.taint is None, offer.taint_message
    rule = rules[0]
    if rule.has_expressions:
        return None, f"DeviceTaintRule {rule.name} may taint it: the daemon cannot evaluate its class or CEL"
    return False, f"DeviceTaintRule {rule.name} taints it with {rule.taint}"


def why_not_alive(node: NodeContext) -> list[str]:
    return [f"stopped {name}" for name in node.tasks.stopped]


def why_not_ready(node: NodeContext, driver: Driver | None) -> list[str]:
    inventory = node.sampler.inventory
    if inventory is None:
        return ["the driver is released for maintenance" if node.sampler.paused else "looking for NPUs"]
    if not inventory.devices and not any(map(node.sampler.reading, node.sampler.devices)):
        return ["no NPU was found", *inventory.problems]
    if driver is None:
        return [node.conditions.of().get(ConditionType.DRIVER_STARTED, "no chip has answered yet")]
    return driver.problems()
