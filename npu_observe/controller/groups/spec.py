"""Reads what a group's annotations ask for, and names the fix for each mistake."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from dra.model.group_status import GroupReason
from dra.model.groups import (
    GROUP_LABEL,
    LARGEST_GROUP,
    MAX_RESTARTS_ANNOTATION,
    MIN_SIZE_ANNOTATION,
    PLACEMENT_GATE,
    SIZE_ANNOTATION,
    TOPOLOGY_ANNOTATION,
)
from npu_observe.controller.cached.pods import LWS_SIZE_ANNOTATION, GroupPod
from npu_observe.controller.groups.placement import Level
from npu_observe.controller.groups.workload import Workload

DEFAULT_MAX_RESTARTS = 3
_MOST_LEVELS = 6
_MOST_MISTAKES = 5
_LABEL = re.compile(
    r"([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII
)
_CACHED_KINDS = ("Job", "JobSet", "StatefulSet")


class SpecError(Exception):
    """The group cannot go on as it is written. The message names the fix."""

    def __init__(self, message: str, reason: GroupReason = GroupReason.INVALID_ANNOTATION) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupSpec:
    """What a group asks for."""

    size: int
    levels: tuple[Level, ...] = ()
    max_restarts: int = DEFAULT_MAX_RESTARTS
    min_size: int | None = None

    @property
    def smaller_sizes(self) -> Sequence[int]:
        """The sizes to which it may shrink: whole blocks of every level, ascending."""
        step = max((level.pods or 1 for level in self.levels), default=1)
        return range(-(-self.min_size // step) * step, self.size, step) if self.min_size else ()


def read_spec(workload: Workload, pods: Sequence[GroupPod]) -> GroupSpec:
    annotations = _annotations(pods)
    _check_workload(workload, pods)
    min_size = _number(annotations, MIN_SIZE_ANNOTATION, 1, LARGEST_GROUP)
    size = _size(workload, annotations, is_elastic=min_size is not None)
    if min_size is not None and workload.kind != "Job":
        raise SpecError(f"{MIN_SIZE_ANNOTATION}: only an Indexed Job can shrink; remove the annotation")
    if min_size is not None and min_size > size:
        raise SpecError(f"{MIN_SIZE_ANNOTATION} is {min_size}, but the Job has {size} pods; use at most that")
    restarts = _number(annotations, MAX_RESTARTS_ANNOTATION, 0, 1_000_000)
    return GroupSpec(
        size=size,
        levels=parse_topology(annotations.get(TOPOLOGY_ANNOTATION, ""), size),
        max_restarts=DEFAULT_MAX_RESTARTS if restarts is None else restarts,
        min_size=min_size,
    )


def _annotations(pods: Sequence[GroupPod]) -> dict[str, str]:
    """During a rolling update, an owner's newest pod speaks for it."""
    newest = {pod.owner or pod.uid: pod for pod in sorted(pods, key=lambda pod: (pod.created_at, pod.name))}
    merged: dict[str, str] = {}
    for pod in newest.values():
        for key, value in pod.annotations:
            if merged.setdefault(key, value.strip()) != value.strip():
                values = f"{merged[key][:40]!r} on one pod, and {value[:40]!r} on {pod.name}"
                raise SpecError(f"{key} is {values}; give every pod template the same value")
    return merged


def _check_workload(workload: Workload, pods: Sequence[GroupPod]) -> None:
    fix = None
    if unranked := next((pod for pod in pods if pod.index is None), None):
        kinds = "use an Indexed Job, a JobSet, a LeaderWorkerSet or a StatefulSet"
        fix = f"pod {unranked.name} has no index; "
        fix += "set completionMode: Indexed on its Job" if workload.kind.startswith("Job") else kinds
    elif not workload.at_once and workload.kind == "StatefulSet":
        fix = "the StatefulSet makes one pod at a time; set podManagementPolicy: Parallel"
    elif not workload.at_once:
        fix = "the Job does not run all its pods at once; set parallelism to the same number as completions"
    elif not workload.jobs_at_once and any(pod.held for pod in pods):
        fix = "the group's Jobs wait for each other; remove dependsOn and startupPolicyOrder: InOrder"
    elif annotation := next((pod.leader_first for pod in pods if pod.held and pod.leader_first), None):
        fix = f"{annotation} needs a leader to be placed first; use {TOPOLOGY_ANNOTATION} in its place"
    if fix:
        raise SpecError(fix, GroupReason.INVALID_WORKLOAD)


