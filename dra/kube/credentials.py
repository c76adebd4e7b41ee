"""Keeps credentials that expire fresh: token files, and what exec plugins print.

The Kubernetes library reads both only once, and goes on anonymously if a plugin fails.
"""

import asyncio
import base64
import contextlib
import json
import logging
import math
import os
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from subprocess import DEVNULL, PIPE

from dra.kube.decoding import Json, decode
from dra.kube.kubeconfig import Context
from dra.util.clock import Clock
from dra.util.errors import InputError
from dra.util.tasks import wait_for
from dra.util.text import read_text

log = logging.getLogger(__name__)
TOKEN_FILE_SECONDS = 60.0
PLUGIN_SECONDS = 60.0  # unless a person is logging in
_REAP_SECONDS = 1.0
_STATIC_FIELDS = {"token", "username", "client-certificate", "client-certificate-data"}
_CLUSTER_FIELDS = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "certificate-authority-data",
    "proxy-url",
)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Credential:
    """A bearer token, a client certificate, or both. It is empty where the kubeconfig's own never change."""

    token: str = ""
    certificate: str = ""  # PEM, followed by its key
    expires_at: float = math.inf  # on the monotonic clock


class Credentials:
    """Fetches a context's credential, and again once it has expired or the server has refused it."""

    def __init__(self, context: Context, clock: Clock) -> None:
        self._context = context
        self._clock = clock
        self._lock = asyncio.Lock()
        self._current: Credential | None = None
        self._last_token = str(context.user.get("token", ""))

    async def current(self) -> Credential:
        """Raises InputError if there is none to be had."""
        async with self._lock:
            if self._current is None or self._clock.monotonic() >= self._current.expires_at:
                self._current = await self._fetch()
            return self._current

    def discard(self, refused: Credential) -> None:
        if self._current is refused:
            self._current = None

    async def _fetch(self) -> Credential:
        user = self._context.user
        if "tokenFile" in user:
            return self._read_token(Path(user["tokenFile"]))
        if "exec" in user and not _STATIC_FIELDS & user.keys():  # as in kubectl, those come first
            return await self._run_plugin(user["exec"])
        return Credential()

    def _read_token(self, path: Path) -> Credential:
        """The last token stays in use while the file is being replaced."""
        try:
            if not (token := read_text(path).strip()):
                raise InputError(f"{path}: the token file is empty")
            self._last_token = token
        except InputError as error:
            if not self._last_token:
                raise
            log.warning("%s; using the last token", error)
        return Credential(self._last_token, expires_at=self._clock.monotonic() + TOKEN_FILE_SECONDS)

    async def _run_plugin(self, plugin: Json) -> Credential:
        name = f"the credential plugin {plugin.get('command')} of {self._context.source}"
        try:
            output = await _run(plugin, self._context.cluster, name)
        except FileNotFoundError as error:
            hint = " ".join(str(plugin.get("installHint") or "install it, or put it on PATH").split())
            raise InputError(f"{name} was not found; {hint}") from error
        except TimeoutError as error:
            raise InputError(f"{name} did not end in {PLUGIN_SECONDS:.0f} s") from error
        except (OSError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"cannot run {name}: {error}") from error
        try:
            answer = decode(output)
            status, lifetime = answer["status"], math.inf
            if answer["apiVersion"] != plugin.get("apiVersion"):
                raise InputError(f"{name} answered in {answer['apiVersion']}; correct its apiVersion")
            if expiry := status.get("expirationTimestamp"):
                lifetime = datetime.fromisoformat(expiry).timestamp() - self._clock.time()
            certificate = status.get("clientCertificateData", "")
            credential = Credential(
                status.get("token", "").strip(),
                certificate and f"{certificate}\n{status['clientKeyData']}",
                self._clock.monotonic() + lifetime,
            )
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{name} printed no valid ExecCredential") from error
        if not (credential.token or credential.certificate):
            raise InputError(f"{name} gave neither a token nor a certificate")
        return credential


async def _run(plugin: Json, cluster: Json, name: str) -> bytes:
    interactive = plugin.get("interactiveMode") != "Never" and os.isatty(0)
    if plugin.get("interactiveMode") == "Always" and not interactive:
        raise InputError(f"{name} needs a terminal")
    spec: Json = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    variables = {each["name"]: str(each["value"]) for each in plugin.get("env") or ()}
    process = await asyncio.create_subprocess_exec(
        plugin["command"],
        *map(str, plugin.get("args") or ()),
        env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": json.dumps(request)},
        stdin=None if interactive else DEVNULL,
        stdout=PIPE,
        stderr=None if interactive else PIPE,  # a person must see its prompts
    )
    try:
        async with asyncio.timeout(None if interactive else PLUGIN_SECONDS):
            output, complaint = await process.communicate()
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await wait_for(process.wait, _REAP_SECONDS)  # its children can keep its pipes open
    if process.returncode:
        cause = " ".join((complaint or b"").decode(errors="replace").split())[-300:]
        raise InputError(f"{name} ended with status {process.returncode}" + (f": {cause}" if cause else ""))
    return output


def _cluster_info(cluster: Json) -> Json:
    info = {key: cluster[key] for key in _CLUSTER_FIELDS if key in cluster}
    if authority := cluster.get("certificate-authority"):
        info.setdefault("certificate-authority-data", base64.b64encode(Path(authority).read_bytes()).decode())
    for each in cluster.get("extensions") or ():
        if each["name"] == "client.authentication.k8s.io/exec":
            info["config"] = each["extension"]
    return info
