"""A real Kubernetes, and what tests do in it.

with running() as cluster:  # or the `cluster` fixture in tests/e2e
    driver = cluster.serve("--simulate", "910B4:8", modes={0: "soft/elastic", 1: "hard"})
    cluster.start_pod("a", share(cores=50, memory="4Gi"))
    cluster.exec("a", "ls /dev")
    driver.samples("npu_claim_info")
"""

import contextlib
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import urllib.parse

import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support import tools
from tests.support.manifests import BUSYBOX, adapt, documents, pod
from tests.support.real_node import JoinedNode, RealNode, child_of, until

EXAMPLES = tools.REPOSITORY / "examples"
NODE = "node-1"


class Process:
    """A program on the node, with its output in a file."""

    def __init__(self, cluster, arguments, env=None):
        self.cluster, self.arguments, self.env = cluster, arguments, env or {}
        self.log_file = cluster.scratch("process.log")

    def launch(self):
        with self.log_file.open("ab") as log:
            self._entry = subprocess.Popen(
                self.cluster.command(*self.arguments),
                env=self.cluster.environment | self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return self

    @property
    def pid(self):
        """As seen from outside the node."""
        return child_of(self._entry.pid)

    @property
    def running(self):
        return self._entry.poll() is None

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    def wait(self, timeout=30):
        return self._entry.wait(timeout)

    def stop(self, how=signal.SIGTERM):
        """Return the exit status."""
        if self.running:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, how)
        return self.wait()

    def kill(self):
        return self.stop(signal.SIGKILL)


