"""Lets a command go on without what its user may not read."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

from dra.kube.client import CORE_API, PAGE_SIZE, ApiError, Client, Json
from dra.kube.objects.event import event_time

Kept = TypeVar("Kept")


class Access:
    """Pairs a client with a record of the reads that RBAC refused."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.forbidden: list[str] = []  # the actions that were refused

    async def items_if_allowed(self, path: str, what: str, **query: str) -> list[Json] | None:
        with self.if_allowed(f"list {what}"):
            return await self.client.items(path, **query)
        return None

    async def reduced(
        self, path: str, keep: Callable[[Json], Kept | None], page_size: int = PAGE_SIZE, **query: str
    ) -> list[Kept]:
        """Lists objects, and holds only one page of them whole. `keep` returns None to leave one out."""
        kept: list[Kept] = []
        try:
            async for page in self.client.pages(path, limit=str(page_size), **query):
                kept += (each for each in map(keep, page.pop("items", ())) if each is not None)
        except ApiError as error:
            if error.status != 410:  # the first page has expired
                raise
            return [each for each in map(keep, await self.client.items(path, **query)) if each is not None]
        return kept

    async def reduced_if_allowed(
        self, path: str, what: str, keep: Callable[[Json], Kept | None], **query: str
    ) -> list[Kept] | None:
        with self.if_allowed(f"list {what}"):
            return await self.reduced(path, keep, PAGE_SIZE, **query)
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
