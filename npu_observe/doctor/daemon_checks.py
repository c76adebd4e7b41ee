"""Checks that the running daemon is alive, and that it can write its state."""

import http.client
import os
import ssl

from dra.model.checks import Check, fail, ok, skip
from dra.model.options import DriverMode
from dra.node.controllers.prepare_failures import why_state_is_unwritable
from npu_observe.settings import Settings, WebOptions

_SECONDS = 5


def check_daemon(settings: Settings) -> list[Check]:
    options = settings.node
    if options.driver == DriverMode.OBSERVE_ONLY:
        return [_probes(settings.web)]
    if os.geteuid() and not os.access(options.state_dir, os.W_OK):
        state = skip("state-dir", f"this user may not write in {options.state_dir}", "run as root")
    elif problem := why_state_is_unwritable(options):
        is_plain = options.driver == DriverMode.CONTAINERS
        outcome = "nothing is recovered" if is_plain else "every chip is withheld"
        state = fail("state-dir", f"{problem}, so {outcome}", "free some space, or make it writable")
    else:
        state = ok("state-dir", "it can be written, and so can the CDI directory")
    return [_probes(settings.web), state]


def _probes(web: WebOptions) -> Check:
    host, port = web.listen
    if port == 0:
        return skip("daemon", "its port is chosen when it starts", "give --listen with that port")
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    try:
        for path, fix in (
            ("/healthz", "restart it, and report the error in its log"),
            ("/readyz", "see its log"),
        ):
            status, text = _get(web, host, port, path)
            if status == 503:
                return fail("daemon", f"{path} fails: {'; '.join(text.splitlines())}", fix)
            if status != 200:
                return skip("daemon", f"another program answers on port {port}", "give the daemon's --listen")
    except TimeoutError:
        return fail("daemon", f"it does not answer on port {port}", "restart it, and read its log")
    except (OSError, http.client.HTTPException) as error:
        return skip(
            "daemon", f"cannot ask it on port {port}: {error}", "run doctor in its pod, or give --listen"
        )
    return ok("daemon", "its loops run, and it is ready")


def _get(web: WebOptions, host: str, port: int, path: str) -> tuple[int, str]:
    connection = http.client.HTTPConnection(host, port, timeout=_SECONDS)
    if web.tls_cert:  # as kubelet's probes do, it checks no certificate and sends no secret
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection(host, port, timeout=_SECONDS, context=context)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read(4096).decode(errors="replace")
    finally:
        connection.close()
