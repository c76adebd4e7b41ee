"""Follows which containers of Docker and containerd hold chips, and keeps a claim for each."""

import asyncio
import logging
import uuid
from collections.abc import Sequence

from dra.model.claims import Api, Claim, ClaimRef, Share
from dra.model.containers import ContainerRef, RunningContainer
from dra.model.holders import UnknownCause, UnknownHolder
from dra.model.readings import Reading
from dra.node.container_shares import ContainerShares, kubernetes_holder, unexplained_use
from dra.node.context import NodeContext
from dra.node.controllers.foreign_claims import replace_foreign
from dra.node.devices import NodeDevices
from dra.runtimes.discovery import Runtimes

log = logging.getLogger(__name__)
_NOT_LISTED = UnknownHolder(UnknownCause.STARTING, "the containers have not been listed yet")


class ContainerHolders:
    """A claim stands for one run of one container with one set of chips."""

    def __init__(self, node: NodeContext, devices: NodeDevices, runtimes: Runtimes) -> None:
        self._node = node
        self._devices = devices
        self._runtimes = runtimes
        self._looking = asyncio.Lock()
        self._claims: dict[tuple[ContainerRef, str], Claim] = {}  # by container and run
        self._unknown: tuple[UnknownHolder, ...] = (_NOT_LISTED,)
        self._problems: tuple[str, ...] = ()  # of the runtimes that did not answer
        self.current: list[tuple[RunningContainer, Claim]] = []
        self.running: tuple[RunningContainer, ...] = ()  # with those that hold no chip

    def _readings(self) -> dict[str, Reading | None]:
        return {name: self._node.sampler.reading(name) for name in self._devices.by_name}

    def not_ready(self) -> tuple[str, ...]:
        return (_NOT_LISTED.message,) if _NOT_LISTED in self._unknown else self._problems

    def unknown_holders(self) -> tuple[UnknownHolder, ...]:
        if not all(each.devices for each in self._unknown):
            return self._unknown
        held = [share.device for _, claim in self.current for share in claim.shares]
        held += [name for each in self._unknown for name in each.devices]
        return (*self._unknown, *unexplained_use(self._readings(), held))

    async def look(self) -> None:
        async with self._looking:
            listing = await self._runtimes.list_containers()
            self._note_problems(listing.problems)
            self.running = listing.containers
            rule = ContainerShares(self._devices.vendor, self._devices.by_name, self._devices.vnpus)
            unknown = [UnknownHolder(UnknownCause.CONTAINER_RUNTIME, each) for each in listing.problems]
            readings, claims, self.current = self._readings(), {}, []
            for container in listing.containers:
                before = self._claims.get((container.ref, container.run))
                shares = rule.held(container, readings, before.shares if before else ())
                if shares and container.kubernetes:
                    unknown.append(kubernetes_holder(container.ref, shares))
                elif shares:
                    is_from_start = before is None and shares == rule.named(container)
                    claim = self._claim(container, shares, before, is_from_start=is_from_start)
                    claims[container.ref, container.run] = claim
                    self.current.append((container, claim))
            self._claims, self._unknown = claims, tuple(unknown)
            replace_foreign(self._node, Api.CONTAINER, {claim.ref.uid: claim for claim in claims.values()})

    def _note_problems(self, problems: Sequence[str]) -> None:
        for problem in problems:
            if problem not in self._problems:
                log.warning("%s", problem)
        if self._problems and not problems:
            log.info("the container runtimes answer")
        self._problems = tuple(problems)

    def _claim(
        self,
        container: RunningContainer,
        shares: tuple[Share, ...],
        before: Claim | None,
        *,
        is_from_start: bool,
    ) -> Claim:
        ref = container.ref
        if before and before.shares == shares and before.ref.name == ref.name:
            return before
        chips = ",".join(f"{share.device}:{share.vnpu_id}" for share in shares)
        identity = f"{self._node.options.node_name}/{ref.runtime}/{ref}/{ref.id}/{container.run}={chips}"
        uid = uuid.uuid5(uuid.NAMESPACE_URL, identity)
        return Claim(
            ref=ClaimRef(ref.namespace, ref.name, str(uid)),
            trace_id=uid.hex,
            api=Api.CONTAINER,
            shares=shares,
            foreign=True,
            container=ref,
            prepared_at=(container.started_at if is_from_start else None) or self._node.clock.time(),
        )
