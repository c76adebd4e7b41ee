"""Runs one of our commands in a node's daemon container, as `kubectl exec` does."""

import json
from typing import Any
from urllib.parse import urlencode

from dra.kube.client import CORE_API, ApiError, Client, object_path
from dra.util.errors import UserError
from npu_observe.api.pod_proxy import find_daemon

_SECONDS = 300.0  # a chip that hangs makes doctor wait
_STDOUT, _STDERR, _STATUS = 1, 2, 3


async def run_in_daemon(client: Client, node: str, namespace: str | None, *words: str) -> Any:
    """Returns the JSON that the command prints. The command gets the daemon's own options too."""
    daemon = await find_daemon(client, node, namespace)
    if problem := daemon.why_down():
        raise UserError(problem)
    serve = [*daemon.container.get("command", ["npu-observe"]), *daemon.container.get("args", ())]
    at = serve.index("serve")
    command = [*serve[:at], *words, *serve[at + 1 :]]
    query = {"container": daemon.container["name"], "command": command, "stdout": "true", "stderr": "true"}
    path = f"{object_path(CORE_API, 'pods', daemon.name, daemon.namespace)}/exec"
    try:
        streams = await client.streams(f"{path}?{urlencode(query, doseq=True)}", _SECONDS)
    except ApiError as error:
        if error.status != 403:
            raise
        right = f"the rights to get and create pods/exec in namespace {daemon.namespace}"
        raise UserError(f"{words[0]} --node needs {right}") from error
    try:
        return json.loads(streams.get(_STDOUT, b""))
    except ValueError:
        said = streams.get(_STDERR, b"").decode(errors="replace").strip().rpartition("\n")[2]
        ending = streams.get(_STATUS, b"the connection was lost").decode(errors="replace")
        raise UserError(f"{words[0]} gave no report in {daemon}: {(said or ending)[:400]}") from None
