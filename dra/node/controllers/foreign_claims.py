"""Finds the claims that this node's running pods hold, but that our checkpoint lacks."""

import asyncio
import dataclasses
from collections.abc import Iterator, Mapping

from dra.allocation import admission
from dra.kube.client import ApiError
from dra.model.claims import Api, Claim
from dra.model.holders import UnknownCause, UnknownHolder
from dra.model.options import DriverMode
from dra.model.pods import Pod
from dra.model.reports import Operation, OperationKind, Step
from dra.node.context import NodeContext
from dra.node.devices import NodeDevices
from dra.node.kube.informers import NodeInformers
from dra.node.kube.pods import ClaimName
from dra.policy import holders as rules
from dra.util.backoff import Backoff
from dra.util.errors import UserError
from dra.util.tasks import Signal, wait_for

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
        self._not_understood: dict[ClaimName, UnknownHolder] = {}
        self._errors: dict[ClaimName, str] = {}  # of the claims that could not be read
        self._has_seen_pods = False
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

    def pod_list_problem(self) -> UnknownHolder | None:
        watch = self._informers.pods.watch
        self._has_seen_pods |= watch.current
        if watch.error:
            return UnknownHolder(UnknownCause.POD_LIST, watch.error)
        if not self._has_seen_pods:
            return UnknownHolder(UnknownCause.STARTING, "the node's pods have not been listed yet")
        return None

    def unknown_holders(self) -> Iterator[UnknownHolder]:
        """Yield the reasons why the DRA claims in the store may not be the true ones."""
        store = self._node.store
        if problem := self.pod_list_problem():
            if self._node.options.driver == DriverMode.OBSERVE_ONLY or not self._has_seen_pods:
                yield problem
            # New claims come through us, so only the end of a foreign claim can be missed.
            elif chips := {share.device for claim in store.foreign() for share in claim.shares}:
                yield dataclasses.replace(problem, devices=tuple(sorted(chips)))
        yield from self._not_understood.values()
        pods = self._informers.pods
        for name in sorted(pods.claims() - self._known.keys()):
            if not any(map(rules.has_started, pods.using(name))):
                continue
            if name in self._errors:
                yield UnknownHolder(UnknownCause.CLAIM, self._errors[name])
            elif not store.has_claim_named(*name):
                yield UnknownHolder(UnknownCause.STARTING, f"claim {'/'.join(name)} has not been read yet")

    def _forget(self, name: ClaimName) -> Claim | None:
        self._not_understood.pop(name, None)
        return self._known.pop(name, None)

    def pod_changed(self, pod: Pod) -> None:
        self._dirty.update((pod.namespace, name) for name in pod.claims)
        self._wake()

    def own(self, name: ClaimName) -> None:
        """Mark a claim as ours. A pod's status lags, so the claim would otherwise look foreign on release."""
        was_foreign = self._forget(name)
        if self._informers.pods.using(name):
            self._known[name] = None
        if was_foreign:
            self._publish()

    async def run(self) -> None:
        await self._informers.pods.watch.answered.wait()
        for pod in self._informers.pods.by_uid.values():
            self.pod_changed(pod)
        backoff, chips = Backoff(1, 60), set(self._devices.by_name)
        while True:
            if chips != self._devices.by_name.keys():  # a chip that is found late may explain a claim
                chips = set(self._devices.by_name)
                for name in list(self._not_understood):
                    self._forget(name)
                    self._dirty.add(name)
            await self._look_at_dirty()
            self._listed.set()
            self._node.changed()
            if self._errors:
                await self._wake.wait(backoff.pause())
            else:
                backoff.reset()
                await self._wake.wait(1.0 if self._dirty or self._not_understood else None)

    async def _look_at_dirty(self) -> None:
        """A claim that cannot be read is tried again later, and does not hold up the others."""
        self._dirty.update(self._errors)
        while self._dirty and self._devices.by_name:
            name = self._dirty.pop()
            try:
                await self._look_at(name)
            except UserError as error:
                self._errors[name] = str(error)
                if isinstance(error, ApiError) and error.status in (None, 429):
                    return  # the server is away or busy
            else:
                self._errors.pop(name, None)

    async def _look_at(self, name: ClaimName) -> None:
        pods = self._informers.pods.using(name)
        if not pods:
            if self._forget(name):
                self._publish()
            return
        started = [each.started_at for pod in pods for each in pod.containers if each.started_at]
        if name in self._known or not any(map(rules.has_started, pods)):
            return
        if self._node.store.has_claim_named(*name):
            self._known[name] = None
            return
        allocation = await self._informers.claims.find(*name)
        devices = self._devices.by_name
        results = [result for result in allocation.results if result.device in devices] if allocation else []
        shares = tuple(admission.describe(result, devices[result.device]) for result in results)
        if name not in self._known and self._informers.pods.using(name):  # still so, after the wait
            self._known[name] = None
            if unknown := rules.unknown_results("/".join(name), allocation, devices):
                self._not_understood[name] = unknown
            if allocation and shares:
                since = min(started, default=None)
                self._known[name] = dataclasses.replace(
                    allocation.claim, shares=shares, foreign=True, prepared_at=since
                )
                self._publish()

    def _publish(self) -> None:
        claims = {claim.ref.uid: claim for claim in self._known.values() if claim}
        replace_foreign(self._node, Api.DRA, claims)
