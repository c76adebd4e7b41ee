import dataclasses
import re

import pytest

from dra.model.reports import Event
from tests.support import traced
from tests.support.snapshots import NO_API_SERVER

MARKUP = """"><img src=x onerror="document.title='owned'"><script>alert(1)</script>&amp;"""


def test_it_shows_chips_tenants_and_the_latest_waterfall_with_nothing_from_outside(browser, node):
    browser.open(node.url)
    browser.wait_for("#trace h3", "team-a/train")
    assert browser.texts("#totals dd") == [
        "1 of 2",
        "50% to 2 claims",
        "40% on 1 of 2 chips",
        "12 of 32 GiB on 1 of 2 chips",
    ]
    assert browser.texts(".tenant") == [
        "team-a/train near quota Cores 40% / 50% Memory 15 / 16 GiB",
        "team-a/old Cores 0% / 50% Memory 0 / 16 GiB",
    ]
    assert "unhealthy" in browser.texts(".chip")[0]
    assert "Cores – Memory – / 32 GiB" in browser.texts(".chip")[0]  # noqa: RUF001
    assert "simulated chips" in browser.texts("#identity")[0]
    assert browser.texts(".span")[:7] == [
        "npu.allocation ~16 s",
        "npu.schedule ~8 s",
        "wait for kubelet ~2 s",
        "npu.prepare 4.0 ms",
        "wait for retry 2.0 s",
        "npu.prepare 6.0 ms",
        "npu.container.start main ~4 s",
    ]
    widths = browser.evaluate("[...document.querySelectorAll('.lane i')].map(bar => bar.offsetWidth)")
    assert widths[1] / widths[0] == pytest.approx(0.5, abs=0.01)
    assert browser.complaints == []
    assert {url.partition(node.url)[0] for url in browser.requests} == {""}


def test_an_allocation_can_be_chosen_and_the_page_filtered(browser, node):
    browser.open(node.url)
    browser.wait_for("a.row", "broken")
    browser.evaluate("document.querySelectorAll('a.row')[1].click()")
    browser.wait_for("#trace .reason", "no hard vNPU template matches")
    browser.evaluate("document.querySelectorAll('a.tenant')[1].click()")
    browser.wait_for("#trace", f"Trace {node.claims['old'].trace_id} is not among the recent")

    browser.evaluate("document.getElementById('filter').focus()")
    browser.send("Input.insertText", text="Done")
    browser.wait_for("#trace", "Peak memory 3 GiB")
    assert len(browser.texts("a.row")) == 1
    assert browser.texts("#chips") == ["No chip or tenant matches."]


def test_each_chip_shows_its_history_which_stays_open_as_it_grows(browser, node):
    node.add_history()
    browser.open(node.url, width=390)
    browser.wait_for(".history summary", "History (2) pod evicted")
    assert browser.texts(".history summary")[0].startswith("History (1) reset")
    assert browser.texts(".history li") == []

    browser.evaluate("document.querySelector('[data-key=npu-0] summary').click()")
    assert browser.texts(".history li p") == [
        "evicted pod team-a/train",
        "Pods: team-a/train (Job/train)",
        "npu-0 is unhealthy: fault 80E01801",
        "Pods: team-a/old, team-a/train",
    ]
    assert browser.evaluate("document.querySelector('[data-key=npu-0] time').dateTime").startswith(
        "2027-01-15T08:00"
    )

    node.state = traced.node(
        node.clock, devices=(traced.chip(node.clock, healthy=False, health_reason="hot"),)
    )
    for _ in range(20):
        node.history.observe(Event("DeviceFaultPassed", "a fault came and went", device="npu-0"))
    browser.wait_for(".history .note", "2 older: npu-observe history npu-0")
    assert browser.texts(".history li b") == ["Fault passed"] * 20
    assert browser.evaluate("document.documentElement.scrollWidth") <= 390
    assert browser.complaints == []


def test_the_filter_finds_the_chip_of_a_pod_that_is_gone(browser, node):
    node.add_history()
    node.state = dataclasses.replace(node.state, claims=())
    browser.open(node.url)
    browser.wait_for(".chip", "npu-1")
    browser.evaluate("document.getElementById('filter').focus()")
    browser.send("Input.insertText", text="team-a/old")
    browser.wait_for("#allocations", "Nothing matches “team-a/old” in the 3 recent allocations")
    assert browser.texts(".chip h3") == ["npu-0"]


def test_names_stay_text(browser, node):
    node.add_names(f"{MARKUP}\u202e")
    browser.open(node.url)
    browser.wait_for("#trace h3", MARKUP)
    browser.evaluate("document.querySelector('.history summary').click()")
    for selector in (
        "h1",
        ".history li p",
        ".history li .muted",
        ".problem",
        ".chip .reason",
        ".tenant",
        "a.row",
        "#trace .reason",
        ".span .muted",
    ):
        assert any(f"{MARKUP}\\u{{202e}}" in text for text in browser.texts(selector)), selector
    assert browser.evaluate("document.querySelectorAll('main img, main script, [onerror]').length") == 0
    assert browser.evaluate("document.documentElement.scrollWidth") <= 1400
    assert browser.complaints == []


def luminance(colour):
    channels = [int(value) / 255 for value in re.findall(r"\d+", colour)[:3]]
    linear = [value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4 for value in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_is_legible_in_either_scheme_and_fits_a_phone(browser, node, scheme):
    browser.open(node.url, scheme=scheme, width=390)
    browser.wait_for("#trace h3")
    card = luminance(browser.evaluate("getComputedStyle(document.querySelector('.card')).backgroundColor"))
    assert (card > 0.5) == (scheme == "light")
    colours = browser.evaluate("[...document.querySelectorAll('main *')].map(e => getComputedStyle(e).color)")
    for colour in set(colours):
        darker, lighter = sorted((card, luminance(colour)))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, colour
    assert browser.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_share_without_a_core_quota_is_not_called_invisible(browser, node):
    claim = node.claims["train"]
    shares = tuple(dataclasses.replace(share, core_ratio=None) for share in claim.shares)
    node.state = dataclasses.replace(node.state, claims=(dataclasses.replace(claim, shares=shares),))
    browser.open(node.url)
    browser.wait_for(".tenant", "team-a/train")
    assert "not visible" not in browser.texts("main")[0]
    assert browser.texts("#totals dd")[1] == "– to 1 claim, not all with a known core quota"  # noqa: RUF001


def test_an_observer_that_cannot_see_claims_says_so(browser, node):
    node.state = dataclasses.replace(
        node.state, driver="none", claims=(), pods={}, unknown_holders=NO_API_SERVER
    )
    browser.open(node.url)
    browser.wait_for(".chip", "Claims are not visible")
    assert browser.texts("#totals dd")[1] == "– Claims are not visible"  # noqa: RUF001
