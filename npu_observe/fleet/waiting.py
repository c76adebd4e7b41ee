"""Gives each waiting NPU pod its cause, by the rules of `explain`."""

import json
import time
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from dra.kube.client import ApiError, Json
from dra.kube.objects.meta import reading
from dra.model.groups import PLACEMENT_GATE
from dra.util.wording import counted
from dra.vendors.names import vendor_names
from npu_observe.cluster.scheduling import extended_resources, node_filters
from npu_observe.cluster.scheduling.findings import Cause, Finding
from npu_observe.cluster.scheduling.needs import Needs
from npu_observe.controller.cached.devices import CachedClaim
from npu_observe.controller.cached.waiting import PendingPod
from npu_observe.explain import pending, resource_names, starting
from npu_observe.explain.result import Explanation, NodeVerdict, Verdict
from npu_observe.fleet.alike import AlikeNodes
from npu_observe.fleet.model import WaitingPod
from npu_observe.fleet.objects import FleetObjects, is_npu_resource

# Tenants write the selectors, so the processor time is limited: for all pods, and for each kind of pod.
ALL_PODS_SECONDS = 8.0
ONE_SHAPE_SECONDS = 2.0
_UNSUITED = (
    Cause.NODE,
    Cause.CLASS,
    Cause.MODE,
    Cause.MISSING_SLICE,
    Cause.RESOURCE,
)


@dataclass(frozen=True, slots=True)
class _Answer:
    """Why a pod waits, and what would let it start."""

    verdict: Verdict
    message: str
    cause: Cause | None = None
    fix: str | None = None
    causes: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, verdict: Verdict, finding: Finding) -> "_Answer":
        return cls(verdict, finding.message, finding.cause, finding.fix)


class WaitingPods:
    """Judges pods that are alike only once."""

    def __init__(self, objects: FleetObjects, npu_nodes: Sequence[str]) -> None:
        self._objects = objects
        self._classes = dict(objects.classes or {})
        self._claims = {(each.namespace, each.name): each for each in objects.claims or ()}
        self._groups = {(each.namespace, each.name): each.status for each in objects.groups or ()}
        self._nodes = AlikeNodes(objects, npu_nodes or sorted(objects.nodes or ()))
        self._answers: dict[str, _Answer | None] = {}
        self._deadline = time.thread_time() + ALL_PODS_SECONDS
        self._drivers = {each.driver for each in vendor_names()}
        # A class names its driver in a selector, or else could select any device.
        self._foreign_classes = {
            name
            for name, each in self._classes.items()
            if "device.driver" in (text := json.dumps(each["spec"]))
            and not any(d in text for d in self._drivers)
        }

    def explain(self, selected: Collection[str] | None) -> list[WaitingPod]:
        """With `selected`, only the pods that are on those nodes, or whose labels allow one of them."""
        found = []
        allowed: dict[str, bool] = {}
        for pod in sorted(
            self._objects.pending or (), key=lambda p: (p.created_at or 0, p.namespace, p.name)
        ):
            if pod.deleted or not self._wants_npus(pod):
                continue
            if selected is not None:
                if pod.node_rules not in allowed:
                    allowed[pod.node_rules] = self._may_use(pod.node_rules, selected)
                if not (pod.node in selected if pod.node else allowed[pod.node_rules]):
                    continue
            answer = self._answer(pod)
            found.append(
                WaitingPod(
                    namespace=pod.namespace,
                    name=pod.name,
                    node=pod.node,
                    group=pod.group,
                    since=pod.created_at,
                    verdict=answer.verdict,
                    cause=answer.cause,
                    message=answer.message,
                    fix=answer.fix,
                    causes=answer.causes,
                )
            )
        return found

    def _answer(self, pod: PendingPod) -> _Answer:
        try:
            with reading("pod", {"metadata": {"name": pod.name}}):
                return (
                    self._placed(pod) if pod.node else self._gated(pod) if pod.gates else self._unplaced(pod)
                )
        except ApiError as error:  # the other pods still get their answer
            return _cannot_tell(pod, str(error))

    def _may_use(self, rules: str, selected: Collection[str]) -> bool:
        pod, nodes = {"spec": json.loads(rules)}, self._objects.nodes or {}
        return any(not node_filters.label_obstacle(pod, nodes[n].as_json) for n in selected if n in nodes)

    def _claims_of(self, pod: PendingPod) -> list[CachedClaim | None]:
        return [self._claims.get((pod.namespace, name or "")) for name, _ in pod.claims]

    def _extended(self, pod: PendingPod) -> dict[str, int]:
        def is_ours(name: str) -> bool:
            mapped = extended_resources.class_for(name, self._classes.values())
            if mapped:
                return mapped["metadata"]["name"] not in self._foreign_classes
            return is_npu_resource(name) or name.startswith(extended_resources.CLASS_PREFIX)

        return {name: count for name, count in pod.extended if is_ours(name)}

    def _wants_npus(self, pod: PendingPod) -> bool:
        """A claim or a class that is missing may be one for NPUs."""
        for claim in self._claims_of(pod):
            if claim is None or any(each.driver in self._drivers for each in claim.uses):
                return True
            for request in json.loads(claim.spec or "{}").get("devices", {}).get("requests", ()):
                options = request.get("firstAvailable") or [request.get("exactly", {})]
                if any(each.get("deviceClassName") not in self._foreign_classes for each in options):
                    return True
        return bool(self._extended(pod))

    def _placed(self, pod: PendingPod) -> _Answer:
        events = self._objects.events.get(pod.uid)
        if findings := pod.failures or starting.from_events(events or (), starting.FIXES):
            return _Answer.of(Verdict.CANNOT_START, findings[0])
        if events is None and not pod.has_begun:
            return _Answer(Verdict.STARTING, f"it has not started on {pod.node} yet", fix=_ask_explain(pod))
        return _Answer(Verdict.STARTING, f"it is starting on {pod.node}; no error shows")

    def _gated(self, pod: PendingPod) -> _Answer:
        message = f"it is held by the scheduling gate {', '.join(pod.gates)}"
        group = self._groups.get((pod.namespace, pod.group or ""))
        if pod.gates == (PLACEMENT_GATE,) and group and group.message:
            return _Answer(Verdict.QUEUED, f"its group {pod.group} waits: {group.message}", Cause.GROUP)
        if pod.gates == (PLACEMENT_GATE,):
            fix = None if group else "check that the controller runs"
            return _Answer(Verdict.QUEUED, message, Cause.GROUP, fix)
        if pod.queue:
            return _Answer(
                Verdict.QUEUED, f"it waits in Kueue's queue {pod.queue}", Cause.QUEUE, _ask_explain(pod)
            )
        return _Answer(Verdict.QUEUED, message, Cause.QUEUE)

    def _unplaced(self, pod: PendingPod) -> _Answer:
        objects, claims = self._objects, self._claims_of(pod)
        if claims and (objects.claims is None or objects.classes is None or objects.slices is None):
            return _cannot_tell(pod, "this user has no right to read the devices or claims")
        found = pod.as_json
        needs = pending.needs_of(
            found, {c.name: _claim_json(c) for c in claims if c}, self._classes, objects.minor
        )
        if settled := pending.without_nodes(found, needs):
            return _Answer.of(settled.verdict, settled.findings[0])
        if needs.extended and (objects.nodes is None or objects.loads is None):
            return _cannot_tell(pod, "this user has no right to read the nodes or their pods")
        if (shape := pending.shape(found, needs)) not in self._answers:
            self._answers[shape] = self._judged(found, needs)
        if (answer := self._answers[shape]) is None:
            return _cannot_tell(pod, "judging it would take too long")
        if answer.verdict is Verdict.FITS and pod.scheduler_message:
            message = f"{answer.message}; the scheduler said: {pod.scheduler_message}"
            return _Answer(answer.verdict, message, answer.cause, answer.fix, answer.causes)
        return answer

    def _judged(self, pod: Json, needs: Needs) -> _Answer | None:
        if (now := time.thread_time()) >= self._deadline:
            return None
        if needs.extended and (unserved := resource_names.unserved(needs.extended, self._nodes.outline)):
            return _Answer.of(Verdict.BLOCKED, unserved[0])
        try:
            return _summary(self._nodes.judge(pod, needs, now + ONE_SHAPE_SECONDS))
        except TimeoutError:
            return None


