import pytest

from dra.vendors.ascend.machines import accelerator_type
from tests.support.snapshots import device


@pytest.mark.parametrize(
    ("count", "fields", "details", "expected"),
    [
        (8, {}, {"board_id": "0x30"}, "module-910b-8"),
        (8, {"hccs_group": None}, {"board_id": "0x3c"}, "module-910b-8"),
        (8, {}, {}, "module-910b-8"),
        (16, {}, {"board_id": "0x51"}, "module-910b-16"),
        (8, {"hccs_group": None}, {"board_id": "0x28"}, "card-910b-infer"),
        (16, {"series": "910C"}, {"mainboard_id": "0x18"}, "module-a3-16-super-pod"),
        (8, {"series": "910C"}, {"mainboard_id": "0x1c"}, "module-a3-8-super-pod"),
        (16, {"series": "910C"}, {}, None),
        (8, {}, {"board_id": "0x51"}, None),  # perhaps half of a machine with 16
        (7, {}, {"board_id": "0x30"}, None),
        (8, {"hccs_group": None}, {}, None),
        (8, {"series": "310P"}, {}, None),
    ],
)
def test_the_type_is_given_only_where_the_chips_settle_it(count, fields, details, expected):
    chips = [device(number, details=tuple(details.items()), **fields) for number in range(count)]
    assert accelerator_type(chips) == expected
