"""Keeps what every pod takes of its node, and more of a group's pods."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from dra.kube.client import Json
from dra.kube.objects.meta import condition, timestamp
from dra.kube.objects.pod import claim_names, controlling_owner, extended_claim_name
from dra.kube.objects.workload import JOBSET_LABEL, LWS_LABEL
from dra.model import groups
from dra.model.pods import Owner
from npu_observe.cluster.scheduling import extended_resources, node_filters
from npu_observe.controller.cached import misplaced
from npu_observe.controller.cached.devices import Amounts, as_text, shared
from npu_observe.controller.cached.nodes import amounts

BOUND = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
EXCLUSIVE = "the only "  # begins the name of a made-up resource, of which each node has one
LWS_SIZE_ANNOTATION = "leaderworkerset.sigs.k8s.io/size"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_LWS_EXCLUSIVE = "leaderworkerset.sigs.k8s.io/exclusive-topology"
_JOBSET_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_JOBSET_BY_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"
_KUEUE_GATE = "kueue.x-k8s.io/topology"
_KUEUE_ADMISSION_GATE = "kueue.x-k8s.io/admission"
_KUEUE_TOPOLOGY = [
    f"kueue.x-k8s.io/podset-{how}-topology" for how in ("required", "preferred", "unconstrained")
]
_VOLCANO_GROUP = "scheduling.k8s.io/group-name"
_ANNOTATIONS = (*misplaced.ANNOTATIONS, LWS_SIZE_ANNOTATION)
_LONGEST_ANNOTATION = 2048


@dataclass(frozen=True, slots=True)
class PodLoad:
    """What a pod takes of its node."""

    uid: str
    node: str | None
    requests: Amounts
    permanent: bool  # it is restarted for ever, so nobody should wait for its end


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupPod:
    """A pod with the group label."""

    namespace: str
    name: str
    group: str  # the NpuGroup's name; empty if the label is
    load: PodLoad
    index: tuple[int, int] | None = None
    workload: str = ""  # such as `Job/train`
    owner: Owner | None = None
    annotations: tuple[tuple[str, str], ...] = ()
    mistakes: tuple[str, ...] = ()  # settings that have no effect, each with its fix
    leader_first: str = ""  # the annotation by which its owner makes other pods only once a leader is bound
    created_at: float = 0.0
    priority: int = 0
    gates: tuple[str, ...] = ()
    placed_by: str = ""  # Kueue or Volcano, if one of them chooses its node
    node_rules: str = "{}"  # JSON: the node selector, node affinity and tolerations
    claims: tuple[
        tuple[str, str | None], ...
    ] = ()  # the pod's name for each, and the claim's own if it is made
    phase: str = "Pending"
    deleted_by: float | None = None  # when its grace period ends
    disrupted: bool = False  # evicted or preempted
    unschedulable: str = ""  # the scheduler's message
    pod_ip: str | None = None
    host_ip: str | None = None

    @property
    def uid(self) -> str:
        return self.load.uid

    @property
    def node(self) -> str | None:
        return self.load.node

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def completed(self) -> bool:
        """Whether it did its work. A pod that exits with 0 when it is told to stop has the same phase."""
        return self.phase == "Succeeded" and self.deleted_by is None

    @property
    def active(self) -> bool:
        return not self.finished and self.deleted_by is None

    @property
    def held(self) -> bool:
        """Whether it waits for our placement."""
        return groups.PLACEMENT_GATE in self.gates and not self.placed_by


def _of_container(container: Json) -> Counter[str]:
    resources = container.get("resources", {})
    asked = Counter(amounts(resources.get("limits", {}) | resources.get("requests", {})))
    for port in container.get("ports", ()):
        if port.get("hostPort"):
            asked[f"{EXCLUSIVE}host port {port['hostPort']}/{port.get('protocol', 'TCP')}"] = 1
    return asked


def _shuns_its_peers(pod: Json) -> bool:
    """Whether the pod's anti-affinity allows only one pod with its labels on a node."""
    return any(
        term.get("topologyKey") == "kubernetes.io/hostname"
        and "labelSelector" in term
        and node_filters.selects_labels(term["labelSelector"], pod["metadata"].get("labels", {}))
        for term in pod["spec"].get("affinity", {}).get("podAntiAffinity", {}).get(_REQUIRED, ())
    )


