"""Defines the options of the HTTP server, which the daemon and the controller share."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True, kw_only=True)
class WebOptions:
    """The address and the credentials of the HTTP server."""

    listen: tuple[str, int] = ("", 9482)  # an empty host is every address
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    token_file: Path | None = None
