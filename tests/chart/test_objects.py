import json
import subprocess
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import npu_observe
from npu_observe.cluster.scheduling.requests import unmet_selector
from tests.support import chart, tools
from tests.support.chart import RefusedError, of_kind, render
from tests.support.manifests import documents

EVERYTHING = {
    "vendors": ["ascend", "rebellions"],
    "simulation": {"nodes": ["sim-1"]},
    "deviceClass": {"extendedResources": ["huawei.com/Ascend910", "huawei.com/Ascend310P"]},
    "http": {"tlsSecret": "tls", "tokenSecret": "token"},
    "serviceMonitor": {"enabled": True, "labels": {"release": "kps"}, "tlsConfig": {"serverName": "npu"}},
    "podLabels": {"app.kubernetes.io/name": "other", "tier": 1},
    **{
        part: {"enabled": True}
        for part in ("vcannrtInstaller", "runtimeClass", "prometheusRule", "dashboards", "networkPolicy")
    },
}


def chip(**fields):
    return {"nodes": {"node-a": [{"physicalId": 0, "vnpuMode": "soft", **fields}]}}


@pytest.fixture(scope="module")
def everything():
    return render(EVERYTHING)


def test_helm_3_and_4_render_the_same(everything):
    assert render(EVERYTHING, helm="helm4") == everything


@pytest.mark.parametrize("helm", ["helm", "helm4"])
def test_helm_finds_no_fault(helm):
    flags = ["--strict", "--kube-version=1.34.3", "--set=image.repository=npu-observe"]
    done = subprocess.run(
        [tools.require(helm), "lint", chart.DIRECTORY, *flags], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"image": {"repository": ""}}, "build the Dockerfile"),
        ({"image": {"repository": "host:5000/npu-observe:1"}}, "put that in image.tag"),
        ({"driver": "dr"}, "device-plugin"),
        ({"otlpEndpont": "collector:4317"}, "otlpEndpont"),
        ({"resourceNames": {"910B4": "example.com/npu"}}, "begin the name with huawei.com/"),
        ({"resourceNames": {"huawei.com/Ascend9": "huawei.com/a"}}, "use a model such as 910B4"),
        ({"resourceNames": {"910B4": "huawei.com/full"}}, "clashes with the DeviceClass full"),
        ({"shareCount": 64}, "63"),
        ({"driver": "none", "labelNodes": True}, "labelNodes changes the node"),
        (
            {"driver": "none", "deviceClass": {"extendedResources": ["huawei.com/Ascend910"]}},
            "needs driver=dra",
        ),
        ({"simulation": {"chips": "910C:16"}}, "name the nodes"),
        (chip(vnpuMode="shared"), "use full, hard or soft"),
        (chip(schedulingPolicy="fixed"), "use elastic, fixed-share or best-effort"),
        (chip(physicalID=1), "physicalID"),
        ({"nodes": {"a": [{"physicalId": id, "vnpuMode": "full"} for id in (1, "1")]}}, "chip 1 twice"),
        ({**chip(), "npuDraPlugin": chip()}, "keep one"),
        ({"chipCapabilities": "chips: ["}, "chipCapabilities must be YAML"),
        ({"npu": {"driverHostPath": "/opt/Ascend"}}, "bind-mount it there"),
        ({"http": {"clientCaSecret": "ca"}}, "needs http.tlsSecret"),
        ({"http": {"tlsSecret": "tls"}, "podMonitor": {"enabled": True}}, "podMonitor.tlsConfig.ca"),
        ({"podMonitor": {"enabled": True}, "serviceMonitor": {"enabled": True}}, "enable one"),
        ({"networkPolicy": {"enabled": True}, "hostNetwork": True}, "turn off hostNetwork"),
    ],
)
def test_a_mistake_is_refused_with_its_fix(values, words):
    with pytest.raises(RefusedError) as refusal:
        render(values)
    assert words in str(refusal.value)


def test_an_older_cluster_is_pointed_to_the_device_plugin_and_gets_no_api_that_it_lacks():
    with pytest.raises(RefusedError, match="set driver=device-plugin"):
        render(kubernetes="1.33.5")
    objects = render({"driver": "device-plugin", "labelNodes": True}, kubernetes="1.28.0")
    assert {found["apiVersion"] for found in objects} == {
        "v1",
        "apps/v1",
        "rbac.authorization.k8s.io/v1",
        "apiextensions.k8s.io/v1",
    }
    assert of_kind(render(kubernetes="1.34.1-eks-1234"), "DeviceClass")


def test_the_five_classes_are_those_of_the_examples():
    def expressions(objects):
        classes = of_kind(objects, "DeviceClass")
        return {name: found["spec"] for name, found in classes.items()}

    shown = expressions(documents(tools.REPOSITORY / "examples/device-classes.yaml"))
    assert len(shown) == 5
    assert expressions(render()) == shown


