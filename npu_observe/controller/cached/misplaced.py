"""Finds a group's settings that would do nothing: misspelt, or written in the wrong place."""

import difflib
from collections.abc import Iterator, Sequence

from dra.kube.client import Json
from dra.model import groups

ANNOTATIONS = (
    groups.SIZE_ANNOTATION,
    groups.TOPOLOGY_ANNOTATION,
    groups.MAX_RESTARTS_ANNOTATION,
    groups.MIN_SIZE_ANNOTATION,
)
_PREFIX = "npu-observe.io/"
_MOST_UNKNOWN = 3


def _unknown(names: Sequence[str], known: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yields each name of ours that is not known, and the known one that is most like it."""
    for name in [each for each in names if each.startswith(_PREFIX) and each not in known][:_MOST_UNKNOWN]:
        yield name, difflib.get_close_matches(name, known, 1, 0)[0]


def on_pod(pod: Json, gates: Sequence[str]) -> Iterator[str]:
    labels, annotations = pod["metadata"].get("labels", {}), pod["metadata"].get("annotations", {})
    for name, nearest in _unknown(list(annotations), (*ANNOTATIONS, groups.GROUP_LABEL)):
        yield f"the annotation {name} is unknown; did you mean {nearest}?"
    for name, nearest in _unknown(gates, [groups.PLACEMENT_GATE]):
        yield f"nothing removes the scheduling gate {name}; write {nearest}"
    for name in ANNOTATIONS:
        if name in labels and name not in annotations:
            yield f"{name} has no effect as a label; make it an annotation"


def on_owner(owner: Json) -> tuple[str, ...]:
    """Returns the annotations that a workload has itself. Only those of its pods count."""
    return tuple(name for name in ANNOTATIONS if name in owner["metadata"].get("annotations", {}))


def lacks_label(template: Json) -> bool:
    """Whether its pods get our gate, but are in no group, so that nothing will release them."""
    gates = (each.get("name") for each in template.get("spec", {}).get("schedulingGates", ()))
    labels = template.get("metadata", {}).get("labels", {})
    return groups.PLACEMENT_GATE in gates and not labels.get(groups.GROUP_LABEL)
