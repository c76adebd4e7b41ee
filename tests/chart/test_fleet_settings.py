"""Node pools, the daemons' rollout, single alerts, and the installers' pods."""

import subprocess

import pytest
import yaml

from npu_observe.cluster.scheduling.node_filters import selects_node
from tests.support import chart, tools

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
POOLS = {
    "label": "pool",
    "drivers": {"old": "device-plugin", "older": "device-plugin", "theirs": "none", "new": "dra"},
}
UPGRADES = {"controller": {"enabled": True}, "upgrades": {"enabled": True}}
each_helm = pytest.mark.parametrize("helm", ["helm", "helm4"])


def variables(daemon_set):
    container = daemon_set["spec"]["template"]["spec"]["containers"][0]
    return {each["name"].removeprefix("NPU_OBSERVE_"): each.get("value") for each in container["env"]}


def drivers_on(objects, **labels):
    node = {"metadata": {"name": "a", "labels": {"kubernetes.io/os": "linux", **labels}}}
    return [
        variables(each)["DRIVER"]
        for each in chart.of_kind(objects, "DaemonSet").values()
        if selects_node(each["spec"]["template"]["spec"]["affinity"]["nodeAffinity"][REQUIRED], node)
    ]


def rights(objects):
    return set(map(str, chart.of_kind(objects, "ClusterRole")["npu-observe"]["rules"]))


@each_helm
@pytest.mark.parametrize("usual", ["dra", "none"])
def test_each_node_gets_one_daemon_with_its_pools_driver_and_the_rights_of_all(helm, usual):
    objects = chart.render({"driver": usual, "nodePools": POOLS, "evictFromFailed": True}, helm=helm)
    for pool, driver in (POOLS["drivers"] | {"unlisted": usual}).items():
        assert drivers_on(objects, pool=pool) == [driver]
    assert drivers_on(objects) == [usual]
    sets = chart.of_kind(objects, "DaemonSet").values()
    assert len({str(each["spec"]["selector"]) for each in sets}) == 3
    assert sorted(variables(each)["DRIVER"] for each in sets if "EVICT_FROM_FAILED" in variables(each)) == [
        "device-plugin",
        "dra",
    ]
    alone = chart.render({"evictFromFailed": True}, helm=helm)
    plugin = chart.render({"driver": "device-plugin", "evictFromFailed": True}, helm=helm)
    assert rights(objects) == rights(alone) | rights(plugin)
    assert chart.of_kind(objects, "DeviceClass") == chart.of_kind(alone, "DeviceClass")
    for name, source in (("own-node", plugin), ("shared-classes", alone)):
        found, wanted = (chart.of_kind(each, "ValidatingAdmissionPolicy") for each in (objects, source))
        assert found[f"npu-observe-{name}"] == wanted[f"npu-observe-{name}"]
    for each in chart.of_kind(plugin, "DaemonSet").values():
        assert variables(each) in map(variables, sets)


def test_affinity_narrows_the_charts_own_and_the_strategy_is_passed_on():
    terms = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [each]}]} for each in "xy"]
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}, "podAntiAffinity": {REQUIRED: []}}
    values = {"affinity": affinity, "nodeDiscovery": "labels", "nodePools": POOLS, "minReadySeconds": 30}
    objects = chart.render(values | {"updateStrategy": {"rollingUpdate": {"maxUnavailable": 2}}})
    npu = {"accelerator": "huawei-Ascend910"}
    found = [
        drivers_on(objects, **each)
        for each in (npu | {"zone": "y", "pool": "old"}, npu | {"zone": "z"}, {"zone": "x"})
    ]
    assert found == [["device-plugin"], [], []]
    for spec in (each["spec"] for each in chart.of_kind(objects, "DaemonSet").values()):
        assert (spec["minReadySeconds"], spec["updateStrategy"]["rollingUpdate"]) == (
            30,
            {"maxSurge": 0, "maxUnavailable": 2},
        )
        assert "podAntiAffinity" in spec["template"]["spec"]["affinity"]
    (only,) = chart.of_kind(chart.render({"updateStrategy": {"type": "OnDelete"}}), "DaemonSet").values()
    assert only["spec"]["updateStrategy"] == {"type": "OnDelete"}


