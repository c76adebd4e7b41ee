import random
from dataclasses import replace

import pytest

from dra.model.groups import Member, MemberDevice
from dra.policy.rank_table import RankTableCause as Cause
from dra.policy.rank_table import RankTableError, rank_table


def member(rank, chips=(0,), super_pod=None, node=None, **device):
    node = rank if node is None else node
    devices = (MemberDevice(f"npu-{n}", n, f"10.1.{node}.{n + 1}", node << 22 | n) for n in chips)
    return Member(
        rank=rank,
        pod=f"job-{rank}",
        uid=f"uid-{rank}",
        node=f"node-{node}",
        pod_ip=f"10.2.0.{rank + 1}",
        host_ip=f"10.3.0.{node + 1}",
        super_pod_id=super_pod,
        devices=tuple(replace(each, **device) for each in devices),
    )


def test_version_1_0_numbers_chips_by_pod_and_then_by_physical_id():
    assert rank_table([member(1, [2]), member(0, [5, 4])], 2) == {
        "status": "completed",
        "version": "1.0",
        "server_count": "2",
        "server_list": [
            {
                "server_id": "10.3.0.1",
                "container_ip": "10.2.0.1",
                "host_ip": "10.3.0.1",
                "device": [
                    {"device_id": "4", "device_ip": "10.1.0.5", "rank_id": "0"},
                    {"device_id": "5", "device_ip": "10.1.0.6", "rank_id": "1"},
                ],
            },
            {
                "server_id": "10.3.0.2",
                "container_ip": "10.2.0.2",
                "host_ip": "10.3.0.2",
                "device": [{"device_id": "2", "device_ip": "10.1.1.3", "rank_id": "2"}],
            },
        ],
    }


def test_version_1_2_splits_a_super_pod_whose_ranks_are_not_adjacent():
    table = rank_table([member(rank, super_pod=number) for rank, number in enumerate([0, 0, 7, 0])])

    listed = {
        each["super_pod_id"]: [server["server_id"] for server in each["server_list"]]
        for each in table["super_pod_list"]
    }
    assert listed == {"0": ["10.3.0.1", "10.3.0.2"], "7": ["10.3.0.3"], "0-1": ["10.3.0.4"]}
    assert (table["version"], table["server_list"][1]["device"][0]["super_device_id"]) == ("1.2", "4194304")


@pytest.mark.parametrize(
    "members", [[member(0, device_ip=None)], [member(0, super_pod=1), member(1, super_pod=1, device_ip=None)]]
)
def test_a_table_that_needs_no_device_addresses_does_not_send_hccl_to_the_hosts_card(members):
    servers = rank_table(members)["server_list"]

    assert [server.keys() for server in servers] == [{"server_id", "container_ip", "device"}] * len(members)
    assert not any("device_ip" in device for server in servers for device in server["device"])


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (None, Cause.MISSING_RANK),
        (member(2), Cause.UNEXPECTED_RANK),
        (member(0, node=1), Cause.DUPLICATE_RANK),
        (member(1, chips=[]), Cause.NO_DEVICES),
        (replace(member(1), pod_ip=None), Cause.NO_POD_IP),
        (replace(member(1), pod_ip="fe80::1%$(id)"), Cause.INVALID_ADDRESS),
        (member(1, device_ip="0.0.0.0"), Cause.INVALID_ADDRESS),
        (member(1, physical_id=-1), Cause.INVALID_ID),
        (replace(member(1), host_ip=None, uid="x" * 65), Cause.INVALID_ID),
        (member(1, node=0), Cause.DUPLICATE_DEVICE),
        (member(1, device_ip=None), Cause.NO_DEVICE_IP),
        (member(1, device_ip="10.1.0.1"), Cause.DUPLICATE_DEVICE_IP),
        (member(1, device_ip="fd00::1"), Cause.MIXED_IP_FAMILIES),
    ],
)
def test_each_rule_has_its_cause_and_names_the_rank(second, cause):
    with pytest.raises(RankTableError, match=f"^rank {second.rank if second else 1} ") as raised:
        rank_table(filter(None, [member(0), second]), 2)
    assert raised.value.cause is cause


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (member(1), Cause.NO_SUPER_POD),
        (member(1, super_pod=0xFFFFFFFF), Cause.INVALID_ID),
        (member(1, super_pod=3, super_device_id=None), Cause.NO_SUPER_DEVICE_ID),
        (member(1, super_pod=3, super_device_id=0), Cause.DUPLICATE_SUPER_DEVICE_ID),
        (member(1, super_pod=4, device_ip=None), Cause.NO_DEVICE_IP),
    ],
)
def test_the_rules_of_super_pods(second, cause):
    with pytest.raises(RankTableError) as raised:
        rank_table([member(0, super_pod=3), second])
    assert (raised.value.cause, raised.value.rank) == (cause, 1)


def test_any_placement_gives_unique_servers_and_consecutive_ranks():
    draw = random.Random(1)
    for _ in range(200):
        in_super_pods, nodes = draw.random() < 0.5, [draw.randrange(5) for _ in range(draw.randint(1, 6))]
        members = [
            member(
                rank,
                range(4 * rank, 4 * rank + draw.randint(1, 4)),
                node % 2 if in_super_pods else None,
                node,
            )
            for rank, node in enumerate(nodes)
        ]
        table = rank_table(draw.sample(members, len(members)))

        ids = [server["server_id"] for server in table["server_list"]]
        ranks = [device["rank_id"] for server in table["server_list"] for device in server["device"]]
        listed = [s["server_id"] for each in table.get("super_pod_list", ()) for s in each["server_list"]]
        assert len(set(ids)) == len(members)
        assert ranks == [str(n) for n in range(sum(len(each.devices) for each in members))]
        assert listed == (ids if in_super_pods else [])
