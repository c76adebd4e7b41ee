"""Records the Events about the chips' life, with the pods that were there, in a bounded journal."""

import dataclasses
import json
import secrets
from collections import Counter
from collections.abc import Callable, Iterator

from dra.model.containers import ContainerRef
from dra.model.node import NodeState
from dra.model.options import NodeOptions
from dra.model.pods import Pod
from dra.model.reports import Event, Report
from dra.util.clock import Clock
from dra.util.tasks import Tasks
from npu_observe.history.entries import KINDS, VERSION, HistoryEntry, RecordedPod
from npu_observe.journal import Journal, Record
from npu_observe.state_lock import StateLock

FILE_NAME = "history.jsonl"
MAX_BYTES = 1024 * 1024  # of all entries together, as JSON
MAX_MESSAGE = 1024
HOLDERS_WAIT_SECONDS = 60.0  # pods that are learnt any later may not have been there


class HistoryObserver:
    """Keeps the entries in memory. A background loop writes them."""

    def __init__(
        self, options: NodeOptions, state: Callable[[], NodeState], clock: Clock | None = None
    ) -> None:
        self.tasks = Tasks()
        self._state = state
        self._clock = clock or Clock()
        self._entries: dict[str, HistoryEntry] = {}  # oldest first
        self._bytes: Counter[str | None] = Counter()  # by device
        self._without_pods: dict[str, float] = {}  # when each was recorded, on the monotonic clock
        self._lock = StateLock(options)
        self._journal = Journal(
            options.state_dir / FILE_NAME,
            version=VERSION,
            ids=self._entries.keys,
            record=self._record,
            is_ours=self._lock.is_ours,
            durable=True,
        )

    @property
    def saved(self) -> bool:
        """False while a restart would lose entries."""
        return not self._journal.failing

    async def start(self) -> None:
        self._lock.take()
        self._journal.read(lambda key, record: self._put(key, HistoryEntry.restored(record)))
        self.tasks.keep_running("saving the history", self._journal.run())

    async def stop(self) -> None:
        await self.tasks.close()
        await self._journal.close()
        self._lock.release()

    def entries(self) -> Iterator[HistoryEntry]:
        """Latest first, in the order in which they happened, whatever the wall clock did."""
        return reversed(self._entries.values())

    def observe(self, report: Report) -> None:
        if isinstance(report, Event) and report.reason in KINDS:
            if report.device or report.reason != "DeviceNotOffered":
                self._add(report)
        elif isinstance(report, NodeState) and self._without_pods:
            self._fill_in_pods(report)

    def _add(self, event: Event) -> None:
        kind, key = KINDS[event.reason], secrets.token_hex(8)
        named = (*map(_recorded, event.pods), *map(_recorded_container, event.containers))
        entry = HistoryEntry(
            time=round(self._clock.time(), 3),
            device=event.device,
            kind=kind,
            reason=event.reason,
            message=event.message[:MAX_MESSAGE],
            warning=event.warning,
            pods=named
            if kind == "eviction" or event.containers
            else _pods_on(self._state(), event.device, named),
        )
        if entry.pods is None:
            self._without_pods[key] = self._clock.monotonic()
        self._change(key, entry)

    def _fill_in_pods(self, state: NodeState) -> None:
        """A fault that the first sample finds is reported before the claims have been read."""
        for key, since in tuple(self._without_pods.items()):
            entry = self._entries.get(key)
            if entry and self._clock.monotonic() - since <= HOLDERS_WAIT_SECONDS:
                if (pods := _pods_on(state, entry.device)) is None:
                    continue
                self._change(key, dataclasses.replace(entry, pods=pods))
            del self._without_pods[key]

    def _change(self, key: str, entry: HistoryEntry) -> None:
        self._put(key, entry)
        self._journal.changed(key)

    def _put(self, key: str, entry: HistoryEntry) -> None:
        """The chip with the most history gives up its oldest, so a flapping chip erases only its own."""
        if replaced := self._entries.get(key):
            self._bytes[replaced.device] -= _size(replaced)
        self._entries[key] = entry
        self._bytes[entry.device] += _size(entry)
        while self._bytes.total() > MAX_BYTES:
            [(device, _)] = self._bytes.most_common(1)
            oldest = next(each for each, kept in self._entries.items() if kept.device == device)
            self._bytes[device] -= _size(self._entries.pop(oldest))

    def _record(self, key: str) -> Record | None:
        entry = self._entries.get(key)
        return entry.record() if entry else None


def _size(entry: HistoryEntry) -> int:
    return len(json.dumps(entry.record()))


def _recorded(pod: Pod) -> RecordedPod:
    owner = f"{pod.owner.kind}/{pod.owner.name}" if pod.owner else ""
    return RecordedPod(pod.namespace, pod.name, pod.uid, owner)


def _recorded_container(ref: ContainerRef) -> RecordedPod:
    """A plain container takes the place of a pod."""
    return RecordedPod(ref.namespace, ref.name, ref.id)


def _pods_on(
    state: NodeState, device: str | None, named: tuple[RecordedPod, ...] = ()
) -> tuple[RecordedPod, ...] | None:
    """The named pods and those that hold the chip. None if there are none in sight, but there may be some."""
    found = {(pod.namespace, pod.name): pod for pod in named}
    for claim in state.claims:
        if any(device in (None, share.device) for share in claim.shares):
            if plain := claim.container:
                found.setdefault((plain.namespace, plain.name), _recorded_container(plain))
            for ref in claim.pods:
                pod = state.pods.get(ref.uid)
                held = _recorded(pod) if pod else RecordedPod(claim.ref.namespace, ref.name, ref.uid)
                found.setdefault((held.namespace, held.name), held)
    return tuple(sorted(found.values())) if found or state.sees_claims(device) else None
