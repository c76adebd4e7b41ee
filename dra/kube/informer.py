"""Keeps a cache of API objects up to date, by listing them once and then watching."""

import asyncio
import logging
import random
from collections.abc import Callable, Container
from typing import Generic, TypeVar

from dra.kube.client import ApiError, Client, Json
from dra.util.backoff import Backoff

log = logging.getLogger(__name__)
_Item = TypeVar("_Item")
_EXPIRED = 410
_RESUMABLE = (None, 429)  # a broken connection, or a busy server: a new list would only add to its load


class Informer(Generic[_Item]):
    """Caches the objects of one collection, in any scope, and tells of each change."""

    def __init__(
        self,
        client: Client,
        path: str,
        parse: Callable[[Json], _Item],
        on_change: Callable[[_Item | None, _Item, bool], None],
        *,
        field_selector: str = "",
        label_selector: str = "",
        page_size: int | None = None,
        on_connect: Callable[[], None] = lambda: None,
    ) -> None:
        """`parse` keeps what is needed of an object. A change that it does not keep is not told.

        `on_change` gets the item before and after, and whether it was deleted; the cache has changed by then.
        `on_connect` is called after each list, and when a watch resumes after a failure.
        """
        self._client = client
        self._path = path
        self._parse = parse
        self._on_change = on_change
        self._on_connect = on_connect
        selectors = {"fieldSelector": field_selector, "labelSelector": label_selector}
        self._query = {key: value for key, value in selectors.items() if value}
        self._paging = {"limit": str(page_size)} if page_size else {}
        self._version: str | None = None  # where a watch can resume
        self.cache: dict[str, _Item] = {}  # by UID
        self.current = False  # the cache follows the server now
        self.error = ""
        self.answered = asyncio.Event()  # the first list came, or was forbidden

    async def run(self) -> None:
        await self._run_until(())

    async def run_while_served(self) -> ApiError:
        """For an optional resource: returns the error once the resource is absent or forbidden."""
        error = await self._run_until((403, 404))
        for uid in list(self.cache) if error.status == 404 else ():
            self._store(uid, None, deleted=True)
        self.answered.set()
        return error

    async def _run_until(self, final: Container[int | None]) -> ApiError:
        backoff = Backoff()
        while True:
            try:
                if self._version is None:
                    await self._list()
                await self._follow(backoff)
                await asyncio.sleep(backoff.pause())  # a proxy may end each watch at once
            except ApiError as error:
                self.current = False
                if error.status not in _RESUMABLE:
                    self._version = None
                if error.status in final:
                    return error
                if error.status == 403:
                    self.answered.set()
                if error.status != _EXPIRED:
                    if not self.error:
                        log.warning("%s; trying again", error)
                    self.error = str(error)
                await asyncio.sleep(error.pause(backoff.pause()))

    async def _list(self) -> None:
        listed: dict[str, _Item | None] = {}
        async for page in self._client.pages(self._path, **self._query, **self._paging):
            listed.update((_uid(each), self._parsed(each)) for each in page.get("items", ()))
            version = page.get("metadata", {}).get("resourceVersion", "")
        self._version = version
        self._connected()
        for uid in self.cache.keys() - listed.keys():
            self._store(uid, None, deleted=True)
        for uid, item in listed.items():
            self._store(uid, item, deleted=False)
        self.answered.set()

    async def _follow(self, backoff: Backoff) -> None:
        query = {**self._query, "resourceVersion": self._version or ""}
        async with self._client.watch(self._path, query, random.randint(240, 360)) as events:
            if not self.current:
                self._connected()
            async for event in events:
                backoff.reset()
                changed, kind = event["object"], event.get("type")
                self._version = changed.get("metadata", {}).get("resourceVersion", self._version)
                if kind in ("ADDED", "MODIFIED", "DELETED"):
                    self._store(_uid(changed), self._parsed(changed), deleted=kind == "DELETED")

    def _connected(self) -> None:
        if self.error:
            log.info("%s can be read again", self._path)
        self.current, self.error = True, ""
        self._on_connect()

    def _parsed(self, found: Json) -> _Item | None:
        try:
            return self._parse(found)
        except Exception as error:  # one object must not cost the others their watch
            log.warning("ignoring a version of %s in %s: %r", _uid(found), self._path, error)
            return None

    def _store(self, uid: str, item: _Item | None, *, deleted: bool) -> None:
        """Where `item` could not be parsed, the last version that could stands for it."""
        before = self.cache.get(uid)
        after = before if item is None else item
        if after is None or (after == before and not deleted):
            return
        if deleted:
            self.cache.pop(uid, None)
        else:
            self.cache[uid] = after
        try:
            self._on_change(before, after, deleted)
        except Exception:
            log.exception("cannot handle a change of %s in %s", uid, self._path)


def _uid(found: Json) -> str:
    return str(found.get("metadata", {}).get("uid", ""))
