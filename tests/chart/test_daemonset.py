import argparse
import os
from pathlib import Path

import pytest

from dra.model.devices import Mode, Policy
from dra.policy.config import FaultLevel
from npu_observe.cli import options
from tests.support.chart import of_kind, render
from tests.support.config_files import load_config, load_templates

OPENFUYAO = """
basic: {swr_addr: registry.example/openfuyao, namespace: npu-dra-driver}
npu: {driverHostPath: /usr/local/Ascend, npuSmiHostPath: /usr/local/sbin/npu-smi}
npuDraPlugin:
  shareCount: 8
  draProfileConfigMap: dra-profile-config
  softShareMounts:
  - hostPath: /srv/enpu/bin/enpu-monitor
    containerPath: /opt/enpu/vcann-rt/tools/enpu-monitor
    options: [ro, rbind]
  nodes:
    node-a:
    - {physicalId: 0, vnpuMode: hard}
    - {physicalId: "2", vnpuMode: Soft, schedulingPolicy: fixed-share}
vcannrtInstaller:
  enabled: true
  image: {swr_addr: registry.example/vnpu, name: acl-client-update-310p, version: "26.9.0"}
chipCapabilities: |
  chips:
    - chipName: 310P3
      totalAiCore: 8
      totalAiCpu: 7
      totalMemoryMi: 21525
      templates:
        - { name: vir02_1c, aiCore: 2, aiCpu: 1, memoryMi: 6144 }
deviceClass: {enabled: true}
"""


def pod_spec(objects, name="npu-observe"):
    return of_kind(objects, "DaemonSet")[name]["spec"]["template"]["spec"]


def host_paths(spec):
    return {volume["hostPath"]["path"] for volume in spec["volumes"] if "hostPath" in volume}


def runs_on(spec, name="node-a", **labels):
    facts = {"metadata.name": name, "kubernetes.io/os": "linux", **labels}
    terms = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    return any(
        all(
            (facts.get(rule["key"]) in rule["values"]) == (rule["operator"] == "In")
            for rules in term.values()
            for rule in rules
        )
        for term in terms["nodeSelectorTerms"]
    )


@pytest.fixture
def settings_of(monkeypatch):
    """What the daemon's own parser makes of a pod's environment."""

    def parse(spec):
        env = {entry["name"]: entry.get("value", "node-a") for entry in spec["containers"][0]["env"]}
        parser = argparse.ArgumentParser()
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", env | {"KUBERNETES_SERVICE_HOST": "api"})
            patch.setattr(Path, "is_dir", lambda path: str(path) in ("/", "/host"))
            options.add_daemon_options(parser)
            args = parser.parse_args([])
            known = {f"NPU_OBSERVE_{name.upper()}" for name in vars(args)}
            assert set(env) - known == {"NODE_NAME", "NODE_IP"}
            return options.settings(args)

    return parse


def mounted_text(objects, spec, path):
    """The ConfigMap entry that a pod sees at `path`, which must lie in a mounted directory."""
    mount = next(
        found for found in spec["containers"][0]["volumeMounts"] if found["mountPath"] == str(path.parent)
    )
    volume = next(found for found in spec["volumes"] if found["name"] == mount["name"])
    assert "subPath" not in mount
    return of_kind(objects, "ConfigMap")[volume["configMap"]["name"]]["data"][path.name]


@pytest.fixture
def files_of(settings_of, tmp_path):
    def load(objects):
        spec = pod_spec(objects)
        node = settings_of(spec).node
        for path in (node.config, node.templates):
            (tmp_path / path.name).write_text(mounted_text(objects, spec, path))
        return load_config(tmp_path / node.config.name, "node-a"), load_templates(
            tmp_path / node.templates.name
        )

    return load


