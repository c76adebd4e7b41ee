"""Names metrics as npu-exporter does: all are gauges, and most share one prefix."""

import functools

from npu_observe.metrics.exposition import Family, LabelScope


@functools.cache
def gauge(name: str) -> Family:
    return Family(name, "As in Ascend's npu-exporter.")


def add_info(
    scope: LabelScope, suffix: str, value: float | None, unit: float = 1, /, **labels: object
) -> None:
    scope.add(gauge(f"npu_chip_info_{suffix}"), in_units(value, unit), **labels)


def in_units(value: float | None, unit: float) -> float | None:
    return value if value is None or unit == 1 else round(value / unit, 6)
