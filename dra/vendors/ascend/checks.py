"""The checks of `npu-observe doctor` that only Ascend chips need."""

from collections.abc import Iterator, Sequence

from dra.allocation.records import Record
from dra.model.checks import Check, fail, ok, skip, warn
from dra.model.devices import Mode
from dra.model.options import DriverMode
from dra.util.errors import HardwareError, UnsupportedError
from dra.util.wording import counted, some
from dra.vendors.ascend import driver_files, vcannrt
from dra.vendors.spec import NodeFacts

_REMAKE = "wait for the running daemon to make it again, or see its log for why it cannot"


def run(node: NodeFacts) -> Iterator[Check]:
    yield from _backend(node)
    if node.options.driver == DriverMode.OBSERVE_ONLY:
        return
    dies = [device for device in node.inventory.devices if device.series == "910C"]
    if dies and not any(device.limit(Mode.FULL) for device in dies):
        yield ok("die-mode", "a container can have a single die")
    if node.options.driver == DriverMode.CONTAINERS:
        return  # it neither shares nor slices a chip
    yield from _soft_runtime(node)
    yield from _hard_runtime(node)
    if node.records is not None:
        yield from _vnpus(node, node.records)
        yield from _share_flags(node, node.records)


def _backend(node: NodeFacts) -> Iterator[Check]:
    if node.inventory.backend == "dcmi":
        yield ok("dcmi", "the library loads and answers")
    elif node.inventory.backend == "npu-smi":
        for problem in node.inventory.passed_over:
            message = f"{problem}; npu-smi is slower and tells less"
            yield warn("dcmi", message, "point --dcmi-library at libdcmi.so")


def _soft_runtime(node: NodeFacts) -> Iterator[Check]:
    chips = node.in_mode(Mode.SOFT)
    if not chips:
        return
    edits, missing = vcannrt.runtime_files(node.vendor.host, node.configuration.config.soft_mounts)
    if missing:
        message = f"the host lacks {some(missing)}, so {counted(len(chips), 'chip')} cannot be shared"
        yield fail("vcann-rt", message, "install vCANN-RT, or set softShareMounts")
    elif not any(mount.path.endswith("/libboundscheck.so") for mount in edits.mounts):
        message = "there is no libboundscheck.so beside libvruntime.so; some builds need it"
        yield warn("vcann-rt", message, "copy it there if pods fail to load it")
    else:
        yield ok("vcann-rt", "its files are in place")


def _hard_runtime(node: NodeFacts) -> Iterator[Check]:
    topic = "ascend-docker-runtime"
    if not node.in_mode(Mode.HARD):
        return
    if node.options.vnpu_creator != "runtime":
        yield ok(topic, "not needed: the driver creates vNPUs itself")
    elif found := driver_files.container_runtime(node.vendor.host):
        yield ok(topic, found)
    elif node.vendor.host.simulated:
        yield skip(topic, "it cannot slice simulated chips")
    else:
        yield fail(topic, "it is not installed", "install it, or use --vnpu-creator driver")


def _unanswered(check: str, name: str, error: HardwareError) -> Iterator[Check]:
    if not isinstance(error, UnsupportedError):
        yield skip(check, f"{name} did not answer: {error}")


def _vnpus(node: NodeFacts, records: Sequence[Record]) -> list[Check]:
    problems: list[Check] = []
    for name, chip in node.chips.items():
        shares = [
            (r, s)
            for r in records
            for s in r.claim.shares
            if s.device == name and s.mode is Mode.HARD and not s.admin
        ]
        if isinstance(chip.partitions, HardwareError):
            problems += _unanswered("vnpus", name, chip.partitions)
            continue
        present = {vnpu.id: vnpu.template for vnpu in chip.partitions.vnpus}
        for record, share in shares:
            if (
                share.vnpu_id is not None
                and present.pop(share.vnpu_id, None) is None
                and not record.releasing
            ):
                message = f"vNPU {share.vnpu_id} of {record.claim.ref} is not on {name}"
                problems.append(
                    fail("vnpus", message, _REMAKE if record.vnpu_devices else node.repair_advice(record))
                )
        unnumbered = sum(share.vnpu_id is None for _, share in shares)  # the runtime's, or half made
        if len(present) > unnumbered and node.options.driver == DriverMode.DRA:
            listed = ", ".join(f"{vnpu_id} ({template})" for vnpu_id, template in present.items())
            fix = "if nothing uses them, remove them with `npu-smi set -t destroy-vnpu`"
            problems.append(warn("vnpus", f"{name} has vNPUs that no claim explains: {listed}", fix))
    answered = any(not isinstance(chip.partitions, HardwareError) for chip in node.chips.values())
    return problems or [
        ok("vnpus", "they agree with the checkpoint")
        if answered
        else skip("vnpus", "the chips do not list them")
    ]


def _share_flags(node: NodeFacts, records: Sequence[Record]) -> list[Check]:
    users = {name: record for record in records if not record.releasing for name in record.shared_devices}
    cards = {device.card_id for device in node.inventory.devices if device.name in users}
    problems: list[Check] = []
    for device in node.inventory.devices:
        name, is_on = device.name, node.chips[device.name].shared
        if isinstance(is_on, HardwareError):
            problems += _unanswered("share-flag", name, is_on)
        elif name in users and not is_on:
            message = f"it is off on {name}, which {users[name].claim.ref} shares with other containers"
            problems.append(fail("share-flag", message, node.repair_advice(users[name])))
        elif is_on and node.allocatable[name].sharing.mode is Mode.FULL and device.card_id not in cards:
            chip = f"-i {device.card_id} -c {device.chip_id}"
            fix = f"run `npu-smi set -t device-share {chip} -d 0` while it is idle"
            problems.append(warn("share-flag", f"it is on for {name}, which is given out whole", fix))
    answered = any(isinstance(chip.shared, bool) for chip in node.chips.values())
    return problems or [
        ok("share-flag", "it is on wherever a claim needs it")
        if answered
        else skip("share-flag", "the chips do not tell it")
    ]
