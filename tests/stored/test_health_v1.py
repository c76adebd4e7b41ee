"""health-v1 is a devices.json with the section `health.v1`. That file never changes."""

from pathlib import Path

from dra.node.saved_health import restored_tracker, save_tracker
from dra.util.saved_state import SavedState


def test_a_chips_past_opens_and_is_written_back_the_same():
    stored, written = SavedState(Path(__file__).with_name("health-v1") / "devices.json"), SavedState(None)
    tracker = restored_tracker("npu-0", stored, 0)
    assert list(tracker.reasons) == ["chip-state", "double-bit-errors", "link-down", "flapping"]
    assert (tracker.since, tracker.counts.total, tracker.memory.accepted) == (1798198000.5, 9, 3)
    save_tracker("npu-0", tracker, written)
    for section in ("health.v1", "unhealthy"):
        assert written.get(section) == stored.get(section)
