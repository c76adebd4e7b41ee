"""The real daemon on 16 chips of the DCMI stand-in, with kubelet's calls and its tenants' processes."""

import asyncio
import contextlib
import itertools
import json
import re
import struct
import time

from dra.kubelet import sockets
from dra.kubelet.protos import health_pb2
from npu_observe.demo import objects
from npu_observe.demo.fake_kubelet import FakeKubelet
from tests.benchmarks.apis import Tenant
from tests.benchmarks.figures import check, each, eventually, timed
from tests.benchmarks.scraper import Scraper
from tests.support import dcmi, hosts

CHIPS = 16
SETTLE_SECONDS = 0.005  # for the work that follows an answer
KUBELET_SECONDS = 0.05  # from a pod's binding to its prepare; the real kubelet takes longer
_HOST_FILES = (
    "opt/xpu/lib/libvruntime.so",
    "opt/xpu/bin/systemd-detect-virt",
    "usr/local/bin/npu-smi",
    "usr/local/dcmi/libdcmi.h",
    *(f"{dcmi.LIBRARY_DIR}/common/libpart{number}.so" for number in range(20)),  # each is mounted
)


class Driver:
    """Whatever answers kubelet."""

    def __init__(self, name, api, kubelet=None):
        self.name, self.api, self.kubelet = name, api, kubelet
        self.prepared = 0
        self._numbers = itertools.count()

    async def schedule(self, chip, *, soft, **options):
        return await Tenant.schedule(self.api, self.name, next(self._numbers), chip, soft, **options)

    async def prepare(self, tenant):
        (answer,) = await self.kubelet.prepare(tenant.claim)
        given = [device.device_name for device in answer.devices if device.cdi_device_ids]
        check(not answer.error and given == [f"npu-{tenant.chip}"], f"a prepare failed: {answer}")
        self.prepared += 1

    async def unprepare(self, tenant):
        (error,) = await self.kubelet.unprepare(tenant.claim)
        check(not error, f"an unprepare failed: {error}")

    async def time_prepare(self, *chips, soft, named=False):
        """Of a new claim for each chip, all at once. They are then released."""
        tenants = await each(lambda chip: self.schedule(chip, soft=soft, bind=False, named=named), chips)
        await each(lambda tenant: tenant.bind(), tenants)
        await asyncio.sleep(KUBELET_SECONDS)
        await each(lambda tenant: self.api.read("resourceclaims", tenant.claim), tenants)  # as kubelet does
        elapsed = await timed(each(self.prepare, tenants) if chips[1:] else self.prepare(tenants[0]))
        await each(self.unprepare, tenants)
        await each(lambda tenant: tenant.end(), tenants)
        return elapsed


