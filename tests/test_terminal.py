from hypothesis import given, settings
from hypothesis import strategies as st

from npu_observe.terminal import clip, printable, table, width


def test_control_and_direction_characters_are_spelt_out():
    assert printable("训练 é\x1b]0;x\x07\n\x9b\u202e\udcff") == r"训练 é\x1b]0;x\x07\n\x9b\u202e\udcff"


def test_columns_line_up_around_wide_and_escaped_text():
    assert table(("POD", "N"), [("训练", 1), ("e\u0301", None), ("a\tbc", "")]).split("\n") == [
        "POD    N",
        "训练   1",
        "e\u0301      -",
        "a\\tbc",
    ]


@settings(derandomize=True, deadline=None)
@given(st.text(), st.integers(1, 30))
def test_any_text_becomes_printable_and_fits(text, columns):
    clipped = clip(printable(text), columns)
    assert clipped.isprintable()
    assert width(clipped) <= columns
    assert printable(text).startswith(clipped.removesuffix("…"))
