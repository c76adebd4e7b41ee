import argparse

import yaml

from npu_observe.cli import controller
from tests.support import chart

NAME = "npu-observe-controller"


def options(deployment, monkeypatch):
    """What the controller makes of the container's variables. It must know each of them."""
    variables = {
        each["name"]: each["value"] for each in deployment["spec"]["template"]["spec"]["containers"][0]["env"]
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    controller.add_arguments(parser := argparse.ArgumentParser())
    parsed = vars(parser.parse_args([]))
    assert {name.removeprefix("NPU_OBSERVE_").lower() for name in variables} <= parsed.keys()
    return parsed


def test_it_is_off_by_default():
    assert not [each for each in chart.render() if each["metadata"]["name"] == NAME]


def test_values_reach_the_controller_and_no_selector_of_the_daemon_matches_it(monkeypatch):
    groups = {"breakerRestarts": 0, "keepLostPods": True, "bindTimeout": 5}
    values = {"controller": {"enabled": True, "groups": groups}, "http": {"tokenSecret": "token"}}
    objects = chart.render(values | {"podMonitor": {"enabled": True}, "networkPolicy": {"enabled": True}})
    deployment = chart.of_kind(objects, "Deployment")[NAME]
    parsed = options(deployment, monkeypatch)
    assert [parsed[key] for key in ("breaker_restarts", "keep_lost_pods", "bind_timeout")] == [0, True, 5]
    assert str(parsed["token_file"]) == "/etc/npu-observe/token/token"
    assert "pods/status" not in str(chart.of_kind(objects, "ClusterRole")[NAME])
    labels = deployment["spec"]["template"]["metadata"]["labels"].items()
    for kind, key in (("PodMonitor", "selector"), ("NetworkPolicy", "podSelector")):
        found = chart.of_kind(objects, kind).items()
        assert [name for name, each in found if each["spec"][key]["matchLabels"].items() <= labels] == [NAME]
    (endpoint,) = chart.of_kind(objects, "PodMonitor")[NAME]["spec"]["podMetricsEndpoints"]
    assert (endpoint["honorLabels"], endpoint["relabelings"][-1]["replacement"]) == (True, NAME)


def test_an_upgrade_that_reuses_the_released_values_gets_the_same_defaults(monkeypatch):
    unset = dict.fromkeys(yaml.safe_load((chart.DIRECTORY / "values.yaml").read_text())["controller"])
    bare, usual = (
        chart.of_kind(chart.render({"controller": values | {"enabled": True}}), "Deployment")[NAME]
        for values in (unset, {})
    )
    assert options(bare, monkeypatch) == options(usual, monkeypatch)
    for each in (bare, usual):
        del each["spec"]["template"]["spec"]["containers"][0]["env"]
    assert bare == usual
