"""Reads a chip's sensors, processes and vNPUs through DCMI."""

from ctypes import byref, c_int32, c_uint32
from dataclasses import replace
from typing import NamedTuple

from dra.hardware.partial_reads import PartialRead
from dra.model.devices import MIB, Device
from dra.model.readings import Ecc, Health, Partitions, Process, Reading, Vnpu
from dra.util.errors import HardwareError
from dra.vendors.ascend import abi, chips
from dra.vendors.ascend.libdcmi import Chip, blank, text

_HEALTH = {0: Health.OK, 1: Health.WARNING, 2: Health.ALARM, 3: Health.CRITICAL}
_ENGINES = {"ai_core": 2, "ai_cpu": 3, "control_cpu": 4, "vector": 12, "overall": 13, "cube": 14}
_COMBINED_ENGINES = ("ai_core", "vector", "overall", "cube")
_CLOCKS = {"ai_core": 7, "ai_core_rated": 9, "control_cpu": 2}
_ECC_KINDS = {"ddr": 0, "hbm": 2}
_MAX_FAULT_CODES = 128


class Memory(NamedTuple):
    """The state of a chip's memory, whether it is HBM or DDR."""

    used_bytes: int | None = None
    total_bytes: int | None = None
    megahertz: int | None = None
    celsius: float | None = None
    bandwidth_ratio: float | None = None


def read(chip: Chip, device: Device, *, in_vm: bool) -> Reading:
    attempt = PartialRead()
    health = attempt("health", _health, chip)
    codes = attempt("fault_codes", _fault_codes, chip)
    engines = _engines(chip, device, attempt)
    temperature = attempt("temperature", chip.number, "get_device_temperature")
    deciwatts = attempt("power", _power, chip, device) if device.chip_id == 0 else None
    centivolts = attempt("voltage", chip.number, "get_device_voltage")
    found = attempt("memory", memory, chip, device.memory_kind) or Memory()
    clocks = {
        name: attempt("frequency", chip.number, "get_device_frequency", kind)
        for name, kind in _CLOCKS.items()
    }
    clocks["memory"] = found.megahertz
    ecc = attempt("ecc", _ecc, chip, device)
    running = attempt("processes", processes, chip)
    vnpus = attempt("vnpus", partitions, chip)
    attempt.require_an_answer()
    if vnpus and device.series == "310P":
        active = tuple(attempt("vnpu_activity", _with_activity, chip, each) or each for each in vnpus.vnpus)
        vnpus = replace(vnpus, vnpus=active)
    return Reading(
        health=health or Health.UNKNOWN,
        fault_codes=codes,
        utilization_ratio=engines.pop("ai_core", None),
        engine_ratios=engines,
        temperature_celsius=chips.celsius(temperature),
        card_power_watts=chips.watts(deciwatts and deciwatts / 10),
        voltage_volts=centivolts / 100 if centivolts and 0 < centivolts < 10_000 else None,
        clock_hertz={name: mhz * 1e6 for name, mhz in clocks.items() if mhz and 0 < mhz < 20_000},
        memory_used_bytes=found.used_bytes,
        memory_total_bytes=found.total_bytes,
        memory_temperature_celsius=found.celsius,
        memory_bandwidth_ratio=None if in_vm else found.bandwidth_ratio,  # always 0 there
        ecc=ecc,
        processes=running,
        partitions=vnpus,
        failed_calls=tuple(attempt.failures),
    )


def _health(chip: Chip) -> Health:
    code = chip.number("get_device_health")
    if code not in _HEALTH:
        raise HardwareError("the driver reports the chip as absent" if code == -1 else f"health code {code}")
    return _HEALTH[code]


def _fault_codes(chip: Chip) -> tuple[int, ...]:
    count, codes = c_int32(), (c_uint32 * _MAX_FAULT_CODES)()
    chip.library.call("get_device_errorcode_v2", *chip.ids, byref(count), codes, len(codes))
    return tuple(codes[: _checked(count.value, len(codes), "fault codes")])


def _checked(count: int, most: int, what: str) -> int:
    if not 0 <= count <= most:
        raise HardwareError(f"the driver counts {count} {what}")
    return count