def _summary(verdicts: Sequence[tuple[NodeVerdict, int]]) -> _Answer:
    """Each verdict stands for some nodes. Those that come nearest to serving the pod give its cause."""
    if not verdicts:
        return _Answer(
            Verdict.BLOCKED, "no node offers NPUs", Cause.MISSING_SLICE, "check that the daemon runs"
        )
    whole = Explanation("pod", "", "", Verdict.CANNOT_TELL, "", nodes=[each for each, _ in verdicts])
    pending.conclude(whole)
    causes: Counter[str] = Counter()
    for each, count in verdicts:
        causes.update(dict.fromkeys({finding.cause.value for finding in each.findings}, count))
    by_cause = dict(sorted(causes.items(), key=lambda item: (-item[1], item[0])))
    if whole.verdict is Verdict.FITS:
        fitting = sum(count for each, count in verdicts if each.verdict is Verdict.FITS)
        return _Answer(Verdict.FITS, f"its NPUs are free on {counted(fitting, 'node')}", causes=by_cause)

    nearest = min(
        (each for each in whole.nodes if each.findings),
        key=lambda each: (
            each.verdict is not whole.verdict,
            each.findings[0].cause in _UNSUITED,
            each.findings[0].cause is Cause.COUNT,  # no holder's end would help there
            -each.usable_devices,
            not each.largest_fit,
        ),
    )
    finding = nearest.findings[0]
    others = causes[finding.cause] - 1
    where = f"on {nearest.node}" + (f"; {counted(others, 'more node')} with this cause" if others else "")
    return _Answer(whole.verdict, f"{finding.message} ({where})", finding.cause, finding.fix, by_cause)


def _claim_json(claim: CachedClaim) -> Json:
    metadata = {"namespace": claim.namespace, "name": claim.name}
    if claim.spec is not None:
        return {"metadata": metadata, "spec": json.loads(claim.spec)}
    allocation: Json = {"devices": {"results": [{"pool": each.pool} for each in claim.uses]}}
    allocation |= {"nodeSelector": json.loads(claim.node_selector)} if claim.node_selector else {}
    return {"metadata": metadata, "status": {"allocation": allocation}}


def _ask_explain(pod: PendingPod) -> str:
    return f"run `npu-observe explain pod {pod.name} -n {pod.namespace}`"


def _cannot_tell(pod: PendingPod, why: str) -> _Answer:
    said = f"; the scheduler said: {pod.scheduler_message}" if pod.scheduler_message else ""
    return _Answer(Verdict.CANNOT_TELL, why + said, Cause.UNKNOWN, _ask_explain(pod))
