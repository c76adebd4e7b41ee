"""Device-seconds by namespace, mode and model. No I/O and no clock of its own."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dra.model.claims import Claim
from dra.model.devices import Device
from dra.model.node import NodeState
from npu_observe.attribution.claims import ClaimUsage, quotas

# In intervals: a sample says nothing about use that lies further back.
_MEASURED_SPAN = 3
# A claim can drop out of view without ending, as another driver's does while the API server is away.
_ABSENT_CLAIM_SECONDS = 24 * 3600
_REMEMBERED_ENDS = 512


class Account(NamedTuple):
    namespace: str
    mode: str
    model: str


@dataclass(slots=True)
class Balance:
    allocated: float = 0.0
    used: float = 0.0
    unmeasured: float = 0.0
    active_at: float = 0.0
    announced: bool = False  # its initial 0 has been scraped


@dataclass(slots=True)
class Ledger:
    # Nothing before this is charged to a claim that we do not know: it was counted, or predates us.
    opened_at: float
    balances: dict[Account, Balance] = field(default_factory=dict)
    charged_until: dict[str, float] = field(default_factory=dict)  # by claim UID
    devices: dict[str, Device] = field(default_factory=dict)
    # So that a claim that returns with its old start time is not charged twice.
    _ended: OrderedDict[str, float] = field(default_factory=OrderedDict)

    def begin(self, claim: Claim, now: float) -> None:
        """Open the claim's accounts; a repeated call changes nothing."""
        self._charge(claim, quotas(claim), min(self._start(claim, now), now), 0)

    def end(self, claim: Claim, now: float) -> None:
        self._charge(claim, quotas(claim), now, 0)
        self.charged_until.pop(claim.ref.uid, None)
        self._ended[claim.ref.uid] = now
        self._ended.move_to_end(claim.ref.uid)
        if len(self._ended) > _REMEMBERED_ENDS:
            self._ended.popitem(last=False)

    def learn_devices(self, state: NodeState) -> None:
        self.devices.update((chip.device.name, chip.device) for chip in state.devices)

    def advance(self, state: NodeState, usages: Iterable[ClaimUsage]) -> None:
        self.learn_devices(state)
        by_claim: dict[str, list[ClaimUsage]] = {}
        for usage in usages:
            by_claim.setdefault(usage.claim.ref.uid, []).append(usage)
        for own in by_claim.values():
            self._charge(own[0].claim, own, state.taken_at, _MEASURED_SPAN * state.interval)
        for uid in self.charged_until.keys() - by_claim.keys():
            if state.taken_at - max(self.charged_until[uid], self.opened_at) > _ABSENT_CLAIM_SECONDS:
                del self.charged_until[uid]

    def _start(self, claim: Claim, now: float) -> float:
        uid = claim.ref.uid
        until = self.charged_until.get(uid)
        if until is None:
            began = now if claim.prepared_at is None else claim.prepared_at
            return max(began, self._ended.get(uid, self.opened_at))
        # A standalone claim keeps its UID when it is used again.
        return max(until, claim.prepared_at or until)

    def _charge(self, claim: Claim, own: Iterable[ClaimUsage], now: float, measured_span: float) -> None:
        if not claim.ref.namespace:
            return  # a device plugin's claim is charged from its start once its pod is known
        seconds = max(now - self._start(claim, now), 0)
        for usage in own:
            device = self.devices.get(usage.device)
            rate = usage.charge(device) if device else None
            if device is None or not rate:
                continue
            account = Account(claim.ref.namespace, usage.mode, device.model)
            balance = self.balances.get(account) or self.balances.setdefault(account, Balance())
            balance.active_at = max(balance.active_at, now)
            balance.allocated += rate * seconds
            if usage.core_used_ratio is not None and seconds <= measured_span:
                balance.used += usage.core_used_ratio * seconds
            else:
                balance.unmeasured += rate * seconds
            self.charged_until[claim.ref.uid] = now

    def copy_balances(self) -> Mapping[Account, Balance]:
        return {account: replace(balance) for account, balance in self.balances.items()}
