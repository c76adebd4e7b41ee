import re

import pytest

from dra.kube.objects import npugroup
from dra.model import groups
from dra.model.groups import Member, MemberDevice, Membership


def name(value, replica=None):
    labels = {groups.GROUP_LABEL: value} | ({groups.LWS_REPLICA_LABEL: replica} if replica else {})
    return npugroup.group_name({"metadata": {"labels": labels}})


def test_different_groups_get_different_valid_names():
    names = [name(each) for each in ("a", "A", "a-0", "a.0", "a_0")] + [name("a", "0"), name("A", "0")]
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]+)*", each) for each in names)
    assert (name("train"), name("serve", "2")) == ("train", "serve.2")


def test_a_pod_without_the_label_has_no_group():
    assert npugroup.group_name({"metadata": {}}) is None
    assert name("") is None


@pytest.mark.parametrize(
    ("labels", "index"),
    [
        ({groups.JOB_INDEX_LABEL: "3"}, (0, 3)),
        ({groups.JOB_INDEX_LABEL: "1", groups.JOBSET_JOB_LABEL: "2"}, (2, 1)),
        ({"apps.kubernetes.io/pod-index": "5"}, (0, 5)),
        ({"apps.kubernetes.io/pod-index": "5", "leaderworkerset.sigs.k8s.io/worker-index": "0"}, (0, 0)),
        ({groups.JOB_INDEX_LABEL: "first"}, None),
        ({}, None),
    ],
)
def test_the_index_comes_from_the_owners_label(labels, index):
    assert groups.index_for(labels) == index


def test_a_membership_is_read_as_it_was_written():
    chips = (MemberDevice("npu-0", 0, "10.0.0.1", 7), MemberDevice("npu-1", 1))
    first = Member(
        rank=0, pod="a", uid="1", node="n", pod_ip="::1", host_ip="::2", super_pod_id=0, devices=chips
    )
    written = Membership(size=2, attempt=3, members=(first, Member(rank=1, pod="b", uid="2")), complete=True)
    assert npugroup.parse_membership({"status": npugroup.membership_status(written)}) == written
    assert npugroup.parse_membership({}) == Membership()
