"""Chooses a proxy from the environment by Go's rules, so that we go the same way as kubectl.

Python's own rules ignore address ranges in NO_PROXY, which is how clusters exempt their services.
"""

import ipaddress
import os
from collections.abc import Mapping
from urllib.parse import urlsplit

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def proxy_for(url: str, environ: Mapping[str, str] = os.environ) -> str | None:
    """Returns the proxy's URL, or None for a direct connection."""

    def variable(name: str) -> str:
        return (environ.get(name.upper()) or environ.get(name, "")).strip()

    parts = urlsplit(url)
    if not (proxy := variable(f"{parts.scheme}_proxy")):
        return None
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    address = _address(host)
    if host == "localhost" or (address and address.is_loopback):
        return None
    if any(_matches(entry.strip(), host, port) for entry in variable("no_proxy").lower().split(",")):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _address(host: str) -> _Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _matches(entry: str, host: str, port: int) -> bool:
    if entry == "*":
        return True
    address = _address(host)
    try:
        if "/" in entry or _address(entry):
            return address is not None and address in ipaddress.ip_network(entry, strict=False)
        parts = urlsplit(f"//{entry}")
        if not parts.hostname or parts.port not in (None, port):
            return False
    except ValueError:
        return False
    if address:
        return address == _address(parts.hostname)
    name = parts.hostname.removeprefix("*")  # with a leading dot, only subdomains match
    return host == name or host.endswith(name if name.startswith(".") else f".{name}")
