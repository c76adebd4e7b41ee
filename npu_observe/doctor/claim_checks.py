"""Compares the API's claims, the checkpoint, the CDI files and the hardware."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from dra.allocation.cdi import CdiFiles
from dra.allocation.checkpoint.files import read_records
from dra.allocation.records import Record
from dra.kube.client import CORE_API, RESOURCE_API, ApiError, Client, Json, object_path
from dra.kube.objects.meta import full_name
from dra.kube.objects.pod import parse_pod
from dra.kube.objects.resourceclaim import allocation_results
from dra.model.checks import Check, fail, ok, skip, warn
from dra.model.claims import Api
from dra.model.options import DriverMode
from dra.util.wording import counted, some
from npu_observe.doctor.context import CheckContext


def read_checkpoint(state_dir: Path) -> dict[Path, Record | str] | None:
    """Return None if this user may not read it."""
    directories = [path for path in (state_dir, state_dir / "checkpoint") if os.path.exists(path)]
    if not all(os.access(path, os.R_OK | os.X_OK) for path in directories):
        return None
    stored = read_records(state_dir)
    return None if any(os.path.exists(path) and not os.access(path, os.R_OK) for path in stored) else stored


async def check_claims(context: CheckContext, client: Client | None) -> list[Check]:
    options, records = context.options, context.records
    directory = options.state_dir / "checkpoint"
    if records is None:
        return [skip("checkpoint", f"cannot read {directory}", "run as root")]
    checks = [*_checkpoint(read_records(options.state_dir), directory), *_cdi_files(context, records)]
    if client and options.driver == DriverMode.DRA:
        try:
            checks += await _against_api(context, records, client)
        except ApiError as error:
            checks.append(skip("claims", str(error)))
    return checks


def _checkpoint(stored: Mapping[Path, Record | str], directory: Path) -> list[Check]:
    problems = []
    for path, record in stored.items():
        if isinstance(record, str):
            fix = "restart the daemon, which sets it aside and rebuilds it from the CDI file"
            problems.append(fail("checkpoint", f"{path} is damaged: {record}", fix))
        elif record.releasing:
            fix = "end the process that still holds its chip; the daemon keeps trying"
            problems.append(warn("checkpoint", f"{record.claim.ref} has ended, but is not released", fix))
    if aside := sorted(path.name for path in directory.glob("*.damaged-*")):
        problems.append(
            warn(
                "checkpoint",
                f"damaged files were set aside: {some(aside, 3)}",
                f"delete them from {directory}",
            )
        )
    return problems or [ok("checkpoint", counted(len(stored), "claim"))]


def _cdi_files(context: CheckContext, records: Sequence[Record]) -> list[Check]:
    files = CdiFiles(context.settings.node.cdi_dir, context.vendor.driver_name)
    whole = {copy.uid for copy in files.record_copies()}
    problems = [
        fail(
            "cdi-files",
            f"{files.path(record.uid)} of {record.claim.ref} is missing or damaged",
            context.repair_advice(record),
        )
        for record in records
        if record.uid not in whole and not record.releasing
    ]
    pattern = files.path("*")
    unknown = set(pattern.parent.glob(pattern.name)) - {files.path(record.uid) for record in records}
    fix = "restart the daemon, which rebuilds the checkpoint from CDI files"
    problems += (warn("cdi-files", f"{path} is not in the checkpoint", fix) for path in sorted(unknown))
    return problems or [ok("cdi-files", "they agree with the checkpoint")]


async def _against_api(context: CheckContext, records: Sequence[Record], client: Client) -> list[Check]:
    node, driver = context.settings.node.node_name, context.vendor.driver_name

    def chips_of(claim: Json) -> list[str]:
        return sorted(
            r["device"] for r in allocation_results(claim) if (r["driver"], r["pool"]) == (driver, node)
        )

    pods = [
        parse_pod(pod)
        for pod in await client.items(f"{CORE_API}/pods", fieldSelector=f"spec.nodeName={node}")
    ]
    running = {
        (pod.namespace, name) for pod in pods if any(c.running for c in pod.containers) for name in pod.claims
    }
    ours = {
        (r.claim.ref.namespace, r.claim.ref.name): r
        for r in records
        if r.claim.api is Api.DRA and not r.releasing
    }
    problems = []
    for namespace, name in sorted(running | ours.keys()):
        claim = await client.find(object_path(RESOURCE_API, "resourceclaims", name, namespace))
        record = ours.get((namespace, name))
        if record is None:
            if claim and chips_of(claim):
                message = (
                    f"{full_name(claim)} is in use on {some(chips_of(claim))}, but is not in the checkpoint"
                )
                problems.append(
                    warn("claims", message, "let its pods end; another driver may have prepared it")
                )
        elif not claim or claim["metadata"]["uid"] != record.uid or not chips_of(claim):
            message = f"{record.claim.ref} is in the checkpoint, but no longer allocated here"
            problems.append(
                warn("claims", message, "keep the daemon running; it releases such claims by itself")
            )
        elif chips_of(claim) != (held := sorted(share.device for share in record.claim.shares)):
            message = (
                f"{record.claim.ref} was allocated {some(chips_of(claim))}, but prepared on {some(held)}"
            )
            problems.append(fail("claims", message, "delete its pods"))
    return problems or [ok("claims", "the API server's agree with the checkpoint")]
