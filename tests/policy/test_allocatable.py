import dataclasses

import pytest

from dra.model.allocations import SharingMode, TaintReason
from dra.model.claims import Api, Claim, ClaimRef, Share
from dra.model.conditions import ConditionType
from dra.model.devices import LimitCause, Mode, Policy
from dra.model.options import DriverMode, NodeOptions
from dra.model.readings import Vnpu
from dra.policy.allocatable import ChipFacts, allocatable
from dra.policy.config import Configuration, LabelDefaults
from tests.support import snapshots

DRA = NodeOptions(node_name="node-1", driver=DriverMode.DRA)
CHIP = ChipFacts(device=snapshots.device(0))


def configured(mode):
    return Configuration(defaults=LabelDefaults(mode=mode))


def held(mode, **claim):
    share = Share(
        request="npu", device="npu-0", mode=mode, policy=Policy.ELASTIC if mode is Mode.SOFT else None
    )
    claim = Claim(
        **{"ref": ClaimRef("team", "train", "uid"), "trace_id": "0" * 32, "shares": (share,)} | claim
    )
    return dataclasses.replace(CHIP, holders=[(claim, share)])


def test_a_free_healthy_chip_is_offered_in_its_configured_mode():
    offer = allocatable(CHIP, DRA, configured(Mode.SOFT))
    assert (offer.sharing.mode, offer.taint) == (Mode.SOFT, None)


def test_a_held_chip_keeps_its_mode_and_takes_no_more_claims_until_it_can_change():
    offer = allocatable(held(Mode.SOFT), DRA, configured(Mode.FULL))
    assert (offer.sharing, offer.taint) == (SharingMode(Mode.SOFT, Policy.ELASTIC), TaintReason.MODE_CHANGE)
    assert "team/train" in offer.taint_message


def test_a_chip_that_is_held_through_the_other_api_is_withheld():
    offer = allocatable(held(Mode.FULL, api=Api.DEVICE_PLUGIN), DRA, configured(Mode.FULL))
    assert offer.taint is TaintReason.FOREIGN_CLAIMS


@pytest.mark.parametrize(
    ("facts", "mode", "taint", "cause"),
    [
        ({"lost": True, "unhealthy": "alarm"}, Mode.FULL, TaintReason.UNUSABLE, LimitCause.NOT_FOUND),
        (
            {"unmanaged_vnpus": [Vnpu(id=100, template="half")]},
            Mode.FULL,
            TaintReason.UNUSABLE,
            LimitCause.UNMANAGED_VNPUS,
        ),
        ({"unhealthy": "alarm", "silent": "no answer"}, Mode.FULL, TaintReason.UNHEALTHY, None),
        ({"silent": "no answer"}, Mode.FULL, TaintReason.SILENT, None),
        (
            {"conditions": {ConditionType.STATE_WRITABLE: "full"}},
            Mode.FULL,
            TaintReason.STATE_UNWRITABLE,
            None,
        ),
        ({"conditions": {ConditionType.SHARING_SUPPORTED: "off"}}, Mode.FULL, None, None),
        (
            {"conditions": {ConditionType.SHARING_SUPPORTED: "off"}},
            Mode.SOFT,
            TaintReason.UNUSABLE,
            LimitCause.FEATURE_GATE,
        ),
    ],
)
def test_the_gravest_reason_is_the_taint_and_its_cause_is_a_code(facts, mode, taint, cause):
    offer = allocatable(dataclasses.replace(CHIP, **facts), DRA, configured(mode))
    assert (offer.taint, offer.limit and offer.limit.cause) == (taint, cause)
