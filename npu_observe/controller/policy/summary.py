"""Sums up the fleet as the status of the NpuClusterPolicy."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from dra.model.cluster_policy import (
    SKIPPED,
    UP_TO_DATE,
    ComponentState,
    ComponentStateType,
    ComponentStatus,
    PolicySpec,
    PolicyStatus,
)
from dra.model.node_status import StatusCondition, StatusConditionType
from dra.model.upgrades import Component, UpgradeState
from dra.util.wording import counted, some
from npu_observe.controller.policy.fleet_node import FleetNode
from npu_observe.controller.policy.rollout import Rollout, Wait

Kind = ComponentStateType
_WELL = (Kind.RUNNING, Kind.UNMANAGED)


def summarize(
    nodes: Sequence[FleetNode], policy: PolicySpec, rollout: Rollout, before: PolicyStatus, now: float
) -> PolicyStatus:
    """`before` gives the previous states, and dates what has not changed."""
    earlier = {each.name: each for each in before.components}
    components = tuple(
        _with_previous(each, earlier.get(each.name))
        for each in (
            _daemon(nodes),
            *(_installed(component, nodes, policy, rollout) for component in Component),
            _by_condition(
                "vcann-rt", nodes, StatusConditionType.SOFT_SHARE_RUNTIME, "no chip is in soft mode"
            ),
            _by_condition(
                "cdi", nodes, StatusConditionType.CDI_ENABLED, "no node can read its runtime's settings"
            ),
        )
    )
    conditions = tuple(_dated(each, before, now) for each in _conditions(nodes, policy, rollout, components))
    return PolicyStatus(
        phase="Ready" if conditions[0].holds else "NotReady",
        conditions=conditions,
        components=components,
        nodes=dict(Counter(filter(None, (rollout_state(each, policy) for each in nodes)))),
        rollout=rollout.record,
    )


def rollout_state(node: FleetNode, policy: PolicySpec) -> str | None:
    """Returns None for a node that the policy leaves alone."""
    if node.state and (node.is_active or node.state is UpgradeState.FAILED):
        return node.state.value
    if not policy.packages or not node.is_selected(policy):
        return None
    if node.is_skipped:
        return SKIPPED
    return UpgradeState.PENDING.value if node.needs_upgrade(policy) else UP_TO_DATE


def _with_previous(now: ComponentStatus, before: ComponentStatus | None) -> ComponentStatus:
    if before is None:
        return now
    is_same = (before.state.type, before.state.reason) == (now.state.type, now.state.reason)
    return dataclasses.replace(now, previous=before.previous if is_same else before.state)


def _dated(condition: StatusCondition, before: PolicyStatus, now: float) -> StatusCondition:
    same = (
        each.since
        for each in before.conditions
        if (each.type, each.holds) == (condition.type, condition.holds)
    )
    return dataclasses.replace(condition, since=next(same, None) or float(int(now)))


def _named(problems: Mapping[str, str]) -> str:
    return some([f"{node}: {text[:200]}" for node, text in problems.items()], 3)


def _versions(versions: Iterable[str]) -> dict[str, int]:
    return dict(Counter(filter(None, versions)))


def _problem(node: FleetNode, kind: StatusConditionType) -> str:
    found = node.npu.status.condition(kind)
    return node.absence or ("" if found and found.holds else (found and found.message) or "no answer")


def _judged(
    name: str, count: int, problems: Mapping[str, str], versions: Iterable[str] = ()
) -> ComponentStatus:
    state = ComponentState(Kind.RUNNING, "Reconciled")
    if problems:
        state = ComponentState(Kind.PENDING, "NodesNotReady", _named(problems))
    return ComponentStatus(
        name=name, state=state, nodes=count, ready_nodes=count - len(problems), versions=_versions(versions)
    )


def _daemon(nodes: Sequence[FleetNode]) -> ComponentStatus:
    problems = {each.name: text for each in nodes if (text := _problem(each, StatusConditionType.READY))}
    status = _judged("daemon", len(nodes), problems, (each.npu.status.daemon_version for each in nodes))
    if not nodes:
        state = ComponentState(Kind.PENDING, "NoNodes", "no daemon has reported an NPU")
    elif len(status.versions) > 1 and not problems:
        state = ComponentState(Kind.DEPLOYING, "VersionsDiffer", f"nodes run {some(sorted(status.versions))}")
    else:
        return status
    return dataclasses.replace(status, state=state)


def _by_condition(
    name: str, nodes: Sequence[FleetNode], kind: StatusConditionType, unused: str
) -> ComponentStatus:
    judged = [each for each in nodes if each.npu.status.condition(kind)]
    if not judged:
        return ComponentStatus(name=name, state=ComponentState(Kind.UNMANAGED, "NotReported", unused))
    return _judged(name, len(judged), {each.name: text for each in judged if (text := _problem(each, kind))})


def version_of(node: FleetNode, component: Component) -> str:
    status = node.npu.status
    return status.driver_version if component is Component.DRIVER else status.firmware_version


def _installed(
    component: Component, nodes: Sequence[FleetNode], policy: PolicySpec, rollout: Rollout
) -> ComponentStatus:
    package = policy.packages.get(component)
    judged = rollout.selected if package else nodes
    problems = {each.name: text for each in judged if (text := _lack(each, component, policy))}
    status = _judged(component.value, len(judged), problems, (version_of(each, component) for each in judged))
    if package is None:
        state = ComponentState(Kind.UNMANAGED, "ComponentUnmanaged", f"the policy names no {component}")
    elif not judged:
        state = ComponentState(Kind.PENDING, "NoNodes", "the policy selects no node that has Ascend chips")
    elif failures := _failures([each for each in judged if each.name in problems]):
        state = ComponentState(Kind.TERMINATED, "UpgradeFailed", _named(failures))
    elif problems and (any(each.is_active for each in judged) or rollout.waiting):
        progress = _progress(nodes, policy, rollout)
        state = ComponentState(
            Kind.DEPLOYING if progress.holds else Kind.PENDING, progress.reason, progress.message
        )
    else:
        return status
    return dataclasses.replace(status, state=state)


def _lack(node: FleetNode, component: Component, policy: PolicySpec) -> str:
    if node.absence:
        return node.absence
    if node.is_broken or (node.is_active and node.upgrade and node.upgrade.installer_started):
        return "it has not been verified"
    if not (version := version_of(node, component)):
        return f"the {component} reports no version"
    is_old = component in node.outdated(policy) or (
        component is Component.DRIVER and node.runs_another_driver(policy)
    )
    return f"it has {version}" if is_old else ""


def _failures(nodes: Sequence[FleetNode]) -> dict[str, str]:
    return {e.name: e.upgrade.message for e in nodes if e.upgrade and e.state is UpgradeState.FAILED}


def _progress(nodes: Sequence[FleetNode], policy: PolicySpec, rollout: Rollout) -> StatusCondition:
    active = {
        each.name: f"{each.upgrade.state} ({each.upgrade.message})"
        if each.upgrade.message
        else each.upgrade.state
        for each in nodes
        if each.upgrade and each.is_active
    }
    if rollout.stop and (rollout.waiting or active or rollout.deleted or _failures(nodes)):
        wait = rollout.stop
    elif active or rollout.starting:
        return StatusCondition("Progressing", True, "Upgrading", _named(active))
    elif rollout.waiting:
        name, first = next(iter(rollout.waiting.items()))
        held = "".join(f"; {each.name} is out of service" for each in nodes if each.is_broken)
        wait = Wait(
            first.reason,
            f"{counted(len(rollout.waiting), 'node')} to go; {name}: {first.message}{held}"[:1000],
        )
    else:
        wait = Wait("Complete", "") if policy.packages else Wait("NoPackage", "the policy names no package")
    return StatusCondition("Progressing", False, *wait)


def _conditions(
    nodes: Sequence[FleetNode], policy: PolicySpec, rollout: Rollout, components: Sequence[ComponentStatus]
) -> Iterator[StatusCondition]:
    unwell = [each.name for each in components if each.state.type not in _WELL]
    failures = dict.fromkeys(rollout.deleted, "it was deleted after a failed or unverified upgrade")
    failures |= _failures(nodes)
    if unwell or failures:
        yield StatusCondition("Ready", False, "ComponentsNotReady", some(unwell) or "an upgrade has failed")
    else:
        yield StatusCondition("Ready", True, "Reconciled")
    yield StatusCondition(
        "Error", bool(failures), "UpgradeFailed" if failures else "NoFailure", _named(failures)
    )
    yield _progress(nodes, policy, rollout)
