"""Installs and upgrades on three real kubelets, with the chart's pods and rights.

The packages are stand-ins, and so is the reboot: a script asks for it, and the test cuts the node's power.
"""

import json
import subprocess
import sys
import time

import pytest
import yaml

from tests.support import chart, dcmi, hosts, packages, tools
from tests.support.cluster import Endpoint
from tests.support.manifests import claim, whole
from tests.support.real_node import until
from tests.support.release import NAMESPACE
from tests.support.training import Training

NODES = ("node-1", "node-2", "node-3")
REBOOT = "/usr/local/sbin/ask-for-a-reboot"
KEPT = "usr/local/Ascend usr/local/stand-in run/etc/ascend_install.info dev/davinci0 dev/davinci_manager"
# What a node has at each boot: an NPU on its PCI bus, the installer's prerequisites, and its disk's files.
ON_BOOT = """#!/bin/bash
set -e
echo {name} >/run/node-name
npu=/sys/bus/pci/devices/0000:81:00.0
mount -t tmpfs tmpfs /sys/bus/pci/devices
mkdir $npu && echo 0x19e5 >$npu/vendor && echo 0xd802 >$npu/device
mount -t tmpfs tmpfs /usr/src
mkdir /{headers} && touch /{headers}/Makefile
mkdir -p /usr/local/sbin && for tool in {tools}; do
  [ -e /usr/bin/$tool ] || [ -e /usr/sbin/$tool ] || touch /usr/local/sbin/$tool
done
echo HwHiAiUser:x:1999:1999::/:/bin/sh >>/run/etc/passwd && echo HwHiAiUser:x:1999: >>/run/etc/group
printf '#!/bin/sh\\ntar -C / -cf {disk} {kept} && echo asked >>{disk}.asked\\n' >{reboot} && chmod +x {reboot}
[ -e {disk} ] || exit 0
tar -C / -xf {disk}
echo second-boot >/run/boot_id && mount --bind /run/boot_id /proc/sys/kernel/random/boot_id
"""
UNDO = """umount -l /sys/bus/pci/devices /usr/src; sed -i /^HwHiAiUser:/d /run/etc/passwd /run/etc/group
rm -rf /usr/local/stand-in /run/etc/ascend_install.info {reboot}
find /usr/local/sbin -type f -empty -delete"""


