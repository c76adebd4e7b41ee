"""Checks the runtimes, the CDI spec, the containers and the recovery journal of `--driver containers`."""

import os
from collections.abc import Iterator
from pathlib import Path

from dra.allocation.node_spec import node_spec, spec_path
from dra.model.checks import Check, fail, ok, skip, warn
from dra.model.containers import RunningContainer
from dra.model.readings import Partitions, Reading, Vnpu
from dra.node.container_shares import ContainerShares, kubernetes_holder, unexplained_use
from dra.node.recovery_journal import RecoveryJournal
from dra.policy.container_recovery import why_needed
from dra.runtimes.base import ContainerRuntime, NotRestartableError
from dra.runtimes.discovery import Runtimes
from dra.util.errors import InputError, UserError
from dra.util.wording import some
from npu_observe.doctor.context import CheckContext

_ENABLE_CDI = 'put "features": {"cdi": true} in /etc/docker/daemon.json, and restart Docker 25 or later'


async def check_containers(context: CheckContext) -> list[Check]:
    runtimes = Runtimes(context.options, context.options.host_root)
    listing = await runtimes.list_containers()
    checks = [fail("runtime", each, "start it, run as root, or name its socket") for each in listing.problems]
    if not listing.problems:
        checks += (ok("runtime", f"{r.name} answers at {r.socket}") for r in runtimes.found.values())
        for runtime in runtimes.found.values():
            checks += await _cdi_support(context, runtime)
    if context.inventory.devices:
        checks += _spec(context)
        checks += await _holders(context, runtimes, listing.containers) if not listing.problems else ()
    return [*checks, *_journal(context.options.state_dir)]


def _on_host(context: CheckContext) -> str:
    directory, root = context.options.cdi_dir, context.options.host_root
    return f"/{directory.relative_to(root)}" if directory.is_relative_to(root) else str(directory)


def _plain(directory: str) -> str:
    return os.path.normpath(directory).replace("/var/run/", "/run/", 1)


async def _cdi_support(context: CheckContext, runtime: ContainerRuntime) -> list[Check]:
    try:
        directories = await runtime.cdi_directories()
    except UserError as error:
        return [skip("cdi", str(error))]
    if directories is None:
        return []
    if not directories:
        return [warn("cdi", f"{runtime.name} has CDI off, so it takes only device nodes", _ENABLE_CDI)]
    if _plain(ours := _on_host(context)) not in map(_plain, directories):
        message = f"{runtime.name} reads CDI files in {', '.join(directories)}, not in {ours}"
        return [fail("cdi", message, "change --cdi-dir")]
    return [ok("cdi", f"{runtime.name} has CDI on, for {ours}")]


def _spec(context: CheckContext) -> Iterator[Check]:
    path = spec_path(context.options.cdi_dir, context.vendor)
    wanted = node_spec(context.vendor, context.inventory.devices)
    if wanted is None:
        yield skip("cdi-spec", "the vendor's own toolkit writes the spec for these chips")
        return
    try:
        is_current = path.read_bytes() == wanted
    except OSError as error:
        yield fail("cdi-spec", f"cannot read {path}: {error.strerror}", "start the daemon, which writes it")
        return
    if not is_current:
        yield warn("cdi-spec", f"{path} does not match the chips and the driver", "start the daemon")
    elif _plain(_on_host(context)).startswith("/run/"):
        message = f"{path} is gone after a reboot, when the runtime starts containers before the daemon"
        yield warn("cdi-spec", message, "leave out --cdi-dir")
    else:
        yield ok("cdi-spec", f"{path} is up to date")


async def _holders(
    context: CheckContext, runtimes: Runtimes, containers: tuple[RunningContainer, ...]
) -> list[Check]:
    def vnpus(name: str) -> tuple[Vnpu, ...]:
        partitions = context.chips[name].partitions
        return partitions.vnpus if isinstance(partitions, Partitions) else ()

    rule = ContainerShares(context.vendor, {each.name: each for each in context.inventory.devices}, vnpus)
    readings = {n: chip.reading for n, chip in context.chips.items() if isinstance(chip.reading, Reading)}
    checks, held = [], set()
    holders = {each.ref: shares for each in containers if (shares := rule.held(each, readings, ()))}
    for container in containers:
        if not (shares := holders.get(container.ref, ())):
            continue
        chips = list(dict.fromkeys(share.device for share in shares))
        held.update(chips)
        if container.kubernetes:
            message = kubernetes_holder(container.ref, shares).message
            checks.append(warn("containers", message, "on a node of Kubernetes, use --driver dra"))
            continue
        checks.append(ok("containers", f"{container.ref} holds {some(chips)}"))
        try:
            if context.options.recover_containers:
                if reason := why_needed(container.ref, containers, holders):
                    raise NotRestartableError(reason)
                await runtimes.get(container.ref.runtime).plan_stop(container)
        except NotRestartableError as error:
            message = f"{container.ref} would keep its reset group from a recovery, because {error}"
            checks.append(warn("recovery", message, "see docs/reference/containers.md"))
        except UserError as error:
            checks.append(skip("recovery", str(error)))
    for each in unexplained_use(readings, held):
        checks.append(warn("containers", each.message, "find the process with the vendor's tool"))
    return checks or [ok("containers", "no container holds a chip")]


def _journal(state_dir: Path) -> Iterator[Check]:
    journal = RecoveryJournal(state_dir)
    if os.path.exists(journal.path) and not os.access(journal.path, os.R_OK):
        yield skip("recovery", f"this user may not read {journal.path}", "run as root")
        return
    try:
        journal.load()
    except InputError as error:
        yield fail("recovery", str(error), "restart the daemon, and start the stopped containers by hand")
    for each in journal.containers.values():
        message = f"a recovery has stopped {each.ref}, {each.outlook}"
        yield warn("recovery", message, "keep the daemon running; `npu-observe history` tells what it tried")
