"""Defines a group: the pods of one job that run on several nodes, and the table of their ranks."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass

GROUP_LABEL = "npu-observe.io/group"
SIZE_ANNOTATION = "npu-observe.io/group-size"
TOPOLOGY_ANNOTATION = "npu-observe.io/topology"
MAX_RESTARTS_ANNOTATION = "npu-observe.io/max-restarts"
MIN_SIZE_ANNOTATION = "npu-observe.io/min-size"
PLACEMENT_GATE = "npu-observe.io/placement"
LARGEST_GROUP = 1024  # pods; the table of a larger one does not fit one object in etcd

LWS_REPLICA_LABEL = "leaderworkerset.sigs.k8s.io/group-index"
JOBSET_JOB_LABEL = "jobset.sigs.k8s.io/job-global-index"
JOB_INDEX_LABEL = "batch.kubernetes.io/job-completion-index"
# A LeaderWorkerSet's pods belong to StatefulSets, so its label comes first.
_INDEX_LABELS = ("leaderworkerset.sigs.k8s.io/worker-index", JOB_INDEX_LABEL, "apps.kubernetes.io/pod-index")
_DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?")


@dataclass(frozen=True, slots=True)
class MemberDevice:
    """One chip of a member. What the node does not know is None."""

    name: str
    physical_id: int
    device_ip: str | None = None
    super_device_id: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Member:
    """One pod of a group. It is in the group's namespace."""

    rank: int  # the pod's, from 0; a chip's rank follows from the members before it
    pod: str
    uid: str
    node: str | None = None
    pod_ip: str | None = None
    host_ip: str | None = None
    super_pod_id: int | None = None
    devices: tuple[MemberDevice, ...] = ()  # by physical id


@dataclass(frozen=True, slots=True, kw_only=True)
class Membership:
    """The pods of a group's current attempt. A pod may use it only if its own UID is among the members."""

    size: int = 0  # 0 while it is unknown
    attempt: int = 1  # grows each time that the group starts again
    members: tuple[Member, ...] = ()  # by rank
    complete: bool = False  # every rank is here with its addresses, and HCCL's rules hold

    def member(self, uid: str) -> Member | None:
        return next((each for each in self.members if each.uid == uid), None)


def name_for(labels: Mapping[str, str]) -> str | None:
    """Returns the name of the NpuGroup of a pod with these labels. Different groups never share one."""
    name = labels.get(GROUP_LABEL)
    if not name:
        return None
    if not _DNS_LABEL.fullmatch(name):  # a label may hold capitals, dots and underscores
        digest = hashlib.sha256(name.encode()).hexdigest()[:10]
        name = f"{re.sub('[^a-z0-9]+', '-', name.lower()).strip('-') or 'group'}.x{digest}"
    replica = _number(labels.get(LWS_REPLICA_LABEL))
    return name if replica is None else f"{name}.{replica}"


def index_for(labels: Mapping[str, str]) -> tuple[int, int] | None:
    """Returns the pod's Job within its JobSet, or 0, and its index. Ranks follow the order of these pairs."""
    index = next((_number(labels[key]) for key in _INDEX_LABELS if key in labels), None)
    return None if index is None else (_number(labels.get(JOBSET_JOB_LABEL)) or 0, index)


def _number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch("[0-9]{1,9}", text) else None
