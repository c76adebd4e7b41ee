"""Starts and stops the controller: its caches, its election, its reconcilers and its HTTP server."""

import asyncio
import contextlib
import logging
import socket
import uuid
from collections.abc import AsyncIterator, Callable, Iterable

from aiohttp import web

from dra.kube.client import Client
from dra.kube.events import EventRecorder
from dra.util.clock import Clock
from dra.util.tasks import Tasks
from npu_observe import __version__
from npu_observe.controller.caches import ClusterCaches
from npu_observe.controller.election import LeaderElection
from npu_observe.controller.groups.group import GroupContext
from npu_observe.controller.groups.reconciler import GroupReconciler
from npu_observe.controller.leader import LeaderClient, Reconciler, lead
from npu_observe.controller.metrics import ControllerMetrics
from npu_observe.controller.options import ControllerOptions
from npu_observe.controller.policy.node_sync import PolicyContext
from npu_observe.controller.policy.reconciler import PolicyReconciler
from npu_observe.controller.policy.requests import InstallerPods
from npu_observe.controller.spans import SpanSender
from npu_observe.web.server import ProbeState, WebServer

log = logging.getLogger(__name__)
COMPONENT = "npu-observe-controller"
Routes = Callable[[Client, ClusterCaches], Iterable[web.RouteDef]]


class Controller:
    """The parts of one controller process."""

    def __init__(
        self, options: ControllerOptions, client: Client, spans: SpanSender, clock: Clock, routes: Routes
    ) -> None:
        host = socket.gethostname()
        self.tasks = Tasks()
        namespace = options.lease_namespace or client.namespace
        self.caches = ClusterCaches(client, namespace)
        self.election = LeaderElection(
            client,
            namespace,
            options.lease_name,
            f"{host}_{uuid.uuid4()}",
            options.lease_duration,
            clock,
        )
        self._recorder = EventRecorder(client, host, COMPONENT, queue_size=4096)
        writer = LeaderClient(client, self.election)
        context = GroupContext(
            caches=self.caches,
            client=writer,
            recorder=self._recorder,
            export=spans.send,
            defaults=options.groups,
            clock=clock,
        )
        template = options.installer_template
        policy = PolicyContext(
            caches=self.caches,
            client=writer,
            recorder=self._recorder,
            export=spans.send,
            clock=clock,
            namespace=namespace,
            installers=InstallerPods(writer, namespace, template) if template else None,
        )
        self.reconcilers: list[Reconciler] = [GroupReconciler(context), PolicyReconciler(policy)]
        self.metrics = ControllerMetrics(self.caches, self.election, writer, self.reconcilers)
        self.web = WebServer(options.web, self.metrics, self.probe_state, routes(client, self.caches))

    def probe_state(self) -> ProbeState:
        """A standby is ready too, or a rolling update would wait for the old leader to go."""
        stopped = tuple(f"stopped {name}" for name in (*self.tasks.stopped, *self.web.tasks.stopped))
        return ProbeState(stopped, (*self.caches.not_current, *filter(None, [self.election.error])))

    def start(self) -> None:
        self.tasks.spawn("starting the watches", self.caches.start(self.tasks))
        self.tasks.keep_running("recording Events", self._recorder.run())
        self.tasks.keep_running("electing a leader", self.election.run(lambda: not self.caches.not_current))
        for each in self.reconcilers:
            self.tasks.keep_running(f"reconciling {each.name}", lead(each, self.election, self.caches))


@contextlib.asynccontextmanager
async def running(
    options: ControllerOptions, clock: Clock | None = None, routes: Routes = lambda *_: ()
) -> AsyncIterator[Controller]:
    """`routes` makes further HTTP routes, which answer from the caches."""
    async with contextlib.AsyncExitStack() as stack:
        spans = SpanSender(options.otlp_endpoint, COMPONENT)
        stack.push_async_callback(asyncio.to_thread, spans.close)
        client = await stack.enter_async_context(await Client.connect(options.kubeconfig))
        log.info("npu-observe controller %s", __version__)
        controller = Controller(options, client, spans, clock or Clock(), routes)
        stack.push_async_callback(controller.web.stop)
        await controller.web.start()
        stack.push_async_callback(controller.election.resign)
        stack.push_async_callback(controller.tasks.close)
        controller.start()
        yield controller
