"""Defines finished spans as plain data, and the attributes that describe claims and shares."""

import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dra.model.claims import Api, Claim, ClaimRef, PodRef, Share
from dra.model.reports import Step
from dra.util.errors import UserError
from npu_observe.terminal import encodable
from npu_observe.tracing import ids

Attributes = dict[str, str | bool | int | float | tuple[str, ...]]

SECOND = 1_000_000_000
ESTIMATED = "npu.time.estimated"  # a start or end comes from the API's whole seconds, or from a poll
OPEN = "npu.open"  # of a span that is shown while it goes on; never exported
CLAMPED = "npu.time.clamped"  # and had to be moved, to keep cause before effect
MAX_MESSAGE = 1000
MAX_TRACEBACK = 4000


class Failure(NamedTuple):
    """An error as text: the exception itself would keep its frames, and all that they hold, alive."""

    type: str
    message: str
    traceback: str = ""  # only for bugs


class Link(NamedTuple):
    """A link from one span to a span of another trace."""

    trace_id: str
    span_id: str
    relation: str  # what the other span is to this one


@dataclass(slots=True)
class Span:
    """A finished span. It is plain data, so that OpenTelemetry is needed only for export."""

    name: str
    trace_id: str
    span_id: str
    parent_id: str | None
    start_ns: int
    end_ns: int
    identity: Attributes  # one object for all the spans of an operation
    attributes: Attributes
    failure: Failure | None = None
    links: tuple[Link, ...] = ()
    server: bool = False
    traceparent: str = ""  # the pod's annotation, unchecked; a valid one is exported as a link


def is_reportable(number: float) -> bool:
    """Whether OTLP and JSON can both hold the number. NaN and the infinities fail the comparison."""
    return -(2**63) <= number < 2**63


def valid_attributes(attributes: Attributes) -> Attributes:
    """The attributes that OTLP can hold: lone surrogates are escaped, and huge numbers are left out."""
    valid: Attributes = {}
    for key, value in attributes.items():
        if isinstance(value, str):
            valid[key] = encodable(value)
        elif isinstance(value, tuple):
            valid[key] = tuple(map(encodable, value))
        elif is_reportable(value):
            valid[key] = value
    return valid


def error_text(error: BaseException) -> str:
    """The error's message, or its type if it has none that can be printed."""
    try:
        return str(error) or type(error).__name__
    except (RecursionError, ValueError):  # it holds a deeply nested object, or a huge number
        return type(error).__name__


def failure_of(error: BaseException | None) -> Failure | None:
    if error is None:
        return None
    kind = type(error).__name__
    is_bug = isinstance(error, Exception) and not isinstance(error, UserError)
    stack = "".join(traceback.format_exception(error))[-MAX_TRACEBACK:] if is_bug else ""
    return Failure(kind, encodable(error_text(error)[:MAX_MESSAGE]), encodable(stack))


def identity_of(ref: ClaimRef | None, claim: Claim | None, pods: Sequence[PodRef]) -> Attributes:
    if ref is None:
        return {}
    if claim and (plain := claim.container):
        return {
            "container.name": plain.name,
            "container.id": plain.id,
            "container.runtime.name": plain.runtime.value,
            "npu.container.namespace": plain.namespace,
            "npu.claim.name": ref.name,
            "npu.claim.uid": ref.uid,
        }
    container = ref.name.partition("/")[2] if claim and claim.api is Api.DEVICE_PLUGIN else ""
    identity: Attributes = {
        "k8s.namespace.name": ref.namespace,
        "k8s.pod.name": pods[0].name if pods else "",
        "k8s.pod.uid": pods[0].uid if pods else "",
        "k8s.container.name": container,
        "npu.claim.name": ref.name,
        "npu.claim.uid": ref.uid,
    }
    return {key: value for key, value in identity.items() if value}


def share_attributes(shares: Sequence[Share], bus_ids: Mapping[str, str]) -> Attributes:
    if not shares:
        return {}
    attributes = device_attributes(tuple(dict.fromkeys(share.device for share in shares)), bus_ids)
    for key, values in (
        ("npu.mode", {share.mode.value for share in shares}),
        ("npu.policy", {share.policy.value for share in shares if share.policy}),
        ("npu.template", {share.template for share in shares if share.template}),
    ):
        if values:
            attributes[key] = ",".join(sorted(values))
    with_quota = [share for share in shares if not share.admin]
    if len(with_quota) < len(shares):
        attributes["npu.admin_access"] = True
    cores = [share.core_ratio for share in with_quota if share.core_ratio is not None]
    if with_quota and len(cores) == len(with_quota):
        attributes["npu.quota.core_ratio"] = round(float(sum(cores)), 6)
    memory = [share.memory_bytes for share in with_quota if share.memory_bytes is not None]
    if with_quota and len(memory) == len(with_quota):
        attributes["npu.quota.memory_bytes"] = sum(memory)
    return attributes


def device_attributes(devices: tuple[str, ...], bus_ids: Mapping[str, str]) -> Attributes:
    attributes: Attributes = {"npu.device.names": devices, "npu.device.count": len(devices)}
    if devices and all(device in bus_ids for device in devices):
        attributes["npu.device.bus_ids"] = tuple(bus_ids[device] for device in devices)
    return attributes


def claim_attributes(claim: Claim | None, bus_ids: Mapping[str, str]) -> Attributes:
    if claim is None:
        return {}
    attributes = share_attributes(claim.shares, bus_ids)
    if claim.resource_name:
        attributes["npu.resource.name"] = claim.resource_name
    if claim.group_id is not None:
        attributes["npu.rsd.host_path"] = f"/dev/rsd{claim.group_id}"
    if claim.foreign:
        attributes["npu.claim.foreign"] = True
    if len(claim.pods) > 1:
        attributes["npu.pod.names"] = tuple(pod.name for pod in claim.pods)
    return attributes


def step_spans(steps: Iterable[Step], parent: Span, bus_ids: Mapping[str, str]) -> Iterator[Span]:
    for step in steps:
        attributes: Attributes = dict(step.attributes)
        if share := step.share:
            attributes |= share_attributes((share,), bus_ids)
            attributes["npu.request.name"] = share.request
            if share.vnpu_id is not None:
                attributes["npu.vnpu.id"] = share.vnpu_id
        span = Span(
            f"npu.{step.name}",
            parent.trace_id,
            ids.random_span_id(),
            parent.span_id,
            step.start_ns,
            # A step that never ended was still running when its operation gave up on it.
            max(step.end_ns or parent.end_ns, step.start_ns),
            parent.identity,
            attributes,
            failure_of(step.error),
        )
        yield span
        yield from step_spans(step.steps, span, bus_ids)
