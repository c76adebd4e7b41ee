"""Keeps the checkpoint's records in memory, together with the claims of other drivers."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from dra.allocation.cdi import CdiFiles
from dra.allocation.checkpoint.files import Checkpoint
from dra.allocation.records import Record
from dra.model.claims import Api, Claim, Share
from dra.model.reports import Event, Step
from dra.util.clock import Clock
from dra.util.tasks import Locks


class ClaimStore:
    """Holds every claim on the node, and calls `on_change` after each change."""

    def __init__(self, checkpoint: Checkpoint, clock: Clock, on_change: Callable[[], None]) -> None:
        self._checkpoint = checkpoint
        self._clock = clock
        self._on_change = on_change
        self._records: dict[str, Record] = {}
        self._by_device: defaultdict[str, dict[str, Record]] = defaultdict(dict)
        self._by_name: dict[tuple[str, str], str] = {}
        self._foreign: dict[Api, Mapping[str, Claim]] = {}
        self._writing = Locks()
        self.revision = 0
        self.changed_at: defaultdict[str, float] = defaultdict(float)  # monotonic, by chip
        self.tentative: set[str] = set()  # in their first prepare: they take room, but are not shown

    @property
    def records(self) -> Mapping[str, Record]:
        return self._records

    def on(self, device: str) -> list[Record]:
        return list(self._by_device[device].values())

    def has_claim_named(self, namespace: str, name: str) -> bool:
        return (namespace, name) in self._by_name

    def foreign(self) -> Iterator[Claim]:
        for claims in self._foreign.values():
            yield from (claim for uid, claim in claims.items() if uid not in self._records)

    def holders(self, device: str) -> Iterator[tuple[Claim, Share]]:
        """Every share that takes room on the chip."""
        for record in self._by_device[device].values():
            if not record.releasing or record.vnpu_devices or record.grouped:
                for share in record.claim.shares:
                    if share.device == device and not share.admin:
                        yield record.claim, share
        for claim in self.foreign():
            yield from ((claim, s) for s in claim.shares if s.device == device and not s.admin)

    def claims(self) -> Iterator[Claim]:
        for uid, record in self._records.items():
            if not record.releasing and uid not in self.tentative:
                yield record.claim
        yield from self.foreign()

    def foreign_of(self, api: Api) -> Mapping[str, Claim]:
        return self._foreign.get(api, {})

    def set_foreign(self, api: Api, claims: Mapping[str, Claim]) -> None:
        self._foreign[api] = claims
        self.revision += 1
        self._on_change()

    def put(self, record: Record) -> None:
        """Put the record in memory, so that its room is taken before an `await` lets another claim in."""
        self._forget(record.uid)
        self._records[record.uid] = record
        self._by_name[record.claim.ref.namespace, record.claim.ref.name] = record.uid
        for share in record.claim.shares:
            self._by_device[share.device][record.uid] = record
            self.changed_at[share.device] = self._clock.monotonic()

    def confirm(self, uid: str) -> None:
        """Show a claim whose first prepare has succeeded."""
        self.tentative.discard(uid)

    async def save(self, uid: str, step: Step, change: Callable[[Record], Record] | None = None) -> Record:
        """Write the record, changed. If the write fails, memory and disk stay as they were."""
        async with self._writing.hold(uid):
            record = change(self._records[uid]) if change else self._records[uid]
            with step.step("checkpoint.write"):
                await asyncio.to_thread(self._checkpoint.write, record)
            self.put(record)
        return record

    async def remove(self, uid: str, step: Step) -> None:
        async with self._writing.hold(uid):
            with step.step("checkpoint.write"):
                await asyncio.to_thread(self._checkpoint.remove, uid)
            self.drop(uid)

    def drop(self, uid: str) -> None:
        self._forget(uid)
        self.tentative.discard(uid)

    def _forget(self, uid: str) -> None:
        self.revision += 1
        self._on_change()
        if record := self._records.pop(uid, None):
            name = record.claim.ref.namespace, record.claim.ref.name
            if self._by_name.get(name) == uid:
                del self._by_name[name]
            for share in record.claim.shares:
                self._by_device[share.device].pop(uid, None)
                self.changed_at[share.device] = self._clock.monotonic()

    def load(self, cdi: CdiFiles) -> Iterable[Event]:
        """Read the checkpoint, and mend it from the copies in CDI files. Nothing is destroyed."""
        with contextlib.suppress(OSError):  # on a read-only disk, claims must still be released
            self._checkpoint.remove_partial_writes()
            cdi.remove_partial_writes()
        copies = {record.uid: record for record in cdi.record_copies()}
        problems: dict[str, str] = {}
        for path, record in self._checkpoint.read():
            if isinstance(record, Record):
                self.put(record)
            else:
                problems[path.stem] = (
                    f"{path} is damaged ({record}); kept as {self._checkpoint.set_aside(path)}"
                )
        for uid in copies.keys() - self._records.keys():
            problems.setdefault(uid, f"the checkpoint lacks claim {copies[uid].claim.ref}")
        return [
            Event("CheckpointDamaged", f"{text}; {self._mend(copies.get(uid))}")
            for uid, text in problems.items()
        ]

    def _mend(self, copy: Record | None) -> str:
        if copy is None:
            return "its claim counts as another driver's while its pods run, and its vNPUs are left alone"
        self.put(copy)
        try:
            self._checkpoint.write(copy)
        except OSError as error:
            return f"rebuilt from its CDI file, in memory only ({error.strerror})"
        return "rebuilt from its CDI file"
