import dataclasses
import random

import pytest

from dra.model.devices import MIB
from dra.util.text import decode
from dra.vendors.ascend import smi_info, smi_text
from dra.vendors.ascend.smi_text import ParseError
from tests.support import captures

OWN = """\
+--------------------------------------------------------------------------------+
| npu-smi 26.0.1                 Version: 26.0.1                                 |
+------------------+--------------+----------------------------------------------+
| NPU   Name       | Health       | Power(W)   Temp(C)     Hugepages-Usage(page) |
| Chip  Phy-ID     | Bus-Id       | AICore(%)  Memory-Usage(MB)  HBM-Usage(MB)   |
+==================+==============+==============================================+
| 3     Ascend910  | Critical     | 311.4      71          0    / 0              |
| 0     6          | 0000:AB:00.0 | 97         0    / 0          61234/ 65536    |
+--------------------------------------------------------------------------------+
| 3     Ascend910  | UNKNOWN      | -          32767       0    / 0              |
| 1     7          | NA           | NA         0    / 0          NA   / 65536    |
+==================+==============+==============================================+
+------------------+--------------+----------------------------------------------+
| NPU     Chip     | Process id   | Process name       | Process memory(MB)      |
+==================+==============+==============================================+
| 3       0        | 4242         |                    | 58000                   |
+==================+==============+==============================================+
"""
# Chips, series, and the last row: card, chip, physical id, bus, health, C, W, used and total MiB, processes.
TABLES = {
    "own": (2, "910C", (3, 1, 7, None, "unknown", None, None, None, 65536, 0)),
    "310_20.2.0_4chips": (4, "310", (215, 3, None, "db", "ok", 55, 12.8, 2703, 8192, None)),
    "310b4_23.0.0_alarm": (1, "310B", (0, 0, None, None, "alarm", 65, None, 3628, 15609, None)),
    "310p3_25.5.1_2cards": (2, "310P", (5, 0, None, "85", "ok", 40, None, 1849, 21525, None)),
    "310p3_25.5.1_container_id32768": (1, "310P", (32768, 0, None, "81", "ok", 38, None, 0, 8192, None)),
    "910a_22.0.3.1": (8, "910A", (7, 0, None, "3d", "ok", 40, 191.4, 0, 32768, None)),
    "910a_23.0.rc3_procs": (8, "910A", (7, 0, None, "02", "ok", 42, 69.1, 30710, 32768, 1)),
    "910a_24.1.RC2_warning_procs": (8, "910A", (7, 0, None, "02", "warning", 42, 203.2, 0, 32768, 4)),
    "910a_named910B_23.0.rc1_container": (1, "910A", (0, 0, None, "c1", "ok", 39, 68.4, 1, 32768, 0)),
    "910b1_23.0.rc2_elided": (3, "910B", (7, 0, None, "42", "ok", 48, 92.7, 4174, 65536, None)),
    "910b2_25.5.0_8cards_idle": (8, "910B", (7, 0, None, "42", "ok", 41, 90.9, 3427, 65536, 0)),
    "910b2c_23.0.2.1_procs": (2, "910B", (1, 0, None, "19", "ok", 50, 99.6, 20687, 65536, None)),
    "910b3_24.1.rc1.b030_8cards": (8, "910B", (7, 0, None, "42", "ok", 44, 98.2, 3315, 65536, None)),
    "910b4_wide_warning_containerpid": (3, "910B", (2, 0, None, "81", "warning", 30, 81.3, 2658, 32768, 0)),
    "910c_25.2.0_2cards": (4, "910C", (1, 1, 3, "39", "ok", 38, None, 10568, 65536, 1)),
    "910c_singledie_container_doc": (1, "910C", (0, 0, 0, "9d", "ok", 32, 157.3, 3130, 65536, 0)),
    "910prob_23.0.rc1": (1, "910A", (0, 0, None, "c1", "ok", 33, 78.4, 30711, 32768, None)),
}


def each_line(change):
    return lambda text: "\n".join(map(change, text.splitlines()))


