"""Reads the API server with the user's own rights, finding credentials as kubectl does."""

import contextlib
import os
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import yaml

from dra.kube import formats
from dra.kube.client import ApiError, Client, Json
from dra.kube.formats import timestamp

CORE_API = "/api/v1"
PAGE_SIZE = 500
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def find_kubeconfig(given: Path | None, context: str | None = None) -> Path | None:
    """None means the pod's service account. Of several in KUBECONFIG, the one that defines the context."""
    if given:
        return given
    listed = [Path(part) for part in os.environ.get("KUBECONFIG", "").split(os.pathsep) if part]
    if not listed:
        usual = Path(os.path.expanduser("~/.kube/config"))
        return usual if os.path.exists(usual) else None
    return next((path for path in listed if _context(path, context) is not None), listed[0])


def _context(kubeconfig: Path, name: str | None) -> Json | None:
    try:
        config = yaml.safe_load(kubeconfig.read_bytes())
        wanted = name or config["current-context"]
        return next((dict(each["context"]) for each in config["contexts"] if each["name"] == wanted), None)
    except (OSError, ValueError, LookupError, TypeError, yaml.YAMLError):  # connecting reports it
        return None


def default_namespace(kubeconfig: Path | None, context: str | None) -> str:
    if kubeconfig is not None:
        return str((_context(kubeconfig, context) or {}).get("namespace") or "default")
    with contextlib.suppress(OSError):
        return _OWN_NAMESPACE.read_text().strip()
    return "default"


def full_name(found: Json) -> str:
    return f"{found['metadata']['namespace']}/{found['metadata']['name']}"


def condition(found: Json, kind: str) -> Json:
    return next(
        (each for each in found.get("status", {}).get("conditions") or () if each["type"] == kind), {}
    )


class Reader:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.forbidden: list[str] = []  # what was done without

    async def get(self, path: str) -> Json | None:
        try:
            return await self._client.get(path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def items(self, path: str, **query: str) -> list[Json]:
        items: list[Json] = []
        query["limit"] = str(PAGE_SIZE)
        while True:
            page = await self._client.get(path, query)
            items += page.get("items") or ()
            if not (token := page.get("metadata", {}).get("continue")):
                return items
            query["continue"] = token

    async def items_if_allowed(self, path: str, what: str, **query: str) -> list[Json] | None:
        with self.if_allowed(f"list {what}"):
            return await self.items(path, **query)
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
        """Oldest first."""
        metadata = about["metadata"]
        path = f"{CORE_API}/namespaces/{metadata['namespace']}/events"
        found = await self.items_if_allowed(
            path, "events", fieldSelector=f"involvedObject.uid={metadata['uid']}"
        )
        return sorted(found or (), key=event_time)

    async def dry_run(self, path: str, body: Json) -> Json:
        """What the server would store."""
        return await self._client.request("POST", path, body, query={"dryRun": "All"})

    async def minor_version(self) -> int:
        return formats.minor_version(await self._client.get("/version"))


def event_time(event: Json) -> float:
    observed = (event.get("series") or {}).get("lastObservedTime")
    return timestamp(observed or event.get("lastTimestamp") or event.get("eventTime")) or 0


@contextlib.asynccontextmanager
async def reading(kubeconfig: Path | None, context: str | None = None) -> AsyncIterator[Reader]:
    client = await Client.connect(kubeconfig, context)
    try:
        yield Reader(client)
    finally:
        await client.close()
