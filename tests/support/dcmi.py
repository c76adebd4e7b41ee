"""An Ascend host whose libdcmi is dcmi_stand_in.c. Changes reach every process at once.

host = dcmi.Host(tmp_path / "host", "910C", 16)
host.options, host.arguments               # for Hardware(), or for the command line
host.set(3, health=2, ai_core=80)          # by physical id; any field of `struct chip`
host.set_faults(3, [0x80E18402])           # also sends the events; send_event() sends one alone
host.set_processes(3, [(pid, 1 << 30)])
host.set(5, dead=1)                        # from the next dcmi_init, its slot leads to another chip
host.set(5, held=1)                        # by a container: the share flag and a reset are refused
host.set(5, busy_calls=2)                  # its next two calls answer -8013
host.hang(chip=5)                          # also fail() and crash(); until host.recover()

Like the real library, it opens /etc/vnpu.cfg, custom_process.cfg, locks under /run and logs under /var/log.
They are under `host.container_root`, and `host.node.read_only_root = 1` makes that root read-only.
With `in_pod=True` they are the real paths of the process that loads the library: use that only for a pod.
The installer's etc/custom_process.cfg is written under `root`; a pod's test must put it in the node's /etc.
"""

import atexit
import ctypes
import functools
import mmap
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from dra.hardware.backend import HardwareOptions
from dra.vendors.ascend.dcmi import DcmiBackend
from tests.support import hosts
from tests.support.tools import require

SOURCE = Path(__file__).with_name("dcmi_stand_in.c")
LIBRARY_DIR = "usr/local/Ascend/driver/lib64"
_HANG, _CRASH = 1, 2
_FIELDS = ("name", "pci_device", "board", "cores", "cpus", "memory_total", "chips_per_card")
MODELS = {
    "910B4": ("910B4", 0xD802, 0x38, 20, 6, 32768, 1),
    "910B2": ("910B2", 0xD802, 0x30, 24, 6, 65536, 1),
    "910C": ("Ascend910", 0xD803, 0xB0, 20, 6, 65536, 2),
    "310P3": ("310P3", 0xD500, 0x64, 8, 7, 21525, 1),
    "300I-Duo": ("310P3", 0xD500, 0x97, 8, 7, 44280, 2),
    "910A": ("910B", 0xD801, 0x02, 30, 14, 32768, 1),
}
_IDLE = {
    "temperature": 41,
    "power": 925,
    "voltage": 85,
    "memory_used": 3000,
    "memory_temperature": 38,
    "frequency": 800,
    "packets": 1000,
    "super_pod": 0xFFFFFFFF,
}


def _structure(name):
    body = re.search(rf"^struct {name} {{(.*?)}};", SOURCE.read_text(), re.DOTALL | re.MULTILINE)[1]
    kinds = {"i64": ctypes.c_int64, "char": ctypes.c_char}
    fields = [
        (field, kinds[kind] * int(size) if size else kinds[kind])
        for kind, names in re.findall(r"(i64|char) (.*?);", body)
        for field, size in re.findall(r"(\w+)(?:\[(\d+)\])?", names)
    ]
    return type(name, (ctypes.Structure,), {"_fields_": fields, "__slots__": ()})


_Chip, _Node = _structure("chip"), _structure("node")