class Endpoint:
    """A daemon's HTTP port on the node."""

    def __init__(self, cluster, address="127.0.0.1:9482"):
        self.cluster, self.address = cluster, address

    def http(self, path):
        return self.cluster.http(f"http://{self.address}{path}")

    def samples(self, name, **labels):
        """The samples (.labels, .value) of one metric that have these labels."""
        families = text_string_to_metric_families(self.http("/metrics")[1])
        found = (sample for family in families for sample in family.samples if sample.name == name)
        return [sample for sample in found if labels.items() <= sample.labels.items()]

    def value(self, name, **labels):
        """The value of the only such sample, or None."""
        found = self.samples(name, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None


class Driver(Process, Endpoint):
    """`npu-observe serve` on the node. After stop() or kill(), start() runs it again on the same state."""

    def __init__(self, cluster, flags, port, env):
        Endpoint.__init__(self, cluster, f"127.0.0.1:{port}")
        self.config_file = cluster.scratch("dra.config")
        usual = ["--node-name", cluster.name, "--listen", self.address, "--interval", "0.5"]
        arguments = [
            sys.executable,
            "-m",
            "npu_observe",
            "serve",
            *usual,
            "--config",
            self.config_file,
            *flags,
        ]
        Process.__init__(self, cluster, arguments, env)

    def configure(self, modes):
        """Write the config file from physical id to "full", "hard", "soft" or "soft/POLICY"."""
        keys = ("vnpuMode", "schedulingPolicy")
        chips = [
            {"physicalId": id, **dict(zip(keys, mode.split("/"), strict=False))} for id, mode in modes.items()
        ]
        draft = self.config_file.with_suffix(".new")
        draft.write_text(yaml.safe_dump({"nodes": {self.cluster.name: chips}} if chips else {}))
        draft.replace(self.config_file)

    def start(self, ready=True):
        self.launch()
        if ready:
            until(lambda: not self.running or self.http("/readyz")[0] == 200, "the driver to be ready")
            assert self.running, self.log
        return self


class Prometheus(Process):
    address = "127.0.0.1:9090"

    def query(self, expression):
        """A list of (labels, value)."""
        url = f"http://{self.address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        status, text = self.cluster.http(url)
        assert status == 200, text
        return [(found["metric"], float(found["value"][1])) for found in json.loads(text)["data"]["result"]]


class Cluster(RealNode):
    def __init__(self, directory, gates=None):
        super().__init__(directory, gates)
        self.processes = []
        self.nodes = {NODE: self}  # by name; each has `run`, `http` and `path`
        self._applied = []
        self._numbers = itertools.count()

    def scratch(self, name):
        """A new path that is the same on the node and outside."""
        return self.directory / f"{next(self._numbers)}-{name}"

    def add_nodes(self, *names):
        """Join "node-2", "node-3" and so on, or boot lost nodes again with their disks as they were."""
        self._script("join", *names)
        self.nodes |= {name: JoinedNode(self, name) for name in names}
        for name in names:
            until(lambda name=name: not self._has_condition_taint(name), f"{name} to take pods")

    def _has_condition_taint(self, name):
        taints = self.get("Node", name)["spec"].get("taints", [])
        return any(taint["key"].endswith(("/not-ready", "/unreachable")) for taint in taints)

    def lose_node(self, name):
        """Cut a joined node's power. It becomes unreachable about 20 s later; its pods stay listed."""
        self._script("lose", name)

    def remove_joined_nodes(self):
        for name in self.nodes.keys() - {NODE}:
            self.lose_node(name)
            self.delete("Node", name)
            self.delete("Lease", name, "kube-node-lease")
            shutil.rmtree(self.nodes.pop(name).directory)

    def spawn(self, *arguments, env=None, node=NODE):
        return self._track(Process(self.nodes[node], arguments, env)).launch()

    def serve(self, *flags, modes=None, port=9482, env=None, ready=True, node=NODE):
        """Start the daemon as the cluster's administrator. Later flags override earlier ones."""
        driver = self._track(Driver(self.nodes[node], flags, port, env))
        driver.configure(modes or {})
        return driver.start(ready)

    def cli(self, *arguments, **options):
        """Run `npu-observe` on the node; see `run`."""
        return self.run(sys.executable, "-m", "npu_observe", *arguments, **options)

    def credentials(self, *account):
        """A token of a service account, and the option that makes a command use it."""
        token = self.kubectl("create", "token", *account).strip()
        config, path = yaml.safe_load(self.kubeconfig.read_text()), self.scratch("kubeconfig")
        config["users"][0]["user"] = {"token": token}
        path.write_text(yaml.safe_dump(config))
        return token, f"--kubeconfig={path}"

    def prometheus(self, *scrape_configs):
        """Start a Prometheus that scrapes every second; by default, the daemon's usual port."""
        usual = {"job_name": "npu-observe", "honor_labels": True}
        jobs = scrape_configs or [{**usual, "static_configs": [{"targets": ["127.0.0.1:9482"]}]}]
        config = self.scratch("prometheus.yaml")
        config.write_text(yaml.safe_dump({"global": {"scrape_interval": "1s"}, "scrape_configs": list(jobs)}))
        flags = [f"--config.file={config}", f"--storage.tsdb.path={self.scratch('tsdb')}"]
        arguments = ["prometheus", *flags, f"--web.listen-address={Prometheus.address}"]
        server = self._track(Prometheus(self, arguments)).launch()
        until(lambda: self.http(f"http://{server.address}/-/ready")[0] == 200, "Prometheus")
        return server

    def _track(self, process):
        self.processes.append(process)
        return process

    def apply(self, manifests, image=BUSYBOX):
        """Apply objects, YAML or files. Pods get the host network, and `image` unless theirs is local."""
        objects = [adapt(found, image) for found in documents(manifests)]
        self._applied += objects
        self.kubectl("apply", "--validate=strict", "-f", "-", input=yaml.safe_dump_all(objects))
        return objects

    def example(self, name, image=BUSYBOX):
        return self.apply(EXAMPLES / f"{name}.yaml", image)

    def start_pod(self, name, *requests, **options):
        """Apply `manifests.pod(...)`, wait until it runs, and return it."""
        self.apply(pod(name, *requests, **options))
        return self.wait_running(name, options.get("namespace", "default"))

    def wait_running(self, name, namespace="default", timeout=60):
        def running():
            found = self.get("Pod", name, namespace)
            states = [
                status["state"] for status in (found or {}).get("status", {}).get("containerStatuses", [])
            ]
            return states and all("running" in state for state in states) and found

        try:
            return until(running, f"pod {name} to run", timeout)
        except AssertionError:
            raise AssertionError(f"pod {name} does not run: {self.events(name)}") from None

    def exec(self, name, script, namespace="default", container=None):
        """Run a shell script in a pod and return its output."""
        chosen = [f"--container={container}"] if container else []
        return self.kubectl("exec", f"--namespace={namespace}", name, *chosen, "--", "sh", "-c", script)

    def events(self, name):
        """ "Reason: message" of each Event about the objects of that name."""
        about = (event for event in self.list("Event") if event["involvedObject"].get("name") == name)
        return [f"{event.get('reason')}: {event.get('message')}" for event in about]

    def claims_of(self, name, namespace="default"):
        """A pod's ResourceClaims."""
        found = self.get("Pod", name, namespace)
        entries = [
            *found["spec"].get("resourceClaims", []),
            *found["status"].get("resourceClaimStatuses", []),
        ]
        entries.append(found["status"].get("extendedResourceClaimStatus", {}))
        names = filter(None, (entry.get("resourceClaimName") for entry in entries))
        return [self.get("ResourceClaim", claim, namespace) for claim in names]

    def devices_of(self, name, namespace="default"):
        """The names of the devices that the scheduler gave to a pod."""
        allocations = (claim["status"]["allocation"] for claim in self.claims_of(name, namespace))
        return [result["device"] for allocation in allocations for result in allocation["devices"]["results"]]

    def published(self, node=NODE):
        """The devices of one node's slices by name, without placeholders."""
        specs = (found["spec"] for found in self.list("ResourceSlice"))
        devices = (
            each for spec in specs if spec.get("nodeName") == node for each in spec.get("devices") or []
        )
        return {device["name"]: device for device in devices if not device["name"].startswith("placeholder-")}

    def remove_workloads(self):
        for kind in ("Job", "Deployment", "StatefulSet", "DaemonSet", "Pod"):
            self._delete_all(kind)
        until(lambda: not self.delete_pods(), "all pods to go", period=0.3)

    def delete_pods(self, namespace=None):
        """Return the pods that there were. Those of a lost node go by force, as no kubelet ends them."""
        live = {None, *(name for name, node in self.nodes.items() if not node.lost)}
        pods = self.list("Pod", namespace)
        for found in pods:
            grace = 1 if found["spec"].get("nodeName") in live else 0
            path = self.url("Pod", found["metadata"]["name"], found["metadata"]["namespace"])
            self._unless_gone("DELETE", path, {"gracePeriodSeconds": grace})
        return pods

    def _delete_all(self, kind):
        found = [item["metadata"] for item in self.list(kind)]
        for metadata in found:
            self.delete(kind, metadata["name"], metadata.get("namespace"), wait=False)
        return found

    def clean(self):
        """Undo a test: its objects but for namespaces and others' CRDs, its processes and their files."""
        for service in ("apiserver", "kubelet"):
            if (self.directory / f"{service}.stopped").exists():
                self.start(service)
        self.remove_joined_nodes()
        drivers = [each for each in self.processes if isinstance(each, Driver) and each.cluster is self]
        if drivers and self.list("Pod") and not any(driver.running for driver in drivers):
            drivers[0].start(ready=False)  # kubelet lets no pod go until a driver has released its claims
        try:
            self.remove_workloads()
        finally:
            self.stop_processes()
        for found in reversed(self._applied):
            if found["kind"] not in ("Namespace", "CustomResourceDefinition"):
                metadata = found["metadata"]
                self.delete(found["kind"], metadata["name"], metadata.get("namespace", "default"), wait=False)
        self._applied.clear()
        self.delete("CustomResourceDefinition", "npunodes.npu-observe.io")  # with any cordon
        self.delete("CustomResourceDefinition", "npugroups.npu-observe.io")
        self.delete("CustomResourceDefinition", "npuclusterpolicies.npu-observe.io")
        until(lambda: not self._delete_all("ResourceClaim"), "all claims to go")
        self._delete_all("ResourceSlice")
        self.forget_device_plugins()
        for namespace in {event["metadata"]["namespace"] for event in self.list("Event")}:
            self.api("DELETE", self.url("Event", namespace=namespace))
        labels = self.get("Node", NODE)["metadata"]["labels"]
        added = {
            name: None for name in labels if not name.startswith(("kubernetes.io/", "beta.kubernetes.io/"))
        }
        self.patch("Node", NODE, {"metadata": {"labels": added}})
        self.run("sh", "-c", "umount -l /var/lib/npu-observe/tmpfs/* 2>/dev/null; true")
        self.run("sh", "-c", "rm -rf /run/cdi; find /var/lib/npu-observe -mindepth 1 -delete")

    def forget_device_plugins(self):
        """Kubelet remembers a plugin's resource names, and will not let DRA serve them meanwhile."""
        checkpoint = self.path("/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint")
        if not (checkpoint.exists() and json.loads(checkpoint.read_text())["Data"]["RegisteredDevices"]):
            return
        self.stop("kubelet")
        checkpoint.unlink()
        names = {name: None for name in self.get("Node", NODE)["status"]["capacity"] if "/" in name}
        self.patch("Node", f"{NODE}/status", {"status": {"capacity": names, "allocatable": names}})
        self.start("kubelet")

    def stop_processes(self):
        while self.processes:
            process = self.processes.pop()
            try:
                process.stop(signal.SIGTERM if isinstance(process, Driver) else signal.SIGKILL)
            except subprocess.TimeoutExpired:
                process.kill()


@contextlib.contextmanager
def running(*, api_only=False, gates=None):
    """A cluster in a directory of its own, which REAL_NODE_KEEP=1 keeps for its logs."""
    cluster = Cluster(tempfile.mkdtemp(prefix="real-node-"), gates)
    try:
        cluster.up(api_only)
        yield cluster
    finally:
        cluster.down()
        for process in cluster.processes:
            process.wait()
        if not os.environ.get("REAL_NODE_KEEP"):
            shutil.rmtree(cluster.directory, ignore_errors=True)
