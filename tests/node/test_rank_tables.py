"""What a group's pod finds in /run/npu-observe/group."""

import asyncio
import json
import os
import stat
import threading
from pathlib import Path

import pytest

from dra.allocation.checkpoint.files import Checkpoint
from dra.model.groups import GROUP_LABEL
from npu_observe.demo import objects
from tests.support.groups import group, member
from tests.support.node_harness import eventually
from tests.support.plugin_kubelet import Kubelet, ids

OURS, MINDCLUSTERS = "/run/npu-observe/group", "/user/serverid/devindex/config"
PATH = "/apis/npu-observe.io/v1alpha1/namespaces/default/npugroups"


def join(core, pod, name="train", **security):
    pod["metadata"]["labels"] = {GROUP_LABEL: name}
    pod["spec"]["securityContext"] = security
    return core.api.put("pods", pod)


async def start_member(core, name, chip=0, **security):
    claim = core.tenant(name, chip)
    pod = join(core, core.pod_of(claim), **security)
    await eventually(lambda: (known := core.node.state().pods.get(pod["metadata"]["uid"])) and known.group)
    mounts = core.given(await core.prepare(claim))["mounts"]
    assert mounts[MINDCLUSTERS] == mounts[OURS]
    return claim, pod, Path(mounts[OURS])


def addresses(directory):
    """Empty unless both the table and `run` say that the group is complete."""
    table = json.loads((directory / "hccl.json").read_text())
    is_complete = table["status"] == "completed" and (directory / "variables").exists()
    return [server["container_ip"] for server in table["server_list"] if is_complete]


async def test_a_table_follows_its_group_outlasts_a_restart_and_goes_with_the_claim(start):
    core = await start()
    plain = core.tenant("plain", 1)
    assert OURS not in core.given(await core.prepare(plain))["mounts"]
    claim, pod, directory = await start_member(core, "train-1")
    assert json.loads((directory / "hccl.json").read_text())["status"] == "initializing"
    inode = directory.stat().st_ino

    with (directory / "hccl.json").open() as opened_before:
        core.api.put("npugroups", group("train", member(0), member(1, pod)))
        assert await eventually(lambda: addresses(directory)) == ["10.2.0.1", "10.2.0.2"]
        assert json.load(opened_before)["status"] == "initializing"
    assert "\nNODE_RANK=1\n" in (directory / "variables").read_text()
    asked = {(path, query["fieldSelector"]) for _, path, query in core.requests if "npugroups" in path}
    assert asked == {(PATH, "metadata.name=train")}

    core.api.put("npugroups", group("train", member(1, pod), size=2, complete=False))
    await eventually(lambda: not (directory / "variables").exists() and not addresses(directory))
    core.api.put("npugroups", group("train", member(0, pod_ip="10.9.9.9"), member(1, pod), attempt=2))
    assert await eventually(lambda: addresses(directory)) == ["10.9.9.9", "10.2.0.2"]

    await core.stop()
    core.failing_path = PATH
    (core.state_dir / "groups/left-by-a-crash").mkdir()
    await core.start()
    await eventually(lambda: os.listdir(directory.parent) == [directory.name])
    assert not (await core.prepare(claim)).error
    assert (addresses(directory), directory.stat().st_ino) == (["10.9.9.9", "10.2.0.2"], inode)

    await core.unprepare(claim), await core.unprepare(plain)
    assert core.traces_left() == []


async def test_a_pod_gets_no_table_that_is_not_its_own(start):
    core = await start()
    _, pod, directory = await start_member(core, "train-0")
    earlier = {**pod, "metadata": pod["metadata"] | {"uid": "the-last-attempts"}}
    core.api.put("npugroups", group("train", member(0, pod), member(1), namespace="other"))
    for members in ([member(0, earlier), member(1)], [member(0, pod), member(1, pod_ip="$(reboot)")]):
        core.api.put("npugroups", group("train", *members))
        await core.sampled(4)
        assert addresses(directory) == []

    core.api.put("npugroups", group("train", member(0, pod), member(1)))
    await eventually(lambda: addresses(directory))


