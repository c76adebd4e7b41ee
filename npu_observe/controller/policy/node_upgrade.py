"""Decides the next state of one node's upgrade.

The state is written before anything is done, and all that is done follows from the written state. So a new
leader finishes the step that the old one began.
"""

import dataclasses
import hashlib
from dataclasses import dataclass, replace

from dra.kube.objects.meta import time_text
from dra.model.cluster_policy import SKIP_LABEL, PolicySpec
from dra.model.maintenance import Action, NpuNodeSpec
from dra.model.node_status import DriverUse, StatusConditionType
from dra.model.upgrades import Component, Installation, UpgradeState, UpgradeStatus, UpgradeStep
from dra.util.wording import some
from npu_observe.controller.cached.installers import CachedInstaller
from npu_observe.controller.policy.fleet_node import AUTHOR, FleetNode
from npu_observe.controller.policy.rollout import (
    HALTED,
    NODE_DELETED,
    PAUSED,
    Rollout,
    Wait,
    other_maintenance,
    pending_since,
)
from npu_observe.controller.policy.verification import unverified
from npu_observe.installer.messages import Outcome, Request, Result, StepKind

State = UpgradeState
RETRY_SECONDS = 15.0  # from the start of a pod that was blocked to the start of the next
_BEFORE_INSTALL = (State.CHECKING, State.WITHHOLDING, State.DRAINING, State.RELEASING_DRIVER)
_RELEASED = (State.RELEASING_DRIVER, State.INSTALLING, State.WAITING_FOR_REBOOT, State.REBOOTING)
_STEPS = {
    State.CHECKING: StepKind.CHECK,
    State.INSTALLING: StepKind.INSTALL,
    State.REBOOTING: StepKind.REBOOT,
}
_PURPOSE = "an install of the driver or firmware"
_SUPERSEDED = Wait("Superseded", "the policy's packages changed before this upgrade had ended")
_NOT_STARTED = Wait("WaitingForInstaller", "its pod is being started")


@dataclass(frozen=True, slots=True, kw_only=True)
class Circumstances:
    """What a decision depends on besides the node."""

    policy: PolicySpec
    rollout: Rollout
    now: float
    leading_since: float = 0.0
    pod: CachedInstaller | None = None  # the one that `pod_name` names
    refusal: Wait | None = None  # what stood in the way of the last decision's requests


@dataclass(slots=True)
class Decision:
    """The status to write, and what to do once it is written."""

    upgrade: UpgradeStatus | None
    start: Request | None = None
    delete_pod: bool = False
    evict: bool = False
    recheck_at: float | None = None


def pod_name(upgrade: UpgradeStatus | None) -> str | None:
    """Each step has one name, so asking twice for its pod makes one pod. A failed step's pod is kept."""
    if upgrade is None or not upgrade.steps or not (upgrade.state.is_active or upgrade.state is State.FAILED):
        return None
    step = upgrade.steps[-1]
    kind = _STEPS.get(step.state)
    return kind and f"npu-upgrade-{upgrade.trace_id[:12]}-{len(upgrade.steps)}-{step.component or kind}"


def wanted_spec(node: FleetNode, now: float) -> NpuNodeSpec:
    """Cordons, and maintenance that another has asked for, are never touched."""
    spec, upgrade = node.npu.spec, node.upgrade
    if other_maintenance(node) and node.state in (*_BEFORE_INSTALL, State.FAILED):
        return spec
    is_held = node.is_broken or (node.is_active and node.state is not State.OFFERING)
    if upgrade and is_held and (upgrade.installer_started or upgrade.state is not State.CHECKING):
        began = upgrade.steps[0].at if upgrade.steps else upgrade.since
        action = spec.maintenance or Action(AUTHOR, _PURPOSE, began)
        return dataclasses.replace(spec, maintenance=action, release_driver=upgrade.state in _RELEASED)
    if node.has_unrecorded_installer:
        action = spec.maintenance or Action(AUTHOR, _PURPOSE, now)
        return dataclasses.replace(spec, maintenance=action, release_driver=True)
    if node.in_our_maintenance:
        return dataclasses.replace(spec, maintenance=None, release_driver=False)
    return spec


