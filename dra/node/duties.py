"""What runs once the chips' vendor is known: the driver, and the loops that look after its claims."""

import os
from collections.abc import Iterable, Mapping

from dra.allocation.allocator import Allocator
from dra.allocation.cdi import CdiFiles
from dra.allocation.checkpoint.files import Checkpoint
from dra.allocation.store import ClaimStore
from dra.hardware.workers.client import HardwareClient
from dra.model.claims import Api, Claim
from dra.model.options import DriverMode, NodeOptions
from dra.model.pods import Pod
from dra.node import locks
from dra.node.controllers.claim_gc import Leftovers
from dra.node.controllers.foreign_claims import ForeignClaims
from dra.node.controllers.pod_resources import PodResourcesController
from dra.node.controllers.reset import EvictionController, ResetController, ResetHistory
from dra.node.drivers.device_plugin import DevicePluginDriver
from dra.node.drivers.dra import DraDriver
from dra.node.kube import slice_publisher
from dra.node.kube.informers import NodeInformers, Reporter
from dra.node.problem import Problem
from dra.node.sampler import Sampler
from dra.node.stock import Stock
from dra.policy.health import HealthTracker
from dra.util.errors import InputError, UserError
from dra.util.tasks import Tasks
from dra.vendors.ascend.vcannrt import SoftFiles


def pods_of(claim: Claim, cluster: NodeInformers | None) -> list[Pod]:
    """Its unfinished pods on this node."""
    if cluster is None:
        return []
    if claim.api is Api.DRA:
        return cluster.pods.using((claim.ref.namespace, claim.ref.name))
    named = (cluster.pods.named(claim.ref.namespace, pod.name) for pod in claim.pods)
    return [pod for pod in named if pod and not pod.finished and claim.pods[0].uid in ("", pod.uid)]


def tenants(
    device: str, store: ClaimStore, cluster: NodeInformers | None, waiting: Iterable[Claim] = ()
) -> list[tuple[Claim, Pod]]:
    claims = [*(claim for claim, _ in store.holders(device)), *waiting]
    return list({pod.uid: (claim, pod) for claim in claims for pod in pods_of(claim, cluster)}.values())


class Duties:
    def __init__(
        self,
        *,
        options: NodeOptions,
        hardware: HardwareClient,
        sampler: Sampler,
        stock: Stock,
        store: ClaimStore,
        soft: SoftFiles,
        verdicts: Mapping[str, HealthTracker],
        cluster: NodeInformers | None,
        tasks: Tasks,
        report: Reporter,
    ) -> None:
        """Raises UserError, having changed nothing, if another driver has the node."""
        self._options = options
        self._stock = stock
        self._lock: int | None = None
        self._problem = Problem()
        self.driver: DraDriver | DevicePluginDriver | None = None
        allocator = None
        if options.driver != DriverMode.OBSERVE_ONLY:
            cdi = self._take_over(stock.vendor.driver_name, store, report)
            allocator = Allocator(
                stock=stock,
                hardware=hardware,
                store=store,
                cdi=cdi,
                soft=soft,
                runtime_vnpus=options.vnpu_creator == "runtime" and options.driver == DriverMode.DRA,
                notify=report,
            )
        self.foreign = ForeignClaims(cluster, stock, store, report) if cluster else None
        if self.foreign:
            tasks.keep_running("following foreign claims", self.foreign.run())
        bindings = PodResourcesController(options, stock, sampler, store, allocator, cluster, report)
        tasks.keep_running("following device holders", bindings.run())
        if allocator is None:
            return
        if options.driver == DriverMode.DRA and cluster and self.foreign:
            self.driver = DraDriver(options, stock, allocator, cluster, self.foreign, tasks, report)
        else:
            self.driver = DevicePluginDriver(options, stock, allocator, store, bindings, tasks, report)
            if cluster:
                tasks.spawn(
                    "withdrawing slices",
                    slice_publisher.withdraw(cluster.client, stock.vendor.driver_name, options.node_name),
                )
        withheld, waiting_for = self.driver.withholds, self.driver.waiting_for
        tasks.repeat("looking for rivals", self._look_for_rival, max(options.interval, 1.0))
        tasks.repeat(
            "releasing leftovers",
            Leftovers(allocator, store, sampler, cluster, report).sweep,
            options.interval,
        )
        if options.evict_from_failed and cluster:
            evictions = EvictionController(
                cluster,
                verdicts,
                sampler,
                lambda name: tenants(name, store, cluster, waiting_for(name)),
                withheld,
                report,
            )
            tasks.repeat("evicting", evictions.sweep, min(options.interval, 1.0))
        if options.reset_failed:
            resets = ResetController(
                hardware=hardware,
                stock=stock,
                store=store,
                sampler=sampler,
                verdicts=verdicts,
                attempts=ResetHistory(options.state_dir),
                interval=options.interval,
                withheld=withheld,
                tasks=tasks,
                report=report,
            )
            tasks.repeat("resetting", resets.sweep, options.interval)

    def _take_over(self, driver_name: str, store: ClaimStore, report: Reporter) -> CdiFiles:
        options = self._options
        if rival := locks.rival(options.kubelet_dir, driver_name, ours=None):
            raise UserError(f"{rival}; stop it, or watch beside it with --driver none")
        stored = Checkpoint(options.state_dir).readable() if options.driver != DriverMode.DRA else []
        left = [str(each.claim.ref) for each in stored if each.claim.api is Api.DRA and not each.releasing]
        if left:  # only the DRA driver can let their pods finish
            raise UserError(
                f"DRA claims remain ({', '.join(left[:5])}); run --driver dra until their pods have ended"
            )
        directory = f"plugins/{driver_name}" if options.driver == DriverMode.DRA else "device-plugins"
        self._lock = locks.lock(options.kubelet_dir / directory, "--kubelet-dir")
        cdi = CdiFiles(options.cdi_dir, driver_name)
        try:
            options.cdi_dir.mkdir(parents=True, exist_ok=True)
            notices = store.load(cdi)
        except OSError as error:
            self.unlock()
            raise InputError(
                f"cannot use {error.filename}: {error.strerror}; check --cdi-dir and --state-dir"
            ) from error
        for notice in notices:
            report(notice)
        return cdi

    async def _look_for_rival(self) -> None:
        """After a reboot the vendor's plugin can start later than we do."""
        stock, options = self._stock, self._options
        stock.rival = locks.rival(options.kubelet_dir, stock.vendor.driver_name, ours=Api(options.driver))

    async def keep_sockets(self) -> None:
        with self._problem.attempt():
            if self.driver:
                await self.driver.keep()

    def problems(self) -> list[str]:
        own = list(filter(None, (self._problem.text, self._stock.rival)))
        return own or (self.driver.problems() if self.driver else [])

    async def stop(self) -> None:
        if self.driver:
            await self.driver.stop()

    def unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
