"""Three real nodes with a controller that has the chart's rights, and a Job that trains on them."""

import sys

import yaml

from dra.model.groups import GROUP_LABEL, PLACEMENT_GATE
from tests.support import chart, tools
from tests.support.cluster import Endpoint
from tests.support.manifests import BUSYBOX, claim, whole
from tests.support.real_node import until

RANK = (tools.REPOSITORY / "tests/support/rank.sh").read_text()
FAULT = {"health": "critical", "faultCodes": ["80E01801"]}


def undisturbed(steps):
    state = 1
    for step in range(1, steps + 1):
        state = (state * 31 + sum(state * (shard + step) % 997 for shard in range(6))) % 1000003
    return f"{steps} {state}\n"


class Rig:
    """Three nodes with one chip each, in one rack."""

    def __init__(self, cluster, environment=None, flags=()):
        """`environment` is for the controller and the first daemon, and `flags` for every daemon."""
        self.cluster = cluster
        objects = chart.render({"controller": {"enabled": True}})
        ours = [each for each in objects if each["metadata"]["name"].endswith(("-controller", "observe.io"))]
        cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "npu-observe"}})
        cluster.apply([each for each in ours if each["kind"] != "Deployment"])
        cluster.apply(claim("chip", whole(), template=True))
        cluster.add_nodes("node-2", "node-3")
        self._scenarios, daemons = {name: cluster.scratch("scenario.yaml") for name in cluster.nodes}, []
        for name, path in self._scenarios.items():
            self.set_chip(name, {})
            self.set_rack(name, "main")
            env = environment if name == "node-1" else None
            daemons.append(cluster.serve(f"--simulate={path}", *flags, node=name, env=env, ready=False))
        config = yaml.safe_load(cluster.kubeconfig.read_text())
        token = cluster.kubectl("create", "token", "npu-observe-controller", "--namespace=npu-observe")
        config["users"][0]["user"] = {"token": token.strip()}
        (kubeconfig := cluster.scratch("kubeconfig")).write_text(yaml.safe_dump(config))
        flags = [f"--kubeconfig={kubeconfig}", "--lease-namespace=npu-observe", "--lease-duration=3"]
        flags += ["--node-lost-after=2", "--shrink-after=2", "--listen=127.0.0.1:9483"]
        self.controller = cluster.spawn(
            sys.executable, "-m", "npu_observe", "controller", *flags, env=environment
        )
        self.metrics = Endpoint(cluster, "127.0.0.1:9483")
        until(lambda: all(cluster.published(name) for name in cluster.nodes), "every node's chip")

    def set_chip(self, node, behaviour):
        draft = self._scenarios[node].with_suffix(".new")
        draft.write_text(yaml.safe_dump({"count": 1, "chips": {0: behaviour} if behaviour else {}}))
        draft.replace(self._scenarios[node])

    def set_rack(self, node, rack):
        self.cluster.patch("Node", node, {"metadata": {"labels": {"rack": rack}}})

    def kill_controller(self):
        self.controller.kill()
        self.controller.launch()


class Training:
    def __init__(self, cluster, name, steps=10**6, retries=0, **annotations):
        self.cluster, self.name = cluster, name
        self.shared = cluster.scratch(name)
        self.shared.mkdir()
        (self.shared / "checkpoint").write_text("0 1\n")
        self._end_at(steps)
        main = {
            "name": "main",
            "image": BUSYBOX,
            "command": ["/run/npu-observe/group/run", "sh", "-c", RANK.replace("$", "$$")],
            "resources": {"claims": [{"name": "npu"}]},
            "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
        }
        pod = {
            "schedulingGates": [{"name": PLACEMENT_GATE}],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 5,
            "resourceClaims": [{"name": "npu", "resourceClaimTemplateName": "chip"}],
            "containers": [main],
            "volumes": [{"name": "shared", "hostPath": {"path": str(self.shared)}}],
        }
        ours = {f"npu-observe.io/{key.replace('_', '-')}": value for key, value in annotations.items()}
        metadata = {"labels": {GROUP_LABEL: name}, "annotations": {"npu-observe.io/topology": "rack", **ours}}
        spec = {
            "completionMode": "Indexed",
            "completions": 2,
            "parallelism": 2,
            "backoffLimitPerIndex": retries,
            "maxFailedIndexes": 0,
            "podFailurePolicy": {
                "rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]
            },
            "template": {"metadata": metadata, "spec": pod},
        }
        cluster.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec})

    def _end_at(self, step):
        self.last = step
        (self.shared / "draft").write_text(str(step))
        (self.shared / "draft").replace(self.shared / "last")

    @property
    def status(self):
        return (self.cluster.get("NpuGroup", self.name) or {}).get("status", {})

    @property
    def step(self):
        return int((self.shared / "checkpoint").read_text().split()[0])

    def reach(self, attempt, *phases):
        def is_there():
            status = self.status
            return status.get("attempt") == attempt and status["phase"] in phases

        try:
            until(is_there, f"{self.name} to be {phases} in attempt {attempt}", timeout=90)
        except AssertionError as error:
            raise AssertionError(f"{error}: {self.status} {self.cluster.events(self.name)}") from None

    def trains(self, attempt):
        """Returns its nodes, once this attempt has saved some steps. A later one began from a checkpoint."""
        self.reach(attempt, "Running")
        began = self.shared / f"began-{attempt}-0"
        first = int(until(lambda: began.exists() and began.read_text(), "rank 0 to begin").split()[2])
        assert (first > 0) == (attempt > 1)
        until(lambda: self.step >= first + 2, "two steps")
        return [member["node"] for member in self.status["members"]]

    def ends_exactly(self, ranks=2):
        self._end_at(min(self.last, self.step + 4))
        until(lambda: self.status.get("phase") == "Succeeded", f"{self.name} to succeed")
        assert [each.read_text() for each in self.shared.glob("result-*")] == [undisturbed(self.last)] * ranks
