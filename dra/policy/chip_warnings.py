"""Finds what is wrong with a chip besides the reasons for which it is unhealthy."""

from collections.abc import Iterator

from dra.model.health import FaultTable, HealthCause
from dra.model.readings import Health, Reading
from dra.policy.faults import reported_state
from dra.util.wording import counted

HOT_CELSIUS = 85
_BY_REPORT = (HealthCause.FAULT_CODE, HealthCause.CHIP_STATE, HealthCause.NOT_READY)


def heat_warning(reading: Reading) -> str:
    heat = reading.temperature_celsius
    return f"it is at {heat:.0f} °C, above {HOT_CELSIUS} °C" if heat and heat > HOT_CELSIUS else ""


def chip_warnings(reading: Reading, cause: HealthCause | None, table: FaultTable) -> Iterator[str]:
    """`cause` tells why the chip is unhealthy, and that is not repeated."""
    if cause not in _BY_REPORT and (reading.fault_codes or reading.health not in (Health.OK, Health.UNKNOWN)):
        yield reported_state(reading, reading.fault_codes or (), table)
    if heat := heat_warning(reading):
        yield heat
    if cause is not HealthCause.DOUBLE_BIT_ERRORS and reading.ecc and reading.ecc.double_bit:
        yield f"its memory has had {counted(reading.ecc.double_bit, 'double-bit error')} since it started"
