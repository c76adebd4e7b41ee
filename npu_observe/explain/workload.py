"""Explains a pod or a Job, whatever stage it is at."""

from dra.kube.client import CORE_API, RESOURCE_API, Client, Json, object_path
from dra.kube.objects.meta import condition, reading
from dra.kube.objects.pod import claim_names, extended_claim_name
from dra.kube.objects.resourceclaim import allocation_results
from dra.util.errors import UserError
from dra.util.wording import counted, some
from dra.vendors import registry
from npu_observe.cluster.access import Access
from npu_observe.cluster.scheduling.findings import Cause, Finding
from npu_observe.explain import kueue
from npu_observe.explain.pending import explain_pending
from npu_observe.explain.result import Explanation, Verdict

_ORDINARY_WAITS = ("ContainerCreating", "PodInitializing")
# Signs in what kubelet and the container runtime say. The driver's own refusals name their fix themselves.
_FIXES = {
    "is not registered": "start the driver on this node",
    "unresolvable CDI devices": "the runtime does not find the CDI file; run `npu-observe doctor` there",
    **{sign: fix for vendor in registry.VENDORS for sign, fix in vendor.start_fixes.items()},
}


async def explain(client: Client, kind: str, namespace: str, name: str) -> Explanation:
    access = Access(client)
    api = CORE_API if kind == "pod" else "/apis/batch/v1"
    found = await access.client.find(object_path(api, f"{kind}s", name, namespace))
    if found is None:
        raise UserError(f"there is no {kind} {name} in the namespace {namespace}; choose another with -n")
    with reading(kind, found):
        explanation = await (_pod if kind == "pod" else _job)(access, found)
    if access.forbidden:
        explanation.notes.append(f"You may not {', or '.join(access.forbidden)}; this is what shows without.")
    return explanation


def _about(kind: str, found: Json, verdict: Verdict, summary: str, *findings: Finding) -> Explanation:
    metadata = found["metadata"]
    return Explanation(kind, metadata["namespace"], metadata["name"], verdict, summary, list(findings))


async def _pod(access: Access, pod: Json) -> Explanation:
    status, node = pod["status"], pod["spec"].get("nodeName")
    if status.get("reason") == "UnexpectedAdmissionError" or status.get("reason", "").startswith("OutOf"):
        finding = Finding(Cause.PREPARE, status.get("message", status["reason"]))
        return _about("pod", pod, Verdict.CANNOT_START, f"was refused by the kubelet of {node}", finding)
    if status.get("phase") in ("Succeeded", "Failed"):
        why = f" ({status['message']})" if status.get("message") else ""
        return _about("pod", pod, Verdict.FINISHED, f"has ended: {status['phase']}{why}")
    if node:
        return await _placed(access, pod, node)
    if gates := [gate["name"] for gate in pod["spec"].get("schedulingGates", ())]:
        findings = await kueue.explain_queue(access, pod)
        return _about(
            "pod", pod, Verdict.QUEUED, f"is held by the scheduling gate {', '.join(gates)}", *findings
        )
    explanation = _about("pod", pod, Verdict.CANNOT_TELL, "is Pending")
    await explain_pending(access, pod, explanation)
    return explanation


def _failure(cause: Cause, message: str) -> Finding:
    return Finding(cause, message, next((fix for sign, fix in _FIXES.items() if sign in message), None))


