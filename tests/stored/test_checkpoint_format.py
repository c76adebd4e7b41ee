"""checkpoint-v<N> is what a release of that format stored. Those files never change."""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest

from dra.allocation.checkpoint import v1
from tests.support import simulation
from tests.support.allocator_harness import Direct
from tests.support.node_env import Site

HERE = Path(__file__).parent
SAVED = sorted((HERE / "checkpoint-v1").iterdir())


def test_every_format_version_has_a_saved_copy():
    assert all((HERE / f"checkpoint-v{version}").is_dir() for version in range(1, v1.VERSION + 1))


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem[-1])
def test_version_1_opens_whole_also_with_fields_from_the_future(path):
    stored = json.loads(path.read_text())
    record = v1.decode(path.read_bytes())
    assert json.loads(v1.encode(record)) == stored
    stored |= {"version": 2, "novel": {"a": [1]}}
    stored["claim"]["novel"] = stored["claim"]["shares"][0]["novel"] = 1
    assert v1.decode(json.dumps(stored)) == record


def test_a_node_carries_on_from_version_1():
    site = Site(count=4)
    shutil.copytree(HERE / "checkpoint-v1", site.state_dir / "checkpoint")
    driver = Direct(site)
    held = {claim.ref.name: claim.shares for claim in driver.store.claims()}
    assert (set(held), driver.notices) == ({"whole", "share", "vnpu", "train/main"}, [])
    assert [(s.slot, s.core_ratio, s.memory_bytes) for s in held["share"]] == [(0, 0.2, 2 * 1024**3)] * 2
    claim = site.tenant("vnpu", 2, namespace="team")
    claim["metadata"]["uid"] = SAVED[2].stem
    (share,) = held["vnpu"]
    result = {**site.result(2, aiCore=10, aiCPU=3), "shareID": share.share_id}
    claim["status"]["allocation"]["devices"]["results"] = [result]
    driver.prepare(claim)
    assert driver.store.records[SAVED[2].stem].claim.shares == (share,)
    assert (
        driver.store.records[SAVED[2].stem].claim.prepared_at
        == json.loads(SAVED[2].read_text())["claim"]["prepared_at"]
    )
    assert simulation.vnpus(site.state_dir) == {"npu-2": {132: "vir10_3c_16g"}}
    site.remove()


def test_an_unknown_size_stays_unknown():
    record = v1.decode(SAVED[2].read_bytes())
    record = record.with_claim(shares=(dataclasses.replace(record.claim.shares[0], core_ratio=None),))
    assert v1.decode(v1.encode(record)) == record
