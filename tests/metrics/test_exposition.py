import dataclasses
import gzip
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse_openmetrics

from dra.model.claims import ClaimRef
from dra.model.devices import Mode
from dra.model.pods import Pod
from dra.model.readings import Reading
from dra.model.reports import Event, OperationKind, RpcCall, Step
from npu_observe.metrics.exporter import Form
from npu_observe.metrics.exposition import Family
from npu_observe.tracing.ids import trace_id_of
from tests.support import snapshots as s
from tests.support.scrapes import Rig
from tests.support.tools import REPOSITORY, require

GOLDEN = Path(__file__).with_name("names.txt")


@pytest.fixture
async def rig(tmp_path):
    rig = await Rig(s.busy_node(), tmp_path).start()
    rig.exporter.observe(s.operation(OperationKind.PREPARE, rig.state.claims[0]))
    rig.exporter.observe(Event("DeviceUnhealthy", "npu-3 reports an alarm"))
    evicted = Pod(namespace="team", name="gone", uid="1")
    rig.history.observe(Event("PodEvicted", "evicted", device="npu-3", pods=(evicted,)))
    rig.history.observe(Event("DeviceReset", "reset", device="npu-3"))
    await rig.sample()
    return rig


def names(page):
    lines = set()
    for family in page.families:
        for sample in family.samples:
            name = family.name if family.type == "histogram" else sample.name
            lines.add(" ".join([name, family.type, *sorted(sample.labels.keys() - {"node", "le"})]))
    return sorted(line for line in lines if line.startswith("npu_"))


async def test_names_and_labels_are_the_golden_ones(rig):
    rig.change(pods={uid: dataclasses.replace(pod, workload="Job/a") for uid, pod in rig.state.pods.items()})
    plain = s.plain_claim("web", s.whole(3))
    rig.change(claims=(*rig.state.claims, plain), stopped_containers=(s.stopped("batch", "npu-3"),))
    found = names(rig.page())
    if os.environ.get("UPDATE_GOLDEN"):
        GOLDEN.write_text("\n".join(found) + "\n")
    assert found == GOLDEN.read_text().splitlines(), "if this is meant, run again with UPDATE_GOLDEN=1"


def test_the_golden_list_misses_no_declared_metric():
    modules = [
        m for name, m in sys.modules.items() if re.fullmatch(r"npu_observe\.metrics\.(?!compat)[\w.]+", name)
    ]
    declared = {value.name for m in modules for value in vars(m).values() if isinstance(value, Family)}
    assert len(declared) > 50
    assert declared <= {line.split()[0] for line in GOLDEN.read_text().splitlines()}


def test_the_manual_lists_exactly_the_golden_metrics():
    manual = (REPOSITORY / "docs/reference/metrics.md").read_text()
    documented = {}
    for section in manual.split("\n## "):
        shared = re.search(r"^Every series here has (.+?)\.", section, re.MULTILINE)
        for name, labels in re.findall(r"^\| `(npu_\w+)` \|([^|]*)\|", section, re.MULTILINE):
            documented[name] = sorted(re.findall(r"`(\w+)`", labels + (shared[1] if shared else "")))
    assert documented == {line.split()[0]: line.split()[2:] for line in GOLDEN.read_text().splitlines()}


async def test_promtool_has_no_complaint(rig):
    checked = subprocess.run(
        [require("promtool"), "check", "metrics"], input=rig.page().text, text=True, capture_output=True
    )
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


async def test_every_series_has_the_node_and_none_is_repeated(rig):
    again = dataclasses.replace(
        rig.state.claims[0], ref=ClaimRef("team", "train", "newer"), prepared_at=rig.now
    )
    rig.change(claims=(again, *rig.state.claims))
    page = rig.page()
    assert {sample.labels["node"] for sample in page.samples} == {"node-a"}
    assert len({(sample.name, *sorted(sample.labels.items())) for sample in page.samples}) == len(
        page.samples
    )
    assert page.by("npu_claim_info", "claim_uid", claim="train") == {"newer": 1}


async def test_openmetrics_has_the_same_series_and_exemplars(rig):
    release = s.operation(OperationKind.UNPREPARE, rig.state.claims[1])
    rig.exporter.observe(release)
    text = gzip.decompress(rig.exporter.scrape(Form(openmetrics=True, gzipped=True))).decode()
    families = list(parse_openmetrics(text))  # it refuses a counter whose name clashes with a gauge's
    assert [family.name for family in families if family.type == "unknown"] == []
    samples = [sample for family in families for sample in family.samples]
    assert [sample[:3] for sample in samples] == [sample[:3] for sample in rig.page().samples]
    exemplars = {
        (x.labels["operation"], x.labels["le"], x.exemplar.labels["trace_id"]) for x in samples if x.exemplar
    }
    assert exemplars == {
        ("prepare", "0.025", rig.state.claims[0].trace_id),
        ("unprepare", "0.025", trace_id_of(release)),
    }


async def test_any_text_survives_as_a_label(tmp_path):
    text = 'a"} 1\nnpu_forged{x="\\ 昇腾'
    chip = s.chip(device=s.device(model=text, uuid="\udc80"))
    page = (await Rig(s.node([chip]), tmp_path).start()).page()
    assert page.by("npu_device_info", "model") == {text: 1}
    assert not page.series("npu_forged")


