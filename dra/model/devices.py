"""Defines a chip by the facts that do not change between samples.

These classes have no slots, because they are pickled for every call to a worker, and slots make that slow.
"""

from dataclasses import dataclass, replace
from enum import StrEnum

MIB = 1024 * 1024


class Mode(StrEnum):
    """The way in which a chip is handed out: whole, as hard vNPUs, or as soft shares."""

    FULL = "full"
    HARD = "hard"
    SOFT = "soft"


class Policy(StrEnum):
    """The way in which vCANN-RT divides a chip's time among soft shares."""

    ELASTIC = "elastic"
    FIXED_SHARE = "fixed-share"
    BEST_EFFORT = "best-effort"


class LimitCause(StrEnum):
    """The reason why a chip cannot work in a mode."""

    CHIP = "chip"
    DRIVER_VERSION = "driver-version"
    DIE_MODE = "die-mode"
    VIRTUAL_MACHINE = "virtual-machine"
    VNPU_MODE = "vnpu-mode"
    BACKEND = "backend"
    HOST_FILES = "host-files"
    TEMPLATES = "templates"  # templates that the operator lists lift this limit
    UNMANAGED_VNPUS = "unmanaged-vnpus"
    FEATURE_GATE = "feature-gate"
    CARD_IN_USE = "card-in-use"
    NOT_FOUND = "not-found"


@dataclass(frozen=True)
class ModeLimit:
    """A mode that the hardware or its driver rules out. Code reads `cause`; people read the rest."""

    mode: Mode
    cause: LimitCause
    message: str
    fix: str

    def __str__(self) -> str:
        return f"{self.message}; {self.fix}"


@dataclass(frozen=True)
class Address:
    """Where a chip is. The logic id depends on the caller's view, so it never leaves a backend."""

    name: str
    physical_id: int
    card_id: int
    chip_id: int


@dataclass(frozen=True)
class Template:
    """A size of vNPU that a chip can create."""

    name: str
    ai_cores: int
    ai_cpus: int
    memory_bytes: int  # nominal: a real vNPU has somewhat less


@dataclass(frozen=True)
class Partitioning:
    """How a chip can be cut. The totals are those of a sliced chip; the first fitting template wins."""

    ai_cores: int
    ai_cpus: int
    templates: tuple[Template, ...]


@dataclass(frozen=True, kw_only=True)
class Device:
    """One chip, or one die of a 910C. Unknown is None."""

    name: str
    physical_id: int
    card_id: int
    chip_id: int
    vendor: str  # "huawei" or "rebellions"
    model: str  # "910B4", "Ascend910C", "310P3"
    series: str  # "910B", "910C", "310P"
    memory_kind: str  # "hbm" or "ddr"
    memory_total_bytes: int | None = None
    pci_bus_id: str | None = None  # lower case
    uuid: str | None = None
    driver_version: str | None = None
    numa_node: int | None = None
    pcie_root: str | None = None
    hccs_group: int | None = None
    sio_group: int | None = None
    device_ip: str | None = None  # of its RoCE port
    super_pod_id: int | None = None
    super_device_id: int | None = None  # the SDID
    switch_id: str | None = None  # the leaf that it was last linked to; the node fills it in from Links
    partitioning: Partitioning | None = None
    # Every chip that a reset of this one hits, itself included. Empty: it cannot be reset.
    reset_group: tuple[str, ...] = ()
    # Modes that the hardware or its driver rules out, with at most one entry for each.
    unusable: tuple[ModeLimit, ...] = ()
    # Further vendor strings, such as ("serial_number", "…").
    details: tuple[tuple[str, str], ...] = ()

    def limit(self, mode: Mode) -> ModeLimit | None:
        return next((limit for limit in self.unusable if limit.mode is mode), None)

    def with_listed_templates(self, partitioning: Partitioning | None) -> "Device":
        """Apply the templates that the operator lists for this model, if there are any."""
        if partitioning is None:
            return self
        limits = tuple(limit for limit in self.unusable if limit.cause is not LimitCause.TEMPLATES)
        return replace(self, partitioning=partitioning, unusable=limits)


@dataclass(frozen=True)
class Inventory:
    """The result of one search for chips."""

    backend: str | None  # None when no backend found a chip
    devices: tuple[Device, ...]
    # What was tried and failed: backends passed over, chips that could not be described.
    problems: tuple[str, ...] = ()
    complete: bool = True  # False while a listed chip, or the topology, did not answer
    passed_over: tuple[str, ...] = ()  # those problems that are about backends which were tried earlier
