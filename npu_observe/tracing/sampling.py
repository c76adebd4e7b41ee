"""Samples traces by their id alone, so that a claim's spans are all kept or all dropped."""

import math
import os
from collections.abc import Mapping

from dra.util.errors import InputError
from npu_observe.tracing.ids import RANDOM_DIGITS
from npu_observe.tracing.otlp_config import find_otlp_config


def is_exported(trace_id: str, ratio: float) -> bool:
    """The SDK's ratio sampler reads 64 bits, two of which are fixed in a UUID; this reads the random 56."""
    return int(trace_id[-RANDOM_DIGITS:], 16) >= round((1 - ratio) * (1 << 4 * RANDOM_DIGITS))


def export_ratio(otlp_endpoint: str | None, environ: Mapping[str, str] = os.environ) -> float:
    """The share of traces that is exported: 0 when export is off, or is set up wrongly."""
    try:
        return read_sampler(environ)[0] if find_otlp_config(otlp_endpoint, environ) else 0.0
    except InputError:
        return 0.0


def read_sampler(environ: Mapping[str, str]) -> tuple[float, str]:
    """Return the ratio, and a warning if a bad setting was ignored, as OpenTelemetry specifies."""
    try:
        return _ratio(environ), ""
    except InputError as error:
        return 1.0, f"{error}. Until then, every trace is exported"


def _ratio(environ: Mapping[str, str]) -> float:
    # Kubelet sends no parent, so each parent-based sampler is its root sampler.
    sampler = environ.get("OTEL_TRACES_SAMPLER", "").strip().lower().removeprefix("parentbased_")
    if sampler in ("", "always_on", "always_off"):
        return float(sampler != "always_off")
    if sampler != "traceidratio":
        raise InputError(
            f"OTEL_TRACES_SAMPLER is {sampler[:40]!r}; use always_on, always_off or traceidratio"
        )
    argument = environ.get("OTEL_TRACES_SAMPLER_ARG", "").strip() or "1"
    try:
        ratio = float(argument)
    except ValueError:
        ratio = math.nan
    if not 0 <= ratio <= 1:
        raise InputError(f"OTEL_TRACES_SAMPLER_ARG is {argument[:40]!r}; use a number from 0 to 1")
    return ratio
