"""Loads the server's certificate and token, and reloads them when their files change."""

import base64
import hmac
import logging
import os
import ssl
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from dra.util.errors import InputError
from dra.util.text import read_text
from npu_observe.web_options import WebOptions

logger = logging.getLogger(__name__)
_Loaded = TypeVar("_Loaded")
CHECK_SECONDS = 1.0
TOKEN_HEADER = "X-Npu-Observe-Token"  # for the API server's pod proxy, which drops Authorization


class Reloading(Generic[_Loaded]):
    """A value that is reloaded when its files change. After a bad change, the last good value stays."""

    def __init__(self, paths: Sequence[Path], load: Callable[[], _Loaded]) -> None:
        self._paths = paths
        self._load = load
        self._checked_at = time.monotonic()
        self._seen = self._versions()
        self._value = load()

    def current(self) -> _Loaded:
        now = time.monotonic()
        if now - self._checked_at >= CHECK_SECONDS:
            self._checked_at = now
            if (versions := self._versions()) != self._seen:
                self._seen = versions
                try:
                    self._value = self._load()
                    logger.info("reloaded %s", self._paths[0])
                except InputError as error:
                    logger.warning("%s; keeping the previous one", error)
        return self._value

    def _versions(self) -> list[tuple[int, int, int] | None]:
        versions: list[tuple[int, int, int] | None] = []
        for path in self._paths:
            try:
                status = os.stat(path)
                versions.append((status.st_ino, status.st_ctime_ns, status.st_size))
            except OSError:
                versions.append(None)
        return versions


def follow_tls(options: WebOptions) -> Reloading[ssl.SSLContext] | None:
    cert, key, client_ca = options.tls_cert, options.tls_key, options.tls_client_ca
    if cert is None and key is None and client_ca is None:
        return None
    if cert is None or key is None:
        raise InputError("TLS needs both --tls-cert and --tls-key")
    paths = [cert, key, client_ca] if client_ca else [cert, key]
    return Reloading(paths, lambda: _context(cert, key, client_ca))


def _context(cert: Path, key: Path, client_ca: Path | None) -> ssl.SSLContext:
    def refuse_password() -> bytes:  # OpenSSL would otherwise ask the terminal
        raise InputError(f"{key}: the key is encrypted; store it without a passphrase")

    for path in (cert, key):
        read_text(path)  # OpenSSL does not say which file it missed
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        context.load_cert_chain(cert, key, password=refuse_password)
    except OSError as error:
        raise InputError(f"{cert} and {key}: not a PEM certificate and its own key") from error
    if client_ca is not None:
        try:
            # Bundles carry comments in any language, and OpenSSL takes only ASCII here.
            context.load_verify_locations(cadata=read_text(client_ca).encode("ascii", "ignore").decode())
        except (OSError, ValueError) as error:
            raise InputError(f"{client_ca}: holds no PEM certificate") from error
        # Kubelet's probes bring none, so each request is checked instead of the handshake.
        context.verify_mode = ssl.CERT_OPTIONAL
    return context


def follow_token(path: Path | None) -> Reloading[bytes] | None:
    return None if path is None else Reloading([path], lambda: read_token(path))


def read_token(path: Path) -> bytes:
    return parse_token(read_text(path), str(path))


def parse_token(text: str, source: str) -> bytes:
    words = text.split()
    if len(words) != 1 or not (words[0].isascii() and words[0].isprintable()):
        raise InputError(f"{source}: must hold one token, in ASCII and without spaces")
    return words[0].encode()


def presents(authorization: str, token: bytes) -> bool:
    """Whether the header has the token, as a bearer token or, for browsers, as any user's password."""
    scheme, _, value = authorization.partition(" ")
    offered = value.strip().encode(errors="replace")
    if scheme.lower() == "basic":
        try:
            offered = base64.b64decode(offered).partition(b":")[2]
        except ValueError:
            return False
    elif scheme.lower() != "bearer":
        return False
    return hmac.compare_digest(offered, token)