def decide(node: FleetNode, at: Circumstances) -> Decision:
    upgrade = node.upgrade
    if upgrade and upgrade.state.is_active:
        step = _Step(node, upgrade, at)
        step.run()
        return step.decision
    if node.name in at.rollout.starting:
        return Decision(_begin(node, at))
    if upgrade and upgrade.state is State.FAILED and not node.is_skipped:
        is_current = at.policy.packages and upgrade.revision == at.policy.revision
        if is_current or upgrade.installer_started:
            return Decision(upgrade)
    if wait := at.rollout.waiting.get(node.name):
        return Decision(_pending(node, wait, at))
    return Decision(upgrade if upgrade and upgrade.state is State.DONE else None)


def _target(policy: PolicySpec) -> Installation:
    driver, firmware = (policy.packages.get(each) for each in (Component.DRIVER, Component.FIRMWARE))
    return Installation(
        driver=driver.version if driver else "", firmware=firmware.version if firmware else ""
    )


def _pending(node: FleetNode, wait: Wait, at: Circumstances) -> UpgradeStatus:
    return UpgradeStatus(
        state=State.PENDING,
        since=pending_since(node, at.now),
        reason=wait.reason,
        message=wait.message,
        before=node.installed,
        target=_target(at.policy),
    )


def _begin(node: FleetNode, at: Circumstances) -> UpgradeStatus:
    """A failed attempt hands on what it knew of the chips, and what it may have left half done."""
    failed = node.upgrade if node.is_broken else None
    packages, ran = at.policy.packages, failed.checksums if failed else {}
    needed = node.to_install(at.policy) | (packages.keys() & (failed.remaining if failed else ()))
    needed |= {name for name, each in packages.items() if ran.get(name, each.sha256) != each.sha256}
    # Firmware is written through a working driver, and a new driver may need the new firmware.
    has_driver = node.npu.status.driver_version and not (failed and Component.DRIVER in failed.remaining)
    order = (Component.FIRMWARE, Component.DRIVER) if has_driver else (Component.DRIVER, Component.FIRMWARE)
    is_inactive = Component.DRIVER not in needed and node.runs_another_driver(at.policy)
    seed = f"{node.name}/{node.npu.resource_version}/{at.now}"
    return UpgradeStatus(
        state=State.CHECKING,
        since=at.now,
        revision=at.policy.revision,
        trace_id=hashlib.sha256(seed.encode()).hexdigest()[:32],
        before=node.installed,
        target=_target(at.policy),
        remaining=tuple(each for each in order if each in needed),
        checksums={name: each for name, each in ran.items() if name not in needed},
        installer_started=failed is not None,
        reboot_from=node.node.boot_id if is_inactive else failed.reboot_from if failed else "",
        healthy_devices=failed.healthy_devices if failed else (),
        steps=(UpgradeStep(State.CHECKING, at.now),),
    )


