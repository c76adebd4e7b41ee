import pytest

from dra.model.health import FaultChange, FaultEvent
from dra.model.readings import Ecc, FaultLevel, Health, Links, Reading
from dra.policy.config import DoubleBitRule, FlappingRule, HealthRules, LinkRule
from dra.policy.health import HealthContext, HealthTracker
from dra.policy.health_history import RoceLink
from dra.vendors.ascend.faults import FAULTS, LINK_DOWN

HBM, BUS_ERROR, HOUR = 0x80E01801, 0x80CB8009, 3600
SAMPLES = {"o": Reading(health=Health.OK), "X": Reading(health=Health.CRITICAL), "?": Reading(), "-": None}


class Chip:
    """A tracker that gets a sample every five seconds."""

    def __init__(self, *, cabled=True, **rules):
        self.tracker, self.rules, self.now = HealthTracker(FAULTS, 0.0), HealthRules(**rules), 0.0
        self.cabled, self.resetting = cabled, False

    @property
    def context(self):
        moment = {"now": self.now, "wall": 1e9 + self.now}
        return HealthContext(rules=self.rules, node_is_cabled=self.cabled, resetting=self.resetting, **moment)

    def sample(self, reading, **options):
        self.now += 5
        return self.tracker.update(reading, self.context, **options)

    def show(self, *codes, times=1, ecc=None):
        """Return the faults that passed."""
        reading = Reading(health=Health.OK, fault_codes=codes, ecc=ecc)
        return [code for _ in range(times) for code in self.sample(reading)]

    def errors(self, since_start, lifetime):
        zeros = (
            "single_bit",
            "lifetime_single_bit",
            "single_bit_isolated_pages",
            "double_bit_isolated_pages",
        )
        counts = {"double_bit": since_start, "lifetime_double_bit": lifetime} | dict.fromkeys(zeros, 0)
        self.show(ecc=Ecc(enabled=True, **counts))
        return self.tracker.cause

    def link(self, states, *, address=True):
        """One reading every 20 seconds: u for up, d for down. Return X where the chip is withheld."""
        seen = ""
        for state in states:
            self.now += 20
            self.tracker.note_links(Links(roce_up=state == "u", roce_has_address=address), self.context)
            seen += "X" if self.tracker.unhealthy else "."
        return seen

    def event(self, code, change):
        self.tracker.note_event(FaultEvent("npu-0", code, Health.ALARM, FaultChange(change)), self.context)

    def fail_and_recover(self):
        self.show(HBM, times=2)
        self.show(times=3)
        return self.tracker.cause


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
    chip, seen = Chip(), []
    tracker = chip.tracker
    for sample in samples:
        chip.sample(SAMPLES[sample])
        seen.append(
            ({True: "1", False: "0", None: "?"}[tracker.healthy(fresh=True)], "F" if tracker.failed else ".")
        )
    assert ["".join(column) for column in zip(*seen, strict=True)] == [healthy, failed]


def test_extra_samples_withhold_but_hasten_no_remedy_and_no_recovery():
    chip = Chip()
    chip.show()
    for _ in range(3):
        chip.sample(SAMPLES["X"], extra=True)
    assert (chip.tracker.cause, chip.tracker.failed) == ("chip-state", False)
    for _ in range(9):
        chip.sample(SAMPLES["o"], extra=True)
    assert chip.tracker.unhealthy


@pytest.mark.parametrize(
    ("samples", "apart", "unhealthy_after", "confirmed"),
    [
        ("oXXo", 0.5, 2, "..C."),
        ("oXXXX", 0.2, 2, "....C"),
        ("XoX?X-X", 0.5, 2, "......."),
        ("oXXXX", 0.5, 3, "....."),
    ],
)
def test_extra_samples_confirm_only_a_failure_that_lasts(samples, apart, unhealthy_after, confirmed):
    chip, seen = Chip(unhealthy_after=unhealthy_after), ""
    for sample in samples:
        chip.now += apart
        chip.tracker.update(SAMPLES[sample], chip.context, extra=True)
        seen += "C" if chip.tracker.failure_confirmed else "."
    assert (seen, chip.tracker.failed) == (confirmed, False)


@pytest.mark.parametrize(("code", "resetting"), [(BUS_ERROR, False), (HBM, True)])
def test_a_lesser_fault_or_one_during_a_reset_is_not_confirmed_early(code, resetting):
    chip = Chip()
    chip.resetting = resetting
    for _ in range(3):
        chip.sample(Reading(health=Health.ALARM, fault_codes=(code,)), extra=True)
        assert (chip.tracker.failure_confirmed, chip.tracker.awaits_confirmation) == (False, False)


