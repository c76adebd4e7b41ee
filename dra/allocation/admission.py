"""Turns the scheduler's results into shares, or says why they cannot be honoured.

The scheduler is not trusted: under bursts 1.34 gives one device to two claims.
"""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence

from dra.allocation.store import ClaimStore
from dra.model.allocations import (
    AI_CORE_CAPACITY,
    AI_CPU_CAPACITY,
    CORE_CAPACITY,
    MEMORY_CAPACITY,
    PLACEHOLDER_PREFIX,
    AllocatableDevice,
    Allocation,
    AllocationResult,
    SharingMode,
    TaintReason,
)
from dra.model.claims import Claim, Share
from dra.model.devices import MIB, Device, Mode, Partitioning, Template
from dra.model.readings import Partitions
from dra.policy.vnpu_capacity import free_room
from dra.util.errors import RefusedError

Offers = Callable[[str], AllocatableDevice | None]
_Holders = Sequence[tuple[Claim, Share]]
_AGAIN = "delete the pod so that it is scheduled again"
# A claim that is already on the chip may still succeed, and a refusal would only leave its pod stuck.
_FOR_THE_SCHEDULER = (
    TaintReason.PREPARE_FAILING,
    TaintReason.STATE_UNWRITABLE,
    TaintReason.MODE_CHANGE,
    TaintReason.CORDONED,
)


def offer_for(name: str, offers: Offers) -> AllocatableDevice:
    if name.startswith(PLACEHOLDER_PREFIX):
        raise RefusedError(
            f"{name} is a placeholder, not a chip: use one of the driver's DeviceClasses, or make yours "
            'select a mode, such as device.attributes[device.driver].vnpuMode == "full"'
        )
    offer = offers(name)
    if offer is None:
        raise RefusedError(f"this node has no chip {name}; {_AGAIN}")
    return offer


def admit(
    allocation: Allocation, offers: Offers, store: ClaimStore, partitions: Mapping[str, Partitions]
) -> tuple[Share, ...]:
    """`partitions` is what the chips with hard results say now."""
    claim = allocation.claim
    returning = claim.ref.uid in store.foreign_of(claim.api)  # another driver prepared it before
    shares: list[Share] = []
    for result in allocation.results:
        offer = offer_for(result.device, offers)
        if result.admin:
            shares.append(dataclasses.replace(describe(result, offer.device), mode=offer.sharing.mode))
            continue
        excused = (offer.taint in (TaintReason.UNHEALTHY, TaintReason.SILENT) and result.tolerant) or (
            offer.taint is TaintReason.FOREIGN_CLAIMS and returning
        )
        if offer.taint and offer.taint not in _FOR_THE_SCHEDULER and not excused:
            raise RefusedError(f"{result.device} takes no new claims: {offer.taint_message}")
        holders = [held for held in store.holders(result.device) if held[0].ref.uid != claim.ref.uid]
        own = [share for share in shares if share.device == result.device and not share.admin]
        holders += [(claim, share) for share in own]
        sharing = _sharing(result, offer, holders)
        share = describe(result, offer.device)
        if result.vnpu_id is not None:
            _refuse_if_held(f"vNPU {result.vnpu_id}", [h for h in holders if h[1].vnpu_id == result.vnpu_id])
        elif sharing.mode is Mode.FULL:
            _refuse_if_held(result.device, holders)
        elif sharing.mode is Mode.SOFT:
            share = _soft(dataclasses.replace(share, policy=sharing.policy), offer, holders, own)
        else:
            share = _hard(result, offer.device, holders, own, partitions[result.device])
        shares.append(share)
    return tuple(shares)


def describe(result: AllocationResult, device: Device) -> Share:
    """The share that a result stands for, unchecked. For another driver's claims this is all we know."""
    share = Share(
        request=result.request,
        device=result.device,
        mode=result.mode,
        share_id=result.share_id,
        admin=result.admin,
        memory_bytes=device.memory_total_bytes,
        vnpu_id=result.vnpu_id,
    )
    if result.admin or result.mode is Mode.FULL:
        return share
    if result.mode is Mode.SOFT:
        cores = result.consumed.get(CORE_CAPACITY, 100)
        memory = result.consumed.get(MEMORY_CAPACITY, device.memory_total_bytes)
        return dataclasses.replace(share, core_ratio=cores / 100, memory_bytes=memory, policy=result.policy)
    chip = device.partitioning
    if chip and (template := next(iter(_matching(result, chip)), None)):
        return _sized(share, template, chip)
    return dataclasses.replace(share, core_ratio=None, memory_bytes=None, template=result.template)


def _sized(share: Share, template: Template, chip: Partitioning) -> Share:
    ratio = template.ai_cores / chip.ai_cores
    return dataclasses.replace(
        share, template=template.name, core_ratio=ratio, memory_bytes=template.memory_bytes
    )


