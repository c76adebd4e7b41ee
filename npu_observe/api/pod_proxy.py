"""Reaches a node's daemon through the API server's pod proxy, with the user's own rights."""

import base64
import itertools
import json
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from dra.kube.client import CORE_API, ApiError, Client, Json, object_path
from dra.kube.objects.event import event_time
from dra.util.errors import InputError, UserError
from dra.util.text import decode
from npu_observe.web.credentials import TOKEN_HEADER, parse_token, read_token

DAEMON_LABEL = "app.kubernetes.io/name=npu-observe"
_DEFAULT_PORT = 9482


@dataclass(frozen=True, slots=True)
class DaemonPod:
    """The pod of one node's daemon, and how its HTTP port is set up."""

    node: str
    pod: Json
    container: Json

    def __str__(self) -> str:
        return f"the daemon of {self.node} (pod {self.namespace}/{self.name})"

    @property
    def namespace(self) -> str:
        return str(self.pod["metadata"]["namespace"])

    @property
    def name(self) -> str:
        return str(self.pod["metadata"]["name"])

    def option(self, name: str) -> str:
        """The value of one of the daemon's flags, else of its variable. As in the daemon, the last wins."""
        line = (*self.container.get("command", ()), *self.container.get("args", ()))
        words = [part for word in line for part in word.split("=", 1)]
        if values := [value for flag, value in itertools.pairwise(words) if flag == f"--{name}"]:
            return str(values[-1])
        variables = {each["name"]: each.get("value", "") for each in self.container.get("env", ())}
        return str(variables.get(f"NPU_OBSERVE_{name.upper().replace('-', '_')}", ""))

    @property
    def proxy_path(self) -> str:
        port = self.option("listen").rpartition(":")[2]
        scheme = "https" if self.option("tls-cert") else "http"
        target = f"{scheme}:{self.name}:{port if port.isdecimal() else _DEFAULT_PORT}"
        return f"{object_path(CORE_API, 'pods', target, self.namespace)}/proxy"

    def token_secret(self) -> tuple[str, str] | None:
        """The name and key of the Secret that is mounted as the daemon's token file."""
        file = PurePosixPath(self.option("token-file"))
        mounts = self.container.get("volumeMounts", ())
        mounted = {each["name"] for each in mounts if PurePosixPath(each["mountPath"]) == file.parent}
        for volume in self.pod["spec"].get("volumes", ()):
            if volume["name"] in mounted and (secret := volume.get("secret")):
                keys = {each["path"]: each["key"] for each in secret.get("items", ())}
                return secret["secretName"], keys.get(file.name, file.name)
        return None

    def down_reason(self) -> str:
        """Empty while its container runs."""
        status = self.pod.get("status", {})
        states = {each["name"]: each.get("state", {}) for each in status.get("containerStatuses", ())}
        state = states.get(self.container["name"], {})
        if "running" in state or (not state and status.get("phase") == "Running"):
            return ""
        details = state.get("waiting") or state.get("terminated") or {}
        return str(details.get("reason") or status.get("phase", "Pending"))

    def why_down(self) -> str:
        """The same in a sentence."""
        if not (reason := self.down_reason()):
            return ""
        logs = f"kubectl logs --namespace {self.namespace} {self.name}"
        return f"{self} is not running: {reason}; see `{logs}`"


async def find_daemon(client: Client, node: str, namespace: str | None) -> DaemonPod:
    """Any tenant can copy our label. So unless the namespace is given, only a pod with hostPID counts."""
    scope = f"{object_path(CORE_API, 'namespaces', namespace)}/pods" if namespace else f"{CORE_API}/pods"
    try:
        pods = await client.items(scope, labelSelector=DAEMON_LABEL, fieldSelector=f"spec.nodeName={node}")
    except ApiError as error:
        if error.status == 403 and not namespace:
            raise UserError("you may not list the pods of all namespaces; give --daemon-namespace") from error
        raise
    found = [each for pod in pods if namespace or pod["spec"].get("hostPID") for each in daemons_in(pod)]
    if not found:
        where = f"in namespace {namespace} " if namespace else ""
        listing = f"kubectl get pods --all-namespaces --output wide --selector {DAEMON_LABEL}"
        raise UserError(f"no npu-observe daemon {where}runs on a node named {node}; see `{listing}`")
    if len(namespaces := sorted({each.namespace for each in found})) > 1:
        raise InputError(f"{node} has daemons in {' and '.join(namespaces)}; give --daemon-namespace")
    return min(found, key=lambda each: (bool(each.why_down()), "deletionTimestamp" in each.pod["metadata"]))


