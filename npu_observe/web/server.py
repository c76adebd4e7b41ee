"""Serves /metrics, the probes and any further routes, and authenticates requests."""

import functools
import logging
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple, Protocol

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError, RawRequestMessage
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.exposition import choose_encoder
from prometheus_client.openmetrics.exposition import CONTENT_TYPE_LATEST as CONTENT_TYPE_OPENMETRICS

from dra.model.node import NodeState
from dra.util.tasks import Tasks
from npu_observe.metrics.exposition import Form
from npu_observe.terminal import encodable
from npu_observe.web import credentials
from npu_observe.web.listener import IDLE_SECONDS, Listener
from npu_observe.web_options import WebOptions

logger = logging.getLogger(__name__)

PROBES = ("/healthz", "/readyz")
_MAX_LINE_BYTES = 8190
_MAX_HEADERS = 64
_Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a traceback for each malformed request, which would let any client fill the log."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | ConnectionError))


_request_logger = logging.getLogger(f"{__name__}.requests")
_request_logger.addFilter(_is_our_fault)


def _without_host(
    make: Callable[..., web.BaseRequest], message: RawRequestMessage, *rest: object
) -> web.BaseRequest:
    """Drop the host of a target such as `http://xn--/`: aiohttp never answers if it cannot decode it."""
    return make(message._replace(url=message.url.relative()) if message.url.absolute else message, *rest)


def accepts_gzip(accept_encoding: str) -> bool:
    codings = [coding.replace(" ", "").partition(";q=") for coding in accept_encoding.lower().split(",")]
    return any(name == "gzip" and (not weight or weight.strip("0.")) for name, _, weight in codings)


@functools.lru_cache(maxsize=16)
def _form(accept: str, accept_encoding: str) -> Form:
    return Form(
        openmetrics=choose_encoder(accept)[1].startswith("application/openmetrics-text"),
        gzipped=accepts_gzip(accept_encoding),
    )


def _probe_response(reasons: tuple[str, ...]) -> web.Response:
    text = "\n".join(reasons or ("ok",)) + "\n"
    return web.Response(status=503 if reasons else 200, text=encodable(text))


class MetricSource(Protocol):
    """Answers a scrape from memory."""

    def scrape(self, form: Form) -> bytes: ...


class ProbeState(NamedTuple):
    """Why a process is not alive, and why it is not ready."""

    not_alive: tuple[str, ...]
    not_ready: tuple[str, ...]


class WebServer:
    """The HTTP server of the daemon or the controller."""

    def __init__(
        self,
        options: WebOptions,
        exporter: MetricSource,
        state: Callable[[], NodeState | ProbeState],
        routes: Iterable[web.RouteDef] = (),
    ) -> None:
        self._options = options
        self._exporter = exporter
        self._state = state
        self._token: credentials.Reloading[bytes] | None = None
        self._listener: Listener | None = None
        self.port = options.listen[1]
        self.tasks = Tasks()
        app = web.Application()
        app.add_routes(
            [
                web.get("/metrics", self._metrics),
                web.get("/healthz", self._healthz),
                web.get("/readyz", self._readyz),
                *routes,
            ]
        )
        self._runner = web.AppRunner(
            app,
            access_log=None,
            logger=_request_logger,
            shutdown_timeout=0.5,
            keepalive_timeout=IDLE_SECONDS,
            max_line_size=_MAX_LINE_BYTES,
            max_field_size=_MAX_LINE_BYTES,
            max_headers=_MAX_HEADERS,
            lingering_time=0,
            auto_decompress=False,
        )

    async def start(self) -> None:
        tls = credentials.follow_tls(self._options)
        self._token = credentials.follow_token(self._options.token_file)
        await self._runner.setup()
        server = self._runner.server
        assert server is not None
        # A middleware would be too late: aiohttp answers `Expect` first, and fails on one that is not UTF-8.
        server.request_handler = functools.partial(self._check_request, server.request_handler)
        server.request_factory = functools.partial(_without_host, server.request_factory)
        self._listener = Listener(self._options.listen, server, tls.current if tls else None, self.tasks)
        self._listener.start()
        self.port = self._listener.port
        host = self._options.listen[0] or "0.0.0.0"
        shown = f"[{host}]" if ":" in host else host
        logger.info("listening on %s://%s:%d", "https" if tls else "http", shown, self.port)
        if self._token and not tls:
            logger.warning("the token travels in the clear; add --tls-cert and --tls-key")

    async def stop(self) -> None:
        if self._listener is not None:
            await self._listener.close()
            self._listener = None
        if self._runner.server is not None:
            await self._runner.cleanup()

    async def _check_request(self, handler: _Handler, request: web.BaseRequest) -> web.StreamResponse:
        if request.method not in (hdrs.METH_GET, hdrs.METH_HEAD):
            return _refusal(405, "only GET and HEAD are served", Allow="GET, HEAD")
        if request.body_exists:
            return _refusal(413, "a request may have no body")
        if request.headers.get(hdrs.EXPECT, "").lower() not in ("", "100-continue"):
            return _refusal(417, "the Expect header may only be 100-continue")
        if request.path not in PROBES:
            if not self._authenticated(request):
                return self._challenge(request)
            if self._listener is not None:
                self._listener.keep(request.transport)
        return await handler(request)

    def _authenticated(self, request: web.BaseRequest) -> bool:
        if self._options.tls_client_ca is not None and request.get_extra_info("peercert"):
            return True
        if self._token is not None:
            proxied = request.headers.get(credentials.TOKEN_HEADER)
            offered = f"Bearer {proxied}" if proxied else request.headers.get(hdrs.AUTHORIZATION, "")
            return credentials.presents(offered, self._token.current())
        return self._options.tls_client_ca is None

    def _challenge(self, request: web.BaseRequest) -> web.Response:
        if self._token is None:
            return _refusal(403, "a client certificate is required")
        response = _refusal(401, "a valid bearer token is required; in a browser, give it as the password")
        # Basic opens the browser's own prompt. Our page would reopen it at each poll, so it has a form.
        for scheme in ("Bearer",) if "X-Requested-With" in request.headers else ("Bearer", "Basic"):
            response.headers.add(hdrs.WWW_AUTHENTICATE, f'{scheme} realm="npu-observe"')
        return response

    async def _metrics(self, request: web.Request) -> web.Response:
        form = _form(request.headers.get(hdrs.ACCEPT, ""), request.headers.get(hdrs.ACCEPT_ENCODING, ""))
        headers = {
            hdrs.CONTENT_TYPE: CONTENT_TYPE_OPENMETRICS if form.openmetrics else CONTENT_TYPE_PLAIN_0_0_4
        }
        if form.gzipped:
            headers[hdrs.CONTENT_ENCODING] = "gzip"
        return web.Response(body=self._exporter.scrape(form), headers=headers)

    async def _healthz(self, request: web.Request) -> web.Response:
        return _probe_response(self._state().not_alive)

    async def _readyz(self, request: web.Request) -> web.Response:
        state = self._state()
        if state.not_alive:
            return _probe_response(tuple(dict.fromkeys(state.not_alive + state.not_ready)))
        # A rollout must not wait for nodes that have no chips, but must stop at one that lost its tenants'.
        is_idle = isinstance(state, NodeState) and state.searched and not state.devices and not state.claims
        if is_idle and request.query.get("idle") == "ok":
            return web.Response(text="idle: no chips\n")
        return _probe_response(state.not_ready)


def _refusal(status: int, reason: str, **headers: str) -> web.Response:
    response = web.Response(status=status, text=f"{reason}\n", headers=headers)
    response.force_close()
    return response
