"""Defines the answer of `explain`, which is also its JSON output."""

from dataclasses import dataclass, field
from enum import StrEnum

from npu_observe.cluster.scheduling.findings import Finding


class Verdict(StrEnum):
    """The state of a pod or a Job, in one word."""

    BLOCKED = "blocked"  # no node can take it
    FITS = "fits"  # its NPUs are free somewhere; any obstacle is another
    QUEUED = "queued"  # the scheduler has not been given it yet
    STARTING = "starting"
    CANNOT_START = "cannot-start"
    RUNNING = "running"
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


@dataclass(slots=True)
class Explanation:
    """The whole answer about one pod or Job."""

    kind: str
    namespace: str
    name: str
    verdict: Verdict
    summary: str
    findings: list[Finding] = field(default_factory=list)  # those that no single node is to blame for
    nodes: list[NodeVerdict] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    pod: "Explanation | None" = None  # a Job's first pod that is not running
