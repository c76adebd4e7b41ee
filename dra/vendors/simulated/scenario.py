"""Defines a scenario, which says what a simulated node has and how it behaves."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dra.model.readings import Health
from dra.vendors.simulated.presets import Preset

NODE_CALLS = ("start", "addresses", "connect", "watch_faults")
CHIP_CALLS = (
    *("describe", "read", "read_links", "partitions", "create_vnpu", "destroy_vnpu"),
    *("is_shared", "set_shared", "reset"),
)
OUTCOMES = ("ok", "hang", "crash", "error", "busy", "unsupported")


@dataclass(frozen=True, slots=True)
class CallFault:
    """A call fault delays a simulated call, or makes it fail."""

    outcome: str = "ok"
    delay: float = 0.0
    after_effect: bool = False


@dataclass(frozen=True, slots=True)
class DeclaredProcess:
    """A process that the scenario places on a chip."""

    pid: int
    memory_bytes: int
    pod_uid: str | None = None
    container_id: str | None = None
    load: float | None = None
    vnpu_id: int | None = None
    slot: int | None = None  # vCANN-RT's virtual-npu-id


@dataclass(frozen=True, slots=True)
class ForeignVnpu:
    """A vNPU that the scenario says someone else made."""

    template: str
    id: int | None = None
    in_use: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Behaviour:
    """This is how one chip behaves at one time. A value of None follows from the chip's processes."""

    load: float | None = None
    wobble: float = 0.0
    temperature: float | None = None
    core_megahertz: float | None = None
    memory_used_bytes: int | None = None
    health: Health = Health.OK
    fault_codes: tuple[int, ...] = ()
    single_bit_errors: int = 0
    double_bit_errors: int = 0
    old_double_bit_errors: int = 0  # from before the chip last started
    isolated_pages: int = 0
    roce_up: bool = True
    device_ip: str | None = None  # empty for a port that has no address
    switch_id: str | None = None
    crc_errors: int = 0
    processes: tuple[DeclaredProcess, ...] = ()
    vnpus: tuple[ForeignVnpu, ...] = ()
    calls: Mapping[str, CallFault] = field(default_factory=dict)
    reset_cures: bool = False
    dead: bool = False  # a die of a 910C


Overrides = Mapping[int, Mapping[str, Any]]  # Behaviour's fields, by physical id


@dataclass(frozen=True, slots=True)
class Phase:
    """A phase changes the behaviour of some chips after a given time."""

    after: float
    chips: Overrides


@dataclass(frozen=True, slots=True, kw_only=True)
class Scenario:
    """A scenario describes a whole simulated node over time."""

    preset: Preset
    count: int
    driver_version: str
    single_die: bool = True
    vnpu_support: bool = True  # of a 910C's driver
    super_pod_id: int | None = None
    server_index: int | None = None  # by default, it follows from the node's name
    missing_files: tuple[str, ...] = ()
    calls: Mapping[str, CallFault] = field(default_factory=dict)
    chips: Overrides = field(default_factory=dict)
    phases: tuple[Phase, ...] = ()  # in order of time
    repeat: float | None = None

    def behaviour(self, physical_id: int, elapsed: float) -> Behaviour:
        clock = elapsed % self.repeat if self.repeat else elapsed
        phase = next((phase.chips for phase in reversed(self.phases) if phase.after <= clock), {})
        return Behaviour(**{**self.chips.get(physical_id, {}), **phase.get(physical_id, {})})
