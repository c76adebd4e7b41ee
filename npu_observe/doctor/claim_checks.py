"""Compares the API's claims, the checkpoint, the CDI files and the hardware."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from dra.allocation.cdi import CdiFiles
from dra.allocation.checkpoint.files import read_records
from dra.allocation.records import Record
from dra.kube.client import CORE_API, RESOURCE_API, ApiError, Client, Json, object_path
from dra.kube.objects.meta import full_name
from dra.kube.objects.pod import parse_pod
from dra.kube.objects.resourceclaim import allocation_results
from dra.model.claims import Api
from dra.model.devices import Mode
from dra.model.options import DriverMode
from dra.util.errors import HardwareError, UnsupportedError
from npu_observe.doctor.result import Check, Survey, fail, ok, skip, warn
from npu_observe.explain.result import counted, some

_REPREPARE = "delete the claim's pods, so that it is released and prepared anew"
_REBUILD = "restart the daemon, which restores the CDI file, vNPUs and share flag of a running claim"
_REMAKE = "wait for the running daemon to make it again, or see its log for why it cannot"


def _repair(survey: Survey, record: Record) -> str:
    """A starting daemon rebuilds a claim whose CDI file is gone."""
    options = survey.settings.node
    is_gone = not os.path.exists(CdiFiles(options.cdi_dir, survey.vendor.driver_name).path(record.uid))
    return _REBUILD if is_gone and record.claim.api is Api.DRA else _REPREPARE


async def check_claims(survey: Survey, client: Client | None) -> list[Check]:
    options = survey.settings.node
    directory = options.state_dir / "checkpoint"
    if os.path.exists(options.state_dir) and not all(
        os.access(path, os.R_OK | os.X_OK) for path in (options.state_dir, directory) if os.path.exists(path)
    ):
        return [skip("checkpoint", f"cannot read {directory}", "run as root")]
    stored = read_records(options.state_dir)
    if unreadable := [path for path in stored if os.path.exists(path) and not os.access(path, os.R_OK)]:
        return [skip("checkpoint", f"cannot read {unreadable[0]}", "run as root")]
    records = [record for record in stored.values() if isinstance(record, Record)]
    checks = [*_checkpoint(stored, directory), *_cdi_files(survey, records)]
    if any(device.vendor == "huawei" for device in survey.inventory.devices):
        checks += (*_vnpus(survey, records), *_share_flags(survey, records))
    if client and options.driver == DriverMode.DRA:
        try:
            checks += await _against_api(survey, records, client)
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


def _cdi_files(survey: Survey, records: Sequence[Record]) -> list[Check]:
    files = CdiFiles(survey.settings.node.cdi_dir, survey.vendor.driver_name)
    whole = {copy.uid for copy in files.record_copies()}
    problems = [
        fail(
            "cdi-files",
            f"{files.path(record.uid)} of {record.claim.ref} is missing or damaged",
            _repair(survey, record),
        )
        for record in records
        if record.uid not in whole and not record.releasing
    ]
    pattern = files.path("*")
    strays = set(pattern.parent.glob(pattern.name)) - {files.path(record.uid) for record in records}
    fix = "restart the daemon, which rebuilds the checkpoint from CDI files"
    problems += (warn("cdi-files", f"{path} is not in the checkpoint", fix) for path in sorted(strays))
    return problems or [ok("cdi-files", "they agree with the checkpoint")]


def _unanswered(check: str, name: str, error: HardwareError) -> Iterator[Check]:
    if not isinstance(error, UnsupportedError):
        yield skip(check, f"{name} did not answer: {error}")


def _vnpus(survey: Survey, records: Sequence[Record]) -> list[Check]:
    problems: list[Check] = []
    for name, chip in survey.chips.items():
        shares = [
            (r, s)
            for r in records
            for s in r.claim.shares
            if s.device == name and s.mode is Mode.HARD and not s.admin
        ]
        if isinstance(chip.partitions, HardwareError):
            problems += _unanswered("vnpus", name, chip.partitions)
            continue
        present = {vnpu.id: vnpu.template for vnpu in chip.partitions.vnpus}
        for record, share in shares:
            if (
                share.vnpu_id is not None
                and present.pop(share.vnpu_id, None) is None
                and not record.releasing
            ):
                message = f"vNPU {share.vnpu_id} of {record.claim.ref} is not on {name}"
                problems.append(fail("vnpus", message, _REMAKE if record.vnpu_devices else _REPREPARE))
        unnumbered = sum(share.vnpu_id is None for _, share in shares)  # the runtime's, or half made
        if len(present) > unnumbered and survey.settings.node.driver == DriverMode.DRA:
            listed = ", ".join(f"{vnpu_id} ({template})" for vnpu_id, template in present.items())
            fix = "if nothing uses them, remove them with `npu-smi set -t destroy-vnpu`"
            problems.append(warn("vnpus", f"{name} has vNPUs that no claim explains: {listed}", fix))
    answered = any(not isinstance(chip.partitions, HardwareError) for chip in survey.chips.values())
    return problems or [
        ok("vnpus", "they agree with the checkpoint")
        if answered
        else skip("vnpus", "the chips do not list them")
    ]


def _share_flags(survey: Survey, records: Sequence[Record]) -> list[Check]:
    users = {name: record for record in records if not record.releasing for name in record.shared_devices}
    cards = {device.card_id for device in survey.inventory.devices if device.name in users}
    problems: list[Check] = []
    for device in survey.inventory.devices:
        name, is_on = device.name, survey.chips[device.name].shared
        if isinstance(is_on, HardwareError):
            problems += _unanswered("share-flag", name, is_on)
        elif name in users and not is_on:
            message = f"it is off on {name}, which {users[name].claim.ref} shares with other containers"
            problems.append(fail("share-flag", message, _repair(survey, users[name])))
        elif is_on and survey.modes[name] is Mode.FULL and device.card_id not in cards:
            chip = f"-i {device.card_id} -c {device.chip_id}"
            fix = f"run `npu-smi set -t device-share {chip} -d 0` while it is idle"
            problems.append(warn("share-flag", f"it is on for {name}, which is given out whole", fix))
    answered = any(isinstance(chip.shared, bool) for chip in survey.chips.values())
    return problems or [
        ok("share-flag", "it is on wherever a claim needs it")
        if answered
        else skip("share-flag", "the chips do not tell it")
    ]


async def _against_api(survey: Survey, records: Sequence[Record], client: Client) -> list[Check]:
    node, driver = survey.settings.node.node_name, survey.vendor.driver_name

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
