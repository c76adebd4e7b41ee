"""Sends requests to the API server, for any resource and any scope.

This is the one adapter over the Kubernetes library. It uses plain JSON: the typed models cost 25 MiB.
"""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import aiohttp

from dra.kube import kubeconfig
from dra.kube.credentials import Credential, Credentials
from dra.kube.decoding import Json as Json
from dra.kube.decoding import decode
from dra.util.clock import Clock
from dra.util.errors import InputError, UserError
from dra.util.proxies import proxy_for

CORE_API = "/api/v1"
RESOURCE_API = "/apis/resource.k8s.io/v1"
REQUEST_SECONDS = 10.0
RETRY_SECONDS = 15.0  # the most that one request waits for Retry-After in all; kubelet's call must not expire
PAGE_SIZE = 500
_ONLY_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
_MOST_RETRIES = 10
_LONGEST_RETRY_AFTER = 300.0


class ApiError(UserError):
    """A request failed, or its answer was of no use."""

    def __init__(
        self,
        message: str,
        status: int | None = None,
        retry_after: float | None = None,
        causes: Sequence[str] = (),
    ) -> None:
        super().__init__(message)
        self.status = status  # None when the server did not answer
        self.retry_after = retry_after  # the seconds for which the server asked to be left alone
        self.causes = causes  # the server's details, such as the budget that refused an eviction

    def pause(self, at_least: float) -> float:
        """The seconds that a loop should wait before it tries again."""
        return max(at_least, self.retry_after or 0)


def object_path(prefix: str, resource: str, name: str, namespace: str | None = None) -> str:
    scope = "" if namespace is None else f"/namespaces/{_segment(namespace)}"
    return f"{prefix}{scope}/{resource}/{_segment(name)}"


def _segment(name: str) -> str:
    if name in ("", ".", ".."):
        raise InputError(f"{name!r} is not the name of a Kubernetes object")
    return quote(name, safe="", errors="replace")


