"""The chips, their driver, and the vendor's files on the host."""

from collections import defaultdict
from collections.abc import Iterator

from dra.model.devices import LimitCause, Mode
from dra.model.options import DriverMode
from dra.model.readings import Health
from dra.node.stock import RUNTIME_PATHS
from dra.util.errors import HardwareError
from dra.vendors.ascend import vcannrt
from npu_observe.doctor.result import Check, Status, Survey, fail, ok, skip, warn
from npu_observe.explain.result import counted, some


def check_chips(survey: Survey) -> Iterator[Check]:
    yield from _discovery(survey)
    if survey.inventory.devices:
        yield from _driver_version(survey)
        yield from _health(survey)
    if survey.inventory.devices and survey.settings.node.driver != DriverMode.OBSERVE_ONLY:
        yield from _device_nodes(survey)
        yield from _modes(survey)
        yield from _soft_runtime(survey)
        yield from _hard_runtime(survey)


def _discovery(survey: Survey) -> Iterator[Check]:
    inventory = survey.inventory
    if not inventory.devices:
        fix = "install the vendor's driver; in a container, run privileged and give --host-root"
        yield fail("chips", f"found none: {'; '.join(inventory.problems)}", fix)
        return
    models = ", ".join(sorted({device.model for device in inventory.devices}))
    yield ok("chips", f"{len(inventory.devices)} of {models}, through the {inventory.backend} backend")
    if survey.host.simulated:
        yield warn("chips", "they are simulated", "leave out --simulate on a node that has NPUs")
    if inventory.backend == "dcmi":
        yield ok("dcmi", "the library loads and answers")
    for problem in inventory.problems:
        if problem.startswith(f"{inventory.backend}: "):
            yield fail("chips", problem, "look for the cause in `dmesg`; reset the chip, or reboot the node")
        elif problem.startswith("dcmi: ") and inventory.backend == "npu-smi":
            yield warn(
                "dcmi", f"{problem}; npu-smi is slower and tells less", "point --dcmi-library at libdcmi.so"
            )


def _driver_version(survey: Survey) -> Iterator[Check]:
    versions = sorted({device.driver_version or "" for device in survey.inventory.devices})
    if not any(versions):
        yield skip("driver-version", "the chips do not tell it")
        return
    yield ok("driver-version", ", ".join(filter(None, versions)))


def _health(survey: Survey) -> Iterator[Check]:
    problems = []
    for name, chip in survey.chips.items():
        reading = chip.reading
        if isinstance(reading, HardwareError):
            problems.append(
                fail("health", f"cannot read {name}: {reading}", "reset the chip, or reboot the node")
            )
        elif reading.health is not Health.OK or reading.fault_codes:
            codes = "".join(f", fault {code:08X}" for code in reading.fault_codes or ())
            status = Status.FAIL if reading.health in (Health.ALARM, Health.CRITICAL) else Status.WARN
            fix = "look the fault up in the vendor's manual; reset or replace the chip if it stays"
            problems.append(Check("health", status, f"{name} reports {reading.health}{codes}", fix))
    yield from problems or [ok("health", "every chip answers and reports no fault")]


def _device_nodes(survey: Survey) -> Iterator[Check]:
    host, vendor = survey.host, survey.vendor
    edits = sum((vendor.device_edits(device) for device in survey.inventory.devices), vendor.common_edits())
    paths = [node.path if host.simulated else node.host_path for node in edits.nodes]
    if missing := [path for path in paths if not host.has(path)]:
        fix = "start the daemon, which lays the stand-ins" if host.simulated else "reload the vendor's driver"
        yield fail("device-nodes", f"the host lacks {some(missing)}", fix)
    else:
        yield ok("device-nodes", f"all {len(paths)} exist")


def _modes(survey: Survey) -> Iterator[Check]:
    """A reason fails only where the chip is set to a mode that it rules out."""
    by_reason = defaultdict(list)
    for device in survey.inventory.devices:
        if limit := device.limit(survey.modes[device.name]):
            by_reason[limit].append(device.name)
    for limit, names in by_reason.items():
        has_own_check = limit.cause in (LimitCause.DRIVER_VERSION, LimitCause.DIE_MODE)
        message = f"{some(names)} in {limit.mode} mode: {limit.message}"
        yield fail(limit.cause.value if has_own_check else "modes", message, limit.fix)
    if not by_reason:
        counts = (f"{len(survey.in_mode(mode))} {mode}" for mode in Mode if survey.in_mode(mode))
        yield ok("modes", ", ".join(counts))
    dies = [device for device in survey.inventory.devices if device.series == "910C"]
    if dies and not any(device.limit(Mode.FULL) for device in dies):
        yield ok("die-mode", "a container can have a single die")
    if strays := survey.config.chips.keys() - {device.physical_id for device in survey.inventory.devices}:
        listed = ", ".join(map(str, sorted(strays)))
        yield warn(
            "modes", f"the config names physicalId {listed}, which this node lacks", "correct dra.config"
        )


def _soft_runtime(survey: Survey) -> Iterator[Check]:
    chips = survey.in_mode(Mode.SOFT)
    if not chips:
        return
    edits, missing = vcannrt.runtime_files(survey.host, survey.config.soft_mounts)
    if missing:
        message = f"the host lacks {some(missing)}, so {counted(len(chips), 'chip')} cannot be shared"
        yield fail("vcann-rt", message, "install vCANN-RT, or set softShareMounts")
    elif not any(mount.path.endswith("/libboundscheck.so") for mount in edits.mounts):
        message = "there is no libboundscheck.so beside libvruntime.so; some builds need it"
        yield warn("vcann-rt", message, "copy it there if pods fail to load it")
    else:
        yield ok("vcann-rt", "its files are in place")


def _hard_runtime(survey: Survey) -> Iterator[Check]:
    topic = "ascend-docker-runtime"
    if not survey.in_mode(Mode.HARD):
        return
    if survey.settings.node.vnpu_creator != "runtime":
        yield ok(topic, "not needed: the driver creates vNPUs itself")
    elif found := next(filter(survey.host.has, RUNTIME_PATHS), None):
        yield ok(topic, found)
    elif survey.host.simulated:
        yield skip(topic, "it cannot slice simulated chips")
    else:
        yield fail(topic, "it is not installed", "install it, or use --vnpu-creator driver")
