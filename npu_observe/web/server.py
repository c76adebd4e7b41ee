"""Serves /metrics, the probes and any further routes, and authenticates requests."""

import functools
import logging
from collections.abc import Callable, Iterable

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.exposition import choose_encoder
from prometheus_client.openmetrics.exposition import CONTENT_TYPE_LATEST as CONTENT_TYPE_OPENMETRICS

from dra.model.node import NodeState
from npu_observe.metrics.exporter import Exporter, Form
from npu_observe.settings import WebOptions
from npu_observe.web import credentials
from npu_observe.web.listener import IDLE_SECONDS, Listener

logger = logging.getLogger(__name__)

PROBES = ("/healthz", "/readyz")
_MAX_LINE_BYTES = 8190
_MAX_HEADERS = 64


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a traceback for each malformed request, which would let any client fill the log."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | ConnectionError))


_request_logger = logging.getLogger(f"{__name__}.requests")
_request_logger.addFilter(_is_our_fault)


@functools.lru_cache(maxsize=16)
def _form(accept: str, accept_encoding: str) -> Form:
    codings = [coding.replace(" ", "").partition(";q=") for coding in accept_encoding.lower().split(",")]
    return Form(
        openmetrics=choose_encoder(accept)[1].startswith("application/openmetrics-text"),
        gzipped=any(name == "gzip" and (not weight or weight.strip("0.")) for name, _, weight in codings),
    )


def _probe_response(reasons: tuple[str, ...]) -> web.Response:
    return web.Response(status=503 if reasons else 200, text="\n".join(reasons or ("ok",)) + "\n")


class WebServer:
    """The daemon's HTTP server."""

    def __init__(
        self,
        options: WebOptions,
        exporter: Exporter,
        state: Callable[[], NodeState],
        routes: Iterable[web.RouteDef] = (),
    ) -> None:
        self._options = options
        self._exporter = exporter
        self._state = state
        self._token: credentials.Reloading[bytes] | None = None
        self._listener: Listener | None = None
        self.port = options.listen[1]
        app = web.Application(middlewares=[self._gate])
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
        assert self._runner.server is not None
        self._listener = Listener(self._options.listen, self._runner.server, tls.current if tls else None)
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

    @web.middleware
    async def _gate(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.method not in (hdrs.METH_GET, hdrs.METH_HEAD):
            return _refusal(405, "only GET and HEAD are served", Allow="GET, HEAD")
        if request.body_exists:
            return _refusal(413, "a request may have no body")
        if request.path not in PROBES:
            if not self._authenticated(request):
                return self._challenge()
            if self._listener is not None:
                self._listener.keep(request.transport)
        return await handler(request)

    def _authenticated(self, request: web.Request) -> bool:
        if self._options.tls_client_ca is not None and request.get_extra_info("peercert"):
            return True
        if self._token is not None:
            return credentials.presents(request.headers.get(hdrs.AUTHORIZATION, ""), self._token.current())
        return self._options.tls_client_ca is None

    def _challenge(self) -> web.Response:
        if self._token is None:
            return _refusal(403, "a client certificate is required")
        response = _refusal(401, "a valid bearer token is required")
        for scheme in ("Bearer", "Basic"):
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
        # A rollout must not wait for nodes that have no chips, but must stop at one that lost its tenants'.
        if request.query.get("idle") == "ok" and state.searched and not state.devices and not state.claims:
            return web.Response(text="idle: no chips\n")
        return _probe_response(state.not_ready)


def _refusal(status: int, reason: str, **headers: str) -> web.Response:
    response = web.Response(status=status, text=f"{reason}\n", headers=headers)
    response.force_close()
    return response
