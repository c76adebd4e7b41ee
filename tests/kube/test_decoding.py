import json

from hypothesis import example, given, settings
from hypothesis import strategies as st

from dra.kube.decoding import MAX_DEPTH, decode

TEXT = st.lists(st.sampled_from(['"', "\\", "[", "]", "{", "}", ":", "null", "é", "\ud83d", "😀"])).map(
    "".join
)
VALUES = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=8,
)


def nested(depth, filler):
    return [filler, nested(depth - 1, filler)] if depth else 0


@settings(max_examples=200, derandomize=True, deadline=None)
@given(VALUES)
@example(nested(MAX_DEPTH - 1, ""))
@example(nested(MAX_DEPTH, ""))
@example(nested(MAX_DEPTH, '\\"]\\'))
def test_the_quick_way_agrees_with_the_careful_one(value):
    data = json.dumps({"a": value}, separators=(",", ":")).encode()
    assert decode(data) == decode(b" " + data)  # the space alone rules out the quick way