def _number(annotations: Mapping[str, str], key: str, low: int, high: int) -> int | None:
    if key not in annotations:
        return None
    text = annotations[key]
    if not re.fullmatch("[0-9]{1,9}", text) or not low <= int(text) <= high:
        raise SpecError(f'{key} is {text[:40]!r}; write a whole number from {low} to {high}, such as "2"')
    return int(text)


def _size(workload: Workload, annotations: Mapping[str, str], *, is_elastic: bool) -> int:
    written = _number(annotations, SIZE_ANNOTATION, 1, LARGEST_GROUP)
    owners = workload.size or _number(annotations, LWS_SIZE_ANNOTATION, 1, LARGEST_GROUP)
    if workload.kind in _CACHED_KINDS and not workload.seen and (written is None or not workload.first_ranks):
        raise SpecError(f"{workload.name} has not been seen yet", GroupReason.WAITING_FOR_PODS)
    if written and owners and written != owners and not is_elastic:
        message = f"{SIZE_ANNOTATION} is {written}, but {workload.name} makes {owners} pods"
        raise SpecError(f"{message}; remove the annotation, or make them equal")
    size = owners or written
    if size is None:
        raise SpecError(f"the group's size is unknown; set the annotation {SIZE_ANNOTATION} on its pods")
    if size > LARGEST_GROUP:
        message = f"{workload.name} has {size} pods; a group can have at most {LARGEST_GROUP}"
        raise SpecError(message, GroupReason.INVALID_WORKLOAD)
    return size


def parse_topology(text: str, size: int) -> tuple[Level, ...]:
    def mistake(problem: str) -> SpecError:
        return SpecError(f"{TOPOLOGY_ANNOTATION} is {text[:100]!r}: {problem}")

    levels = []
    for part in filter(None, map(str.strip, text.split(","))):
        label, has_count, count = (each.strip() for each in part.partition("="))
        if not _LABEL.fullmatch(label):
            raise mistake(f"{label[:40]!r} is not a node label; write LABEL[=PODS],… such as switch=2,rack")
        if has_count and not (re.fullmatch("[0-9]{1,9}", count) and int(count)):
            raise mistake(f"after {label}= write a number of pods; to choose a value, use a nodeSelector")
        levels.append(Level(label, int(count) if has_count else None))
    if len(levels) > _MOST_LEVELS or len({level.label for level in levels}) < len(levels):
        raise mistake(f"name each label once, and at most {_MOST_LEVELS} of them")
    for level in levels:
        if level.pods and size % level.pods:
            raise mistake(f"{level.pods} does not divide the group's {size} pods; use a number that does")
    for inner, outer in itertools.pairwise(levels):
        if (outer.pods or size) % (inner.pods or size):
            fix = "put the innermost level first, and make each number divide the next"
            raise mistake(f"{inner.pods or size} does not divide {outer.pods}; {fix}")
    return tuple(levels)


def warnings(spec: GroupSpec, workload: Workload, pods: Sequence[GroupPod], *, placed: bool) -> Iterator[str]:
    """Yields what does not stop the group, but will not work as its author may expect."""
    yield from sorted({mistake for pod in pods for mistake in pod.mistakes})[:_MOST_MISTAKES]
    for name in workload.own_annotations:
        if not any(name == key for pod in pods for key, _ in pod.annotations):
            yield f"{name} has no effect on {workload.name} itself; move it to the pod template"
    asks = [TOPOLOGY_ANNOTATION] * bool(spec.levels) + [MIN_SIZE_ANNOTATION] * bool(spec.min_size)
    placer = next((pod.placed_by for pod in pods if pod.placed_by), "")
    if asks and placer:
        yield f"{asks[0]} has no effect, because {placer} places these pods; remove it"
    elif asks and not placed and any(pod.active for pod in pods) and not any(pod.held for pod in pods):
        yield f"{asks[0]} has no effect; add the scheduling gate {PLACEMENT_GATE} to the pod template"
    if limits := [limit for limit, size in workload.backoff_limits if limit < size * spec.max_restarts]:
        yield (
            f"each evicted pod counts as one of the {limits[0]} failures that the Job allows; "
            "add a podFailurePolicy rule that ignores the condition DisruptionTarget"
        )
    if workload.shared_backoff and spec.max_restarts and spec.size > 2:
        yield (
            "each evicted pod doubles the Job's delay before it makes new ones, up to 10 minutes; "
            "set backoffLimitPerIndex, so that a restart doubles it only once"
        )


def rival_warning(rival: str, workload: str) -> str:
    return (
        f"{rival or 'a pod with no owner'} has the same {GROUP_LABEL} label, and waits until "
        f"{workload or 'the other pods'} has ended; give it another value"
    )
