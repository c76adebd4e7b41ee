"""The `run` script, in each shell that this machine has."""

import ast
import shutil
import signal
import subprocess
import sys

import pytest

from dra.allocation.group_files import GroupContent, GroupFiles
from dra.model.claims import Api, Claim, ClaimRef
from dra.policy.launcher_variables import launcher_variables
from dra.policy.rank_table import rank_table
from tests.support import tools
from tests.support.groups import member

_BUSYBOX = shutil.which("busybox", path=tools.DIRECTORY / "debian/usr/bin")
SHELLS = [[path] for path in map(shutil.which, ("sh", "bash")) if path] + (
    [[_BUSYBOX, "sh"]] if _BUSYBOX else []
)
PRINT = [sys.executable, "-Sc", "import os, sys; print((dict(os.environ), sys.argv[1:]))"]
pytestmark = pytest.mark.parametrize("shell", SHELLS, ids=lambda shell: shell[0].rpartition("/")[2])


@pytest.fixture
def files(tmp_path):
    files = GroupFiles(tmp_path, "/vendor")
    files.prepare(Claim(ref=ClaimRef("", "", "a claim"), trace_id="", api=Api.DEVICE_PLUGIN), ())
    return files


@pytest.fixture
def launch(tmp_path, shell, files):
    def launch(*command, **environment):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        arguments = [*shell, tmp_path / "a claim/run", *command]
        return subprocess.Popen(arguments, env={"PATH": "/no-programs", **environment}, **pipes)

    return launch


def complete(files, **more):
    members = [member(0, chips=range(4), super_pod_id=3), member(1, chips=range(2), super_pod_id=8)]
    variables = launcher_variables(rank_table(members), 1) | more
    files.write(
        "a claim", GroupContent(pod_uid="u", pod_ip="10.2.0.2", table=b"{}", variables=variables, owner=None)
    )


def test_it_waits_and_then_sets_what_the_pod_has_not(files, launch):
    with launch(*PRINT, "a b", "", "*", MASTER_PORT="7", RANK="", GLOO_SOCKET_IFNAME="mine") as process:
        assert "waiting for the rank table" in process.stderr.readline()
        complete(files)
        environment, arguments = ast.literal_eval(process.communicate()[0])

    assert arguments == ["a b", "", "*"]
    expected = {
        "MASTER_PORT": "7",
        "PET_MASTER_PORT": "7",
        "RANK": "",
        "GLOO_SOCKET_IFNAME": "mine",
        "PET_MASTER_ADDR": "10.2.0.1",
        "PET_NNODES": "2",
        "PET_NODE_RANK": "1",
        "PET_NPROC_PER_NODE": "2",
        "WORLD_SIZE": "6",
        "MS_WORKER_NUM": "6",
        "MS_SCHED_HOST": "10.2.0.1",
        "HCCL_IF_IP": "10.2.0.2",
        "NPU_GROUP_FIRST_RANK": "4",
        "HCCL_LOGIC_SUPERPOD_ID": "8",
        "RANK_TABLE_FILE": "/run/npu-observe/group/hccl.json",
    }
    assert {name: environment.get(name) for name in expected} == expected
    assert [name for name in environment if name.startswith(("_npu", "pod_"))] == []


def test_text_stays_text(files, launch, tmp_path):
    text = f"$(: >{tmp_path}/ran) `: >{tmp_path}/ran` \"'; \\ *"
    complete(files, VALUE=text, **{f"X$(: >{tmp_path}/ran)": "1"})
    with launch(*PRINT, MASTER_ADDR=text) as process:
        environment, _ = ast.literal_eval(process.communicate()[0])

    assert environment["VALUE"] == environment["PET_MASTER_ADDR"] == text
    assert not (tmp_path / "ran").exists()


def test_it_ends_when_told_to_while_it_waits_and_needs_a_command(launch):
    with launch(*PRINT) as waiting, launch() as bare:
        waiting.stderr.readline()
        waiting.send_signal(signal.SIGTERM)
        assert (waiting.wait(), waiting.stdout.read(), bare.wait()) == (143, "", 2)
