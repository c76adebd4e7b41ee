"""Explains from a snapshot why the scheduler has not given pods a node. Nothing here reads the API server."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace

from dra.kube.client import ApiError, Json
from dra.kube.features import accepts_qualified_capacities
from dra.kube.objects.meta import condition, reading
from dra.kube.objects.pod import claim_names
from dra.util.wording import counted, some
from dra.vendors.names import vendor_names
from npu_observe.cluster import snapshot
from npu_observe.cluster.scheduling import extended_resources, node_filters
from npu_observe.cluster.scheduling.findings import Cause, Finding
from npu_observe.cluster.scheduling.needs import Demand, Needs, add_claim, on_node, tied_elsewhere, too_new
from npu_observe.cluster.scheduling.requests import Refusal, judge
from npu_observe.explain import fit, resource_names
from npu_observe.explain.result import Explanation, NodeVerdict, Verdict, about
from npu_observe.explain.shortage import NodeFacts

_NPU_PREFIXES = (*(f"{each.resource_domain}/" for each in vendor_names()), extended_resources.CLASS_PREFIX)


def needs_of(pod: Json, claims: Mapping[str, Json], classes: Mapping[str, Json], minor: int = 0) -> Needs:
    """`claims` are those of the pod's namespace, by name. `minor` is the version of Kubernetes."""
    needs = Needs()
    needs.extended = {
        name: count
        for name, count in extended_resources.requested(pod["spec"]).items()
        if name.startswith(_NPU_PREFIXES) or extended_resources.class_for(name, classes.values())
    }
    templates, seen = claim_templates(pod), set()
    for label, name in claim_names(pod).items():
        if name is None and not templates[label]:
            needs.findings.append(too_new(f"the source of the claim {label}"))
        elif name is None:
            needs.findings.append(unmade(templates[label]))
        elif name not in seen:
            seen.add(name)
            claim = claims.get(name)
            if claim is None or claim["metadata"].get("deletionTimestamp"):
                message = f"ResourceClaim {name} {'is being deleted' if claim else 'does not exist'}"
                fix = f"create it in the namespace {pod['metadata']['namespace']}"
                needs.findings.append(Finding(Cause.CLAIM, message, fix))
            else:
                add_claim(needs, label, claim, classes, qualified=accepts_qualified_capacities(minor))
    said = condition(pod, "PodScheduled").get("message", "")
    if "feature is disabled" in said:
        needs.findings.append(
            Finding(Cause.FEATURE_GATE, said, "enable that feature gate on the scheduler too")
        )
    return needs


def claim_templates(pod: Json) -> dict[str, str]:
    claims = pod["spec"].get("resourceClaims", ())
    return {each["name"]: each.get("resourceClaimTemplateName", "") for each in claims}


def unmade(template: str, why: str = " yet") -> Finding:
    return Finding(Cause.CLAIM, f"no claim has been made from the template {template}{why}", quota_fix(why))


def quota_fix(refusal: str) -> str | None:
    """For the API server's refusal to create a pod or a claim."""
    if found := re.search(r"exceeded quota: ([\w.-]+)", refusal):
        return f"ask for less, end another pod of the namespace, or raise the ResourceQuota {found[1]}"
    return None


def without_nodes(pod: Json, needs: Needs) -> Explanation | None:
    """Returns the answer if no look at the nodes could change it."""
    if not needs.extended and not claim_names(pod):
        return about("pod", pod, Verdict.NO_NPUS, "is Pending, but asks for no NPU")
    if needs.findings and all(finding.cause is Cause.UNKNOWN for finding in needs.findings):
        return about("pod", pod, Verdict.CANNOT_TELL, "is Pending: cannot tell why", *needs.findings)
    if needs.findings:
        return about("pod", pod, Verdict.BLOCKED, "is Pending: no node can take it", *needs.findings)
    return None


def shape(pod: Json, needs: Needs) -> str:
    """Pods with equal shapes fit on the same nodes."""
    rules = [pod["spec"].get(key) for key in ("nodeSelector", "affinity", "tolerations")]
    requests = [[(each.label, each.spec) for each in options] for options in needs.demand.requests]
    allocated = [each["metadata"] for each in needs.allocated]
    return json.dumps([rules, requests, repr(needs.demand.constraints), needs.extended, allocated])