class Rig:
    def __init__(self, cluster, release, receiver):
        self.cluster, self.release, self.receiver = cluster, release, receiver
        self.controller, self.shelf = None, cluster.scratch("packages")
        self.shelf.mkdir()

    def prepare_nodes(self):
        self.cluster.add_nodes("node-2", "node-3")
        for name, node in self.cluster.nodes.items():
            self.check_that_no_real_reboot_is_in_reach(node)
            fields = {"headers": packages.HEADERS, "tools": " ".join(packages.TOOLS), "kept": KEPT}
            script = ON_BOOT.format(name=name, disk=self.shelf / f"{name}.tar", reboot=REBOOT, **fields)
            hook = hosts.write(node.directory, "on-boot", script)
            hook.chmod(0o755)
            node.run(hook)
        self.release.load_image()

    def put_in_the_rack(self, *names):
        """The daemons and the group run only there."""
        for name in names:
            self.cluster.patch("Node", name, {"metadata": {"labels": {"rack": "main"}}})

    @staticmethod
    def check_that_no_real_reboot_is_in_reach(node):
        """It only compares files, and runs none of them."""
        for path in ("/bin/systemctl", "/sbin/reboot", "/sbin/shutdown"):
            node.run("sh", "-c", f"[ ! -e {path} ] || cmp {path} /bin/false")
        node.run("sh", "-c", "[ ! -f /proc/sysrq-trigger ]")

    def package(self, component, version, behaviour=""):
        payload = self.shelf / f"{component}-{version}"
        for number, name in enumerate(NODES, 1):
            host = dcmi.Host(payload / name, "910B4", 1, with_dependency=True, in_pod=True)
            host.node.driver_version = version.lower().encode()
            host.set(0, ip4=[10, 0, number, 1])
        script = packages.text(component, version, behaviour, payload)
        file = hosts.write(self.shelf, f"{component} $(HOME) {version}.run", script)
        return packages.entry(script, version, path=str(file))

    def start_controller(self):
        """Outside a pod, so that it can be killed and started quickly. It has the chart's rights."""
        cluster, config = self.cluster, yaml.safe_load(self.cluster.kubeconfig.read_text())
        token = cluster.kubectl("create", "token", "npu-observe-controller", f"--namespace={NAMESPACE}")
        config["users"][0]["user"] = {"token": token.strip()}
        (kubeconfig := cluster.scratch("kubeconfig")).write_text(yaml.safe_dump(config))
        deployment = cluster.get("Deployment", "npu-observe-controller", NAMESPACE)
        variables = {
            e["name"]: e["value"] for e in deployment["spec"]["template"]["spec"]["containers"][0]["env"]
        }
        flags = [f"--kubeconfig={kubeconfig}", f"--lease-namespace={NAMESPACE}", "--lease-duration=2"]
        command = [sys.executable, "-m", "npu_observe", "controller", *flags, "--listen=127.0.0.1:9483"]
        self.controller = cluster.spawn(*command, env=variables | self.receiver.environment)

    def set_policy(self, **spec):
        self.cluster.patch("NpuClusterPolicy", "cluster", {"spec": spec})

    def policy(self):
        return self.cluster.get("NpuClusterPolicy", "cluster").get("status", {})

    def npu_nodes(self):
        return {each["metadata"]["name"]: each for each in self.cluster.list("NpuNode")}

    def upgrades(self):
        return {name: each.get("status", {}).get("upgrade", {}) for name, each in self.npu_nodes().items()}

    def runs(self, name):
        return self.cluster.nodes[name].path("/usr/local/stand-in/runs").read_text().splitlines()

    def until(self, probe, what, timeout=120):
        try:
            return until(probe, what, timeout)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.upgrades()}\n{self.policy()}") from None

    def has_everywhere(self, version):
        status = self.policy()
        versions = {each["name"]: each.get("versions") for each in status.get("componentStatuses", ())}
        return status.get("nodes") == {"UpToDate": 3} and versions["driver"] == {version: 3}


@pytest.fixture
def rig(bare_cluster, release, receiver):
    made = Rig(bare_cluster, release, receiver)
    yield made
    bare_cluster.run("sh", "-c", UNDO.format(reboot=REBOOT), check=False)
    for found in bare_cluster.list("Pod", NAMESPACE):
        if found["metadata"]["name"].startswith("npu-upgrade-"):
            bare_cluster.delete("Pod", found["metadata"]["name"], NAMESPACE, wait=False)


