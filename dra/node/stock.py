"""What each chip is offered as, and why some are not."""

import dataclasses
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from dra.allocation.store import ClaimStore
from dra.hardware.vendor import Host, Vendor
from dra.model.allocations import AllocatableDevice, SharingMode, TaintReason
from dra.model.claims import Api
from dra.model.container_edits import ContainerEdits
from dra.model.devices import Device, Mode, Partitioning, Policy
from dra.model.options import DriverMode, NodeOptions
from dra.model.readings import Vnpu
from dra.model.reports import Event
from dra.node import strays
from dra.node.config_watcher import ConfigWatcher
from dra.node.sampler import Sampler
from dra.policy.config import setting_for
from dra.policy.health import HealthTracker
from dra.vendors.ascend import vcannrt

RUNTIME_PATHS = (
    "/usr/local/Ascend/Ascend-Docker-Runtime/ascend-docker-runtime",
    "/var/lib/npu-container-toolkit/runtime/ascend-docker-runtime",  # NPU Operator's
    "/usr/local/bin/ascend-docker-runtime",
    "/usr/bin/ascend-docker-runtime",
)
_FORMER_SECONDS = 600.0  # kubelet retries a failed prepare every minute or so
SILENCE_SECONDS = 60.0
_WITHOUT_OWN_NOTICE = (TaintReason.UNUSABLE, TaintReason.SILENT, TaintReason.FOREIGN_CLAIMS)
_LAST_SOFT_ID = 15


