"""Why a pod has no node."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from dra.kube.client import RESOURCE_API, ApiError, Json, object_path
from npu_observe.cluster import snapshot
from npu_observe.cluster.reader import CORE_API, Reader, condition, event_time
from npu_observe.cluster.scheduling import extended_resources, fit, node_filters
from npu_observe.cluster.scheduling.fit import Demand
from npu_observe.cluster.scheduling.requests import Constraint, DeviceRequest, Refusal, judge
from npu_observe.explain.result import Cause, Explanation, Finding, NodeVerdict, Verdict, counted, some

_ACTIVE = "status.phase!=Succeeded,status.phase!=Failed"
_DRIVER_EVENTS = "involvedObject.kind=Node,source=npu-observe"
_WITHHOLDING = {
    "FeatureGateOff": Cause.FEATURE_GATE,
    "DeviceNotOffered": Cause.WITHHELD,
    "DeviceUnhealthy": Cause.WITHHELD,
}


@dataclass(slots=True)
class Needs:
    demand: Demand = field(default_factory=Demand)
    allocated: list[Json] = field(default_factory=list)  # claims that tie the pod to their node
    extended: Mapping[str, int] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)  # what blocks it on every node


@dataclass(slots=True)
class Cluster:
    minor: int
    classes: dict[str, Json]
    supply: snapshot.Supply
    nodes: dict[str, Json | None]  # None if nodes may not be read
    pods: Mapping[str, list[Json]] = field(default_factory=dict)  # by node; read only for extended resources
    partial: bool = False  # something that could block the pod could not be read


def claim_names(pod: Json) -> dict[str, str | None]:
    """By the pod's name for each. None while a template has not been made into a claim."""
    made = {
        each["name"]: each.get("resourceClaimName") for each in pod["status"].get("resourceClaimStatuses", ())
    }
    return {
        each["name"]: each.get("resourceClaimName") or made.get(each["name"])
        for each in pod["spec"].get("resourceClaims", ())
        if made.get(each["name"], "unmade") is not None  # a null name means that no claim is needed
    }


async def explain_pending(reader: Reader, pod: Json, explanation: Explanation) -> None:
    scheduler = condition(pod, "PodScheduled").get("message")
    if scheduler:
        explanation.notes.append(f"The scheduler last said: {scheduler}")
    if (name := pod["spec"].get("schedulerName", "default-scheduler")) != "default-scheduler":
        explanation.notes.append(f"The pod uses the scheduler {name}; these are kube-scheduler's rules.")
    asked = extended_resources.requested(pod["spec"])
    classes: dict[str, Json] | None = {}
    if claim_names(pod):
        classes = await _classes(reader)
    elif asked:
        with reader.if_allowed("list DeviceClasses"):
            classes = await _classes(reader)
    needs = Needs()
    needs.extended = {
        name: count
        for name, count in asked.items()
        if name.startswith(extended_resources.NPU_PREFIXES)
        or extended_resources.class_for(name, (classes or {}).values())
    }
    if not needs.extended and not claim_names(pod):
        explanation.verdict, explanation.summary = Verdict.NO_NPUS, "is Pending, but asks for no NPU"
        return
    if classes is None and claim_names(pod):
        fix = "use Kubernetes 1.34 or later, with the DynamicResourceAllocation feature gate on"
        needs.findings.append(Finding(Cause.FEATURE_GATE, "the API server has no resource.k8s.io/v1", fix))
    else:
        await _read_claims(reader, pod, classes or {}, needs)
    if scheduler and "feature is disabled" in scheduler:
        needs.findings.append(
            Finding(Cause.FEATURE_GATE, scheduler, "enable that feature gate on the scheduler too")
        )
    if needs.findings:
        explanation.verdict, explanation.summary = Verdict.BLOCKED, "is Pending: no node can take it"
        explanation.findings += needs.findings
        return
    cluster = await _read_cluster(reader, pod, classes, needs)
    explanation.nodes = [judge_node(name, pod, needs, cluster) for name in sorted(cluster.nodes)]
    conclude(explanation)
    if explanation.verdict is Verdict.BLOCKED:
        await _add_driver_warnings(reader, explanation.nodes)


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


