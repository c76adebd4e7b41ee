"""Each alert under `promtool test rules`: when it fires, what it says, and what keeps it quiet."""

import re
import subprocess

import pytest
import yaml

from tests.dashboards.alert_cases import CASES
from tests.dashboards.alert_series import (
    CHIP,
    PLAIN,
    POD,
    Case,
    evicted,
    light,
    link_errors,
    series,
    upgrading,
)
from tests.support.tools import REPOSITORY, require

RULE_FILE = REPOSITORY / "dashboards/rules.yaml"
GROUPS = yaml.safe_load(RULE_FILE.read_text())["groups"]
RULES = {rule["alert"]: rule for group in GROUPS for rule in group["rules"] if "alert" in rule}


def twice(inputs):
    """As if a second job scraped everything too."""
    return inputs + [each | {"series": each["series"].replace("{", '{replica="2",', 1)} for each in inputs]


def check(name, case, directory):
    rule = RULES[name]
    alert = {
        "exp_labels": case.labels | rule["labels"],
        "exp_annotations": rule["annotations"] | {"description": case.description},
    }

    def scenario(inputs, *expectations):
        checks = [
            {"eval_time": f"{minute}m", "alertname": name, "exp_alerts": alerts}
            for minute, alerts in expectations
        ]
        return {"interval": "1m", "input_series": inputs, "alert_rule_test": checks}

    end = [(case.ends - 1, [alert]), (case.ends, [])] if case.ends else []
    tests = [
        scenario(inputs, (case.minute - 1, []), (case.minute, [alert]), *end)
        for inputs in (case.firing, twice(case.firing))
    ]
    tests += [scenario(inputs, (case.minute, []), (case.minute + 5, [])) for inputs in case.quiet]
    # The other alerts are left out, as a day of them all is slow to evaluate.
    groups = [
        group | {"rules": [each for each in group["rules"] if each.get("alert", name) == name]}
        for group in GROUPS
    ]
    rule_file, path = directory / "rules.yaml", directory / "test.yaml"
    rule_file.write_text(yaml.safe_dump({"groups": groups}))
    order = [group["name"] for group in groups]
    path.write_text(
        yaml.safe_dump({"rule_files": [str(rule_file)], "group_eval_order": order, "tests": tests})
    )
    result = subprocess.run([require("promtool"), "test", "rules", path], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("name", RULES)
def test_the_alert_fires_on_time_and_only_beyond_its_threshold(name, tmp_path):
    check(name, CASES[name], tmp_path)


@pytest.mark.parametrize(("index", "link_type"), [(0, "HCCS"), (1, "SIO")])
def test_errors_are_noticed_on_each_type_of_link(index, link_type, tmp_path):
    case = CASES["NpuLinkErrors"]
    labels, text = CHIP | {"link_type": link_type}, case.description.replace("RoCE", link_type)
    check("NpuLinkErrors", Case(70, labels, text, [link_errors("0x69 101")[index]], []), tmp_path)


@pytest.mark.parametrize(
    "name", ["NpuDeviceWithheld", "NpuReadingsStale", "NpuDriverNotReady", "NpuExporterDown"]
)
def test_an_upgrade_silences_what_it_causes_until_it_fails(name, tmp_path):
    case = CASES[name]
    firing, quiet = (case.firing + upgrading(state) for state in ("Failed", "Rebooting"))
    check(name, case._replace(firing=firing, quiet=[quiet]), tmp_path)


def test_a_lane_that_is_almost_dark_is_weak(tmp_path):
    case = CASES["NpuOpticsWeakSignal"]
    text = case.description.replace("0.149", "0.001")
    check("NpuOpticsWeakSignal", Case(15, case.labels, text, light(0.0011), []), tmp_path)


def test_the_eviction_of_a_pod_with_no_owner_reaches_its_namespace_too(tmp_path):
    text = "Pod lab/p was evicted from a failed or drained NPU on a."
    check("NpuPodEvicted", Case(5, POD, text, evicted(5), []), tmp_path)


def test_an_unhealthy_chip_names_its_plain_containers(tmp_path):
    text = "npu-0 on a is unhealthy. Pods on it: none. Container docker/chat holds it."
    firing = series("npu_device_healthy", CHIP, 0) + series("npu_container_info", CHIP | PLAIN, 1)
    check("NpuDeviceUnhealthy", Case(2, CHIP, text, firing, []), tmp_path)


def test_every_alert_has_a_runbook_entry_and_no_other_has():
    entries = re.findall(r"^### (\w+)$", (REPOSITORY / "docs/runbook.md").read_text(), re.MULTILINE)
    assert sorted(entries) == sorted(RULES)