def rules(helm="helm", **settings):
    objects = chart.render({"prometheusRule": {"enabled": True, **settings}}, helm=helm)
    spec = chart.of_kind(objects, "PrometheusRule")["npu-observe"]["spec"]
    return spec, {
        each["alert"]: each for group in spec["groups"] for each in group["rules"] if "alert" in each
    }


@each_helm
def test_single_alerts_are_tuned_or_dropped_and_links_made_absolute(helm, tmp_path):
    changes = {
        "NpuDeviceHot": {"threshold": 92.5, "for": "1h", "severity": "page", "labels": {"team": 7}},
        "NpuUpgradeWaiting": {"threshold": 2000000, "annotations": {"owner": "lab"}},
        "NpuDeviceReset": {"enabled": False},
        "NpuForeignVnpu": {"expr": "vector(1)"},
    }
    _, usual = rules(helm)
    spec, found = rules(helm, alerts=changes, runbookUrl="https://example.com/runbook.md")
    hot = found["NpuDeviceHot"]
    assert (hot["expr"][-7:], hot["for"], hot["labels"]) == (
        " > 92.5",
        "1h",
        {"severity": "page", "team": "7"},
    )
    assert found["NpuUpgradeWaiting"]["expr"].endswith(" > 2000000")
    assert (usual.keys() - found.keys(), found["NpuForeignVnpu"]["expr"]) == ({"NpuDeviceReset"}, "vector(1)")
    for name, rule in found.items():
        link = f"https://example.com/runbook.md#{name.lower()}"
        assert (rule["annotations"].pop("runbook_url"), rule["annotations"]["runbook"]) == (link, link)
        usual[name]["annotations"]["runbook"] = link
        assert (rule == usual[name]) == (name not in changes)
    (file := tmp_path / "rules.yaml").write_text(yaml.safe_dump(spec))
    subprocess.run([tools.require("promtool"), "check", "rules", file], check=True)


def test_installers_and_the_rights_to_start_them_exist_only_with_upgrades():
    off, on = chart.render({"controller": {"enabled": True}}), chart.render(UPGRADES)
    assert not chart.of_kind(off, "PodTemplate")
    for kind, word in (
        ("Role", "pods"),
        ("ClusterRole", "npunodes/status"),
        ("Deployment", "INSTALLER_TEMPLATE"),
    ):
        assert [word in str(chart.of_kind(each, kind)["npu-observe-controller"]) for each in (off, on)] == [
            False,
            True,
        ]
    spec = chart.of_kind(on, "PodTemplate")["npu-observe-installer"]["template"]["spec"]
    assert (spec["automountServiceAccountToken"], spec["containers"][0]["resources"]) == (False, {})


def test_an_upgrade_that_reuses_the_released_values_gets_the_same_defaults():
    unset = dict.fromkeys(("nodePools", "updateStrategy", "minReadySeconds", "affinity"))
    unset["prometheusRule"] = {"enabled": True, "alerts": None, "runbookUrl": None}
    unset["upgrades"] = {"enabled": True, "rebootCommand": None, "resources": None, "extraEnv": None}
    assert chart.render(UPGRADES | unset) == chart.render(UPGRADES | {"prometheusRule": {"enabled": True}})


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"nodePools": {"drivers": {"a": "none"}}}, "needs nodePools.label"),
        ({"updateStrategy": {"rollingUpdate": {"maxSurge": 1}}}, "one daemon at a time"),
        ({"upgrades": {"enabled": True}}, "needs controller.enabled"),
        ({"upgrades": {"rebootCommand": ["x"]}}, "absolute path"),
        ({"prometheusRule": {"enabled": True, "alerts": {"NpuHot": {}}}}, "NpuDeviceHot"),
        (
            {"prometheusRule": {"enabled": True, "alerts": {"NpuReadingsStale": {"threshold": 1}}}},
            "set its expr",
        ),
    ],
)
def test_a_mistake_is_refused_with_its_fix(values, words):
    with pytest.raises(chart.RefusedError, match=words):
        chart.render(values)
