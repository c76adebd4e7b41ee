"""Runs every check. Nothing is changed: the chips are only read, and the one API write is a dry run."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TypeVar

from dra.allocation.records import Record, unshared_devices
from dra.hardware.workers.client import HardwareClient
from dra.kube.client import CORE_API, ApiError, Client, Json, object_path
from dra.model.checks import Check, Status, fail, ok, skip, warn
from dra.model.conditions import ConditionType
from dra.model.devices import Device, Inventory
from dra.model.options import DriverMode
from dra.model.readings import Partitions, Reading
from dra.node.config_watcher import ConfigWatcher
from dra.node.controllers.config_nodes import unknown_nodes
from dra.node.controllers.prepare_failures import saved_failures
from dra.node.devices import described, saved_switches
from dra.node.requests import SavedRequests
from dra.node.saved_health import restored_tracker
from dra.policy.allocatable import ChipFacts, allocatable
from dra.policy.config import Configuration
from dra.policy.health import HealthContext
from dra.policy.vnpu_capacity import unmanaged_vnpus
from dra.util.errors import HardwareError, InputError, UserError
from dra.util.saved_state import SavedState
from dra.vendors import registry
from dra.vendors.spec import ChipAnswers
from npu_observe.doctor import host_checks
from npu_observe.doctor.chip_checks import check_chips
from npu_observe.doctor.claim_checks import check_claims, read_checkpoint
from npu_observe.doctor.cluster_checks import check_cluster
from npu_observe.doctor.container_checks import check_containers
from npu_observe.doctor.context import CheckContext
from npu_observe.doctor.daemon_checks import check_daemon
from npu_observe.doctor.holder_checks import check_holders
from npu_observe.settings import Settings

SETTLE_SECONDS = 2.0  # a prepare under way leaves its files in disagreement for a moment
_MOST_NODE_NAMES = 100
_Answer = TypeVar("_Answer")


async def examine(settings: Settings) -> list[Check]:
    async with contextlib.AsyncExitStack() as stack:
        hardware = registry.hardware_client(replace(settings.hardware, host_name=settings.node.node_name))
        stack.push_async_callback(hardware.close)
        checks: list[Check] = []
        client, node = await _connect(settings, stack, checks)
        configuration = await _configuration(settings, client, node, checks)
        inventory = await hardware.discover()
        look = functools.partial(_check_context, settings, hardware, inventory, configuration)
        context = await look()
        if settings.node.driver == DriverMode.CONTAINERS:
            checks += (*check_chips(context), *await asyncio.to_thread(check_daemon, settings))
            checks += context.spec.checks(context) if inventory.devices else ()
            return [*checks, *await check_containers(context), *host_checks.check_otlp(context)]
        runtime = node.get("status", {}).get("nodeInfo", {}).get("containerRuntimeVersion") or None
        checks += (*check_chips(context), *host_checks.check_kubelet(context))
        checks += await asyncio.to_thread(check_daemon, settings)
        checks += host_checks.check_cdi(settings, runtime)
        if client and settings.node.driver == DriverMode.DRA:
            checks += await check_cluster(context, client)
        checks += await _lasting_disagreements(context, look, client)
        return [*checks, *host_checks.check_otlp(context)]


async def _connect(
    settings: Settings, stack: contextlib.AsyncExitStack, checks: list[Check]
) -> tuple[Client | None, Json]:
    name = settings.node.node_name
    if not settings.node.use_api:
        if settings.node.driver == DriverMode.DRA:
            checks.append(
                skip("api-server", "no credentials, so the cluster is not checked", "give --kubeconfig")
            )
        return None, {}
    try:
        client = await Client.connect(settings.node.kubeconfig)
        stack.push_async_callback(client.close)
        node = await client.find(object_path(CORE_API, "nodes", name))
    except UserError as error:
        checks.append(fail("api-server", str(error), "check the kubeconfig, its rights and the network"))
        return None, {}
    if node is None:
        checks.append(
            fail("api-server", f"it has no node {name}", "give --node-name as `kubectl get nodes` shows it")
        )
        return None, {}
    checks.append(ok("api-server", f"it knows the node {name}"))
    return client, node


async def _configuration(
    settings: Settings, client: Client | None, node: Json, checks: list[Check]
) -> Configuration:
    """Return the configuration that a daemon would run with if it started now."""
    try:
        watcher = ConfigWatcher(settings.node, lambda: None)
    except InputError as error:
        checks.append(fail("config", str(error), "correct it"))
        return Configuration()
    if node:
        watcher.use_labels(node["metadata"].get("labels") or {})
    checks += (fail("config", problem, "correct it") for problem in watcher.problems.values())
    with contextlib.suppress(ApiError):
        config, name = watcher.current.config, settings.node.node_name
        for message in await unknown_nodes(client, config, name, _MOST_NODE_NAMES, 0) if client else ():
            checks.append(warn("config", message, "write the name as `kubectl get nodes` shows it"))
    return watcher.current


async def _or_error(call: Awaitable[_Answer]) -> _Answer | HardwareError:
    try:
        return await call
    except HardwareError as error:
        return error


async def _ask(hardware: HardwareClient, device: Device) -> tuple[str, ChipAnswers]:
    return device.name, ChipAnswers(
        await _or_error(hardware.read(device)),
        await _or_error(hardware.partitions(device)),
        await _or_error(hardware.is_shared(device)),
    )


async def _check_context(
    settings: Settings, hardware: HardwareClient, inventory: Inventory, configuration: Configuration
) -> CheckContext:
    """Ask the chips, and judge their answers by the rules that the daemon uses."""
    options, stored = settings.node, read_checkpoint(settings.node.state_dir)
    records = [each for each in (stored or {}).values() if isinstance(each, Record)]
    chips = dict(await asyncio.gather(*(_ask(hardware, device) for device in inventory.devices)))
    shares = [
        (record.claim, share) for record in records if not record.releasing for share in record.claim.shares
    ]
    spec = registry.for_node([*chips, *(share.device for _, share in shares)], settings.hardware)
    vendor = spec.conventions(registry.host(settings.hardware))
    files = vendor.host_files(configuration.config.soft_mounts, options.runtime_vnpus)
    saved = SavedState(options.devices_file)
    switches = saved_switches(saved)
    requested = SavedRequests(saved, lambda: None).spec
    failures = {name: each.message(time.time()) for name, each in saved_failures(saved).items()}
    unshared = [device for device in inventory.devices if device.name in unshared_devices(records)]
    health, offers = {}, {}
    for device in inventory.devices:
        name, answers = device.name, chips[device.name]
        health[name] = restored_tracker(name, saved, 0.0)
        reading = answers.reading if isinstance(answers.reading, Reading) else None
        health[name].update(
            reading, HealthContext(rules=configuration.config.health, now=0.0, wall=time.time())
        )
        vnpus = answers.partitions.vnpus if isinstance(answers.partitions, Partitions) else ()
        holders = [(claim, share) for claim, share in shares if share.device == name and not share.admin]
        facts = ChipFacts(
            device=described(device, configuration, switches),
            holders=holders,
            vnpus=vnpus,
            unmanaged_vnpus=unmanaged_vnpus(vnpus, [share for _, share in holders]),
            limits=(*files.limits, *vendor.mode_limits(device), *vendor.card_limits(device, unshared)),
            conditions={ConditionType.PREPARES_SUCCEED: failures.get(name, "")},
            cordon=requested.cordon_of(name),
            maintenance=requested.maintenance,
            unhealthy=health[name].reason,
        )
        offers[name] = allocatable(facts, options, configuration)
    return CheckContext(
        options=options,
        configuration=configuration,
        inventory=inventory,
        vendor=vendor,
        chips=chips,
        allocatable=offers,
        records=None if stored is None else records,
        settings=settings,
        spec=spec,
        health=health,
    )


async def _compare(context: CheckContext, client: Client | None) -> list[Check]:
    checks = list(context.spec.checks(context)) if context.inventory.devices else []
    checks += await check_holders(context, client)
    return (
        checks
        if context.options.driver == DriverMode.OBSERVE_ONLY
        else checks + await check_claims(context, client)
    )


async def _lasting_disagreements(
    context: CheckContext, look_again: Callable[[], Awaitable[CheckContext]], client: Client | None
) -> list[Check]:
    first = await _compare(context, client)
    if all(check.status in (Status.OK, Status.SKIP) for check in first):
        return first
    await asyncio.sleep(SETTLE_SECONDS)
    second = await _compare(await look_again(), client)
    lasting = [check for check in second if check in first or check.status in (Status.OK, Status.SKIP)]
    restless = {check.check for check in second} - {check.check for check in lasting}
    return lasting + [skip(name, "claims kept changing", "run it again") for name in sorted(restless)]
