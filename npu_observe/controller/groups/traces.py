"""Makes the trace of a start or a recovery from the group's status, so that any leader can finish it."""

import hashlib
from collections.abc import Iterator, Mapping

from dra.kube.objects.npugroup_status import NpuGroup
from dra.model.group_status import GroupPhase, GroupStatus
from npu_observe.tracing import ids
from npu_observe.tracing.spans import SECOND, Attributes, Failure, Link, Span

_LINKS_PER_SPAN = 128  # OpenTelemetry drops further ones


def _links(traces: tuple[str, ...], relation: str) -> tuple[Link, ...]:
    return tuple(Link(each, ids.root_span_id(each), relation) for each in traces)


def finished_spans(
    before: NpuGroup, after: GroupStatus | None, claim_traces: Mapping[str, tuple[str, ...]], now: float
) -> Iterator[Span]:
    """Yields a trace if a wait ends between the two statuses. `after` is None for a deleted group."""
    past = before.status
    if after is None or after.phase is not GroupPhase.RUNNING:
        since = past.waiting_since if after is None or after.waiting_since is None else None
    elif past.phase is not GroupPhase.RUNNING or past.membership.attempt != after.membership.attempt:
        since = past.waiting_since or now - (after.last_wait_seconds or 0)
    else:
        since = None
    if since is None:
        return
    last, recovery = after or past, past.recovery
    trace_id, root_id = last.trace_id, ids.root_span_id(last.trace_id)
    identity: Attributes = {"k8s.namespace.name": before.namespace, "npu.group.name": before.name}

    def span(
        name: str, start: float, end: float, attributes: Attributes, links: tuple[Link, ...] = ()
    ) -> Span:
        span_id = hashlib.sha256(f"{trace_id}/{name}/{attributes}/{links[:1]}".encode()).hexdigest()[:16]
        start = min(max(start, since), now)
        times = round(start * SECOND), round(min(max(end, start), now) * SECOND)
        return Span(
            f"npu.group.{name}", trace_id, span_id, root_id, *times, identity, attributes, links=links
        )

    members = last.membership.members
    attributes: Attributes = {
        "npu.group.workload": last.workload,
        "npu.group.size": last.membership.size,
        "npu.group.attempt": last.membership.attempt,
        "npu.group.restarts": last.restarts,
        "npu.group.domains": last.domains,
        "npu.device.count": sum(len(member.devices) for member in members),
    }
    is_recovery = recovery is not None and recovery.devices > 0
    if recovery:
        attributes |= {"npu.group.cause": str(recovery.cause), "npu.group.cause.message": recovery.message}
        attributes["npu.group.lost_device_seconds"] = round(recovery.devices * max(0, now - since), 3)
    claims = {member.uid: _links(claim_traces.get(member.uid, ()), "claim") for member in members}
    evicted = _links(recovery.claim_traces if recovery else (), "evicted claim")
    linked = (*(link for links in claims.values() for link in links), *evicted)[:_LINKS_PER_SPAN]
    root = span("recovery" if is_recovery else "start", since, now, attributes, linked)
    root.span_id, root.parent_id = root_id, None
    if after is None or after.phase not in (GroupPhase.RUNNING, GroupPhase.SUCCEEDED):
        outcome = after.phase.value.lower() if after else "deleted"
        root.failure = Failure(
            str(past.reason) or "Ended", f"the group is {outcome}; before that: {past.message}"
        )
    yield root
    waiting_from = since
    if recovery:
        waiting_from = recovery.evicted_at or now
        for start in range(0, len(evicted) or 1, _LINKS_PER_SPAN):
            yield span(
                "evict", recovery.evicting_at, waiting_from, {}, evicted[start : start + _LINKS_PER_SPAN]
            )
    placed_at = max(last.placed_at or 0, waiting_from)
    if past.placeable_at:
        yield span("wait_for_pods", waiting_from, past.placeable_at, {})
        yield span("place", past.placeable_at, placed_at if last.placed_at else now, {})
    for member in members if last.phase is not GroupPhase.RECOVERING else ():
        about: Attributes = {
            "npu.group.rank": member.rank,
            "k8s.pod.name": member.pod,
            "k8s.pod.uid": member.uid,
        }
        about |= {"k8s.node.name": member.node} if member.node else {}
        about["npu.device.names"] = tuple(device.name for device in member.devices)
        yield span("member", placed_at, now, about, claims[member.uid])
