"""What a daemon asks of the API server, counted by a proxy between the two."""

import asyncio
import contextlib
import json
import time

import aiohttp
from aiohttp import web

from tests.benchmarks import apis
from tests.benchmarks.figures import Figure, check, each
from tests.benchmarks.node import CHIPS, Node

_SETTLE_SECONDS = 3


class Meter:
    async def start(self, lab):
        self.kubeconfig = lab.directory("meter") / "kubeconfig"
        self.requests, self.watches, self.bytes = [], 0, 0
        self.counts_npunode = False  # how many claims share one write of its status depends on timing
        upstream = apis.session(lab.real_api.kubeconfig, timeout=aiohttp.ClientTimeout())
        self._upstream = await lab.enter_async_context(upstream)
        runner = web.ServerRunner(web.Server(self._forward, handler_cancellation=True), shutdown_timeout=0.1)
        await runner.setup()
        lab.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        config = {
            "clusters": [{"name": "m", "cluster": {"server": f"http://127.0.0.1:{runner.addresses[0][1]}"}}],
            "users": [{"name": "m", "user": {}}],
            "contexts": [{"name": "m", "context": {"cluster": "m", "user": "m"}}],
            "current-context": "m",
        }
        self.kubeconfig.write_text(json.dumps(config))

    async def _forward(self, request):
        is_status = "/npunodes" in request.path
        if "watch" in request.query:
            self.watches += 1
        elif self.counts_npunode or not is_status:
            self.requests.append(f"{request.method} {request.path}")
        options = {"data": await request.read(), "headers": {"Content-Type": request.content_type}}
        async with self._upstream.request(request.method, request.rel_url, **options) as answer:
            response = web.StreamResponse(status=answer.status, headers={"Content-Type": answer.content_type})
            with contextlib.suppress(ConnectionError):
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    self.bytes += len(chunk) if self.counts_npunode or not is_status else 0
                    await response.write(chunk)
        return response

    def take(self):
        """Requests other than watches, watches, and KiB of answers, since the last call."""
        taken = self.requests, self.watches, self.bytes / 1024
        self.requests, self.watches, self.bytes = [], 0, 0
        return taken


async def _metered_node(lab):
    meter = Meter()
    await meter.start(lab)
    node = await Node.start(lab, claims=lab.sizes.few, soft=(), flags=("--kubeconfig", meter.kubeconfig))
    await asyncio.sleep(_SETTLE_SECONDS)
    check(meter.watches and len(meter.requests) > lab.sizes.few, "the daemon's requests passed the proxy by")
    return node, meter


async def _quiet(measure, node, meter, work):
    began, meter.counts_npunode = time.monotonic(), True
    await work
    check(await node.probe("/readyz") and await node.shows_tenants(), "the daemon stopped working")
    requests, watches, kib = meter.take()
    note = f"in {time.monotonic() - began:.0f} s, besides {watches} watch renewals; {kib:.1f} KiB received"
    return Figure(measure, len(requests), at_most=0, note="; ".join([note, *sorted(set(requests))]))


async def api_load(lab):
    """API requests while idle, and as the rest of the cluster fills"""
    count = lab.sizes.elsewhere

    async def elsewhere(number):
        await apis.Tenant.schedule(lab.real_api, f"other-{number // CHIPS}", number, number % CHIPS, False)

    node, meter = await _metered_node(lab)
    requests_before, watches, kib_before = meter.take()
    idle = await _quiet("API requests while idle", node, meter, asyncio.sleep(lab.sizes.idle_seconds))
    measure = f"API requests as {count:,} pods and claims come to other nodes"
    crowded = await _quiet(measure, node, meter, each(elsewhere, range(count)))
    requests, _, kib = (await _metered_node(lab))[1].take()
    start, before = (
        f"to start and prepare {lab.sizes.few} claims among them, besides the NpuNode",
        "before they came",
    )
    note = f"and {watches} watches"
    return [
        idle,
        crowded,
        Figure(f"API requests {start}", len(requests), "", len(requests_before), before, note=note),
        # The slices may be listed once more, if their watch overtakes the answer to a write.
        Figure(f"API answers {start}", kib, "KiB", kib_before, before, max_ratio=1.1),
    ]
