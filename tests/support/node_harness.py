"""The core in the test's own process, with real workers and sockets: quick, and open to inspection."""

import asyncio
import time

from dra.hardware.backend import HardwareOptions
from dra.model.node import NodeState
from dra.model.options import NodeOptions
from dra.model.reports import Event, Operation, RpcCall
from dra.node.agent import NodeAgent
from npu_observe.demo.fake_kubelet import FakeKubelet
from npu_observe.demo.objects import DRIVER
from tests.support.clocks import SkippingClock
from tests.support.node_env import Site


async def eventually(probe, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, "it never came true"
        await asyncio.sleep(0.02)
    return found


class Core(Site):
    node = kubelet = None

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.clock = SkippingClock()

    async def start(self, *, ready=True, hardware=None, observers=(), **options):
        self.reports = []
        places = {"kubelet_dir": self.kubelet_dir, "cdi_dir": self.cdi_dir, "state_dir": self.state_dir}
        usual = {"kubeconfig": self.kubeconfig, "config": self.config, "interval": 0.1, "link_interval": 0}
        self.options = NodeOptions(node_name=self.name, **places | usual | options)
        hardware = hardware or {"backend": "simulated", "simulate": str(self.scenario)}
        self.node = NodeAgent(self.options, HardwareOptions(state_dir=self.state_dir, **hardware), self.clock)
        await self.node.connect()
        await self.node.start([*observers, self])
        if self.options.driver == "dra" and (self.kubelet_dir / "plugins_registry").exists():
            self.kubelet = await FakeKubelet.register(self.kubelet_dir, DRIVER)
        if ready:
            await eventually(lambda: not self.node.state().not_ready)
        return self

    async def stop(self):
        if self.kubelet:
            await self.kubelet.channel.close()
        if self.node:
            await self.node.stop()
            await self.node.close()
        self.node = self.kubelet = None

    def observe(self, report):
        self.reports.append(report)

    def notices(self, reason):
        return [each.message for each in self.reports if isinstance(each, Event) and each.reason == reason]

    def operations(self, kind):
        nested = (each.operations if isinstance(each, RpcCall) else [each] for each in self.reports)
        return [
            each for group in nested for each in group if isinstance(each, Operation) and each.kind == kind
        ]

    async def sampled(self, rounds):
        """Wait for that many more rounds of samples."""

        def count():
            return sum(isinstance(each, NodeState) for each in self.reports)

        wanted = count() + rounds
        await eventually(lambda: count() >= wanted)

    def chip(self, number):
        return next(each for each in self.node.state().devices if each.device.physical_id == number)

    def held(self):
        return {claim.ref.name: claim for claim in self.node.state().claims}

    def mode(self, number):
        """As published; None if the chip is not in the slice."""
        return (
            self.published().get(f"npu-{number}", {}).get("attributes", {}).get("vnpuMode", {}).get("string")
        )

    def taint(self, number):
        return next((taint["value"] for taint in self.published()[f"npu-{number}"].get("taints", ())), None)

    async def prepare(self, claim):
        return (await self.kubelet.prepare(claim))[0]

    async def unprepare(self, claim):
        return (await self.kubelet.unprepare(claim))[0]

    async def hold(self, name, *chips, **options):
        """Prepare a new tenant, which must succeed."""
        claim = self.tenant(name, *chips, **options)
        answer = await self.prepare(claim)
        assert not answer.error, answer.error
        return claim

    async def refusal(self, name, *chips, **options):
        answer = await self.prepare(self.tenant(name, *chips, **options))
        assert answer.error
        assert not answer.devices
        return answer.error
