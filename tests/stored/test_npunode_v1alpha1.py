"""npunode-v1alpha1 has an NpuNode with every field, and the node's copy of one. Those files never change."""

import json
from pathlib import Path

from dra.kube.objects import npunode
from dra.model.maintenance import Action
from dra.node.requests import SavedRequests
from dra.util.saved_state import SavedState
from tests.support import chart

STORED = Path(__file__).with_name("npunode-v1alpha1")
OBJECT = json.loads((STORED / "npunode.json").read_text())
CORDON = Action("alice", "memory errors", 1800000000.25)


def test_the_object_is_read_and_written_without_loss():
    found = npunode.parse(OBJECT)
    assert [found.spec.cordon_of(name).reason for name in ("npu-0", "npu-9")] == [CORDON.reason, "rack move"]
    assert (npunode.spec_json(found.spec), npunode.status_json(found.status)) == (
        OBJECT["spec"],
        OBJECT["status"],
    )


def test_the_charts_definition_has_every_field_and_can_be_left_out():
    parts = {key: OBJECT[key] for key in ("spec", "status")}
    assert list(chart.undefined(parts | {"extra": 1}, chart.schema_of("npunodes"))) == [".extra"]
    assert not chart.of_kind(chart.render({"crds": {"install": False}}), "CustomResourceDefinition")


def test_the_nodes_copy_opens_and_a_damaged_section_costs_only_itself():
    saved = SavedState(STORED / "devices.json")
    requests = SavedRequests(saved, lambda: None)
    assert (requests.spec.cordons, requests.announced) == ({"npu-0": CORDON}, requests.spec)
    assert (requests.reset.id, requests.reset.phase) == ("5f0c", "Running")
    saved.set("npunode_reset", {"phase": 7})
    requests = SavedRequests(saved, lambda: None)
    assert (requests.spec.cordons, requests.reset) == ({"npu-0": CORDON}, None)


def test_a_chips_reset_advice_is_read_written_and_defined():
    device = json.loads((STORED.with_name("npunode-v1alpha1.1") / "device.json").read_text())
    status = OBJECT["status"] | {"devices": [device]}
    found = npunode.parse(OBJECT | {"status": status}).status
    assert (found.devices[0].reset_advice, npunode.status_json(found)["devices"]) == ("useless", [device])
    assert list(chart.undefined({"status": status}, chart.schema_of("npunodes"))) == []