def judge_node(name: str, pod: Json, needs: Needs, cluster: Cluster) -> NodeVerdict:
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
    offers = cluster.supply
    result = fit.fit(name, demand, offers.by_node.get(name, ()), offers.drivers.get(name, ()), cluster.minor)
    if short:
        return NodeVerdict(name, Verdict.BLOCKED, short + result.findings, largest | result.largest_fit)
    doubt = None
    if demand.requests and name in offers.incomplete:
        doubt = "the node's ResourceSlices are incomplete; ask again in a moment"
    elif result.verdict is Verdict.BLOCKED and _may_use_remote_devices(demand, offers):
        doubt = "a request could also use devices that are not tied to one node, which are not modelled"
    elif result.verdict is Verdict.FITS and cluster.partial:
        doubt = "nothing that you may read blocks it"
    if doubt:
        return NodeVerdict(name, Verdict.CANNOT_TELL, [Finding(Cause.UNKNOWN, doubt), *result.findings])
    return result


def _may_use_remote_devices(demand: Demand, offers: snapshot.Supply) -> bool:
    verdicts = (judge(w, d) for wants in demand.requests for w in wants for d in offers.by_node.get(None, ()))
    return any(not isinstance(each, Refusal) or each.cause is Cause.UNKNOWN for each in verdicts)


def _tied_elsewhere(node: Json, needs: Needs) -> Finding | None:
    for claim in needs.allocated:
        selector = claim["status"]["allocation"].get("nodeSelector")
        if selector and not node_filters.selects_node(selector, node):
            pools = ", ".join(sorted({result["pool"] for result in snapshot.results(claim)}))
            message = f"claim {claim['metadata']['name']} is already allocated on {pools}"
            return Finding(Cause.CLAIM, message, holders=(snapshot.holder_name(claim),))
    return None


async def _classes(reader: Reader) -> dict[str, Json] | None:
    try:
        return {
            each["metadata"]["name"]: each for each in await reader.items(f"{RESOURCE_API}/deviceclasses")
        }
    except ApiError as error:
        if error.status != 404:
            raise
        return None


async def _read_claims(reader: Reader, pod: Json, classes: Mapping[str, Json], needs: Needs) -> None:
    namespace = pod["metadata"]["namespace"]
    templates = {
        each["name"]: each.get("resourceClaimTemplateName") for each in pod["spec"].get("resourceClaims", ())
    }
    seen: set[str] = set()
    for label, name in claim_names(pod).items():
        if name is None:
            path = object_path(RESOURCE_API, "resourceclaimtemplates", templates[label], namespace)
            needs.findings.append(
                await _unmade(reader, pod, templates[label], await reader.get(path) is not None)
            )
        elif name not in seen:
            seen.add(name)
            claim = await reader.get(object_path(RESOURCE_API, "resourceclaims", name, namespace))
            if claim is None or claim["metadata"].get("deletionTimestamp"):
                message = f"ResourceClaim {name} {'is being deleted' if claim else 'does not exist'}"
                needs.findings.append(
                    Finding(Cause.CLAIM, message, f"create it in the namespace {namespace}")
                )
            else:
                add_claim(needs, label, claim, classes)


async def _unmade(reader: Reader, pod: Json, template: str, exists: bool) -> Finding:
    if not exists:
        fix = f"create it in the namespace {pod['metadata']['namespace']}"
        return Finding(Cause.CLAIM, f"ResourceClaimTemplate {template} does not exist", fix)
    failures = [
        each for each in await reader.events(pod) if each.get("reason") == "FailedResourceClaimCreation"
    ]
    why = f": {failures[-1].get('message')}" if failures else " yet"
    return Finding(Cause.CLAIM, f"no claim has been made from the template {template}{why}")