def upgrade_from_the_released_commit(rig):
    """The released source runs in today's image, whose pinned packages include all that it needs."""
    cluster, release, source = rig.cluster, rig.release, rig.shelf / "released"
    source.mkdir()
    command = ["git", "-C", tools.REPOSITORY, "archive", chart.RELEASED_COMMIT, "dra", "npu_observe"]
    subprocess.run(["tar", "-x", "-C", source], input=subprocess.check_output(command), check=True)
    values = release.values | {
        "interval": 0.5,
        "maxUnavailable": "100%",
        "nodeSelector": {"rack": "main"},
        "extraEnv": [{"name": "PYTHONPATH", "value": f"/host{source}"}],
    }
    rig.put_in_the_rack("node-1")
    install = ["install", "npu-observe", chart.released(), "--create-namespace", "--values=-"]
    release.helm("helm", *install, input=json.dumps(values))
    before = cluster.start_pod("keeper", whole())["status"]["containerStatuses"]
    assert "host" + str(source) in cluster.exec(
        release.daemon(), "/opt/npu-observe/bin/python -c 'import dra; print(dra.__file__)'", NAMESPACE
    )

    new = {
        "extraEnv": [],
        "controller": {"enabled": True, "replicas": 0},
        "upgrades": {"enabled": True, "rebootCommand": [REBOOT]},
    }
    release.helm(
        "helm",
        "upgrade",
        "npu-observe",
        chart.DIRECTORY,
        "--reuse-values",
        "--values=-",
        input=json.dumps(new),
    )
    template = cluster.get("PodTemplate", "npu-observe-installer", NAMESPACE)["template"]
    assert template["spec"]["containers"][0]["args"][-2:] == ["--", REBOOT]
    rig.put_in_the_rack(*NODES)
    rig.start_controller()
    until(lambda: cluster.run("kubectl", "get", "npunodes,npupolicy"), "the definitions to be served")
    chips = rig.until(
        lambda: rig.npu_nodes().get("node-1", {}).get("status", {}).get("devices"), "the new daemon"
    )
    assert [each["pod"] for each in chips[0]["holders"]] == ["keeper"]
    assert cluster.get("Pod", "keeper")["status"]["containerStatuses"] == before
    assert cluster.exec("keeper", "ls /dev/davinci0") == "/dev/davinci0\n"
    cluster.delete("Pod", "keeper", wait=False)


def check_the_definitions_rules(cluster, driver):
    def refusal(name="cluster", **spec):
        policy = {
            "apiVersion": "npu-observe.io/v1alpha1",
            "kind": "NpuClusterPolicy",
            "metadata": {"name": name},
        }
        flags = ["create", "--dry-run=server", "-f", "-"]
        return cluster.run("kubectl", *flags, input=json.dumps(policy | {"spec": spec}), check=False).stderr

    assert "must be named cluster" in refusal("other")
    assert "either url or path" in refusal(driver=driver | {"url": "https://example.com/a.run"})
    assert "at least 1" in refusal(upgrade={"maxUnavailable": 0})
    assert refusal(upgrade={"maxUnavailable": "25%"}) == ""


def install_on_a_node_with_no_driver(rig, driver, firmware):
    cluster = rig.cluster
    spec = {"driver": driver, "firmware": firmware, "upgrade": {"allowReboot": True, "evictAfterSeconds": 0}}
    cluster.apply(
        {
            "apiVersion": "npu-observe.io/v1alpha1",
            "kind": "NpuClusterPolicy",
            "metadata": {"name": "cluster"},
            "spec": spec,
        }
    )
    asked = rig.shelf / "node-3.tar.asked"
    rig.until(asked.exists, "node-3 to ask for its reboot")
    cluster.lose_node("node-3")
    cluster.add_nodes("node-3")
    rig.until(lambda: rig.has_everywhere("25.3.rc1"), "node-3 to have its driver")
    assert rig.runs("node-3") == [
        "driver 25.3.RC1 --full --quiet --install-for-all",
        "firmware 7.8.0 --full --quiet",
    ]
    assert asked.read_text() == "asked\n"
    cluster.start_pod("first", whole(), nodeSelector={"kubernetes.io/hostname": "node-3"})
    assert cluster.exec("first", "cat /usr/local/Ascend/driver/version.info") == "Version=25.3.RC1\n"
    cluster.delete("Pod", "first", wait=False)


