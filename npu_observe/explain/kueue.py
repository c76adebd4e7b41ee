"""Explains from Kueue's objects why it holds back a Job or a pod."""

from collections import Counter
from collections.abc import Iterator

from dra.kube.client import ApiError, Json, object_path
from dra.kube.objects.meta import condition, full_name
from dra.kube.quantity import quantity
from npu_observe.cluster.access import Access
from npu_observe.cluster.scheduling import extended_resources
from npu_observe.cluster.scheduling.findings import Cause, Finding

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
_APIS = ("/apis/kueue.x-k8s.io/v1beta2", "/apis/kueue.x-k8s.io/v1beta1")
# By Kueue's own words, because its reason for these is only Pending, Inadmissible or Misconfigured.
_FIXES = {
    "is not mapped in DRA configuration": (
        "add the class to resources.deviceClassMappings in Kueue's configuration, and restart its controller"
    ),
    "unavailable in ClusterQueue": "give that name a quota in the ClusterQueue, or use a queue that has one",
    "does not support use of resource claims": "use a ResourceClaimTemplate instead of a ResourceClaim",
}
_EVICTION_FIXES = {
    "PodsReadyTimeout": (
        "it had quota, but its pods did not become ready; run `explain` again during the next try"
    ),
    "ClusterQueueStopped": "set the ClusterQueue's spec.stopPolicy to None",
    "LocalQueueStopped": "set the LocalQueue's spec.stopPolicy to None",
}


async def _workloads(access: Access, namespace: str) -> tuple[str, list[Json]] | None:
    for api in _APIS:
        try:
            return api, await access.client.items(f"{api}/namespaces/{namespace}/workloads")
        except ApiError as error:
            if error.status != 404:
                raise
    return None


async def explain_queue(access: Access, owner: Json) -> list[Finding]:
    """Empty if Kueue has no part in it."""
    metadata = owner["metadata"]
    queue = metadata.get("labels", {}).get(QUEUE_LABEL)
    found = None
    if queue:
        found = await _workloads(access, metadata["namespace"])
    else:  # a namespace's default queue needs no label
        with access.if_allowed("list Kueue's workloads"):
            found = await _workloads(access, metadata["namespace"])
    if found is None:
        message = f"it names the queue {queue}, but Kueue is not installed"
        return [Finding(Cause.QUEUE, message, "install Kueue, or resume it by hand")] if queue else []
    api, workloads = found
    # The Workload of a JobSet, RayJob and the like belongs to the parent, not to the child Job.
    uids = {metadata["uid"], *(each["uid"] for each in metadata.get("ownerReferences", ()))}
    own = [w for w in workloads if any(o["uid"] in uids for o in w["metadata"].get("ownerReferences", ()))]
    if not own:
        return (
            [Finding(Cause.QUEUE, "Kueue has made no Workload for it", "check Kueue's controller")]
            if queue
            else []
        )
    workload = max(own, key=lambda each: each["metadata"].get("creationTimestamp", ""))
    findings = list(_conditions(workload))
    if condition(workload, "QuotaReserved").get("status") != "True" and not _is_resting(workload):
        with access.if_allowed("read Kueue's queues"):
            findings += await _quota(access, api, workload, workloads)
    message = (
        f"Workload {workload['metadata']['name']} has not been considered yet; others may be ahead of it"
    )
    return findings or [Finding(Cause.QUEUE, message)]


def _is_resting(workload: Json) -> bool:
    """Whether it is out of the queue, so that free quota would not help."""
    return workload["spec"].get("active") is False or condition(workload, "Requeued").get("status") == "False"


def _eviction(workload: Json, name: str) -> Finding:
    evicted, retry = condition(workload, "Evicted"), workload["status"].get("requeueState", {})
    message = f"{name} was evicted: {evicted.get('message')}"
    if _is_resting(workload) and retry.get("requeueAt"):
        message += f"; its next try is at {retry['requeueAt']}"
    reason = evicted.get("reason", "")
    is_restarted = reason.endswith("Stopped") and condition(workload, "Requeued").get("status") == "True"
    return Finding(Cause.QUEUE, message, None if is_restarted else _EVICTION_FIXES.get(reason))


