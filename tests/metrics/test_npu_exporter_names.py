import dataclasses
import re

import pytest

from dra.model.devices import Mode
from dra.model.readings import Health, Reading
from tests.support import snapshots as s
from tests.support.scrapes import Rig
from tests.support.tools import REPOSITORY

STANDARD = {"node", "id", "model_name", "vdie_id", "pcie_bus_info", "namespace", "pod_name", "container_name"}
SEVERAL = "not_displayed_for_multi_pod"


@pytest.fixture
async def rig(tmp_path):
    state = s.busy_node()
    names = (("chip_name", "310P3"), ("chip_type", "Ascend"), ("chip_version", "V1"))
    device = s.device(10, card_id=3, memory_kind="ddr", details=names)
    reading = Reading(health=Health.WARNING, memory_used_bytes=s.GIB, fault_codes=tuple(range(1, 13)))
    chips = (*state.devices, s.chip(10, Mode.FULL, reading, device=device), s.chip(11, Mode.FULL))
    return await Rig(dataclasses.replace(state, devices=chips), tmp_path, compat="npu-exporter").start()


async def test_values_are_in_npu_exporters_units(rig):
    expected = {
        "npu_chip_info_utilization": 60,
        "npu_chip_info_cube_utilization": 20,
        "npu_chip_info_power": 200.5,
        "npu_chip_info_aicore_current_freq": 1650,
        "npu_chip_info_hbm_used_memory": 12288,
        "npu_chip_info_hbm_utilization": 37,
        "npu_chip_info_hbm_ecc_total_double_bit_error_cnt": 4,
        "npu_chip_info_health_status": 1,
        "container_npu_total_memory": 32768,
        "npu_chip_info_hccs_statistic_info_crc_err_cnt_5": 5,
        "npu_chip_info_hccs_bandwidth_info_total_tx": 14e9 / 2**30,
        "npu_chip_info_hccs_bandwidth_info_profiling_time": 200,
        "npu_chip_info_bandwidth_rx": 6e6 / 2**20,
        "npu_chip_link_speed": 200_000,
        "npu_chip_mac_rx_pause_num": 1,
        "npu_chip_optical_vcc": 3300,
        "npu_chip_optical_tx_power_3": 1.2,
    }
    page = rig.page()
    assert {name: page.value(name, id="0") for name in expected} == pytest.approx(expected)
    assert {frozenset(page.series(name, id="0")[0].labels) for name in expected} == {frozenset(STANDARD)}
    peak = page.value("npu_chip_info_pcie_rx_np_bw", pcie_bw_type="maxPcieBw")
    assert peak == pytest.approx(4e6 / 2**20)


async def test_a_310p_has_ddr_names_its_cards_power_and_ten_codes(rig):
    page = rig.page()
    labels = {"id": "10", "model_name": "310P3-Ascend-V1", "pcie_bus_info": "0000:0B:00.0"}
    assert page.value("npu_chip_info_used_memory", **labels) == 1024
    assert page.value("npu_chip_info_hbm_used_memory", **labels) is None
    assert page.value("npu_chip_info_power", **labels) == 200.5
    assert page.value("npu_chip_info_error_code_9", **labels) == 10


async def test_any_warning_is_unhealthy_and_unknown_is_absent(rig):
    page = rig.page()
    assert page.by("npu_chip_info_health_status", "id") == {"0": 1, "1": 1, "2": 1, "3": 0, "10": 0}
    counts = [
        page.value(f"machine_{kind}_nums")
        for kind in ("npu", "card", "healthy_npu", "unhealthy_npu", "unknown_npu")
    ]
    assert counts == [6, 5, 3, 2, 1]


async def test_a_chips_figure_goes_only_to_a_container_that_has_all_of_it(rig):
    page = rig.page()
    pods = {
        sample.labels["id"]: sample.labels["pod_name"] for sample in page.series("npu_chip_info_utilization")
    }
    assert pods == {"0": "train", "1": SEVERAL, "2": "slice", "3": ""}
    assert page.by("container_npu_utilization", "pod_name") == {"train": 60}
    assert page.by("npu_container_info", "containerName", npuID="1") == {
        "lab_chat_main": 1,
        "team_serve_main": 1,
    }
    assert page.by("npu_chip_info_process_info", "container_name", id="1") == {
        "lab_chat_main": 2048,
        "team_serve_main": 4096,
    }
    assert page.value("vnpu_pod_used_memory", v_dev_id="100", pod_name="slice") == 1024**2


async def test_link_series_follow_the_chips_tenant(rig):
    assert rig.page().by("npu_chip_info_link_status", "pod_name") == {"train": 1}
    rig.change(claims=())
    await rig.sample()
    assert rig.page().by("npu_chip_info_link_status", "pod_name") == {"": 1}


async def test_our_own_series_are_unchanged_and_none_is_repeated(rig, tmp_path):
    plain = (await Rig(rig.state, tmp_path / "plain").start()).page()
    keys = [(sample.name, *sorted(sample.labels.items())) for sample in rig.page().samples]
    assert len(set(keys)) == len(keys)
    assert {(sample.name, *sorted(sample.labels.items())) for sample in plain.samples} < set(keys)
    assert not plain.series("machine_npu_nums")


def expanded(pattern):
    choices = re.search(r"\{(.*?)\}", pattern)
    if not choices:
        return {pattern}
    low, dots, high = choices[1].partition("..")
    words = map(str, range(int(low), int(high) + 1)) if dots else choices[1].split(",")
    return {name for word in words for name in expanded(pattern.replace(choices[0], word, 1))}


async def test_the_manual_lists_exactly_these_names(rig):
    table = (REPOSITORY / "docs/reference/npu-exporter.md").read_text().partition("## Metrics")[2]
    patterns = [
        p for row in re.findall(r"^\|([^|]+)\|", table, re.MULTILINE) for p in re.findall("`(.+?)`", row)
    ]
    documented = {name for pattern in patterns for name in expanded(pattern.replace("~", "npu_chip_info_"))}
    assert documented == {
        family.name for family in rig.page().families if "npu-exporter" in family.documentation
    }
