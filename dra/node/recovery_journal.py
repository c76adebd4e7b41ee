"""Stores the recovery that is under way, and every container that a recovery has stopped."""

import asyncio
import dataclasses
import json
import logging
import os
import time
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, TypeVar

from dra.model.containers import ContainerRef, RuntimeName, StoppedContainer, StopPhase
from dra.model.reports import Step
from dra.util.errors import InputError, UserError
from dra.util.files import write_atomically

log = logging.getLogger(__name__)
FILE_NAME = "container-recovery.json"
VERSION = 1
_Value = TypeVar("_Value")
_Json = dict[str, Any]


class RecoveryPhase(StrEnum):
    """What a recovery does next."""

    STOP = "stop"
    RESET = "reset"
    WAIT = "wait"  # saved before the reset is called, so a restart does not simply repeat it
    START = "start"


@dataclass(slots=True, kw_only=True)
class Recovery:
    """One recovery of one reset group. It becomes one trace, however often the daemon restarts."""

    device: str  # the failed chip that it is for
    group: tuple[str, ...]
    awaits: tuple[str, ...] = ()  # the chips that must work afterwards
    phase: RecoveryPhase = RecoveryPhase.STOP
    resets: int = 0
    allocations: tuple[str, ...] = ()  # the trace ids of its containers
    work: Step = field(default_factory=lambda: Step("recovery"))


class RecoveryJournal:
    """A change is made in memory, and lasts once `save` has returned."""

    def __init__(self, state_dir: Path) -> None:
        self.path = state_dir / FILE_NAME
        self.recovery: Recovery | None = None
        self.containers: dict[ContainerRef, StoppedContainer] = {}
        self.is_saved = True
        self._writing = asyncio.Lock()

    def load(self) -> None:
        """Raises InputError if there is a file that cannot be used."""
        try:
            stored = json.loads(self.path.read_bytes())
            if stored["version"] != VERSION:
                raise ValueError(f"it has version {stored['version']!r}, and this program reads {VERSION}")
            containers = [_container(each) for each in stored["containers"]]
            self.recovery = _recovery(stored["recovery"]) if stored["recovery"] else None
        except FileNotFoundError:
            return
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"{self.path} cannot be read ({error})") from error
        self.containers = {each.ref: each for each in containers}

    def set_aside(self) -> Path:
        kept = self.path.with_name(f"{self.path.name}.{time.time_ns()}.unreadable")
        try:
            os.rename(self.path, kept)
        except OSError:
            return self.path
        return kept

    def encode(self) -> bytes:
        containers = list(map(_container_record, self.containers.values()))
        recovery = self.recovery and _recovery_record(self.recovery)
        return json.dumps({"version": VERSION, "recovery": recovery, "containers": containers}).encode()

    async def save(self) -> None:
        async with self._writing:
            self.is_saved = False
            try:
                await asyncio.to_thread(write_atomically, self.path, self.encode(), durable=True, mode=0o600)
            except OSError as error:
                raise UserError(f"cannot write {self.path}: {error.strerror}") from error
            self.is_saved = True

    async def try_to_save(self) -> None:
        """A full disk must not keep a stopped container from its start."""
        was_saved = self.is_saved
        try:
            await self.save()
        except UserError as error:
            if was_saved:
                log.warning("%s; trying again", error)


def _typed(value: Any, kind: type[_Value]) -> _Value:
    if not isinstance(value, kind):
        raise TypeError(f"{value!r} is not a {kind.__name__}")
    return value


def _texts(values: Any) -> tuple[str, ...]:
    return tuple(_typed(each, str) for each in _typed(values, list))


def _container_record(container: StoppedContainer) -> _Json:
    record = dataclasses.asdict(container)
    del record["ref"]["mount_namespace"]  # the kernel gives its number to another
    del record["is_followed"]
    if not container.start_error:
        del record["start_error"]
    return record


def _container(record: _Json) -> StoppedContainer:
    runtime, namespace, name, container_id = (
        _typed(record["ref"][key], str) for key in ("runtime", "namespace", "name", "id")
    )
    return StoppedContainer(
        ref=ContainerRef(RuntimeName(runtime), namespace, name, container_id),
        run=_typed(record["run"], str),
        grace_seconds=float(record["grace_seconds"]),
        details={key: _typed(value, str) for key, value in record["details"].items()},
        phase=StopPhase(record["phase"]),
        signalled_at=float(record["signalled_at"]),
        stops=_typed(record["stops"], int),
        devices=_texts(record["devices"]),
        awaits=_texts(record["awaits"]),
        trace_id=_typed(record["trace_id"], str),
        start_error=_typed(record.get("start_error", ""), str),
    )


def _recovery_record(recovery: Recovery) -> _Json:
    names = ("device", "group", "awaits", "phase", "resets", "allocations")
    return {name: getattr(recovery, name) for name in names} | {"work": _step_record(recovery.work)}


def _recovery(record: _Json) -> Recovery:
    work = _step(record["work"])
    for step in work.steps:
        if not step.end_ns:
            step.end_ns, step.error = time.time_ns(), UserError("the daemon ended during this step")
    work.attributes["npu.recovery.restarts"] = int(work.attributes.get("npu.recovery.restarts", 0)) + 1
    return Recovery(
        device=_typed(record["device"], str),
        group=_texts(record["group"]),
        awaits=_texts(record["awaits"]),
        phase=RecoveryPhase(record["phase"]),
        resets=_typed(record["resets"], int),
        allocations=_texts(record["allocations"]),
        work=work,
    )


def _step_record(step: Step) -> _Json:
    return {
        "name": step.name,
        "start_ns": step.start_ns,
        "end_ns": step.end_ns,
        "attributes": step.attributes,
        "error": None if step.error is None else str(step.error) or type(step.error).__name__,
        "steps": list(map(_step_record, step.steps)),
    }


def _step(record: _Json) -> Step:
    attributes = record["attributes"].items()
    return Step(
        _typed(record["name"], str),
        attributes={name: each if isinstance(each, int) else _typed(each, str) for name, each in attributes},
        start_ns=_typed(record["start_ns"], int),
        end_ns=_typed(record["end_ns"], int),
        error=None if record["error"] is None else UserError(_typed(record["error"], str)),
        steps=list(map(_step, record["steps"])),
    )
