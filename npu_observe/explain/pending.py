"""Explains why the scheduler has not given a pod a node."""

from collections.abc import Mapping

from dra.kube.client import CORE_API, RESOURCE_API, ApiError, Json, object_path
from dra.kube.objects.event import event_device, event_time
from dra.kube.objects.meta import condition, reading
from dra.kube.objects.pod import claim_names
from dra.kube.objects.resourceclaim import allocation_results
from dra.util.wording import counted, some
from dra.vendors.names import vendor_names
from npu_observe.cluster import snapshot
from npu_observe.cluster.access import Access
from npu_observe.cluster.scheduling import extended_resources, node_filters
from npu_observe.cluster.scheduling.findings import Cause, Finding
from npu_observe.cluster.scheduling.needs import Demand, Needs, add_claim, too_new
from npu_observe.cluster.scheduling.requests import DeviceRequest, Refusal, judge
from npu_observe.explain import fit
from npu_observe.explain.result import Explanation, NodeVerdict, Verdict

_NPU_PREFIXES = (
    *(f"{each.resource_domain}/" for each in vendor_names()),
    extended_resources.CLASS_PREFIX,
)
_DRIVER_EVENTS = "involvedObject.kind=Node,source=npu-observe"
_WITHHOLDING = {
    "FeatureGateOff": Cause.FEATURE_GATE,
    "DeviceNotOffered": Cause.WITHHELD,
    "DeviceUnhealthy": Cause.WITHHELD,
}


async def explain_pending(access: Access, pod: Json, explanation: Explanation) -> None:
    scheduler = condition(pod, "PodScheduled").get("message")
    if scheduler:
        explanation.notes.append(f"The scheduler last said: {scheduler}")
    if (name := pod["spec"].get("schedulerName", "default-scheduler")) != "default-scheduler":
        explanation.notes.append(f"The pod uses the scheduler {name}; these are kube-scheduler's rules.")
    asked = extended_resources.requested(pod["spec"])
    classes: dict[str, Json] | None = {}
    if claim_names(pod):
        classes = await snapshot.read_classes(access)
    elif asked:
        with access.if_allowed("list DeviceClasses"):
            classes = await snapshot.read_classes(access)
    needs = Needs()
    needs.extended = {
        name: count
        for name, count in asked.items()
        if name.startswith(_NPU_PREFIXES) or extended_resources.class_for(name, (classes or {}).values())
    }
    if not needs.extended and not claim_names(pod):
        explanation.verdict, explanation.summary = Verdict.NO_NPUS, "is Pending, but asks for no NPU"
        return
    if classes is None and claim_names(pod):
        fix = "use Kubernetes 1.34 or later, with the DynamicResourceAllocation feature gate on"
        needs.findings.append(Finding(Cause.FEATURE_GATE, "the API server has no resource.k8s.io/v1", fix))
    else:
        await _read_claims(access, pod, classes or {}, needs)
    if scheduler and "feature is disabled" in scheduler:
        needs.findings.append(
            Finding(Cause.FEATURE_GATE, scheduler, "enable that feature gate on the scheduler too")
        )
    if needs.findings:
        explanation.verdict, explanation.summary = Verdict.BLOCKED, "is Pending: no node can take it"
        if all(finding.cause is Cause.UNKNOWN for finding in needs.findings):
            explanation.verdict, explanation.summary = Verdict.CANNOT_TELL, "is Pending: cannot tell why"
        explanation.findings += needs.findings
        return
    classes = classes or {}
    is_mapped = any(extended_resources.class_for(each, classes.values()) for each in needs.extended)
    cluster = await snapshot.read_snapshot(
        access,
        pod["metadata"]["namespace"],
        classes,
        with_devices=is_mapped or bool(needs.demand.requests),
        with_pods=bool(needs.extended),
    )
    explanation.nodes = [judge_node(name, pod, needs, cluster) for name in sorted(cluster.nodes)]
    conclude(explanation)
    if explanation.verdict is Verdict.BLOCKED:
        await _add_driver_warnings(access, explanation.nodes)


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
    if node and (obstacle := node_filters.node_obstacle(pod, node) or _tied_elsewhere(node, needs)):
        return NodeVerdict(name, Verdict.BLOCKED, [obstacle])
    demand = Demand(list(needs.demand.requests), needs.demand.constraints)
    short: list[Finding] = []
    largest: dict[str, str] = {}
    for resource, count in needs.extended.items():
        device_class = extended_resources.class_for(resource, cluster.classes.values())
        if device_class and node and not extended_resources.allocatable(node, resource):
            demand.requests.append([DeviceRequest("limits", resource, {"count": count}, device_class)])
        elif node:
            findings, free = extended_resources.shortfall(node, resource, count, cluster.pods.get(name, ()))
            short += findings
            largest |= {resource: str(free or "nothing")} if findings else {}
    devices = cluster.devices
    result = fit.fit(
        name, demand, devices.by_node.get(name, ()), devices.drivers.get(name, ()), cluster.minor
    )
    if short:
        return NodeVerdict(name, Verdict.BLOCKED, short + result.findings, largest | result.largest_fit)
    doubt = None
    if demand.requests and name in devices.incomplete:
        doubt = "the node's ResourceSlices are incomplete; ask again in a moment"
    elif result.verdict is Verdict.BLOCKED and _may_use_remote_devices(demand, devices):
        doubt = "a request could also use devices that are not tied to one node, which are not modelled"
    elif result.verdict is Verdict.FITS and cluster.partial:
        doubt = "nothing that you may read blocks it"
    if doubt:
        return NodeVerdict(name, Verdict.CANNOT_TELL, [Finding(Cause.UNKNOWN, doubt), *result.findings])
    return result


