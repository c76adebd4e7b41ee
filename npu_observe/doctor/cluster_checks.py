"""Checks the cluster's feature gates and DeviceClasses, and this node's ResourceSlices."""

import asyncio
from collections.abc import Iterator

from dra.kube import features
from dra.kube.client import RESOURCE_API, ApiError, Client, Json
from dra.kube.features import SHARING_GATE, TAINT_GATE
from dra.kube.objects import resourceslice
from dra.kube.objects.resourceslice import SliceDevice
from dra.model.allocations import AllocatableDevice, SharingMode
from dra.model.checks import Check, Status, fail, ok, skip, warn
from dra.model.devices import Mode, Policy
from dra.util.wording import counted, some
from npu_observe.cluster import snapshot
from npu_observe.cluster.scheduling import cel
from npu_observe.cluster.scheduling.node_filters import untolerated
from npu_observe.cluster.scheduling.requests import unmet_selector
from npu_observe.doctor.context import CheckContext
from npu_observe.explain import taint_advice

SETTLE_SECONDS = 2.0
_REPUBLISH = "see the daemon's /readyz and its log, then restart it"


async def check_cluster(context: CheckContext, client: Client) -> list[Check]:
    if await client.find(RESOURCE_API) is None:
        fix = "use Kubernetes 1.34 or later, or --driver device-plugin"
        return [fail("feature-gates", "the API server has no resource.k8s.io/v1", fix)]
    checks: list[Check] = []
    for name, check in (("feature-gates", _gates), ("slices", _slices), ("device-classes", _classes)):
        try:
            checks += await check(context, client)
        except ApiError as error:
            checks.append(skip(name, str(error), "run with a kubeconfig that may do this"))
    return checks


async def _gates(context: CheckContext, client: Client) -> list[Check]:
    disabled = await features.disabled_gates(
        client, context.vendor.driver_name, context.settings.node.node_name
    )
    checks = []
    is_sliced = context.in_mode(Mode.SOFT) or context.in_mode(Mode.HARD)
    if is_sliced and SHARING_GATE in disabled:
        fix = "enable it on the API server, scheduler and kubelets"
        checks.append(fail("feature-gates", f"{SHARING_GATE} is off, so sliced chips are not offered", fix))
    listed = ", ".join(f"{gate} {'off' if gate in disabled else 'on'}" for gate in features.GATED_FIELDS)
    return checks or [ok("feature-gates", f"the API server has {listed}")]


async def _slices(context: CheckContext, client: Client) -> list[Check]:
    """The daemon takes a moment to publish a change, so a fault counts only if a second look finds it too."""
    try:
        disabled = await features.disabled_gates(
            client, context.vendor.driver_name, context.settings.node.node_name
        )
    except ApiError:  # the check of the gates reports this
        disabled = None
    checks = await _compare_slices(context, client, disabled)
    if any(check.status is Status.FAIL for check in checks):
        await asyncio.sleep(SETTLE_SECONDS)
        return await _compare_slices(context, client, disabled)
    return checks


async def _compare_slices(context: CheckContext, client: Client, disabled: set[str] | None) -> list[Check]:
    node = context.settings.node.node_name
    slices = await client.items(
        resourceslice.PATH, fieldSelector=resourceslice.selector(context.vendor.driver_name, node)
    )
    if not slices:
        return [fail("slices", f"{node} has no ResourceSlice", "start `npu-observe serve`, or read its log")]
    index = snapshot.index_devices(slices, ())
    entries = index.by_node[node]
    offered = {entry.name: entry for entry in entries if not entry.is_placeholder}
    checks = list(_judge_devices(context, offered, disabled))
    if node in index.incomplete:
        checks.append(fail("slices", "some of the node's ResourceSlices are missing or doubled", _REPUBLISH))
    is_exposed = any(entry.shareable for entry in entries) and len(offered) == len(entries) > 1
    if is_exposed and features.has_scheduler_bugs(await features.minor_version(client)):
        message = (
            "shared chips are offered without placeholders, so the 1.34 scheduler leaves most of them idle"
        )
        checks.append(warn("slices", message, "use --placeholders auto, or upgrade to Kubernetes 1.35"))
    return checks or [ok("slices", f"{counted(len(offered), 'chip')} offered")]


