"""Records each run of a vendor's installer on the node's disk, so that none is ever repeated."""

import json
from pathlib import Path

from dra.util.files import write_atomically
from npu_observe.installer.messages import Outcome, Result, StepError

VERSION = 1
_KEPT = 16


class InstallJournal:
    """An entry is written before the installer starts, and replaced when it has ended."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            runs = json.loads(path.read_bytes())["runs"]
            self._runs = {
                key: Result(Outcome(each["outcome"]), each["reason"], each["message"])
                for key, each in runs.items()
            }
        except FileNotFoundError:
            self._runs = {}
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            message = f"{path} is damaged ({error!r}); see that no installer runs, and delete it"
            raise StepError(Outcome.BLOCKED, "JournalDamaged", message) from error

    def get(self, key: str) -> Result | None:
        return self._runs.get(key)

    def set(self, key: str, result: Result) -> None:
        self._runs = dict(list((self._runs | {key: result}).items())[-_KEPT:])
        runs = {
            name: {"outcome": each.outcome, "reason": each.reason, "message": each.message}
            for name, each in self._runs.items()
        }
        data = json.dumps({"version": VERSION, "runs": runs}).encode()
        write_atomically(self._path, data, durable=True, mode=0o600)