PASTES = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "prompt": lambda text: (
        f"[root@node-1 ~]# npu-smi info | tee a | cat\n{text}[root@node-1 ~]# ls | wc | cat\n"
    ),
    "logs": lambda text: f"2026-01-02 INFO | main | starting\n{text}\n2026-01-02 10:00 | INFO | done | ok\n",
    "fence": lambda text: f"This is my output:\n```text\n{text}```\nThanks...\n...\n",
    "indent": each_line(lambda line: f"\t  {line}  "),
    "quote": each_line(lambda line: f"> {line}"),
    "time stamps": each_line(lambda line: f"2026-01-02T03:04:05Z {line}"),
    "compose": each_line(lambda line: f"worker-1  | {line}"),
    "colour": each_line(lambda line: f"\x1b[32m{line}\x1b[0m"),
    "collapsed spaces": each_line(lambda line: " ".join(line.split())),
    "hard spaces": lambda text: text.replace(" ", "\u00a0"),
    "blank lines": lambda text: text.replace("\n", "\n\n"),
    "markdown": lambda text: text.replace("|", "\\|"),
}


def table(name):
    return OWN if name == "own" else captures.read(f"info_{name}")


@pytest.mark.parametrize("name", TABLES)
def test_every_complete_table_is_read_however_it_is_pasted(name):
    count, series, last = TABLES[name]
    rows = smi_info.parse(table(name)).rows
    row = rows[-1]
    assert (len(rows), {each.series for each in rows}) == (count, {series})
    assert (
        *(row.card_id, row.chip_id, row.physical_id, row.pci_bus_id and row.pci_bus_id[5:7], row.health),
        *(row.temperature_celsius, row.power_watts),
        *(size and size / MIB for size in (row.memory_used_bytes, row.memory_total_bytes)),
        None if row.processes is None else len(row.processes),
    ) == last
    for paste, change in PASTES.items():
        assert smi_info.parse(decode(change(table(name)).encode(), "paste")).rows == rows, paste


def test_use_processes_and_version_are_read():
    info = smi_info.parse(OWN)
    assert [row.utilization_ratio for row in info.rows] == [0.97, None]
    assert [(each.pid, each.memory_bytes) for each in info.rows[0].processes] == [(4242, 58000 * MIB)]
    assert (info.driver_version, info.notes) == ("26.0.1", ())
    wide = smi_info.parse(table("910b4_wide_warning_containerpid"))
    assert [each.memory_bytes // MIB for each in wide.rows[0].processes] == [28004, 112]
    assert "left out" in smi_info.parse(table("910b1_23.0.rc2_elided")).notes[0]


@pytest.mark.parametrize(
    "name", ["own", "310p3_25.5.1_2cards", "910b2c_23.0.2.1_procs", "910c_25.2.0_2cards"]
)
def test_a_damaged_table_is_refused_or_still_right(name):
    def readings(text):
        return {dataclasses.replace(row, processes=None) for row in smi_info.parse(text).rows}

    text, chance = table(name), random.Random(1)
    lines = text.splitlines(keepends=True)
    damaged = [text[:at] for at in range(0, len(text), 3)]
    # Three lost lines would join one chip's upper row to the next one's lower, which nothing can tell.
    damaged += ["".join(lines[:at] + lines[at + lost :]) for at in range(len(lines)) for lost in (1, 2)]
    damaged += [each_line(lambda line, width=width: line[:width])(text) for width in range(30, 100)]
    damaged += [f"{text[:at]}\n{text[at:]}" for at in chance.sample(range(len(text)), 300)]
    true, refused = readings(text), 0
    for each in damaged:
        try:
            assert readings(each) <= true, each
        except ParseError:
            refused += 1
    assert refused > len(damaged) / 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("bash: npu-smi: command not found", "npu-smi or the driver's libraries are missing"),
        (OWN + OWN, "holds 2 tables, starting at lines 4 and 21"),
        (OWN.replace("311.4", "311,4"), "line 7: not a chip's two rows"),
        (OWN.replace("61234", "61.234"), "line 8: 61.234 is not a whole number"),
        (OWN.replace("HBM-Usage(MB)", "HBM-Usage(GB)"), "unknown columns"),
        (OWN.replace("| 1     7 ", "| 0     7 "), "card 3 chip 0 appears twice"),
    ],
    ids=lambda value: value[-20:],
)
def test_other_text_gets_its_cause(text, message):
    with pytest.raises(ParseError, match=message):
        smi_info.parse(text)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("info_310p_vnpu_container_fragment", "a fragment"),
        ("info_910c_26.0.rc2_tail_fragment", "a fragment"),
        ("error_device_used_8020", "another container holds the chip"),
        ("error_missing_card_id", "needs `-i CARD`"),
        ("map_910a_8cards", "output of `npu-smi info -m`"),
        ("topo_910b4_8cards", "output of `npu-smi info -t topo`"),
    ],
)
def test_real_fragments_and_errors_get_their_cause(name, message):
    with pytest.raises(ParseError, match=message):
        smi_info.parse(captures.read(name))


