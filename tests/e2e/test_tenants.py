"""Checks what tenants' containers get, and what their files can cost, on the real node."""

import subprocess

import pytest

from tests.support import tools
from tests.support.manifests import pod, share, vnpu, whole
from tests.support.real_node import until

MIB = 1 << 20
STATE = "/var/lib/npu-observe"
MEMORY = "$(sed -n s/shm-id=//p /etc/enpu/vcann-rt/npu_info.config)"
STATS = f"/dev/shm/{MEMORY}_stats"


@pytest.fixture(scope="module")
def program(session_cluster):
    path = session_cluster.scratch("vcannrt")
    source = tools.REPOSITORY / "tests/support/vcannrt_stand_in.c"
    subprocess.run(["cc", "-static", "-o", path, source, "-lrt"], check=True)
    path.chmod(0o755)
    return path


def restricted(name, chip, user, program):
    context = {
        "runAsNonRoot": True,
        "runAsUser": user,
        "runAsGroup": user,
        "readOnlyRootFilesystem": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    mount = {"name": "program", "mountPath": "/bin/vcannrt", "readOnly": True}
    return pod(
        name,
        share(20, chip=chip),
        container={"securityContext": context, "volumeMounts": [mount]},
        volumes=[{"name": "program", "hostPath": {"path": str(program)}}],
    )


def start(cluster, program, **chips):
    cluster.apply([restricted(name, chips[name], 1000 + n, program) for n, name in enumerate(chips)])
    for name in chips:
        cluster.wait_running(name)


def runs(cluster, name, build="newer"):
    return int(cluster.exec(name, f"vcannrt {build} {MEMORY}"))


def fill(cluster, name, path):
    """Append 100 MiB, which must not fit, and return the number of MiB that did."""
    output = cluster.exec(name, f"dd if=/dev/zero bs=1M count=100 2>&1 >>{path}; true")
    assert "No space left on device" in output
    return int(next(line for line in output.splitlines() if "records out" in line).partition("+")[0])


def test_restricted_pods_of_different_users_share_a_chip_with_either_build(cluster, program):
    cluster.serve("--simulate=910B4:2", modes={0: "soft", 1: "soft"})
    start(cluster, program, a=0, b=0, c=1)

    assert [runs(cluster, name) for name in "aab"] == [1, 2, 3]
    assert [runs(cluster, "c", "older") for _ in range(2)] == [1, 2]
    assert cluster.exec("b", "ls /var/log/enpu/vcann-rt | wc -l").strip() == "1"
    locks = {cluster.exec(name, "stat -c %d:%i /run/enpu/vcann-rt/memctl.lock") for name in "abc"}
    assert len(locks) == 3


def test_a_tenants_files_are_limited_by_the_kernel_and_go_with_its_claim(cluster, program):
    # No periodic check runs during this test, apart from the one at each start.
    driver = cluster.serve("--simulate=910B4:2", "--interval=300", modes={0: "soft", 1: "soft"})
    start(cluster, program, writer=0, neighbour=0)

    assert fill(cluster, "writer", "/var/log/enpu/vcann-rt/big") <= 32
    assert fill(cluster, "writer", "/run/enpu/vcann-rt/big") <= 1
    assert fill(cluster, "writer", STATS) <= 4
    assert "Read-only" in cluster.exec("writer", "exec 2>&1; (echo >/run/enpu/vcann-rt/memctl.lock); true")
    assert int(cluster.run("du", "-sxk", STATE).stdout.split()[0]) < 1024
    assert runs(cluster, "neighbour", "older") == 1  # its memory was reserved before the tmpfs filled

    driver.kill()
    driver.start()
    until(lambda: cluster.exec("writer", f"stat -c %s {STATS}") == "209616\n", "the file to be cut back")
    start(cluster, program, late=0)
    assert [runs(cluster, name) for name in ("late", "neighbour")] == [2, 3]

    cluster.remove_workloads()
    places = [f"{STATE}/{name}" for name in ("claims", "shm", "tmpfs")]
    until(lambda: not cluster.run("find", *places, "-mindepth", "1").stdout, "the files to go")


def test_a_pod_keeps_its_runtime_options_and_gets_the_hosts_network_files(cluster):
    cluster.serve("--simulate=910B4:2", modes={1: "hard"})
    own = {"env": [{"name": "ASCEND_RUNTIME_OPTIONS", "value": "NODRV"}]}
    cluster.apply([pod("whole", whole(), container=own), pod("vnpu", vnpu(), container=own)])

    for name, options in {"whole": "NODRV", "vnpu": "VIRTUAL"}.items():
        cluster.wait_running(name)
        assert cluster.exec(name, "echo $ASCEND_RUNTIME_OPTIONS").strip() == options
    output = cluster.exec(
        "whole", "cat /etc/hccn.conf /etc/ascend_install.info; /usr/local/Ascend/driver/tools/hccn_tool"
    )
    assert all(text in output for text in ("address_0=", "Driver_Install_Path_Param=", "hccn_tool stand-in"))
