"""Charges each claim's device time to an account. It does no I/O, and all its times are monotonic.

A claim that this process prepared is charged until it is released. One that we only find, as after
a restart, may have ended long ago, so it is charged once its pods or processes show how long it ran.
"""

from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import NamedTuple

from dra.model.claims import Api, Claim
from dra.model.devices import Device
from dra.model.holders import UnknownCause
from dra.model.node import NodeState
from dra.model.pods import Pod
from npu_observe.attribution.claims import ClaimUsage, pod_uids, quotas
from npu_observe.attribution.snapshot import UsageSnapshot
from npu_observe.metrics.timeline import Timeline

# In intervals: a sample says nothing about use that lies further back.
_MEASURED_SPAN = 3
# A claim can drop out of view without ending, as another driver's does while the API server is away.
_ABSENT_CLAIM_SECONDS = 24 * 3600
# By then kubelet, or our garbage collection, has released a claim that ended while we were down.
_RELEASE_SECONDS = 300
_KUBELET_SECONDS = 60  # the longest that a prepare takes, or that an unprepare follows a pod's end
_REMEMBERED_ENDS = 512


class _Use(Enum):
    """Says whether a claim is still in use, as its pods and processes show."""

    GOES_ON = auto()
    ENDED = auto()
    UNKNOWN = auto()


class Account(NamedTuple):
    """Holds the labels of one set of chargeback counters."""

    namespace: str
    mode: str
    model: str


@dataclass(slots=True)
class Balance:
    """Holds one account's device-seconds."""

    allocated: float = 0.0
    used: float = 0.0
    unmeasured: float = 0.0
    announced: bool = False  # its initial 0 has been scraped


@dataclass(slots=True)
class Meter:
    """Says how far one claim has been charged, and has what is needed to charge it after it is gone."""

    charged_until: float
    prepared_at: float | None = None  # Unix seconds; tells two uses of a standalone claim apart
    rates: Mapping[Account, float] = field(default_factory=dict)  # in devices
    # By UID. The values are kept until the claim is confirmed, because a pod can go between two rounds.
    pods: dict[str, Pod | None] = field(default_factory=dict)
    confirmed: bool = False  # this process knows that the claim was in use
    stale: bool = False  # the pods that we have of it are out of date
    released_at: float | None = None
    sampled_at: float = 0.0
    # Use since `charged_until`. Its `allocated` is the device time in which use was known.
    measured: dict[Account, Balance] = field(default_factory=dict)


