"""The chart's privileged pod does the main job through libdcmi, with its real mounts and read-only root."""

import pytest

from tests.support import hosts
from tests.support.cluster import NODE, Endpoint
from tests.support.manifests import pod, share, vnpu, whole
from tests.support.real_node import until
from tests.support.release import NAMESPACE, install_vendor_driver

GIB = 1 << 30
REQUESTS = {"whole": whole(), "soft": share(cores=30), "hard": vnpu(cores=5, cpus=1)}  # chips 0, 1 and 2
VNPU = 132
HBM_FAULT = 0x80E18005


def first_process(cluster, found):
    """The id, on the node, of a running pod's first process."""
    container = found["status"]["containerStatuses"][0]["containerID"].partition("://")[2]
    tasks = map(str.split, cluster.run("ctr", "--namespace=k8s.io", "tasks", "list").stdout.splitlines())
    return next(int(pid) for task, pid, _ in tasks if task == container)


def run_a_pod_in_each_mode(cluster, host, receiver):
    cluster.apply([pod(name, request) for name, request in REQUESTS.items()])
    for name in REQUESTS:
        assert not receiver.wait_for("npu.prepare", {"k8s.pod.name": name}, timeout=60).error
    for chip, name in enumerate(REQUESTS):
        host.set_processes(chip, [(first_process(cluster, cluster.wait_running(name)), (chip + 1) * GIB)])
    host.set(0, ai_core=80)

    nodes = [cluster.exec(name, "echo /dev/davinci[0-9]*").strip() for name in REQUESTS]
    assert nodes == ["/dev/davinci0", "/dev/davinci1", f"/dev/davinci{VNPU}"]
    assert "aicore-quota=30" in cluster.exec("soft", "cat /etc/enpu/vcann-rt/npu_info.config")
    assert cluster.exec("soft", "stat -f -c %T:%b /dev/shm/*_stats") == "tmpfs:1024\n"  # 4 MiB, in pages
    assert [chip.shared for chip in host.chips.values()] == [0, 1, 0]
    assert host.vnpus(2) == {VNPU: "vir05_1c_8g"}


def check_metrics_and_traces(cluster, receiver):
    daemon = Endpoint(cluster)

    def memory():
        used = daemon.samples("npu_container_memory_used_bytes")
        return {sample.labels["pod"]: sample.value / GIB for sample in used}

    until(lambda: memory() == {"whole": 1, "soft": 2, "hard": 3}, "each pod's memory")
    until(lambda: daemon.value("npu_device_utilization_ratio", device="npu-0") == 0.8, "the chip's use")
    assert len(daemon.samples("npu_device_info", backend="dcmi")) == 3
    assert daemon.value("npu_vnpu_ai_cores", device="npu-2") == 5
    for name, mode in zip(REQUESTS, ("full", "soft", "hard"), strict=True):
        root = receiver.wait_for("npu.allocation", {"k8s.pod.name": name})
        assert (root.attributes["npu.mode"], root.attributes["npu.allocation.outcome"]) == (mode, "running")
    assert not receiver.wait_for("npu.vnpu.create", trace_id=root.trace_id).error


def shared_memory_mounts(cluster):
    mounts = cluster.run("findmnt", "-rn", "-o", "SOURCE,TARGET").stdout.splitlines()
    return [line.split()[1] for line in mounts if line.startswith("npu-observe ")]


def replace_the_daemon(cluster, release):
    """The new pod must find the old one's tmpfs, so that it can unmount it later."""
    cluster.exec("soft", "printf live | dd of=$(ls /dev/shm/*_stats) conv=notrunc")
    before, old = shared_memory_mounts(cluster), release.daemon()
    # The node's state directory is a bind mount, so the tmpfs also appears under its source.
    path = "/var/lib/npu-observe/tmpfs/npu-1"
    assert set(before) == {path, f"{cluster.directory}/fs{path}"}
    cluster.delete("Pod", old, namespace=NAMESPACE)
    daemon = release.daemon(unlike=old)
    assert cluster.exec(daemon, "head -c4 /var/lib/npu-observe/shm/npu-1/*_stats", NAMESPACE) == "live"
    assert shared_memory_mounts(cluster) == before
    return daemon


def end_the_pods(cluster, host, receiver):
    for chip, name in enumerate(REQUESTS):
        host.set_processes(chip, [])
        cluster.delete("Pod", name, wait=False)
    for name in REQUESTS:
        assert not receiver.wait_for("npu.unprepare", {"k8s.pod.name": name}, timeout=60).error
    assert host.vnpus(2) == {}
    assert shared_memory_mounts(cluster) == []


def reset_a_failed_chip(cluster, host, receiver):
    host.set_faults(0, [HBM_FAULT])
    host.set(0, health=3)

    reset = receiver.wait_for("npu.reset", timeout=60)
    assert not reset.error
    assert list(reset.attributes["npu.device.names"]) == ["npu-0", "npu-1", "npu-2"]
    assert [chip.resets for chip in host.chips.values()] == [1, 1, 1]  # they share an HCCS ring
    schedulable = "npu_device_schedulable"
    until(lambda: [found.value for found in Endpoint(cluster).samples(schedulable)] == [1, 1, 1], "the chips")


@pytest.mark.timeout(400)
def test_pods_run_in_all_modes_are_measured_and_traced_and_a_chip_is_reset(
    bare_cluster, receiver, release, tmp_path
):
    cluster = bare_cluster
    host = install_vendor_driver(cluster, tmp_path / "host", "26.0.0", chips=3)
    for path in ("opt/xpu/lib/libvruntime.so", "opt/xpu/bin/systemd-detect-virt"):
        hosts.write(cluster.path("/"), path)
    hosts.write(cluster.path("/"), "usr/sbin/dmidecode", '#!/bin/sh\necho "slots $*"\n').chmod(0o755)
    release.set(
        "helm",
        nodes={
            NODE: [{"physicalId": 1, "vnpuMode": "soft"}, {"physicalId": 2, "vnpuMode": "hard"}],
            "node1": [{"physicalId": 0, "vnpuMode": "soft"}],
        },
        interval=0.25,
        resetFailed=True,
        extraEnv=[{"name": name, "value": value} for name, value in receiver.environment.items()],
    )
    release.daemon()

    run_a_pod_in_each_mode(cluster, host, receiver)
    check_metrics_and_traces(cluster, receiver)
    daemon = replace_the_daemon(cluster, release)
    end_the_pods(cluster, host, receiver)
    reset_a_failed_chip(cluster, host, receiver)

    assert "No node is named node1," in release.helm("helm", "get", "notes", "npu-observe")
    # libdcmi numbers 310P cards by what dmidecode says, so the pod must get the host's answer.
    assert cluster.exec(daemon, "/usr/sbin/dmidecode -t9", NAMESPACE) == "slots -t9\n"
    assert cluster.exec(daemon, "touch /etc/new 2>&1 | grep -c Read-only", NAMESPACE) == "1\n"
    assert cluster.exec(daemon, "ls -A /host/var/lib/kubelet/pods", NAMESPACE) == ""
    assert "forbidden" not in release.log().lower()
