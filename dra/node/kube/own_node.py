"""Follows and labels the Node object of the node that the daemon runs on."""

import logging
from collections.abc import Callable, Mapping

from dra.kube.client import ApiError, Client, Json, object_path
from dra.kube.informer import Reflector
from dra.util.backoff import Backoff
from dra.util.tasks import Signal

log = logging.getLogger(__name__)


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
        self._written: Mapping[str, str] = {}
        self._wake = Signal()
        self.watch = Reflector(client, "/api/v1/nodes", f"metadata.name={name}", self._listed, self._changed)

    @property
    def known(self) -> bool:
        return self._labels is not None

    async def uid(self) -> str:
        if not self._uid:
            await self.read()
        return self._uid

    async def read(self) -> None:
        """For when the watch has not delivered: another driver's RBAC may allow only `get`."""
        node = await self._client.find(self._path)
        if node is None:
            raise ApiError(f"there is no node {self.name}; check --node-name")
        self._changed(node, False)

    def _listed(self, items: list[Json]) -> None:
        for item in items:
            self._changed(item, False)

    def _changed(self, item: Json, deleted: bool) -> None:
        self._uid = "" if deleted else item["metadata"]["uid"]
        labels = item["metadata"].get("labels") or {}
        if labels != self._labels:
            self._labels = labels
            self._on_labels(labels)
            self._wake()

    def want_labels(self, labels: Mapping[str, str]) -> None:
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
                if name not in present or value not in (present[name], self._written.get(name))
            }
            try:
                if changes:
                    await self._client.request("PATCH", self._path, {"metadata": {"labels": changes}})
                self._written, retry_in = wanted, None
            except ApiError as error:
                log.warning("cannot label the node: %s", error)
                retry_in = backoff.pause()