@pytest.mark.parametrize("name", ["x\n| 3 0 | 1 |", "\n| NPU Name | Health |", "\r+----+"])
def test_a_process_name_cannot_spoil_the_chips_rows(name):
    rows = smi_info.parse(OWN.replace("| 4242         |  ", f"| 4242         | {name}")).rows
    assert (rows[0].memory_used_bytes, rows[0].processes) == (61234 * MIB, None)


@pytest.mark.parametrize(
    ("name", "count", "last"),
    [
        ("310_mcu", 4, (6, 3, 3, None, "MiniD")),
        ("910a_8cards", 8, (7, 0, 7, None, "910A")),
        ("910b2_mcu", 2, (1, 0, 1, None, "910B2")),
        ("910c_phyid", 4, (1, 1, 3, 3, "Ascend910")),
    ],
)
def test_every_mapping_is_read_however_it_is_pasted(name, count, last):
    text = captures.read(f"map_{name}")
    found = smi_text.mapping(text)
    assert (len(found), dataclasses.astuple(found[-1])) == (count, last)
    assert [paste for paste, change in PASTES.items() if smi_text.mapping(change(text)) != found] == []
    with pytest.raises(ParseError, match="is cut"):
        smi_text.mapping(f"{text}9   0")


@pytest.mark.parametrize(
    ("name", "by_physical_id", "count", "ring", "pair"),
    [
        ("310p3_8cards", False, 8, 1, 1),
        ("910b1_8cards_interleaved", False, 8, 8, 1),
        ("910b3_8cards", False, 8, 8, 1),
        ("910b4_8cards", False, 8, 8, 1),
        ("910b_16cards_two_rings", False, 16, 8, 1),
        ("910c_8dies_sio", True, 8, 8, 2),
    ],
)
def test_every_topology_is_read_however_it_is_pasted(name, by_physical_id, count, ring, pair):
    text = captures.read(f"topo_{name}")
    links = {
        (one, other): "SIO" if one // pair == other // pair else "HCCS"
        for one in range(count)
        for other in range(count)
        if one != other and one // ring == other // ring
    }
    expected = smi_text.Topology(by_physical_id, tuple(range(count)), links)
    assert smi_text.topology_matrix(text) == expected
    assert [
        paste for paste, change in PASTES.items() if smi_text.topology_matrix(change(text)) != expected
    ] == []
    for fragment in (
        text.split("\n", 1)[1],
        "\n".join(text.splitlines()[:5]),
        each_line(lambda x: x[:50])(text),
    ):
        with pytest.raises(ParseError, match="a fragment"):
            smi_text.topology_matrix(fragment)


def test_real_templates_vnpus_and_fields_are_read():
    listed = smi_text.template_list(captures.read("template_info_910b4"))
    assert (len(listed), dataclasses.astuple(listed[1])) == (4, ("vir10_4c_16g_m", 10, 4, 16 * 1024 * MIB))
    two = ((100, "vir10_3c_16g", True), (101, "vir10_3c_16g", False))
    assert smi_text.vnpu_table(captures.read("info_vnpu_910b4_two")) == smi_text.VnpuTable(two, 0, 20, 1, 7)
    assert smi_text.vnpu_table(captures.read("info_vnpu_910b4_empty")) == smi_text.VnpuTable((), 20, 20, 6, 6)
    lower_half = smi_text.vnpu_table(captures.read("info_vnpu_310p3_fragment"))
    assert (lower_half.vnpus[2], lower_half.free_ai_cores) == ((102, "vir04", True), None)
    with pytest.raises(ParseError, match="counts 2 vNPUs but lists 1"):
        smi_text.vnpu_table(captures.read("info_vnpu_910b4_two").rsplit("|  101", 1)[0])
    assert smi_text.fault_codes(captures.read("health_ok")) == ()
    assert smi_text.field(captures.read("common_910b1"), "Temperature(C)") == "46"
    assert smi_text.field(captures.read("board_chip_910a"), "PCIe Bus Info") == "0000:61:00.0"
    assert smi_text.field(captures.read("usages_910c_26.1.1_chip0"), "HBM Capacity(MB)") == "65536"
    assert smi_text.field(captures.read("create_vnpu_ok"), "Status") == "OK"
