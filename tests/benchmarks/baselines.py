"""The least that would do the daemon's jobs. Each is a process of its own, and prints where it listens."""

import asyncio
import gzip
import sys
from functools import partial
from pathlib import Path

from aiohttp import web
from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.openmetrics.exposition import CONTENT_TYPE_LATEST
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from dra.kube.client import RESOURCE_API
from dra.kubelet.protos import dra_pb2
from dra.kubelet.sockets import SocketServer
from dra.util.files import sync_directory, write_atomically
from npu_observe.demo import objects
from tests.benchmarks import apis


async def bare(page):
    """The same bytes from memory."""
    body, headers = page.read_bytes(), {"Content-Type": CONTENT_TYPE_LATEST, "Content-Encoding": "gzip"}

    async def metrics(_):
        return web.Response(body=body, headers=headers)

    app = web.Application()
    app.router.add_get("/metrics", metrics)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    return runner.addresses[0][1], runner


async def stock(page):
    """prometheus-client's server on the same series. They are built once, so collecting costs it nothing."""
    families = list(text_string_to_metric_families(gzip.decompress(page.read_bytes()).decode()))

    class Collector:
        def collect(self):
            return families

    registry = CollectorRegistry()
    registry.register(Collector())
    server, _ = start_http_server(0, "127.0.0.1", registry)
    return server.server_port, server


async def floor(directory, kubeconfig, cdi_file, checkpoint_file, *, reads=True):
    """One claim GET, one CDI write and one durable write, of files that the daemon wrote."""
    api, cdi, record = apis.session(kubeconfig), cdi_file.read_bytes(), checkpoint_file.read_bytes()

    async def read(ref):
        async with api.get(f"{RESOURCE_API}/namespaces/{ref.namespace}/resourceclaims/{ref.name}") as answer:
            return (await answer.json())["status"]["allocation"]["devices"]["results"][0]

    async def prepare(request, _):
        (ref,) = request.claims
        result = await read(ref) if reads else objects.result("node", "npu-0")
        write_atomically(directory / "checkpoint" / ref.uid, record, durable=True)
        write_atomically(directory / "cdi" / ref.uid, cdi)
        response = dra_pb2.PrepareResponse()
        response.claims[ref.uid].devices.add(
            request_names=[result["request"]],
            pool_name=result["pool"],
            device_name=result["device"],
            cdi_device_ids=[f"k8s.{result['driver']}/npu={ref.uid}"],
        )
        return response

    async def unprepare(request, _):
        (ref,) = request.claims
        (directory / "cdi" / ref.uid).unlink()
        (directory / "checkpoint" / ref.uid).unlink()
        sync_directory(directory / "checkpoint")
        return dra_pb2.UnprepareResponse(claims={ref.uid: dra_pb2.UnprepareResult()})

    handlers = {"NodePrepareResources": prepare, "NodeUnprepareResources": unprepare}
    listener = SocketServer(
        directory / "dra.sock", [(dra_pb2.DESCRIPTOR.services_by_name["DRAPlugin"], handlers)]
    )
    await listener.listen()
    return listener.path, listener


async def main(name, *paths):
    baselines = {"bare": bare, "stock": stock, "floor": floor, "writes": partial(floor, reads=False)}
    address, _server = await baselines[name](*map(Path, paths))
    print(address, flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