class Client:
    """Talks to one API server, with credentials that it keeps fresh."""

    def __init__(self, configuration: Any, credentials: Credentials, namespace: str) -> None:
        self._configuration = configuration
        self._credentials = credentials
        self._certificate = ""
        self._api: Any = None
        self.namespace = namespace  # the context's, or the pod's
        self.request_seconds: float | None = None  # in place of REQUEST_SECONDS

    @classmethod
    async def connect(
        cls,
        given: Path | None,
        context: str | None = None,
        *,
        overrides: kubeconfig.Overrides | None = None,
        clock: Clock | None = None,
    ) -> "Client":
        """Loads credentials from the kubeconfig `given`, else as kubectl finds them. Sends nothing."""
        chosen = kubeconfig.load(given, context, overrides)
        from kubernetes.aio import client, config  # 18 MiB that a node without an API server is spared

        configuration = client.Configuration()
        # Unlike Go, Python 3.13 would refuse an older cluster's authority, which has no key identifier.
        configuration.disable_strict_ssl_verification = True
        renewed = ("exec", "tokenFile", "token") if "tokenFile" in chosen.user else ("exec",)
        static = {key: value for key, value in chosen.user.items() if key not in renewed}
        document = {
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": chosen.cluster}],
            "users": [{"name": "it", "user": static}],
        }
        made = cls(configuration, Credentials(chosen, clock or Clock()), chosen.namespace)
        try:
            await config.load_kube_config_from_dict(document, client_configuration=configuration)
            configuration.proxy = configuration.proxy or proxy_for(configuration.host)
            configuration.client_session_kwargs = {"trust_env": False, "headers": _impersonation(chosen.user)}
            await made._credential()
        except InputError:
            raise
        except Exception as error:  # the library lets TLS, type and key errors through
            raise kubeconfig.unusable(chosen.source, error) from error
        return made

    async def close(self) -> None:
        await self._api.close()

    async def __aenter__(self) -> "Client":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def _seconds(self) -> float:
        return REQUEST_SECONDS if self.request_seconds is None else self.request_seconds

    async def get(self, path: str, query: Mapping[str, str] | None = None) -> Json:
        return await self.request("GET", path, query=query)

    async def get_raw(self, path: str, headers: Mapping[str, str]) -> tuple[int, bytes]:
        """Returns the status and the body as they came, for a path that the server proxies to a pod."""
        with _translated("GET", path):
            credential = await self._credential()
            async with await self._send("GET", path, None, credential, self._seconds, headers) as response:
                if response.status == 401:
                    self._credentials.discard(credential)
                return response.status, await response.read()

    async def streams(self, url: str, seconds: float) -> dict[int, bytes]:
        """Reads the numbered streams of an exec request to their end. Call it after another request."""
        received: dict[int, bytes] = {}
        configuration = self._configuration
        with _translated("GET", url.partition("?")[0]):
            token = (await self._credential()).token
            given = {"Authorization": f"Bearer {token}"} if token else {}
            _, address, headers, *_ = await self._api.param_serialize(
                "GET", url, header_params=given, auth_settings=["BearerToken"]
            )
            opening = self._api.rest_client.pool_manager.ws_connect(
                address,
                protocols=["v4.channel.k8s.io"],
                headers=headers,
                proxy=configuration.proxy,
                server_hostname=configuration.tls_server_name,
            )
            try:
                async with asyncio.timeout(seconds), opening as socket:
                    async for message in socket:
                        if message.type is aiohttp.WSMsgType.BINARY and (data := message.data)[1:]:
                            received[data[0]] = received.get(data[0], b"") + data[1:]
            except aiohttp.WSServerHandshakeError as error:
                raise ApiError(f"GET {url.partition('?')[0]}: HTTP {error.status}", error.status) from error
        return received

    async def names(self, path: str, **query: str) -> list[str]:
        """Lists only the objects' names, which spares the server and us their contents."""
        found = await self.request("GET", path, query=query, headers={"Accept": _ONLY_METADATA})
        return [each["metadata"]["name"] for each in found.get("items", ())]

    async def find(self, path: str) -> Json | None:
        """Returns the object, or None if there is none."""
        try:
            return await self.get(path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def pages(self, path: str, **query: str) -> AsyncIterator[Json]:
        """Yields a list in parts. The query may hold a `fieldSelector` and a `labelSelector`."""
        query.setdefault("limit", str(PAGE_SIZE))
        while True:
            page = await self.get(path, query)
            yield page
            if not (token := page.get("metadata", {}).get("continue")):
                return
            query["continue"] = token

    async def items(self, path: str, **query: str) -> list[Json]:
        try:
            return [item async for page in self.pages(path, **query) for item in page.get("items", ())]
        except ApiError as error:
            if error.status != 410:
                raise
        return list((await self.get(path, query)).get("items", ()))  # the first page has expired

    async def request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        query: Mapping[str, str] | None = None,
        retry: bool = True,
        headers: Mapping[str, str] | None = None,
    ) -> Json:
        """PATCH is a JSON merge patch. With `retry`, a short Retry-After is waited out."""
        waited, retries = 0.0, 0
        while True:
            try:
                async with self._response(method, path, body, query, self._seconds, headers) as response:
                    return _decoded(await response.read(), path)
            except ApiError as error:
                if not retry or error.retry_after is None:
                    raise
                waited, retries = waited + error.retry_after, retries + 1
                if waited > RETRY_SECONDS or retries > _MOST_RETRIES:
                    raise
                await asyncio.sleep(error.retry_after)

    @asynccontextmanager
    async def watch(
        self, path: str, query: Mapping[str, str], seconds: int
    ) -> AsyncIterator[AsyncIterator[Json]]:
        """Opens a watch, which the server is asked to end after `seconds`, and gives its events."""
        query = {**query, "watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        async with self._response("GET", path, None, query, seconds + REQUEST_SECONDS) as response:
            yield _events(response, path)

    @asynccontextmanager
    async def _response(
        self,
        method: str,
        path: str,
        body: Json | None,
        query: Mapping[str, str] | None,
        seconds: float,
        headers: Mapping[str, str] | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        url = f"{path}?{urlencode(query)}" if query else path
        with _translated(method, path):
            credential = await self._credential()
            response = await self._send(method, url, body, credential, seconds, headers)
            if response.status == 401 and (credential.token or credential.certificate):
                response.close()
                self._credentials.discard(credential)
                response = await self._send(method, url, body, await self._credential(), seconds, headers)
            async with response:
                if response.status >= 300:
                    raise _refusal(f"{method} {path}", response, await response.read())
                yield response

    async def _credential(self) -> Credential:
        """A new client certificate needs new connections, so the open ones are closed."""
        credential = await self._credentials.current()
        if self._api is None or credential.certificate != self._certificate:
            replaced, self._api = self._api, _library_client(self._configuration, credential.certificate)
            self._certificate = credential.certificate
            if replaced:
                await replaced.close()
        return credential

    async def _send(
        self,
        method: str,
        url: str,
        body: Json | None,
        credential: Credential,
        seconds: float,
        further_headers: Mapping[str, str] | None = None,
    ) -> aiohttp.ClientResponse:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Accept": "application/json", "Content-Type": content_type, **(further_headers or {})}
        if credential.token:
            headers["Authorization"] = f"Bearer {credential.token}"
        request = await self._api.param_serialize(
            method, url, header_params=headers, body=body, auth_settings=["BearerToken"]
        )
        timeout = aiohttp.ClientTimeout(total=seconds, sock_connect=REQUEST_SECONDS)
        reply = await self._api.call_api(*request, _request_timeout=timeout)
        response: aiohttp.ClientResponse = reply.response
        return response


def _impersonation(user: Json) -> list[tuple[str, str]]:
    """Without these headers, we would act with other rights than kubectl does in the same context."""
    if "as" not in user:
        return []
    values = {
        "User": [user["as"]],
        "Uid": [user["as-uid"]] if "as-uid" in user else [],
        "Group": user.get("as-groups", ()),
        **{f"Extra-{quote(key, safe='')}": each for key, each in user.get("as-user-extra", {}).items()},
    }
    return [(f"Impersonate-{name}", str(value)) for name, each in values.items() for value in each]


def _library_client(configuration: Any, certificate: str) -> Any:
    from kubernetes.aio.client import ApiClient

    if not certificate:
        return ApiClient(configuration)
    with tempfile.NamedTemporaryFile("w") as file:  # the ssl module reads a key only from a file
        file.write(certificate)
        file.flush()
        configuration.cert_file = file.name
        try:
            return ApiClient(configuration)
        finally:
            configuration.cert_file = None


@contextmanager
def _translated(method: str, path: str) -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, OSError, ValueError, InputError) as error:  # a time-out is an OSError
        cause = str(error) or "no answer in time"
        raise ApiError(f"cannot reach the API server for {method} {path}: {cause}") from error


def _decoded(data: bytes, path: str) -> Json:
    try:
        return decode(data)
    except ValueError as error:
        raise ApiError(f"the answer for {path} is not the API server's JSON: {error}", 502) from error


async def _events(response: aiohttp.ClientResponse, path: str) -> AsyncIterator[Json]:
    pending = b""
    async for chunk in response.content.iter_any():  # readline() refuses a large pod
        *lines, pending = (pending + chunk).split(b"\n")
        for line in filter(None, lines):
            event = _decoded(line, path)
            if event.get("type") == "ERROR" or "object" not in event:
                status = event.get("object", event)
                seconds = _seconds(status.get("details", {}).get("retryAfterSeconds"))
                raise ApiError(f"WATCH {path}: {status.get('message')}", status.get("code", 502), seconds)
            yield event


def _refusal(request: str, response: aiohttp.ClientResponse, body: bytes) -> ApiError:
    try:
        answer = decode(body)
        message = answer["message"]
        causes = [str(each.get("message", "")) for each in answer.get("details", {}).get("causes", ())]
    except (ValueError, KeyError, AttributeError, TypeError):
        message, causes = " ".join(body.decode(errors="replace").split())[:200], []
    status = response.status
    seconds = _seconds(response.headers.get("Retry-After")) if status == 429 or status >= 500 else None
    return ApiError(f"{request}: {status} {message}", status, seconds, causes)


def _seconds(retry_after: object) -> float | None:
    """The API server sends whole seconds, never a date."""
    return min(float(str(retry_after)), _LONGEST_RETRY_AFTER) if str(retry_after).isdecimal() else None
