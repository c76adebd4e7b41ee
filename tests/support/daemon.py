"""The real daemon as a process, on simulated chips, with stand-ins for the API server and kubelet.

with Daemon("--compat", "npu-exporter", name="node-1", modes={0: "soft/elastic"}, model="910B4") as node:
    claim = node.site.tenant("a", 0, namespace="team", **soft(50, "4Gi"))
    assert not node.prepare(claim).error
    node.site.run(claim)
    node.site.simulate(chips={"0": {"processes": [node.site.process(claim, 1024)]}})
    until(lambda: node.page().value("npu_claim_memory_used_bytes", claim="a"), "its memory")
"""

import asyncio
import os
import re
import signal
import subprocess
import sys
import threading
import urllib.error
import urllib.request

from dra.kubelet import sockets
from npu_observe.demo.fake_kubelet import FakeKubelet
from npu_observe.demo.objects import DRIVER
from tests.support.node_env import Site
from tests.support.real_node import until
from tests.support.scrapes import Page

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_loop = asyncio.new_event_loop()  # one for all: grpc.aio does not like loops that come and go in threads
threading.Thread(target=_loop.run_forever, daemon=True).start()


def wait(coroutine):
    return asyncio.run_coroutine_threadsafe(coroutine, _loop).result(60)


def clean_environment():
    prefixes = ("NPU_OBSERVE_", "OTEL_", "KUBE", "NODE_NAME")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
    return kept | {"no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}


class _OnLoop:
    """Calls the site's methods on the thread that serves its API."""

    def __init__(self, site):
        self.unwrapped = site

    def __getattr__(self, name):
        found = getattr(self.unwrapped, name)

        async def call(*arguments, **options):
            return found(*arguments, **options)

        return (lambda *arguments, **options: wait(call(*arguments, **options))) if callable(found) else found


class Daemon:
    def __init__(self, *flags, name="node-1", modes=None, env=None, simulated=True, **scenario):
        """Later flags override the usual ones. Further keywords are the scenario's top-level keys."""
        self.site = site = _OnLoop(Site(name, modes, **scenario))
        self.flags = [
            *("--node-name", name, "--kubeconfig", site.kubeconfig, "--config", site.config),
            *("--state-dir", site.state_dir, "--cdi-dir", site.cdi_dir, "--kubelet-dir", site.kubelet_dir),
            *("--listen", "127.0.0.1:0", "--interval", "0.2"),
            *(("--simulate", site.scenario) if simulated else ()),
            *flags,
        ]
        self.env = clean_environment() | (env or {})
        self.process = self.kubelet = self.port = None
        self._log = site.root / "log"

    def __enter__(self):
        wait(self.site.api.start(self.site.kubeconfig))
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self.stop()
        wait(self.site.api.stop())
        self.site.remove()

    @property
    def command(self):
        return [sys.executable, "-m", "npu_observe", "serve", *map(str, self.flags)]

    def start(self):
        """Also after stop() or kill(), on the same state. Under the DRA driver, waits until it is ready."""
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(self.command, env=self.env, stdout=log, stderr=log)
        self.port = int(self._until(lambda: re.search(r"listening on \S+:(\d+)", self.log))[1])
        if "--driver" not in self.flags:
            socket = self.site.kubelet_dir / "plugins_registry" / f"{DRIVER}-reg.sock"
            self._until(lambda: socket.exists() and "through the" in self.log and sockets.is_live(socket))
            self.kubelet = wait(FakeKubelet.register(self.site.kubelet_dir, DRIVER))
            self._until(lambda: self.get("/readyz")[0] == 200)
        return self

    def _until(self, probe):
        found = until(lambda: self.process.poll() is not None or probe(), "the daemon to start", period=0.05)
        assert self.process.poll() is None, self.log
        return found

    def stop(self, how=signal.SIGTERM):
        """Return the exit status."""
        if self.kubelet:
            wait(self.kubelet.channel.close())
            self.kubelet = None
        self.process.send_signal(how)
        return self.process.wait(30)

    def kill(self):
        return self.stop(signal.SIGKILL)

    @property
    def log(self):
        return self._log.read_text()

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def get(self, path):
        try:
            with _DIRECT.open(f"http://{self.address}{path}", timeout=30) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def page(self):
        return Page(self.get("/metrics")[1])

    def prepare(self, claim):
        return wait(self.kubelet.prepare(claim))[0]

    def unprepare(self, claim):
        return wait(self.kubelet.unprepare(claim))[0]
