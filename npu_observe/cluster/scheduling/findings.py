"""Names the causes for which a pod or a device request cannot be served."""

from dataclasses import dataclass
from enum import StrEnum


class Cause(StrEnum):
    """The code of an obstacle, as `explain --json` prints it."""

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
    GROUP = "group"
    TERMINATING = "terminating"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Finding:
    """One obstacle, with its fix and those who hold what is lacking."""

    cause: Cause
    message: str
    fix: str | None = None
    request: str | None = None  # claim/request, as the pod names them
    holders: tuple[str, ...] = ()
