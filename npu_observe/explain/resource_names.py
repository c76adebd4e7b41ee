"""Tells a pod that asks for a resource name which nobody serves what this cluster calls those chips."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

from dra.util.wording import counted, some
from dra.vendors.names import vendor_names
from npu_observe.cluster.scheduling import extended_resources
from npu_observe.cluster.scheduling.findings import Cause, Finding
from npu_observe.cluster.snapshot import ClusterSnapshot

# HAMi's plugin takes these beside a count of chips, to size a share of one chip.
_SHARE = re.compile(r"(.+)-(memory|cores?)")
_FAMILY = re.compile(r"(?<!\d)\d{3}(?!\d)")  # the number that 910B4 shares with Ascend910
# A new DeviceClass does not make the scheduler look at the pod again.
_UNDER_DRA = "which needs the gate DRAExtendedResource, and then create the pod again"


def unserved(asked: Mapping[str, int], cluster: ClusterSnapshot) -> list[Finding]:
    """A name is served if a DeviceClass answers to it, or if a node has it, healthy or not."""
    nodes = [each for each in cluster.nodes.values() if each]
    return [
        _finding(name, amount, cluster)
        for name, amount in asked.items()
        if nodes
        and not extended_resources.class_for(name, cluster.classes.values())
        and not any(extended_resources.capacity(node, name) for node in nodes)
    ]


def _finding(name: str, amount: int, cluster: ClusterSnapshot) -> Finding:
    if name.startswith(extended_resources.CLASS_PREFIX):
        missing = name.removeprefix(extended_resources.CLASS_PREFIX)
        fix = (
            f"use one of {some(sorted(cluster.classes))}" if cluster.classes else "install the DeviceClasses"
        )
        return Finding(Cause.CLASS, f"DeviceClass {missing} does not exist", fix, name)
    if share := _SHARE.fullmatch(name):
        size = f"memCapacity: {amount}Mi" if share[2] == "memory" else f"coreCapacity: {amount}"
        message = f"this asks HAMi's plugin for a share of one {share[1]}, and no node runs that plugin"
        fix = "remove it to get whole chips; for a share, replace both limits with a claim for a soft share"
        fix += f" that has {size}"
        return Finding(Cause.RESOURCE, message, fix, name)
    domain = name.partition("/")[0]
    served = _served(domain, cluster)
    models = _models(domain, cluster)
    message = "no node or DeviceClass serves this name"
    if served:
        message += f"; this cluster calls its chips {some(list(served.values()))}"
    if models:
        message += (
            f"; its ResourceSlices offer {some([f'{n} of the model {each}' for each, n in models.items()])}"
        )
    if not served and not models:
        fix = "if the nodes have NPUs, check that the driver runs there"
        return Finding(Cause.RESOURCE, message, fix, name)
    return Finding(Cause.RESOURCE, message, _fix(name, served, models), name)


def _fix(name: str, served: Collection[str], models: Collection[str]) -> str:
    names, chips = _same_family(name, served), _same_family(name, models)
    if not names and not chips:
        return "the cluster offers no chip of that family; add such a node, or change the pod to use others"
    instead = f"ask for {' or '.join(names[:3])}" if names else "use a ResourceClaimTemplate"
    how = _UNDER_DRA if chips else "which replaces the present name"
    keys = [each for each in chips if each in name] or chips or names
    if len(keys) > 1 and not (chips and _FAMILY.search(name)):  # only its author knows what the pod can use
        keys, how = ["CHIPS"], f"with one of {some(keys)} as CHIPS, {how}"
    entries = ", ".join(f"{each}: {name}" for each in keys)
    return f"{instead}; or set the chart's `resourceNames: {{{entries}}}`, {how}"


def _same_family(name: str, others: Collection[str]) -> list[str]:
    """A name such as `ascend-1980` tells no family, and so rules nothing out."""
    family = _FAMILY.findall(name)[:1]
    return [each for each in others if not family or _FAMILY.findall(each)[:1] in (family, [])]


def _served(domain: str, cluster: ClusterSnapshot) -> dict[str, str]:
    """Returns the domain's names that are served, each with words that say where."""
    nodes = Counter(
        name
        for node in filter(None, cluster.nodes.values())
        for name in node.get("status", {}).get("capacity", ())
        if name.startswith(f"{domain}/") and extended_resources.capacity(node, name)
    )
    served = {name: f"{name} (on {counted(count, 'node')})" for name, count in nodes.most_common()}
    for class_name, found in sorted(cluster.classes.items()):
        name = found.get("spec", {}).get("extendedResourceName", "")
        if name.startswith(f"{domain}/"):
            served.setdefault(name, f"{name} (DeviceClass {class_name})")
    return served


def _models(domain: str, cluster: ClusterSnapshot) -> Counter[str]:
    attributes = {
        each.driver: each.model_attribute for each in vendor_names() if each.resource_domain == domain
    }
    return Counter(
        model
        for devices in cluster.devices.by_node.values()
        for device in devices
        if device.driver in attributes and not device.is_placeholder
        if (model := device.text(attributes[device.driver]))
    )
