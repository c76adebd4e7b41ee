"""The options of `--driver containers`, and the systemd unit that gives them."""

import subprocess
import sys

import pytest

from npu_observe.cli.main import main
from tests.support.tools import REPOSITORY, require


@pytest.mark.parametrize(
    ("flags", "refusal"),
    [
        ("--driver=none --recover-containers", "--recover-containers needs --driver containers"),
        ("--driver=containers --recover-reset-group", "--recover-reset-group needs --recover-containers"),
        ("--driver=containers --label-node", "--label-node is for Kubernetes"),
    ],
)
def test_options_that_would_do_nothing_are_refused(flags, refusal, tmp_path, capsys):
    assert main(["doctor", f"--host-root={tmp_path}", *flags.split()]) == 2
    assert refusal in capsys.readouterr().err


def test_systemd_accepts_the_unit(tmp_path):
    require("systemd-analyze")
    text = (REPOSITORY / "examples/systemd/npu-observe.service").read_text()
    (unit := tmp_path / "npu-observe.service").write_text(
        text.replace("/opt/npu-observe/bin/npu-observe", sys.executable)
    )
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