def _conditions(workload: Json) -> Iterator[Finding]:
    name, reserved = f"Workload {workload['metadata']['name']}", condition(workload, "QuotaReserved")
    evicted = condition(workload, "Evicted")
    is_evicted = evicted.get("status") == "True"
    if workload["spec"].get("active") is False:
        why = f": {evicted.get('message')}" if is_evicted else ""
        yield Finding(Cause.QUEUE, f"{name} is deactivated{why}", "set its spec.active to true")
        return
    if is_evicted:
        yield _eviction(workload, name)
    message = reserved.get("message", "")
    if not reserved or (is_evicted and (reserved["status"] == "True" or message == evicted.get("message"))):
        return
    if reserved["status"] != "True":
        cause = Cause.QUOTA if "quota" in message else Cause.QUEUE
        fix = next((each for words, each in _FIXES.items() if words in message), None)
        yield Finding(cause, f"{name} is not admitted: {message}", fix)
    elif checks := [c for c in workload["status"].get("admissionChecks", ()) if c.get("state") != "Ready"]:
        for check in checks:
            yield Finding(
                Cause.QUEUE,
                f"admission check {check['name']} is {check.get('state')}: {check.get('message')}",
            )
    else:
        yield Finding(Cause.QUEUE, f"{name} has its quota, and is about to be let through")


def _charged(workload: Json, cluster_queue: str, flavor: str, resource: str) -> int:
    admission = workload.get("status", {}).get("admission") or {}
    if (
        admission.get("clusterQueue") != cluster_queue
        or condition(workload, "Finished").get("status") == "True"
    ):
        return 0
    assigned = (
        each
        for each in admission.get("podSetAssignments", ())
        if each.get("flavors", {}).get(resource) == flavor
    )
    return sum(quantity(each.get("resourceUsage", {}).get(resource, 0)) for each in assigned)


def _asked(workload: Json) -> Counter[str]:
    """Kueue's own count includes the devices of claims; failing that, the pods' limits tell."""
    asked: Counter[str] = Counter()
    for pod_set in workload.get("status", {}).get("resourceRequests", ()):
        asked.update({name: quantity(each) for name, each in pod_set.get("resources", {}).items()})
    for pod_set in () if asked else workload["spec"].get("podSets", ()):
        each_pod = extended_resources.requested(pod_set["template"].get("spec", {}))
        asked.update({name: count * pod_set.get("count", 1) for name, count in each_pod.items()})
    # Fractions and bytes are left to Kueue's own message.
    return Counter(
        {name: count for name, count in asked.items() if name not in ("cpu", "memory", "ephemeral-storage")}
    )


async def _quota(access: Access, api: str, workload: Json, neighbours: list[Json]) -> list[Finding]:
    namespace, queue = workload["metadata"]["namespace"], workload["spec"].get("queueName")
    local = await access.client.find(object_path(api, "localqueues", queue, namespace)) if queue else None
    if local is None:
        message = f"there is no LocalQueue {queue} in {namespace}"
        return [Finding(Cause.QUEUE, message, f"create it, or name another in the label {QUEUE_LABEL}")]
    name = local["spec"]["clusterQueue"]
    cluster_queue = await access.client.find(object_path(api, "clusterqueues", name))
    if cluster_queue is None:
        return [Finding(Cause.QUEUE, f"there is no ClusterQueue {name}", "create it")]
    for kind, each in (("LocalQueue", local), ("ClusterQueue", cluster_queue)):
        if (policy := each["spec"].get("stopPolicy", "None")) != "None":
            message = f"{kind} {each['metadata']['name']} has the stopPolicy {policy}"
            return [Finding(Cause.QUEUE, message, "set its spec.stopPolicy to None")]
    if (active := condition(cluster_queue, "Active")).get("status") == "False":
        return [Finding(Cause.QUEUE, f"ClusterQueue {name} is not active: {active.get('message')}")]
    everyone = await access.items_if_allowed(f"{api}/workloads", "all namespaces' workloads") or neighbours
    spec = cluster_queue["spec"]
    reserved = {
        (flavor["name"], each["name"]): quantity(each.get("total", 0))
        for flavor in cluster_queue.get("status", {}).get("flavorsReservation", ())
        for each in flavor["resources"]
    }
    cohort = spec.get("cohortName") or spec.get("cohort")
    findings = []
    for resource, count in _asked(workload).items():
        quotas = {
            flavor["name"]: quantity(each["nominalQuota"])
            for group in spec.get("resourceGroups", ())
            for flavor in group["flavors"]
            for each in flavor["resources"]
            if each["name"] == resource
        }
        for flavor, quota in quotas.items():
            held = {full_name(w): n for w in everyone if (n := _charged(w, name, flavor, resource))}
            used = reserved.get((flavor, resource), sum(held.values()))
            if count > quota - used:
                message = (
                    f"needs {count}; ClusterQueue {name} has a quota of {quota} in flavor {flavor}, "
                    f"with {used} reserved and {max(0, quota - used)} unused"
                ) + (f", not counting what it may borrow from the cohort {cohort}" if cohort else "")
                fix = "raise nominalQuota, or ask for fewer" if count > quota else "wait for a holder to end"
                holders = tuple(f"workload {holder} ({amount})" for holder, amount in held.items())
                findings.append(Finding(Cause.QUOTA, message, fix, resource, holders))
    return findings
