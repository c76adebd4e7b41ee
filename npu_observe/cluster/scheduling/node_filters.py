"""Applies the scheduler's rules for nodes: selectors, affinity and taints."""

from collections.abc import Iterable, Mapping

from dra.kube.client import Json
from npu_observe.cluster.scheduling.findings import Cause, Finding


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


def node_obstacle(pod: Json, node: Json) -> Finding | None:
    spec, labels = pod["spec"], node["metadata"].get("labels", {})
    for key, value in spec.get("nodeSelector", {}).items():
        if labels.get(key) != value:
            return Finding(Cause.NODE, f"the pod's nodeSelector needs the label {key}={value}")
    required = (
        spec.get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
    )
    if required and not selects_node(required, node):
        return Finding(Cause.NODE, "the pod's node affinity rules this node out")
    tolerations = spec.get("tolerations", ())
    cordon = [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]
    if node["spec"].get("unschedulable") and untolerated(cordon, tolerations):
        return Finding(Cause.NODE, "the node is cordoned", "run `kubectl uncordon` once it is fit for work")
    if taint := untolerated(node["spec"].get("taints", ()), tolerations):
        return Finding(
            Cause.TAINT, f"the node has the taint {taint}", "remove it, or give the pod a toleration"
        )
    return None
