"""The checkpoint: a file for each claim, so a write costs the same however many are held, and
damage to one loses no other."""

import time
from collections.abc import Iterator
from pathlib import Path

from dra.allocation.checkpoint import v1
from dra.allocation.records import Record
from dra.util.files import PARTIAL_SUFFIX, sync_directory, write_atomically


class Checkpoint:
    """Stores one file for each claim in the state directory."""

    def __init__(self, state_dir: Path) -> None:
        self.directory = state_dir / "checkpoint"

    def write(self, record: Record) -> None:
        write_atomically(self._path(record.uid), v1.encode(record).encode(), durable=True, mode=0o600)

    def remove(self, uid: str) -> None:
        try:
            self._path(uid).unlink()
        except FileNotFoundError:
            return
        sync_directory(self.directory)

    def read(self) -> Iterator[tuple[Path, Record | str]]:
        """Yield each file with its record, or with what is wrong with it."""
        for path in sorted(self.directory.glob("*.json")):
            try:
                record = v1.decode(path.read_bytes())
            except (ValueError, OSError) as error:
                yield path, str(error)
            else:
                yield path, record if record.uid == path.stem else "it holds another claim's UID"

    def readable(self) -> list[Record]:
        return [record for _, record in self.read() if isinstance(record, Record)]

    def set_aside(self, path: Path) -> Path:
        """Return where the file is now. On a read-only disk it stays where it was."""
        try:
            return path.rename(path.with_name(f"{path.name}.damaged-{time.time_ns()}"))
        except OSError:
            return path

    def remove_partial_writes(self) -> None:
        for path in self.directory.glob(f"*{PARTIAL_SUFFIX}"):
            path.unlink()

    def _path(self, uid: str) -> Path:
        return self.directory / f"{uid}.json"


def read_records(state_dir: Path) -> dict[Path, Record | str]:
    """For onlookers: changes nothing. A string says why that file is unreadable."""
    return dict(Checkpoint(state_dir).read())
