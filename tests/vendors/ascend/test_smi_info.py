"""Saved tables of `npu-smi info` in the less usual layouts."""

import subprocess

import pytest

from dra.model.devices import MIB
from dra.model.readings import Process
from dra.vendors.ascend import smi_info
from dra.vendors.ascend.smi_text import ParseError
from tests.support import npu_smi

RULE = "+========+=============+==============+==========================================+"
ASCEND_950 = f"""{RULE}
| NPU ID | Name        | Health       | Power(W)    Temp(C)  Hugepages-Usage(page) |
|        |             | Bus-Id       | NPU Util(%) Memory-Usage(MB) HBM-Usage(MB) |
{RULE}
| 3      | Ascend950PR | Warning      | 188.5       64       0    / 0            |
|        |             | 0000:A1:00.0 | 37          0 / 0    2048 / 131072       |
{RULE}
| 6      | Ascend950PR | OK           | 101.0       45       0    / 0            |
|        |             | 0000:B1:00.0 | 0           0 / 0    4000 / 131072       |
{RULE}
| NPU ID               | Process id   | Process name   | Process memory(MB)      |
{RULE}
| 3                    | 812          | trainer        | 1500                    |
{RULE}
"""


def test_the_950s_layout_is_read():
    first, second = smi_info.parse(ASCEND_950).rows
    assert (first.card_id, first.chip_id, first.series, first.health) == (3, 0, "950", "warning")
    assert (first.pci_bus_id, first.utilization_ratio, first.power_watts) == ("0000:a1:00.0", 0.37, 188.5)
    assert (first.temperature_celsius, first.memory_used_bytes) == (64, 2048 * MIB)
    assert (first.processes, second.card_id) == ((Process(812, 1500 * MIB),), 6)


def test_a_table_cut_anywhere_gives_whole_chips_or_a_refusal():
    whole = [(row.card_id, row.memory_total_bytes) for row in smi_info.parse(ASCEND_950).rows]
    noted = 0
    for length in range(len(ASCEND_950)):
        try:
            info = smi_info.parse(ASCEND_950[:length])
        except ParseError:
            continue
        assert [(row.card_id, row.memory_total_bytes) for row in info.rows] == whole[: len(info.rows)]
        noted += bool(info.notes)
    assert noted


def test_a_table_without_its_closing_rule_is_read_with_a_note():
    lines = ASCEND_950.splitlines()
    info = smi_info.parse("\n".join(lines[:6]))
    assert [row.card_id for row in info.rows] == [3]
    assert info.notes == ("line 6: the table has no closing rule, so it may be cut and lack chips",)
    with pytest.raises(ParseError, match="cut off after line 5"):
        smi_info.parse("\n".join(lines[:5]))


def test_a_dead_dies_row_is_not_taken_for_a_second_npu_0(tmp_path):
    host = npu_smi.Host(tmp_path, "910C", range(4))
    host.set(3, dead=True)
    host.set(0, processes=[(7, "first", 1)])
    host.set(2, processes=[(9, "third", 1)])
    info = smi_info.parse(subprocess.check_output([host.program, "info"], text=True))
    assert [(row.physical_id, row.chip_id) for row in info.rows] == [(0, 0), (1, 1), (2, 0)]
    assert info.rows[2].processes == (Process(9, MIB),)
    assert "npu-3 is dead" in info.notes[0]