def _judge_devices(
    context: CheckContext, offered: dict[str, SliceDevice], disabled: set[str] | None
) -> Iterator[Check]:
    """`disabled` is None if the feature gates are unknown."""
    supported = features.supported(context.allocatable.values(), disabled or ())
    layout = resourceslice.slices(supported, context.vendor, taints=True, placeholders=False)
    wanted = {device["name"]: device for devices in layout for device in devices}
    differences = resourceslice.differences(wanted.values(), (entry.spec for entry in offered.values()))
    # Without taints, a chip also leaves the slice for reasons that only the daemon knows, such as a reset.
    must_list_all = not offered or (disabled is not None and TAINT_GATE not in disabled)
    for name in {**context.allocatable, **offered}:
        entry, is_usable = offered.get(name), name in wanted and "taints" not in wanted[name]
        if entry is None and is_usable and must_list_all:
            yield fail("slices", f"{name} can be used, but is not offered", _REPUBLISH)
        elif entry is None:
            fix = "see the other findings, or the reason under the table of `npu-observe top` on this node"
            yield warn("slices", f"{name} is not offered", fix)
        elif taint := untolerated(entry.spec.get("taints", ()), ()):
            yield warn(
                "slices",
                f"{name} is tainted {taint}",
                taint_advice.advice(taint, context.settings.node.node_name, name),
            )
        elif name in context.modes and entry.text("vnpuMode") not in (None, context.modes[name]):
            message = f"{name} is offered in {entry.text('vnpuMode')} mode, but set to {context.modes[name]}"
            yield warn("slices", message, "wait for its claims to end, or give doctor the daemon's --config")
        elif not is_usable:
            yield fail("slices", f"{name} cannot be used, but is still offered", _REPUBLISH)
        elif name in differences:
            message = f"{name} is offered with other attributes or capacities than it should have"
            yield warn("slices", message, f"give doctor the daemon's options; if it has them, {_REPUBLISH}")


async def _classes(context: CheckContext, client: Client) -> list[Check]:
    if not context.inventory.devices:
        return []
    classes = await client.items(f"{RESOURCE_API}/deviceclasses")
    has_placeholders = context.settings.node.placeholders == "on" or (
        context.settings.node.placeholders == "auto"
        and features.has_scheduler_bugs(await features.minor_version(client))
    )
    return list(judge_classes(context, classes, has_placeholders))


def judge_classes(context: CheckContext, classes: list[Json], has_placeholders: bool) -> Iterator[Check]:
    """Tries each class on this node's chip in every mode, so that a change of mode brings no surprise."""
    settings = (SharingMode(), SharingMode(Mode.HARD), *(SharingMode(Mode.SOFT, policy) for policy in Policy))
    chip, driver = context.inventory.devices[0], context.vendor.driver_name
    offers = [AllocatableDevice(device=chip, sharing=setting, share_count=2) for setting in settings]
    offers += (
        AllocatableDevice(device=device, sharing=SharingMode(), share_count=2)
        for device in context.inventory.devices
    )
    entries = resourceslice.slices(offers, context.vendor, taints=False, placeholders=True)[0]
    placeholder, chips = entries[0], entries[resourceslice.PLACEHOLDERS :]
    is_shareable = len({limit.mode for limit in context.vendor.mode_limits(chip)}) < len(Mode) - 1
    problems, usable = [], []
    for each in classes:
        name, spec = each["metadata"]["name"], each.get("spec", {})
        try:
            if has_placeholders and is_shareable and not unmet_selector(spec, driver, placeholder):
                fix = f'add a selector such as device.attributes["{driver}"].vnpuMode == "full"'
                problems.append(
                    warn("device-classes", f"{name} can select a placeholder, on which no pod starts", fix)
                )
            usable += [name] * any(not unmet_selector(spec, driver, entry) for entry in chips)
        except cel.MissingKeyError as error:
            message = f"{name} reads {error}, which some devices lack; the scheduler stops there"
            problems.append(
                warn("device-classes", message, "test device.driver and vnpuMode first, or use has()")
            )
        except cel.CannotTellError as error:
            problems.append(skip("device-classes", f"cannot evaluate {name}: {error}"))
    if not usable and not problems:
        problems.append(
            fail("device-classes", f"none selects a device of {driver}", "install the chart's classes")
        )
    yield from problems or [ok("device-classes", some(usable))]
