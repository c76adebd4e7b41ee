"""Says what to do about a chip that the driver has tainted."""

from dra.model.allocations import TaintReason

_ADVICE: dict[str, str] = {
    TaintReason.UNHEALTHY: (
        "`kubectl describe node` names the fault; the chip returns by itself once it is well"
    ),
    TaintReason.SILENT: (
        "it has never answered, or its health has long been unknown: "
        "read `dmesg` there; reset the chip, or reboot the node"
    ),
    TaintReason.CORDONED: "`kubectl describe npunode` says who and why; `npu-observe uncordon` lifts it",
    TaintReason.MAINTENANCE: "wait for the maintenance to end; `kubectl describe npunode` says what it is",
    TaintReason.RESETTING: "wait for the reset to end",
    TaintReason.FOREIGN_CLAIMS: "wait for the pods that got it from another driver or API to end",
    TaintReason.PREPARE_FAILING: (
        "`kubectl describe node` names the failing call; the chip is tried again within an hour"
    ),
    TaintReason.STATE_UNWRITABLE: "free some space in the node's state directory, or make it writable",
    TaintReason.MODE_CHANGE: "wait for its pods to end, after which it is offered in its new mode",
}


def advice(taint: str) -> str:
    """`taint` is `key=value:effect`."""
    key, _, value = taint.rpartition(":")[0].partition("=")
    ours = _ADVICE.get(value) if key.endswith("/unavailable") else None
    return ours or "remove the taint, or give the request a toleration"
