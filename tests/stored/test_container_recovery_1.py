"""container-recovery-1 is a journal of version 1, in the middle of a recovery. That file never changes."""

import json
from pathlib import Path

from dra.node.recovery_journal import RecoveryJournal


def test_a_recovery_opens_and_is_written_back_with_one_more_restart():
    journal = RecoveryJournal(Path(__file__).with_name("container-recovery-1"))
    journal.load()
    assert {str(ref): (each.phase, each.awaits) for ref, each in journal.containers.items()} == {
        "docker/chat": ("stopped", ("npu-0",)),
        "default/web": ("stopping", ("npu-1",)),
    }
    assert (journal.recovery.phase, journal.recovery.resets) == ("wait", 1)
    stored = json.loads(journal.path.read_text())
    stored["recovery"]["work"]["attributes"]["npu.recovery.restarts"] = 1
    assert json.loads(journal.encode()) == stored


def test_a_refused_start_is_read_and_written_without_loss():
    """container-recovery-1.1 adds `start_error`, which an older daemon ignores."""
    journal = RecoveryJournal(Path(__file__).with_name("container-recovery-1.1"))
    journal.load()
    assert [each.start_error for each in journal.containers.values()] == ["docker: port is already allocated"]
    assert json.loads(journal.encode()) == json.loads(journal.path.read_text())