def _may_use_remote_devices(demand: Demand, devices: snapshot.DeviceIndex) -> bool:
    verdicts = (
        judge(w, d)
        for alternatives in demand.requests
        for w in alternatives
        for d in devices.by_node.get(None, ())
    )
    return any(not isinstance(each, Refusal) or each.cause is Cause.UNKNOWN for each in verdicts)


def _tied_elsewhere(node: Json, needs: Needs) -> Finding | None:
    for claim in needs.allocated:
        selector = claim["status"]["allocation"].get("nodeSelector")
        if selector and not node_filters.selects_node(selector, node):
            pools = ", ".join(sorted({result["pool"] for result in allocation_results(claim)}))
            message = f"claim {claim['metadata']['name']} is already allocated on {pools}"
            return Finding(Cause.CLAIM, message, holders=(snapshot.holder_name(claim),))
    return None


async def _read_claims(access: Access, pod: Json, classes: Mapping[str, Json], needs: Needs) -> None:
    namespace = pod["metadata"]["namespace"]
    templates = {
        each["name"]: each.get("resourceClaimTemplateName") for each in pod["spec"].get("resourceClaims", ())
    }
    seen: set[str] = set()
    for label, name in claim_names(pod).items():
        if name is None and not templates[label]:
            needs.findings.append(too_new(f"the source of the claim {label}"))
        elif name is None:
            path = object_path(RESOURCE_API, "resourceclaimtemplates", templates[label], namespace)
            needs.findings.append(
                await _unmade(access, pod, templates[label], await access.client.find(path) is not None)
            )
        elif name not in seen:
            seen.add(name)
            claim = await access.client.find(object_path(RESOURCE_API, "resourceclaims", name, namespace))
            if claim is None or claim["metadata"].get("deletionTimestamp"):
                message = f"ResourceClaim {name} {'is being deleted' if claim else 'does not exist'}"
                needs.findings.append(
                    Finding(Cause.CLAIM, message, f"create it in the namespace {namespace}")
                )
            else:
                add_claim(needs, label, claim, classes)


async def _unmade(access: Access, pod: Json, template: str, exists: bool) -> Finding:
    if not exists:
        fix = f"create it in the namespace {pod['metadata']['namespace']}"
        return Finding(Cause.CLAIM, f"ResourceClaimTemplate {template} does not exist", fix)
    failures = [
        each for each in await access.events(pod) if each.get("reason") == "FailedResourceClaimCreation"
    ]
    why = f": {failures[-1].get('message')}" if failures else " yet"
    return Finding(Cause.CLAIM, f"no claim has been made from the template {template}{why}")


async def _add_driver_warnings(access: Access, nodes: list[NodeVerdict]) -> None:
    """Only the driver knows why it withholds a chip. Its Events may be out of date, so each has its time."""
    causes = (Cause.MODE, Cause.MISSING_SLICE, Cause.TAINT, Cause.COUNT)
    short = {each.node: each for each in nodes if any(f.cause in causes for f in each.findings)}
    if not short:
        return
    path = f"{CORE_API}/namespaces/default/events"
    events = await access.items_if_allowed(path, "nodes' events", fieldSelector=_DRIVER_EVENTS)
    latest: dict[tuple[str, str], Json] = {}
    for event in sorted(events or (), key=event_time):
        is_health = event.get("reason") in ("DeviceUnhealthy", "DeviceRecovered")
        topic = f"health {event_device(event)}" if is_health else event.get("reason", "")
        latest[event["involvedObject"].get("name"), topic] = event
    for (node, _), event in latest.items():
        if node in short and event.get("type") == "Warning" and event.get("reason") in _WITHHOLDING:
            message = f"the driver reported at {event.get('lastTimestamp')}: {event.get('message')}"
            short[node].findings.append(Finding(_WITHHOLDING[event["reason"]], message))