def test_every_value_reaches_the_daemon(settings_of):
    values = """
        driver: device-plugin
        vendors: [rebellions]
        shareCount: 63
        placeholders: off
        vnpuCreator: runtime
        labelNodes: true
        evictFromFailed: true
        resetFailed: true
        otlpEndpoint: https://collector:4317
        compat: npu-exporter
        interval: 2.5
        logLevel: debug
        logFormat: json
        kubeletDir: /data/kubelet/
        rebellions: {daemon: "127.0.0.1:50051"}
        http: {port: 9000, tlsSecret: a, clientCaSecret: b, tokenSecret: c}
        extraEnv: [{name: NPU_OBSERVE_LINK_INTERVAL, value: "0"}]
    """
    spec = pod_spec(render(values))
    settings = settings_of(spec)
    node, web = settings.node, settings.web

    assert (node.driver, node.share_count, node.placeholders) == ("device-plugin", 63, "off")
    assert (node.vnpu_creator, node.interval, node.link_interval) == ("runtime", 2.5, 0)
    assert (node.label_node, node.evict_from_failed, node.reset_failed) == (True, True, True)
    assert (settings.otlp_endpoint, settings.compat) == ("https://collector:4317", "npu-exporter")
    assert (settings.log_level, settings.log_format) == ("debug", "json")
    assert (settings.hardware.host_root, settings.hardware.vendor_flags["rbln-daemon"]) == (
        Path("/host"),
        "127.0.0.1:50051",
    )
    assert str(node.kubelet_dir / "device-plugins") in host_paths(spec)
    assert web.listen == ("", 9000)
    container = spec["containers"][0]
    mounted = {Path(mount["mountPath"]) for mount in container["volumeMounts"]}
    assert {path.parent for path in (web.tls_cert, web.tls_key, web.tls_client_ca, web.token_file)} <= mounted
    assert {
        container[f"{probe}Probe"]["httpGet"]["scheme"] for probe in ("startup", "liveness", "readiness")
    } == {"HTTPS"}


def test_numbers_and_text_are_taken_as_people_write_them(settings_of):
    values = {
        "image": {"repository": "r", "tag": 20261225},
        "podLabels": {"build": 20261225},
        "interval": "0.5",
    }
    pod = of_kind(render(values), "DaemonSet")["npu-observe"]["spec"]["template"]

    assert pod["spec"]["containers"][0]["image"] == "r:20261225"
    assert pod["metadata"]["labels"]["build"] == "20261225"
    assert settings_of(pod["spec"]).node.interval == 0.5


def test_the_defaults_change_no_node_and_simulate_nothing(settings_of, files_of):
    objects = render()
    settings = settings_of(pod_spec(objects))
    config, templates = files_of(objects)

    assert (settings.node.label_node, settings.node.evict_from_failed, settings.node.reset_failed) == (
        False,
    ) * 3
    assert (settings.hardware.simulate, settings.otlp_endpoint) == (None, None)
    assert (config.chips, templates) == ({}, {})


@pytest.mark.parametrize("helm", ["helm", "helm4"])
@pytest.mark.parametrize(
    "text", [OPENFUYAO, "\ufeff" + OPENFUYAO.replace("\n", "\r\n")], ids=["plain", "windows"]
)
def test_openfuyaos_values_work_unchanged(settings_of, files_of, helm, text):
    objects = render(text, helm=helm)
    config, templates = files_of(objects)

    assert settings_of(pod_spec(objects)).node.share_count == 8
    assert {chip: (entry.mode, entry.policy) for chip, entry in config.chips.items()} == {
        0: (Mode.HARD, None),
        2: (Mode.SOFT, Policy.FIXED_SHARE),
    }
    assert [mount.host_path for mount in config.soft_mounts] == ["/srv/enpu/bin/enpu-monitor"]
    assert [template.name for template in templates["310p3"].templates] == ["vir02_1c"]
    installer = pod_spec(objects, "npu-observe-vcannrt")
    assert installer["containers"][0]["image"] == "registry.example/vnpu/acl-client-update-310p:26.9.0"


def test_changing_modes_or_health_rules_restarts_no_pod(files_of):
    changed = render(
        {
            "nodes": {"node-a": [{"physicalId": 1, "vnpuMode": "soft"}]},
            "health": {"faultLevels": {"80E18402": "ignore", "80000010": "fail"}},
            "chipCapabilities": {"chips": [{"chipName": "910B4", "totalAiCore": 20, "totalAiCpu": 6}]},
        }
    )
    config, templates = files_of(changed)

    assert config.health.fault_levels == {0x80E18402: FaultLevel.IGNORE, 0x80000010: FaultLevel.FAIL}
    assert (list(config.chips), list(templates)) == ([1], ["910b4"])
    assert of_kind(changed, "DaemonSet") == of_kind(render(), "DaemonSet")


