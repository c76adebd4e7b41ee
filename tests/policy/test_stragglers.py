import pytest

from dra.policy.stragglers import Pace, stragglers

USUAL = Pace(0.9, 1800, 200)


@pytest.mark.parametrize(
    ("odd", "signals"),
    [
        (Pace(0.64, 1800, 200), ["use"]),
        (Pace(0.66, 1630, 200), None),
        (Pace(0.9, 1610, 200), ["clock"]),
        (Pace(0.9, 1800, 100), ["link"]),
        (Pace(0.5, 800, 0), ["use", "clock", "link"]),
        (Pace(0, 800, 200), ["use"]),  # an idle chip's clock says nothing
        (Pace(), None),
    ],
)
def test_one_chip_among_four(odd, signals):
    assert stragglers({"a": USUAL, "b": USUAL, "c": USUAL, "odd": odd}) == (
        {"odd": signals} if signals else {}
    )


def test_the_busy_chip_for_which_the_others_wait_is_the_straggler():
    assert stragglers({0: Pace(0.2), 1: Pace(1.0), 2: Pace(0.25)}) == {1: ["use"]}


def test_of_two_chips_only_the_slower_clock_or_link_tells_which():
    assert stragglers({0: USUAL, 1: Pace(0.2, 1800, 200)}) == {}
    assert stragglers({0: USUAL, 1: Pace(0.9, 1200, 100)}) == {1: ["clock", "link"]}


def test_servers_without_cables_have_no_slow_link():
    assert stragglers(dict.fromkeys(range(3), Pace(0.9, 1800, 0))) == {}
