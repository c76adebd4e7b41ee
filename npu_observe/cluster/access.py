"""Lets a command go on without what its user may not read."""

import contextlib
from collections.abc import Iterator

from dra.kube.client import CORE_API, ApiError, Client, Json
from dra.kube.objects.event import event_time


class Access:
    """Pairs a client with a record of the reads that RBAC refused."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.forbidden: list[str] = []  # the actions that were refused

    async def items_if_allowed(self, path: str, what: str, **query: str) -> list[Json] | None:
        with self.if_allowed(f"list {what}"):
            return await self.client.items(path, **query)
        return None

    @contextlib.contextmanager
    def if_allowed(self, action: str) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            if error.status != 403:
                raise
            if action not in self.forbidden:
                self.forbidden.append(action)

    async def events(self, about: Json) -> list[Json]:
        """Returns the Events about an object, oldest first."""
        metadata = about["metadata"]
        path = f"{CORE_API}/namespaces/{metadata['namespace']}/events"
        found = await self.items_if_allowed(
            path, "events", fieldSelector=f"involvedObject.uid={metadata['uid']}"
        )
        return sorted(found or (), key=event_time)