def test_a_patient_rule_confirms_a_failure_by_its_regular_samples():
    chip = Chip(unhealthy_after=3)
    chip.show(HBM, times=2)
    assert not chip.tracker.failure_confirmed
    chip.show(HBM)
    assert chip.tracker.failure_confirmed


@pytest.mark.parametrize(("unhealthy_after", "cause"), [(2, "fault-code"), (5, None)])
def test_an_event_that_stands_needs_no_sample(unhealthy_after, cause):
    chip = Chip(unhealthy_after=unhealthy_after)
    chip.show()
    chip.event(HBM, "raised")
    chip.tracker.confirm_events(chip.context)
    assert (chip.tracker.cause, chip.tracker.failed) == (cause, False)
    assert (chip.show(times=4), chip.tracker.counts.total) == ([] if cause else [HBM], 1)


@pytest.mark.parametrize(
    "changes", [["once"], ["raised", "cleared"], ["raised", "raised", "cleared", "cleared"]]
)
def test_a_fault_between_samples_is_told_and_counted_once(changes):
    chip = Chip()
    for change in changes:
        chip.event(HBM, change)
        chip.event(LINK_DOWN, change)
    chip.tracker.confirm_events(chip.context)
    assert (chip.show(times=5), chip.tracker.counts.total, chip.tracker.unhealthy) == ([HBM], 1, False)


def test_a_sample_that_predates_an_event_does_not_make_two_faults_of_one():
    chip = Chip()
    chip.event(HBM, "raised")
    assert chip.show() + chip.show(HBM, times=2) + chip.show(times=5) == []
    assert chip.tracker.counts.total == 1


def test_a_brief_fault_is_told_also_on_a_chip_that_is_withheld_for_another():
    chip = Chip()
    chip.show(HBM)
    chip.event(BUS_ERROR, "once")
    assert chip.show(HBM, times=3) == [BUS_ERROR]


@pytest.mark.parametrize(("code", "cause"), [(HBM, "flapping"), (BUS_ERROR, None)])
def test_brief_faults_make_a_chip_flap_unless_a_tenant_can_cause_them(code, cause):
    chip = Chip()
    for _ in range(3):
        assert chip.show() + chip.show(code) + chip.show() == [code]
    assert (chip.tracker.cause, chip.tracker.counts.total) == (cause, 3)


def test_a_flapping_chip_is_released_by_time_or_by_a_person():
    chip = Chip()
    assert [chip.fail_and_recover() for _ in range(3)] == [None, None, "flapping"]
    assert chip.tracker.reason == "it is flapping: it failed 3 times in 24 hours"
    for hours, cause in ((47, "flapping"), (1, None)):
        chip.now += hours * HOUR
        chip.show()
        assert chip.tracker.cause == cause
    assert [chip.fail_and_recover() for _ in range(3)] == [None, None, "flapping"]
    chip.tracker.release()
    assert (chip.tracker.since, chip.fail_and_recover(), chip.tracker.counts.total) == (None, None, 7)


@pytest.mark.parametrize(
    ("rule", "hours", "last"),
    [
        (FlappingRule(), 13, None),
        (FlappingRule(enabled=False), 0, None),
        (FlappingRule(faults=1, release_seconds=0), 999, "flapping"),
    ],
)
def test_the_flapping_rule_follows_its_settings(rule, hours, last):
    chip = Chip(flapping=rule)
    for _ in range(4):
        chip.fail_and_recover()
        chip.now += hours * HOUR
    chip.show()
    assert chip.tracker.cause == last


def test_what_a_reset_or_a_busy_chip_shows_is_not_counted():
    chip = Chip()
    for reading in [Reading(not_ready="busy")] * 2 + [SAMPLES["o"]] * 3:
        chip.sample(reading)
    chip.link("u")
    chip.resetting = True
    chip.event(HBM, "once")
    chip.fail_and_recover()
    assert (chip.link("ddd"), chip.show(times=3), chip.tracker.counts.total) == ("...", [], 0)


def test_only_double_bit_errors_since_the_chips_start_or_release_count():
    chip = Chip()
    assert [chip.errors(0, 7), chip.errors(1, 8)] == [None, "double-bit-errors"]
    chip.show()  # the counts could not be read
    assert (chip.tracker.reason, chip.tracker.failed) == ("its memory has 1 new double-bit error", False)
    chip.tracker.release()
    assert [chip.errors(1, 8), chip.errors(2, 9), chip.errors(0, 9)] == [None, "double-bit-errors", None]
    assert chip.errors(1, 1) == "double-bit-errors"  # another chip in the same slot
    assert Chip(double_bit=DoubleBitRule(errors=3)).errors(2, 2) is None
    assert Chip(double_bit=DoubleBitRule(enabled=False)).errors(9, 9) is None


