"""Decides in which mode each chip is offered, and why a chip takes no new pods."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from dra.model.allocations import AllocatableDevice, SharingMode, TaintReason
from dra.model.claims import Api, Claim, Share
from dra.model.conditions import ConditionType
from dra.model.devices import Device, LimitCause, Mode, ModeLimit, Partitioning, Policy
from dra.model.maintenance import Action
from dra.model.options import NodeOptions
from dra.model.readings import Vnpu
from dra.policy.config import Configuration, configured_sharing
from dra.policy.vnpu_capacity import free_room
from dra.util.wording import some


@dataclass(frozen=True, slots=True, kw_only=True)
class ChipFacts:
    """Everything that decides how one chip is offered."""

    device: Device
    holders: Sequence[tuple[Claim, Share]] = ()
    vnpus: Sequence[Vnpu] = ()
    unmanaged_vnpus: Sequence[Vnpu] = ()  # other programs' vNPUs, and ours whose release is deferred
    limits: Sequence[ModeLimit] = ()  # of the vendor's software on the host
    conditions: Mapping[ConditionType, str] = field(default_factory=dict)  # those that do not hold
    lost: bool = False
    unhealthy: str = ""
    silent: str = ""
    cordon: Action | None = None
    maintenance: Action | None = None


def with_templates(device: Device, configuration: Configuration) -> Device:
    """Return the device with the templates of `--templates` in place of its own."""
    return device.with_listed_templates(configuration.templates.get(device.model.lower()))


def wanted_sharing(chip: ChipFacts, options: NodeOptions, configuration: Configuration) -> SharingMode:
    """Return the mode that the chip has while no claim holds it."""
    if options.api is Api.DEVICE_PLUGIN:
        return SharingMode(Mode.HARD if chip.vnpus else Mode.FULL)
    sharing = configured_sharing(chip.device.physical_id, configuration.config, configuration.defaults)
    return SharingMode() if sharing.mode is Mode.SOFT and options.share_count == 1 else sharing


def allocatable(chip: ChipFacts, options: NodeOptions, configuration: Configuration) -> AllocatableDevice:
    sharing = wanted = wanted_sharing(chip, options, configuration)
    if chip.holders:  # a change of mode waits for the chip's release
        share = chip.holders[0][1]
        guessed = (sharing.policy or Policy.ELASTIC) if share.mode is Mode.SOFT else None
        sharing = SharingMode(share.mode, share.policy or guessed)
    limit = mode_limit(chip, sharing.mode, options.api)
    taints = (each for each in _taints(chip, sharing, wanted, limit, options.api) if each[1])
    taint, message = next(taints, (None, ""))
    return AllocatableDevice(
        device=chip.device,
        sharing=sharing,
        share_count=options.share_count,
        room=_room(chip) if sharing.mode is Mode.HARD else None,
        taint=taint,
        taint_message=message,
        limit=limit,
    )


def _room(chip: ChipFacts) -> Partitioning | None:
    return chip.device.partitioning and free_room(chip.device.partitioning, (), chip.unmanaged_vnpus)


def _taints(
    chip: ChipFacts, sharing: SharingMode, wanted: SharingMode, limit: ModeLimit | None, api: Api
) -> Iterator[tuple[TaintReason, str]]:
    """Yield the reasons in their order of precedence. A reason with no message does not apply."""
    if limit:
        is_about_mode = limit.cause not in (LimitCause.NOT_FOUND, LimitCause.UNMANAGED_VNPUS)
        yield TaintReason.UNUSABLE, f"{limit.mode} mode is unavailable: " * is_about_mode + str(limit)
    yield TaintReason.FOREIGN_CLAIMS, chip.conditions.get(ConditionType.SOLE_DRIVER, "")
    yield TaintReason.RESETTING, chip.conditions.get(ConditionType.NO_RESET, "")
    # The scheduler knows of another DRA driver's whole card, and kubelet of another plugin's.
    for claim, _ in chip.holders:
        if claim.api is not api:
            yield TaintReason.FOREIGN_CLAIMS, f"{claim.ref} holds it through the {claim.api} API"
        elif claim.foreign and api is Api.DRA and sharing.mode is not Mode.FULL:
            yield TaintReason.FOREIGN_CLAIMS, f"{claim.ref}, which is not in our checkpoint, holds it"
    yield TaintReason.MAINTENANCE, f"maintenance {chip.maintenance}" if chip.maintenance else ""
    yield TaintReason.UNHEALTHY, chip.unhealthy
    yield TaintReason.SILENT, chip.silent
    # A cordon refuses no prepare, so it must not hide a reason that does.
    yield TaintReason.CORDONED, f"cordoned {chip.cordon}" if chip.cordon else ""
    yield TaintReason.STATE_UNWRITABLE, chip.conditions.get(ConditionType.STATE_WRITABLE, "")
    yield TaintReason.PREPARE_FAILING, chip.conditions.get(ConditionType.PREPARES_SUCCEED, "")
    if api is Api.DRA and sharing != wanted:  # a shared chip that went on taking claims might never empty
        claims = sorted({str(claim.ref) for claim, _ in chip.holders})
        yield TaintReason.MODE_CHANGE, f"it changes to {wanted} mode once these claims end: {some(claims, 3)}"


def mode_limit(chip: ChipFacts, mode: Mode, api: Api) -> ModeLimit | None:
    """Return the first reason why the chip cannot work in this mode."""
    if chip.lost:
        return ModeLimit(mode, LimitCause.NOT_FOUND, "the chip is no longer found", "look in `dmesg`")
    if mode is Mode.HARD and api is Api.DEVICE_PLUGIN:
        return None  # its vNPUs exist already
    limits = (*_vnpu_limits(chip, mode), *chip.device.unusable, *chip.limits, *_sharing_limits(chip, mode))
    return next((limit for limit in limits if limit.mode is mode), None)


def _vnpu_limits(chip: ChipFacts, mode: Mode) -> Iterator[ModeLimit]:
    ids = ", ".join(str(vnpu.id) for vnpu in chip.unmanaged_vnpus)
    if ids and mode is not Mode.HARD:
        message = f"it has vNPUs that are not ours ({ids})"
        yield ModeLimit(
            mode, LimitCause.UNMANAGED_VNPUS, message, "destroy them, or put the chip in hard mode"
        )
    elif ids and chip.device.partitioning and not ((room := _room(chip)) and room.templates):
        message = f"it has no room beside vNPUs that are not ours, or not yet released ({ids})"
        yield ModeLimit(mode, LimitCause.UNMANAGED_VNPUS, message, "destroy those that nothing uses")


def _sharing_limits(chip: ChipFacts, mode: Mode) -> Iterator[ModeLimit]:
    device = chip.device
    if mode is Mode.HARD and not (device.partitioning and device.partitioning.templates):
        message = f"no vNPU templates are known for {device.model}"
        yield ModeLimit(mode, LimitCause.TEMPLATES, message, "list them in --templates")
    if mode is Mode.SOFT and not device.memory_total_bytes:
        yield ModeLimit(mode, LimitCause.CHIP, "the chip's memory size is unknown", "use mode full")
    if mode is not Mode.FULL and (message := chip.conditions.get(ConditionType.SHARING_SUPPORTED, "")):
        yield ModeLimit(mode, LimitCause.FEATURE_GATE, message, "enable it on every Kubernetes component")


def configuration_mistakes(
    devices: Sequence[Device], options: NodeOptions, configuration: Configuration
) -> Iterator[str]:
    """Yield a message for each entry of the configuration that fits none of the node's chips."""
    for number in sorted(configuration.config.chips.keys() - {device.physical_id for device in devices}):
        yield f"the config names physicalId {number}, which this node lacks"
    for device in devices:
        is_unlisted = configuration.templates and device.model.lower() not in configuration.templates
        if is_unlisted and wanted_sharing(ChipFacts(device=device), options, configuration).mode is Mode.HARD:
            yield f"--templates has no chipName {device.model}, so such chips keep their own templates"
