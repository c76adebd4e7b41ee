"""Checks the chips' tmpfs with real mounts. Each scenario runs in a mount namespace of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

from dra.util import tmpfs
from dra.vendors.ascend import vcannrt_memory
from tests.support import snapshots, tools

MODULE = "tests.vendors.ascend.test_vcannrt_memory"
CHIPS = [snapshots.chip(number).device for number in range(2)]


def start(state):
    return vcannrt_memory.SharedMemory(state, lambda event: print(event.reason), simulated=False)


def prepare_two_chips(state):
    memory = start(state)
    for chip in CHIPS:
        memory.ensure(chip)
        print("tmpfs" if memory.stats_file(chip).parent.is_mount() else "disk")


def restart_reboot_and_release(state):
    def prepare():
        return Path(start(state).ensure(CHIPS[0])[0].host_path)

    def mounts():
        return Path("/proc/self/mountinfo").read_text().count(str(state))

    prepare().write_bytes(b"live")
    assert start(state).has("npu-0")
    assert (prepare().read_bytes(), mounts()) == (b"live", 1)

    tmpfs.unmount(state / "tmpfs/npu-0")
    vcannrt_memory.boot_id = lambda: "next"
    assert not start(state).has("npu-0")
    assert (prepare().read_bytes(), mounts()) == (b"", 1)

    with prepare().open("rb"):  # a tenant that is slow to end does not keep the mount
        start(state).remove("npu-0")
    assert (mounts(), list(state.glob("*/*"))) == (0, [])


def run(scenario, state, propagation="shared", prefix=()):
    if subprocess.run(["sh", "-c", "unshare --mount true"], capture_output=True).returncode:
        pytest.skip("it needs the right to make a mount namespace")
    script = f'mount --make-r{propagation} / && exec "$@"'
    command = ["unshare", "--mount", "sh", "-c", script, "-", *prefix, sys.executable, "-m", MODULE]
    arguments = [scenario.__name__, state]
    return subprocess.check_output([*command, *arguments], cwd=tools.REPOSITORY, text=True).split()


@pytest.mark.parametrize(
    ("propagation", "prefix", "expected"),
    [
        ("shared", [], ["tmpfs", "tmpfs"]),
        ("private", [], ["SharedMemoryOnDisk", "disk", "disk"]),
        ("shared", ["setpriv", "--bounding-set=-sys_admin"], ["SharedMemoryOnDisk", "disk", "disk"]),
    ],
)
def test_a_tmpfs_is_used_only_where_it_is_allowed_and_the_runtime_would_see_it(
    tmp_path, propagation, prefix, expected
):
    assert run(prepare_two_chips, tmp_path, propagation, prefix) == expected


def test_a_tmpfs_outlives_the_daemon_returns_after_a_reboot_and_goes_with_its_last_share(tmp_path):
    assert run(restart_reboot_and_release, tmp_path) == []


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