class Ledger:
    """Keeps the balance of each account and the meter of each claim."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._opened_at = timeline.now()
        # Nothing before this is charged to a claim without a meter. None after a reboot.
        self.counted_until: float | None = self._opened_at
        self.balances: dict[Account, Balance] = {}
        self.meters: dict[str, Meter] = {}  # by claim UID
        self.devices: dict[str, Device] = {}
        # So that a claim that returns with its old start time is not charged twice.
        self._ended: OrderedDict[str, float] = OrderedDict()

    def learn_devices(self, state: NodeState) -> None:
        self.devices.update((chip.device.name, chip.device) for chip in state.devices)

    def begin(self, claim: Claim) -> None:
        """Open the claim's accounts; a repeated call changes nothing."""
        now = self._timeline.now()
        meter = self._meter(claim, quotas(claim), now)
        meter.released_at = None
        meter.confirmed |= not claim.foreign and now - meter.charged_until < _KUBELET_SECONDS
        self._charge(meter, meter.charged_until)

    def end(self, claim: Claim) -> None:
        now = self._timeline.now()
        meter = self._meter(claim, quotas(claim), now)
        meter.released_at = meter.released_at or now
        if meter.confirmed:
            self._charge(meter, now)
            self._close(claim.ref.uid, now)

    def pod_changed(self, pod: Pod) -> None:
        for meter in self.meters.values():
            if not meter.confirmed and not meter.stale and pod.uid in meter.pods:
                meter.pods[pod.uid] = pod

    def advance(self, snapshot: UsageSnapshot) -> None:
        state, now = snapshot.state, self._timeline.now()
        self.learn_devices(state)
        is_pod_list_stale = any(each.cause is UnknownCause.POD_LIST for each in state.unknown_holders)
        by_claim: dict[str, list[ClaimUsage]] = {}
        for usage in snapshot.usages:
            by_claim.setdefault(usage.claim.ref.uid, []).append(usage)
        for usages in by_claim.values():
            meter = self._meter(usages[0].claim, usages, now, state.pods)
            meter.released_at = None
            meter.stale = is_pod_list_stale and usages[0].claim.foreign and usages[0].claim.api is Api.DRA
            if meter.stale:  # only its pods would tell of its end
                meter.confirmed = any(usage.processes for usage in usages)
                meter.pods = dict.fromkeys(meter.pods)
            elif not meter.confirmed:
                meter.confirmed = self._catch_up(meter, state, usages, now) is _Use.GOES_ON
            self._measure(meter, usages, now, _MEASURED_SPAN * state.interval)
            if meter.confirmed:
                self._charge(meter, now)
        for uid in self.meters.keys() - by_claim.keys():
            meter = self.meters[uid]
            use = _Use.UNKNOWN if meter.confirmed else self._catch_up(meter, state, (), now)
            if use is _Use.GOES_ON and meter.released_at:
                self._charge(meter, meter.released_at)
                use = _Use.ENDED
            if use is _Use.ENDED or now - max(meter.charged_until, self._opened_at) > _ABSENT_CLAIM_SECONDS:
                self._close(uid, meter.charged_until)

    def _catch_up(self, meter: Meter, state: NodeState, usages: Sequence[ClaimUsage], now: float) -> _Use:
        """Say what became of an unconfirmed claim. If its pods have ended, charge it until then."""
        meter.pods = {uid: state.pods.get(uid, pod) for uid, pod in meter.pods.items()}
        pods = [pod for pod in meter.pods.values() if pod]
        outlived_release = bool(usages) and now - self._opened_at > _RELEASE_SECONDS
        if any(usage.processes for usage in usages) or not all(
            _has_ended(pod, outlived_release) for pod in pods
        ):
            return _Use.GOES_ON
        if not pods:
            is_listed = any(usage.claim.foreign for usage in usages)
            return _Use.GOES_ON if is_listed or (outlived_release and not state.pods) else _Use.UNKNOWN
        finished_at = max((each.finished_at or 0 for pod in pods for each in pod.containers), default=0)
        moments = self._timeline.moments(finished_at)
        ended = min((at for at in moments if at > meter.charged_until - _KUBELET_SECONDS), default=0)
        meter.measured.clear()
        self._charge(meter, min(ended, meter.released_at or now))
        return _Use.ENDED

    def _meter(
        self, claim: Claim, usages: Iterable[ClaimUsage], now: float, pods: Mapping[str, Pod] | None = None
    ) -> Meter:
        meter = self.meters.get(claim.ref.uid)
        if meter is None:
            meter = self.meters[claim.ref.uid] = Meter(self._start(claim, now), claim.prepared_at)
        elif meter.prepared_at != claim.prepared_at:  # a standalone claim keeps its UID when used again
            began = max(self._timeline.moments(claim.prepared_at), default=0)
            meter.charged_until, meter.prepared_at = max(meter.charged_until, began), claim.prepared_at
        pods = pods or {}
        if uids := pod_uids(claim, pods):
            if not meter.confirmed and meter.pods and meter.pods.keys().isdisjoint(uids):
                # Its pods have all been replaced, and nothing tells when the earlier ones ended.
                created = (self._timeline.moments(pods[uid].created_at) for uid in uids if uid in pods)
                earliest = min((max(moments, default=now) for moments in created), default=now)
                meter.charged_until = max(meter.charged_until, earliest)
            meter.pods = {uid: None if meter.confirmed else meter.pods.get(uid) for uid in uids}
        rates: dict[Account, float] = {}
        for usage in usages:
            if rate := self._rate(usage):
                rates[rate[0]] = rates.get(rate[0], 0) + rate[1]
        meter.rates = rates or meter.rates
        return meter

    def _start(self, claim: Claim, now: float) -> float:
        began = max(self._timeline.moments(claim.prepared_at), default=now)
        earliest = self._ended.get(claim.ref.uid, self.counted_until)
        if earliest is None:  # after a reboot, only another driver can have started a pod before us
            earliest = 0 if claim.foreign and began > 0 else self._opened_at
        return max(began, earliest)

    def _rate(self, usage: ClaimUsage) -> tuple[Account, float] | None:
        device, namespace = self.devices.get(usage.device), usage.claim.ref.namespace
        if device is None or not namespace or not (rate := usage.charge(device)):
            return None
        return Account(namespace, usage.mode, device.model), rate

    def _measure(self, meter: Meter, usages: Iterable[ClaimUsage], now: float, longest: float) -> None:
        seconds, meter.sampled_at = now - max(meter.charged_until, meter.sampled_at), now
        for usage in usages if seconds <= longest else ():
            if usage.core_used_ratio is not None and (rate := self._rate(usage)):
                measured = meter.measured.setdefault(rate[0], Balance())
                measured.allocated += rate[1] * seconds
                measured.used += usage.core_used_ratio * seconds

    def _charge(self, meter: Meter, until: float) -> None:
        if not meter.rates:
            return  # a device plugin's claim is charged from its start once its pod is known
        seconds = max(until - meter.charged_until, 0)
        meter.charged_until = max(meter.charged_until, until)
        for account, devices in meter.rates.items() if seconds or meter.confirmed else ():
            balance = self.balances.get(account) or self.balances.setdefault(account, Balance())
            measured = meter.measured.pop(account, None) or Balance()
            balance.allocated += devices * seconds
            balance.used += measured.used
            balance.unmeasured += max(round(devices * seconds - measured.allocated, 6), 0)

    def _close(self, uid: str, at: float) -> None:
        del self.meters[uid]
        self._ended[uid] = at
        self._ended.move_to_end(uid)
        if len(self._ended) > _REMEMBERED_ENDS:
            self._ended.popitem(last=False)

    def copy_balances(self) -> dict[Account, Balance]:
        return {account: replace(balance) for account, balance in self.balances.items()}


def _has_ended(pod: Pod, outlived_release: bool) -> bool:
    """The phase is not enough: kubelet holds back a final phase until we have unprepared the pod's claims."""
    if pod.finished:
        return True
    if any(container.running for container in pod.containers):
        return False
    # A pod whose init container failed for good looks like one that waits for its next container.
    has_stopped = any(container.finished_at for container in pod.containers)
    return pod.terminating or (has_stopped and not outlived_release)
