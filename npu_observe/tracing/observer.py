"""Connects the driver core's reports to the tracing package."""

import asyncio
import contextlib
import dataclasses
import itertools
import logging
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from dra.model.claims import PodRef
from dra.model.node import NodeState
from dra.model.pods import Pod
from dra.model.reports import Operation, OperationKind, Report, RpcCall
from dra.util.clock import Clock
from dra.util.tasks import Tasks
from npu_observe.attribution.peak_memory import PeakMemory
from npu_observe.attribution.snapshot import SnapshotCache
from npu_observe.journal import Journal, Record
from npu_observe.settings import Settings
from npu_observe.state_lock import StateLock
from npu_observe.tracing import ids, sampling, stored_traces
from npu_observe.tracing.operations import call_span, link_to_root, operation_spans
from npu_observe.tracing.otlp_config import CLEARTEXT_FIX, find_otlp_config
from npu_observe.tracing.recent import AllocationTrace, RecentTraces
from npu_observe.tracing.root_journal import RootJournal
from npu_observe.tracing.root_span import ROOT, ROOT_WAIT_NS, RootSpan
from npu_observe.tracing.root_tracker import RootTracker
from npu_observe.tracing.spans import SECOND, Span

if TYPE_CHECKING:
    from npu_observe.tracing.otlp_exporter import OtlpExporter

JOURNAL_NAME = "trace-roots.jsonl"
TICK_SECONDS = 1.0
SYNC_SECONDS = 0.3  # how long shutdown waits for the journal
DRAIN_SECONDS = 1.0  # how long shutdown waits for the collector

logger = logging.getLogger(__name__)