def daemons_in(pod: Json) -> list[DaemonPod]:
    return [
        DaemonPod(pod["spec"].get("nodeName", ""), pod, each)
        for each in pod["spec"]["containers"]
        if "serve" in (*each.get("command", ()), *each.get("args", ()))
    ]


async def node_of_pod(client: Client, name: str, namespace: str | None) -> str:
    """A pod that is gone is found by its Events. With no namespace, the context's wins over the others."""
    for scope in (namespace,) if namespace else (client.namespace, None):
        try:
            nodes = await _nodes_of(client, name, scope)
        except ApiError as error:
            if error.status != 403 or namespace:
                raise
            continue
        if len(nodes) > 1:
            raise InputError(f"there is a pod {name} in {' and '.join(sorted(nodes))}; give -n NAMESPACE")
        for node in nodes.values():
            if not node:
                raise UserError(f"pod {name} has no node yet; `npu-observe explain pod {name}` says why")
            return node
    where = f" in namespace {namespace}" if namespace else ""
    raise UserError(f"found no pod {name}{where}; for a claim, an id or an old pod, give --node NODE")


async def _nodes_of(client: Client, name: str, namespace: str | None) -> dict[str, str]:
    """The pod's node, by namespace."""
    prefix = object_path(CORE_API, "namespaces", namespace) if namespace else CORE_API
    if pods := await client.items(f"{prefix}/pods", fieldSelector=f"metadata.name={name}"):
        return {pod["metadata"]["namespace"]: pod["spec"].get("nodeName", "") for pod in pods}
    about = f"involvedObject.kind=Pod,involvedObject.name={name}"
    events = sorted(await client.items(f"{prefix}/events", fieldSelector=about), key=event_time)
    hosts = ((event["metadata"]["namespace"], event.get("source", {}).get("host")) for event in events)
    return {where: host for where, host in hosts if host}


class PodProxy:
    """Sends GETs to one node's daemon. After a failure it looks again, as the pod may have been replaced."""

    def __init__(self, client: Client, node: str, namespace: str | None, token_file: Path | None) -> None:
        self._client = client
        self._node = node
        self._namespace = namespace
        self._token_file = token_file
        self._daemon: DaemonPod | None = None
        self._secret_token: bytes | None = None

    async def get(self, path: str) -> tuple[int, bytes]:
        daemon, self._daemon = self._daemon, None
        if daemon is None:
            daemon = await find_daemon(self._client, self._node, self._namespace)
            if problem := daemon.why_down():
                raise UserError(problem)
            self._secret_token = None if self._token_file else await self._read_secret(daemon)
        token = read_token(self._token_file) if self._token_file else self._secret_token
        # The API server takes the Authorization header for itself, and passes the others on.
        headers = {TOKEN_HEADER: token.decode()} if token else {}
        status, body = await self._client.get_raw(f"{daemon.proxy_path}{path}", headers)
        if problem := _refusal(daemon, status, body, bool(token)):
            raise UserError(problem)
        self._daemon = daemon
        return status, body

    async def _read_secret(self, daemon: DaemonPod) -> bytes | None:
        if (found := daemon.token_secret()) is None:
            return None
        name, key = found
        source = f"Secret {daemon.namespace}/{name}"
        try:
            secret = await self._client.get(object_path(CORE_API, "secrets", name, daemon.namespace))
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            problem = f"you may not read {source}" if error.status == 403 else f"{source} is gone"
            raise UserError(f"{daemon} wants a token, and {problem}; give --token-file") from error
        return parse_token(decode(base64.b64decode(secret.get("data", {}).get(key, "")), source), source)


def _refusal(daemon: DaemonPod, status: int, body: bytes, sent_token: bool) -> str:
    """The API server refuses with a Status object, and the daemon with plain text."""
    if status in (200, 400):
        return ""
    try:
        answer = json.loads(body)
        message = str(answer["message"])[:300] if answer["kind"] == "Status" else ""
    except (ValueError, LookupError, TypeError, RecursionError):
        message = ""
    forward = f"run `kubectl port-forward --namespace {daemon.namespace} {daemon.name} 9482` and give --url"
    if message and status == 403:
        right = f"the right to get pods/proxy in namespace {daemon.namespace}"
        return f"to read the daemon of {daemon.node}, you need {right}: {message}"
    if message:
        return f"the API server cannot reach {daemon}: {message}; if a NetworkPolicy keeps it out, {forward}"
    if status == 401:
        problem = "refuses the token, or is of an older release" if sent_token else "wants a token"
        return f"{daemon} {problem}; give {'a valid ' * sent_token}--token-file, or {forward}"
    if status == 403:
        return f"{daemon} admits only client certificates, which the API server cannot pass on; {forward}"
    return ""
