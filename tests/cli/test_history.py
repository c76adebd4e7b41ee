import json
import time

import pytest

from npu_observe.cli.main import main
from tests.support.traced import T0


@pytest.fixture
def history(node, capsys):
    def history(*arguments, status=0):
        assert main(["history", "--url", node.url, *arguments]) == status
        out, err = capsys.readouterr()
        return err if status else out

    return history


def test_it_lists_what_happened_oldest_first_with_each_pod(history, node):
    assert history() == "No fault, cordon, eviction or reset is recorded for node-1.\n"
    node.add_history()
    times = [time.strftime("%F %T %Z", time.localtime(T0 + seconds)) for seconds in (7, 8, 9)]
    assert [" ".join(line.split()) for line in history().splitlines()] == [
        "TIME CHIP EVENT PODS MESSAGE",
        f"{times[0]} npu-0 DeviceUnhealthy team-a/old npu-0 is unhealthy: fault 80E01801",
        "team-a/train",
        f"{times[1]} npu-0 PodEvicted team-a/train evicted pod team-a/train",
        f"{times[2]} npu-1 DeviceReset none the reset of npu-1 is done",
    ]


@pytest.mark.parametrize("name", ["NPU-0", "0"])
def test_one_chip_as_json(history, node, name):
    node.add_history()
    evicted, failed = json.loads(history(name, "--json"))["entries"]
    assert (evicted["kind"], failed["kind"]) == ("eviction", "fault")
    uid = node.claims["train"].pods[0].uid
    assert evicted["pods"] == [{"namespace": "team-a", "name": "train", "uid": uid, "owner": "Job/train"}]


@pytest.mark.parametrize("name", ["npu-9", "npu-0&limit=0", "", "\udcff"], ids=ascii)
def test_an_unknown_chip_is_an_error_that_lists_the_real_ones(history, name):
    assert "node-1 has npu-0, npu-1" in history(name, status=1)


def test_names_cannot_drive_the_terminal(history, node):
    node.add_names("a\x1b[2J\nb")
    assert history().splitlines()[1].count(r"a\x1b[2J\nb") == 3
