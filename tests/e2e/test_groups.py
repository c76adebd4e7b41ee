"""Jobs whose ranks talk and checkpoint, on three real kubelets. The controller has the chart's rights."""

import sys

import pytest
import yaml

from dra.model.groups import GROUP_LABEL, PLACEMENT_GATE
from tests.support import chart, tools
from tests.support.cluster import Endpoint
from tests.support.manifests import BUSYBOX, IDLE, claim, whole
from tests.support.real_node import until

RANK = (tools.REPOSITORY / "tests/support/rank.sh").read_text()
EVICTION = '{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "serve-1"}}'
FAULT = {"health": "critical", "faultCodes": ["80E01801"]}


def undisturbed(steps):
    state = 1
    for step in range(1, steps + 1):
        state = (state * 31 + sum(state * (shard + step) % 997 for shard in range(6))) % 1000003
    return f"{steps} {state}\n"


class Rig:
    """Three nodes with one chip each, in one rack."""

    def __init__(self, cluster, receiver):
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
            env = receiver.environment if name == "node-1" else None
            daemons.append(cluster.serve(f"--simulate={path}", node=name, env=env, ready=False))
        config = yaml.safe_load(cluster.kubeconfig.read_text())
        token = cluster.kubectl("create", "token", "npu-observe-controller", "--namespace=npu-observe")
        config["users"][0]["user"] = {"token": token.strip()}
        (kubeconfig := cluster.scratch("kubeconfig")).write_text(yaml.safe_dump(config))
        flags = [f"--kubeconfig={kubeconfig}", "--lease-namespace=npu-observe", "--lease-duration=3"]
        flags += ["--node-lost-after=2", "--shrink-after=2", "--listen=127.0.0.1:9483"]
        self.controller = cluster.spawn(
            sys.executable, "-m", "npu_observe", "controller", *flags, env=receiver.environment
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
    def __init__(self, cluster, name, steps=10**6, **annotations):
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
            "backoffLimitPerIndex": 0,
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


@pytest.fixture
def rig(cluster, receiver):
    made = Rig(cluster, receiver)
    yield made
    assert "Traceback" not in made.controller.log
    assert "forbidden" not in made.controller.log


@pytest.mark.timeout(300)
def test_a_job_lands_in_one_domain_and_survives_a_chip_even_if_the_controller_is_killed(
    cluster, rig, receiver
):
    rig.set_rack("node-1", "other")
    job = Training(cluster, "chip")
    assert job.trains(1) == ["node-2", "node-3"]
    rig.set_rack("node-1", "main")
    rig.set_chip("node-2", FAULT)
    assert job.trains(2) == ["node-1", "node-3"]
    assert rig.metrics.value("npu_group_restarts_total", group="chip") == 1
    assert rig.metrics.value("npu_group_lost_device_seconds_total", group="chip") > 20  # the Job waits 10 s
    recovery = receiver.wait_for("npu.group.recovery", {"npu.group.name": "chip"})
    allocation = receiver.wait_for("npu.allocation", {"k8s.pod.name": job.status["members"][0]["pod"]})
    assert (allocation.trace_id, allocation.span_id) in [
        (e["trace_id"], e["span_id"]) for e in recovery.links
    ]
    assert len(recovery.links) == 4
    assert "Job/chip   Running   2      2         true    1" in cluster.kubectl("get", "npugroups")
    rig.set_chip("node-2", {})
    job.ends_exactly()
    cluster.delete("Job", "chip")
    until(lambda: not cluster.list("NpuGroup"), "the group to go with its Job")
    assert not rig.metrics.samples("npu_group_phase")

    rig.set_rack("node-2", "other")
    rig.set_rack("node-3", "third")
    job = Training(cluster, "killed")
    until(lambda: job.status.get("reason") == "NoDomain", "the group to wait")
    rig.kill_controller()
    rig.set_rack("node-3", "main")
    job.reach(1, "Starting", "Running")
    rig.kill_controller()
    assert job.trains(1) == ["node-1", "node-3"]
    rig.kill_controller()
    rig.set_rack("node-2", "main")
    rig.set_chip("node-3", FAULT)
    until(lambda: job.status["restarts"] == 1, "the eviction to be decided", period=0.02)
    rig.kill_controller()
    job.reach(2, "Pending", "Starting")
    rig.kill_controller()
    job.reach(2, "Starting", "Running")
    rig.kill_controller()
    assert job.trains(2) == ["node-1", "node-2"]
    job.ends_exactly()
    assert job.status["restarts"] == 1


@pytest.mark.timeout(300)
def test_two_jobs_take_turns_and_jobs_survive_a_lost_node_or_shrink(cluster, rig):
    pair = [Training(cluster, name, steps=4) for name in ("first", "second")]
    for job in pair:
        job.ends_exactly()
    assert not any("GroupRestarting" in each for job in pair for each in cluster.events(job.name))

    rig.set_rack("node-1", "other")
    job = Training(cluster, "lost")
    assert job.trains(1) == ["node-2", "node-3"]
    rig.set_rack("node-1", "main")
    cluster.lose_node("node-3")
    assert job.trains(2) == ["node-1", "node-2"]
    job.ends_exactly()

    job = Training(cluster, "elastic", min_size="1")
    assert job.trains(1) == ["node-1", "node-2"]
    rig.set_chip("node-1", FAULT)
    assert job.trains(2) == ["node-2"]
    assert (job.status["shrunkFrom"], cluster.get("Job", "elastic")["spec"]["completions"]) == (2, 1)
    job.ends_exactly(ranks=1)


@pytest.mark.timeout(300)
def test_the_charts_controller_serves_a_stateful_set_under_the_device_plugin(bare_cluster, release):
    cluster, scenario = bare_cluster, {"nodes": ["node-1"], "chips": "910B4:4"}
    controller = {"enabled": True, "hostNetwork": True}
    release.set("helm", driver="device-plugin", simulation=scenario, controller=controller)
    main = {
        "name": "main",
        "image": BUSYBOX,
        "command": ["/run/npu-observe/group/run", "sh", "-c", f"echo rank $NODE_RANK of $WORLD_SIZE; {IDLE}"],
        "resources": {"limits": {"huawei.com/Ascend910": 2}},
    }
    pod = {"hostNetwork": True, "schedulingGates": [{"name": PLACEMENT_GATE}], "containers": [main]}
    labels = {GROUP_LABEL: "serve"}
    spec = {"replicas": 2, "podManagementPolicy": "Parallel", "selector": {"matchLabels": labels}}
    spec["template"] = {"metadata": {"labels": labels}, "spec": pod}
    cluster.apply(
        {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "serve"}, "spec": spec}
    )
    for rank in "01":
        cluster.wait_running(f"serve-{rank}")
        assert until(
            lambda rank=rank: cluster.kubectl("logs", f"serve-{rank}").endswith(f"rank {rank} of 4\n"), "run"
        )

    cluster.kubectl(
        "create", "--raw=/api/v1/namespaces/default/pods/serve-1/eviction", "-f", "-", input=EVICTION
    )
    keys = ("phase", "attempt", "rankTableComplete")
    until(
        lambda: [cluster.get("NpuGroup", "serve")["status"][key] for key in keys] == ["Running", 2, True],
        "a restart",
    )
    assert any(each.startswith("GroupRestarting: evicting 2 pods") for each in cluster.events("serve"))
