"""Derives trace and span ids, so that spans, log lines and exemplars agree, also across restarts."""

import hashlib
import random

from dra.model.claims import Claim, trace_id_for
from dra.model.reports import Operation, OperationKind

RANDOM_DIGITS = 14  # the last 56 bits: random in a UUID, and the ones that W3C Trace Context samples on
_OWN_TRACE = (OperationKind.UNPREPARE, OperationKind.LAPSE, OperationKind.EVICT, OperationKind.RESET)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def allocation_trace_id(operation: Operation) -> str | None:
    """The id of the claim's allocation trace. A claim that was not fetched counts as made from a template."""
    if operation.claim:
        return operation.claim.trace_id
    if operation.ref:
        return trace_id_for(operation.ref.uid, from_template=True, node="", first_pod_uid="")
    return None


def trace_id_of(operation: Operation) -> str:
    """The trace that holds this operation's span."""
    allocation = allocation_trace_id(operation)
    if allocation and operation.kind not in _OWN_TRACE:
        return allocation
    own = _digest(f"{allocation}/{operation.kind}/{operation.devices}/{operation.work.start_ns}")[:32]
    # With its allocation's random digits, a release is sampled exactly when the allocation is.
    return own[:-RANDOM_DIGITS] + allocation[-RANDOM_DIGITS:] if allocation else own


def span_id_of(operation: Operation) -> str:
    uid = operation.ref.uid if operation.ref else ""
    if operation.kind is OperationKind.ADOPT and operation.claim:
        return root_span_id(operation.claim.trace_id)
    if operation.kind is OperationKind.ALLOCATE and operation.claim and not operation.work.error:
        return container_span_id(operation.claim)
    return _digest(f"{uid}/{operation.kind}/{operation.devices}/{operation.work.start_ns}")[:16]


def root_span_id(trace_id: str) -> str:
    return _digest(trace_id)[:16]


def container_span_id(claim: Claim) -> str:
    """The id of the `allocateContainer` span, which a later `npu.pod.bind` needs as its parent."""
    return _digest(f"{claim.ref.uid}/{claim.prepared_at}")[:16]


def random_trace_id() -> str:
    return f"{random.getrandbits(128) or 1:032x}"


def random_span_id() -> str:
    return f"{random.getrandbits(64) or 1:016x}"
