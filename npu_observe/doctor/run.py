"""Runs every check. Nothing is changed: the chips are only read, and the one API write is a dry run."""

import asyncio
import contextlib
from collections.abc import Awaitable
from typing import TypeVar

from dra.hardware.vendor import Host
from dra.hardware.workers.client import HardwareClient
from dra.kube.client import CORE_API, Client, Json, object_path
from dra.model.devices import Device, Mode
from dra.model.options import DriverMode
from dra.policy.config import Config, Defaults, load_config, load_templates, read_labels, setting_for
from dra.util.errors import HardwareError, InputError, UserError
from dra.vendors import registry
from npu_observe.doctor import host_checks
from npu_observe.doctor.chip_checks import check_chips
from npu_observe.doctor.claim_checks import check_claims
from npu_observe.doctor.cluster_checks import check_cluster
from npu_observe.doctor.result import Check, ChipView, Status, Survey, fail, ok, skip, with_own_fix
from npu_observe.settings import Settings

SETTLE_SECONDS = 2.0  # a prepare under way leaves its files in disagreement for a moment
_Answer = TypeVar("_Answer")


async def examine(settings: Settings) -> list[Check]:
    async with contextlib.AsyncExitStack() as stack:
        hardware = HardwareClient(settings.hardware)
        stack.push_async_callback(hardware.close)
        checks: list[Check] = []
        client, node = await _connect(settings, stack, checks)
        survey = await _survey(settings, hardware, node, checks)
        checks += (*check_chips(survey), *host_checks.check_kubelet(survey), *host_checks.check_cdi(survey))
        if client and settings.node.driver == DriverMode.DRA:
            checks += await check_cluster(survey, client)
        if settings.node.driver != DriverMode.OBSERVE_ONLY:
            checks += await _lasting_disagreements(survey, hardware, client)
        return [*checks, *host_checks.check_otlp(survey)]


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


async def _survey(settings: Settings, hardware: HardwareClient, node: Json, checks: list[Check]) -> Survey:
    options = settings.node
    config, defaults = Config(), Defaults()
    try:
        config = load_config(options.config, options.node_name) if options.config else config
        defaults = read_labels(node.get("metadata", {}).get("labels", {}))
        if options.templates:
            load_templates(options.templates)
    except InputError as error:
        checks.append(with_own_fix("config", Status.FAIL, str(error), "correct it"))
    inventory = await hardware.discover()
    host = Host(
        settings.hardware.stand_in_root if hardware.simulated else settings.hardware.host_root,
        hardware.simulated,
    )
    survey = Survey(
        settings=settings,
        inventory=inventory,
        host=host,
        vendor=registry.for_device(next((device.name for device in inventory.devices), ""), host),
        config=config,
        runtime=node.get("status", {}).get("nodeInfo", {}).get("containerRuntimeVersion") or None,
    )
    for device in inventory.devices:
        mode = setting_for(device.physical_id, config, defaults).mode
        is_whole = options.driver != DriverMode.DRA or (mode is Mode.SOFT and options.share_count == 1)
        survey.modes[device.name] = Mode.FULL if is_whole else mode
    await _look_at_chips(survey, hardware)
    return survey


async def _or_error(call: Awaitable[_Answer]) -> _Answer | HardwareError:
    try:
        return await call
    except HardwareError as error:
        return error


async def _look_at_chips(survey: Survey, hardware: HardwareClient) -> None:
    async def look(device: Device) -> tuple[str, ChipView]:
        return device.name, ChipView(
            await _or_error(hardware.read(device)),
            await _or_error(hardware.partitions(device)),
            await _or_error(hardware.is_shared(device)),
        )

    survey.chips = dict(await asyncio.gather(*map(look, survey.inventory.devices)))


async def _lasting_disagreements(
    survey: Survey, hardware: HardwareClient, client: Client | None
) -> list[Check]:
    first = await check_claims(survey, client)
    if all(check.status in (Status.OK, Status.SKIP) for check in first):
        return first
    await asyncio.sleep(SETTLE_SECONDS)
    await _look_at_chips(survey, hardware)
    second = await check_claims(survey, client)
    lasting = [check for check in second if check in first or check.status in (Status.OK, Status.SKIP)]
    restless = {check.check for check in second} - {check.check for check in lasting}
    return lasting + [skip(name, "claims kept changing", "run it again") for name in sorted(restless)]
