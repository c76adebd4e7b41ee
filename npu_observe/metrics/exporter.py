"""Turns the core's reports into the bytes that a scrape serves.

The page is rendered after the last round of samples before a scrape is due, in the forms lately asked for.
Any other report only discards it, so a burst of prepares costs at most one render, at the next scrape.
"""

import asyncio
import gzip
import itertools
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from prometheus_client import ProcessCollector

from dra.model.node import NodeState
from dra.model.reports import Event, Operation, OperationKind, Report, RpcCall
from npu_observe.attribution.claims import ClaimUsage, Work, by_device, holdings, sees_claims
from npu_observe.attribution.snapshot import use_in
from npu_observe.metrics.chargeback.collector import Chargeback
from npu_observe.metrics.collectors import capacity, claims, devices, links, status, vnpus
from npu_observe.metrics.collectors.busy_energy import Integrals
from npu_observe.metrics.collectors.operations import Operations
from npu_observe.metrics.compat.chips import NpuExporterNames
from npu_observe.metrics.exposition import CachedLines, MetricWriter
from npu_observe.settings import Settings
from npu_observe.tracing.sampling import export_ratio

_BEGINNINGS = (OperationKind.PREPARE, OperationKind.ALLOCATE, OperationKind.BIND, OperationKind.ADOPT)
_ENDINGS = (OperationKind.UNPREPARE, OperationKind.LAPSE)
_WANTED_SECONDS = 150  # how long after a scrape its form is kept ready
_PAGE_INTERVALS = 1.5  # a page outlives its round by this little, should the rounds stop


class Form(NamedTuple):
    openmetrics: bool = False
    gzipped: bool = False


class Exporter:
    def __init__(
        self,
        settings: Settings,
        state: Callable[[], NodeState],
        clock: Callable[[], float] = time.time,
        revision: Callable[[], int] = int,
    ) -> None:
        self._settings = settings
        self._state = state
        self._clock = clock
        self._revision = revision
        self._rendered_revision = 0
        self._operations = Operations(settings.node, export_ratio(settings.otlp_endpoint))
        self._integrals = Integrals()
        self._chargeback = Chargeback(settings.node, clock())
        self._process = ProcessCollector(registry=None)
        self._process_sheet = status.process_sheet(settings.node.node_name, self._process)
        self._links = CachedLines(links.add_links)
        self._compat = NpuExporterNames() if settings.compat else None
        self._work: Work = {}
        self._saving: asyncio.Task[None] | None = None
        self._pages: dict[Form, bytes] = {}
        self._rendered_at = 0.0
        self._asked_at: dict[Form, float] = {}
        self._scrapes: deque[float] = deque(maxlen=5)

    async def start(self) -> None:
        """Call before the first report."""
        self._chargeback.load()

    async def stop(self) -> None:
        if self._saving is not None:  # a daemon that never ran, as a second one, must write nothing
            await self._saving
            await self._chargeback.save(self._clock())
        self._chargeback.custody.release()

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

    def scrape(self, form: Form) -> bytes:
        now = self._asked_at[form] = self._clock()
        self._scrapes.append(now)
        current = 0 <= now - self._rendered_at < _PAGE_INTERVALS * self._settings.node.interval
        if not current or self._revision() != self._rendered_revision or form not in self._pages:
            state = self._state()
            self._render(state, holdings(state, self._work), now)
        self._chargeback.scraped(now)
        return self._pages[form]

    def _record(self, operation: Operation) -> None:
        self._operations.record(operation)
        claim, ledger = operation.claim, self._chargeback.ledger
        if claim is None or operation.work.error is not None:
            return
        if any(share.device not in ledger.devices for share in claim.shares):
            ledger.learn_devices(self._state())
        if operation.kind in _BEGINNINGS:
            ledger.begin(claim, self._clock())
        elif operation.kind in _ENDINGS:
            ledger.end(claim, self._clock())

    def _sampled(self, state: NodeState) -> None:
        now = self._clock()
        _, self._work, everything = use_in(state)
        self._integrals.advance(state)
        self._chargeback.advance(state, everything)
        self._process_sheet = status.process_sheet(state.name, self._process)
        if self._saving is None or self._saving.done():
            self._saving = asyncio.create_task(self._chargeback.save(now), name="save chargeback")
        if self._is_scrape_due(now):
            self._render(state, everything, now)

    def _is_scrape_due(self, now: float) -> bool:
        """Before the next round, by the shortest recent gap. A wrong guess costs that scrape a render."""
        gap = min((later - earlier for earlier, later in itertools.pairwise(self._scrapes)), default=0)
        return bool(self._scrapes) and self._scrapes[-1] + gap < now + 1.1 * self._settings.node.interval

    def _render(self, state: NodeState, everything: Sequence[ClaimUsage], now: float) -> None:
        wanted = [form for form, at in self._asked_at.items() if now - at < _WANTED_SECONDS]
        if not wanted:
            return
        sheet = self._sheet(state, everything)
        plain = {
            openmetrics: sheet.encode(openmetrics) + self._operations.encode(openmetrics)
            for openmetrics in {form.openmetrics for form in wanted}
        }
        self._pages = {
            form: gzip.compress(plain[form.openmetrics], 1, mtime=0)
            if form.gzipped
            else plain[form.openmetrics]
            for form in wanted
        }
        self._rendered_at, self._rendered_revision = now, self._revision()

    def _sheet(self, state: NodeState, everything: Sequence[ClaimUsage]) -> MetricWriter:
        sheet = MetricWriter(state.name)
        held = by_device(everything)
        claims_known = sees_claims(state, has_api=self._settings.node.use_api)
        for chip in state.devices:
            name = chip.device.name
            subject, own = sheet.about(device=name), held.get(name, ())
            devices.add_device(subject, chip, state.backend)
            if claims_known:
                capacity.add_allocation(subject, chip, own, state.driver)
            if claims_known and chip.reading is not None:
                claims.add_unexplained(subject, chip.reading, own)
            if chip.reading is not None and chip.reading.partitions is not None:
                vnpus.add_vnpus(subject, chip.reading.partitions, own, state.driver)
            if chip.links is not None:
                sheet.include(self._links.lines(state.name, name, {"device": name}, chip.links))
        devices.add_cards(sheet, state.devices)
        self._integrals.add_to(sheet, state.devices)
        if claims_known:
            capacity.add_free_devices(sheet, state, held)
        capacity.add_resources(sheet, state)
        claims.add_claims(sheet, everything)
        self._chargeback.add_to(sheet)
        status.add_status(sheet, state)
        sheet.include(self._process_sheet)
        if self._compat is not None:
            self._compat.add_to(sheet, state, held)
        return sheet
