"""A node with a containerd of its own, with or without Docker, and no Kubernetes."""

import contextlib
import itertools
import json
import os
import shutil
import sys
import tempfile

import pytest
import yaml

from tests.support import tools
from tests.support.cluster import Endpoint, Process
from tests.support.real_node import RealNode, child_of, obstacle, until

IMAGE = "localhost/busybox:1"
# Both are in the node's own /run, which no other runtime can see.
SOCKETS = {"docker": "/run/docker.sock", "containerd": "/run/containerd/containerd.sock"}
CURABLE = {"health": "critical", "faultCodes": ["40F84E00"], "resetCures": True}
INCURABLE = {"health": "critical", "faultCodes": ["20001002"]}
# It notes each start and each SIGTERM, and takes its time to end while /notes/slow exists.
SCRIPT = (
    "trap 'echo term >>/notes/{name}; while [ -e /notes/slow ]; do sleep 0.1; done; exit 0' TERM; "
    "echo start >>/notes/{name}; echo output; while :; do sleep 999 & wait; done"
)


class ContainerDaemon(Process, Endpoint):
    """`serve --driver containers` on simulated chips, of which each two are one reset group."""

    def __init__(self, node, runtimes, flags, env):
        Endpoint.__init__(self, node)
        self.state_dir, self._scenario = node.scratch("state"), node.scratch("scenario.yaml")
        self.config_file = node.scratch("dra.config")
        self.config_file.write_text("{}")
        self.simulate({})
        self.flags = [
            *("--driver=containers", f"--simulate={self._scenario}", f"--state-dir={self.state_dir}"),
            *(f"--{name}-socket={SOCKETS[name]}" for name in runtimes),
            *(f"--listen={self.address}", "--interval=0.2", f"--config={self.config_file}", *flags),
        ]
        Process.__init__(self, node, (), env)

    def start(self, ready=True):
        self.arguments = [sys.executable, "-m", "npu_observe", "serve", *self.flags]
        self.launch()
        until(
            lambda: not self.running or self.http("/readyz" if ready else "/healthz")[0] == 200, "the daemon"
        )
        assert self.running, self.log
        return self

    def simulate(self, chips):
        draft = self._scenario.with_suffix(".new")
        draft.write_text(yaml.safe_dump({"model": "300I-Duo", "count": 8, "chips": chips}))
        draft.replace(self._scenario)

    def command_output(self, *arguments):
        where = self.flags if arguments[0] == "doctor" else ["--url", f"http://{self.address}"]
        return self.cluster.run(sys.executable, "-m", "npu_observe", *arguments, *where, check=False).stdout

    def holders(self):
        found = {}
        for sample in self.samples("npu_container_info"):
            found.setdefault(sample.labels["container"], set()).add(sample.labels["device"])
        return found

    def wait_for_log(self, text, count=1):
        until(lambda: self.log.count(text) >= count, f"{text!r} in the log", timeout=40, period=0.03)

    def journal(self):
        return json.loads((self.state_dir / "container-recovery.json").read_text())

    def phase(self):
        return (self.journal()["recovery"] or {}).get("phase")

    def resets(self, number):
        path = self.state_dir / "simulated/hardware.json"
        return path.exists() and json.loads(path.read_text())["chips"].get(str(number), {}).get("resets", 0)


class ContainerNode(RealNode):
    def __init__(self, directory):
        super().__init__(directory)
        self.environment |= {
            "DOCKER_HOST": f"unix://{SOCKETS['docker']}",
            "DOCKER_CONFIG": str(self.directory / "docker-client"),
            "CONTAINERD_ADDRESS": SOCKETS["containerd"],
        }
        self._numbers = itertools.count()
        self.notes_dir = self.directory / "notes"
        self.daemons = []

    def boot(self, *command):
        self._script(*command)
        self._pid = child_of(int((self.directory / "pid").read_text()))
        self.notes_dir.mkdir(exist_ok=True)

    def scratch(self, name):
        return self.directory / f"{next(self._numbers)}-{name}"

    def serve(self, *flags, runtimes=tuple(SOCKETS), env=None):
        self.daemons.append(ContainerDaemon(self, runtimes, flags, env))
        return self.daemons[-1].start()

    def notes(self, name):
        path = self.notes_dir / name
        return path.read_text().split() if path.exists() else []

    def wait_for_notes(self, name, *notes):
        until(lambda: self.notes(name) == list(notes), f"{name} to note {notes}", timeout=40, period=0.03)

    def docker(self, *arguments):
        return self.run("docker", *arguments).stdout.strip()

    def docker_run(self, name, *flags):
        mount, script = f"--volume={self.notes_dir}:/notes", SCRIPT.format(name=name)
        self.docker("run", "-d", "--network=none", f"--name={name}", mount, *flags, IMAGE, "sh", "-c", script)
        self.wait_for_notes(name, "start")

    def ctr(self, *arguments):
        return self.run("ctr", *arguments).stdout

    def ctr_arguments(self, name, chips, *flags):
        """The simulated chip lists the processes of a container that has this file of its driver."""
        smi = "/usr/local/bin/npu-smi"
        return [
            *("run", f"--env=ASCEND_VISIBLE_DEVICES={chips}", *flags),
            f"--mount=type=bind,src={self.daemons[-1].state_dir}/simulated/root{smi},dst={smi},options=bind:ro",
            f"--mount=type=bind,src={self.notes_dir},dst=/notes,options=bind:rw",
            *(IMAGE, name, "sh", "-c", SCRIPT.format(name=name)),
        ]

    def ctr_run(self, name, chips, *flags):
        self.ctr(*self.ctr_arguments(name, chips, "--detach", *flags))
        self.wait_for_notes(name, "start")

    def tasks(self):
        return {row[0]: row[2] for row in map(str.split, self.ctr("tasks", "list").splitlines()[1:])}


@contextlib.contextmanager
def running(runtime):
    """`runtime` is "containerd", or "docker" for both."""
    if reason := obstacle():
        pytest.skip(reason)
    if runtime == "docker" and not (tools.DIRECTORY / "debian/usr/sbin/dockerd").exists():
        pytest.skip("Docker is missing: run tests/e2e/real-node install")
    node = ContainerNode(tempfile.mkdtemp(prefix="real-node-"))
    try:
        node.boot("up", runtime)
        yield node
    finally:
        node.down()
        for daemon in node.daemons:
            daemon.wait()
            print(daemon.log[-12000:])  # pytest shows this only if the test failed
        if not os.environ.get("REAL_NODE_KEEP"):
            shutil.rmtree(node.directory, ignore_errors=True)
