"""Says what to do about a chip that the driver has tainted."""

from dra.model.allocations import TaintReason
from dra.model.node_status import Availability, DeviceStatus

_ADVICE: dict[str, str] = {
    TaintReason.UNHEALTHY: (
        "`kubectl describe node {node}` names the fault; the chip returns by itself once it is well, "
        "and `npu-observe reset {node} {chip}` may cure it"
    ),
    TaintReason.SILENT: (
        "it has never answered, or its health has long been unknown: "
        "read `dmesg` there; run `npu-observe reset {node} {chip}`, or reboot the node"
    ),
    TaintReason.CORDONED: (
        "`kubectl describe npunode {node}` says who and why; `npu-observe uncordon {node} {chip}` lifts it"
    ),
    TaintReason.MAINTENANCE: (
        "wait for the maintenance to end; `kubectl describe npunode {node}` says what it is"
    ),
    TaintReason.RESETTING: "wait for the reset to end",
    TaintReason.FOREIGN_CLAIMS: "wait for the pods that got it from another driver or API to end",
    TaintReason.PREPARE_FAILING: (
        "`kubectl describe node {node}` names the failing call; the chip is tried again within an hour"
    ),
    TaintReason.STATE_UNWRITABLE: "free some space in the node's state directory, or make it writable",
    TaintReason.MODE_CHANGE: "wait for its pods to end, after which it is offered in its new mode",
}
_BY_STATE = {Availability.UNHEALTHY: TaintReason.UNHEALTHY, Availability.CORDONED: TaintReason.CORDONED}


def is_ours(taint: str) -> bool:
    return taint.partition("=")[0].endswith("/unavailable")


def advice(taint: str, node: str = "NODE", chip: str = "DEVICE") -> str:
    """`taint` is `key=value:effect`."""
    ours = _ADVICE.get(taint.rpartition(":")[0].partition("=")[2]) if is_ours(taint) else None
    return ours.format(node=node, chip=chip) if ours else "remove the taint, or give the request a toleration"


def for_rule(name: str) -> str:
    return f"`kubectl delete devicetaintrule {name}` lifts it; or give the request a toleration"


def for_status(chip: DeviceStatus, node: str) -> str:
    """For a chip that is withheld without a taint."""
    usual = "`npu-observe doctor --node {node}` says how to bring it back"
    return _ADVICE.get(_BY_STATE.get(chip.state, ""), usual).format(node=node, chip=chip.name)
