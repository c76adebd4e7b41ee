"""chargeback-v1.1 was saved after four claims had been held for 100 s. That file never changes."""

import json
import shutil
from pathlib import Path

from tests.support import snapshots as s
from tests.support.scrapes import Rig

STORED = Path(__file__).with_name("chargeback-v1.1") / "chargeback.json"
FIRST_RELEASE = Path(__file__).with_name("format-1") / "chargeback.json"
ALLOCATED = "npu_allocated_device_seconds_total"


async def test_counters_and_claims_go_on_although_the_wall_clock_was_set(tmp_path):
    shutil.copy(STORED, tmp_path)
    rig = Rig(s.busy_node(), tmp_path)
    rig.clock.skip(400)
    rig.clock.step(8 * 3600)
    await rig.start()
    assert rig.page().by(ALLOCATED, "mode", namespace="team") == {"full": 400, "soft": 100, "hard": 100}


async def test_what_we_save_is_the_stored_format(tmp_path):
    rig = await Rig(s.busy_node(), tmp_path).start()
    await rig.run(100)
    assert json.loads((tmp_path / "chargeback.json").read_text()) == json.loads(STORED.read_text())


def test_the_first_release_finds_all_that_it_reads_after_a_rollback():
    old, new = (json.loads(path.read_text()) for path in (FIRST_RELEASE, STORED))
    assert old.keys() <= new.keys()
    assert new["version"] == old["version"]
    assert all(account.keys() == old["accounts"][0].keys() for account in new["accounts"])
    unix_times = [new["saved_at"], *new["claims"].values(), *(each["active_at"] for each in new["accounts"])]
    assert set(unix_times) == {s.START + 100}
