"""Defines the few fields that we keep of a pod. Times are whole Unix seconds from the API."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ClaimUse:
    """A container's use of a claim, or of one request of it."""

    claim: str  # the ResourceClaim's name
    request: str | None = None  # None: every request


@dataclass(frozen=True, slots=True, kw_only=True)
class Container:
    """One container of a pod, with its claims and its start time."""

    name: str
    id: str | None = None  # without the runtime's prefix
    init: bool = False  # runs to its end before the others start; a sidecar is not one
    running: bool = False
    restarted: bool = False
    started_at: float | None = None  # of the current or last run
    finished_at: float | None = None  # None unless it is terminated now
    user: int | None = None  # runAsUser; None leaves it to the image
    claims: tuple[ClaimUse, ...] = ()
    resources: tuple[tuple[str, int], ...] = ()  # extended resources that no DRA claim serves, with counts


@dataclass(frozen=True, slots=True)
class Owner:
    """The object that controls a pod, such as its Job. It is in the pod's namespace."""

    api_version: str
    kind: str
    name: str
    uid: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Pod:
    """A pod on this node."""

    namespace: str
    name: str
    uid: str
    phase: str = "Pending"
    terminating: bool = False
    created_at: float | None = None
    scheduled_at: float | None = None
    containers: tuple[Container, ...] = ()
    claims: tuple[str, ...] = ()  # names of its ResourceClaims
    own_claims: tuple[str, ...] = ()  # those of them that were made for this pod
    job: str | None = None
    owner: Owner | None = None
    workload: str | None = None  # such as "Deployment/chat"
    group: str | None = None  # the name of its NpuGroup
    fs_group: int | None = None
    traceparent: str | None = None  # the annotation, unchecked
    annotations: tuple[tuple[str, str], ...] = ()  # only those in the domains of its extended resources
    annotations_in_env: tuple[str, ...] = ()  # those that its variables read through the downward API

    def annotation(self, name: str) -> str:
        return dict(self.annotations).get(name, "")

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")