@functools.cache
def _build(without, with_dependency):
    """Compile once for each test process and variant."""
    directory = Path(tempfile.mkdtemp(prefix="dcmi-stand-in-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    compile_ = [require("cc"), "-shared", "-fPIC", "-Wall", "-Wl,-Bsymbolic"]
    flags = [f"-Ddcmi_{name}=absent_{name}" for name in without]
    if with_dependency:  # without a soname, so that only the search path can satisfy the need for it
        (directory / "dsmi.c").write_text("int dsmi_start(void) { return 0; }\n")
        subprocess.run([*compile_, "dsmi.c", "-o", "libdrvdsmi_host.so"], cwd=directory, check=True)
        flags += ["-DWITH_DEPENDENCY", "-L.", "-ldrvdsmi_host"]
    subprocess.run(
        [*compile_, SOURCE, "-o", "libdcmi.so", *flags, "-ldl", "-pthread"], cwd=directory, check=True
    )
    return directory


class Host:
    """`without` names functions to leave out of the library. Function names here lack the `dcmi_`."""

    def __init__(
        self,
        root,
        model="910B4",
        count=8,
        *,
        physical_ids=None,
        without=(),
        with_dependency=False,
        in_pod=False,
    ):
        self.root = Path(root)
        built = _build(tuple(without), with_dependency)
        self.library = hosts.write(self.root, f"{LIBRARY_DIR}/driver/libdcmi.so")
        shutil.copy(built / "libdcmi.so", self.library)
        if with_dependency:
            shutil.copy(
                built / "libdrvdsmi_host.so",
                hosts.write(self.root, f"{LIBRARY_DIR}/common/libdrvdsmi_host.so"),
            )
        ids = list(physical_ids or range(count))
        size = ctypes.sizeof(_Node) + ctypes.sizeof(_Chip) * max(len(ids), 1)
        with open(f"{self.library}.state", "w+b") as file:
            file.truncate(size)
            self._memory = mmap.mmap(file.fileno(), size)
        self.node = _Node.from_buffer(self._memory)
        self.node.chip_count, self.node.die_policy, self.node.driver_version = len(ids), 1, b"26.0.rc1"
        self.node.in_container = in_pod
        if not in_pod:
            self.container_root = self.root.absolute() / "container"
            for name in ("etc", "run", "var/log"):
                (self.container_root / name).mkdir(parents=True, exist_ok=True)
            self.node.file_root = bytes(self.container_root)
        if MODELS[model][1] in (0xD802, 0xD803):
            hosts.write(self.root, "etc/custom_process.cfg")
        chips = (_Chip * len(ids)).from_buffer(self._memory, ctypes.sizeof(_Node))
        self.chips = dict(zip(ids, chips, strict=True))
        for logic, physical in enumerate(ids):
            self._install(logic, physical, dict(zip(_FIELDS, MODELS[model], strict=True)))
        for name in ("davinci_manager", "devmm_svm", "hisi_hdc"):
            hosts.write(self.root, f"dev/{name}")
        self.options = HardwareOptions(backend="dcmi", host_root=self.root)
        self.arguments = ["--backend", "dcmi", "--host-root", str(self.root)]

    def _install(self, logic, physical, model):
        slot, chip = divmod(logic, model.pop("chips_per_card"))
        is_310p, is_910c = model["pci_device"] == 0xD500, model["pci_device"] == 0xD803
        bus = 0x81 + (slot if is_310p else logic)  # a 300I Duo's chips share one address
        self.set(physical, **_IDLE, **model, logic=logic, physical=physical, chip=chip, bus=bus)
        self.set(
            physical,
            card=32768 - 256 * slot if is_310p else slot,
            die=0xA0000000 + 0x100 * physical,
            ring=slot // 8,
            partner=slot ^ 4 if is_910c and 2 * (slot ^ 4) < len(self.chips) else -1,
        )
        numa_node = logic // 4
        place = {"numa_node": numa_node, "pcie_root": f"pci0000:{0x10 * numa_node:02x}"}
        hosts.add_pci_device(
            self.root, f"0000:{bus:02x}:00.0", vendor=0x19E5, device=model["pci_device"], **place
        )
        hosts.write(self.root, f"dev/davinci{physical}")

    def set(self, physical_id, /, **fields):
        for name, value in fields.items():
            if isinstance(value, list):
                getattr(self.chips[physical_id], name)[: len(value)] = value
            else:
                setattr(self.chips[physical_id], name, value.encode() if isinstance(value, str) else value)

    def set_faults(self, chip, codes, severity=2):
        before = self.chips[chip].faults[: self.chips[chip].fault_count]
        self.set(chip, faults=list(codes), fault_count=len(codes))
        for code in {*before} ^ {*codes}:
            self.send_event(chip, code, severity, assertion=int(code in codes))

    def send_event(self, chip, code, severity=2, *, assertion):
        """The assertion is 0 for a fault's end, 1 for its start, and 2 for one that has no duration."""
        node, slot = self.node, self.node.event_count % 256
        node.event_chips[slot], node.event_codes[slot] = self.chips[chip].logic, code
        node.event_severities[slot], node.event_assertions[slot] = severity, assertion
        node.event_count += 1
        os.utime(f"{self.library}.state")  # wakes the library's thread

    def set_processes(self, chip, processes):
        """(pid, bytes) pairs, 64 at most."""
        pids, sizes = [pid for pid, _ in processes], [size for _, size in processes]
        self.set(chip, pids=pids, process_bytes=sizes, process_count=len(processes))

    def vnpus(self, chip):
        """Templates by vNPU id."""
        found = self.chips[chip]
        names = bytes(found)[_Chip.vnpu_templates.offset :]
        slots = ((slot, vnpu_id) for slot, vnpu_id in enumerate(found.vnpu_ids) if vnpu_id)
        return {vnpu_id: names[16 * slot :][:16].rstrip(b"\0").decode() for slot, vnpu_id in slots}

    def fail(self, function=None, code=-8005, *, chip=None):
        """None means every function, or every chip. The latest rule wins.

        `info_52_1` names one command of get_device_info, and `after_create` the end of create_vdevice.
        """
        rule = self.node.rule_count
        name = f"dcmi_{function}".encode() if function else b""
        offset = _Node.rule_functions.offset + 64 * rule
        self.node.rule_chips[rule], self.node.rule_actions[rule] = -1 if chip is None else chip, code
        self._memory[offset : offset + 64] = name.ljust(64, b"\0")
        self.node.rule_count += 1

    def hang(self, function=None, *, chip=None):
        self.fail(function, _HANG, chip=chip)

    def crash(self, function=None, *, chip=None):
        self.fail(function, _CRASH, chip=chip)

    def recover(self):
        """Drop every rule. Calls that hang go on."""
        self.node.rule_count = 0


def discover(host):
    backend = DcmiBackend(host.options)
    backend.boot_poll_seconds = 0
    return backend, backend.connect([backend.describe(address) for address in backend.addresses()])