def add_claim(needs: Needs, label: str, claim: Json, classes: Mapping[str, Json]) -> None:
    if claim.get("status", {}).get("allocation"):
        needs.allocated.append(claim)
        return
    devices = claim["spec"].get("devices", {})
    for request in devices.get("requests", ()):
        options = {f"{request['name']}/{each['name']}": each for each in request.get("firstAvailable", ())}
        wants = []
        for name, spec in (options or {request["name"]: request["exactly"]}).items():
            if device_class := classes.get(spec["deviceClassName"]):
                wants.append(DeviceRequest(label, name, spec, device_class))
            else:
                message = f"DeviceClass {spec['deviceClassName']} does not exist"
                fix = (
                    f"use one of {some(sorted(classes))}" if classes else "install the driver's DeviceClasses"
                )
                needs.findings.append(Finding(Cause.CLASS, message, fix, f"{label}/{name}"))
        needs.demand.requests.append(wants)
    for each in devices.get("constraints", ()):
        attribute = each.get("matchAttribute") or each.get("distinctAttribute", "")
        needs.demand.constraints.append(
            Constraint(label, each.get("requests", ()), attribute, "distinctAttribute" in each)
        )


async def _read_cluster(reader: Reader, pod: Json, classes: dict[str, Json] | None, needs: Needs) -> Cluster:
    slices: list[Json] = []
    claims: list[Json] | None = []
    if needs.demand.requests or any(
        extended_resources.class_for(each, (classes or {}).values()) for each in needs.extended
    ):
        slices = await reader.items(f"{RESOURCE_API}/resourceslices")
        claims = await reader.items_if_allowed(f"{RESOURCE_API}/resourceclaims", "all namespaces' claims")
    nodes = await reader.items_if_allowed(f"{CORE_API}/nodes", "nodes")
    pods: list[Json] | None = []
    if needs.extended:
        pods = await reader.items_if_allowed(
            f"{CORE_API}/pods", "all namespaces' pods", fieldSelector=_ACTIVE
        )
    partial = claims is None or nodes is None or pods is None
    if claims is None:
        claims = await reader.items(
            f"{RESOURCE_API}/namespaces/{pod['metadata']['namespace']}/resourceclaims"
        )
    offers = snapshot.survey(slices, claims)
    if nodes is None and (needs.extended or not offers.drivers):
        raise ApiError("cannot tell without the right to list nodes", 403)
    by_node = defaultdict(list)
    for each in pods or ():
        by_node[each["spec"].get("nodeName")].append(each)
    known: dict[str, Json | None] = {each["metadata"]["name"]: each for each in nodes or ()}
    if nodes is None:
        known = dict.fromkeys(filter(None, offers.drivers))
    return Cluster(await reader.minor_version(), classes or {}, offers, known, by_node, partial)


async def _add_driver_warnings(reader: Reader, nodes: list[NodeVerdict]) -> None:
    """Only the driver knows why it withholds a chip. Its Events may be out of date, so each has its time."""
    causes = (Cause.MODE, Cause.MISSING_SLICE, Cause.TAINT, Cause.COUNT)
    short = {each.node: each for each in nodes if any(f.cause in causes for f in each.findings)}
    if not short:
        return
    path = f"{CORE_API}/namespaces/default/events"
    events = await reader.items_if_allowed(path, "nodes' events", fieldSelector=_DRIVER_EVENTS)
    latest: dict[tuple[str, str], Json] = {}
    for event in sorted(events or (), key=event_time):
        is_health = event.get("reason") in ("DeviceUnhealthy", "DeviceRecovered")
        topic = event.get("message", "").partition(" ")[0] if is_health else event.get("reason", "")
        latest[event["involvedObject"]["name"], topic] = event
    for (node, _), event in latest.items():
        if node in short and event.get("type") == "Warning" and event.get("reason") in _WITHHOLDING:
            message = f"the driver reported at {event.get('lastTimestamp')}: {event.get('message')}"
            short[node].findings.append(Finding(_WITHHOLDING[event["reason"]], message))
