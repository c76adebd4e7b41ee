import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra.kube.client import ApiError, Client
from dra.kube.decoding import MAX_DEPTH, decode
from dra.kube.objects.meta import timestamp
from dra.kube.objects.resourceclaim import parse_claim
from dra.kube.quantity import LARGEST, quantity
from npu_observe.demo import objects
from tests.support import odd_objects, odd_reading

pytest.importorskip("cel_expr_python")


class Answers(Client):
    """Serves these objects as bytes that go through the client's own decoding."""

    def __init__(self, **stored):
        self.stored = stored

    async def get(self, path, query=None):
        *_, resource, name = path.split("/")
        if path == "/version":
            return {"minor": "35"}
        items = [
            decode(odd_objects.encoded({"status": {}, **each, "metadata": {**each["metadata"], "uid": "u"}}))
            for each in self.stored.get(name, self.stored.get(resource, ()))
        ]
        found = (
            {"items": items}
            if name in self.stored
            else next((i for i in items if i["metadata"]["name"] == name), None)
        )
        if found is None:
            raise ApiError("not found", 404)
        return found


@odd_objects.seeded(200)
@given(odd_objects.claims(), odd_objects.pods(), odd_objects.slices())
async def test_what_the_api_server_accepts_can_be_read_and_explained(claim, pod, resource_slice):
    sound_claim, sound_pod = odd_reading.BYSTANDER
    client = Answers(
        resourceclaims=[claim, sound_claim],
        pods=[pod, sound_pod],
        resourceslices=[resource_slice],
        deviceclasses=[odd_reading.CLASS],
        nodes=[{"metadata": {"name": odd_objects.NODE}, "spec": {}}],
        events=[],
    )
    await odd_reading.read_everything(client)


@odd_objects.seeded(100)
@given(st.text('[]{}"\\a'), st.sampled_from([MAX_DEPTH, 600, 10_000]))
def test_nesting_is_cut_at_one_depth_and_the_rest_is_kept(text, depth):
    word = json.dumps(text)
    decoded = decode(f'{{"a": {word}, "deep": {"[" * depth}{word}{"]" * depth}, "z": [{word}]}}'.encode())
    assert (decoded["a"], decoded["z"]) == (text, [text])
    assert json.dumps(decoded["deep"]) == "[" * MAX_DEPTH + "]" * MAX_DEPTH


def test_nulls_are_absent_and_text_is_always_unicode():
    data = (
        b'{"a": null, "b": [null, "\\ud83d", "\\ud83d\\ude00"], "\\udc00": "\xff", "n": ' + b"9" * 5000 + b"}"
    )
    assert decode(data) == {"b": ["\ufffd", "😀"], "\ufffd": "\ufffd", "n": float("inf")}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("4Gi", 2**32),
        ("1500m", 2),
        ("1E3", 1000),
        ("2E", 2 * 10**18),
        ("1e-999999", 1),
        ("0e999", 0),
        ("1e102", LARGEST),
        ("-1e" + "9" * 30, -LARGEST),
        ("9" * 5000, LARGEST),
        (str(LARGEST - 1), LARGEST - 1),
    ],
    ids=lambda each: str(each)[:12],
)
def test_quantities_round_up_and_stop_at_64_bits(text, value):
    assert quantity(text) == value


def test_a_time_that_cannot_be_real_is_absent():
    texts = ("0000-01-01T00:00:00Z", "9999-12-31T23:59:59Z", "1970-01-01T00:01:00Z")
    assert list(map(timestamp, texts)) == [None, None, 60]


@pytest.mark.parametrize(
    ("driver", "value", "error"),
    [
        ("other.example", "@deep-list", ""),
        (objects.DRIVER, "@deep-map", "the claim's config: nested deeper than the limit of 16 levels"),
        (objects.DRIVER, "\ud83d", "the claim's config: holds text that is not valid Unicode; correct it"),
    ],
    ids=["not ours", "deep", "surrogate"],
)
def test_only_our_own_config_can_refuse_a_claim(driver, value, error):
    claim = objects.claim("a", [objects.pod("n", "default", "a", {})], [objects.result("n", "npu-0")])
    claim["status"]["allocation"]["devices"]["config"] = [
        {"opaque": {"driver": driver, "parameters": {"kind": value}}}
    ]
    allocation = parse_claim(decode(odd_objects.encoded(claim)), objects.DRIVER, "n")
    assert (allocation.results[0].device, allocation.config_error) == ("npu-0", error)
