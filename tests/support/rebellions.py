"""A Rebellions host: a stand-in rbln-smi, daemon, sysfs tree and device nodes under one root.

    with rebellions.Host(tmp_path / "host", count=4) as host:
        host.options, host.arguments           # for Hardware(), or for the command line
        host.write_toolkit_spec(cdi_dir)       # containers need it
        host.set_status("rbln1", 3)            # a fault; 0 is ready
        host.measured["rbln0"]["percent"] = 80
        host.set_processes([("rbln0", pid, "512MiB")])
        host.groups()

A container runtime looks for nodes in its own /dev: name that directory, as seen from here, in `runtime_dev`.
"""

import contextlib
import fcntl
import json
import os
import stat
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from dra.hardware.backend import HardwareOptions
from dra.util.files import write_atomically
from tests.support import hosts

MEMORY_BYTES = 16877879296
_SCRIPT = Path(__file__).with_name("rbln_smi_stand_in.py")


def _encode(name, uuid, figures):
    """By hand, from the vendor's field numbers, as a check on our own definition."""
    texts = ((1, name), (2, uuid), (7, "3.0.0"), (8, "3.0.0"))
    floats = (
        (3, MEMORY_BYTES / 2**30),
        (4, figures["used_gib"]),
        (5, figures["celsius"] * 1e3),
        (6, figures["watts"] * 1e6),
        (9, figures["percent"]),
    )
    return b"".join(
        [bytes([field << 3 | 2, len(text)]) + text.encode() for field, text in texts]
        + [bytes([field << 3 | 5]) + struct.pack("<f", value) for field, value in floats]
        + [bytes([10 << 3, figures["status"]])]
    )


def _make_node(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.mknod(path, stat.S_IFCHR | 0o666, os.makedev(1, 3))
    except (PermissionError, FileExistsError):
        path.touch()


class Host:
    def __init__(self, root, count=4, *, product="RBLN-CA22", chips_per_card=1, runtime_dev=None):
        self.root = Path(root)
        self._state = hosts.write(self.root, "rbln-smi.json")
        directories = [self.root / "dev", *([Path(runtime_dev)] if runtime_dev else [])]
        devices = [self._install(number, product, chips_per_card, directories) for number in range(count)]
        node = {
            "devices": devices,
            "contexts": [],
            "replies": {},
            "node_directories": list(map(str, directories)),
        }
        self._state.write_text(json.dumps(node))
        (self.root / "run").mkdir(exist_ok=True)
        (self.root / "var").mkdir(exist_ok=True)
        (self.root / "var/run").symlink_to("/run")  # as on most hosts: it must not lead to ours
        hosts.add_program(self.root, "usr/bin/rbln-smi", _SCRIPT, self.root)
        self._uuids = {device["device"]: device["uuid"] for device in devices}
        idle = {"used_gib": 0, "celsius": 35.5, "watts": 17.5, "percent": 0, "status": 0}
        self.measured = {name: dict(idle) for name in self._uuids}
        self.daemon_fails = False
        self._server = grpc.server(ThreadPoolExecutor(2))
        methods = {"getTotalInfo": grpc.unary_stream_rpc_method_handler(self._total_info)}
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler("rblnservices.RBLNServices", methods)]
        )
        self.daemon = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()
        self.options = HardwareOptions(
            backend="rbln", host_root=self.root, vendor_flags={"rbln-daemon": self.daemon}
        )
        self.arguments = ["--backend", "rbln", "--host-root", str(self.root), "--rbln-daemon", self.daemon]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.stop(None).wait()

    def _install(self, number, product, chips_per_card, directories):
        name, bus_id, numa_node = f"rbln{number}", f"0000:{0x2A + number:02x}:00.0", number // 2
        place = {"numa_node": numa_node, "pcie_root": f"pci0000:{0x20 + numa_node:02x}"}
        hosts.add_pci_device(self.root, bus_id, vendor=0x1EFF, device=0x1220, **place)
        self.set_status(name, 0)
        for directory in directories:
            _make_node(directory / name)
        link = {"link_speed": "32.0GT/s", "link_width": "16"}
        return {
            "npu": number,
            "name": product,
            "sid": f"{2250 + number // chips_per_card:016d}",
            "uuid": f"5ca1ab1e-0000-4000-8000-{number:012d}",
            "device": name,
            "status": "normal",
            "fw_ver": "3.0.0",
            "group_id": "0",
            "pci": {"dev": "0x1220", "bus_id": bus_id, "numa_node": str(numa_node), **link},
            "memory": {"used": "0", "total": str(MEMORY_BYTES)},
        }

    def _total_info(self, _, context):
        if self.daemon_fails:
            context.abort(grpc.StatusCode.UNAVAILABLE, "stopped")
        for name, figures in reversed(self.measured.items()):
            yield _encode(name, self._uuids[name], figures)

    @contextlib.contextmanager
    def edit(self):
        """What rbln-smi knows."""
        with open(f"{self._state}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            node = json.loads(self._state.read_text())
            yield node
            write_atomically(self._state, json.dumps(node).encode())

    def set_status(self, name, status):
        write_atomically(self.root / f"sys/class/rebellions/{name}/status", f"{status}\n".encode())

    def set_processes(self, processes):
        """(device name, pid, size such as "512MiB") triples."""
        with self.edit() as node:
            numbers = {device["device"]: device["npu"] for device in node["devices"]}
            node["contexts"] = [
                {"npu": numbers[name], "pid": str(pid), "memalloc": size} for name, pid, size in processes
            ]

    def reply(self, start, text, status=0):
        """Answer the commands whose arguments start so with `text`. None hangs them."""
        with self.edit() as node:
            node["replies"][start] = (text, status)

    def groups(self):
        found = {}
        for device in json.loads(self._state.read_text())["devices"]:
            found.setdefault(int(device["group_id"]), []).append(device["device"])
        return {group: tuple(names) for group, names in found.items() if group}

    def commands(self):
        log = Path(f"{self._state}.log")
        return log.read_text().splitlines() if log.exists() else []

    def write_toolkit_spec(self, cdi_dir):
        """The CDI spec of Rebellions' container toolkit. A container that got it has RBLN_TOOLKIT=1."""
        devices = [{"name": "runtime", "containerEdits": {"env": ["RBLN_TOOLKIT=1"]}}]
        spec = {"cdiVersion": "0.5.0", "kind": "rebellions.ai/npu", "devices": devices}
        write_atomically(Path(cdi_dir) / "rbln.json", json.dumps(spec).encode())
