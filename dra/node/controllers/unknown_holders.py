"""Decides whether the node's claims show every holder of its chips, and logs why they do not."""

import dataclasses
import logging
from collections.abc import Callable, Iterator

from dra.model.claims import Api, Claim, PodRef
from dra.model.holders import UnknownCause, UnknownHolder
from dra.model.options import DriverMode
from dra.model.pods import Pod
from dra.node.context import NodeContext
from dra.node.controllers.foreign_claims import ForeignClaims
from dra.node.controllers.pod_resources import PodResourcesController
from dra.policy.holders import unexplained_use

log = logging.getLogger(__name__)


class UnknownHolders:
    """Gathers what each source of claims has failed to tell."""

    def __init__(
        self,
        node: NodeContext,
        foreign: ForeignClaims | None,
        pod_resources: PodResourcesController,
        pods_of: Callable[[Claim], list[Pod]],
    ) -> None:
        self._node = node
        self._foreign = foreign
        self._pod_resources = pod_resources
        self._pods_of = pods_of
        self._previous: set[UnknownHolder] = set()
        self._logged: set[UnknownHolder] = set()

    def find(self) -> tuple[UnknownHolder, ...]:
        found = (
            *(self._foreign.unknown_holders() if self._foreign else ()),
            *self._pod_resources.unknown_holders(),
        )
        if self._node.options.driver == DriverMode.OBSERVE_ONLY and all(each.devices for each in found):
            found += tuple(self._beside_another_driver())
        return found

    def _beside_another_driver(self) -> Iterator[UnknownHolder]:
        node = self._node
        # A node whose chips a device plugin hands out has no DRA claims on them, so kubelet's word suffices.
        if self._foreign is None and not node.store.foreign_of(Api.DEVICE_PLUGIN):
            yield UnknownHolder(UnknownCause.NO_API_SERVER, "there is no API server to ask for claims")
            return
        claims = [
            dataclasses.replace(claim, pods=tuple(PodRef(pod.name, pod.uid) for pod in pods))
            if (pods := self._pods_of(claim))
            else claim
            for claim in node.store.claims()
        ]
        yield from unexplained_use(
            {name: node.sampler.reading(name) for name in node.sampler.devices}, claims
        )

    async def log_changes(self) -> None:
        """Log each reason once. One that is gone by the next call was only a pod starting or ending."""
        found = self.find()
        for each in found:
            if each in self._previous and each not in self._logged:
                level = logging.INFO if each.cause is UnknownCause.NO_API_SERVER else logging.WARNING
                log.log(level, "free and allocated figures are left out: %s", each.message)
        if self._logged and not found:
            log.info("every holder of the chips is known again")
        lasting = self._previous.intersection(found)
        self._logged = lasting or (self._logged if found else set())
        self._previous = set(found)
