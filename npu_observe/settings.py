"""Defines the daemon's checked options. Field `a_b` is flag `--a-b` and variable `NPU_OBSERVE_A_B`."""

from dataclasses import dataclass, field

from dra.hardware.backend import HardwareOptions
from dra.model.options import NodeOptions
from npu_observe.web_options import WebOptions as WebOptions


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """All the options of one daemon."""

    node: NodeOptions
    hardware: HardwareOptions = field(default_factory=HardwareOptions)
    web: WebOptions = field(default_factory=WebOptions)
    otlp_endpoint: str | None = None
    compat: str | None = None  # "npu-exporter"
    log_format: str = "text"  # or "json"
    log_level: str = "info"
