"""Follows and labels the Node object of the node that the daemon runs on."""

import logging
from collections.abc import Callable, Collection, Mapping

from dra.kube.client import ApiError, Client, Json, object_path
from dra.kube.informer import Informer
from dra.util.backoff import Backoff
from dra.util.tasks import Signal

log = logging.getLogger(__name__)
_Metadata = tuple[str, Mapping[str, str]]  # UID and labels


def _metadata(node: Json) -> _Metadata:
    return node["metadata"]["uid"], node["metadata"].get("labels", {})


class OwnNode:
    """Knows the Node's UID and labels, and keeps our own labels on it."""

    def __init__(self, client: Client, name: str, on_labels: Callable[[Mapping[str, str]], None]) -> None:
        self.name = name
        self._client = client
        self._on_labels = on_labels
        self._path = object_path("/api/v1", "nodes", name)
        self._uid = ""
        self._labels: Mapping[str, str] | None = None
        self._wanted: Mapping[str, str] = {}
        self._defaults: Collection[str] = ()
        self._written: Mapping[str, str] = {}
        self._wake = Signal()
        self.watch = Informer(
            client, "/api/v1/nodes", _metadata, self._changed, field_selector=f"metadata.name={name}"
        )

    @property
    def known(self) -> bool:
        return self._labels is not None

    async def uid(self) -> str:
        if not self._uid:
            await self.read()
        return self._uid

    async def read(self) -> None:
        """Reads the Node once, for when the watch has not delivered: RBAC may allow only `get`."""
        node = await self._client.find(self._path)
        if node is None:
            raise ApiError(f"there is no node {self.name}; check --node-name")
        self._changed(None, _metadata(node), False)

    def _changed(self, _: _Metadata | None, node: _Metadata, deleted: bool) -> None:
        uid, labels = node
        self._uid = "" if deleted else uid
        if labels != self._labels:
            self._labels = labels
            self._on_labels(labels)
            self._wake()

    def want_labels(self, labels: Mapping[str, str], defaults: Collection[str] = ()) -> None:
        """The labels named in `defaults` are set only where they are missing."""
        self._defaults = defaults
        if labels != self._wanted:
            self._wanted = labels
            self._wake()

    async def keep_labels(self) -> None:
        """A label is set when it is missing or our value changes, so we never fight another labeller."""
        backoff = Backoff(1, 60)
        retry_in = None
        while True:
            await self._wake.wait(retry_in)
            wanted, present = self._wanted, self._labels or {}
            changes = {
                name: value
                for name, value in wanted.items()
                if name not in present
                or (name not in self._defaults and value not in (present[name], self._written.get(name)))
            }
            try:
                if changes:
                    await self._client.request("PATCH", self._path, {"metadata": {"labels": changes}})
                self._written, retry_in = wanted, None
                backoff.reset()
            except ApiError as error:
                log.warning("cannot label the node: %s", error)
                retry_in = error.pause(backoff.pause())
