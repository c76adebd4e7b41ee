"""Gathers the facts about each chip, and asks the policy how the chip is to be offered."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from dra.allocation.records import unshared_devices
from dra.hardware.vendor import HostFiles, Vendor
from dra.model.allocations import AllocatableDevice, SharingMode, TaintReason
from dra.model.claims import Claim
from dra.model.devices import Device, LimitCause
from dra.model.options import DriverMode
from dra.model.readings import Vnpu
from dra.model.reports import Event
from dra.node.context import NodeContext
from dra.policy import allocatable as policy
from dra.policy.config import Configuration
from dra.policy.vnpu_capacity import unmanaged_vnpus
from dra.util.saved_state import SavedState

_FORMER_SECONDS = 600.0  # kubelet retries a failed prepare every minute or so
_NO_EVENT = (None, TaintReason.UNHEALTHY, TaintReason.RESETTING, TaintReason.CORDONED)  # they have their own


def saved_switches(saved: SavedState) -> dict[str, str]:
    return {name: value for name, value in saved.get("switches").items() if isinstance(value, str)}


def described(device: Device, config: Configuration, switches: Mapping[str, str]) -> Device:
    """Adds what discovery does not tell: the configured templates and the chip's switch."""
    return dataclasses.replace(policy.with_templates(device, config), switch_id=switches.get(device.name))


