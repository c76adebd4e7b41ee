"""Defines the reports through which the core tells its observers what it did.

Work is reported once it has ended, as a tree of timed steps: a claim's trace id is known only
after its first step, and nothing an observer does can then delay or fail the work.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol

from dra.model.claims import Claim, ClaimRef, Share
from dra.model.containers import ContainerRef
from dra.model.node import NodeState
from dra.model.pods import Pod


@dataclass(slots=True)
class Step:
    """One timed step of an operation. It becomes the span `npu.<name>`, such as `npu.vnpu.create`."""

    name: str
    share: Share | None = None  # when the step concerns one
    attributes: dict[str, str | int] = field(default_factory=dict)  # further span attributes
    start_ns: int = field(default_factory=time.time_ns)
    end_ns: int = 0
    error: BaseException | None = None
    steps: list["Step"] = field(default_factory=list)

    @contextmanager
    def step(self, name: str, share: Share | None = None) -> Iterator["Step"]:
        child = Step(name, share)
        self.steps.append(child)
        with child.timed():
            yield child

    @contextmanager
    def timed(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.error = error
            raise
        finally:
            self.end_ns = max(time.time_ns(), self.start_ns)


class OperationKind(StrEnum):
    """What an operation did."""

    PREPARE = "prepare"
    UNPREPARE = "unprepare"  # also when we release a claim that kubelet forgot, or a device plugin's
    ALLOCATE = "allocate"  # one container of a device plugin's Allocate call
    BIND = "bind"  # we learnt which pod an ALLOCATE was for
    ADOPT = "adopt"  # we first saw a foreign claim, which a restart repeats
    LAPSE = "lapse"  # a foreign claim ended
    EVICT = "evict"
    RESET = "reset"
    RECOVER = "recover"  # plain containers were stopped, their chips reset, and the containers started


@dataclass(slots=True)
class Operation:
    """One finished piece of work on a claim or a chip."""

    kind: OperationKind
    work: Step  # its times, error and steps
    ref: ClaimRef | None = None  # None for RESET
    # None if it could not be fetched, or was unknown to UNPREPARE. After a refusal it may lack shares.
    claim: Claim | None = None
    devices: tuple[str, ...] = ()  # EVICT, RESET and RECOVER: the chips concerned
    allocations: tuple[str, ...] = ()  # RECOVER: the trace ids of the containers' claims


@dataclass(slots=True)
class RpcCall:
    """One gRPC call from kubelet. Its operations are reported through it, not separately."""

    method: str  # "<package>.<Service>/<Method>"
    work: Step
    status: str = "OK"  # the gRPC code's name
    operations: list[Operation] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Event:
    """Something that an operator should hear of once: a log line, a count and an Event."""

    reason: str  # CamelCase, from a small fixed set: "DeviceUnhealthy", "ConfigInvalid", …
    message: str
    warning: bool = True
    device: str | None = None
    pods: tuple[Pod, ...] = ()  # told as well as the node
    containers: tuple[ContainerRef, ...] = ()  # plain ones that it concerns, which may hold no chip now


# A NodeState follows each round of samples; a Pod, each change of one of this node's pods.
Report = RpcCall | Operation | Event | NodeState | Pod
Reporter = Callable[[Report], None]


class Observer(Protocol):
    """Receives every report. The metrics, the traces and the log are observers."""

    def observe(self, report: Report) -> None:
        """Called on the event loop: must not block."""
