"""Builds the spans of one reported operation or gRPC call."""

from collections.abc import Mapping, Sequence

from dra.model.claims import Api, PodRef
from dra.model.reports import Operation, OperationKind, RpcCall
from npu_observe.tracing import ids
from npu_observe.tracing.spans import (
    ESTIMATED,
    Attributes,
    Failure,
    Link,
    Span,
    claim_attributes,
    device_attributes,
    failure_of,
    identity_of,
    step_spans,
)

_NAMES = {
    OperationKind.PREPARE: "npu.prepare",
    OperationKind.UNPREPARE: "npu.unprepare",
    OperationKind.ALLOCATE: "allocateContainer",
    OperationKind.BIND: "npu.pod.bind",
    OperationKind.ADOPT: "npu.adopt",  # never exported: it only carries the claim to its root
    OperationKind.LAPSE: "npu.unprepare",
    OperationKind.EVICT: "npu.evict",
    OperationKind.RESET: "npu.reset",
    OperationKind.RECOVER: "npu.container.recovery",
}


def link_to_root(trace_id: str) -> Link:
    return Link(trace_id, ids.root_span_id(trace_id), "allocation")


def operation_spans(operation: Operation, pods: Sequence[PodRef], bus_ids: Mapping[str, str]) -> list[Span]:
    """The operation's own span, then its steps'."""
    work, claim, kind = operation.work, operation.claim, operation.kind
    attributes = claim_attributes(claim, bus_ids) | work.attributes
    if operation.devices:
        attributes.pop("npu.device.bus_ids", None)
        attributes |= device_attributes(operation.devices, bus_ids)
    if kind is OperationKind.LAPSE:
        attributes[ESTIMATED] = True
    span = Span(
        _NAMES[kind],
        ids.trace_id_of(operation),
        ids.span_id_of(operation),
        None,
        work.start_ns,
        max(work.end_ns, work.start_ns),
        identity_of(operation.ref, claim, pods),
        attributes,
        failure_of(work.error),
    )
    allocation = ids.allocation_trace_id(operation)
    if allocation != span.trace_id:
        if allocation and claim:
            span.links = (link_to_root(allocation),)
        span.links += tuple(map(link_to_root, operation.allocations))
    elif kind is OperationKind.BIND and claim and claim.api is Api.DEVICE_PLUGIN:
        span.parent_id = ids.container_span_id(claim)
    elif kind is not OperationKind.ALLOCATE:  # whose parent is its call
        span.parent_id = ids.root_span_id(span.trace_id)
    return [span, *step_spans(work.steps, span, bus_ids)]


def call_span(call: RpcCall, served: Sequence[Span]) -> Span:
    """The server span, given those of the call's operations. `Allocate` becomes their parent."""
    attributes: Attributes = {
        "rpc.system.name": "grpc",
        "rpc.method": call.method,
        "rpc.status_code": call.status,
        "rpc.response.status_code": call.status,  # its deprecated name
        **call.work.attributes,
    }
    failures = [span.failure for span in served if span.failure]
    failure = None
    if call.status != "OK" or call.work.error:
        cause = failure_of(call.work.error) or next(iter(failures), Failure(call.status, call.status))
        failure = cause if call.status == "OK" else cause._replace(type=call.status)
    start, end = call.work.start_ns, max(call.work.end_ns, call.work.start_ns)
    span = Span(
        call.method, ids.random_trace_id(), ids.random_span_id(), None, start, end, {}, attributes, failure
    )
    span.server = True
    if call.method.endswith("/Allocate"):
        span.name = "Allocate"
        if served:  # the device plugin API has no claim to be the root, so the call is
            span.trace_id = served[0].trace_id
            if len(failures) < len(served):  # a release will link to it
                span.span_id = ids.root_span_id(span.trace_id)
            for child in served:
                child.parent_id = span.span_id if child.trace_id == span.trace_id else None
            if resource := served[0].attributes.get("npu.resource.name"):
                attributes["npu.resource.name"] = resource
            return span
    attributes["npu.claim.count"] = len(served)
    if failures:
        attributes["npu.claim.failed_count"] = len(failures)
    span.links = tuple(Link(other.trace_id, other.span_id, "claim") for other in served)
    return span
