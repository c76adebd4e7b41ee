"""Explains a pod, whatever stage it is at, and finds the worst of several."""

import json
from collections.abc import Sequence

from dra.kube.client import RESOURCE_API, Json
from dra.kube.objects.meta import reading
from dra.kube.objects.pod import claim_names, controlling_owner, extended_claim_name
from dra.kube.objects.resourceclaim import allocation_results
from dra.model.groups import PLACEMENT_GATE
from dra.util.wording import some
from dra.vendors import registry
from npu_observe.cluster.scheduling import extended_resources
from npu_observe.cluster.scheduling.findings import Cause, Finding
from npu_observe.explain import kueue, starting, terminating, unscheduled
from npu_observe.explain.reader import Reader
from npu_observe.explain.result import Explanation, Verdict, about, rank

_FIXES = starting.FIXES | {sign: fix for each in registry.VENDORS for sign, fix in each.start_fixes.items()}


def gates(pod: Json) -> list[str]:
    return [gate["name"] for gate in pod["spec"].get("schedulingGates", ())]


def has_ended(pod: Json) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def is_active(pod: Json) -> bool:
    return not has_ended(pod) and "deletionTimestamp" not in pod["metadata"]


async def explain(reader: Reader, pod: Json, *, in_detail: bool = True) -> Explanation:
    """Without `in_detail`, only the verdict and the findings are sure to be whole."""
    status, node = pod["status"], pod["spec"].get("nodeName")
    if "deletionTimestamp" in pod["metadata"]:
        return await terminating.explain(reader, pod)
    if status.get("reason") == "UnexpectedAdmissionError" or status.get("reason", "").startswith("OutOf"):
        return about("pod", pod, Verdict.CANNOT_START, f"was refused by the kubelet of {node}", _refusal(pod))
    if has_ended(pod):
        why = f" ({status['message']})" if status.get("message") else ""
        return about("pod", pod, Verdict.FINISHED, f"has ended: {status['phase']}{why}")
    if node:
        return await _placed(reader, pod, node, in_detail)
    if names := gates(pod):
        findings = await kueue.explain_queue(reader, pod) if names != [PLACEMENT_GATE] else []
        return about(
            "pod", pod, Verdict.QUEUED, f"is held by the scheduling gate {', '.join(names)}", *findings
        )
    return await unscheduled.explain(reader, pod, in_detail=in_detail)


def _refusal(pod: Json) -> Finding:
    status, owner = pod["status"], controlling_owner(pod["metadata"])
    message = status.get("message", status["reason"])
    if "no healthy devices" in message or "unregistered device" in message:
        message += "; this happens when the plugin is down, or kubelet starts before the device plugin"
    again = f"delete it, and its {owner.kind} makes another if it has not yet" if owner else ""
    fix = f"kubelet has failed the pod for good; {again or 'delete it and create it again'}"
    return Finding(Cause.PREPARE, message, fix)


async def _placed(reader: Reader, pod: Json, node: str, in_detail: bool) -> Explanation:
    findings = starting.from_containers(pod, _FIXES)
    if not findings and not starting.has_begun(pod):
        findings = starting.from_events(await reader.pod_events(pod), _FIXES)
    if findings:
        explanation = about("pod", pod, Verdict.CANNOT_START, f"cannot start on {node}", *findings)
    elif pod["status"].get("phase") == "Running":
        explanation = about("pod", pod, Verdict.RUNNING, f"is running on {node}")
    else:
        verdict = Verdict.CANNOT_TELL if "list events" in reader.forbidden else Verdict.STARTING
        explanation = about("pod", pod, verdict, f"is starting on {node}; no error shows")
    if in_detail:
        with reader.if_allowed("read its claims"):
            explanation.notes += await _allocated_devices(reader, pod)
    return explanation


async def _allocated_devices(reader: Reader, pod: Json) -> list[str]:
    notes = []
    for name in dict.fromkeys(filter(None, (*claim_names(pod).values(), extended_claim_name(pod)))):
        claim = await reader.find(RESOURCE_API, "resourceclaims", name)
        devices = []
        for result in allocation_results(claim or {}):
            sizes = ", ".join(f"{key} {each}" for key, each in result.get("consumedCapacity", {}).items())
            devices.append(result["device"] + (f" ({sizes})" if sizes else ""))
        notes.append(f"Claim {name} holds {some(devices, 16) or 'nothing'}.")
    return notes


def request_key(pod: Json) -> str:
    """Pods with equal keys ask for the same, so the claims of one speak for all."""
    spec = pod["spec"]
    rules = [spec.get(key) for key in ("resourceClaims", "nodeSelector", "affinity", "tolerations")]
    return json.dumps([rules, extended_resources.requested(spec)])


def _likeness(pod: Json) -> object:
    if "deletionTimestamp" in pod["metadata"]:
        return terminating.is_overdue(pod)
    if pod["spec"].get("nodeName"):
        return pod["metadata"]["name"]
    return request_key(pod), tuple(gates(pod)), all(claim_names(pod).values())


async def worst(reader: Reader, pods: Sequence[Json]) -> Explanation:
    """Pods that would get the same answer are explained once."""
    unlike = list({_likeness(pod): pod for pod in reversed(pods)}.values())
    if sum(pod["status"].get("phase") == "Pending" for pod in unlike) > 1:
        await reader.read_all_warnings()
    ranks = {}
    for pod in unlike if len(unlike) > 1 else ():
        with reading("pod", pod):
            ranks[pod["metadata"]["name"]] = rank(await explain(reader, pod, in_detail=False))
    chosen = min(unlike, key=lambda pod: (ranks.get(pod["metadata"]["name"], 0), pod["metadata"]["name"]))
    with reading("pod", chosen):
        return await explain(reader, chosen)
