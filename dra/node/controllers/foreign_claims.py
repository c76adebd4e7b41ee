"""Claims that this node's running pods hold, but our checkpoint lacks."""

import asyncio
import dataclasses
import logging
import time
from collections.abc import Mapping

from dra.allocation import admission
from dra.allocation.store import ClaimStore
from dra.kube.client import ApiError
from dra.model.claims import Api, Claim
from dra.model.pods import Pod
from dra.model.reports import Operation, OperationKind, Step
from dra.node.kube.informers import NodeInformers, Reporter
from dra.node.kube.pods import ClaimName
from dra.node.stock import Stock
from dra.util.backoff import Backoff
from dra.util.tasks import Signal, wait_for

log = logging.getLogger(__name__)
STARTUP_PATIENCE = 15.0  # seconds


def replace_foreign(store: ClaimStore, api: Api, claims: Mapping[str, Claim], report: Reporter) -> None:
    before = store.foreign_of(api)
    if claims == before:
        return
    store.set_foreign(api, claims)
    for kind, these, those in ((OperationKind.LAPSE, before, claims), (OperationKind.ADOPT, claims, before)):
        for uid in these.keys() - those.keys():
            step = Step(kind)
            step.end_ns = step.start_ns
            report(Operation(kind, step, these[uid].ref, these[uid]))


class ForeignClaims:
    def __init__(self, cluster: NodeInformers, stock: Stock, store: ClaimStore, report: Reporter) -> None:
        self._cluster = cluster
        self._stock = stock
        self._store = store
        self._report = report
        # Each claim is fetched once, and remembered while a pod uses it. None: ours, or not an NPU's.
        self._known: dict[ClaimName, Claim | None] = {}
        self._dirty: set[ClaimName] = set()
        self._wake = Signal()
        self._looked = asyncio.Event()
        self._patient_until = time.monotonic() + STARTUP_PATIENCE

    @property
    def has_looked(self) -> bool:
        """At the pods that were running at start. A pod list that keeps failing does not close the node."""
        return self._looked.is_set() or time.monotonic() > self._patient_until

    async def first_look(self) -> None:
        if not self.has_looked:
            await wait_for(self._looked.wait, self._patient_until - time.monotonic())

    def pod_changed(self, pod: Pod) -> None:
        self._dirty.update((pod.namespace, name) for name in pod.claims)
        self._wake()

    def own(self, name: ClaimName) -> None:
        """Kubelet spoke to us about it. A pod's status lags, so it must not turn foreign on release."""
        was_foreign = self._known.pop(name, None)
        if self._cluster.pods.using(name):
            self._known[name] = None
        if was_foreign:
            self._publish()

    async def run(self) -> None:
        await self._cluster.pods.watch.answered.wait()
        for pod in self._cluster.pods.by_uid.values():
            self.pod_changed(pod)
        backoff, complained = Backoff(1, 60), False
        while True:
            retry_in = None
            try:
                while self._dirty and self._stock.devices:
                    await self._look_at(self._dirty.pop())
                retry_in, complained = 1.0 if self._dirty else None, False
                backoff.reset()
            except ApiError as error:
                if not complained:
                    log.warning("cannot tell who holds the chips: %s", error)
                retry_in, complained = backoff.pause(), True
            self._looked.set()
            await self._wake.wait(retry_in)

    async def _look_at(self, name: ClaimName) -> None:
        pods = self._cluster.pods.using(name)
        if not pods:
            if self._known.pop(name, None):
                self._publish()
            return
        started = [each.started_at for pod in pods for each in pod.containers if each.started_at]
        if name in self._known or not (started or any(pod.phase == "Running" for pod in pods)):
            return
        if self._store.has_claim_named(*name):
            self._known[name] = None
            return
        try:
            allocation = await self._cluster.claims.find(*name)
        except ApiError:
            self._dirty.add(name)
            raise
        devices = self._stock.devices
        results = [result for result in allocation.results if result.device in devices] if allocation else []
        shares = tuple(admission.describe(result, devices[result.device]) for result in results)
        if name not in self._known and self._cluster.pods.using(name):  # still so, after the wait
            self._known[name] = None
            if allocation and shares:
                since = min(started, default=None)
                self._known[name] = dataclasses.replace(
                    allocation.claim, shares=shares, foreign=True, prepared_at=since
                )
                self._publish()

    def _publish(self) -> None:
        claims = {claim.ref.uid: claim for claim in self._known.values() if claim}
        replace_foreign(self._store, Api.DRA, claims, self._report)
