"""Elects one leader through a Lease, by the rules of Kubernetes' own controllers."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from datetime import UTC, datetime

from dra.kube.client import ApiError, Client, Json, object_path
from dra.util.clock import Clock

log = logging.getLogger(__name__)
_API = "/apis/coordination.k8s.io/v1"
_TRUSTED_PART = 2 / 3  # of a lease; the rest lets the leader's last requests end before another leads
_RELEASE_SECONDS = 2.0
_UNABLE_SECONDS = 0.1


class LeaderElection:
    """Takes and renews the Lease. No process reads another's clock: a Lease expires by not changing."""

    def __init__(
        self, client: Client, namespace: str, name: str, identity: str, seconds: int, clock: Clock
    ) -> None:
        self._client = client
        self._namespace, self._name = namespace, name
        self._path = object_path(_API, "leases", name, namespace)
        self._identity = identity
        self._seconds = seconds
        self._clock = clock
        self._lease: Json | None = None  # as it was last seen
        self._seen_at = 0.0  # when that version was first seen
        self._renewed_at: tuple[float, float] | None = None  # by both clocks, before the request was sent
        self._listeners: list[Callable[[], None]] = []
        self.term = 0  # grows each time that this process begins to lead
        self.error = ""

    def subscribe(self, listener: Callable[[], None]) -> None:
        self._listeners.append(listener)

    @property
    def is_leader(self) -> bool:
        """Asks the clocks, so a process that was paused knows at once. A suspended machine stops only one."""
        if self._renewed_at is None:
            return False
        age = max(self._clock.monotonic() - self._renewed_at[0], self._clock.time() - self._renewed_at[1])
        return age < self._seconds * _TRUSTED_PART

    async def run(self, is_able: Callable[[], bool]) -> None:
        """A process that cannot do the leader's work lets the Lease go to one that can."""
        while True:
            if not is_able():
                await asyncio.sleep(_UNABLE_SECONDS)
                continue
            await self.attempt()
            await asyncio.sleep(self._seconds / 5)

    async def attempt(self) -> None:
        """Takes or renews the Lease if it may."""
        try:
            async with asyncio.timeout(self._seconds / 3):
                await self._attempt()
            self.error = ""
        except (ApiError, TimeoutError) as error:
            if isinstance(error, ApiError) and error.status == 409:  # another process was quicker
                self._renewed_at = None
                return
            if not self.error:
                log.warning("cannot hold the Lease %s/%s: %r", self._namespace, self._name, error)
            self.error = str(error) or "the API server did not answer for the Lease"

    async def _attempt(self) -> None:
        if not self.is_leader or self.error:  # a failed renewal may still have changed it
            self._see(await self._client.find(self._path))
        spec = (self._lease or {}).get("spec", {})
        holder = spec.get("holderIdentity", "")
        if holder != self._identity:
            if self._renewed_at:
                log.warning("no longer the leader")
            self._renewed_at = None
            # A Lease that someone deleted stays its holder's until it would have expired.
            if holder and self._clock.monotonic() - self._seen_at < spec.get("leaseDurationSeconds", 0):
                return
        sent_at = self._clock.monotonic(), self._clock.time()
        now = datetime.fromtimestamp(sent_at[1], UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        ours: Json = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": self._seconds,
            "renewTime": now,
        }
        if holder != self._identity:
            ours |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        await self._write(spec | ours)
        was_leader, self._renewed_at = self.is_leader, sent_at
        if not was_leader:
            self.term += 1
            log.info("leading, as %s", self._identity)
            for listener in self._listeners:
                listener()

    def _see(self, lease: Json | None) -> None:
        if lease is None:
            self._lease = self._lease and {"spec": self._lease.get("spec", {})}
        elif lease != self._lease:
            self._lease, self._seen_at = lease, self._clock.monotonic()

    async def _write(self, spec: Json) -> None:
        stored = (self._lease or {}).get("metadata")
        metadata = stored or {"namespace": self._namespace, "name": self._name}
        body = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}
        method, path = ("PUT", self._path) if stored else ("POST", self._path.rpartition("/")[0])
        self._see(await self._client.request(method, path, body, retry=False))

    async def resign(self) -> None:
        """Lets another process lead at once. Call it after the last write has ended."""
        was_leader, self._renewed_at = self.is_leader, None
        if was_leader and self._lease:
            with contextlib.suppress(ApiError, TimeoutError):
                async with asyncio.timeout(_RELEASE_SECONDS):
                    await self._write(self._lease["spec"] | {"holderIdentity": ""})
