"""Keeps what explains a Pending pod that asks for devices."""

import json
from dataclasses import dataclass

from dra.kube.client import Json
from dra.kube.objects.meta import condition, timestamp
from dra.kube.objects.npugroup import group_name
from dra.kube.objects.pod import claim_names
from npu_observe.cluster.scheduling import extended_resources
from npu_observe.cluster.scheduling.findings import Finding
from npu_observe.controller.cached.devices import Amounts, as_text, shared
from npu_observe.controller.cached.pods import node_rules
from npu_observe.explain import starting
from npu_observe.explain.kueue import QUEUE_LABEL

PENDING = "status.phase=Pending"


@dataclass(frozen=True, slots=True, kw_only=True)
class PendingPod:
    """A pod that has not begun to run, with or without a node."""

    namespace: str
    name: str
    uid: str
    created_at: float | None
    deleted: bool
    node: str | None
    group: str | None
    queue: str | None  # Kueue's
    gates: tuple[str, ...]
    node_rules: str  # JSON
    claims: tuple[tuple[str | None, str | None], ...]  # the name of each if it is made, and its template
    extended: Amounts
    scheduler_message: str
    failures: tuple[Finding, ...]  # of its containers
    has_begun: bool

    @property
    def as_json(self) -> Json:
        """What the scheduler reads of it. Its claims are numbered, so that their names make no pod unique."""
        claims = [
            {"name": str(number)}
            | ({"resourceClaimName": name} if name else {"resourceClaimTemplateName": template})
            for number, (name, template) in enumerate(self.claims)
        ]
        asks = {"resourceClaims": claims, "containers": [{"resources": {"limits": dict(self.extended)}}]}
        return {
            "metadata": {"namespace": self.namespace, "name": self.name},
            "spec": json.loads(self.node_rules) | asks,
            "status": {"conditions": [{"type": "PodScheduled", "message": self.scheduler_message}]},
        }


def parse_pending(pod: Json) -> PendingPod | None:
    """None if it asks for no device, which cannot change."""
    metadata, spec = pod["metadata"], pod["spec"]
    extended = extended_resources.requested(spec)
    templates = {
        each["name"]: each.get("resourceClaimTemplateName") for each in spec.get("resourceClaims", ())
    }
    if not (extended or templates):
        return None
    return PendingPod(
        namespace=shared(metadata["namespace"]),
        name=metadata["name"],
        uid=metadata["uid"],
        created_at=timestamp(metadata.get("creationTimestamp")),
        deleted="deletionTimestamp" in metadata,
        node=spec.get("nodeName"),
        group=group_name(pod),
        queue=metadata.get("labels", {}).get(QUEUE_LABEL),
        gates=tuple(each["name"] for each in spec.get("schedulingGates", ())),
        node_rules=as_text(dict(node_rules(spec))),
        claims=tuple((name, templates[label]) for label, name in claim_names(pod).items()),
        extended=shared(tuple(sorted(extended.items()))),
        scheduler_message=shared(condition(pod, "PodScheduled").get("message", "")[:500]),
        failures=tuple(starting.from_containers(pod, starting.FIXES)),
        has_begun=starting.has_begun(pod),
    )
