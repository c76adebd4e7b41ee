"""Applies the scheduler's rules for nodes: selectors, affinity and taints."""

from collections.abc import Iterable, Mapping

from dra.kube.client import Json
from npu_observe.cluster.scheduling.findings import Cause, Finding

_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


def untolerated(taints: Iterable[Json], tolerations: Iterable[Json]) -> str | None:
    """The first taint that keeps a pod off, as kubectl writes it."""
    for taint in taints:
        if taint.get("effect") in ("NoSchedule", "NoExecute") and not any(
            _tolerates(t, taint) for t in tolerations
        ):
            value = f"={taint['value']}" if taint.get("value") else ""
            return f"{taint['key']}{value}:{taint['effect']}"
    return None


def _tolerates(toleration: Json, taint: Json) -> bool:
    return (
        toleration.get("effect") in (None, "", taint["effect"])
        and toleration.get("key") in (None, "", taint["key"])
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", ""))
    )


def _holds(rule: Json, values: Mapping[str, str]) -> bool:
    value, operator, listed = values.get(rule["key"]), str(rule["operator"]), rule.get("values") or []
    if operator in ("In", "NotIn"):
        return (value in listed) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    try:
        return int(value or "") > int(listed[0]) if operator == "Gt" else int(value or "") < int(listed[0])
    except ValueError:
        return False


def selects_labels(selector: Json, labels: Mapping[str, str]) -> bool:
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        _holds(rule, labels) for rule in selector.get("matchExpressions", ())
    )


def selects_node(selector: Json, node: Json) -> bool:
    labels, fields = node["metadata"].get("labels", {}), {"metadata.name": node["metadata"]["name"]}
    return any(
        any(term.values())
        and all(_holds(rule, labels) for rule in term.get("matchExpressions", ()))
        and all(_holds(rule, fields) for rule in term.get("matchFields", ()))
        for term in selector.get("nodeSelectorTerms", ())
    )


def label_obstacle(pod: Json, node: Json) -> Finding | None:
    spec, labels = pod["spec"], node["metadata"].get("labels", {})
    for key, value in spec.get("nodeSelector", {}).items():
        if labels.get(key) != value:
            return Finding(Cause.NODE, f"the pod's nodeSelector needs the label {key}={value}")
    required = (
        spec.get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
    )
    if required and not selects_node(required, node):
        return Finding(Cause.NODE, "the pod's node affinity rules this node out")
    return None


def blocking_taints(pod: Json, node: Json) -> list[str]:
    """A cordon counts as its taint, which follows it a moment later."""
    taints = [_CORDON] * bool(node["spec"].get("unschedulable")) + list(node["spec"].get("taints", ()))
    found = (untolerated([each], pod["spec"].get("tolerations", ())) for each in taints)
    return list(dict.fromkeys(filter(None, found)))


def taint_obstacle(taint: str, node: str) -> Finding:
    key, effect = taint.rpartition(":")[0].partition("=")[0], taint.rpartition(":")[2]
    if key == _CORDON["key"]:
        fix = f"run `kubectl uncordon {node}` once it is fit for work"
        return Finding(Cause.NODE, "the node is cordoned", fix)
    fix = f"`kubectl taint node {node} {key}:{effect}-` removes it; or give the pod a toleration"
    if key.startswith("node.kubernetes.io/"):  # Kubernetes would put it back
        fix = f"mend the node; `kubectl describe node {node}` shows its conditions"
    return Finding(Cause.TAINT, f"the node has the taint {taint}", fix)


def node_obstacle(pod: Json, node: Json, name: str = "NODE") -> Finding | None:
    """The fix calls the node `name`. Without one, nodes with the same obstacle give equal findings."""
    return label_obstacle(pod, node) or next(
        (taint_obstacle(each, name) for each in blocking_taints(pod, node)), None
    )