async def test_readings_come_out_in_base_units(rig):
    page = rig.page()
    assert page.value("npu_device_memory_used_bytes", device="npu-0", kind="hbm") == 12 * s.GIB
    assert page.by("npu_device_ecc_errors_total", "bits", device="npu-0") == {"single": 1, "double": 2}
    assert page.by("npu_device_health", "state", device="npu-3") == {
        "ok": 0,
        "warning": 0,
        "alarm": 1,
        "critical": 0,
        "unknown": 0,
    }
    assert page.by("npu_device_fault_info", "code") == {"80E01801": 1}
    assert page.value("npu_device_memory_unattributed_bytes", device="npu-1") == 6 * s.GIB
    assert page.value("npu_hccs_crc_errors_total", link="7") == 7
    assert page.value("npu_pcie_peak_bytes_per_second", direction="rx", traffic="posted") == 4e9
    assert page.value("npu_collector_errors_total", device="npu-3") == 2
    assert page.value("npu_driver_notices_total", reason="DeviceUnhealthy") == 1


async def test_what_is_unknown_is_absent(tmp_path):
    chip = s.chip(reading=Reading(temperature_celsius=float("nan")), healthy=None, schedulable=None)
    page = (
        await Rig(
            s.node([chip], driver="none", unknown_holders=s.NO_API_SERVER), tmp_path, use_api=False
        ).start()
    ).page()
    assert {sample.name for sample in page.samples if "device" in sample.labels} == {
        "npu_device_info",
        "npu_device_topology_info",
        "npu_device_memory_total_bytes",
        "npu_device_health",
        "npu_device_flapping",
        "npu_device_failures_total",
        "npu_device_fresh",
        "npu_device_last_sample_timestamp_seconds",
        "npu_device_sample_duration_seconds",
    }


async def test_a_reading_is_dropped_even_if_no_round_reports_it(rig):
    assert rig.page().series("npu_device_temperature_celsius")
    rig.change(devices=tuple(dataclasses.replace(chip, reading=None) for chip in rig.state.devices))
    rig.now += 2 * rig.state.interval
    page = rig.page()
    assert not page.series("npu_device_temperature_celsius") + page.series("npu_claim_memory_used_bytes")
    assert page.value("npu_device_last_sample_timestamp_seconds", device="npu-0") == s.START + 5


async def test_a_claims_series_begin_and_end_with_it_between_samples(rig):
    others, new = rig.state.claims, s.claim("new", s.soft(1, slot=2))
    rig.page()
    rig.change(claims=(*others, new))
    rig.exporter.observe(
        RpcCall("prepare", Step("call"), operations=[s.operation(OperationKind.PREPARE, new)])
    )
    assert rig.page().value("npu_claim_core_quota_ratio", claim="new") == 0.25
    rig.change(claims=others)
    rig.exporter.observe(s.operation(OperationKind.UNPREPARE, new))
    assert not [sample for sample in rig.page().samples if sample.labels.get("claim") == "new"]


async def test_neither_a_prepare_nor_a_scrape_after_a_round_looks_at_the_node(rig):
    rig.page()
    await rig.sample()
    views = rig.views
    assert rig.exporter.scrape(Form()) is rig.exporter.scrape(Form())
    rig.exporter.observe(s.operation(OperationKind.PREPARE, s.claim("new", s.soft(1))))
    assert rig.views == views


async def test_operations_are_counted_from_zero(tmp_path):
    rig = await Rig(s.node([s.chip()]), tmp_path, reset_failed=True, evict_from_failed=True).start()
    mixed = s.claim("a", s.soft(0), s.whole(1))
    reports = {
        ("prepare", "mixed", "success"): s.operation(OperationKind.PREPARE, mixed),
        ("prepare", "none", "error"): s.operation(OperationKind.PREPARE, error=OSError()),
        ("evict", "mixed", "success"): s.operation(OperationKind.EVICT, mixed),
        ("reset", "none", "error"): s.operation(OperationKind.RESET, error=OSError()),
    }
    for (kind, mode, outcome), report in reports.items():
        labels = {"operation": kind, "mode": mode, "outcome": outcome}
        assert rig.page().value("npu_driver_operations_total", **labels) == 0
        rig.exporter.observe(report)
        assert rig.page().value("npu_driver_operations_total", **labels) == 1


async def test_busy_time_and_energy_skip_missing_samples_and_count_a_card_once(tmp_path):
    reading = Reading(utilization_ratio=0.5, card_power_watts=100)
    chips = [s.chip(n, Mode.FULL, reading, device=s.device(n, card_id=4)) for n in (0, 1)]
    rig = await Rig(s.node(chips), tmp_path).start()
    for gap in (5, 5, 10, 5, 60):
        await rig.sample(gap)
    page = rig.page()
    assert page.by("npu_device_busy_seconds_total", "device") == {"npu-0": 7.5, "npu-1": 7.5}
    assert page.value("npu_card_power_watts", card="4") == 100
    assert page.value("npu_card_energy_joules_total", card="4") == 1500


async def test_regular_scrapes_cost_one_render_each_and_find_it_done(tmp_path, monkeypatch):
    rig = await Rig(s.busy_node(), tmp_path).start()
    await rig.run(60)
    renders, render = [], rig.exporter._collect
    monkeypatch.setattr(rig.exporter, "_collect", lambda *arguments: renders.append(1) or render(*arguments))
    views = rig.views
    await rig.run(60)
    assert rig.views == views
    assert 4 <= len(renders) <= 8
