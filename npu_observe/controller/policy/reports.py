"""Makes an upgrade's Events and its trace from its status, so that any leader can finish them."""

import hashlib
from collections.abc import Iterator

from dra.model.reports import Event
from dra.model.upgrades import Component, UpgradeState, UpgradeStatus
from npu_observe.tracing import ids
from npu_observe.tracing.spans import SECOND, Attributes, Failure, Span

_SPANS = {
    UpgradeState.CHECKING: "check",
    UpgradeState.WITHHOLDING: "withhold",
    UpgradeState.DRAINING: "drain",
    UpgradeState.RELEASING_DRIVER: "release_driver",
    UpgradeState.INSTALLING: "install",
    UpgradeState.WAITING_FOR_REBOOT: "wait_for_reboot",
    UpgradeState.REBOOTING: "reboot",
    UpgradeState.VERIFYING: "verify",
    UpgradeState.OFFERING: "offer",
}


def _versions(upgrade: UpgradeStatus) -> str:
    wanted = ((each, upgrade.target.version(each)) for each in Component)
    return " and ".join(f"{each} {version}" for each, version in wanted if version)


def _has_ended(before: UpgradeStatus, after: UpgradeStatus | None) -> bool:
    return before.state.is_active and not (after and after.state.is_active)


def event_between(before: UpgradeStatus | None, after: UpgradeStatus | None) -> Event | None:
    if after and after.state.is_active and not (before and before.state.is_active):
        return Event("UpgradeStarted", f"upgrading to {_versions(after)}", warning=False)
    if after and after.state is UpgradeState.REBOOTING and before and before.state is not after.state:
        return Event("UpgradeRebooting", f"rebooting the node for {_versions(after)}", warning=False)
    if before is None or not _has_ended(before, after):
        return None
    if after and after.state is UpgradeState.DONE:
        return Event("UpgradeDone", f"the node has {_versions(after)}", warning=False)
    if after and after.state is UpgradeState.FAILED:
        return Event("UpgradeFailed", f"the upgrade to {_versions(after)} has failed: {after.message}")
    why = after.message if after else "the policy has changed, or the node is skipped or up to date"
    return Event("UpgradeCancelled", f"the upgrade to {_versions(before)} was given up: {why}", warning=False)


def finished_spans(
    node: str, before: UpgradeStatus | None, after: UpgradeStatus | None, now: float
) -> Iterator[Span]:
    """Yields the whole trace if the upgrade ends between the two statuses."""
    if before is None or not before.steps or not _has_ended(before, after):
        return
    trace_id, root_id = before.trace_id, ids.root_span_id(before.trace_id)
    is_final = after is not None and after.state is not UpgradeState.PENDING
    failure = Failure(after.reason, after.message) if after and after.state is UpgradeState.FAILED else None
    identity: Attributes = {"k8s.node.name": node}
    about: Attributes = {"npu.upgrade.outcome": after.state.lower() if after and is_final else "cancelled"}
    for each in Component:
        versions = (("from", before.before.version(each)), ("to", before.target.version(each)))
        about |= {f"npu.upgrade.{each}.{end}": version for end, version in versions if version}
    times = sorted(round(at * SECOND) for at in (*(step.at for step in before.steps), now))
    yield Span("npu.node.upgrade", trace_id, root_id, None, times[0], times[-1], identity, about, failure)
    for index, step in enumerate(before.steps):
        yield Span(
            f"npu.node.upgrade.{_SPANS[step.state]}",
            trace_id,
            hashlib.sha256(f"{trace_id}/{index}".encode()).hexdigest()[:16],
            root_id,
            times[index],
            times[index + 1],
            identity,
            {"npu.upgrade.component": step.component.value} if step.component else {},
            failure if step is before.steps[-1] else None,
        )
