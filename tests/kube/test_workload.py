import pytest

from dra.kube.objects.pod import parse_pod

CREATED = "2026-12-25T15:00:00Z"  # Unix minute 29970180


@pytest.mark.parametrize(
    ("kind", "name", "labels", "expected"),
    [
        ("ReplicaSet", "chat-7d9f8c6b5d", {"pod-template-hash": "7d9f8c6b5d"}, "Deployment/chat"),
        ("ReplicaSet", "chat-v2", None, "ReplicaSet/chat-v2"),
        ("StatefulSet", "llm", {}, "StatefulSet/llm"),
        ("StatefulSet", "llm-0", {"leaderworkerset.sigs.k8s.io/name": "llm"}, "LeaderWorkerSet/llm"),
        ("Job", "train-workers-0", {"jobset.sigs.k8s.io/jobset-name": "train"}, "JobSet/train"),
        ("Job", "nightly-29970180", {}, "CronJob/nightly"),
        ("Job", "train-20261225", {}, "Job/train-20261225"),
        ("Node", "node-1", {}, None),
    ],
)
def test_a_pod_belongs_to_what_a_person_applied(kind, name, labels, expected):
    owners = [{"kind": kind, "name": name, "controller": True}]
    metadata = {"namespace": "a", "name": "p", "uid": "1", "creationTimestamp": CREATED}
    assert (
        parse_pod({"metadata": metadata | {"labels": labels, "ownerReferences": owners}}).workload == expected
    )