class NodeDevices:
    """The chips of one vendor on this node."""

    def __init__(self, node: NodeContext, vendor: Vendor) -> None:
        self._node = node
        self._published: dict[str, AllocatableDevice] = {}
        self._offers: dict[str, tuple[object, AllocatableDevice]] = {}  # the policy's last inputs and answer
        self._former: defaultdict[str, dict[SharingMode, float]] = defaultdict(dict)
        self._unmanaged: dict[str, tuple[Vnpu, ...]] = {}
        self._mistakes: set[str] = set()
        self.vendor = vendor
        self.by_name: Mapping[str, Device] = {}
        self.host_files = HostFiles()

    def refresh(self) -> None:
        """Look again at what changes slowly: the chips, the templates and the host's files."""
        options, config = self._node.options, self._node.config.current
        found = self._node.sampler.devices
        switches = self._switches()
        devices = {name: described(device, config, switches) for name, device in found.items()}
        # Equal values keep their identity, which makes later comparisons quick.
        if devices != self.by_name or list(devices) != list(self.by_name):
            self.by_name = devices
            self._node.changed()
        if options.driver == DriverMode.OBSERVE_ONLY:
            return
        host_files = self.vendor.host_files(config.config.soft_mounts, options.runtime_vnpus)
        if host_files != self.host_files:
            self.host_files = host_files
            self._node.changed()
        mistakes = set(policy.configuration_mistakes(list(found.values()), options, config) if found else ())
        for message in sorted(mistakes - self._mistakes):
            self._node.report(Event("ConfigNamesNoChip", message))
        self._mistakes = mistakes

    def resource_name(self, device: Device, template: str | None = None) -> str:
        """Only whole chips can be renamed. A name for the model wins over one for the usual name."""
        usual, renamed = self.vendor.resource_name(device, template), dict(self._node.options.resource_names)
        return usual if template else renamed.get(device.model) or renamed.get(usual, usual)

    def plugin_ids(self, claim: Claim) -> set[str]:
        shares = (each for each in claim.shares if each.device in self.by_name)
        return {self.vendor.plugin_id(self.by_name[s.device], s.template, s.vnpu_id) for s in shares}

    def _switches(self) -> dict[str, str]:
        """A link that is down names no switch, so each chip keeps its last one, also across a restart."""
        sampler, saved = self._node.sampler, self._node.saved
        known = saved_switches(saved)
        for name in sampler.devices:
            if (links := sampler.links(name)) and links.switch_id:
                known[name] = links.switch_id
        if known:
            saved.set("switches", known)
        return known

    def vnpus(self, name: str) -> tuple[Vnpu, ...]:
        return self._node.sampler.last_vnpus.get(name, ((), 0.0))[0]

    def allocatable(self, name: str) -> AllocatableDevice | None:
        if name not in self.by_name:
            return None
        node, chip = self._node, self._facts(self.by_name[name])
        inputs, (before, device) = (chip, node.config.current), self._offers.get(name, (None, None))
        if device is None or inputs != before:
            device = policy.allocatable(chip, node.options, node.config.current)
            self._offers[name] = inputs, device
        if chip.holders:
            return device
        recent = [each for each, until in self._former[name].items() if node.clock.monotonic() < until]
        recent += [self._published[name].sharing] if name in self._published else []
        others = (each for each in recent[::-1] if each != device.sharing)
        former = tuple(each for each in others if not policy.mode_limit(chip, each.mode, node.options.api))
        return dataclasses.replace(device, former=former) if former else device

    def publish(self) -> list[AllocatableDevice]:
        """Return every chip as it is to be offered now, and report what has changed since the last call."""
        offers = filter(None, map(self.allocatable, self.by_name))
        devices = [dataclasses.replace(each, former=()) if each.former else each for each in offers]
        for event in _changes(self._published, devices):
            self._node.report(event)
        for each in devices:
            name = each.device.name
            if (before := self._published.get(name)) and before.sharing != each.sharing:
                self._former[name][before.sharing] = self._node.clock.monotonic() + _FORMER_SECONDS
            self._published[name] = each
        return devices

    def _facts(self, device: Device) -> policy.ChipFacts:
        node, name = self._node, device.name
        health = node.health.of(name)
        card = [
            each for each in self.by_name.values() if each.card_id == device.card_id and each is not device
        ]
        unshared = [each for each in card if each.name in unshared_devices(node.store.on(each.name))]
        return policy.ChipFacts(
            device=device,
            holders=list(node.store.holders(name)),
            vnpus=self.vnpus(name),
            unmanaged_vnpus=self._unmanaged_vnpus(name),
            limits=(
                *self.host_files.limits,
                *self.vendor.mode_limits(device),
                *self.vendor.card_limits(device, unshared),
            ),
            conditions=node.conditions.of(name),
            cordon=node.requests.spec.cordon_of(name),
            maintenance=node.requests.spec.maintenance,
            lost=node.sampler.is_lost(name),
            unhealthy=health.reason,
            silent=health.silence,
        )

    def _unmanaged_vnpus(self, name: str) -> tuple[Vnpu, ...]:
        """A list that was read while we were changing the chip is ignored: our own would look unmanaged."""
        store = self._node.store
        vnpus, asked_at = self._node.sampler.last_vnpus.get(name, ((), 0.0))
        if not vnpus:
            self._unmanaged[name] = ()
        elif asked_at > store.changed_at[name]:
            records = store.on(name)
            if not any(record.pending and not record.releasing for record in records):
                ended = {record.uid for record in records if record.releasing}
                shares = [share for claim, share in store.holders(name) if claim.ref.uid not in ended]
                self._unmanaged[name] = unmanaged_vnpus(vnpus, shares)
        return self._unmanaged.get(name, ())


def _changes(before: Mapping[str, AllocatableDevice], now: Sequence[AllocatableDevice]) -> Iterator[Event]:
    withheld: defaultdict[str, list[str]] = defaultdict(list)
    for each in now:
        name = each.device.name
        earlier = before.get(name)
        if earlier and earlier.sharing != each.sharing:
            yield Event("ModeChanged", f"{name} is now in {each.sharing} mode", warning=False, device=name)
        if each.taint is TaintReason.MODE_CHANGE:
            if not earlier or earlier.taint is not each.taint:
                yield Event(
                    "ModeChangeWaiting", f"{name} takes no new pods: {each.taint_message}", False, name
                )
        elif each.taint not in _NO_EVENT and (not earlier or earlier.taint_message != each.taint_message):
            if each.taint is TaintReason.SILENT or (each.limit and each.limit.cause is LimitCause.NOT_FOUND):
                # This is the chip's own fault, so its history keeps it.
                yield Event("DeviceNotOffered", f"not offering {name}: {each.taint_message}", device=name)
            else:
                withheld[each.taint_message].append(name)
    for message, names in withheld.items():
        yield Event("DeviceNotOffered", f"not offering {', '.join(names)}: {message}")