def upgrade_under_a_group(rig, driver):
    """The controller is killed the first time that each state is seen, on whichever node."""
    cluster, killed_in = rig.cluster, []
    cluster.apply(claim("chip", whole(), template=True))
    training = Training(cluster, "train")
    training.trains(1)
    earlier = {name: len(rig.runs(name)) for name in NODES}
    rig.set_policy(driver=driver)

    def is_done():
        nodes = rig.npu_nodes().values()
        withheld = [each["metadata"]["name"] for each in nodes if "maintenance" in each.get("spec", {})]
        if len(withheld) > 1:
            pytest.fail(f"{withheld} are withheld together")
        states = {each["status"].get("upgrade", {}).get("state") for each in nodes}
        if new := states - {None, "Pending", "Done", *killed_in}:
            killed_in.extend(new)
            rig.controller.kill()
            rig.controller.launch()
        return rig.has_everywhere("26.0.0")

    rig.until(is_done, "the fleet's upgrade", 300)
    assert {"Checking", "Withholding", "ReleasingDriver", "Installing", "Verifying", "Offering"} <= set(
        killed_in
    )
    assert [rig.runs(name)[earlier[name] :] for name in NODES] == [["driver 26.0.0 --upgrade --quiet"]] * 3
    training.ends_exactly()
    assert (training.status["attempt"] > 1, training.status.get("restarts", 0)) == (True, 0)
    cluster.delete("Job", "train")
    trace_id = rig.upgrades()["node-2"]["traceID"]
    assert not rig.receiver.wait_for("npu.node.upgrade", trace_id=trace_id).error


def stop_at_a_bad_package_and_go_back(rig, bad, good):
    rig.set_policy(driver=bad)
    rig.until(lambda: rig.policy()["nodes"] == {"Failed": 1, "Pending": 2}, "the rollout to stop")
    rig.until(
        lambda: [each["reason"] for each in rig.upgrades().values()].count("Halted") == 2,
        "the others to wait",
    )
    ((name, failed),) = ((name, each) for name, each in rig.upgrades().items() if each["state"] == "Failed")
    assert failed["message"].endswith("status 1: [ERROR]Dkms install failed")
    assert [any("26.1.0" in run for run in rig.runs(each)) for each in NODES] == [
        each == name for each in NODES
    ]
    # The failed node's chip has a taint, and leaves the slice once its daemon finds the driver gone.
    chips = {each: rig.cluster.published(each).get("npu-0") for each in NODES}
    assert {each for each, chip in chips.items() if chip and not chip.get("taints")} == set(NODES) - {name}
    assert Endpoint(rig.cluster, "127.0.0.1:9483").value("npu_rollout_nodes", state="Failed") == 1
    assert "Halted" in rig.cluster.kubectl("get", "npupolicy")

    rig.set_policy(driver=good)
    rig.until(lambda: rig.has_everywhere("26.0.0") and rig.policy()["phase"] == "Ready", "the way back")
    assert rig.runs(name)[-1] == "driver 26.0.0 --upgrade --quiet"
    states = {each["name"]: each["state"]["type"] for each in rig.policy()["componentStatuses"]}
    assert states == dict.fromkeys(("daemon", "driver", "firmware", "cdi"), "running") | {
        "vcann-rt": "unmanaged"
    }


@pytest.mark.timeout(900)
def test_a_fleet_is_installed_upgraded_stopped_and_taken_back(rig):
    chart.released()
    rig.prepare_nodes()
    old, new, bad = (
        rig.package("driver", "25.3.RC1"),
        rig.package("driver", "26.0.0"),
        rig.package("driver", "26.1.0", "fail"),
    )
    firmware = rig.package("firmware", "7.8.0")
    for name in NODES[:2]:
        for each in (old, firmware):
            rig.cluster.nodes[name].run("bash", each["path"], "--full")

    for step, *arguments in (
        (upgrade_from_the_released_commit, rig),
        (check_the_definitions_rules, rig.cluster, old),
        (install_on_a_node_with_no_driver, rig, old, firmware),
        (upgrade_under_a_group, rig, new),
        (stop_at_a_bad_package_and_go_back, rig, bad, new),
    ):
        began = time.monotonic()
        step(*arguments)
        print(f"{step.__name__}: {time.monotonic() - began:.0f} s", flush=True)

    assert "Traceback" not in rig.controller.log
    assert "forbidden" not in rig.controller.log + rig.release.log()