ALWAYS_WRITTEN = {"events", "npunodes", "npunodes/status"}


@pytest.mark.parametrize(
    ("driver", "kubelet", "cdi", "writes"),
    [
        ("dra", {"plugins/npu.huawei.com", "plugins_registry"}, True, {"resourceslices", *ALWAYS_WRITTEN}),
        ("device-plugin", {"device-plugins"}, True, {"pods/status", *ALWAYS_WRITTEN}),
        ("none", set(), False, set()),
    ],
)
def test_a_driver_gets_only_the_mounts_and_rights_that_it_needs(driver, kubelet, cdi, writes):
    objects = render({"driver": driver})
    paths = host_paths(pod_spec(objects))
    rules = of_kind(objects, "ClusterRole")["npu-observe"]["rules"]

    mounts = pod_spec(objects)["containers"][0]["volumeMounts"]
    writable = (mount["mountPath"] for mount in mounts if not mount.get("readOnly"))
    assert {path.partition("kubelet/")[2] for path in writable if "kubelet" in path} == kubelet
    assert "/var/lib/kubelet/pod-resources" in paths
    assert ("/dev" in {mount["mountPath"] for mount in mounts if mount.get("readOnly")}) == (driver == "none")
    assert ("/var/run/cdi" in paths) == cdi
    changing = (rule for rule in rules if set(rule["verbs"]) - {"get", "list", "watch"})
    assert {resource for rule in changing for resource in rule["resources"]} == writes
    assert bool(of_kind(objects, "DeviceClass")) == (driver == "dra")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, ["state"]),
        ({"stateDirMounts": None}, ["state"]),  # as after `helm upgrade --reuse-values`
        ({"stateDirMounts": False}, []),
        ({"driver": "device-plugin"}, []),
    ],
)
def test_only_a_daemon_that_mounts_a_tmpfs_passes_its_mounts_to_the_host(values, expected):
    objects = render(values | {"simulation": {"nodes": ["sim-1"]}})

    def passed_on(spec):
        mounts = spec["containers"][0]["volumeMounts"]
        return [mount["name"] for mount in mounts if mount.get("mountPropagation") == "Bidirectional"]

    assert passed_on(pod_spec(objects)) == expected
    assert passed_on(pod_spec(objects, "npu-observe-simulated")) == []  # it is not privileged


def test_only_the_named_nodes_simulate_and_they_get_no_real_daemon(settings_of):
    objects = render({"simulation": {"nodes": ["sim-1", "sim-2"], "scenario": "model: 910C\n"}})
    real, simulated = pod_spec(objects), pod_spec(objects, "npu-observe-simulated")

    assert [runs_on(real, name) for name in ("sim-1", "sim-2", "other")] == [False, False, True]
    assert [runs_on(simulated, name) for name in ("sim-1", "sim-2", "other")] == [True, True, False]
    assert settings_of(real).hardware.simulate is None
    assert mounted_text(objects, simulated, Path(settings_of(simulated).hardware.simulate)) == "model: 910C\n"
    assert not simulated["containers"][0]["securityContext"].get("privileged")
    assert not host_paths(simulated) & {"/", "/dev"}


def test_discovery_by_labels_finds_npu_nodes_and_no_others():
    spec = pod_spec(render({"nodeDiscovery": "labels", "vendors": ["ascend", "rebellions"]}))

    def has_pci(identity):
        return runs_on(spec, **{f"feature.node.kubernetes.io/pci-{identity}.present": "true"})

    assert all(map(has_pci, ("1200_19e5", "1200_19e5_d802", "1200_19e5_d500", "1eff")))
    assert runs_on(spec, accelerator="huawei-Ascend310P")
    assert not has_pci("0302_10de")
    assert not runs_on(spec, accelerator="nvidia")
    assert not runs_on(spec)
