"""format-1 is the state of one node as commit c1034ee stored it. Those files never change.

Three claims were held, two of them by running pods, and npu-3 had just been reset.
"""

import json
import shutil
from pathlib import Path

import pytest

from dra.allocation.cdi import CdiFiles
from dra.allocation.checkpoint import v1
from dra.model.options import NodeOptions
from dra.node.controllers.reset import ResetHistory
from dra.util.clock import Clock
from npu_observe.metrics.chargeback.collector import ChargebackCollector
from npu_observe.tracing.root_journal import RootJournal
from tests.support.allocator_harness import Direct
from tests.support.clocks import ManualClock
from tests.support.node_env import Site

STORED = Path(__file__).with_name("format-1")
HELD = {
    "whole": ("npu-0", "full", 1.0, None),
    "share": ("npu-1", "soft", 0.25, None),
    "vnpu": ("npu-2", "hard", 0.25, 132),
}


@pytest.fixture
def site():
    site = Site(model="310P3", count=4)
    yield site
    site.remove()


@pytest.mark.parametrize("source", ["checkpoint", "cdi"])
def test_either_copy_of_the_checkpoint_restores_every_claim(site, source):
    shutil.copytree(STORED / source, site.cdi_dir if source == "cdi" else site.state_dir / source)
    held = {
        claim.ref.name: (share.device, share.mode, share.core_ratio, share.vnpu_id)
        for claim in Direct(site).store.claims()
        for share in claim.shares
    }
    assert held == HELD


def test_the_copies_in_cdi_files_are_written_back_unchanged():
    copies = CdiFiles(STORED / "cdi", "npu.huawei.com").record_copies()
    assert {record.uid: json.loads(v1.encode(record)) for record in copies} == {
        path.stem: json.loads(path.read_text()) for path in (STORED / "checkpoint").iterdir()
    }


def test_chargeback_goes_on_from_the_stored_counters(tmp_path):
    shutil.copy(STORED / "chargeback.json", tmp_path)
    chargeback = ChargebackCollector(
        NodeOptions(node_name="node-1", state_dir=tmp_path), clock=(clock := ManualClock(1798195800.0))
    )
    chargeback.load()
    assert {account: round(each.allocated, 3) for account, each in chargeback.ledger.balances.items()} == {
        ("team", "full", "310P3"): 6.501,
        ("team", "soft", "310P3"): 1.619,
        ("lab", "hard", "310P3"): 1.615,
    }
    charged_until = [meter.charged_until + clock.offset for meter in chargeback.ledger.meters.values()]
    assert charged_until == [1798195752.398037] * 3


def test_resets_are_still_counted(tmp_path, monkeypatch):
    shutil.copy(STORED / "resets.json", tmp_path)
    monkeypatch.setattr("time.time", lambda: 1798195800.0)
    assert ResetHistory(tmp_path, Clock()).recent("npu-3") == [1798195748.3815634]


def test_trace_roots_are_still_open_or_closed(tmp_path):
    journal = RootJournal(Path(shutil.copy(STORED / "trace-roots.jsonl", tmp_path)))
    (root,) = journal.load()
    assert (root.trace_id, root.prepared_ns) == ("b7d049f426274332abb54df853e8757f", 1798195745945269584)
    assert (root.identity["k8s.pod.name"], root.attributes["npu.device.names"]) == ("vnpu", ("npu-2",))
    assert journal.is_closed("286c3cb22b564b28af136c014928c03a")
    assert journal.is_closed("0146e7c352ce4c6087492d008f88ca71")
