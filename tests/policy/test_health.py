import pytest

from dra.model.readings import FaultLevel, Health, Reading
from dra.policy.config import HealthRules
from dra.policy.health import HealthTracker, level_of
from dra.vendors.ascend.spec import ASCEND

SAMPLES = {"o": Reading(health=Health.OK), "X": Reading(health=Health.CRITICAL), "?": Reading(), "-": None}


@pytest.mark.parametrize(
    ("samples", "healthy", "failed"),
    [
        ("oXoXoX", "111111", "......"),
        ("oXXooXooo", "110000001", "..F......"),
        ("XXooo", "00001", ".F..."),
        ("oX?XX", "11?00", "....F"),
        ("oX-X-X", "111000", "......"),
        ("oXX?-oo?ooo", "11000000001", "..F........"),
        ("?-o", "??1", "..."),
    ],
)
def test_hysteresis_works_both_ways_and_unknown_decides_nothing(samples, healthy, failed):
    tracker, seen = HealthTracker({}, 0.0), []
    for sample in samples:
        tracker.update(SAMPLES[sample], HealthRules(), 0.0)
        seen.append(
            ({True: "1", False: "0", None: "?"}[tracker.healthy(fresh=True)], "F" if tracker.failed else ".")
        )
    assert ["".join(column) for column in zip(*seen, strict=True)] == [healthy, failed]


@pytest.mark.parametrize(
    ("health", "codes", "expected"),
    [
        ("warning", (), "ignore"),
        ("alarm", None, "fail"),
        ("alarm", (0x81078603,), "ignore"),
        ("alarm", (0x81078603, 0x1234), "fail"),
        ("warning", (0x1234,), "ignore"),
        ("ok", (0x8118043C, 0x80E18402), "fail"),
        ("unknown", (0x80E18402,), "fail"),
        ("unknown", (0x81078603,), None),
        ("critical", (0xABCD,), "cordon"),
    ],
)
def test_the_worst_code_decides_and_unlisted_ones_follow_the_chips_state(health, codes, expected):
    rules = HealthRules(fault_levels={0xABCD: FaultLevel.CORDON})
    assert level_of(Reading(health=Health(health), fault_codes=codes), rules, ASCEND.fault_levels) == expected