class Node(Driver):
    @classmethod
    async def start(cls, lab, *, claims=0, soft=range(CHIPS), endpoint=None, api=None, flags=()):
        """`claims` are spread over the chips. Those in `soft` are shared, the others whole."""
        root = lab.directory("node")
        node = cls(root.name, api or await lab.api())
        node.root, node.soft, node.tenants = root, soft, []
        node.host = dcmi.Host(root / "host", "910C", CHIPS)
        for path in _HOST_FILES:
            hosts.write(node.host.root, path)
        hosts.write(node.host.root, "proc/1/cgroup", "0::/init.scope\n")
        chips = [{"physicalId": chip, "vnpuMode": "soft", "schedulingPolicy": "elastic"} for chip in soft]
        config = hosts.write(root, "config", json.dumps({"nodes": {node.name: chips}}))
        await node.api.create("nodes", {"metadata": {"name": node.name}})
        process, listening = await lab.spawn(
            *("npu_observe", "serve", "--node-name", node.name, "--listen", "127.0.0.1:0"),
            *("--kubeconfig", node.api.kubeconfig, "--config", config, "--share-count", 63),
            *("--state-dir", root / "state", "--cdi-dir", root / "cdi", "--kubelet-dir", root / "k"),
            *("--interval", lab.sizes.interval, "--link-interval", 12 * lab.sizes.interval),
            *(("--otlp-endpoint", endpoint) if endpoint else ()),
            *node.host.arguments,
            *flags,
            ready=re.compile(r"listening on \S+:(\d+)\s").search,
        )
        node.pid, node.scraper = process.pid, Scraper(int(listening[1]))
        node.prober = Scraper(int(listening[1]))
        lab.callback(node.scraper.close)
        await node._register(lab)
        await node._fill(claims)
        return node

    async def _register(self, lab):
        async def listens():
            return sockets.is_live(self.root / "k/plugins_registry" / f"{objects.DRIVER}-reg.sock")

        await eventually(listens, "the daemon's socket")
        self.kubelet = await FakeKubelet.register(self.root / "k", objects.DRIVER)
        lab.push_async_callback(self.kubelet.channel.close)
        await eventually(lambda: self.probe("/readyz"), "the daemon to be ready")
        lab.callback(asyncio.create_task(self._watch_health()).cancel)

    async def _watch_health(self):
        service = health_pb2.DESCRIPTOR.services_by_name["DRAResourceHealth"]
        watch = sockets.caller(self.kubelet.channel, service, "NodeWatchResources")
        async for _ in watch(health_pb2.WatchRequest()):
            pass

    async def probe(self, path):
        """On a new connection, as kubelet does."""
        with contextlib.closing(self.prober):
            return await self.prober.get(path) == 200

    async def _fill(self, claims):
        async def admit(number):
            chip = number % CHIPS
            tenant = await self.schedule(chip, soft=chip in self.soft)
            await self.prepare(tenant)
            await tenant.run()
            return tenant

        self.tenants = await each(admit, range(claims), at_once=4)
        for pid, tenant in enumerate(self.tenants, 1000):
            pod = tenant.pod["metadata"]["uid"].replace("-", "_")
            scope = f"cri-containerd-{objects.container_id(tenant.pod, 'main')}.scope"
            cgroup = f"0::/kubepods.slice/kubepods-pod{pod}.slice/{scope}\n"
            hosts.write(self.host.root, f"proc/{pid}/cgroup", cgroup)
        self.work()
        await eventually(self.shows_tenants, f"the memory of {claims} containers in the metrics")

    async def shows_tenants(self):
        return len(await self.scraper.series("npu_container_memory_used_bytes{")) == len(self.tenants)

    def work(self):
        """Move the readings, and write vCANN-RT's statistics as busy tenants do. They last a second."""
        now = time.monotonic_ns()
        step = now // 10**8 % 97
        for chip in range(CHIPS):
            pids = range(1000 + chip, 1000 + len(self.tenants), CHIPS)
            self.host.set_processes(chip, [(pid, (200 + step + pid % 50) << 20) for pid in pids])
            self.host.set(
                chip, ai_core=1 + step, power=900 + step, memory_used=30_000 + step, packets=now >> 20
            )
        statistics = bytearray(183208)
        struct.pack_into("<Q", statistics, 183200, 0x495A4546)
        statistics[: 24 * 12 * 63] = struct.pack("<3Q", now, 100 + step, 0) * 12 * 63
        statistics[29600 : 29600 + 24 * 64 * 63] = struct.pack("<3Q", 50_000, 10, now) * 64 * 63
        for path in self.root.glob("state/shm/*/*_stats"):
            with path.open("r+b") as file:
                file.write(statistics)

    def checkpoint(self):
        return list(self.root.glob("state/checkpoint/*.json"))

    async def time_render(self):
        """The first scrape after a change, which cannot be served from memory."""
        before = self.scraper.body
        await self.prepare(self.tenants[0])

        async def render():
            """A busy daemon may answer a scrape before it has counted the prepare."""
            await asyncio.sleep(SETTLE_SECONDS)
            elapsed = await self.scraper.scrape()
            return self.scraper.body != before and elapsed

        return await eventually(render, "a prepare to change the page")
