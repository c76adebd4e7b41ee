"""Stores the simulated chips' state, which outlives workers and the daemon."""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from dra.util.errors import HardwareError
from dra.util.files import boot_id, write_atomically


@dataclass(slots=True)
class ChipState:
    """This is what has been done to one simulated chip."""

    vnpus: dict[int, str] = field(default_factory=dict)  # templates by id
    destroyed: list[int] = field(default_factory=list)  # ids of the scenario's own vNPUs that are gone
    shared: bool = False
    resets: int = 0
    cured: str | None = None  # the fault that the last reset ended


class Chips(dict[int, ChipState]):
    """This maps a physical id to the state of its chip."""

    def __missing__(self, physical_id: int) -> ChipState:
        return self.setdefault(physical_id, ChipState())


class StateFile:
    """Reads and changes the state file, which all workers share."""

    def __init__(self, state_dir: Path) -> None:
        self.path = state_dir / "simulated" / "hardware.json"
        self._boot_id = boot_id()

    def read(self) -> Chips:
        """Nothing survives the machine's own reboot."""
        chips = Chips()
        try:
            saved = json.loads(self.path.read_bytes())
            for key, chip in saved["chips"].items() if saved["boot_id"] == self._boot_id else ():
                vnpus = {int(vnpu_id): template for vnpu_id, template in chip["vnpus"].items()}
                chips[int(key)] = ChipState(**chip | {"vnpus": vnpus})
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            pass
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise HardwareError(f"{self.path}: damaged ({error}); delete it to start afresh") from error
        return chips

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            lock = os.open(self.path.parent, os.O_RDONLY)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield
            finally:
                os.close(lock)
        except OSError as error:
            raise HardwareError(
                f"cannot keep the simulation's state in {self.path.parent}: {error.strerror}"
            ) from error

    @contextlib.contextmanager
    def changing(self) -> Iterator[Chips]:
        """Nothing is saved if the block raises."""
        with self.locked():
            chips = self.read()
            yield chips
            saved = {"boot_id": self._boot_id, "chips": {key: asdict(chip) for key, chip in chips.items()}}
            write_atomically(self.path, json.dumps(saved).encode())
