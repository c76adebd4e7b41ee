"""What `explain` finds."""

from dataclasses import dataclass, field
from enum import StrEnum


class Verdict(StrEnum):
    BLOCKED = "blocked"  # no node can take it
    FITS = "fits"  # its NPUs are free somewhere; any obstacle is another
    QUEUED = "queued"  # the scheduler has not been given it yet
    STARTING = "starting"
    CANNOT_START = "cannot-start"
    RUNNING = "running"
    FINISHED = "finished"
    NO_NPUS = "no-npus"
    CANNOT_TELL = "cannot-tell"


class Cause(StrEnum):
    CLAIM = "claim"
    CLASS = "class"
    MODE = "mode"
    SELECTOR = "selector"
    SELECTOR_ERROR = "selector-error"
    CAPACITY = "capacity"
    TEMPLATE = "template"
    CORES = "cores"
    MEMORY = "memory"
    SHARE_SLOTS = "share-slots"
    IN_USE = "in-use"
    COUNT = "count"
    TAINT = "taint"
    TOPOLOGY = "topology"
    COMBINATION = "combination"
    MISSING_SLICE = "missing-slice"
    WITHHELD = "withheld"
    FEATURE_GATE = "feature-gate"
    SCHEDULER_BUG = "scheduler-bug"
    PLACEHOLDER = "placeholder"
    NODE = "node"
    RESOURCE = "resource"
    QUOTA = "quota"
    QUEUE = "queue"
    PREPARE = "prepare"
    CONTAINER = "container"
    POD_CREATION = "pod-creation"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Finding:
    cause: Cause
    message: str
    fix: str | None = None
    request: str | None = None  # claim/request, as the pod names them
    holders: tuple[str, ...] = ()


@dataclass(slots=True)
class NodeVerdict:
    node: str
    verdict: Verdict
    findings: list[Finding] = field(default_factory=list)
    largest_fit: dict[str, str] = field(default_factory=dict)  # by request


@dataclass(slots=True)
class Explanation:
    kind: str
    namespace: str
    name: str
    verdict: Verdict
    summary: str
    findings: list[Finding] = field(default_factory=list)  # those that no single node is to blame for
    nodes: list[NodeVerdict] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    pod: "Explanation | None" = None  # a Job's first pod that is not running


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some(names: list[str] | tuple[str, ...], most: int = 8) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
