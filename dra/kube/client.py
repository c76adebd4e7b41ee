"""The one adapter over the Kubernetes client. Plain JSON only: the typed models cost 25 MiB."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode
from urllib.request import getproxies_environment

import aiohttp

from dra.util.errors import InputError, UserError
from dra.util.text import read_text

Json = dict[str, Any]
CORE_API = "/api/v1"
RESOURCE_API = "/apis/resource.k8s.io/v1"
REQUEST_SECONDS = 10.0
PAGE_SIZE = 500


class ApiError(UserError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status  # None when the server did not answer


def object_path(prefix: str, resource: str, name: str, namespace: str | None = None) -> str:
    scope = "" if namespace is None else f"/namespaces/{_segment(namespace)}"
    return f"{prefix}{scope}/{resource}/{_segment(name)}"


def _segment(name: str) -> str:
    if name in ("", ".", ".."):
        raise InputError(f"{name!r} is not the name of a Kubernetes object")
    return quote(name, safe="")


@contextmanager
def _translated(method: str, path: str) -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, OSError, ValueError) as error:  # a time-out is an OSError
        cause = str(error) or "no answer in time"
        raise ApiError(f"cannot reach the API server for {method} {path}: {cause}") from error


class Client:
    def __init__(self, api: Any) -> None:
        self._api = api

    @classmethod
    async def connect(cls, kubeconfig: Path | None, context: str | None = None) -> "Client":
        """Load credentials from `kubeconfig`, else from the pod's service account. Sends nothing."""
        if kubeconfig is not None:
            read_text(kubeconfig)  # the loader would only call a missing file "invalid"
        from kubernetes.aio import client, config  # 10 MiB that a node without an API server is spared

        configuration = client.Configuration()
        # Trusting the environment costs every request two trips to a thread, so only where it names a proxy.
        has_proxy = bool({"http", "https"} & getproxies_environment().keys())
        configuration.client_session_kwargs = {"trust_env": has_proxy}
        try:
            if kubeconfig is None:
                config.load_incluster_config(client_configuration=configuration)
            else:
                await config.load_kube_config(
                    str(kubeconfig), context, client_configuration=configuration, persist_config=False
                )
            return cls(client.ApiClient(configuration))
        except Exception as error:  # the loader lets YAML, TLS, type and key errors through
            cause = " ".join(str(error).split())
            if kubeconfig is None:
                raise InputError(f"not in a cluster ({cause}); give --kubeconfig FILE") from error
            raise InputError(f"{kubeconfig}: not a usable kubeconfig: {cause}") from error

    async def close(self) -> None:
        await self._api.close()

    async def __aenter__(self) -> "Client":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def get(self, path: str, query: Mapping[str, str] | None = None) -> Json:
        return await self.request("GET", path, query=query)

    async def find(self, path: str) -> Json | None:
        """Returns the object, or None if there is none."""
        try:
            return await self.get(path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def items(self, path: str, **query: str) -> list[Json]:
        items: list[Json] = []
        query["limit"] = str(PAGE_SIZE)
        while True:
            page = await self.get(path, query)
            items += page.get("items") or ()
            if not (token := page.get("metadata", {}).get("continue")):
                return items
            query["continue"] = token

    async def request(
        self, method: str, path: str, body: Json | None = None, *, query: Mapping[str, str] | None = None
    ) -> Json:
        """PATCH is a JSON merge patch."""
        with _translated(method, path):
            async with asyncio.timeout(REQUEST_SECONDS):
                async with await self._open(method, path, body, query, REQUEST_SECONDS) as response:
                    answer: Json = json.loads(await response.read())
                    return answer

    async def watch(self, path: str, query: Mapping[str, str], seconds: int) -> AsyncIterator[Json]:
        """Yield events until the server ends the watch, which it is asked to do after `seconds`."""
        query = {**query, "watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        with _translated("WATCH", path):
            async with await self._open("GET", path, None, query, seconds + REQUEST_SECONDS) as response:
                pending = b""
                async for chunk in response.content.iter_any():  # readline() refuses a large pod
                    *lines, pending = (pending + chunk).split(b"\n")
                    for event in map(json.loads, filter(None, lines)):
                        if event["type"] == "ERROR":
                            raise ApiError(event["object"].get("message", ""), event["object"].get("code"))
                        yield event

    async def _open(
        self, method: str, path: str, body: Json | None, query: Mapping[str, str] | None, seconds: float
    ) -> aiohttp.ClientResponse:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        request = await self._api.param_serialize(
            method,
            f"{path}?{urlencode(query)}" if query else path,
            header_params={"Accept": "application/json", "Content-Type": content_type},
            body=body,
            auth_settings=["BearerToken"],
        )
        timeout = aiohttp.ClientTimeout(total=seconds, sock_connect=REQUEST_SECONDS)
        reply = await self._api.call_api(*request, _request_timeout=timeout)
        response: aiohttp.ClientResponse = reply.response
        if response.status < 300:
            return response
        async with response:
            text = await response.text(errors="replace")
        try:
            message = json.loads(text)["message"]
        except (ValueError, KeyError, TypeError):
            message = " ".join(text.split())[:200]
        raise ApiError(f"{method} {path}: {response.status} {message}", response.status)
