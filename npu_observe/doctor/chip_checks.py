"""Checks the chips, their driver and their modes, by the daemon's own rules."""

from collections import defaultdict
from collections.abc import Iterator

from dra.model.allocations import TaintReason
from dra.model.checks import Check, fail, ok, skip, warn
from dra.model.devices import LimitCause, Mode
from dra.model.health import HealthCause, ResetAdvice
from dra.model.options import DriverMode
from dra.model.readings import Health, Reading
from dra.policy.allocatable import configuration_mistakes
from dra.policy.chip_warnings import heat_warning
from dra.policy.faults import BAD_LEVELS, level_of, named_codes
from dra.policy.health import SILENCE_SECONDS
from dra.util.errors import HardwareError
from dra.util.wording import some
from npu_observe.doctor.context import CheckContext

_RESET_FIXES = {
    ResetAdvice.USELESS: "a reset will not help; have the chip repaired or replaced",
    ResetAdvice.NEEDED: "drain the chip and reset it",
    ResetAdvice.MAY_HELP: "if the fault stays, drain the chip and reset it",
    None: "look the fault up in the vendor's manual; reset or replace the chip if it stays",
}
_SILENCE_FIX = "reset the chip, or reboot the node"
_RULE_FIXES = {
    HealthCause.DOUBLE_BIT_ERRORS: "reset the chip, or accept the errors with `{release}`",
    HealthCause.LINK_DOWN: "check the cable, the optical module and the switch port",
    HealthCause.FLAPPING: "find the cause with `npu-observe history`, then run `{release}`",
}


def check_chips(context: CheckContext) -> Iterator[Check]:
    yield from _discovery(context)
    if context.inventory.devices:
        yield from _driver_version(context)
        yield from _health(context)
    if context.inventory.devices and context.settings.node.driver != DriverMode.OBSERVE_ONLY:
        yield from _device_nodes(context)
        if context.options.driver != DriverMode.CONTAINERS:
            yield from _modes(context)


def _discovery(context: CheckContext) -> Iterator[Check]:
    inventory = context.inventory
    if not inventory.devices:
        fix = "install the vendor's driver; in a container, run privileged and give --host-root"
        yield fail("chips", f"found none: {'; '.join(inventory.problems)}", fix)
        return
    models = ", ".join(sorted({device.model for device in inventory.devices}))
    yield ok("chips", f"{len(inventory.devices)} of {models}, through the {inventory.backend} backend")
    if context.vendor.host.simulated:
        yield warn("chips", "they are simulated", "leave out --simulate on a node that has NPUs")
    for problem in inventory.problems:
        if problem not in inventory.passed_over:
            yield fail("chips", problem, "look for the cause in `dmesg`; reset the chip, or reboot the node")


def _driver_version(context: CheckContext) -> Iterator[Check]:
    versions = sorted({device.driver_version or "" for device in context.inventory.devices})
    if not any(versions):
        yield skip("driver-version", "the chips do not tell it")
        return
    yield ok("driver-version", ", ".join(filter(None, versions)))


def _health(context: CheckContext) -> Iterator[Check]:
    problems = []
    for name, chip in context.chips.items():
        reading = chip.reading
        if isinstance(reading, HardwareError):
            problems.append(fail("health", f"cannot read {name}: {reading}", _SILENCE_FIX))
        else:
            problems += _chip_health(name, reading, context)
    yield from problems or [ok("health", "every chip answers and reports no fault")]


def _chip_health(name: str, reading: Reading, context: CheckContext) -> Iterator[Check]:
    health, rules = context.health[name], context.configuration.config.health
    codes = named_codes(reading.fault_codes or (), health.table)
    state = "" if codes and reading.health is Health.OK else reading.health
    report = f"{name} reports " + ", ".join(filter(None, (state, codes and f"fault {codes}")))
    level = level_of(reading, rules, health.table)
    if level in BAD_LEVELS:
        yield fail("health", report, _RESET_FIXES[health.reset])
    elif health.silence:
        yield fail("health", f"{name} is withheld because {health.silence}", _SILENCE_FIX)
    elif health.fault:
        message = f"{name} reports no fault now, but is withheld because {health.fault}"
        yield warn("health", message, "wait for a few good samples")
    elif level is None:
        effect = f"which withholds it after {SILENCE_SECONDS:g} s if other chips know their health"
        yield warn("health", f"{report}, {effect}", _SILENCE_FIX)
    elif reading.health is not Health.OK or codes:
        yield warn("health", f"{report}, which does not withhold it", _RESET_FIXES[None])
    if heat := heat_warning(reading):
        yield warn("health", f"{name} runs hot: {heat}", "check the server's fans and airflow")
    for cause, reason in health.reasons.items():
        if cause in _RULE_FIXES:
            fix = _RULE_FIXES[cause].format(release=context.options.release_command(name))
            yield fail("health", f"{name} is unhealthy: {reason}", fix)


def _device_nodes(context: CheckContext) -> Iterator[Check]:
    host, vendor = context.vendor.host, context.vendor
    edits = sum((vendor.device_edits(device) for device in context.inventory.devices), vendor.common_edits())
    paths = [node.path if host.simulated else node.host_path for node in edits.nodes]
    if missing := [path for path in paths if not host.has(path)]:
        fix = (
            "start the daemon, which lays the fake files" if host.simulated else "reload the vendor's driver"
        )
        yield fail("device-nodes", f"the host lacks {some(missing)}", fix)
    else:
        yield ok("device-nodes", f"all {len(paths)} exist")


def _modes(context: CheckContext) -> Iterator[Check]:
    """A reason fails only where the chip is set to a mode that it rules out."""
    by_reason = defaultdict(list)
    for device in context.inventory.devices:
        if limit := context.allocatable[device.name].limit:
            by_reason[limit].append(device.name)
    for limit, names in by_reason.items():
        has_own_check = limit.cause in (LimitCause.DRIVER_VERSION, LimitCause.DIE_MODE)
        message = f"{some(names)} in {limit.mode} mode: {limit.message}"
        yield fail(limit.cause.value if has_own_check else "modes", message, limit.fix)
    if not by_reason:
        counts = (f"{len(context.in_mode(mode))} {mode}" for mode in Mode if context.in_mode(mode))
        yield ok("modes", ", ".join(counts))
    for name, each in context.allocatable.items():
        if each.taint is TaintReason.PREPARE_FAILING:
            yield fail(
                "prepares", f"{name} is withheld: {each.taint_message}", "look in `dmesg`, or reset the chip"
            )
        elif each.taint is TaintReason.CORDONED:
            yield warn("modes", f"{name} is {each.taint_message}", "`npu-observe uncordon` offers it again")
        elif each.taint is TaintReason.MODE_CHANGE:
            yield warn(
                "modes", f"{name} takes no new pods: {each.taint_message}", "wait, or delete their pods"
            )
    for message in configuration_mistakes(context.inventory.devices, context.options, context.configuration):
        yield warn("modes", message, "correct the configuration")
