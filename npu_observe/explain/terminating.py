"""Explains why a pod that was deleted has not gone."""

import time

from dra.kube.client import CORE_API, ApiError, Json, object_path
from dra.kube.objects import resourceslice
from dra.kube.objects.meta import condition, timestamp
from dra.kube.objects.pod import claim_names, extended_claim_name
from dra.util.errors import UserError
from npu_observe.api.pod_proxy import find_daemon
from npu_observe.cluster.scheduling.findings import Cause, Finding
from npu_observe.explain.reader import Reader
from npu_observe.explain.result import Explanation, Verdict, about

SLACK_SECONDS = 5.0  # after the grace period, for kubelet to clean up and report


def is_overdue(pod: Json) -> bool:
    return (timestamp(pod["metadata"]["deletionTimestamp"]) or 0) + SLACK_SECONDS < time.time()


async def explain(reader: Reader, pod: Json) -> Explanation:
    metadata, node = pod["metadata"], pod["spec"].get("nodeName")
    where, due = f" on {node}" if node else "", metadata["deletionTimestamp"]
    if not is_overdue(pod):
        return about(
            "pod", pod, Verdict.TERMINATING, f"is Terminating{where}; its grace period ends at {due}"
        )
    findings = []
    # Kubelet deletes the pod a second time, with no grace period, once it has cleaned up.
    if node and metadata.get("deletionGracePeriodSeconds") != 0:
        findings.append(await _on_node(reader, pod, node))
    elif finalizers := metadata.get("finalizers"):
        fix = "repair the controller that owns it, or remove it with `kubectl edit pod`"
        findings += (Finding(Cause.TERMINATING, f"the finalizer {each} remains", fix) for each in finalizers)
    summary = f"is stuck Terminating{where}; it was due to end at {due}"
    return about("pod", pod, Verdict.TERMINATING, summary, *findings)


async def _on_node(reader: Reader, pod: Json, name: str) -> Finding:
    node: Json | None = {}
    with reader.if_allowed("read its node"):
        node = await reader.client.find(object_path(CORE_API, "nodes", name))
    if node is None:
        return Finding(
            Cause.TERMINATING, f"the node {name} is gone", "wait for Kubernetes to collect the pod"
        )
    if condition(node, "Ready").get("status", "True") != "True":
        taint = f"kubectl taint node {name} node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"
        fix = f"bring the node back; if you are sure that it is off, run `{taint}`"
        return Finding(Cause.TERMINATING, f"the node {name} is not ready, so nobody ends the pod", fix)
    if not (claim_names(pod) or extended_claim_name(pod)):
        return Finding(Cause.TERMINATING, "kubelet has not ended it", f"read kubelet's log on {name}")
    message = "kubelet lets it go only after the driver has released its claims"
    if (down := await _why_driver_is_down(reader, name)) is not None:
        fix = f"start the driver on {name}; the pod then goes by itself, so do not delete it by force"
        return Finding(Cause.TERMINATING, f"{message}, and {down}", fix)
    fix = f"check that the driver runs on {name}, and start it if not; else read its log and kubelet's"
    return Finding(Cause.TERMINATING, message, fix)


async def _why_driver_is_down(reader: Reader, node: str) -> str | None:
    """Kubelet removes a driver's slices half a minute after it has lost the driver."""
    try:
        return (await find_daemon(reader.client, node, None)).why_down() or None
    except ApiError:
        raise
    except UserError:  # it may run outside a pod, or the user may not see it
        selector = f"spec.nodeName={node}"
        slices = await reader.items_if_allowed(resourceslice.PATH, "ResourceSlices", fieldSelector=selector)
        return f"{node} has no ResourceSlice, so no driver runs there" if slices == [] else None
