"""The chart takes all that it knows of a vendor from vendors.yaml."""

import shutil

import pytest
import yaml

from dra.vendors import registry
from tests.chart.test_daemonset import OPENFUYAO, host_paths, pod_spec, runs_on
from tests.chart.test_objects import EVERYTHING
from tests.support import chart
from tests.support.chart import RefusedError, of_kind, render

ACME = {
    "driver": "npu.acme.example",
    "backend": "acme",
    "options": {"ACME_STATE": "{{ .Values.stateDir }}/acme"},
    "nodeLabels": {"acme.example/present": ["yes"]},
    "pciDevices": ["abcd"],
    "writableHostPaths": ["/var/lock"],
    "wholeClass": "whole.acme.example",
    "deviceClasses": [
        {"name": "whole.acme.example", "resource": "acme.example/npu", "optional": True},
        {
            "name": "part.acme.example",
            "selector": "device.attributes['npu.acme.example'].part",
            "shared": True,
        },
    ],
}


def test_a_third_vendor_is_one_entry(tmp_path):
    directory = shutil.copytree(chart.DIRECTORY, tmp_path / "chart")
    with (directory / "vendors.yaml").open("a") as table:
        yaml.safe_dump({"acme": ACME}, table)
    values = {
        "vendors": ["acme"],
        "nodeDiscovery": "labels",
        "deviceClass": {"extendedResources": ["acme.example/npu"]},
    }
    objects = render(values, directory=directory)
    spec, classes = pod_spec(objects), of_kind(objects, "DeviceClass")
    env = {entry["name"]: entry.get("value") for entry in spec["containers"][0]["env"]}
    policies = {name: str(found) for name, found in of_kind(objects, "ValidatingAdmissionPolicy").items()}

    assert (env["NPU_OBSERVE_BACKEND"], env["NPU_OBSERVE_ACME_STATE"]) == (
        "acme",
        "/var/lib/npu-observe/acme",
    )
    assert {"/var/lock", "/var/lib/kubelet/plugins/npu.acme.example"} <= host_paths(spec)
    assert runs_on(spec, **{"acme.example/present": "yes"})
    assert runs_on(spec, **{"feature.node.kubernetes.io/pci-abcd.present": "true"})
    assert not runs_on(spec, accelerator="huawei-Ascend910")
    assert {name: found["spec"]["selectors"][0]["cel"]["expression"] for name, found in classes.items()} == {
        "whole.acme.example": 'device.driver == "npu.acme.example"',
        "part.acme.example": f'device.driver == "npu.acme.example" && {ACME["deviceClasses"][1]["selector"]}',
    }
    assert classes["whole.acme.example"]["spec"]["extendedResourceName"] == "acme.example/npu"
    assert '"npu.acme.example"' in policies["npu-observe-own-node"]
    assert '["part.acme.example"]' in policies["npu-observe-shared-classes"]
    assert "huawei" not in f"{spec} {classes} {policies['npu-observe-shared-classes']}"


def test_a_vendor_that_no_label_shows_cannot_be_found_by_labels(tmp_path):
    directory = shutil.copytree(chart.DIRECTORY, tmp_path / "chart")
    with (directory / "vendors.yaml").open("a") as table:
        yaml.safe_dump({"acme": {"driver": "npu.acme.example", "backend": "acme"}}, table)
    assert runs_on(
        pod_spec(render({"vendors": ["acme"]}, directory=directory)), **{"kubernetes.io/os": "linux"}
    )
    with pytest.raises(RefusedError, match="no node label shows the chips of acme"):
        render({"vendors": ["acme"], "nodeDiscovery": "labels"}, directory=directory)


def test_the_table_agrees_with_the_registry():
    table = yaml.safe_load((chart.DIRECTORY / "vendors.yaml").read_text())
    assert {entry["backend"]: entry["driver"] for entry in table.values()} == {
        vendor.name: vendor.conventions.driver_name for vendor in registry.VENDORS
    }


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"vendors": ["huawei"]}, "use ascend, rebellions"),
        ({"deviceClass": {"extendedResources": ["huawei.com/Ascend"]}}, "huawei.com/Ascend310P"),
        (
            {"vendors": ["rebellions"], "deviceClass": {"extendedResources": ["huawei.com/Ascend910"]}},
            "the vendor ascend",
        ),
    ],
)
def test_what_the_table_lacks_is_refused(values, words):
    with pytest.raises(RefusedError, match=words):
        render(values)


def missing(old, new, path=""):
    """The paths of what `old` has and `new` lacks or changes. `new` may have more keys and named items."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [lost for key in old for lost in missing(old[key], new.get(key), f"{path}/{key}")]
    if isinstance(old, list) and isinstance(new, list):
        if all(isinstance(item, dict) and "name" in item for item in old + new):
            return missing(*({item["name"]: item for item in items} for items in (old, new)), path)
        if path.endswith("-own-node/spec/validations"):  # tests/e2e/test_admission.py tries each expression
            old, new = ([each | {"expression": None} for each in items] for items in (old, new))
        if path.endswith(("/rules", "/resourceRules", "/validations", "/capabilities/add")):
            return [f"{path}/{rule}" for rule in old if rule not in new]
    if path.endswith("-own-node/spec/variables/target/expression") and new:  # it also names an NpuNode now
        return []
    return [] if old == new else [path]


@pytest.mark.parametrize(
    "values",
    [
        {},
        EVERYTHING,
        OPENFUYAO,
        {"vendors": ["rebellions"], "nodeDiscovery": "labels", "simulation": {"nodes": ["sim-1"]}},
        {"vendors": ["rebellions", "ascend"], "nodeDiscovery": "labels", "driver": "device-plugin"},
        {"vendors": ["rebellions", "rebellions"], "driver": "none", "rebellions": {"daemon": "a:1"}},
        {"vendors": ["rebellions"], "vcannrtInstaller": {"enabled": True}, "labelNodes": True},
        {
            "admission": {"sharedClasses": {"extraClasses": ["mine"]}},
            "deviceClass": {"extendedResources": None},
        },
    ],
    ids=lambda values: str(values).strip()[:40],
)
def test_released_values_render_all_that_they_did(values):
    old, new = (
        {
            f"{found['kind']}/{found['metadata']['name']}": found
            for found in render(values, directory=directory)
        }
        for directory in (chart.released(), chart.DIRECTORY)
    )
    generated = ("PrometheusRule/", "ConfigMap/npu-observe-dashboard")  # from files/, which has its own tests

    assert missing({name: found for name, found in old.items() if not name.startswith(generated)}, new) == []
    assert {name for name in new if name.startswith("DeviceClass/")} <= set(old)
