"""The page as someone on call uses it: by address, filter and keyboard, on a full node, through outages."""

import contextlib
import dataclasses
import json
import time
from http.client import HTTPConnection

import pytest

from dra.model.claims import PodRef
from dra.model.readings import Process
from tests.support import traced
from tests.support.real_node import until
from tests.support.traced import GIB

REPLICA = "embedding-server-bge-large-7d9f8c6b5d-x7k{:02}"


def allocate(node, name, device="npu-0"):
    claim = traced.claim(name, shares=(dataclasses.replace(traced.HALF, device=device),))
    node.tracer.observe(traced.prepare(node.clock, claim))
    return claim


def opened(browser, url, **options):
    browser.open(url, **options)
    browser.wait_for("#trace > *")


def test_the_address_names_what_is_shown_and_opens_on_it(browser, node):
    train, done = (node.claims[name].trace_id for name in ("train", "done"))
    opened(browser, node.url, height=400)
    assert browser.evaluate("[location.hash, scrollY]") == [f"#{train}", 0]
    allocate(node, "newer")
    browser.wait_for("a.row", "newer")
    assert browser.texts("#trace h3") == ["team-a/train"]

    browser.type("#filter", "done")
    browser.wait_for("#trace h3", "team-a/done")
    address = browser.evaluate("location.href")
    assert address == f"{node.url}/?filter=done#{done}"
    browser.type("#filter", "dnoe")
    browser.wait_for("#allocations", "Nothing matches “dnoe”")
    assert (browser.texts("#trace h3"), browser.evaluate("location.hash")) == ([], "")

    release = node.tracer.find(done).operations[-1][0].trace_id
    for url in (address, f"{node.url}/#{done[:8].upper()}", f"{node.url}/#{release}"):
        opened(browser, url, height=400, width=800)
        assert (browser.texts("#trace h3"), browser.evaluate("location.hash")) == (
            ["team-a/done"],
            f"#{done}",
        )
        assert browser.is_in_view("#trace h3")
    opened(browser, f"{node.url}/#nonsense")
    assert "Trace nonsense is not among the recent" in browser.texts("#trace")[0]


def test_the_filter_takes_states_ids_whole_chip_names_and_later_pods(browser, node):
    allocate(node, "on-one", "npu-1")
    shared = allocate(node, "worker-npu-1x", "npu-10")
    shared = dataclasses.replace(shared, pods=(*shared.pods, PodRef("second", "2"), PodRef("third", "3")))
    chips = tuple(traced.chip(node.clock, name) for name in ("npu-0", "npu-1", "npu-10"))
    node.state = traced.node(node.clock, [shared], devices=chips)
    node.tracer.observe(node.state)
    node.run(node.tracer.tick())
    opened(browser, node.url)
    for text, rows, cards in (
        ("failed", ["team-a/broken"], []),
        (node.claims["done"].trace_id[:12], ["team-a/done"], []),
        ("NPU-1", ["team-a/on-one"], ["npu-1"]),
        ("third", ["team-a/third +2"], ["npu-10"]),
        ("npu-0 released", ["team-a/done"], []),
    ):
        browser.type("#filter", text)
        assert (browser.texts("a.row .holder"), browser.texts(".chip h3")) == (rows, cards), text


@pytest.mark.parametrize("width", [360, 1280])
def test_a_full_chip_shows_its_worst_tenants_first_and_cuts_no_name(browser, node, width):
    claims = [allocate(node, REPLICA.format(number), "npu-1") for number in range(12)]
    used = {8: 15 * GIB, 10: 17 * GIB}
    processes = tuple(Process(n, used.get(n, GIB), each.pods[0].uid) for n, each in enumerate(claims))
    chips = (
        traced.chip(node.clock, "npu-0"),
        traced.chip(node.clock, "npu-1", processes),
        traced.troubled_chip(node.clock, "npu-2"),
    )
    node.state = traced.node(node.clock, claims, devices=chips)
    opened(browser, node.url, width=width)
    assert browser.texts(".chip h3") == ["npu-2", "npu-1", "npu-0"]
    assert browser.texts(".verdict") == ["warning", "healthy", "healthy"]
    assert "it is at 104 °C, above 85 °C" in browser.texts(".chip.is-warn .reason")
    assert browser.texts(".chip.is-warn .count") == ["12 tenants 1 over quota 1 near quota"]
    assert browser.texts(".tenant .holder")[:3] == [f"team-a/{REPLICA.format(n)}" for n in (10, 8, 0)]
    assert browser.cut_off(".holder, h3, .name, .figure") == []
    gaps = browser.evaluate(
        "[...document.querySelectorAll('.meter')]"
        ".map(e => [...e.children].map(c => c.getBoundingClientRect()))"
        ".map(([label, figure]) => figure.top >= label.bottom ? 99 : figure.left - label.right)"
    )
    assert min(gaps) >= 5


