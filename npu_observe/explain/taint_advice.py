"""Says what to do about a chip that the driver has tainted."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from dra.model.allocations import TaintReason
from dra.model.health import HealthCause, ResetAdvice
from dra.model.node_status import Availability, DeviceStatus

_ADVICE: dict[str, str] = {
    TaintReason.UNHEALTHY: "`kubectl describe node {node}` names the fault, and whether a reset can help",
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
_BY_CAUSE: dict[str, str] = {
    HealthCause.NOT_READY: "wait for the chip to become ready",
    HealthCause.DOUBLE_BIT_ERRORS: (
        "run `npu-observe reset {node} {chip}`, "
        "or accept the errors with `npu-observe uncordon {node} {chip}`"
    ),
    HealthCause.LINK_DOWN: "check the cable, the optical module and the switch port",
    HealthCause.FLAPPING: (
        "find the cause with `npu-observe history --node {node}`; `npu-observe uncordon {node} {chip}` "
        "releases it, and so does `health.flapping.releaseSeconds` without a fault, unless that is 0"
    ),
}
_BY_RESET: dict[str, str] = {
    ResetAdvice.USELESS: "a reset will not help; have the chip repaired or replaced",
    ResetAdvice.NEEDED: "run `npu-observe reset {node} {chip}`",
    ResetAdvice.MAY_HELP: "the fault may end by itself; if it stays, run `npu-observe reset {node} {chip}`",
}
_NOT_OURS = "remove the taint, or give the request a toleration"
_BY_STATE = {Availability.UNHEALTHY: TaintReason.UNHEALTHY, Availability.CORDONED: TaintReason.CORDONED}


def is_ours(taint: str) -> bool:
    return taint.partition("=")[0].endswith("/unavailable")


def _template(reason: str, chip: DeviceStatus | None) -> str | None:
    if chip and reason == TaintReason.UNHEALTHY:
        return _BY_CAUSE.get(chip.health_cause) or _BY_RESET.get(chip.reset_advice) or _ADVICE[reason]
    return _ADVICE.get(reason)


def advice(taint: str, node: str, chip: str) -> str:
    return for_chips(taint, node, [chip], {})


def for_chips(taint: str, node: str, chips: Iterable[str], statuses: Mapping[str, DeviceStatus]) -> str:
    """`taint` is `key=value:effect`. Chips with the same taint can need different fixes."""
    reason = taint.rpartition(":")[0].partition("=")[2] if is_ours(taint) else ""
    alike = defaultdict(list)
    for name in chips:
        alike[_template(reason, statuses.get(name)) or _NOT_OURS].append(name)
    return ". ".join(
        f"for {', '.join(names)}: " * (len(alike) > 1) + template.format(node=node, chip=" ".join(names))
        for template, names in alike.items()
    )


def for_rule(name: str) -> str:
    return f"`kubectl delete devicetaintrule {name}` lifts it; or give the request a toleration"


def for_status(chip: DeviceStatus, node: str) -> str:
    """For a chip that is withheld without a taint."""
    usual = "`npu-observe doctor --node {node}` says how to bring it back"
    return (_template(_BY_STATE.get(chip.state, ""), chip) or usual).format(node=node, chip=chip.name)
