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
from npu_observe.explain import kueue, starting
from npu_observe.explain.pending import explain_pending
from npu_observe.explain.result import Explanation, Verdict

_FIXES = starting.FIXES | {sign: fix for each in registry.VENDORS for sign, fix in each.start_fixes.items()}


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


async def _placed(access: Access, pod: Json, node: str) -> Explanation:
    status = pod["status"]
    findings = starting.from_containers(pod, _FIXES)
    if not findings and not starting.has_begun(pod):
        findings = starting.from_events(await access.events(pod), _FIXES)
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
