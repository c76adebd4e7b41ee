"""Starts and stops the driver core, its observers and the HTTP server."""

import contextlib
import dataclasses
import logging
from collections.abc import AsyncIterator

from dra.model.node import NodeState
from dra.node.agent import NodeAgent
from dra.node.state import why_not_alive, why_not_ready
from npu_observe import __version__
from npu_observe.api.routes import routes
from npu_observe.attribution.snapshot import SnapshotCache
from npu_observe.daemon.log_observer import LogObserver
from npu_observe.history.observer import HistoryObserver
from npu_observe.metrics.exporter import Exporter
from npu_observe.settings import Settings
from npu_observe.tracing.observer import TraceObserver
from npu_observe.web.server import ProbeState, WebServer

log = logging.getLogger(__name__)
_Part = TraceObserver | HistoryObserver | Exporter | WebServer


@contextlib.asynccontextmanager
async def running(settings: Settings) -> AsyncIterator[tuple[NodeAgent, WebServer]]:
    node = NodeAgent(settings.node, settings.hardware, version=__version__)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(node.close)
        await node.connect()
        log.info(
            "npu-observe %s on %s, driver %s", __version__, settings.node.node_name, settings.node.driver
        )
        snapshots = SnapshotCache()
        tracer = TraceObserver(settings, snapshots=snapshots)
        history = HistoryObserver(settings.node, node.state)
        exporter = Exporter(
            settings, node.state, revision=node.revision, snapshots=snapshots, history=history.entries
        )

        def dead_loops() -> list[str]:
            return [f"stopped {name}" for part in parts for name in part.tasks.stopped]

        def probes() -> NodeState | ProbeState:
            """The whole state is costly, and is needed only to tell whether a node without chips is idle."""
            core = node.context
            if not core.sampler.devices:
                return state()
            return ProbeState((*why_not_alive(core), *dead_loops()), tuple(why_not_ready(core, node.driver)))

        def state() -> NodeState:
            """The core's state, which also names the dead loops of the other parts."""
            core = node.state()
            dead = dead_loops()
            return dataclasses.replace(core, not_alive=(*core.not_alive, *dead)) if dead else core

        web: WebServer = WebServer(settings.web, exporter, probes, routes(state, tracer, history, snapshots))
        parts: tuple[_Part, ...] = (tracer, history, exporter, web)
        for part in parts:
            await part.start()
            stack.push_async_callback(part.stop)
        stack.push_async_callback(node.stop)  # first to stop, so that its last reports are heard
        await node.start([history, exporter, tracer, LogObserver()])
        yield node, web
