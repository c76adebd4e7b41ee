"""npuclusterpolicy-v1alpha1 has a policy, an NpuNode under upgrade and its journal. They never change."""

import json
from pathlib import Path

import pytest

from dra.kube.objects import npuclusterpolicy, npunode
from dra.kube.objects.npunode_upgrade import upgrade_json
from dra.model.cluster_policy import UpgradeRules
from npu_observe.installer.journal import InstallJournal
from npu_observe.installer.messages import Request, Result
from tests.support import chart

STORED = Path(__file__).with_name("npuclusterpolicy-v1alpha1")
POLICY, NODE = (json.loads((STORED / f"{name}.json").read_text()) for name in ("policy", "npunode"))


def test_the_policy_is_read_and_keeps_its_revision():
    found = npuclusterpolicy.parse(POLICY)
    assert npuclusterpolicy.status_json(found.status) == POLICY["status"]
    assert found.spec.upgrade == UpgradeRules(
        paused=True,
        node_selector={"matchLabels": {"pool": "a"}},
        canary_selector={"matchExpressions": [{"key": "canary", "operator": "In", "values": ["yes"]}]},
        canary_seconds=600,
        max_unavailable="10%",
        evict_after=0,
        evict_unowned=True,
        allow_reboot=True,
        verify_timeout=900,
        retry=2,
    )
    assert (found.spec.max_restarts, found.spec.restart_window) == (5, 300)
    # Another digest would make a new controller give up every upgrade that is under way.
    assert found.spec.revision == NODE["status"]["upgrade"]["revision"]


def test_the_node_is_read_and_written_without_loss():
    found = npunode.parse(NODE)
    assert npunode.spec_json(found.spec) == NODE["spec"]
    assert npunode.status_json(found.status) | {"upgrade": upgrade_json(found.upgrade)} == NODE["status"]
    assert npunode.status_update(found, found.status)["status"]["upgrade"] == NODE["status"]["upgrade"]


@pytest.mark.parametrize(("name", "found"), [("npuclusterpolicies", POLICY), ("npunodes", NODE)])
def test_the_charts_definitions_have_every_field(name, found):
    parts = {key: found[key] for key in ("spec", "status")}
    assert list(chart.undefined(parts | {"extra": 1}, chart.schema_of(name))) == [".extra"]


def test_the_journal_and_the_messages_of_an_installer_are_read():
    request = Request.decode((STORED / "request.json").read_text())
    assert request.packages["driver"] == npuclusterpolicy.parse(POLICY).spec.packages["driver"]
    result = Result.decode((STORED / "result.json").read_text())
    assert result.reason == "InstallerFailed"
    assert InstallJournal(STORED / "journal.json").get(f"{request.attempt}/driver") == result
