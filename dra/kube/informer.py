"""List, then watch, for ever."""

import asyncio
import logging
import random
from collections.abc import Callable

from dra.kube.client import ApiError, Client, Json
from dra.util.backoff import Backoff

log = logging.getLogger(__name__)
_EXPIRED = 410


class Reflector:
    def __init__(
        self,
        client: Client,
        path: str,
        selector: str,
        on_list: Callable[[list[Json]], None],
        on_change: Callable[[Json, bool], None],
    ) -> None:
        """`on_change` gets the object, and whether it was deleted."""
        self._client = client
        self._path = path
        self._query = {"fieldSelector": selector}
        self._on_list = on_list
        self._on_change = on_change
        self.current = False  # what the callbacks were told is how things stand
        self.error = ""
        self.answered = asyncio.Event()  # the first list came, or was forbidden

    async def run(self) -> None:
        backoff = Backoff()
        while True:
            try:
                version = await self._list()
                while True:
                    version = await self._follow(version, backoff)
                    await asyncio.sleep(backoff.pause())  # a proxy may end each watch at once
            except ApiError as error:
                self.current = False
                if error.status == 403:
                    self.answered.set()
                if error.status != _EXPIRED:
                    if not self.error:
                        log.warning("%s; trying again", error)
                    self.error = str(error)
                await asyncio.sleep(backoff.pause())

    async def _list(self) -> str:
        listing = await self._client.get(self._path, self._query)
        if self.error:
            log.info("%s can be read again", self._path)
        self.current, self.error = True, ""
        self._on_list(listing.get("items") or [])
        self.answered.set()
        return str(listing.get("metadata", {}).get("resourceVersion", ""))

    async def _follow(self, version: str, backoff: Backoff) -> str:
        query = {**self._query, "resourceVersion": version}
        async for event in self._client.watch(self._path, query, random.randint(240, 360)):
            backoff.reset()
            version = event["object"]["metadata"].get("resourceVersion", version)
            if event["type"] != "BOOKMARK":
                self._on_change(event["object"], event["type"] == "DELETED")
        return version
