from collections import Counter

import pytest

from dra.model.readings import FaultLevel, Health, Reading
from dra.policy.config import HealthRules
from dra.policy.faults import fault_reason, level_of, reset_advice
from dra.vendors.ascend.faults import FAULTS

RULES = HealthRules(fault_levels={0xABCD: FaultLevel.CORDON, 0x80818C00: FaultLevel.IGNORE})


@pytest.mark.parametrize(
    ("health", "codes", "level", "advice"),
    [
        ("warning", (), "ignore", None),
        ("alarm", None, "fail", "may-help"),
        ("alarm", (0x81078603,), "ignore", None),
        ("alarm", (0x81078603, 0x1234), "fail", "may-help"),
        ("warning", (0x1234,), "ignore", None),
        ("ok", (0x8118043C, 0x80E18402), "fail", "useless"),
        ("unknown", (0x80E18402,), "fail", "useless"),
        ("unknown", (0x81078603,), None, None),
        ("critical", (0xABCD,), "cordon", "may-help"),
        ("ok", (0x80F78009,), "fail", "needed"),
        ("warning", (0x8C0E4E00,), "cordon", "needed"),
        ("alarm", (0x80BD8000,), "cordon", "may-help"),
        ("alarm", (0x80E20207,), "ignore", None),
        ("critical", (0x40F84E00, 0x80E18402), "fail", "useless"),
        ("critical", (0x40F84E00, 0x80818C00, 0x80E01801), "fail", "needed"),
    ],
)
def test_the_worst_code_decides_and_unlisted_ones_follow_the_chips_state(health, codes, level, advice):
    reading = Reading(health=Health(health), fault_codes=codes)
    assert (level_of(reading, RULES, FAULTS), reset_advice(reading, RULES, FAULTS)) == (level, advice)


def test_the_table_has_all_of_mindclusters_codes():
    assert Counter(each.level for each in FAULTS.known.values()) == {
        "fail": 401,
        "cordon": 256,
        "ignore": 145,
    }


@pytest.mark.parametrize(
    ("code", "meaning"),
    [
        (0x80E01801, "HBM: uncorrectable error"),
        (0xA8028802, "HBM: uncorrectable error"),
        (0x40F84E00, "chip: no heartbeat"),
        (0x81078603, "RoCE port: link down"),
        (0x80CB8009, "vector core: bus error, often from software"),
        (0x8F180201, ""),
        (0xA4140007, ""),
        (0x110001024, ""),
    ],
)
def test_a_code_has_a_meaning_only_where_the_driver_tells(code, meaning):
    assert FAULTS.meaning(code) == meaning


def test_a_reason_starts_with_the_code_that_matters_and_stays_short():
    harmless = [code for code, known in FAULTS.known.items() if known.level is FaultLevel.IGNORE][:127]
    reason = fault_reason(Reading(health=Health.CRITICAL, fault_codes=(*harmless, 0x80E18402)), RULES, FAULTS)
    assert reason.startswith("the chip's health is critical, with fault codes 80E18402 (HBM: too many bad")
    assert reason.endswith(" and 123 more; a reset will not help")


def test_a_chip_that_a_code_withholds_is_not_said_to_be_ok():
    reason = fault_reason(Reading(health=Health.OK, fault_codes=(0x8118043C,)), RULES, FAULTS)
    assert reason.startswith("the chip has fault codes 8118043C")
