"""Reads a daemon's API. It uses http.client, as importing aiohttp would triple a command's start-up time."""

import http.client
import json
import re
import socket
import ssl
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from urllib.parse import quote, urlsplit

from dra.util.errors import InputError, UserError
from npu_observe.web.credentials import read_token

TIMEOUT_SECONDS = 5
MAX_ANSWER_BYTES = 32 * 1024 * 1024
_REFUSALS = {
    401: "wants a valid token; give --token-file",
    403: "wants a client certificate; give --tls-client-cert and --tls-client-key",
}


class ClientOptions(NamedTuple):
    """The daemon's address and the credentials for it. Field `a_b` is the flag `--a-b`."""

    url: str
    token_file: Path | None = None
    tls_ca: Path | None = None
    tls_server_name: str | None = None
    tls_client_cert: Path | None = None
    tls_client_key: Path | None = None


def _tls(options: ClientOptions) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=options.tls_ca)
    except OSError as error:
        raise InputError(f"--tls-ca: cannot load {options.tls_ca}: {error.strerror}") from error
    if options.tls_client_key and not options.tls_client_cert:
        raise InputError("--tls-client-key needs --tls-client-cert")
    if options.tls_client_cert:
        try:
            context.load_cert_chain(options.tls_client_cert, options.tls_client_key)
        except OSError as error:
            problem = f"cannot load {options.tls_client_cert} with its key: {error.strerror}"
            raise InputError(f"--tls-client-cert: {problem}") from error
    return context


def _authorization(token_file: Path | None) -> dict[str, bytes]:
    return {"Authorization": b"Bearer " + read_token(token_file)} if token_file else {}


class DaemonApi(Protocol):
    """A daemon's JSON API, however it is reached."""

    def get(self, route: str, key: str) -> dict[str, Any]:
        """The document at `/api/v1/<route>`; `key` tells it from another program's answer."""


def parse_answer(source: str, status: int, body: bytes, key: str, hint: str) -> dict[str, Any]:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        document = None
    if isinstance(document, dict) and status == 200 and key in document:
        return document
    if isinstance(document, dict) and isinstance(document.get("error"), str):
        raise UserError(f"{source}: {document['error'][:400]}")
    raise UserError(f"{source} does not answer like npu-observe (HTTP {status}); {hint}")


class DaemonClient:
    """A client of one daemon's JSON API. It uses no proxy and follows no redirect."""

    def __init__(self, options: ClientOptions) -> None:
        secured = bool(
            options.tls_ca or options.tls_client_cert or options.tls_client_key or options.tls_server_name
        )
        url = options.url.strip()
        bare = "://" not in url
        try:
            parts = urlsplit(f"{'https' if secured else 'http'}://{url}" if bare else url)
            port = parts.port or (9482 if bare else 443 if parts.scheme == "https" else 80)
            (parts.hostname or "").encode("idna")
        except ValueError as error:
            raise InputError("--url: bad host or port; write http://HOST:9482") from error
        if parts.scheme not in ("http", "https") or not re.fullmatch(r"[\w.:%-]+", parts.hostname or ""):
            raise InputError("--url: write http://HOST:9482 or https://HOST:9482")
        if parts.username is not None:
            raise InputError("--url: holds a user; give the token with --token-file")
        if secured and parts.scheme == "http":
            raise InputError("the --tls options need an https:// --url")
        self._address = (parts.hostname or "", port)
        self._prefix = quote(parts.path.rstrip("/"), safe="/%:", errors="replace")
        self._tls = _tls(options) if parts.scheme == "https" else None
        self._server_name: str = options.tls_server_name or self._address[0]
        self._token_file: Path | None = options.token_file
        self.url = f"{parts.scheme}://{parts.netloc}{'' if parts.port or not bare else ':9482'}{self._prefix}"

    def get(self, route: str, key: str) -> dict[str, Any]:
        try:
            status, body = self._request(f"{self._prefix}/api/v1/{route}")
        except ssl.SSLCertVerificationError as error:
            problem = f"{error.verify_message.rstrip('.')}; see --tls-ca and --tls-server-name"
            raise UserError(f"{self.url} is not trusted: {problem}") from error
        except (ConnectionRefusedError, TimeoutError, socket.gaierror) as error:
            hint = "give --node NODE or --url, or run `kubectl port-forward POD 9482`"
            raise UserError(f"cannot reach {self.url}: {error.strerror or error}; {hint}") from error
        except (OSError, ValueError, http.client.HTTPException) as error:
            hint = (
                "does it serve plain http, or refuse the certificate?"
                if self._tls
                else "does it serve https?"
            )
            raise UserError(f"cannot talk to {self.url}: {str(error)[:120]}; {hint}") from error
        if status in _REFUSALS:
            raise UserError(f"{self.url} {_REFUSALS[status]}")
        return parse_answer(self.url, status, body, key, "check --url, and the daemon's release")

    def _request(self, target: str) -> tuple[int, bytes]:
        headers = _authorization(self._token_file)  # read each time, as it may be rotated
        connection = http.client.HTTPConnection(*self._address, timeout=TIMEOUT_SECONDS)
        try:
            connection.connect()
            if self._tls:
                connection.sock = self._tls.wrap_socket(connection.sock, server_hostname=self._server_name)
            connection.request("GET", target, headers=headers)
            response = connection.getresponse()
            return response.status, response.read(MAX_ANSWER_BYTES)
        finally:
            connection.close()