def _engines(chip: Chip, device: Device, attempt: PartialRead) -> dict[str, float]:
    def alone(name: str) -> int | None:
        return attempt("utilization", chip.number, "get_device_utilization_rate", _ENGINES[name])

    percent: dict[str, int | None] = {}
    if device.series == "310P":
        percent = {"overall": None, "cube": None}
    elif combined := attempt(
        "utilization", chip.structure, "get_device_multi_utilization_rate", abi.Utilization
    ):
        percent = {name: getattr(combined, name) for name in _COMBINED_ENGINES}
        # libdcmi also answers with zeros where the firmware lacks this call.
        if not any(percent.values()) and (ai_core := alone("ai_core")) != 0:
            percent = {"ai_core": ai_core}
    ratios = {name: chips.ratio(percent[name] if name in percent else alone(name)) for name in _ENGINES}
    return {name: ratio for name, ratio in ratios.items() if ratio is not None}


def _power(chip: Chip, device: Device) -> int:
    if device.series == "310P":
        return chip.library.number("mcu_get_power_info", device.card_id)
    return chip.number("get_device_power_info")


def memory(chip: Chip, kind: str) -> Memory:
    if kind == "ddr":
        ddr = chip.structure("get_device_memory_info_v3", abi.DdrInfo)
        return Memory(*chips.memory(ddr.total_mib - ddr.available_mib, ddr.total_mib), ddr.megahertz)
    hbm = chip.structure("get_device_hbm_info", abi.HbmInfo)
    used, total = chips.memory(hbm.used_mib, hbm.total_mib)
    if total is None:
        return Memory()
    return Memory(
        used, total, hbm.megahertz, chips.celsius(hbm.celsius or None), chips.ratio(hbm.bandwidth_percent)
    )


def _ecc(chip: Chip, device: Device) -> Ecc | None:
    info = chip.structure("get_device_ecc_info", abi.EccInfo, _ECC_KINDS[device.memory_kind])
    counts = info.counts[:]
    if abi.INVALID in counts:
        return None
    return Ecc(
        enabled=info.enabled == 1,
        single_bit=counts[0],
        double_bit=counts[1],
        lifetime_single_bit=counts[2],
        lifetime_double_bit=counts[3],
        single_bit_isolated_pages=counts[4],
        double_bit_isolated_pages=counts[5],
    )


def processes(chip: Chip) -> tuple[Process, ...]:
    found = abi.ProcessList()
    try:
        count = chip.library.number("get_device_resource_info", *chip.ids, byref(found))
    except HardwareError:  # the whole list fails if a process ends meanwhile
        count = chip.library.number("get_device_resource_info", *chip.ids, byref(found))
    entries = found.entries[: _checked(count, len(found.entries), "processes")]
    if any(entry.memory_bytes >= 1 << 40 for entry in entries):
        raise HardwareError("the driver's list of processes holds an invalid size")
    return tuple(Process(entry.pid, entry.memory_bytes) for entry in entries)


def ai_cores(computing: abi.Computing) -> int | None:
    return int(computing.ai_cores) if 0 <= computing.ai_cores < 1024 else None


def ai_cpus(computing: abi.Computing) -> int | None:
    return int(computing.ai_cpus) if computing.ai_cpus < 1024 else None


def partitions(chip: Chip) -> Partitions:
    total = chip.query(abi.TOTAL_RESOURCES, blank(abi.TotalResources))
    vnpus = tuple(_vnpu(chip, each) for each in total.ids[: _checked(total.count, len(total.ids), "vNPUs")])
    free = chip.query(abi.FREE_RESOURCES, blank(abi.FreeResources)).computing
    return Partitions(vnpus, ai_cores(free), ai_cpus(free))


def _ask_vnpu(chip: Chip, command: tuple[int, int], vnpu_id: int) -> abi.VnpuQuery:
    query = blank(abi.VnpuQuery)
    query.id = vnpu_id
    return chip.query(command, query)


def _vnpu(chip: Chip, vnpu_id: int) -> Vnpu:
    found = _ask_vnpu(chip, abi.VNPU, vnpu_id)
    return Vnpu(
        id=vnpu_id,
        template=text(found.template),
        in_use=None if found.in_use == abi.INVALID else bool(found.in_use),
        ai_cores=ai_cores(found.computing),
        ai_cpus=ai_cpus(found.computing),
        memory_total_bytes=chips.memory(None, found.computing.memory_mib)[1],
    )


def _with_activity(chip: Chip, vnpu: Vnpu) -> Vnpu:
    found = _ask_vnpu(chip, abi.VNPU_ACTIVITY, vnpu.id).computing
    vnpu = replace(vnpu, utilization_ratio=chips.ratio(found.ai_core_percent))
    total, free = found.memory_total_kib * 1024, found.memory_free_kib * 1024
    # Only Huawei's exporter names the unit, so the size must be one that a vNPU can have.
    if not 256 * MIB <= total <= 128 * 1024 * MIB or free > total:
        return vnpu
    return replace(vnpu, memory_total_bytes=total, memory_used_bytes=total - free)
