"""Finds the claims that this node's running pods hold, but that our checkpoint lacks."""

import asyncio
import dataclasses
import logging
from collections.abc import Mapping

from dra.allocation import admission
from dra.kube.client import ApiError
from dra.model.claims import Api, Claim
from dra.model.pods import Pod
from dra.model.reports import Operation, OperationKind, Step
from dra.node.context import NodeContext
from dra.node.devices import NodeDevices
from dra.node.kube.informers import NodeInformers
from dra.node.kube.pods import ClaimName
from dra.util.backoff import Backoff
from dra.util.tasks import Signal, wait_for

log = logging.getLogger(__name__)
STARTUP_PATIENCE = 15.0  # seconds


def replace_foreign(node: NodeContext, api: Api, claims: Mapping[str, Claim]) -> None:
    before = node.store.foreign_of(api)
    if claims == before:
        return
    node.store.set_foreign(api, claims)
    for kind, these, those in ((OperationKind.LAPSE, before, claims), (OperationKind.ADOPT, claims, before)):
        for uid in these.keys() - those.keys():
            step = Step(kind)
            step.end_ns = step.start_ns
            node.report(Operation(kind, step, these[uid].ref, these[uid]))


class ForeignClaims:
    """Reads the ResourceClaim of each running pod that the checkpoint does not explain."""

    def __init__(self, node: NodeContext, devices: NodeDevices, informers: NodeInformers) -> None:
        self._node = node
        self._devices = devices
        self._informers = informers
        # Each claim is fetched once, and remembered while a pod uses it. None: ours, or not an NPU's.
        self._known: dict[ClaimName, Claim | None] = {}
        self._dirty: set[ClaimName] = set()
        self._wake = Signal()
        self._listed = asyncio.Event()
        self._patient_until = self._node.clock.monotonic() + STARTUP_PATIENCE

    @property
    def has_listed(self) -> bool:
        """Tell whether the first pods were checked. A list that keeps failing does not close the node."""
        return self._listed.is_set() or self._node.clock.monotonic() > self._patient_until

    async def wait_until_listed(self) -> None:
        if not self.has_listed:
            await wait_for(self._listed.wait, self._patient_until - self._node.clock.monotonic())

    def pod_changed(self, pod: Pod) -> None:
        self._dirty.update((pod.namespace, name) for name in pod.claims)
        self._wake()

    def own(self, name: ClaimName) -> None:
        """Mark a claim as ours. A pod's status lags, so the claim would otherwise look foreign on release."""
        was_foreign = self._known.pop(name, None)
        if self._informers.pods.using(name):
            self._known[name] = None
        if was_foreign:
            self._publish()

    async def run(self) -> None:
        await self._informers.pods.watch.answered.wait()
        for pod in self._informers.pods.by_uid.values():
            self.pod_changed(pod)
        backoff, complained = Backoff(1, 60), False
        while True:
            retry_in = None
            try:
                while self._dirty and self._devices.by_name:
                    await self._look_at(self._dirty.pop())
                retry_in, complained = 1.0 if self._dirty else None, False
                backoff.reset()
            except ApiError as error:
                if not complained:
                    log.warning("cannot tell who holds the chips: %s", error)
                retry_in, complained = backoff.pause(), True
            self._listed.set()
            self._node.changed()
            await self._wake.wait(retry_in)

    async def _look_at(self, name: ClaimName) -> None:
        pods = self._informers.pods.using(name)
        if not pods:
            if self._known.pop(name, None):
                self._publish()
            return
        started = [each.started_at for pod in pods for each in pod.containers if each.started_at]
        if name in self._known or not (started or any(pod.phase == "Running" for pod in pods)):
            return
        if self._node.store.has_claim_named(*name):
            self._known[name] = None
            return
        try:
            allocation = await self._informers.claims.find(*name)
        except ApiError:
            self._dirty.add(name)
            raise
        devices = self._devices.by_name
        results = [result for result in allocation.results if result.device in devices] if allocation else []
        shares = tuple(admission.describe(result, devices[result.device]) for result in results)
        if name not in self._known and self._informers.pods.using(name):  # still so, after the wait
            self._known[name] = None
            if allocation and shares:
                since = min(started, default=None)
                self._known[name] = dataclasses.replace(
                    allocation.claim, shares=shares, foreign=True, prepared_at=since
                )
                self._publish()

    def _publish(self) -> None:
        claims = {claim.ref.uid: claim for claim in self._known.values() if claim}
        replace_foreign(self._node, Api.DRA, claims)
