"""The processes, namespaces and API of tests/e2e/real-node. Tests use it through tests.support.cluster."""

import contextlib
import ctypes
import http.client
import json
import os
import platform
import ssl
import subprocess
import time
import urllib.parse
from pathlib import Path

from tests.support import tools

SCRIPT = tools.REPOSITORY / "tests/e2e/real-node"
_CLONE_NEWNET = 0x40000000


class ApiError(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status


def obstacle():
    """Why no cluster can run here, or None."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return "the real node needs Linux on x86_64"
    if os.geteuid() != 0:
        return "the real node needs root"
    if not all((tools.DIRECTORY / path).exists() for path in ("conda/bin/kubelet", "debian/usr/bin/etcd")):
        return "the real node's programs are missing: run tests/e2e/real-node install"
    return None


def until(probe, what, timeout=60, period=0.1):
    """Poll until `probe` gives something true, and return that. Retries failed asserts and connects."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if last := probe():
                return last
        except (AssertionError, OSError, http.client.HTTPException) as error:
            last = error
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what}; last saw {last!r}")
        time.sleep(period)


class Machine:
    """The files, processes and network of one node. A subclass sets `environment`, `tls` and `_pid`."""

    def path(self, path):
        """One of the node's files, as seen from outside. Say /run, not /var/run: that link leads out."""
        return Path(f"/proc/{self._pid}/root") / str(path).replace("/var/run/", "/run/", 1).lstrip("/")

    def command(self, *arguments):
        """The command line that runs a program on the node."""
        enter = [
            "nsenter",
            f"--target={self._pid}",
            "--mount",
            "--net",
            "--pid",
            f"--wdns={tools.REPOSITORY}",
        ]
        return [*enter, *map(str, arguments)]

    def run(self, *arguments, input=None, check=True, env=None, timeout=100):
        done = subprocess.run(
            self.command(*arguments),
            input=input or "",
            env=self.environment | (env or {}),
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert not check or done.returncode == 0, f"{arguments}: {done.stdout}{done.stderr}"
        return done

    def kubectl(self, *arguments, input=None):
        return self.run("kubectl", *arguments, input=input).stdout

    @contextlib.contextmanager
    def network(self):
        """Sockets that this thread opens, and processes that it starts, are on the node's network."""
        with open("/proc/thread-self/ns/net") as home, open(f"/proc/{self._pid}/ns/net") as inside:
            _join(inside)
            try:
                yield
            finally:
                _join(home)

    def http(self, url, method="GET", body=None, headers=None, tls=None):
        """Return (status, text) of a request made on the node's network."""
        parts = urllib.parse.urlsplit(url)
        if parts.scheme == "https":
            connection = http.client.HTTPSConnection(parts.netloc, timeout=30, context=tls or self.tls)
        else:
            connection = http.client.HTTPConnection(parts.netloc, timeout=30)
        with contextlib.closing(connection):
            with self.network():
                connection.connect()
            connection.request(method, parts._replace(scheme="", netloc="").geturl(), body, headers or {})
            response = connection.getresponse()
            return response.status, response.read().decode()


class JoinedNode(Machine):
    """A further node, with its own kubelet and containerd. It reaches the others by their `address`."""

    def __init__(self, cluster, name):
        self.name, self.address = name, f"192.0.2.{name.removeprefix('node-')}"
        self.directory = cluster.directory / name
        self.environment = cluster.environment | {"KUBECONFIG": str(self.directory / "kubeconfig")}
        self.tls, self.scratch = cluster.tls, cluster.scratch

    @property
    def lost(self):
        return not (self.directory / "pid").exists()

    @property
    def _pid(self):
        return child_of(int((self.directory / "pid").read_text()))


class RealNode(Machine):
    name, address, lost = "node-1", "192.0.2.1", False

    def __init__(self, directory, gates=None):
        self.directory = Path(directory)
        self.kubeconfig = self.directory / "kubeconfig"
        self.environment = {
            **{name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")},
            "PATH": f"{tools.DIRECTORY}/debian/usr/bin:{tools.DIRECTORY}/conda/bin:{os.environ['PATH']}",
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(self.directory / "kube-cache"),
            "REAL_NODE_DIR": str(self.directory),
            "REAL_NODE_OWNER": str(os.getpid()),
            **({} if gates is None else {"REAL_NODE_GATES": gates}),
        }
        self._resources = {}

    def up(self, api_only=False):
        self._script("up", *(["api-only"] if api_only else []))
        self._pid = child_of(int((self.directory / "pid").read_text()))
        self._token = (self.directory / "tokens.csv").read_text().split(",")[0]
        self.tls = ssl.create_default_context(cafile=self.directory / "tls.crt")

    def down(self):
        self._script("down")

    def stop(self, service):
        """Kill "kubelet" or "apiserver"."""
        self._script("stop", service)

    def start(self, service):
        self._script("start", service)

    def restart(self, service):
        self.stop(service)
        self.start(service)

    def _script(self, *arguments):
        done = subprocess.run([SCRIPT, *arguments], env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, f"real-node {' '.join(arguments)}: {done.stderr}"

    def api(self, method, path, body=None, token=None):
        """Call the API server, as its administrator unless given a token. PATCH is a merge patch."""
        headers = {
            "Authorization": f"Bearer {token or self._token}",
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
        }
        status, text = self.http(f"https://127.0.0.1{path}", method, body and json.dumps(body), headers)
        if status >= 400:
            raise ApiError(status, json.loads(text).get("message") if text.startswith("{") else text)
        return json.loads(text)

    def url(self, kind, name=None, namespace="default"):
        """The API path of a kind, such as "Pod", or of one object. No namespace means all of them."""
        if kind not in self._resources:
            self._discover()
        prefix, resource = self._resources[kind]
        scope = f"/namespaces/{namespace}" if namespace and resource["namespaced"] else ""
        return f"{prefix}{scope}/{resource['name']}" + (f"/{name}" if name else "")

    def _discover(self):
        groups = self.api("GET", "/apis")["groups"]
        versions = [f"/apis/{version['groupVersion']}" for group in groups for version in group["versions"]]
        for prefix in ["/api/v1", *versions]:
            for resource in self.api("GET", prefix)["resources"]:
                if "/" not in resource["name"]:
                    self._resources.setdefault(resource["kind"], (prefix, resource))

    def get(self, kind, name, namespace="default"):
        """The object, or None."""
        return self._unless_gone("GET", self.url(kind, name, namespace))

    def list(self, kind, namespace=None):
        return self.api("GET", self.url(kind, namespace=namespace))["items"]

    def patch(self, kind, name, changes, namespace="default"):
        return self.api("PATCH", self.url(kind, name, namespace), changes)

    def delete(self, kind, name, namespace="default", wait=True):
        # A grace period of 0 would remove a pod without waiting for kubelet to release its devices.
        options = {"gracePeriodSeconds": 1, "propagationPolicy": "Background"}
        self._unless_gone("DELETE", self.url(kind, name, namespace), options)
        if wait:
            until(lambda: self.get(kind, name, namespace) is None, f"{kind} {name} to go")

    def _unless_gone(self, method, path, body=None):
        try:
            return self.api(method, path, body)
        except ApiError as error:
            if error.status != 404:
                raise
            return None


def child_of(pid):
    found = until(
        lambda: subprocess.run(["pgrep", "-P", str(pid)], capture_output=True).stdout, "a child", 10
    )
    return int(found.split()[0])


def _join(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns")
