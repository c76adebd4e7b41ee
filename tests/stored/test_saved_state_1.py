"""saved-state-1 is format 1 of devices.json and last-good-config.json. Those files never change."""

import json
import shutil
from pathlib import Path

from dra.model.options import NodeOptions
from dra.node.config_watcher import ConfigWatcher
from dra.node.controllers.prepare_failures import saved_failures
from dra.node.saved_health import restored_tracker
from dra.policy.config import configured_sharing
from dra.util.saved_state import SavedState

STORED = Path(__file__).with_name("saved-state-1")


def test_the_reasons_to_withhold_a_chip_open():
    saved = SavedState(STORED / "devices.json")
    assert [restored_tracker(name, saved, 0).healthy(fresh=True) for name in ("npu-0", "npu-1")] == [
        False,
        None,
    ]
    failures = saved_failures(saved)["npu-1"]
    assert [bool(failures.message(1798198000 + seconds)) for seconds in (299, 301)] == [True, False]


def test_the_last_good_configuration_opens(tmp_path):
    options = NodeOptions(node_name="node-1", state_dir=STORED, config=tmp_path / "missing")
    current = ConfigWatcher(options, lambda: None).current
    modes = [str(configured_sharing(number, current.config, current.defaults)) for number in range(2)]
    assert modes == ["hard", "fixed-share soft"]


async def test_a_section_of_a_later_release_is_kept(tmp_path):
    path = Path(shutil.copy(STORED / "devices.json", tmp_path))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"novel": [1]}))
    saved = SavedState(path)
    saved.set("unhealthy", {})
    assert await saved.flush()
    assert json.loads(path.read_text())["novel"] == [1]
