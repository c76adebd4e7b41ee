"""Makes up plausible readings from what runs on a simulated chip."""

import math
import time
from collections.abc import Sequence

from dra.model.devices import MIB
from dra.model.readings import Ecc, HccsLink, Links, Partitions, Process, Reading
from dra.vendors.simulated.presets import Preset
from dra.vendors.simulated.scenario import Behaviour, DeclaredProcess

MEGA = 1_000_000
GIGA = 1_000_000_000
_DIRECTIONS = ("tx", "rx")


def _wave(seed: int) -> float:
    """From -1 to 1, smooth in time, and the same in every worker."""
    now = time.time()
    return 0.7 * math.sin(now / 9.7 + seed * 1.7) + 0.3 * math.sin(now / 2.3 + seed * 0.6)


def load_of(processes: Sequence[DeclaredProcess]) -> float:
    """Stated loads add up. Processes without one fill what is left, less with each."""
    stated = sum(process.load for process in processes if process.load is not None)
    idle = max(0.0, 1 - stated)
    for process in processes:
        if process.load is None:
            idle *= 0.6 - 0.15 * _wave(process.pid)
    return round(1 - idle, 2)


def chip_load(behaviour: Behaviour, physical_id: int, of_processes: float) -> float:
    load = of_processes if behaviour.load is None else behaviour.load
    return round(min(1.0, load * (1 + behaviour.wobble * _wave(physical_id))), 2)


def reading(
    preset: Preset,
    behaviour: Behaviour,
    *,
    load: float,
    card_load: float | None,
    processes: Sequence[DeclaredProcess],
    partitions: Partitions,
) -> Reading:
    """`card_load` is None on a chip that does not carry its card's power meter."""
    has_hbm = preset.series != "310P"
    total = preset.memory_mib * MIB
    used = behaviour.memory_used_bytes
    if used is None:
        used = min(total, preset.idle_mib * MIB + sum(process.memory_bytes for process in processes))
    temperature = round(38 + 34 * load) if behaviour.temperature is None else behaviour.temperature
    idle_watts, busy_watts = preset.watts
    watts = None if card_load is None else round(idle_watts + (busy_watts - idle_watts) * card_load, 1)
    engines = {"vector": 0.4 * load, "ai_cpu": 0.1 * load, "control_cpu": 0.02 + 0.08 * load}
    clocks = {"ai_core": behaviour.core_megahertz or (preset.core_megahertz if load or not has_hbm else 800)}
    if has_hbm:
        engines |= {"cube": 0.85 * load, "overall": min(1.0, 1.05 * load)}
        clocks |= {"ai_core_rated": preset.core_megahertz, "control_cpu": 2000, "memory": 1600}
    return Reading(
        health=behaviour.health,
        fault_codes=behaviour.fault_codes,
        utilization_ratio=load,
        engine_ratios={engine: round(ratio, 2) for engine, ratio in engines.items()},
        temperature_celsius=temperature,
        card_power_watts=watts,
        voltage_volts=round(0.79 + 0.08 * load, 2),
        clock_hertz={clock: megahertz * MEGA for clock, megahertz in clocks.items()},
        memory_used_bytes=used,
        memory_total_bytes=total,
        memory_temperature_celsius=temperature - 2 if has_hbm else None,
        memory_bandwidth_ratio=round(0.6 * load, 2),
        ecc=Ecc(
            enabled=True,
            single_bit=behaviour.single_bit_errors,
            double_bit=behaviour.double_bit_errors,
            lifetime_single_bit=behaviour.single_bit_errors,
            lifetime_double_bit=behaviour.old_double_bit_errors + behaviour.double_bit_errors,
            single_bit_isolated_pages=0,
            double_bit_isolated_pages=behaviour.isolated_pages,
        ),
        # A 910's host does not see the processes inside its vNPUs.
        processes=tuple(
            Process(each.pid, each.memory_bytes, each.pod_uid, each.container_id)
            for each in processes
            if each.vnpu_id is None or not has_hbm
        ),
        partitions=partitions,
    )


def links(preset: Preset, behaviour: Behaviour, load: float, *, sliced: bool) -> Links:
    """A chip that has vNPUs refuses the HCCS and PCIe bandwidth calls."""
    if preset.series == "310P":
        return Links()
    packets = int(time.monotonic() * 1000)
    hccs_rate = None if sliced else 12 * GIGA * load
    up = behaviour.roce_up
    pcie_means = {"p": 2 * GIGA * load, "np": 0.1 * GIGA * load, "cpl": GIGA * load}
    return Links(
        hccs=tuple(
            HccsLink(
                index=index,
                tx_packets=packets,
                rx_packets=packets,
                crc_errors=behaviour.crc_errors if index == 1 else 0,
                tx_bytes_per_second=hccs_rate,
                rx_bytes_per_second=hccs_rate,
            )
            for index in range(1, 8)
        ),
        hccs_window_seconds=None if sliced else 0.2,
        sio_crc_errors=dict.fromkeys(_DIRECTIONS, behaviour.crc_errors) if preset.series == "910C" else {},
        pcie_bytes_per_second={
            (direction, kind): (0.5 * mean, mean, 1.5 * mean)
            for direction in _DIRECTIONS
            for kind, mean in pcie_means.items()
            if preset.series == "910B" and not sliced
        },
        network_healthy=up,
        roce_up=up,
        roce_has_address=behaviour.device_ip != "",
        switch_id=behaviour.switch_id if up else None,
        roce_up_count=1,
        roce_speed_bytes_per_second=25 * GIGA if up else None,
        roce_bytes_per_second=dict.fromkeys(_DIRECTIONS, 8 * GIGA * load * up),
        roce_counters={
            "roce_tx_all_pkt_num": packets,
            "roce_rx_all_pkt_num": packets,
            "roce_tx_err_pkt_num": 0,
            "roce_rx_err_pkt_num": 0,
            "mac_tx_pfc_pkt_num": 0,
            "mac_rx_pfc_pkt_num": 0,
            "mac_rx_fcs_err_pkt_num": behaviour.crc_errors,
        },
        optics_present=True,
        optics_temperature_celsius=round(44 + 8 * load),
        optics_volts=3.27,
        optics_power_watts={
            (direction, lane): 0.0012 if up or direction == "tx" else 0.0
            for direction in _DIRECTIONS
            for lane in range(4)
        },
    )
