"""A served node with a history, for tests of the API, the page and the commands."""

import asyncio
import dataclasses
import threading

import pytest

from dra.model.options import NodeOptions
from dra.model.pods import Owner
from dra.model.readings import Process
from dra.model.reports import Event
from dra.util.errors import RefusedError
from npu_observe.api.routes import routes
from npu_observe.attribution.snapshot import SnapshotCache
from npu_observe.history.observer import HistoryObserver
from npu_observe.metrics.exporter import Exporter
from npu_observe.settings import Settings, WebOptions
from npu_observe.tracing.observer import TraceObserver
from npu_observe.web.server import WebServer
from tests.support import traced
from tests.support.traced import GIB, T0


class Node:
    """The real web server and tracer on a loop of their own, with a history:

    `train` runs near its memory quota after one failed prepare, `done` was released, `broken` cannot be
    prepared, and `old` has held its share since before the daemon started.
    """

    def __init__(self, state_dir):
        self.clock = clock = traced.Clock()
        self.settings = Settings(node=NodeOptions(node_name="node-1", state_dir=state_dir))
        self.tracer = tracer = TraceObserver(self.settings, clock)
        self.history = HistoryObserver(self.settings.node, lambda: self.state, clock)
        self.claims = claims = {name: traced.claim(name) for name in ("done", "broken", "train", "old")}
        self.loop, self.server = asyncio.new_event_loop(), None
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self.thread.start()

        tracer.observe(traced.pod(claims["done"], T0))
        tracer.observe(traced.prepare(clock, claims["done"]))
        tracer.observe(traced.prepare(clock, claims["train"], RefusedError("npu-0 is full")))
        clock.advance(2)
        tracer.observe(traced.node(clock, [claims["done"]], used_bytes=3 * GIB))
        self.run(tracer.tick())
        tracer.observe(traced.unprepare(clock, claims["done"]))
        tracer.observe(traced.prepare(clock, claims["broken"], RefusedError("no hard vNPU template matches")))
        tracer.observe(traced.prepare(clock, claims["train"]))
        clock.advance(5)
        tracer.observe(traced.pod(claims["train"], T0 + 6))
        busy = traced.chip(clock, processes=(Process(7, 15 * GIB, claims["train"].pods[0].uid),))
        sick = traced.chip(clock, "npu-1", reading=None, healthy=False, health_reason="fault 0x80E01801")
        self.state = traced.node(clock, [claims["train"], claims["old"]], devices=(busy, sick))

    def run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    def serve(self, port=0, **options):
        async def start():
            web, view = WebOptions(listen=("127.0.0.1", port), **options), lambda: self.state
            self.server = WebServer(
                web,
                Exporter(self.settings, view),
                view,
                routes(view, self.tracer, self.history, SnapshotCache()),
            )
            await self.server.start()

        self.stop()
        self.run(start())
        self.url = f"{'https' if 'tls_cert' in options else 'http'}://127.0.0.1:{self.server.port}"

    def stop(self):
        if self.server:
            self.run(self.server.stop())

    def add_history(self):
        """npu-0 fails under `old` and `train`, `train` is evicted, and npu-1 is reset."""
        evicted = traced.pod(self.claims["train"], owner=Owner("batch/v1", "Job", "train", "1"))
        for event in (
            Event("DeviceUnhealthy", "npu-0 is unhealthy: fault 80E01801", device="npu-0"),
            Event("PodEvicted", "evicted pod team-a/train", device="npu-0", pods=(evicted,)),
            Event("DeviceReset", "the reset of npu-1 is done", warning=False, device="npu-1"),
        ):
            self.history.observe(event)
            self.clock.advance(1)

    def add_names(self, text):
        """Puts it wherever a user's or a vendor's words are shown."""
        claim = traced.claim(text)
        claim = dataclasses.replace(claim, ref=dataclasses.replace(claim.ref, namespace=text))
        self.tracer.observe(traced.prepare(self.clock, claim, RefusedError(text)))
        self.tracer.observe(traced.prepare(self.clock, claim))
        self.tracer.observe(traced.pod(claim, containers=(traced.container(claim, text, T0 + 7),)))
        sick = traced.chip(self.clock, healthy=False, health_reason=text)
        self.state = traced.node(self.clock, [claim], devices=(sick,), not_ready=(text,), name=text)
        self.history.observe(Event("DeviceCordoned", text, device="npu-0"))
        return claim


@pytest.fixture
def node(tmp_path):
    node = Node(tmp_path / "state")
    node.serve()
    yield node
    node.stop()
    node.loop.call_soon_threadsafe(node.loop.stop)
    node.thread.join()
    node.loop.close()
