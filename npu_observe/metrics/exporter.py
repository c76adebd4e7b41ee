"""Turns the core's reports into the bytes that a scrape serves.

The page is rendered after the last round of samples before a scrape is due, in the forms lately asked for.
Any other report only discards it, so a burst of prepares costs at most one render, at the next scrape.
"""

import asyncio
import gzip
import itertools
from collections import deque
from collections.abc import Callable, Iterable

from dra.model.node import NodeState
from dra.model.pods import Pod
from dra.model.reports import Event, Operation, OperationKind, Report, RpcCall
from dra.util.clock import Clock
from dra.util.tasks import Tasks
from npu_observe.attribution.snapshot import SnapshotCache, UsageSnapshot
from npu_observe.history.entries import HistoryEntry
from npu_observe.metrics.chargeback.collector import ChargebackCollector
from npu_observe.metrics.collectors import Collector, capacity, claims, devices, vnpus
from npu_observe.metrics.collectors.busy_energy import BusyEnergyCollector
from npu_observe.metrics.collectors.history import HistoryCollector
from npu_observe.metrics.collectors.links import LinkCollector
from npu_observe.metrics.collectors.operations import OperationMetrics
from npu_observe.metrics.collectors.status import StatusCollector
from npu_observe.metrics.exposition import Form as Form
from npu_observe.metrics.exposition import MetricWriter
from npu_observe.settings import Settings
from npu_observe.tracing.sampling import export_ratio

_BEGINNINGS = (OperationKind.PREPARE, OperationKind.ALLOCATE, OperationKind.BIND, OperationKind.ADOPT)
_ENDINGS = (OperationKind.UNPREPARE, OperationKind.LAPSE)
_WANTED_SECONDS = 150  # how long after a scrape its form is kept ready
_PAGE_INTERVALS = 1.5  # a page outlives its round by this little, should the rounds stop


class Exporter:
    """Observes the node's reports, and answers each scrape from memory."""

    def __init__(
        self,
        settings: Settings,
        state: Callable[[], NodeState],
        clock: Clock | None = None,
        revision: Callable[[], int] = int,
        snapshots: SnapshotCache | None = None,
        history: Callable[[], Iterable[HistoryEntry]] = tuple,
    ) -> None:
        self.tasks = Tasks()
        self._snapshots = snapshots or SnapshotCache()
        self._settings = settings
        self._state = state
        self._clock = clock = clock or Clock()
        self._revision = revision
        self._rendered_revision = 0
        self._operations = OperationMetrics(settings.node, export_ratio(settings.otlp_endpoint))
        self._busy_energy = BusyEnergyCollector(clock)
        self._chargeback = ChargebackCollector(settings.node, clock)
        self._status = StatusCollector(settings.node.node_name)
        self._collectors: list[Collector] = [devices, capacity, claims, vnpus, LinkCollector()]
        self._collectors += [self._busy_energy, self._chargeback, self._status, HistoryCollector(history)]
        if settings.compat:
            from npu_observe.metrics.compat.chips import NpuExporterCollector  # most nodes are spared it

            self._collectors.append(NpuExporterCollector())
        self._saving: asyncio.Task[None] | None = None
        self._pages: dict[Form, bytes] = {}
        self._rendered_at = 0.0
        self._asked_at: dict[Form, float] = {}
        self._scrapes: deque[float] = deque(maxlen=3)  # enough for the two gaps of a pair of scrapers

    async def start(self) -> None:
        """Call before the first report."""
        self._chargeback.load()

    async def stop(self) -> None:
        if self._saving is not None:  # a daemon that never ran, as a second one, must write nothing
            await self._saving
            await self._chargeback.save()
        self._chargeback.lock.release()

    async def saved(self) -> None:
        """Wait for the chargeback write that the last round began."""
        if self._saving is not None:
            await self._saving

    def observe(self, report: Report) -> None:
        if isinstance(report, RpcCall) and not report.operations:
            return
        self._pages = {}
        if isinstance(report, NodeState):
            self._sampled(report)
        elif isinstance(report, RpcCall):
            for operation in report.operations:
                self._record(operation)
        elif isinstance(report, Operation):
            self._record(report)
        elif isinstance(report, Event):
            self._operations.count(report)
        elif isinstance(report, Pod):
            self._chargeback.ledger.pod_changed(report)

    def scrape(self, form: Form) -> bytes:
        now = self._asked_at[form] = self._clock.monotonic()
        self._scrapes.append(now)
        current = now - self._rendered_at < _PAGE_INTERVALS * self._settings.node.interval
        if not current or self._revision() != self._rendered_revision or form not in self._pages:
            self._render(self._snapshots.between_rounds(self._state()), now)
        self._chargeback.scraped()
        return self._pages[form]

    def _record(self, operation: Operation) -> None:
        self._operations.record(operation)
        claim, ledger = operation.claim, self._chargeback.ledger
        if claim is None or operation.work.error is not None:
            return
        if any(share.device not in ledger.devices for share in claim.shares):
            ledger.learn_devices(self._state())
        if operation.kind in _BEGINNINGS:
            ledger.begin(claim)
        elif operation.kind in _ENDINGS:
            ledger.end(claim)

    def _sampled(self, state: NodeState) -> None:
        now = self._clock.monotonic()
        snapshot = self._snapshots.of_round(state)
        self._busy_energy.advance(state)
        self._chargeback.advance(snapshot)
        self._status.advance()
        if self._saving is None or self._saving.done():
            self._saving = self.tasks.spawn("saving chargeback", self._chargeback.save())
        if self._is_scrape_due(now):
            self._render(snapshot, now)

    def _is_scrape_due(self, now: float) -> bool:
        """Guess whether a scrape comes before the next round. A wrong guess costs that scrape a render."""
        gap = min((later - earlier for earlier, later in itertools.pairwise(self._scrapes)), default=0)
        return bool(self._scrapes) and self._scrapes[-1] + gap < now + 1.1 * self._settings.node.interval

    def _render(self, snapshot: UsageSnapshot, now: float) -> None:
        wanted = [form for form, at in self._asked_at.items() if now - at < _WANTED_SECONDS]
        if not wanted:
            return
        writer = self._collect(snapshot)
        plain = {
            openmetrics: writer.encode(openmetrics) + self._operations.encode(openmetrics)
            for openmetrics in {form.openmetrics for form in wanted}
        }
        self._pages = {
            form: gzip.compress(plain[form.openmetrics], 1, mtime=0)
            if form.gzipped
            else plain[form.openmetrics]
            for form in wanted
        }
        self._rendered_at, self._rendered_revision = now, self._revision()

    def _collect(self, snapshot: UsageSnapshot) -> MetricWriter:
        writer = MetricWriter(snapshot.state.name)
        for collector in self._collectors:
            collector.collect(snapshot, writer)
        return writer