class _Step:
    """One decision about an upgrade that is under way. It enters at most one state."""

    def __init__(self, node: FleetNode, upgrade: UpgradeStatus, at: Circumstances) -> None:
        self._node, self._at, self._rules = node, at, at.policy.upgrade
        self._upgrade = upgrade
        self._is_superseded = not at.policy.packages or upgrade.revision != at.policy.revision
        self.decision = Decision(upgrade)

    def _set(self, **fields: object) -> None:
        self._upgrade = self.decision.upgrade = replace(self._upgrade, **fields)  # type: ignore[arg-type]

    def _wait(self, wait: Wait) -> None:
        self._set(reason=wait.reason, message=wait.message[:1000])

    def _enter(self, state: State) -> None:
        component = self._upgrade.remaining[0] if state is State.INSTALLING else None
        entered = (UpgradeStep(state, self._at.now, component),) if state.is_active else ()
        self._set(state=state, since=self._at.now, reason="", message="", steps=self._upgrade.steps + entered)

    def _fail(self, wait: Wait) -> None:
        """`remaining` keeps only what must be installed again, whatever version its files name."""
        if self._upgrade.state not in _BEFORE_INSTALL:
            self._set(remaining=self._upgrade.remaining[: self._upgrade.state is State.INSTALLING])
        self._enter(State.FAILED)
        self._wait(wait)

    def _is_due(self, at: float) -> bool:
        self.decision.recheck_at = at if at > self._at.now else None
        return at <= self._at.now

    def run(self) -> None:
        state = self._upgrade.state
        if state in _BEFORE_INSTALL and self._is_stopped():
            return
        {
            State.CHECKING: self._check,
            State.WITHHOLDING: self._withhold,
            State.DRAINING: self._drain,
            State.RELEASING_DRIVER: self._release,
            State.INSTALLING: self._install,
            State.WAITING_FOR_REBOOT: self._await_reboot,
            State.REBOOTING: self._reboot,
            State.VERIFYING: self._verify,
            State.OFFERING: self._offer,
        }[state]()

    def _is_stopped(self) -> bool:
        """A node that no installer has touched is given back. Its other labels count only at the start."""
        stop = self._at.rollout.stop or other_maintenance(self._node)
        # A driver that was slow to load may have come up since, and its chips may have pods again.
        is_well = self._node.npu.status.driver_version and not self._node.needs_upgrade(self._at.policy)
        if self._node.is_skipped or (
            (self._is_superseded or is_well) and not self._upgrade.installer_started
        ):
            self.decision.upgrade = None
        elif self._is_superseded:
            self._fail(_SUPERSEDED)
        elif stop and self._upgrade.installer_started:
            self._wait(stop)
        elif stop:
            self.decision.upgrade = _pending(self._node, stop, self._at)
        else:
            return False
        return True

    def _pod_result(self, kind: StepKind, stop: Wait | None = None) -> Result | None:
        """Returns the step's final result. Until then it keeps a pod running, and says what is waited for."""
        pod, upgrade = self._at.pod, self._upgrade
        result = Result.decode(pod.termination_message) if pod and pod.ended else None
        if result and result.outcome is not Outcome.BLOCKED:
            return result
        if pod is None and stop:
            self._wait(stop)
        elif pod is None:
            wanted = {StepKind.CHECK: upgrade.remaining, StepKind.INSTALL: upgrade.remaining[:1]}.get(
                kind, ()
            )
            packages = {name: each for name, each in self._at.policy.packages.items() if name in wanted}
            self.decision.start = Request(
                kind=kind, attempt=upgrade.trace_id, packages=packages, boot_id=upgrade.reboot_from
            )
            self._wait(self._at.refusal or self._last_blocker() or _NOT_STARTED)
        elif pod.ended:
            crashed = Wait("InstallerPodFailing", f"pod {pod.name} ended with no result: {pod.problem}")
            self._wait(Wait(result.reason, result.message) if result else crashed)
            self.decision.delete_pod = self._is_due(pod.created_at + RETRY_SECONDS)
        else:
            doing = self._node.absence or ("it runs" if pod.running else pod.problem or "it has not started")
            running = Wait(_NOT_STARTED.reason, f"pod {pod.name}: {doing}")
            self._wait(
                running if pod.running and kind is StepKind.INSTALL else self._last_blocker() or running
            )
        return None

    def _last_blocker(self) -> Wait | None:
        """A blocker stays in the status while the next pod looks at it again."""
        passing = ("", _NOT_STARTED.reason, "RequestRefused", PAUSED.reason, HALTED, NODE_DELETED)
        if self._upgrade.reason in (*passing, "RebootNeeded", "OtherMaintenance"):
            return None
        return Wait(self._upgrade.reason, self._upgrade.message)

    def _check(self) -> None:
        result = self._pod_result(StepKind.CHECK)
        if result and result.outcome is Outcome.FAILED:
            self._fail(Wait(result.reason, result.message))
        elif result:
            self._enter(State.WITHHOLDING)

    def _has_answered(self, request: str) -> bool:
        """Tell whether the daemon's status is about the spec that this state asks for."""
        node = self._node
        if node.npu.is_observed and node.npu.spec == wanted_spec(node, self._at.now) and not node.absence:
            return True
        self._wait(
            self._at.refusal or Wait("WaitingForDaemon", node.absence or f"the daemon has yet to {request}")
        )
        return False

    def _withhold(self) -> None:
        if not self._has_answered("withhold the chips"):
            return
        status = self._node.npu.status
        applied = status.condition(StatusConditionType.CORDONS_APPLIED)
        if status.maintenance and applied and applied.holds:
            self._enter(State.DRAINING)
        else:
            self._wait(Wait("StillOffered", f"still offered: {applied.message if applied else 'every chip'}"))

    def _drain(self) -> None:
        if not self._has_answered("list the chips' holders"):
            return
        status = self._node.npu.status
        holders = (
            some(sorted({str(each) for each in status.maintenance.holders})) if status.maintenance else ""
        )
        known = status.condition(StatusConditionType.HOLDERS_KNOWN)
        if holders and self._rules.evict_after is None:
            self._wait(Wait("WaitingForPods", f"{holders} must end; upgrade.evictAfterSeconds is not set"))
        elif holders and not self._is_due(due := self._upgrade.since + (self._rules.evict_after or 0)):
            self._wait(Wait("WaitingForPods", f"{holders} may run until {time_text(due)}"))
        elif holders:
            self.decision.evict = True
            self._wait(self._at.refusal or Wait("Evicting", f"{holders} must end"))
        elif status.devices and known and not known.holds:
            self._wait(Wait("HoldersUnknown", f"the daemon does not know every holder: {known.message}"))
        else:
            if not self._upgrade.installer_started:
                self._set(healthy_devices=tuple(chip.name for chip in status.devices if chip.healthy))
            self._enter(State.RELEASING_DRIVER)

    def _release(self) -> None:
        if not self._has_answered("release the driver"):
            return
        answer = self._node.npu.status.maintenance
        if answer and answer.driver is DriverUse.RELEASED:
            self._set(installer_started=True)
            self._go_on()
        else:
            self._wait(
                Wait("DriverInUse", f"the driver is in use: {answer.message if answer else 'unknown'}")
            )

    def _go_on(self) -> None:
        """One reboot serves both packages, unless the firmware needs the driver that was just installed."""
        if self._upgrade.reboot_from != self._node.node.boot_id:
            self._set(reboot_from="")
        remaining, must_reboot = self._upgrade.remaining, self._upgrade.reboot_from
        if remaining and not (must_reboot and remaining[0] is Component.FIRMWARE):
            self._enter(State.INSTALLING)
        elif must_reboot:
            self._enter(State.REBOOTING if self._may_reboot else State.WAITING_FOR_REBOOT)
        else:
            self._enter(State.VERIFYING)

    def _install(self) -> None:
        if self._at.pod is None and (self._is_superseded or self._node.is_skipped):
            self._fail(_SUPERSEDED if self._is_superseded else Wait("Skipped", f"the node has {SKIP_LABEL}"))
            return
        result = self._pod_result(StepKind.INSTALL, self._at.rollout.stop)
        if result and result.outcome is Outcome.FAILED:
            self._fail(Wait(result.reason, result.message))
        elif result:
            if result.outcome is Outcome.NEEDS_REBOOT:
                self._set(reboot_from=self._node.node.boot_id)
            if not self._is_superseded:  # else the policy no longer tells which package has run
                name = self._upgrade.remaining[0]
                self._set(checksums={**self._upgrade.checksums, name: self._at.policy.packages[name].sha256})
            self._set(remaining=self._upgrade.remaining[1:])
            self._go_on()

    @property
    def _may_reboot(self) -> bool:
        is_stopped = self._at.rollout.stop or self._is_superseded or self._node.is_skipped
        return self._rules.allow_reboot and not is_stopped

    def _reboot_blocker(self) -> Wait:
        stop = self._rules.allow_reboot and self._at.rollout.stop
        return stop or Wait("RebootNeeded", "the node needs a reboot; reboot it, or set upgrade.allowReboot")

    def _await_reboot(self) -> None:
        if self._upgrade.reboot_from != self._node.node.boot_id or self._may_reboot:
            self._go_on()
        elif self._is_superseded and self._at.policy.packages:
            self._fail(_SUPERSEDED)
        elif self._node.is_skipped:
            self.decision.upgrade = None
        else:
            self._wait(self._reboot_blocker())

    def _reboot(self) -> None:
        if self._upgrade.reboot_from != self._node.node.boot_id or not (self._at.pod or self._may_reboot):
            self._go_on()
        elif self._node.is_skipped:
            self.decision.upgrade = None
        elif self._node.node.not_ready_since is not None or self._pod_result(StepKind.REBOOT):
            self._wait(Wait("WaitingForNode", "the node has not yet come back from its reboot"))

    def _verify(self) -> None:
        wait = unverified(self._node, self._upgrade)
        if wait is None:
            self._enter(State.OFFERING)
        elif self._is_due(max(self._upgrade.since, self._at.leading_since) + self._rules.verify_timeout):
            self._fail(wait)
        else:
            self._wait(self._at.refusal or wait)

    def _offer(self) -> None:
        if self._node.is_skipped or self._has_answered("offer the chips again"):
            self._set(installer_started=False)
            self._enter(State.DONE)
