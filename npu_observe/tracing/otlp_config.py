"""Reads `--otlp-endpoint` and the standard OTLP variables, without importing OpenTelemetry."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from dra.util.errors import InputError

_HOST = re.compile(r"[\w.:%-]+", re.ASCII)
CLEARTEXT_FIX = "if they hold a secret, use an https:// endpoint"


@dataclass(frozen=True, slots=True)
class OtlpConfig:
    """The OTLP endpoint to which spans are sent, and its protocol."""

    protocol: str  # "grpc" or "http/protobuf"
    host: str
    port: int
    tls: bool
    path: str = ""  # HTTP only
    has_headers: bool = False

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.tls else 'http'}://{host}:{self.port}{self.path}"

    @property
    def cleartext_warning(self) -> str | None:
        """What to tell the operator if headers, which usually hold a key, would be sent without TLS."""
        if self.tls or not self.has_headers:
            return None
        return f"the OTLP headers travel in the clear to {self.url}"


def otlp_variable(name: str, environ: Mapping[str, str]) -> str:
    """`OTEL_EXPORTER_OTLP_<name>`, or the form for traces that overrides it."""
    specific = environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}", "").strip()
    return specific or environ.get(f"OTEL_EXPORTER_OTLP_{name}", "").strip()


def find_otlp_config(option: str | None, environ: Mapping[str, str] = os.environ) -> OtlpConfig | None:
    """None when export is off. Raises InputError for an endpoint or protocol that cannot work."""
    option = (option or "").strip()
    endpoint = option or otlp_variable("ENDPOINT", environ)
    if (
        not endpoint
        or environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
        or environ.get("OTEL_TRACES_EXPORTER", "").strip().lower() == "none"
    ):
        return None
    bare = "://" not in endpoint
    # The endpoint is never quoted back: a mistyped one can hold a password.
    try:
        parts = urlsplit(f"//{endpoint}" if bare else endpoint)
        port = parts.port
    except ValueError:
        raise InputError("the OTLP endpoint has a bad port or address; write host:4317") from None
    if parts.username is not None or parts.query:
        raise InputError("the OTLP endpoint holds a user or a query; put them in OTEL_EXPORTER_OTLP_HEADERS")
    if parts.scheme not in ("", "http", "https") or not _HOST.fullmatch(parts.hostname or "") or port == 0:
        raise InputError("the OTLP endpoint must be host:port, http://host:port or https://host:port")

    path = parts.path.rstrip("/")
    named = otlp_variable("PROTOCOL", environ).lower()
    protocol = named or ("http/protobuf" if path or port == 4318 else "grpc")
    if protocol not in ("grpc", "http/protobuf"):
        raise InputError(f"OTEL_EXPORTER_OTLP_PROTOCOL is {named[:40]!r}; use grpc or http/protobuf")
    if bare:
        insecure = otlp_variable("INSECURE", environ).lower()
        implied = port == 443 or bool(otlp_variable("CERTIFICATE", environ))
        tls = insecure == "false" or (insecure != "true" and implied)
        port = port or (4317 if protocol == "grpc" else 4318)
    else:
        tls = parts.scheme == "https"
        port = port or (443 if tls else 80)
    if protocol == "grpc":
        path = ""
    elif not option and environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "").strip():
        path = parts.path or "/"  # the standard has this one used as it is
    elif not path.endswith("/v1/traces"):
        path += "/v1/traces"
    return OtlpConfig(
        protocol, parts.hostname or "", port, tls, path, bool(otlp_variable("HEADERS", environ))
    )