async def _placed(access: Access, pod: Json, node: str) -> Explanation:
    status = pod["status"]
    containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    findings = []
    for container in containers:
        waiting, ended = (
            container.get("state", {}).get("waiting"),
            container.get("lastState", {}).get("terminated", {}),
        )
        ended = container.get("state", {}).get("terminated", ended)
        if "running" not in container.get("state", {}) and ended.get("reason") == "StartError":
            findings.append(_failure(Cause.CONTAINER, f"{container['name']}: {ended.get('message')}"))
        elif waiting and waiting.get("reason") not in _ORDINARY_WAITS:
            message = f"{container['name']}: {waiting.get('reason')}: {waiting.get('message', '')}"
            findings.append(_failure(Cause.CONTAINER, message))
    has_begun = findings or any("waiting" not in container.get("state", {}) for container in containers)
    if not has_begun and condition(pod, "PodReadyToStartContainers").get("status") != "True":
        findings += _from_events(await access.events(pod))
    if findings:
        explanation = _about("pod", pod, Verdict.CANNOT_START, f"cannot start on {node}", *findings)
    elif status.get("phase") == "Running":
        explanation = _about("pod", pod, Verdict.RUNNING, f"is running on {node}")
    else:
        verdict = Verdict.CANNOT_TELL if access.forbidden else Verdict.STARTING
        explanation = _about("pod", pod, verdict, f"is starting on {node}; no error shows")
    with access.if_allowed("read its claims"):
        explanation.notes += await _allocated_devices(access, pod)
    return explanation


def _from_events(events: list[Json]) -> list[Finding]:
    warnings = [
        each for each in events if each.get("type") == "Warning" and each.get("reason") != "FailedScheduling"
    ]
    if warnings and warnings[-1].get("reason") == "FailedPrepareDynamicResources":
        return [_failure(Cause.PREPARE, warnings[-1].get("message", ""))]
    return [
        _failure(Cause.CONTAINER, f"{each.get('reason')}: {each.get('message')}") for each in warnings[-1:]
    ]


async def _allocated_devices(access: Access, pod: Json) -> list[str]:
    notes = []
    for name in dict.fromkeys(filter(None, (*claim_names(pod).values(), extended_claim_name(pod)))):
        claim = await access.client.find(
            object_path(RESOURCE_API, "resourceclaims", name, pod["metadata"]["namespace"])
        )
        devices = []
        for result in allocation_results(claim or {}):
            sizes = ", ".join(f"{key} {each}" for key, each in result.get("consumedCapacity", {}).items())
            devices.append(result["device"] + (f" ({sizes})" if sizes else ""))
        notes.append(f"Claim {name} holds {some(devices, 16) or 'nothing'}.")
    return notes


async def _job(access: Access, job: Json) -> Explanation:
    for ending in ("Complete", "Failed"):
        if (ended := condition(job, ending)).get("status") == "True":
            why = f" ({ended['message']})" if ended.get("message") else ""
            return _about("job", job, Verdict.FINISHED, f"has ended: {ending}{why}")
    if job["spec"].get("suspend"):
        findings = await kueue.explain_queue(access, job)
        summary = "is waiting in Kueue" if findings else "is suspended; set spec.suspend to false to run it"
        return _about("job", job, Verdict.QUEUED, summary, *findings)
    labels = ",".join(
        f"{key}={value}" for key, value in job["spec"]["selector"].get("matchLabels", {}).items()
    )
    listed = await access.client.items(
        f"{CORE_API}/namespaces/{job['metadata']['namespace']}/pods", labelSelector=labels
    )
    owned = (
        p
        for p in listed
        if any(o["uid"] == job["metadata"]["uid"] for o in p["metadata"].get("ownerReferences", ()))
    )
    pods = [pod for pod in owned if pod["status"].get("phase") not in ("Succeeded", "Failed")]
    if not pods:
        failures = [each for each in await access.events(job) if each.get("reason") == "FailedCreate"]
        if failures:
            finding = Finding(Cause.POD_CREATION, failures[-1].get("message", ""))
            return _about("job", job, Verdict.CANNOT_START, "cannot create its pods", finding)
        return _about("job", job, Verdict.STARTING, "has no active pod yet")
    waiting = [pod for pod in pods if pod["status"].get("phase") != "Running"]
    first = await _pod(access, (waiting or pods)[0])
    summary = f"has {counted(len(pods), 'active pod')}, {len(waiting)} of them waiting"
    explanation = _about("job", job, first.verdict, summary)
    explanation.pod = first
    return explanation
