"""Exports each chip's identity, readings and health."""

from dra.model.devices import Device
from dra.model.node import DeviceState
from dra.model.options import DriverMode
from dra.model.readings import Ecc, Health, Reading
from npu_observe.attribution.snapshot import UsageSnapshot
from npu_observe.metrics.exposition import Family, LabelScope, MetricWriter

INFO = Family("npu_device_info", "What the chip is and how it is offered; always 1.")
TOPOLOGY = Family("npu_device_topology_info", "Where the chip sits in the node; always 1.")
UTILIZATION = Family("npu_device_utilization_ratio", "AI core utilisation.")
ENGINE = Family("npu_device_engine_utilization_ratio", "Utilisation of the chip's other engines.")
TEMPERATURE = Family("npu_device_temperature_celsius", "Chip temperature.")
VOLTAGE = Family("npu_device_voltage_volts", "Chip voltage.")
CLOCK = Family("npu_device_clock_hertz", "Clock frequency.")
POWER = Family("npu_card_power_watts", "Power drawn by the card, which can carry two chips.")
MEMORY_USED = Family("npu_device_memory_used_bytes", "Memory in use, the driver's reserve included.")
MEMORY_TOTAL = Family("npu_device_memory_total_bytes", "Memory size.")
MEMORY_TEMPERATURE = Family("npu_device_memory_temperature_celsius", "Memory temperature.")
MEMORY_BANDWIDTH = Family("npu_device_memory_bandwidth_ratio", "Memory bandwidth utilisation.")
ECC_ENABLED = Family("npu_device_ecc_enabled", "1 if error correction is on.")
ECC_ERRORS = Family("npu_device_ecc_errors_total", "Memory errors since the chip started.")
ECC_LIFETIME = Family("npu_device_ecc_lifetime_errors_total", "Memory errors over the chip's life.")
ECC_PAGES = Family("npu_device_ecc_isolated_pages", "Memory pages retired after errors.")
PROCESSES = Family("npu_device_processes", "Processes that the chip lists.")
HEALTH = Family("npu_device_health", "The vendor's health report: 1 for the current state, else 0.")
FAULTS = Family("npu_device_faults", "Number of active fault codes.")
FAULT = Family("npu_device_fault_info", "An active fault code, in hexadecimal; always 1.")
HEALTHY = Family(
    "npu_device_healthy", "1 if we judge the chip healthy. Slices, kubelet and alerts follow it."
)
UNHEALTHY = Family("npu_device_unhealthy_info", "The rule by which we judge the chip unhealthy; always 1.")
FLAPPING = Family("npu_device_flapping", "1 if the chip is kept out for failing again and again.")
FAULT_COUNT = Family("npu_device_failures_total", "Faults that withheld the chip, or came and went.")
SCHEDULABLE = Family("npu_device_schedulable", "1 if the chip is offered to new pods.")
CORDONED = Family("npu_device_cordoned", "1 if a person has cordoned the chip.")
FRESH = Family("npu_device_fresh", "1 if the chip answered recently; at 0 its readings are absent.")
SAMPLED_AT = Family("npu_device_last_sample_timestamp_seconds", "When the chip last answered.")
SAMPLE_SECONDS = Family("npu_device_sample_duration_seconds", "How long the last sample took.")


def collect(snapshot: UsageSnapshot, writer: MetricWriter) -> None:
    state = snapshot.state
    for chip in state.devices:
        _add_device(writer.about(device=chip.device.name), chip, state.backend)
        if state.driver in (DriverMode.DRA, DriverMode.DEVICE_PLUGIN):
            writer.add(CORDONED, chip.cordon is not None, device=chip.device.name)
    for card, chip in sorted(card_meters(state.devices).items()):
        writer.add(POWER, chip.reading.card_power_watts if chip.reading else None, card=card)


def _add_device(scope: LabelScope, chip: DeviceState, backend: str | None) -> None:
    device, reading = chip.device, chip.reading
    scope.add(
        INFO,
        1,
        card=device.card_id,
        vendor=device.vendor,
        model=device.model,
        series=device.series,
        mode=chip.mode,
        policy=chip.policy,
        pci_bus_id=device.pci_bus_id,
        uuid=device.uuid,
        driver_version=device.driver_version,
        backend=backend,
    )
    scope.add(
        TOPOLOGY,
        1,
        numa_node=device.numa_node,
        pcie_root=device.pcie_root,
        hccs_group=device.hccs_group,
        sio_group=device.sio_group,
    )
    scope.add(MEMORY_TOTAL, memory_total(chip), kind=device.memory_kind)
    scope.add(HEALTHY, chip.healthy)
    if chip.health_cause:
        scope.add(UNHEALTHY, 1, cause=chip.health_cause)
    scope.add(FLAPPING, chip.flapping)
    scope.add(FAULT_COUNT, chip.fault_count)
    scope.add(SCHEDULABLE, chip.schedulable)
    health = Health.UNKNOWN if reading is None else reading.health
    for state in Health:
        scope.add(HEALTH, state is health, state=state)
    scope.add(FRESH, reading is not None)
    scope.add(SAMPLED_AT, chip.sampled_at)
    if reading is not None:
        scope.add(SAMPLE_SECONDS, chip.sample_seconds)
        _add_reading(scope, device, reading)


def memory_total(chip: DeviceState) -> int | None:
    return (chip.reading and chip.reading.memory_total_bytes) or chip.device.memory_total_bytes


def card_meters(chips: tuple[DeviceState, ...]) -> dict[int, DeviceState]:
    """Map each card's id to the one chip whose reading gives the card's power."""
    return {
        chip.device.card_id: chip
        for chip in reversed(chips)
        if chip.reading is not None and chip.reading.card_power_watts is not None
    }


def _add_reading(scope: LabelScope, device: Device, reading: Reading) -> None:
    scope.add(UTILIZATION, reading.utilization_ratio)
    for engine, ratio in reading.engine_ratios.items():
        scope.add(ENGINE, ratio, engine=engine)
    scope.add(TEMPERATURE, reading.temperature_celsius)
    scope.add(VOLTAGE, reading.voltage_volts)
    for clock, hertz in reading.clock_hertz.items():
        scope.add(CLOCK, hertz, clock=clock)
    memory = scope.about(kind=device.memory_kind)
    memory.add(MEMORY_USED, reading.memory_used_bytes)
    memory.add(MEMORY_TEMPERATURE, reading.memory_temperature_celsius)
    memory.add(MEMORY_BANDWIDTH, reading.memory_bandwidth_ratio)
    if reading.ecc is not None:
        _add_ecc(scope, reading.ecc)
    if reading.processes is not None:
        scope.add(PROCESSES, len(reading.processes))
    if reading.fault_codes is not None:
        codes = sorted(set(reading.fault_codes))
        scope.add(FAULTS, len(codes))
        for code in codes:
            scope.add(FAULT, 1, code=f"{code:08X}")


def _add_ecc(scope: LabelScope, ecc: Ecc) -> None:
    scope.add(ECC_ENABLED, ecc.enabled)
    for bits, errors, lifetime, pages in (
        ("single", ecc.single_bit, ecc.lifetime_single_bit, ecc.single_bit_isolated_pages),
        ("double", ecc.double_bit, ecc.lifetime_double_bit, ecc.double_bit_isolated_pages),
    ):
        kind = scope.about(bits=bits)
        kind.add(ECC_ERRORS, errors)
        kind.add(ECC_LIFETIME, lifetime)
        kind.add(ECC_PAGES, pages)