def test_a_focused_row_stays_itself_and_in_view_while_newer_ones_push_it_down(browser, node):
    opened(browser, node.url, height=1200)
    browser.evaluate("document.querySelectorAll('a.row')[2].focus()")
    for number in range(60):
        allocate(node, f"newer-{number}")
    browser.wait_for("#allocations .note", "Showing 52 of 63.")
    assert browser.texts("a.row:focus .holder") == ["team-a/done"]
    assert browser.is_in_view("a.row:focus")
    browser.press_enter()
    browser.wait_for("#trace h3", "team-a/done")
    assert browser.texts("a.row:focus .holder") == ["team-a/done"]

    browser.evaluate("document.querySelector('#show-all').click()")
    assert len(browser.texts("a.row")) == 63
    browser.evaluate("document.querySelector('#allocations').scrollTop = 130")
    browser.evaluate("document.querySelectorAll('a.row')[4].focus()")
    assert browser.is_in_view("a.row:focus"), "it is under the list's header"
    browser.evaluate("document.querySelector('.span').focus()")
    browser.press_enter()
    assert "npu.claim.name done-npu" in browser.texts(".attributes")[0]


def test_an_outage_keeps_the_readers_place_and_tells_the_figures_age(browser, node):
    opened(browser, node.url, height=400)
    browser.evaluate("document.querySelectorAll('a.row')[1].focus()")
    node.stop()
    browser.wait_for("#outage", "does not answer")
    assert "The figures below are from" in browser.texts("#outage")[0]
    assert browser.is_in_view("#outage")
    assert browser.is_in_view("a.row:focus")
    assert browser.texts("#live.stale a.row:focus .holder") == ["team-a/broken"]
    node.state = dataclasses.replace(node.state, devices=(), not_ready=("no chips found; tried dcmi",))
    node.serve(node.server.port)
    browser.wait_for("#chips", "No chips were found")
    assert browser.texts(".problem") == ["no chips found; tried dcmi"]
    assert browser.texts("#live:not(.stale) a.row:focus .holder") == ["team-a/broken"]

    # The reader returns to the tab after ten minutes, and the daemon has frozen.
    node.loop.call_soon_threadsafe(time.sleep, 1)
    browser.evaluate(
        "(now => Date.now = () => now() + 600e3)(Date.now);"
        "document.dispatchEvent(new Event('visibilitychange'));"
        "window.shown = document.querySelector('#outage').innerText"
    )
    assert "The figures below are from 10 min ago." in browser.evaluate("shown")


def test_a_changed_token_brings_one_form_that_keeps_what_is_typed(browser, node, tmp_path):
    (token := tmp_path / "token").write_text("first-0123456789")
    node.serve(token_file=token)
    opened(browser, node.url.replace("//", "//me:first-0123456789@"))
    token.write_text("second-0123456789")
    browser.wait_for("#outage", "You are signed out")
    assert "--token-file" in browser.texts("#sign-in")[0]
    browser.type("#token", "wrong")
    browser.press_enter()
    browser.type("#token", "second-")
    asked = len(browser.requests)
    until(lambda: browser.evaluate("1") and len(browser.requests) > asked + 3, "another poll")
    browser.send("Input.insertText", text="0123456789 ")
    browser.press_enter()
    until(lambda: not browser.texts("#connection > *"), "the form to go")
    assert "second" not in json.dumps(
        browser.evaluate("[location.href, {...localStorage}, {...sessionStorage}]")
    )


def test_only_a_request_that_is_not_the_pages_own_opens_the_browsers_prompt(node, tmp_path):
    (token := tmp_path / "token").write_text("first-0123456789")
    node.serve(token_file=token)
    for headers, has_prompt in (({}, True), ({"X-Requested-With": "npu-observe"}, False)):
        with contextlib.closing(HTTPConnection("127.0.0.1", node.server.port)) as connection:
            connection.request("GET", "/api/v1/node", headers=headers)
            answer = connection.getresponse()
            assert (answer.status, "Basic" in answer.getheader("WWW-Authenticate")) == (401, has_prompt)