async def test_a_terminating_pod_keeps_its_table_until_its_claim_passes_to_another_pod(start):
    core = await start()
    _, pod, directory = await start_member(core, "train-0")
    core.api.put("npugroups", group("train", member(0, pod)))
    await eventually(lambda: addresses(directory))

    pod["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    core.api.put("pods", pod)
    await eventually(lambda: core.node.state().pods[pod["metadata"]["uid"]].terminating)
    core.api.delete("npugroups", "train", "default")
    await core.sampled(4)
    assert addresses(directory)

    core.api.delete("pods", "train-0", "default")
    join(core, core.pod("next", {"main": ["train-0"]}), "another")
    await eventually(lambda: not addresses(directory))


async def test_prepare_finds_the_group_of_a_pod_that_the_watch_has_not_shown(start):
    core = await start()
    late = objects.pod(core.name, "default", "late", {"main": ["late"]})
    late["metadata"] |= {"labels": {GROUP_LABEL: "train"}, "resourceVersion": "1"}
    core.api.objects["pods"]["default", "late"] = late

    assert OURS in core.given(await core.prepare(core.claim("late", [late], [core.result(0)])))["mounts"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
@pytest.mark.parametrize(
    ("security", "expected"), [({}, (0, 0, 0o644)), ({"runAsUser": 1001, "fsGroup": 7}, (1001, 7, 0o640))]
)
async def test_the_table_is_a_regular_file_of_the_pods_user(start, security, expected):
    core = await start()
    _, pod, directory = await start_member(core, "train-0", **security)
    core.api.put("npugroups", group("train", member(0, pod)))
    await eventually(lambda: addresses(directory))

    found = (directory / "hccl.json").lstat()
    assert (found.st_uid, found.st_gid, found.st_mode ^ stat.S_IFREG) == expected


async def test_a_table_that_cannot_be_written_is_reported_once_and_written_later(start):
    core = await start()
    _, pod, directory = await start_member(core, "train-0")
    (directory / "hccl.json.partial").mkdir()
    core.api.put("npugroups", group("train", member(0, pod)))
    await eventually(lambda: core.notices("RankTableNotWritten"))
    await core.sampled(3)

    (directory / "hccl.json.partial").rmdir()
    await eventually(lambda: addresses(directory))
    assert len(core.notices("RankTableNotWritten")) == 1


async def test_under_the_device_plugin_the_next_pod_on_the_same_chips_starts_without_a_table(site):
    core = await site()
    kubelet = Kubelet(core)
    await kubelet.start()
    await core.start(driver="device-plugin")
    mounts = core.container(*await kubelet.allocate(*ids(2)))["mounts"]
    pod, directory = join(core, kubelet.run("train-0", *ids(2))), Path(mounts[OURS])
    core.api.put("npugroups", group("train", member(0, pod, chips=[2]), member(1)))
    await eventually(lambda: addresses(directory))
    assert MINDCLUSTERS not in mounts

    kubelet.holders.clear()
    assert core.container(*await kubelet.allocate(*ids(2)))["mounts"][OURS] == str(directory)
    assert addresses(directory) == []
    for listener in kubelet.listeners:
        await listener.stop()


async def test_the_directory_is_not_restored_while_its_claim_is_being_released(start, monkeypatch):
    core = await start()
    claim, _, directory = await start_member(core, "train-0")
    disk, remove = threading.Event(), Checkpoint.remove
    monkeypatch.setattr(Checkpoint, "remove", lambda *arguments: disk.wait(30) and remove(*arguments))
    releasing = asyncio.create_task(core.unprepare(claim))
    await eventually(lambda: not any(core.cdi_dir.iterdir()))
    await core.sampled(4)
    is_back = directory.exists()
    disk.set()
    await releasing
    assert (is_back, core.traces_left()) == (False, [])
