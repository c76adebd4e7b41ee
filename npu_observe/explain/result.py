"""Defines the answer of `explain`, which is also its JSON output."""

from dataclasses import dataclass, field
from enum import StrEnum

from dra.kube.client import Json
from npu_observe.cluster.scheduling.findings import Cause, Finding


class Verdict(StrEnum):
    """The state of a pod, a workload or a group, in one word."""

    BLOCKED = "blocked"  # no node can take it
    FITS = "fits"  # its NPUs are free somewhere; any obstacle is another
    QUEUED = "queued"  # the scheduler has not been given it yet
    STARTING = "starting"
    CANNOT_START = "cannot-start"
    RUNNING = "running"
    TERMINATING = "terminating"
    FINISHED = "finished"
    NO_NPUS = "no-npus"
    CANNOT_TELL = "cannot-tell"


@dataclass(slots=True)
class NodeVerdict:
    """The answer for one node: whether the pod fits there, and why not."""

    node: str
    verdict: Verdict
    findings: list[Finding] = field(default_factory=list)
    largest_fit: dict[str, str] = field(default_factory=dict)  # by request
    usable_devices: int = 0  # that could serve one of its requests now


@dataclass(frozen=True, slots=True)
class Step:
    """One part of the smallest change that would make room."""

    node: str
    cause: Cause
    message: str
    fix: str
    holder: str | None = None  # the pod or claim that must end


@dataclass(slots=True)
class Explanation:
    """The whole answer about one pod, workload or group."""

    kind: str
    namespace: str
    name: str
    verdict: Verdict
    summary: str
    findings: list[Finding] = field(default_factory=list)  # those that no single node is to blame for
    nodes: list[NodeVerdict] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    pod: "Explanation | None" = None  # the worst pod of a workload or group
    group: "Explanation | None" = None  # the NpuGroup to which it belongs
    smallest_change: list[Step] = field(default_factory=list)


_WORST_FIRST = (
    Verdict.CANNOT_START,
    Verdict.BLOCKED,
    Verdict.CANNOT_TELL,
    Verdict.QUEUED,
    Verdict.FITS,
    Verdict.STARTING,
    Verdict.TERMINATING,
    Verdict.NO_NPUS,
    Verdict.RUNNING,
    Verdict.FINISHED,
)


def rank(explanation: Explanation) -> int:
    """The worst comes first. A pod that is stuck Terminating leads, as it often holds what the rest lack."""
    is_stuck = explanation.verdict is Verdict.TERMINATING and explanation.findings
    return -1 if is_stuck else _WORST_FIRST.index(explanation.verdict)


def about(kind: str, found: Json, verdict: Verdict, summary: str, *findings: Finding) -> Explanation:
    metadata = found["metadata"]
    return Explanation(kind, metadata["namespace"], metadata["name"], verdict, summary, list(findings))