class TraceObserver:
    """Turns reports into spans, keeps the recent traces, and exports them if an endpoint is set."""

    def __init__(
        self,
        settings: Settings,
        clock: Clock | None = None,
        snapshots: SnapshotCache | None = None,
    ) -> None:
        self._snapshots = snapshots or SnapshotCache()
        self._settings = settings
        self._clock = clock or Clock()
        self._exporter: OtlpExporter | None = None
        self._ratio = 0.0
        self._state_lock = StateLock(settings.node)
        self._journal = RootJournal(None)
        self._roots = RootTracker(self._journal, self._clock, self._root_ended)
        self._recent = RecentTraces()
        self._stored = Journal(
            settings.node.state_dir / stored_traces.FILE_NAME,
            version=stored_traces.VERSION,
            ids=self._recent.ids,
            record=self._record,
            is_ours=self._state_lock.is_ours,
            durable=False,
        )
        self._restored: set[str] = set()  # allocations that may have ended while no daemon ran
        self._peaks = PeakMemory()
        self._unsent: list[Span] = []  # ended roots, kept until the journal that closes them is synced
        self._state: NodeState | None = None
        self._state_is_new = False
        self._newer_pods: dict[str, Pod] = {}  # pods that changed after the last NodeState
        self._bus_ids: Mapping[str, str] = {}
        self.tasks = Tasks()

    async def start(self) -> None:
        try:
            self._start_export()
        except Exception as error:  # the SDK raises its own kinds for bad variables
            logger.error("traces are not exported: %s", error)
        self._state_lock.take()
        open_roots = self._restore_recent()
        if self._exporter:
            self._journal = RootJournal(
                self._settings.node.state_dir / JOURNAL_NAME, self._state_lock.is_ours
            )
            self._roots = RootTracker(self._journal, self._clock, self._root_ended)
            for root in self._journal.load():
                self._roots.restore(root)
                allocation = self._recent.add(root.trace_id, [])
                allocation.identity, allocation.attributes = root.identity, root.attributes
                allocation.failure, allocation.updated_ns = root.failure, root.last_ns
                allocation.state = "failed" if root.failure else "held"
        else:  # there is no journal of roots, so the recent traces tell which have ended
            for allocation in self._recent:
                if open_root := open_roots.get(allocation.trace_id):
                    self._roots.restore(open_root)
                elif allocation.rebuilt:
                    self._journal.note_closed(allocation.trace_id)
        self._restored = {each.trace_id for each in self._recent if each.state in ("held", "failed")}
        self.tasks.repeat("tracing", self._tick_and_log, TICK_SECONDS, delay=TICK_SECONDS)
        self.tasks.keep_running("saving the recent traces", self._stored.run(TICK_SECONDS))

    def _restore_recent(self) -> dict[str, RootSpan | None]:
        """Read the recent allocations of an earlier process, and return the roots that it left open."""
        roots: dict[str, RootSpan | None] = {}

        def restore(trace_id: str, record: Record) -> None:
            allocation = stored_traces.restored_trace(trace_id, record)
            roots[trace_id] = RootSpan.restored(trace_id, record["root"]) if record["root"] else None
            self._recent.restore(allocation)

        self._stored.read(restore)
        return roots

    def _record(self, trace_id: str) -> Record | None:
        if (allocation := self._recent.get(trace_id)) is None:
            return None
        root = self._roots.get(str(allocation.identity.get("npu.claim.uid")))
        saved = root.saved() if root and root.root_open and root.trace_id == trace_id else None
        return stored_traces.record_of(allocation) | {"root": saved}

    def _end_restored(self, state: NodeState) -> None:
        """End the allocations whose claim or pod went unreported, as while no daemon ran."""
        held = {claim.trace_id for claim in state.claims}
        for trace_id in self._restored - held:
            allocation = self._recent.get(trace_id)
            if allocation and allocation.state == "failed":
                if allocation.identity.get("k8s.pod.uid") in state.pods:
                    continue
                allocation.state = "abandoned"
            elif allocation:
                allocation.state = "released"
            self._restored.discard(trace_id)
            self._stored.changed(trace_id)

    def _start_export(self) -> None:
        config = find_otlp_config(self._settings.otlp_endpoint)
        if config:
            from npu_observe.tracing.otlp_exporter import OtlpExporter

            ratio, ignored = sampling.read_sampler(os.environ)
            self._exporter, self._ratio = OtlpExporter(config, self._settings.node.node_name), ratio
            fields = {"endpoint": config.url, "protocol": config.protocol, "ratio": ratio}
            logger.info("exporting traces", extra={"fields": fields})
            if ignored:
                logger.warning("%s", ignored)
            if config.cleartext_warning:
                logger.warning("%s; %s", config.cleartext_warning, CLEARTEXT_FIX)

    async def stop(self) -> None:
        """Open roots stay in the journal, for the next process to finish."""
        await self.tasks.close()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._send_roots(), SYNC_SECONDS)
        self._send(self._unsent)
        exporter, self._exporter = self._exporter, None
        if exporter and not await asyncio.to_thread(exporter.close, DRAIN_SECONDS):
            logger.warning("the OTLP endpoint did not take the last spans in time")
        self._journal.close()
        await self._stored.close()
        self._state_lock.release()

    def observe(self, report: Report) -> None:
        if isinstance(report, RpcCall):
            self._call(report)
        elif isinstance(report, Operation):
            self._send(self._operation(report))
        elif isinstance(report, Pod):
            self._newer_pods[report.uid] = report
            self._roots.pod_changed(report)
        elif isinstance(report, NodeState):
            self._state, self._state_is_new, self._newer_pods = report, True, {}
            chips = (chip.device for chip in report.devices)
            self._bus_ids = {chip.name: chip.pci_bus_id for chip in chips if chip.pci_bus_id}

    def recent(self, limit: int | None = None) -> list[AllocationTrace]:
        """The recent allocations, latest first."""
        return [self._as_of_now(allocation) for allocation in itertools.islice(self._recent, limit)]

    def find(self, trace_id: str) -> AllocationTrace | None:
        allocation = self._recent.get(trace_id)
        return allocation and self._as_of_now(allocation)

    def is_exported(self, trace_id: str) -> bool:
        return sampling.is_exported(trace_id, self._ratio)

    def _as_of_now(self, allocation: AllocationTrace) -> AllocationTrace:
        """The allocation with its root span as it stands now, if its containers have not all started."""
        root = self._roots.get(str(allocation.identity.get("npu.claim.uid")))
        if root is None or root.trace_id != allocation.trace_id:
            return allocation
        awaited = allocation.state == "held" and (root.root_open or root.pod is not None)
        is_retried = allocation.state == "failed" and self._pod(root.pod_uid) is not None
        time = self._roots.time_of(root)
        return dataclasses.replace(
            allocation,
            pending=root.pending_spans(time) if awaited or is_retried else [],
            state="starting" if awaited else allocation.state,
            rebuilt=root.root_spans("open", time) if root.root_open else allocation.rebuilt,
        )

    def _call(self, call: RpcCall) -> None:
        served = [self._operation(operation) for operation in call.operations]
        server = call_span(call, [spans[0] for spans in served if spans])
        for spans in served:
            self._send(spans)
        if allocation := self._recent.get(server.trace_id):
            server.identity = allocation.identity if len(served) == 1 else {}
            allocation.rebuilt = [server]
        if not server.links:
            self._send([server])
        elif self._exporter and any(self.is_exported(link.trace_id) for link in server.links):
            self._exporter.send([server])

    def _operation(self, operation: Operation) -> list[Span]:
        """Record an operation, and return the spans to export now."""
        kind, ref = operation.kind, operation.ref
        pods = self._pods_of(operation)
        spans = operation_spans(operation, pods, self._bus_ids)
        span, trace_id = spans[0], ids.allocation_trace_id(operation)
        for concerned in filter(self._recent.get, operation.allocations):
            self._recent.add(concerned, spans).updated_ns = span.end_ns
            self._stored.changed(concerned)
        if ref is None or trace_id is None:
            return spans
        if (root := self._roots.get(ref.uid)) and root.trace_id == span.trace_id:
            time = self._roots.time_of(root)
            for each in spans if time.step_ns else ():  # a retry after the wall clock was set
                each.start_ns = time.of(each.start_ns)
                each.end_ns = max(time.of(each.end_ns), each.start_ns)
        if kind in (OperationKind.UNPREPARE, OperationKind.LAPSE):
            if operation.claim is None and (unprepared := self._roots.get(ref.uid)):
                trace_id = unprepared.trace_id
                span.links = (link_to_root(trace_id),)
                span.identity.update(unprepared.identity)
            elif operation.claim is None:
                return spans  # repeated, or never ours
            self._release(ref.uid, operation, span)

        allocation = self._recent.add(trace_id, [] if kind is OperationKind.ADOPT else spans)
        allocation.update(operation, span)
        self._restored.discard(trace_id)
        self._stored.changed(trace_id)
        if kind in (OperationKind.PREPARE, OperationKind.ADOPT):
            pod = self._pod(pods[0].uid) if pods else None
            if self._roots.attempted(ref.uid, operation, span, pod):
                self._roots.advance(ref.uid)
        return [] if kind is OperationKind.ADOPT else spans

    def _release(self, claim_uid: str, operation: Operation, span: Span) -> None:
        self._roots.finish(claim_uid, "released")
        since = operation.claim.prepared_at if operation.claim else None
        if since is not None:
            span.attributes["npu.claim.held_seconds"] = round(max(span.start_ns / SECOND - since, 0.0), 3)
        if (peak := self._peaks.get(claim_uid)) is not None:
            span.attributes["npu.claim.peak_memory_bytes"] = peak
            if since is None or since * SECOND < self._roots.started_ns:
                span.attributes["npu.claim.peak_memory_partial"] = True
        if not span.failure:
            self._peaks.forget(claim_uid)

    def _pod(self, uid: str) -> Pod | None:
        return self._newer_pods.get(uid) or (self._state.pods.get(uid) if self._state else None)

    def _pods_of(self, operation: Operation) -> Sequence[PodRef]:
        ref, pods = operation.ref, operation.claim.pods if operation.claim else ()
        if ref is None or not ref.name or (pods and pods[0].uid):
            return pods
        # The claim was not fetched, or kubelet gave only a name: this node's pods may know more.
        known = {**(self._state.pods if self._state else {}), **self._newer_pods}.values()
        return [
            PodRef(pod.name, pod.uid)
            for pod in known
            if pod.namespace == ref.namespace
            and (pod.name == pods[0].name if pods else ref.name in pod.claims)
        ] or pods

    def _root_ended(self, root: RootSpan, spans: list[Span]) -> None:
        if allocation := self._recent.get(root.trace_id):
            allocation.rebuilt = spans if spans[0].name == ROOT else allocation.rebuilt + spans
            self._stored.changed(root.trace_id)
        if self._exporter and not root.exported_before:
            self._unsent += spans

    def _send(self, spans: list[Span]) -> None:
        if self._exporter:
            self._exporter.send(span for span in spans if self.is_exported(span.trace_id))

    async def _send_roots(self) -> None:
        if count := len(self._unsent):
            await asyncio.to_thread(self._journal.sync)
            self._send(self._unsent[:count])
            del self._unsent[:count]

    async def tick(self) -> None:
        """Do the work that grows with the number of claims, away from the path of a prepare."""
        if self._state and self._state_is_new:
            self._state_is_new, state = False, self._state
            self._peaks.sample(self._snapshots.of_round(state))
            self._roots.prune({claim.ref.uid for claim in state.claims})
            for claim in state.claims:
                if allocation := self._recent.get(claim.trace_id):
                    before = allocation.attributes
                    allocation.add_pods(pod.name for pod in claim.pods)
                    if allocation.attributes is not before:
                        self._stored.changed(claim.trace_id)
            if self._restored and state.sees_claims():
                self._end_restored(state)
            for root in tuple(self._roots):
                if (pod := self._pod(root.pod_uid)) and pod is not root.pod:
                    self._roots.pod_changed(pod)
        self._roots.expire()
        # Just after a start, foreign claims may not be listed yet, and would be forgotten.
        if self._journal.overgrown and self._state and self._roots.uptime_seconds * SECOND > ROOT_WAIT_NS:
            opened = (root for root in self._roots if root.root_open and not root.exported_before)
            self._journal.compact(opened, {claim.trace_id for claim in self._state.claims})
        await self._send_roots()

    async def _tick_and_log(self) -> None:
        try:
            await self.tick()
        except Exception:  # one bad trace must not restart the driver
            logger.exception("tracing failed")