def test_each_extended_resource_has_a_class_of_its_own(everything):
    classes = of_kind(everything, "DeviceClass").items()
    assert {
        found["spec"]["extendedResourceName"]: name for name, found in classes if len(found["spec"]) > 1
    } == {
        "huawei.com/Ascend910": "ascend910.npu.huawei.com",
        "huawei.com/Ascend310P": "ascend310p.npu.huawei.com",
        "rebellions.ai/npu": "npu.rebellions.ai",
    }


def test_other_resource_names_get_a_class_or_go_to_the_device_plugin():
    names = {"910B3": "huawei.com/Ascend910B", "910B4": "huawei.com/Ascend910B"}
    names["huawei.com/Ascend310P"] = "huawei.com/small_one"
    classes = of_kind(render({"resourceNames": names}), "DeviceClass")

    def served(name, model, series, mode="full"):
        spec = classes[f"{name}.npu.huawei.com"]["spec"]
        attributes = {"chipName": model, "type": series, "vnpuMode": mode}
        device = {"attributes": {key: {"string": each} for key, each in attributes.items()}}
        return not unmet_selector(spec, "npu.huawei.com", device) and spec["extendedResourceName"]

    assert served("ascend910b", "910B3", "910B") == served("ascend910b", "910B4", "910B") == names["910B4"]
    assert served("small-one", "310P3", "310P") == "huawei.com/small_one"
    assert not served("ascend910b", "910B2", "910B")
    assert not served("ascend910b", "910B4", "910B", "soft")
    plugin = render({"driver": "device-plugin", "resourceNames": names})
    (container,) = of_kind(plugin, "DaemonSet")["npu-observe"]["spec"]["template"]["spec"]["containers"]
    given = next(each["value"] for each in container["env"] if each["name"] == "NPU_OBSERVE_RESOURCE_NAMES")
    assert dict(each.split("=") for each in given.split(",")) == names


@pytest.mark.parametrize(
    ("version", "most", "is_limited"), [("1.35.6", 1, True), ("1.36.2", 1, False), ("1.36.2", 4, True)]
)
def test_counts_of_shares_are_limited_by_default_only_before_1_36(version, most, is_limited):
    objects = render({"admission": {"sharedClasses": {"maxCount": most}}}, kubernetes=version)
    policy = of_kind(objects, "ValidatingAdmissionPolicy")["npu-observe-shared-classes"]
    assert any("a count above" in each["message"] for each in policy["spec"]["validations"]) == is_limited


def test_rules_and_dashboards_arrive_as_generated(everything):
    files = chart.DIRECTORY / "files"
    rule = of_kind(everything, "PrometheusRule")["npu-observe"]
    maps = of_kind(everything, "ConfigMap").values()
    labelled = (found for found in maps if found["metadata"]["labels"].get("grafana_dashboard") == "1")
    shipped = {name: json.loads(text) for found in labelled for name, text in found["data"].items()}

    assert rule["spec"] == yaml.safe_load((files / "rules.yaml").read_text())
    assert len(shipped) == 6
    assert shipped == {
        f"npu-observe-{path.name}": json.loads(path.read_text()) for path in files.glob("*/*.json")
    }


def test_services_and_policies_select_the_daemons_but_not_the_installer(everything):
    service = of_kind(everything, "Service")["npu-observe"]["spec"]["selector"]
    policy = of_kind(everything, "NetworkPolicy")["npu-observe"]["spec"]["podSelector"]["matchLabels"]
    pods = {name: found["spec"]["template"] for name, found in of_kind(everything, "DaemonSet").items()}

    for selector in (service, policy):
        selected = {
            name for name, pod in pods.items() if selector.items() <= pod["metadata"]["labels"].items()
        }
        assert selected == {"npu-observe", "npu-observe-simulated"}


def test_a_network_policy_that_names_nobody_admits_nobody():
    objects = render({"networkPolicy": {"enabled": True, "from": []}})
    assert "ingress" not in of_kind(objects, "NetworkPolicy")["npu-observe"]["spec"]


def test_the_monitor_presents_the_token_over_tls(everything):
    monitor = of_kind(everything, "ServiceMonitor")["npu-observe"]
    [endpoint] = monitor["spec"]["endpoints"]

    assert monitor["metadata"]["labels"]["release"] == "kps"
    assert (endpoint["scheme"], endpoint["tlsConfig"]) == ("https", {"serverName": "npu"})
    assert endpoint["authorization"] == {"credentials": {"name": "token", "key": "token"}}


def test_the_longest_release_name_gives_valid_distinct_names():
    objects = render(EVERYTHING, release="r" * 53)
    names = [(found["kind"], found["metadata"]["name"]) for found in objects]
    assert len(set(names)) == len(names)
    assert all(len(name) <= 63 for kind, name in names if kind in ("Service", "DaemonSet"))


def test_the_chart_and_the_image_pins_follow_the_package():
    project = tomllib.loads((tools.REPOSITORY / "pyproject.toml").read_text())["project"]
    lines = (tools.REPOSITORY / "requirements.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))

    assert (
        yaml.safe_load((chart.DIRECTORY / "Chart.yaml").read_text())["appVersion"] == npu_observe.__version__
    )
    for wanted in map(Requirement, project["dependencies"]):
        assert pins[canonicalize_name(wanted.name)] in wanted.specifier
