"""Look at simulated hardware, and do to it what no driver can."""

import json
from pathlib import Path

from dra.util.files import write_atomically
from dra.vendors.simulated.state import StateFile


def write_scenario(path, **scenario):
    """Write or replace a scenario file, and return its path as --simulate takes it."""
    write_atomically(Path(path), json.dumps(scenario).encode())
    return str(path)


def _chips(state_dir):
    return {f"npu-{number}": chip for number, chip in StateFile(Path(state_dir)).read().items()}


def vnpus(state_dir):
    """Templates by vNPU id by chip, of those made through the backend. Unsliced chips are left out."""
    return {name: chip.vnpus for name, chip in _chips(state_dir).items() if chip.vnpus}


def destroyed_foreign_vnpus(state_dir):
    return {vnpu_id for chip in _chips(state_dir).values() for vnpu_id in chip.destroyed}


def shared(state_dir):
    """The chips whose share flag is on."""
    return {name for name, chip in _chips(state_dir).items() if chip.shared}


def resets(state_dir):
    return {name: chip.resets for name, chip in _chips(state_dir).items() if chip.resets}


def reboot(state_dir, *, keep_vnpus=False):
    """Share flags are lost, and so are vNPUs unless the driver is set to recover them."""
    with StateFile(Path(state_dir)).changing() as chips:
        for chip in chips.values():
            chip.shared = False
            if not keep_vnpus:
                chip.vnpus.clear()