def parse_load(pod: Json) -> PodLoad:
    spec, metadata = pod["spec"], pod["metadata"]
    requests = extended_resources.requested(spec, _of_container)
    for name, amount in amounts(spec.get("resources", {}).get("requests", {})).items():
        requests[name] = amount
    requests.update(amounts(spec.get("overhead", {})) | {"pods": 1})
    if (group := groups.name_for(metadata.get("labels", {}))) and _shuns_its_peers(pod):
        requests[f"{EXCLUSIVE}place for a pod of {metadata['namespace']}/{group}"] = 1
    permanent = spec.get("restartPolicy", "Always") == "Always" and "deletionTimestamp" not in metadata
    listed = shared(tuple(sorted((+requests).items())))
    return PodLoad(metadata["uid"], shared(spec.get("nodeName")), listed, permanent)


def _workload(labels: Json, owner: Owner | None) -> str:
    if LWS_LABEL in labels:
        return f"LeaderWorkerSet/{labels[LWS_LABEL]}"
    if JOBSET_LABEL in labels:
        return f"JobSet/{labels[JOBSET_LABEL]}"
    return f"{owner.kind}/{owner.name}" if owner else ""


def _placed_by(pod: Json, gates: tuple[str, ...]) -> str:
    annotations = pod["metadata"].get("annotations", {})
    # Kueue gives a StatefulSet's pods both gates, and removes both if it admits them by quota alone.
    has_topology = _KUEUE_GATE in gates and _KUEUE_ADMISSION_GATE not in gates
    if has_topology or any(key in annotations for key in _KUEUE_TOPOLOGY):
        return "Kueue"
    # Volcano can run under any name. It also annotates pods that it leaves to kube-scheduler.
    scheduler = pod["spec"].get("schedulerName", "default-scheduler")
    is_renamed = scheduler != "default-scheduler" and _VOLCANO_GROUP in annotations
    return "Volcano" if scheduler.startswith("volcano") or is_renamed else ""


def _leader_first(annotations: Json) -> str:
    if _JOBSET_EXCLUSIVE in annotations and _JOBSET_BY_SELECTOR not in annotations:
        return _JOBSET_EXCLUSIVE
    return _LWS_EXCLUSIVE if _LWS_EXCLUSIVE in annotations else ""


def node_rules(spec: Json) -> Iterator[tuple[str, object]]:
    yield from ((key, spec[key]) for key in ("nodeSelector", "tolerations") if key in spec)
    if required := spec.get("affinity", {}).get("nodeAffinity", {}).get(_REQUIRED):
        yield "affinity", {"nodeAffinity": {_REQUIRED: required}}


def parse_group_pod(pod: Json) -> GroupPod:
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    labels, annotations = metadata.get("labels", {}), metadata.get("annotations", {})
    owner, scheduled = controlling_owner(metadata), condition(pod, "PodScheduled")
    gates = tuple(each["name"] for each in spec.get("schedulingGates", ()))
    claims = claim_names(pod) | ({"": name} if (name := extended_claim_name(pod)) else {})
    is_refused = scheduled.get("reason") in ("Unschedulable", "SchedulerError") and not spec.get("nodeName")
    return GroupPod(
        namespace=shared(metadata["namespace"]),
        name=metadata["name"],
        group=shared(groups.name_for(labels) or ""),
        load=parse_load(pod),
        index=groups.index_for(labels),
        workload=shared(_workload(labels, owner)),
        owner=shared(owner),
        annotations=shared(
            tuple((key, annotations[key][:_LONGEST_ANNOTATION]) for key in _ANNOTATIONS if key in annotations)
        ),
        mistakes=shared(tuple(misplaced.on_pod(pod, gates))),
        leader_first=_leader_first(annotations),
        created_at=timestamp(metadata.get("creationTimestamp")) or 0.0,
        priority=spec.get("priority", 0),
        gates=gates,
        placed_by=_placed_by(pod, gates),
        node_rules=as_text(dict(node_rules(spec))),
        claims=tuple(claims.items()),
        phase=status.get("phase", "Pending"),
        deleted_by=(timestamp(metadata["deletionTimestamp"]) or 0.0)
        if "deletionTimestamp" in metadata
        else None,
        disrupted=condition(pod, "DisruptionTarget").get("status") == "True",
        unschedulable=(scheduled.get("message") or "no reason given")[:300] if is_refused else "",
        pod_ip=status.get("podIP"),
        host_ip=status.get("hostIP"),
    )
