"""Writes stand-ins for the vendor's files, so that real pods start on simulated chips."""

import platform
import struct
from collections.abc import Collection, Sequence
from pathlib import Path

from dra.util.files import write_atomically

_DRIVER = "usr/local/Ascend/driver"
_LIBRARIES = (
    f"{_DRIVER}/lib64/common/libc_sec.so",
    f"{_DRIVER}/lib64/driver/libascend_hal.so",
    f"{_DRIVER}/lib64/driver/libdcmi.so",
    "usr/local/dcmi/libdcmi.so",
    "opt/xpu/lib/libvruntime.so",
    "opt/xpu/lib/libboundscheck.so",
)
_SCRIPTS = {
    "usr/local/bin/npu-smi": 'echo "npu-smi stand-in: simulated NPUs ${ASCEND_VISIBLE_DEVICES:-}"',
    f"{_DRIVER}/tools/hccn_tool": "echo 'hccn_tool stand-in: the addresses are in /etc/hccn.conf'",
    "opt/xpu/bin/enpu-monitor": "echo 'enpu-monitor stand-in'; cat /etc/enpu/vcann-rt/npu_info.config",
    "opt/xpu/bin/systemd-detect-virt": "echo none; exit 1",
}
_VERSION_FILE = f"{_DRIVER}/version.info"
_INSTALL_FILE = "etc/ascend_install.info"
_NETWORK_FILE = "etc/hccn.conf"
_PLAIN = (
    f"{_DRIVER}/include/dsmi_common_interface.h",
    "dev/davinci_manager",
    "dev/devmm_svm",
    "dev/hisi_hdc",
)
FILES = (*_LIBRARIES, *_SCRIPTS, _VERSION_FILE, _INSTALL_FILE, _NETWORK_FILE, *_PLAIN)
# A container that has one of these mounted belongs to this simulation, and to no other on the machine.
MARKERS = ("usr/local/dcmi", f"{_DRIVER}/lib64", "usr/local/bin/npu-smi")

# (e_machine, e_flags). Ascend hosts are x86-64 or 64-bit Arm.
_MACHINES = {
    "x86_64": (62, 0),
    "aarch64": (183, 0),
    "arm64": (183, 0),
    "riscv64": (243, 5),
    "ppc64le": (21, 2),
}
_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK = 1, 2, 0x6474E551
_DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_SYMENT, _DT_SONAME = 4, 5, 6, 10, 11, 14
_ET_DYN, _READ_WRITE, _SYMBOL_SIZE, _LARGEST_PAGE = 3, 6, 24, 0x10000


def empty_library(soname: str, machine: str) -> bytes:
    """The least that glibc and musl load as a shared object: a name, and no symbol."""
    code, flags = _MACHINES.get(machine, _MACHINES["x86_64"])
    hash_table = struct.pack("<4I", 1, 1, 0, 0)
    strings = b"\0" + soname.encode() + b"\0"
    dynamic_at, dynamic_size = _HEADER.size + 3 * _SEGMENT.size, 7 * 16
    hash_at = dynamic_at + dynamic_size
    symbols_at = hash_at + len(hash_table)
    strings_at = symbols_at + _SYMBOL_SIZE
    size = strings_at + len(strings)
    tags = (
        *(_DT_SONAME, 1, _DT_HASH, hash_at, _DT_SYMTAB, symbols_at, _DT_SYMENT, _SYMBOL_SIZE),
        *(_DT_STRTAB, strings_at, _DT_STRSZ, len(strings), 0, 0),
    )
    identity = b"\x7fELF\x02\x01\x01"  # 64 bits, little-endian, version 1
    return b"".join(
        (
            _HEADER.pack(
                identity,
                _ET_DYN,
                code,
                1,
                0,
                _HEADER.size,
                0,
                flags,
                _HEADER.size,
                _SEGMENT.size,
                3,
                64,
                0,
                0,
            ),
            _SEGMENT.pack(_PT_LOAD, _READ_WRITE, 0, 0, 0, size, size, _LARGEST_PAGE),
            _SEGMENT.pack(_PT_DYNAMIC, _READ_WRITE, *[dynamic_at] * 3, dynamic_size, dynamic_size, 8),
            _SEGMENT.pack(_PT_GNU_STACK, _READ_WRITE, 0, 0, 0, 0, 0, 16),  # or the stack turns executable
            struct.pack("<14Q", *tags),
            hash_table,
            bytes(_SYMBOL_SIZE),
            strings,
        )
    )


def write(root: Path, addresses: Sequence[str | None], driver_version: str, missing: Collection[str]) -> None:
    """Files that are already right are left alone: running containers have them mounted."""
    wanted = {path: empty_library(Path(path).name, platform.machine()) for path in _LIBRARIES}
    wanted |= {path: f"#!/bin/sh\n{script}\n".encode() for path, script in _SCRIPTS.items()}
    wanted |= dict.fromkeys((*_PLAIN, *(f"dev/davinci{number}" for number in range(len(addresses)))), b"")
    wanted[_VERSION_FILE] = f"Version={driver_version}\n".encode()
    wanted[_INSTALL_FILE] = b"Driver_Install_Path_Param=/usr/local/Ascend\nDriver_Install_Status=complete\n"
    wanted[_NETWORK_FILE] = "".join(
        f"address_{number}={address}\nnetmask_{number}=255.255.255.0\n"
        for number, address in enumerate(addresses)
        if address
    ).encode()
    for node in root.glob("dev/davinci[0-9]*"):
        if f"dev/{node.name}" not in wanted:
            node.unlink(missing_ok=True)
    for name, content in wanted.items():
        path = root / name
        if any(f"/{name}".endswith(f"/{gone}") for gone in missing):
            path.unlink(missing_ok=True)
        elif not path.is_file() or path.read_bytes() != content:
            write_atomically(path, content, mode=0o755 if name in (*_LIBRARIES, *_SCRIPTS) else 0o644)
            for directory in Path(name).parents:
                (root / directory).chmod(0o755)
