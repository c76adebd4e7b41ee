import dataclasses
import json
import urllib.error
import urllib.request

import pytest

from tests.support import odd_values, traced


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/api/v1/allocations?limit=-1", 400),
        ("/api/v1/allocations?limit=%C2%B2", 400),
        ("/api/v1/history?limit=many", 400),
        ("/api/v1/history?device=npu-9", 404),
        ("/api/v1/allocations/absent", 404),
        ("/assets/..%2Froutes.py", 404),
    ],
)
def test_a_bad_request_is_refused(node, path, status):
    with pytest.raises(urllib.error.HTTPError) as refusal:
        urllib.request.urlopen(node.url + path)
    with refusal.value as answer:
        assert answer.status == status


def test_the_list_of_allocations_can_be_limited(node):
    with urllib.request.urlopen(f"{node.url}/api/v1/allocations?limit=2") as answer:
        assert [each["pods"] for each in json.load(answer)["allocations"]] == [["train"], ["broken"]]


def strict_json(url):
    """The answer as a browser reads it, which knows neither NaN nor Infinity."""
    with urllib.request.urlopen(url) as answer:
        return json.load(answer, parse_constant=pytest.fail)


@pytest.mark.parametrize("number", odd_values.NUMBERS, ids=lambda number: f"{number:g}")
def test_a_number_that_json_cannot_hold_is_null(node, number):
    claim = traced.claim("odd", shares=(dataclasses.replace(traced.HALF, core_ratio=number),))
    node.tracer.observe(traced.prepare(node.clock, claim))
    node.state = traced.node(node.clock, [claim])
    assert strict_json(f"{node.url}/api/v1/node")["chips"][0]["tenants"][0]["core_quota_ratio"] is None
    assert strict_json(f"{node.url}/api/v1/allocations/{claim.trace_id}")["core_quota_ratio"] is None


@pytest.mark.parametrize("text", odd_values.TEXTS, ids=lambda text: ascii(text[:10]))
def test_odd_names_are_served_as_they_are(node, text):
    claim = node.add_names(text)
    assert strict_json(f"{node.url}/api/v1/node")["node"] == text
    assert strict_json(f"{node.url}/api/v1/allocations/{claim.trace_id}")["pods"] == [text]