class PendingPods:
    """Explains any number of pods from one snapshot. Pods of one shape are judged once, and share `nodes`."""

    def __init__(self, cluster: snapshot.ClusterSnapshot) -> None:
        self.cluster = cluster
        self._verdicts: dict[str, list[NodeVerdict]] = {}

    def explain(self, pod: Json, needs: Needs) -> Explanation:
        if explanation := without_nodes(pod, needs):
            return explanation
        if unserved := resource_names.unserved(needs.extended, self.cluster):
            return about("pod", pod, Verdict.BLOCKED, "is Pending: no node can take it", *unserved)
        if (key := shape(pod, needs)) not in self._verdicts:
            names = sorted(self.cluster.nodes)
            self._verdicts[key] = [judge_node(name, pod, needs, self.cluster) for name in names]
        explanation = about("pod", pod, Verdict.CANNOT_TELL, "is Pending")
        explanation.nodes = self._verdicts[key]
        conclude(explanation)
        return explanation


def conclude(explanation: Explanation) -> None:
    nodes = explanation.nodes
    fits = [each.node for each in nodes if each.verdict is Verdict.FITS]
    erring = [each.node for each in nodes if any(f.cause is Cause.SELECTOR_ERROR for f in each.findings)]
    if fits and erring:
        explanation.verdict = Verdict.CANNOT_TELL
        explanation.summary = (
            f"is Pending: cannot tell; it fits on {some(fits, 3)}, "
            f"but the scheduler gives up if it tries {some(erring, 3)}"
        )
    elif fits:
        explanation.verdict = Verdict.FITS
        explanation.summary = f"is Pending, but not for want of NPUs: they are free on {some(fits, 3)}"
    elif any(each.verdict is Verdict.CANNOT_TELL for each in nodes):
        explanation.verdict, explanation.summary = Verdict.CANNOT_TELL, "is Pending: cannot tell why"
    else:
        explanation.verdict = Verdict.BLOCKED
        explanation.summary = f"is Pending: blocked on {len(nodes)} of {counted(len(nodes), 'node')}"


def judge_node(name: str, pod: Json, needs: Needs, cluster: snapshot.ClusterSnapshot) -> NodeVerdict:
    try:
        with reading("objects of node", {"metadata": {"name": name}}):
            return _judge_node(name, pod, needs, cluster)
    except ApiError as error:  # the other nodes still get their answer
        return NodeVerdict(name, Verdict.CANNOT_TELL, [Finding(Cause.UNKNOWN, str(error))])


def _judge_node(name: str, pod: Json, needs: Needs, cluster: snapshot.ClusterSnapshot) -> NodeVerdict:
    node = cluster.nodes[name]
    if node and (obstacle := node_filters.node_obstacle(pod, node, name) or tied_elsewhere(node, needs)):
        return NodeVerdict(name, Verdict.BLOCKED, [obstacle])
    demand, by_plugin = on_node(needs, node, cluster.classes)
    short: list[Finding] = []
    largest: dict[str, str] = {}
    offered = 0
    for resource, count in by_plugin.items():
        findings, free = extended_resources.shortfall(node or {}, resource, count, cluster.pods.get(name, ()))
        short += findings
        offered += free
        largest |= {resource: str(free or "nothing")} if findings else {}
    devices = cluster.devices
    facts = NodeFacts(name, devices.drivers.get(name, ()), cluster.withheld.get(name, {}))
    result = fit.fit(facts, demand, devices.by_node.get(name, ()), cluster.minor)
    result.usable_devices += offered
    if short:
        findings, largest = short + result.findings, largest | result.largest_fit
        return replace(result, verdict=Verdict.BLOCKED, findings=findings, largest_fit=largest)
    doubt = None
    if demand.requests and name in devices.incomplete:
        doubt = "the node's ResourceSlices are incomplete; ask again in a moment"
    elif result.verdict is Verdict.BLOCKED and _may_use_remote_devices(demand, devices):
        doubt = "a request could also use devices that are not tied to one node, which are not modelled"
    elif result.verdict is Verdict.FITS and cluster.partial:
        doubt = "nothing that you may read blocks it"
    if doubt:
        findings = [Finding(Cause.UNKNOWN, doubt), *result.findings]
        return replace(result, verdict=Verdict.CANNOT_TELL, findings=findings, largest_fit={})
    return result


def _may_use_remote_devices(demand: Demand, devices: snapshot.DeviceIndex) -> bool:
    verdicts = (
        judge(w, d)
        for alternatives in demand.requests
        for w in alternatives
        for d in devices.by_node.get(None, ())
    )
    return any(not isinstance(each, Refusal) or each.cause is Cause.UNKNOWN for each in verdicts)