class Stock:
    def __init__(
        self,
        *,
        options: NodeOptions,
        host: Host,
        vendor: Vendor,
        sampler: Sampler,
        store: ClaimStore,
        configuration: ConfigWatcher,
        verdicts: Mapping[str, HealthTracker],
        notify: Callable[[Event], None],
    ) -> None:
        self._options = options
        self._host = host
        self._sampler = sampler
        self._store = store
        self._configuration = configuration
        self._verdicts = verdicts
        self._notify = notify
        self._api = Api.DEVICE_PLUGIN if options.driver == DriverMode.DEVICE_PLUGIN else Api.DRA
        self._missing: dict[Mode, str] = {}
        self._offered: dict[str, AllocatableDevice] = {}
        self._former: dict[str, tuple[SharingMode, float]] = {}
        self._strays = strays.Strays(sampler, store)
        self._mistakes: set[str] = set()
        self.vendor = vendor
        self.devices: Mapping[str, Device] = {}
        self.common_edits = self.soft_edits = ContainerEdits()
        self.resetting: set[str] = set()
        self.rival = ""  # set while another driver offers the same chips
        self.sharing_problem = ""  # set when the cluster cannot share devices

    def survey(self) -> None:
        """Look again at what changes slowly: the chips, the templates and the host's files."""
        templates = self._configuration.templates
        self.devices = {
            name: dataclasses.replace(
                device, partitioning=templates.get(device.model.lower(), device.partitioning)
            )
            for name, device in self._sampler.devices.items()
        }
        if self._options.driver == DriverMode.OBSERVE_ONLY:
            return
        self.common_edits = self.vendor.common_edits()
        self.soft_edits, missing = vcannrt.runtime_files(self._host, self._configuration.config.soft_mounts)
        self._missing = {}
        if missing:
            self._missing[Mode.SOFT] = (
                f"the host lacks {', '.join(missing)}; install vCANN-RT, or set softShareMounts"
            )
        if self._options.vnpu_creator == "runtime" and not (
            self._host.simulated or any(map(self._host.has, RUNTIME_PATHS))
        ):
            self._missing[Mode.HARD] = (
                "ascend-docker-runtime is not installed; install it, or use --vnpu-creator driver"
            )
        mistakes = set(self._unmatched_entries()) if self.devices else set()
        for message in sorted(mistakes - self._mistakes):
            self._notify(Event("ConfigNamesNoChip", message))
        self._mistakes = mistakes

    def _unmatched_entries(self) -> Iterator[str]:
        devices, templates = self.devices.values(), self._configuration.templates
        for number in self._configuration.config.chips.keys() - {device.physical_id for device in devices}:
            yield f"the config names physicalId {number}, which this node lacks"
        for device in devices:
            is_unlisted = templates and device.model.lower() not in templates
            if is_unlisted and self._wanted(device).mode is Mode.HARD:
                yield f"--templates has no chipName {device.model}, so such chips keep their own templates"

    def vnpus(self, name: str) -> tuple[Vnpu, ...]:
        return self._sampler.last_vnpus.get(name, ((), 0.0))[0]

    def held_as(self, name: str) -> SharingMode | None:
        for _, share in self._store.holders(name):
            return SharingMode(share.mode, share.policy)
        return None

    def offer(self, name: str) -> AllocatableDevice | None:
        device = self.devices.get(name)
        if device is None:
            return None
        setting, held = self._wanted(device), self.held_as(name)
        former, until = self._former.get(name, (None, 0.0))
        if held:  # a change waits for the chip's release
            guessed = (setting.policy or Policy.ELASTIC) if held.mode is Mode.SOFT else None
            setting, former = SharingMode(held.mode, held.policy or guessed), None
        elif name in self._offered and self._offered[name].sharing != setting:
            former = self._offered[name].sharing
        elif time.monotonic() > until:
            former = None
        hold, reason = self._hold(device, setting.mode)
        return AllocatableDevice(
            device=device,
            sharing=setting,
            share_count=self._options.share_count,
            room=self._room(device) if setting.mode is Mode.HARD else None,
            taint=hold,
            taint_message=reason,
            former=former if former and not self._why_unusable(device, former.mode) else None,
        )

    def offers(self) -> list[AllocatableDevice]:
        """Every chip's offer, with a notice for each change that an operator would want to know of."""
        offers = [offer for name in self.devices if (offer := self.offer(name))]
        unusable: defaultdict[str, list[str]] = defaultdict(list)
        for offer in offers:
            name = offer.device.name
            before = self._offered.get(name)
            if before and before.sharing != offer.sharing:
                self._former[name] = before.sharing, time.monotonic() + _FORMER_SECONDS
                mode = " ".join(filter(None, (offer.sharing.policy, offer.sharing.mode)))
                self._notify(
                    Event("ModeChanged", f"{name} is now in {mode} mode", warning=False, device=name)
                )
            if offer.taint in _WITHOUT_OWN_NOTICE and (
                not before or before.taint_message != offer.taint_message
            ):
                unusable[offer.taint_message].append(name)
            self._offered[name] = offer
        for reason, names in unusable.items():
            self._notify(Event("DeviceNotOffered", f"not offering {', '.join(names)}: {reason}"))
        return [dataclasses.replace(offer, former=None) for offer in offers]

    def _room(self, device: Device) -> Partitioning | None:
        return device.partitioning and strays.room(device.partitioning, self._strays.on(device.name))

    def _wanted(self, device: Device) -> SharingMode:
        if self._api is Api.DEVICE_PLUGIN:
            return SharingMode(Mode.HARD if self.vnpus(device.name) else Mode.FULL)
        setting = setting_for(device.physical_id, self._configuration.config, self._configuration.defaults)
        return SharingMode() if setting.mode is Mode.SOFT and self._options.share_count == 1 else setting

    def _hold(self, device: Device, mode: Mode) -> tuple[TaintReason | None, str]:
        name, verdict = device.name, self._verdicts.get(device.name)
        if reason := self._why_unusable(device, mode):
            return TaintReason.UNUSABLE, reason
        if self.rival:
            return TaintReason.FOREIGN_CLAIMS, self.rival
        if name in self.resetting:
            return TaintReason.RESETTING, "its reset group is being reset"
        # The scheduler knows of another DRA driver's whole card, and kubelet of another plugin's.
        for claim, _ in self._store.holders(name):
            if claim.api is not self._api:
                return TaintReason.FOREIGN_CLAIMS, f"{claim.ref} holds it through the {claim.api} API"
            break
        if self._api is Api.DRA and mode is not Mode.FULL:
            for claim in self._store.foreign():
                if any(share.device == name and not share.admin for share in claim.shares):
                    return (
                        TaintReason.FOREIGN_CLAIMS,
                        f"{claim.ref}, which is not in our checkpoint, holds it",
                    )
        if verdict and verdict.sick:
            return TaintReason.UNHEALTHY, verdict.reason
        # When every chip is silent the fault is more likely ours, and must not close the node.
        since = verdict.known_at or verdict.created_at if verdict else time.monotonic()
        silence = max(SILENCE_SECONDS, 3 * self._options.interval)
        if any((other.known_at or 0) - since > silence for other in self._verdicts.values()):
            return TaintReason.SILENT, "its health has long been unknown, while other chips answer"
        return None, ""

    def _why_unusable(self, device: Device, mode: Mode) -> str:
        name = device.name
        if self._sampler.is_lost(name):
            return "the chip is no longer found"
        if mode is Mode.HARD and self._api is Api.DEVICE_PLUGIN:
            return ""  # its vNPUs exist already
        if ids := ", ".join(str(vnpu.id) for vnpu in self._strays.on(name)):
            if mode is not Mode.HARD:
                return f"it has vNPUs that are not ours ({ids}); destroy them, or put the chip in hard mode"
            if (room := self._room(device)) and not room.templates:
                return f"it has no room beside vNPUs that are not ours, or not yet released ({ids})"
        reason = str(device.limit(mode) or "") or self._missing.get(mode) or _mode_limit(device, mode)
        if mode is not Mode.FULL:
            reason = reason or self.sharing_problem
        return f"{mode} mode is unavailable: {reason}" if reason else ""


def _mode_limit(device: Device, mode: Mode) -> str:
    if mode is not Mode.FULL and device.vendor != "huawei":
        return "only Ascend chips can be sliced"
    if mode is Mode.HARD and not (device.partitioning and device.partitioning.templates):
        return f"no vNPU templates are known for {device.model}; list them in --templates"
    if mode is Mode.SOFT and not device.memory_total_bytes:
        return "the chip's memory size is unknown"
    if mode is Mode.SOFT and device.physical_id > _LAST_SOFT_ID:
        return f"vCANN-RT takes physical ids up to {_LAST_SOFT_ID}"
    return ""