@pytest.mark.parametrize(
    ("states", "address", "cabled", "withheld"),
    [
        ("udduuuu", False, True, "..XXXX."),
        ("ududu", True, True, "....."),
        ("ddd", True, True, ".XX"),
        ("dduuduuuu", True, True, ".XXXXXXX."),
        ("ddd", False, True, "..."),
        ("ddd", True, False, "..."),
    ],
)
def test_a_link_that_should_be_up_and_stays_down_withholds_its_chip(states, address, cabled, withheld):
    assert Chip(cabled=cabled).link(states, address=address) == withheld
    assert "X" not in Chip(link=LinkRule(enabled=False)).link(states)


def test_one_old_link_reading_proves_nothing_but_the_fault_code_does():
    chip = Chip()
    chip.link("ud")
    chip.show(times=10)
    assert (chip.tracker.cause, chip.tracker.link.in_doubt) == (None, True)
    chip.link("u")
    chip.show(LINK_DOWN, times=5)
    assert chip.tracker.cause == "link-down"
    chip.show(times=13)
    assert chip.tracker.cause is None


def test_a_link_may_fail_five_times():
    chip = Chip(link=LinkRule(up_seconds=0))
    assert chip.link("u" + "ddu" * 5) == "." + ".X." * 4 + ".XX"
    assert "its RoCE link went down 5 times" in chip.tracker.reason


@pytest.mark.parametrize(("address", "after"), [(True, "XX"), (False, "..")])
def test_a_release_gives_up_a_link_only_if_it_has_no_address(address, after):
    chip = Chip()
    chip.link("udd", address=address)
    chip.tracker.release()
    assert chip.link("dd", address=address) == after


@pytest.mark.parametrize("unseen", ["reset", "restart"])
@pytest.mark.parametrize(
    ("states", "address", "after"), [("ddd", True, "XXX"), ("ddd", False, "..."), ("u", True, ".")]
)
def test_a_release_waits_until_the_link_has_been_read(unseen, states, address, after):
    chip = Chip()
    chip.link("udd")
    if unseen == "reset":
        chip.resetting = True
        chip.show()
        chip.resetting = False
    else:
        chip.tracker.link = RoceLink(was_up=True, reason=chip.tracker.reason)
        chip.show(LINK_DOWN)  # a sample knows the state, but not the address
    chip.tracker.release()
    assert (chip.tracker.cause, chip.tracker.link.in_doubt) == ("link-down", True)
    chip.show()
    assert chip.link(states, address=address) == after


def test_every_code_that_a_reset_can_cure_asks_for_one_and_no_other_does():
    for code, known in FAULTS.known.items():
        (chip := Chip()).show(code, times=13)
        assert chip.tracker.wants_reset == (known.level != "ignore" and known.reset != "useless"), hex(code)


@pytest.mark.parametrize(("code", "samples"), [(0x8C084E00, 2), (BUS_ERROR, 13)])
def test_a_reset_for_a_cordon_code_waits_and_needs_a_known_fault(code, samples):
    (chip := Chip()).show(code, times=samples - 1)
    chip.sample(Reading(health=Health.OK, fault_codes=(code,)), extra=True)
    assert not chip.tracker.wants_reset
    chip.show(code)
    assert (chip.tracker.wants_reset, chip.tracker.failed) == (True, False)
    chip.sample(None)
    assert not chip.tracker.wants_reset
    chip.show(code, times=2)
    assert chip.tracker.wants_reset
    chip.show()
    chip.show(code, times=samples - 1)
    assert not chip.tracker.wants_reset


@pytest.mark.parametrize("code", [0x40F84E00, 0x8C084E00, 0x81078605])
def test_a_code_that_a_person_has_set_to_cordon_asks_for_no_reset(code):
    (chip := Chip(fault_levels={code: FaultLevel.CORDON})).show(code, times=20)
    assert (chip.tracker.unhealthy, chip.tracker.wants_reset) == (True, False)


def test_the_advice_on_a_reset_lasts_as_long_as_the_verdict():
    (chip := Chip()).show(0x80E18402, times=2)
    chip.sample(None)
    assert chip.tracker.advice == "useless"
    chip.show(times=3)
    assert chip.tracker.advice is None
    chip.link("uddd")
    assert chip.tracker.advice == "useless"
    chip.errors(1, 1)
    assert chip.tracker.advice == "may-help"


def test_a_bad_state_whose_codes_could_not_be_read_is_not_confirmed_early():
    """The codes may be harmless ones that explain the state."""
    chip, blind = Chip(), Reading(health=Health.ALARM, failed_calls=("fault_codes",))
    chip.sample(Reading(health=Health.ALARM, fault_codes=(0x81078605,)))
    chip.sample(blind)
    chip.sample(blind, extra=True)
    assert not chip.tracker.failure_confirmed
    chip.sample(blind)
    assert chip.tracker.failure_confirmed
