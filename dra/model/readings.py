"""Defines a chip's readings. An unknown value is None or a missing key, never a sentinel.

These classes have no slots, because a worker pickles them at every sample, and slots make that slow.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum


class Health(StrEnum):
    """The health that a chip reports of itself."""

    OK = "ok"
    WARNING = "warning"
    ALARM = "alarm"
    CRITICAL = "critical"
    UNKNOWN = "unknown"


class FaultLevel(StrEnum):
    """What the daemon does about a fault."""

    IGNORE = "ignore"
    CORDON = "cordon"  # no new pods; running ones stay
    FAIL = "fail"  # also evict and reset, where the operator asked for that


@dataclass(frozen=True)
class Process:
    """A process that uses a chip."""

    pid: int
    memory_bytes: int
    pod_uid: str | None = None
    container_id: str | None = None  # 64 hex digits, without the runtime's prefix
    mount_namespace: int | None = field(default=None, compare=False)  # its inode

    @property
    def is_placed(self) -> bool:
        """Tell whether it is known in which container, if any, the process runs."""
        return bool(self.container_id or self.mount_namespace)


@dataclass(frozen=True, kw_only=True)
class Vnpu:
    """A vNPU as its chip lists it."""

    id: int
    template: str
    in_use: bool | None = None
    ai_cores: int | None = None
    ai_cpus: int | None = None
    memory_total_bytes: int | None = None
    memory_used_bytes: int | None = None
    utilization_ratio: float | None = None  # of the vNPU's own cores


@dataclass(frozen=True)
class Partitions:
    """Every vNPU of a chip, whoever made it, and what is left."""

    vnpus: tuple[Vnpu, ...]
    free_ai_cores: int | None = None
    free_ai_cpus: int | None = None


@dataclass(frozen=True, kw_only=True)
class Ecc:
    """A chip's counts of memory errors."""

    enabled: bool
    single_bit: int  # since boot
    double_bit: int
    lifetime_single_bit: int
    lifetime_double_bit: int
    single_bit_isolated_pages: int
    double_bit_isolated_pages: int


@dataclass(frozen=True, kw_only=True)
class Reading:
    """The values that one sample got from one chip."""

    health: Health = Health.UNKNOWN
    not_ready: str | None = None  # "busy" or "starting": the chip takes no new work, but has no fault
    fault_codes: tuple[int, ...] | None = None
    utilization_ratio: float | None = None  # AI core
    # By "vector", "cube", "ai_cpu", "control_cpu" or "overall".
    engine_ratios: Mapping[str, float] = field(default_factory=dict)
    temperature_celsius: float | None = None
    card_power_watts: float | None = None  # on one chip of a card only
    voltage_volts: float | None = None
    # By "ai_core", "ai_core_rated", "control_cpu" or "memory".
    clock_hertz: Mapping[str, float] = field(default_factory=dict)
    memory_used_bytes: int | None = None
    memory_total_bytes: int | None = None
    memory_temperature_celsius: float | None = None
    memory_bandwidth_ratio: float | None = None
    ecc: Ecc | None = None
    processes: tuple[Process, ...] | None = None
    partitions: Partitions | None = None
    # Names of the calls that failed. A call that this chip does not support is no failure.
    failed_calls: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class HccsLink:
    """The counters and bandwidth of one HCCS link."""

    index: int
    tx_packets: int | None = None
    rx_packets: int | None = None
    crc_errors: int | None = None
    tx_bytes_per_second: float | None = None
    rx_bytes_per_second: float | None = None


@dataclass(frozen=True, kw_only=True)
class Links:
    """The slow readings of a chip's interconnects."""

    hccs: tuple[HccsLink, ...] = ()
    hccs_window_seconds: float | None = None
    sio_crc_errors: Mapping[str, int] = field(default_factory=dict)  # by "tx" or "rx"
    # (least, mean, most) by direction and traffic kind: ("tx" | "rx", "p" | "np" | "cpl").
    pcie_bytes_per_second: Mapping[tuple[str, str], tuple[float, float, float]] = field(default_factory=dict)
    network_healthy: bool | None = None
    roce_up: bool | None = None
    roce_has_address: bool | None = None
    switch_id: str | None = None  # the LLDP neighbour, in a form that fits a label
    roce_up_count: int | None = None
    roce_speed_bytes_per_second: float | None = None
    roce_bytes_per_second: Mapping[str, float] = field(default_factory=dict)  # by "tx" or "rx"
    roce_counters: Mapping[str, int] = field(default_factory=dict)  # by hccn_tool's key
    optics_present: bool | None = None
    optics_temperature_celsius: float | None = None
    optics_volts: float | None = None
    optics_power_watts: Mapping[tuple[str, int], float] = field(default_factory=dict)  # by direction, lane
    failed_calls: tuple[str, ...] = ()
