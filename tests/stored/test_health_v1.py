"""health-v1 and health-v1.1, which has two more keys, show the section `health.v1`. They never change."""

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


def test_the_codes_of_a_fault_and_a_long_silence_open_and_are_written_back_the_same():
    stored, written = SavedState(Path(__file__).with_name("health-v1.1") / "devices.json"), SavedState(None)
    trackers = {name: restored_tracker(name, stored, 0) for name in ("npu-0", "npu-1")}
    assert [(each.named, each.long_unknown) for each in trackers.values()] == [
        ({0x80E18005, 0x80E18402}, False),  # the text names only the latest
        (set(), True),
    ]
    for name, tracker in trackers.items():
        save_tracker(name, tracker, written)
    for section in ("health.v1", "unhealthy"):
        assert written.get(section) == stored.get(section)