def _sharing(result: AllocationResult, offer: AllocatableDevice, holders: _Holders) -> SharingMode:
    _refuse_if_held(result.device, [held for held in holders if held[1].mode is not result.mode])
    if result.vnpu_id is not None:
        return SharingMode(Mode.HARD)
    candidates = [each for each in (offer.sharing, *offer.former) if each.mode is result.mode]
    if candidates:
        return next((each for each in candidates if each.policy is result.policy), candidates[0])
    if result.mode is Mode.FULL:
        raise RefusedError(
            f"{result.device} is in {offer.sharing.mode} mode, but was allocated with no quota: either its "
            "mode changed after the pod was scheduled, or the scheduler lacks the DRAConsumableCapacity "
            f"feature gate; {_AGAIN}"
        )
    raise RefusedError(f"{result.device} is now in {offer.sharing.mode} mode, not {result.mode}; {_AGAIN}")


def _names(holders: Iterable[tuple[Claim, Share]]) -> str:
    return ", ".join(sorted({str(claim.ref) for claim, _ in holders})) or "no other claim"


def _refuse_if_held(what: str, holders: _Holders) -> None:
    if holders:
        raise RefusedError(f"{what} is already held by {_names(holders)}; {_AGAIN}")


def _soft(share: Share, offer: AllocatableDevice, holders: _Holders, own: Sequence[Share]) -> Share:
    if (
        not share.core_ratio
        or not share.memory_bytes
        or min(share.core_ratio, share.memory_bytes // MIB) <= 0
    ):
        raise RefusedError(f"a soft share needs at least 1 of {CORE_CAPACITY} and 1Mi of {MEMORY_CAPACITY}")
    shares = [share, *(held for _, held in holders)]
    memory_mib = sum(each.memory_bytes or 0 for each in shares) // MIB
    for capacity, wanted, limit, unit in (
        (CORE_CAPACITY, round(100 * sum(each.core_ratio or 0 for each in shares)), 100, ""),
        (MEMORY_CAPACITY, memory_mib, (offer.device.memory_total_bytes or 0) // MIB, "Mi"),
        ("shareCount", len(shares), offer.share_count, ""),
    ):
        if wanted > limit:
            raise RefusedError(
                f"{share.device} would be over-committed: {capacity} {wanted}{unit} of {limit}{unit}; "
                f"it is held by {_names(holders)}; {_AGAIN}"
            )
    taken = {held.slot for _, held in holders}
    slot = own[0].slot if own else next(slot for slot in range(100) if slot not in taken)
    return dataclasses.replace(share, slot=slot)


def _wanted_cpus(result: AllocationResult, chip: Partitioning) -> int:
    """0 is any. The scheduler turns an omitted or zero request into the least that a template has."""
    consumed = result.consumed.get(AI_CPU_CAPACITY, 0)
    least = min((template.ai_cpus for template in chip.templates), default=0)
    return consumed if result.asked.get(AI_CPU_CAPACITY) or consumed > least else 0


def _matching(result: AllocationResult, chip: Partitioning) -> list[Template]:
    cores, cpus = result.consumed.get(AI_CORE_CAPACITY), _wanted_cpus(result, chip)
    return [
        template
        for template in chip.templates
        if cores in (None, template.ai_cores)
        and cpus in (0, template.ai_cpus)
        and result.template in (None, template.name)
    ]


def _hard(
    result: AllocationResult, device: Device, holders: _Holders, own: Sequence[Share], now: Partitions
) -> Share:
    chip = device.partitioning or Partitioning(0, 0, ())
    matching = _matching(result, chip)
    if not matching:
        cpus = _wanted_cpus(result, chip)
        wanted = f"aiCore={result.consumed[AI_CORE_CAPACITY]}" + (f" aiCPU={cpus}" if cpus else "")
        known = ", ".join(f"{t.name} (aiCore={t.ai_cores} aiCPU={t.ai_cpus})" for t in chip.templates)
        named = f" template={result.template}" if result.template else ""
        raise RefusedError(
            f"no hard vNPU template matches {wanted}{named} on {device.model}; it has {known}; "
            "ask for the aiCore and aiCPU of one of them, or leave aiCPU out"
        )
    room = free_room(chip, [share for _, share in holders], now.vnpus)
    cores, cpus = (room.ai_cores, room.ai_cpus) if room else (0, 0)
    if now.vnpus and now.free_ai_cores is not None and now.free_ai_cpus is not None:
        # The chip's own figures count only once it is sliced: an unsliced 910B4 hides one AI CPU.
        reported = free_room(Partitioning(now.free_ai_cores, now.free_ai_cpus, chip.templates), own, ())
        assert reported is not None
        cores, cpus = min(cores, reported.ai_cores), min(cpus, reported.ai_cpus)
    for template in matching:
        if template.ai_cores <= cores and template.ai_cpus <= cpus:
            return _sized(describe(result, device), template, chip)
    others = {vnpu.id for vnpu in now.vnpus} - {share.vnpu_id for _, share in holders}
    unmanaged = f", and has vNPUs that are not ours: {', '.join(map(str, sorted(others)))}" if others else ""
    raise RefusedError(
        f"{device.name} has no room for {matching[0].name}: {cores} AI cores and {cpus} AI CPUs are free; "
        f"it is held by {_names(holders)}{unmanaged}; {_AGAIN}"
    )
