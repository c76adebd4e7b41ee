"""An Ascend host with stand-ins for npu-smi and hccn_tool, and no libdcmi."""

import contextlib
import json
from pathlib import Path

from dra.hardware.backend import HardwareOptions
from dra.util.files import write_atomically
from tests.support import hosts

_SCRIPT = Path(__file__).with_name("npu_smi_stand_in.py")
_MODELS = {
    "910B4": {"series": "910B", "name": "910B4", "board": "0x38", "cores": 20, "memory": 32768},
    "910C": {"series": "910C", "name": "Ascend910", "board": "0xb0", "cores": 20, "memory": 65536},
    "310P3": {"series": "310P", "name": "310P3", "board": "0x64", "cores": 8, "memory": 21525},
}
_TEMPLATES = {  # AI cores, AI CPUs, GB
    "910B4": {"vir10_3c_16g": (10, 3, 16), "vir10_4c_16g_m": (10, 4, 16), "vir05_1c_8g": (5, 1, 8)},
    "910C": {"vir10_3c_32g": (10, 3, 32), "vir05_1c_16g": (5, 1, 16)},
    "310P3": {"vir01": (1, 1, 3), "vir02": (2, 2, 6)},
}


class Host:
    """A chip's card, logic and physical ids all differ, unless `physical_ids` count from 0."""

    def __init__(self, root, model="910B4", physical_ids=(4, 6), *, in_container=False):
        self.root = Path(root)
        self._state = hosts.write(self.root, "npu-smi.json")
        chips = [self._chip(logic, each, model) for logic, each in enumerate(physical_ids)]
        node = {"driver": "26.0.rc1", "die_policy": "INDEP_POLICY", "replies": {}, "rivals": []}
        node |= {"in_container": in_container, "read_only_process_file": False}
        self._state.write_text(
            json.dumps(node | _MODELS[model] | {"templates": _TEMPLATES[model], "chips": chips})
        )
        self.program = hosts.add_program(self.root, "usr/local/sbin/npu-smi", _SCRIPT, self._state, "npu-smi")
        hosts.add_program(
            self.root, "usr/local/Ascend/driver/tools/hccn_tool", _SCRIPT, self._state, "hccn_tool"
        )
        self.options = HardwareOptions(backend="npu-smi", host_root=self.root)

    def _chip(self, logic, physical, model):
        slot, chip = divmod(logic, 2 if model == "910C" else 1)
        bus = f"0000:{0xC1 + logic:02x}:00.0"
        device = {"910B4": 0xD802, "910C": 0xD803, "310P3": 0xD500}[model]
        hosts.add_pci_device(
            self.root, bus, vendor=0x19E5, device=device, numa_node=logic, pcie_root="pci0000:c0"
        )
        hosts.write(self.root, f"dev/davinci{physical}")
        ids = {"card": 30 - slot, "chip": chip, "logic": logic, "physical": physical, "bus": bus, "ring": 0}
        readings = {"health": "OK", "power": 92.5, "celsius": 40 + physical, "percent": 0, "used": 3000}
        rest = {"codes": [], "processes": [], "vnpus": {}, "shared": False, "hung": False, "resets": 0}
        return ids | readings | rest | {"dead": False, "held": False, "process_error": 0}

    @contextlib.contextmanager
    def edit(self):
        node = json.loads(self._state.read_text())
        yield node
        write_atomically(self._state, json.dumps(node).encode())

    def chip(self, physical_id):
        return next(
            chip for chip in json.loads(self._state.read_text())["chips"] if chip["physical"] == physical_id
        )

    def set(self, physical_id, **fields):
        with self.edit() as node:
            next(chip for chip in node["chips"] if chip["physical"] == physical_id).update(fields)

    def reply(self, start, text, status=0):
        """Answer the commands that start so (`$` marks the end) with `text`. None hangs them."""
        with self.edit() as node:
            node["replies"][start] = (text, status)

    def commands(self):
        log = Path(f"{self._state}.log")
        return log.read_text().splitlines() if log.exists() else []
