"""Follows this node's NpuNode, makes it if it is missing, and keeps its status true."""

import asyncio
import logging
import time
from collections.abc import Callable

from dra.kube.client import CORE_API, ApiError, Client, Json, object_path
from dra.kube.informer import Informer
from dra.kube.objects import npunode
from dra.kube.objects.npunode import NpuNode
from dra.model.maintenance import NpuNodeSpec
from dra.model.node_status import NpuNodeStatus
from dra.node.context import NodeContext
from dra.util.backoff import Backoff
from dra.util.tasks import Signal, wait_for

log = logging.getLogger(__name__)
LOOK_AGAIN_SECONDS = 30.0  # at most, while the cluster lacks the definition
WRITE_PAUSE_SECONDS = 1.0  # a burst of changes is written once
_REST = 30  # times the CPU time of a look that led to no write
_FIRST_LIST_SECONDS = 3.0
_STARTING_SECONDS = 0.5  # between looks during the start-up, whose end may wake nobody

# Takes the last status, for its times, and the spec's generation. None: it is too early to say.
Describe = Callable[[NpuNodeStatus, int], NpuNodeStatus | None]


class OwnNpuNode:
    """Passes the spec on to `node.requests`, and writes the status when it changes."""

    def __init__(
        self, node: NodeContext, client: Client, describe: Describe, has_npus: Callable[[], bool]
    ) -> None:
        self._node = node
        self._client = client
        self._describe = describe
        self._has_npus = has_npus
        self._name = node.options.node_name
        self._stored: NpuNode | None = None
        self._last = NpuNodeStatus()
        self._written: tuple[Json, Json] | None = None  # the status that we sent, and what was kept of it
        self._agreed: tuple[NpuNode, NpuNodeStatus] | None = None  # known to need no write
        self._failure = ""
        self._is_starting = False
        self.wake = Signal()
        self._watch = Informer(
            client,
            npunode.PATH,
            npunode.parse,
            self._changed,
            field_selector=f"metadata.name={self._name}",
            on_connect=self.wake,
        )

    async def wait_until_listed(self) -> None:
        """A cordon that came while the daemon was down must be known before any chip is offered."""
        if not self._watch.error:
            await wait_for(self._watch.answered.wait, _FIRST_LIST_SECONDS)

    async def watch(self) -> None:
        backoff, told = Backoff(1, LOOK_AGAIN_SECONDS), None
        while True:
            error = await self._watch.run_while_served()
            if error.status != told:
                cause = "the cluster has no NpuNode definition" if error.status == 404 else error
                log.info("cordon, drain and reset are not available: %s", cause)
            told = error.status
            if error.status == 404:
                self._gone()
            await asyncio.sleep(backoff.pause())

    def _gone(self) -> None:
        """Only `uncordon` lifts a cordon. All else belonged to the object."""
        self._stored = None
        self._node.requests.set_spec(NpuNodeSpec(cordons=self._node.requests.spec.cordons))

    def _changed(self, _: NpuNode | None, found: NpuNode, deleted: bool) -> None:
        requests = self._node.requests
        self.wake()
        if deleted:
            self._gone()
            return
        if not self._last.conditions:
            self._last = found.status
            # With a new state directory, the status tells what an earlier daemon has already done.
            if found.is_observed and requests.spec == requests.announced == NpuNodeSpec():
                requests.set_announced(found.spec)
            if found.status.reset and not requests.reset:
                requests.set_reset(found.status.reset)
        self._stored = found
        requests.set_spec(found.spec)

    async def keep_status(self) -> None:
        backoff = Backoff(1, 60)
        retry_in: float | None = None
        while True:
            await self.wake.wait(retry_in)
            retry_in = None
            if not self._watch.current:
                continue
            began = time.thread_time()
            try:
                if await (self._write_status(self._stored) if self._stored else self._create()):
                    await asyncio.sleep(WRITE_PAUSE_SECONDS)
                    retry_in = 0  # the scheduler may have been told meanwhile, which wakes nobody
                else:  # with many claims, even finding that nothing has changed would delay prepares
                    await asyncio.sleep(min(_REST * (time.thread_time() - began), WRITE_PAUSE_SECONDS))
                    retry_in = _STARTING_SECONDS if self._is_starting else None
                self._failure = ""
                backoff.reset()
            except ApiError as error:
                if error.status != 409 and str(error) != self._failure:
                    log.warning("cannot write the NpuNode: %s", error)
                    self._failure = str(error)
                await asyncio.sleep(
                    WRITE_PAUSE_SECONDS if error.status == 409 else error.pause(backoff.pause())
                )
                retry_in = 0

    async def _create(self) -> bool:
        if not self._has_npus():  # the daemon also runs on nodes that have no NPU
            return False
        owner = await self._client.get(object_path(CORE_API, "nodes", self._name))
        spec = NpuNodeSpec(cordons=self._node.requests.spec.cordons)
        await self._client.request(
            "POST", npunode.PATH, npunode.body(self._name, owner["metadata"]["uid"], spec)
        )
        await wait_for(self._arrival, WRITE_PAUSE_SECONDS)
        return self._stored is None

    async def _arrival(self) -> None:
        while self._stored is None:
            await self.wake.wait()
        self.wake()

    async def _write_status(self, stored: NpuNode) -> bool:
        await self._node.saved.flush()  # what the status confirms must outlast a crash
        status = self._describe(self._last, stored.generation)
        self._is_starting = status is None
        if status is None:
            return False
        self._last = status
        if self._agreed == (stored, status):
            return False
        update = npunode.status_update(stored, status)
        # An older definition drops the fields that it does not know, which must not cause a loop.
        if (
            update["status"] == stored.stored_status
            or (update["status"], stored.stored_status) == self._written
        ):
            self._agreed = stored, status
            return False
        answer = await self._client.request("PUT", f"{npunode.path(self._name)}/status", update)
        kept = answer.get("status", {})
        self._written = None if kept == update["status"] else (update["status"], kept)
        return True
