"""Keeps whether each node's daemon runs."""

from dataclasses import dataclass

from dra.kube.client import Json
from dra.kube.objects.meta import condition, timestamp
from npu_observe.api.pod_proxy import daemons_in


@dataclass(frozen=True, slots=True, kw_only=True)
class CachedDaemon:
    """The pod of one node's daemon."""

    node: str
    namespace: str
    name: str
    down_reason: str  # empty while its container runs
    ready: bool
    since: float | None  # when it last became ready, or stopped being so
    only_watches: bool = False  # it runs with `--driver none`


def _meant_node(pod: Json) -> str:
    """A DaemonSet names the node in the pod's affinity, which is all there is while the pod does not fit."""
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", ())
    rules = (rule for term in terms for rule in term.get("matchFields", ()) if rule["operator"] == "In")
    return next((str(name) for rule in rules for name in rule.get("values", ())), "")


def parse_daemon(pod: Json) -> CachedDaemon | None:
    """None for a tenant's pod that only copies our label."""
    found, ready = daemons_in(pod) if pod["spec"].get("hostPID") else [], condition(pod, "Ready")
    if not found:
        return None
    return CachedDaemon(
        node=found[0].node or _meant_node(pod),
        namespace=found[0].namespace,
        name=found[0].name,
        down_reason=found[0].down_reason(),
        ready=ready.get("status") == "True",
        since=timestamp(ready.get("lastTransitionTime")),
        only_watches=found[0].option("driver") == "none",
    )
